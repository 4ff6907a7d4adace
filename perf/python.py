"""Measures the Python package beside valkey-py, in CPU time for each request.

Usage: python perf/python.py RINGWAY VALKEY_BIN_DIRECTORY [ROUNDS]

It needs the package and `valkey[libvalkey]` installed. It starts three `--counter` nodes with a
key, a Valkey cluster of three and a lone Valkey server, all on loopback. Every row counts for
100,000 keys. The rows take turns in each round, and each figure is the median of the rounds.
"""

import asyncio
import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ringway
import valkey

sys.path.insert(0, str(Path(__file__).parent.parent / "clients/python/tests"))
from harness import HOST, Cluster, eventually, free_port

KEYS = [f"key:{number * 7919 % 100_000:06}" for number in range(100_000)]
IN_FLIGHT = 768
ROW_SECONDS = 0.5
# What is compared with what, and the least that it should reach.
RATIOS = [
    ("request_many", ["valkey pipeline", "valkey cluster pipeline"], 2),
    ("gathered requests", ["bare futures"], 0.6),
    ("request", ["valkey call", "valkey cluster call"], 1),
]


def cpu_seconds(processes):
    tasks = (path for p in processes for path in Path(f"/proc/{p.pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in tasks) / 1e9


def measure(work, servers, keys):
    """Microseconds for each request, in this process and in the servers."""
    work([next(keys) for _ in range(IN_FLIGHT)])
    client, theirs, count = 0.0, cpu_seconds(servers), 0
    deadline = time.monotonic() + ROW_SECONDS
    while time.monotonic() < deadline:
        batch = list(itertools.islice(keys, IN_FLIGHT))
        start = time.process_time()
        work(batch)
        client += time.process_time() - start
        count += IN_FLIGHT
    return client / count * 1e6, (cpu_seconds(servers) - theirs) / count * 1e6


def start_valkey(cluster, programs, count):
    ports, servers = [free_port() for _ in range(count)], []
    for port in ports:
        command = [programs / "valkey-server", "--bind", HOST, "--port", str(port), "--save", ""]
        if count > 1:
            command += ["--cluster-enabled", "yes", "--cluster-port", str(port + 1)]
            command += ["--cluster-config-file", f"{port}.conf"]
        servers.append(cluster.spawn(command, cwd=cluster.directory, stdout=subprocess.DEVNULL))

    def all_say(word, *command):
        asks = ([programs / "valkey-cli", "-h", HOST, "-p", str(port), *command] for port in ports)
        return all(word in subprocess.run(ask, capture_output=True).stdout for ask in asks)

    eventually(lambda: all_say(b"PONG", "ping"), "Valkey to start")
    if count == 1:
        return valkey.Valkey(HOST, ports[0]), servers
    create = ["--cluster", "create", *(f"{HOST}:{port}" for port in ports), "--cluster-yes"]
    subprocess.check_output([programs / "valkey-cli", *create])
    eventually(lambda: all_say(b"cluster_state:ok", "cluster", "info"), "Valkey's cluster")
    return valkey.ValkeyCluster(HOST, ports[0]), servers


def valkey_rows(name, client, servers):
    def pipelined(keys):
        pipeline = client.pipeline(transaction=False)
        for key in keys:
            pipeline.incr(key)
        pipeline.execute()

    yield f"{name} pipeline", (pipelined, servers)
    yield f"{name} call", (lambda keys: [client.incr(key) for key in keys], servers)


def ringway_rows(stack, nodes):
    options = {"address": nodes[0].client, "key_file": nodes[0].cluster.key_file}
    servers, runner = [node.process for node in nodes], stack.enter_context(asyncio.Runner())
    client, async_client = stack.enter_context(ringway.Client(**options)), ringway.AsyncClient(**options)
    runner.run(async_client.open())
    stack.callback(lambda: runner.run(async_client.close()))
    loop, futures = runner.get_loop(), []

    def many(keys):
        results = client.request_many([(key, b"") for key in keys])
        assert set(map(type, results)) == {ringway.Reply}

    def settle():
        for future in futures:
            future.set_result(None)
        futures.clear()

    async def bare(_):
        if not futures:
            loop.call_soon(settle)
        futures.append(future := loop.create_future())
        return await future

    async def gather(call, keys):
        await asyncio.gather(*map(call, keys))

    run = loop.run_until_complete
    yield "request_many", (many, servers)
    yield "request", (lambda keys: [client.request(key) for key in keys], servers)
    yield "gathered requests", (lambda keys: run(gather(async_client.request, keys)), servers)
    yield "bare futures", (lambda keys: run(gather(bare, keys)), [])


def main(binary, programs, rounds="9"):
    assert valkey.utils.LIBVALKEY_AVAILABLE, "install valkey[libvalkey], for its parser in C"
    os.environ["RINGWAY_BINARY"] = binary
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = stack.enter_context(contextlib.closing(Cluster(directory, shards=1)))
        nodes = [cluster.add("--counter", "--log-level", "error") for _ in range(3)]
        cluster.settle()
        rows = dict(ringway_rows(stack, nodes))
        rows.update(valkey_rows("valkey", *start_valkey(cluster, Path(programs), 1)))
        rows.update(valkey_rows("valkey cluster", *start_valkey(cluster, Path(programs), 3)))
        keys, samples = itertools.cycle(KEYS), {name: [] for name in rows}
        for _ in range(int(rounds)):
            for name, (work, servers) in rows.items():
                samples[name].append(measure(work, servers, keys))

    print(f"{'CPU microseconds a request':26} {'client':>7} {'servers':>7} {'both':>7}  range")
    both = {}
    for name, pairs in samples.items():
        client, servers = map(statistics.median, zip(*pairs, strict=True))
        sums = list(map(sum, pairs))
        both[name] = statistics.median(sums)
        spread = f"{min(sums):.2f} to {max(sums):.2f}"
        print(f"{name:26} {client:7.2f} {servers:7.2f} {both[name]:7.2f}  {spread}")
    for ours, rivals, goal in RATIOS:
        best = min(rivals, key=both.get)
        print(f"{ours}: {both[best] / both[ours]:.2f} times {best} (goal {goal})")


if __name__ == "__main__":
    main(*sys.argv[1:])
