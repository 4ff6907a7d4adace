"""Nodes with `programs/application.py` beside them, their callers, and what became of the calls."""

import asyncio
import collections
import contextlib
import itertools
import json
import math
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from harness import DOCS, PROGRAMS, eventually

import ringway

FOR_EVER = 3600


@dataclass
class Call:
    application: str
    key: str
    label: str
    epoch: int
    start: float
    end: float = math.inf


class Service:
    def __init__(self, cluster):
        self.cluster = cluster
        self.applications = {}
        self._labels = itertools.count()
        self._journal = cluster.directory / "journal"
        self._journal.touch()
        self.sql("CREATE TABLE accounts AS SELECT 'account' AS key, 0 AS balance, 0 AS epoch")

    def sql(self, statement):
        path = self.cluster.directory / "accounts.db"
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
            return database.execute(statement).fetchall()

    def start(self, count, kind):
        """That many nodes, each with an application of the node's name."""
        nodes = [self.cluster.add() for _ in range(count)]
        for node in nodes:
            self.attach(node, kind)
        self.cluster.settle()
        return nodes

    def attach(self, node, kind, name=None):
        self.load(node, kind, name or node.name)()

    def load(self, node, kind, name):
        """Starts an application, which is slow on a busy machine. Returns what makes it attach."""
        eventually(lambda: node.get("/v1/status"), "the node to start")
        arguments = [name, kind, node.client, DOCS / "reference/guarantees.md"]
        self.applications[name] = self.cluster.spawn(
            [sys.executable, PROGRAMS / "application.py", *arguments],
            cwd=self.cluster.directory,
            stdin=subprocess.PIPE,
        )
        eventually(lambda: name in (entry["application"] for entry in self.entries()), "it to load")
        return self.applications[name].stdin.close

    def stall_file(self, node):
        return self.cluster.directory / f"stall-{node.name}"

    def payload(self, seconds=0):
        return f"{next(self._labels)} {seconds}"

    def entries(self):
        return [json.loads(line) for line in self._journal.read_text().split("\n")[:-1]]

    def ending(self, name):
        """Waits for an application to exit, and says whether it was `stopped` or `taken`."""
        assert self.applications[name].wait(60) == 0
        return [entry["event"] for entry in self.entries() if entry["application"] == name][-1]

    def calls(self, key=None):
        """In order of their start. None may have started twice."""
        calls = {}
        for entry in self.entries():
            if (event := entry.pop("event")) == "start":
                assert entry["label"] not in calls, f"{entry} ran twice"
                calls[entry["label"]] = Call(start=entry.pop("time"), **entry)
            elif event == "end":
                calls[entry["label"]].end = entry["time"]
        return [call for call in calls.values() if key in (None, call.key)]

    def assert_calls_took_turns(self):
        """No two calls for a key overlapped, and each new handler had a higher epoch."""
        last = {}
        for call in self.calls():
            if before := last.get(call.key):
                assert before.end <= call.start, (before, call)
                assert call.epoch >= before.epoch + (call.application != before.application)
            last[call.key] = call

    def burst(self, node, key, count, seconds, then=lambda: None):
        """Queues calls for a key, runs `then` once one has started, and returns their ends."""

        async def scenario():
            before = len(self.calls(key))
            async with ringway.AsyncClient(node.client, timeout=10) as client:
                requests = [client.request(key, self.payload(seconds)) for _ in range(count)]
                results = asyncio.gather(*requests, return_exceptions=True)
                await asyncio.to_thread(eventually, lambda: self.calls(key)[before:], "a call")
                await asyncio.to_thread(then)
                return [outcome(result) for result in await results]

        return asyncio.run(scenario())

    @contextlib.contextmanager
    def callers(self, node, keys, seconds=0, pause=0.02, timeout=5):
        """A caller for each item of `keys` asks over and over. Yields a count of the ends."""
        ends, done = collections.Counter(), threading.Event()

        async def ask(client, key):
            while not done.is_set():
                try:
                    result = await client.request(key, self.payload(seconds))
                except ringway.RingwayError as error:
                    result = error
                ends[outcome(result)] += 1
                await asyncio.sleep(pause)

        async def scenario():
            async with ringway.AsyncClient(node.client, timeout=timeout) as client:
                await asyncio.gather(*(ask(client, key) for key in keys))

        thread = threading.Thread(target=lambda: asyncio.run(scenario()))
        thread.start()
        try:
            yield ends
        finally:
            done.set()
            thread.join()


@contextlib.contextmanager
def serving(handler, node, **options):
    server = ringway.Server(handler, node.client, **options)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(server.run)
        try:
            eventually(lambda: server.ranges or running.done(), "the handler to attach")
            yield running
        finally:
            server.stop()


@contextlib.asynccontextmanager
async def entities(kinds, node, **options):
    """Yields an `EntityServer` that has attached, and a client."""
    server = ringway.EntityServer(kinds, node.client, timeout=30, **options)
    running = asyncio.create_task(server.run())
    try:
        await asyncio.to_thread(eventually, lambda: server.ranges or running.done(), "it to attach")
        async with ringway.AsyncClient(node.client, timeout=30) as client:
            yield server, client
    finally:
        server.stop()
        await running


def outcome(result):
    """The name of the application that answered, or of the error."""
    return result.payload.decode() if isinstance(result, ringway.Reply) else type(result).__name__


def ranges_of(node):
    parts = node.json("/v1/status")["ranges"]
    return [ringway.Range(int(part["start"], 16), int(part["end"], 16)) for part in parts]


def keys_of(node, count):
    """Keys that the node serves now."""
    ranges = ranges_of(node)
    assert ranges
    keys = (f"key-{number}" for number in itertools.count())
    return list(itertools.islice((key for key in keys if any(key in r for r in ranges)), count))
