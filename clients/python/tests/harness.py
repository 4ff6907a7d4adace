"""Real processes on loopback, each ended by the test that started it."""

import contextlib
import json
import os
import random
import select
import socket
import subprocess
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PACKAGE = Path(__file__).parent.parent
PROGRAMS = PACKAGE / "tests/programs"
DOCS = PACKAGE.parent.parent / "docs"
HOST = "127.0.0.1"

direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Below the range from which the kernel gives out ports. None comes twice, in any of the workers.
_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_ports = range(20_000, 32_000, 2)[_worker :: int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))]
_candidates = iter(random.SystemRandom().sample(_ports, len(_ports)))


def free_port():
    """A port that is free for UDP and TCP, and so is the next one."""
    for port in _candidates:
        with contextlib.suppress(OSError):
            for kind in (socket.SOCK_DGRAM, socket.SOCK_STREAM):
                for offset in (0, 1):
                    with socket.socket(socket.AF_INET, kind) as probe:
                        probe.bind((HOST, port + offset))
            return port
    raise RuntimeError("no port is free")


def udp(peer=None):
    """A bare socket on loopback, connected if `peer` is given."""
    bare = socket.socket(type=socket.SOCK_DGRAM)
    bare.settimeout(30)
    # A port of the kernel's choice may still get datagrams that are meant for its last user.
    bare.bind((HOST, free_port()))
    if peer:
        bare.connect((HOST, int(peer.split(":")[1])))
    return bare


@contextlib.contextmanager
def relay(node, loss=0.0, is_cut=lambda: False):
    """Stands before a node, for one client. Yields its address, and what the client has sent."""
    sent, done, rng = [], threading.Event(), random.Random(1)

    def run():
        while not done.is_set():
            for ready in select.select([front, back], [], [], 0.05)[0]:
                datagram, sender = ready.recvfrom(65_536)
                if ready is front:
                    client = sender
                    sent.append(datagram)
                if is_cut() or rng.random() < loss:
                    continue
                back.send(datagram) if ready is front else front.sendto(datagram, client)

    with udp() as front, udp(node.client) as back, ThreadPoolExecutor(1) as pool:
        pool.submit(run)
        try:
            yield f"{HOST}:{front.getsockname()[1]}", sent
        finally:
            done.set()


def http_get(address, path):
    with direct.open(f"http://{address}{path}", timeout=10) as response:
        return response.read().decode()


def from_environment(name):
    assert name in os.environ, f"{name} is not set; run these tests with clients/python/check"
    return os.environ[name]


def eventually(condition, what, seconds=60):
    """Waits for `condition` to return something true. A socket error counts as not yet."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if result := condition():
                return result
        time.sleep(0.05)
    raise AssertionError(f"still waiting for {what}")


class Node:
    def __init__(self, cluster, name, flags):
        self.cluster, self.name = cluster, name
        self.listen, self.client, self.admin = (f"{HOST}:{free_port()}" for _ in range(3))
        self.command = [
            *(cluster.binary, "run", "--name", name, "--shards", str(cluster.shards)),
            *("--key-file", cluster.key_file, "--data-dir", cluster.directory / name),
            *("--listen", self.listen, "--advertise", self.listen),
            *("--client", self.client, "--admin", self.admin, *flags),
        ]
        self.start()

    def start(self):
        self.process = self.cluster.spawn(self.command)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def get(self, path):
        return http_get(self.admin, path)

    def json(self, path):
        return json.loads(self.get(path))


class Cluster:
    def __init__(self, directory, shards=2, flags=()):
        self.directory, self.shards, self._flags = directory, shards, flags
        self.binary = from_environment("RINGWAY_BINARY")
        self.key_file = directory / "cluster.key"
        self.key_file.touch(0o600)
        self.key_file.write_bytes(subprocess.check_output([self.binary, "keygen"]))
        self.nodes = []
        self._processes = []

    def spawn(self, command, variables=(), **options):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("RINGWAY_")}
        environment.update(variables)
        self._processes.append(subprocess.Popen(command, env=environment, **options))
        return self._processes[-1]

    def add(self, *flags):
        start = ["--join", self.nodes[0].listen] if self.nodes else ["--init"]
        self.nodes.append(Node(self, f"node-{len(self.nodes)}", [*start, *self._flags, *flags]))
        return self.nodes[-1]

    def settle(self, is_loaded=False):
        """Waits until the live nodes agree on the ring, serve all of it, and have even shares.

        A loaded ring evens out its work instead, so its shares may stay uneven.
        """
        live = [node for node in self.nodes if node.process.poll() is None]

        def settled():
            views = [sorted(m["share"] for m in node.json("/v1/members")) for node in live]
            statuses = [node.json("/v1/status") for node in live]
            served = sum(
                (int(part["end"], 16) - int(part["start"], 16)) % 2**160 or 2**160
                for status in statuses
                for part in status["ranges"]
            )
            return (
                all(view == views[0] and len(view) == len(live) for view in views)
                and (is_loaded or max(views[0]) * len(live) <= 1.1)
                and served == 2**160
                and sum(status["arbiter"] for status in statuses) >= (3 if len(live) >= 3 else 1)
            )

        eventually(settled, "the ring to settle")

    def close(self):
        for process in self._processes:
            process.kill()
            with process:
                process.wait()
