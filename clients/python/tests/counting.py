"""Nodes with `programs/counting.py` beside them, under a load that checks every count."""

import collections
import contextlib
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from harness import PROGRAMS, eventually

import ringway


class Counting:
    def __init__(self, cluster, kind, keys, *arguments):
        self.cluster, self._kind, self._arguments = cluster, kind, arguments
        self.applications = {}
        self.counts = dict.fromkeys((f"key-{number}" for number in range(keys)), 0)
        self.errors = collections.Counter()
        self.lost = set()
        """The keys that were told of a loss."""
        self._doubts = collections.Counter()
        self._heard = collections.Counter()
        self._load = None

    def add(self):
        """A new node with its application."""
        self.deploy(node := self.cluster.add())
        return node

    def deploy(self, node):
        eventually(lambda: node.get("/v1/status"), "the node to start")
        program = [sys.executable, PROGRAMS / "counting.py", self._kind, node.client]
        self.applications[node] = self.cluster.spawn([*program, *self._arguments])

    def hear_from(self, node, count=20):
        """Waits until the node's application has given the load that many more replies."""
        pid = self.applications[node].pid
        goal = self._heard[pid] + count
        eventually(lambda: self._heard[pid] >= goal or self._load.done(), f"{node.name} to answer")
        assert not self._load.done(), self._load.result()

    def ask(self, client, keys):
        """Returns the keys whose requests have failed."""
        failed = []
        for key, result in zip(keys, client.request_many((key, "") for key in keys), strict=True):
            if isinstance(result, ringway.RingwayError):
                self.errors[type(result).__name__] += 1
                self._doubts[key] += result.may_have_been_handled
                failed.append(key)
                continue
            text, pid = result.payload.decode().split()
            count, before = int(text.rstrip("!")), self.counts[key]
            if text.endswith("!") and before:
                self.lost.add(key)
                before = 0
            # A call in doubt counts once at most, and may do so after a later one was answered.
            self._doubts[key] -= count - before - 1
            assert count > before and self._doubts[key] >= 0, (key, before, text, self.errors)
            self.counts[key] = count
            self._heard[int(pid)] += 1
        return failed

    @contextlib.contextmanager
    def load(self, timeout=30):
        """Asks for all keys before and after, and meanwhile for the first half over and over."""
        keys, done = list(self.counts), threading.Event()

        def run():
            busy = itertools.cycle(keys[: len(keys) // 2])
            while not done.wait(0.01):
                self.ask(client, list(itertools.islice(busy, min(100, len(keys) // 2))))

        addresses = [node.client for node in self.cluster.nodes]
        with (
            ringway.Client(addresses, key_file=self.cluster.key_file, timeout=timeout) as client,
            ThreadPoolExecutor(1) as pool,
        ):
            self._ask_until_answered(client, keys)
            self._load = pool.submit(run)
            try:
                yield
            finally:
                done.set()
            self._load.result()
            self._ask_until_answered(client, keys)

    def _ask_until_answered(self, client, keys):
        for _ in range(20):
            keys = self.ask(client, keys)
        assert not keys, self.errors
