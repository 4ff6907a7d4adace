"""PyPI's `statsd` and `datadog`, through three gateways, to three of npm's StatsD servers."""

import collections
import itertools
import json
import re
import signal
import socket
import time

import pytest
import statsd
from datadog.dogstatsd import DogStatsd
from harness import HOST, eventually, free_port, from_environment, udp

NAMES = 30


class StatsdServer:
    def __init__(self, cluster):
        self.port, self.admin_port = free_port(), free_port()
        settings = {
            **{"address": HOST, "port": self.port},
            **{"mgmt_address": HOST, "mgmt_port": self.admin_port},
            **{"backends": [], "flushInterval": 3_600_000, "automaticConfigReload": False},
        }
        path = cluster.directory / f"statsd-{self.port}.json"
        path.write_text(json.dumps(settings))
        cluster.spawn(["node", from_environment("STATSD_SERVER"), path])
        eventually(self.counters, "the StatsD server to start")

    def counters(self):
        with socket.create_connection((HOST, self.admin_port), timeout=30) as connection:
            connection.sendall(b"counters\n")
            with connection.makefile() as lines:
                text = "".join(iter(lambda: lines.readline() or "END\n", "END\n"))
        return {name: int(count) for name, count in re.findall(r"'([^']+)': (\d+)", text)}


class Deployment:
    def __init__(self, cluster):
        self.servers = [StatsdServer(cluster) for _ in range(3)]
        self.gateways = [free_port() for _ in self.servers]
        self.nodes = [
            cluster.add("--gateway", f"statsd={HOST}:{port}", "--forward-to", f"{HOST}:{to.port}")
            for port, to in zip(self.gateways, self.servers, strict=True)
        ]
        cluster.settle()
        self.sent = collections.Counter()

    def send(self, port):
        """Counts each name up in every way that the two clients can."""
        plain = statsd.StatsClient(HOST, port)
        single = DogStatsd(HOST, port, disable_telemetry=True, origin_detection_enabled=False)
        packed = DogStatsd(HOST, port, disable_telemetry=True, origin_detection_enabled=False)
        with plain.pipeline() as pipeline, packed:
            for number in range(NAMES):
                name = f"app.metric{number}"
                plain.incr(name, 1)
                pipeline.incr(name, 10)
                single.increment(name, 100, tags=["env:a", "zone:b"])
                packed.increment(name, 1000, tags=["zone:b", "env:a"])
                self.sent[name] += 1111
        plain.close()
        single.close_socket()
        packed.close_socket()

    def received(self):
        """Each server's totals by name, whatever the tags."""
        totals = [collections.Counter() for _ in self.servers]
        for total, server in zip(totals, self.servers, strict=True):
            counters = server.counters()
            assert counters["statsd.bad_lines_seen"] == 0
            for series, count in counters.items():
                if series.startswith("app."):
                    total[series.partition(";")[0]] += count
        return totals

    def total(self):
        return sum(self.received(), collections.Counter())

    def wait_for_all(self):
        eventually(lambda: self.total() >= self.sent, "every line to arrive", seconds=20)
        assert self.total() == self.sent


@pytest.fixture
def deployment(cluster):
    return Deployment(cluster)


def test_totals_are_exact_and_each_metric_has_one_server(deployment):
    for _ in range(10):
        for port in deployment.gateways:
            deployment.send(port)
        deployment.wait_for_all()
    for node, totals in zip(deployment.nodes, deployment.received(), strict=True):
        owner = {name: node.json(f"/v1/owner?key={name}")["name"] for name in deployment.sent}
        assert totals == {n: count for n, count in deployment.sent.items() if owner[n] == node.name}
        assert totals


def test_totals_are_exact_while_a_node_leaves(deployment):
    leaver, staying = deployment.nodes[0], deployment.gateways[1:]

    def send_while(condition):
        deadline = time.monotonic() + 60
        while condition():
            assert time.monotonic() < deadline
            for port in staying:
                deployment.send(port)
            # Reading the totals paces the clients to what the StatsD servers can take.
            deployment.total()
            time.sleep(0.01)

    send_while(lambda: not deployment.received()[0])
    leaver.process.terminate()
    send_while(lambda: leaver.process.poll() is None)
    assert leaver.process.returncode == 0
    deployment.wait_for_all()

    left_behind = deployment.received()[0]
    for port in staying:
        deployment.send(port)
    deployment.wait_for_all()
    assert deployment.received()[0] == left_behind


def test_a_server_takes_every_line_that_a_failover_held(deployment):
    crashing, holder, arbiter = deployment.nodes
    names = (f"app.a.metric.with.a.name.of.usual.length.{number}" for number in range(1000))
    held = (name for name in names if holder.json(f"/v1/owner?key={name}")["name"] == holder.name)
    held = list(itertools.islice(held, 25))

    def queued():
        counts = re.findall(r"^ringway_queued_total\S* (\d+)", holder.get("/metrics"), re.M)
        return sum(map(int, counts))

    # With a second arbiter paused, the failover lasts until the lines are in, on any machine.
    crashing.kill()
    arbiter.process.send_signal(signal.SIGSTOP)
    eventually(lambda: not holder.json("/v1/status")["ranges"], "the lease to end")
    with udp(f"{HOST}:{deployment.gateways[1]}") as sender:
        for _ in range(10):
            for _ in range(80):
                sender.send("\n".join(f"{name}:1|c" for name in held).encode())
                deployment.sent.update(held)
            eventually(lambda: queued() == deployment.sent.total(), "the lines to be held")
    arbiter.process.send_signal(signal.SIGCONT)
    deployment.wait_for_all()
