"""The Python programs that the report sets side by side: callers, and the handlers behind them.

It takes the arguments of bench/examples/peers, and prints the same lines of JSON.
"""

import argparse
import asyncio
import itertools
import json
import selectors
import time
import zlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import glide
import nats
import valkey
from nats.aio.msg import Msg

import ringway

# In an order that no cache can follow.
KEYS = itertools.cycle([b"key-%08x" % (number * 7919 % 100_000) for number in range(100_000)])
# With this many requests open, the open loop has found the system's limit and offers no more.
OPEN_MAX = 5000

Increment = Callable[[bytes], Awaitable[object]]
# Makes requests until a time, notes latencies in a list, and returns how many it made.
Work = Callable[[float, list[float]], Coroutine[Any, Any, int]]


def handle(address: str) -> None:
    counts = ringway.State[int](save=str, restore=int)

    def count(message: ringway.Message) -> str:
        counts[message.key] = total = counts.get(message.key, 0) + 1
        return str(total)

    ringway.Server(count, address, state=counts).run()


async def respond(address: str, partition: int) -> None:
    client = await nats.connect(address)
    counts: dict[bytes, int] = {}

    async def count(message: Msg) -> None:
        counts[message.data] = total = counts.get(message.data, 0) + 1
        await message.respond(b"%d" % total)

    await client.subscribe(f"count.{partition}", cb=count)
    await client.flush()
    print("ready", flush=True)
    await asyncio.Event().wait()


async def connect(options: argparse.Namespace) -> Increment:
    """Each system's asynchronous client. `nothing` only makes a future and settles it."""
    host, port = options.address.split(":")
    if options.system == "ringway":
        ours = ringway.AsyncClient(options.address, key_file=options.key_file)
        await ours.open()
        return ours.request
    if options.system == "valkey":
        nodes = [glide.NodeAddress(host, int(port))]
        settings = glide.GlideClusterClientConfiguration(
            nodes, request_timeout=5000, inflight_requests_limit=2 * OPEN_MAX
        )
        return (await glide.GlideClusterClient.create(settings)).incr
    if options.system == "nats":
        theirs = await nats.connect(options.address)
        subjects = [f"count.{partition}" for partition in range(options.partitions)]
        return lambda key: theirs.request(subjects[zlib.crc32(key) % len(subjects)], key, 5)
    loop = asyncio.get_running_loop()
    futures: list[asyncio.Future[None]] = []

    def settle() -> None:
        for future in futures:
            future.set_result(None)
        futures.clear()

    async def nothing(_: bytes) -> None:
        if not futures:
            loop.call_soon(settle)
        futures.append(future := loop.create_future())
        await future

    return nothing


def blocking(options: argparse.Namespace, size: int) -> Callable[[list[bytes]], object]:
    """Increments so many keys in one call of the system's blocking client."""
    if options.system == "ringway":
        ours = ringway.Client(options.address, key_file=options.key_file)

        def many(keys: list[bytes]) -> None:
            results = ours.request_many([(key, b"") for key in keys])
            assert set(map(type, results)) == {ringway.Reply}

        return many if size > 1 else lambda keys: ours.request(keys[0])
    host, port = options.address.split(":")
    kind = valkey.ValkeyCluster if options.system == "valkey" else valkey.Valkey
    theirs: Any = kind(host, int(port))

    def pipelined(keys: list[bytes]) -> None:
        pipeline = theirs.pipeline(transaction=False)
        for key in keys:
            pipeline.incr(key)
        pipeline.execute()

    return pipelined if size > 1 else lambda keys: theirs.incr(keys[0])


def batches(call: Callable[[list[bytes]], object], size: int) -> Work:
    async def work(end: float, latencies: list[float]) -> int:
        while (began := time.monotonic()) < end:
            call(list(itertools.islice(KEYS, size)))
            latencies.append(time.monotonic() - began)
        return len(latencies) * size

    return work


def closed_loop(increment: Increment, count: int) -> Work:
    async def work(end: float, latencies: list[float]) -> int:
        async def task() -> None:
            while (began := time.monotonic()) < end:
                await increment(next(KEYS))
                latencies.append(time.monotonic() - began)

        await asyncio.gather(*(task() for _ in range(count)))
        return len(latencies)

    return work


def gathered(increment: Increment, size: int) -> Work:
    async def work(end: float, latencies: list[float]) -> int:
        while (began := time.monotonic()) < end:
            await asyncio.gather(*map(increment, itertools.islice(KEYS, size)))
            latencies.append(time.monotonic() - began)
        return len(latencies) * size

    return work


def open_loop(increment: Increment, rate: int) -> Work:
    async def work(end: float, latencies: list[float]) -> int:
        async def request(due: float) -> None:
            await increment(next(KEYS))
            latencies.append(time.monotonic() - due)

        start = now = time.monotonic()
        offered = 0
        async with asyncio.TaskGroup() as tasks:
            for index in range(int((end - start) * rate)):
                if (due := start + index / rate) > now:
                    await asyncio.sleep(due - time.monotonic())
                    now = time.monotonic()
                if offered - len(latencies) < OPEN_MAX:
                    offered += 1
                    tasks.create_task(request(due))
        return len(latencies)

    return work


def cpu_seconds(pids: list[int]) -> float:
    # These are the clocks that clock_getcpuclockid(3) names.
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


async def call(options: argparse.Namespace) -> None:
    """The loads are all of one kind. A new client first finds the nodes and touches its buffers."""
    kind = options.loads[0].split("=")[0]
    numbers = [int(load.split("=")[1]) for load in options.loads]
    if kind == "batch":
        works = [batches(blocking(options, size), size) for size in numbers]
        warm_up = works[0]
    else:
        increment = await connect(options)
        loop = {"tasks": closed_loop, "gather": gathered, "rate": open_loop}[kind]
        works, warm_up = [loop(increment, number) for number in numbers], gathered(increment, 256)
    await warm_up(time.monotonic() + options.seconds / 4, [])
    for work, number in zip(works, numbers, strict=True):
        latencies: list[float] = []
        start, servers, client = time.monotonic(), cpu_seconds(options.servers), time.process_time()
        requests = await work(start + options.seconds, latencies)
        per_second = requests / (time.monotonic() - start)
        usage: dict[str, object] = {
            "requests": requests,
            "per_second": per_second,
            "server_seconds": cpu_seconds(options.servers) - servers,
            "client_seconds": time.process_time() - client,
        }
        latencies.sort()
        usage["latency_us"] = [latencies[int(len(latencies) * at)] * 1e6 for at in (0.5, 0.99)]
        print(json.dumps(usage), flush=True)
        if kind == "rate" and per_second < 0.95 * number:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    roles = parser.add_subparsers(dest="role", required=True)
    roles.add_parser("handle").add_argument("address")
    responder = roles.add_parser("respond")
    responder.add_argument("address")
    responder.add_argument("partition", type=int)
    caller = roles.add_parser("call")
    caller.add_argument("system", choices=["ringway", "valkey", "lone-valkey", "nats", "nothing"])
    caller.add_argument("address")
    caller.add_argument("loads", nargs="+", help="tasks=N, gather=N, batch=N or rate=N")
    caller.add_argument("--key-file")
    caller.add_argument("--partitions", type=int, default=1)
    caller.add_argument("--seconds", type=float, required=True)
    caller.add_argument("--servers", type=lambda pids: [*map(int, pids.split(","))], default=[])
    options = parser.parse_args()
    if options.role == "handle":
        handle(options.address)
    elif options.role == "respond":
        asyncio.run(respond(options.address, options.partition))
    else:
        # epoll sleeps in whole milliseconds, which would count as latency.
        is_paced = options.loads[0].startswith("rate")
        selector = selectors.SelectSelector() if is_paced else selectors.DefaultSelector()
        asyncio.SelectorEventLoop(selector).run_until_complete(call(options))


if __name__ == "__main__":
    main()
