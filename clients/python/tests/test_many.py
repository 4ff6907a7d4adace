"""`request_many` of both clients, and how requests share datagrams."""

import asyncio
import collections
import contextlib
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import eventually, relay
from service import outcome, serving

import ringway


@contextlib.contextmanager
def awaited(address, **options):
    """An `AsyncClient` behind a blocking `request_many`. All callers share its event loop."""

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    loop, client = asyncio.new_event_loop(), ringway.AsyncClient(address, **options)
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        run(client.open())
        yield lambda pairs, **options: run(client.request_many(pairs, **options))
    finally:
        run(client.close())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextlib.contextmanager
def blocking(address, **options):
    with ringway.Client(address, **options) as client:
        yield client.request_many


@pytest.fixture(params=[blocking, awaited])
def connect(request):
    """Opens a client of either kind, and gives its `request_many`."""
    return request.param


def numbered(count):
    return [(f"key-{number}", str(number).encode()) for number in range(count)]


def assert_echoed(results, pairs):
    assert [getattr(result, "payload", result) for result in results] == [p for _, p in pairs]


def test_any_number_of_pairs_come_back_in_order_from_three_nodes(cluster, connect, key_of):
    nodes = [cluster.add("--echo") for _ in range(3)]
    cluster.settle()
    pairs = numbered(30_000)
    with connect(nodes[0].client, key_file=key_of(nodes[0]), timeout=30) as many:
        assert many([]) == []
        results = many(iter(pairs), name_owner=True)
    assert_echoed(results, pairs)
    assert {reply.owner for reply in results} == {node.name for node in nodes}


def test_a_bad_pair_fails_alone(echo, connect, key_of):
    too_large = [(bytes(256), b""), ("key", bytes(2**20 + 1))]
    malformed = [(42, b""), ("key", None), ("\ud800", b""), "ab", b"ab", ("key",), None, (1, 2, 3)]
    good = [bytearray(b"key"), memoryview(b"good")]
    with connect(echo.client, key_file=key_of(echo)) as many:
        results = many([good, *too_large, good, *malformed, good])
        assert set(map(outcome, many(malformed * 500))) == {"BadPair"}
    assert list(map(outcome, results)) == [
        *("good", "TooLarge", "TooLarge", "good"),
        *["BadPair"] * len(malformed),
        "good",
    ]
    assert not any(getattr(result, "may_have_been_handled", False) for result in results)


def test_a_keys_requests_run_once_each_and_in_order(node, connect, key_of):
    counts = collections.Counter()

    def count(message):
        counts[message.key] += int(message.payload)
        return str(counts[message.key])

    pairs = [(key, "1") for _ in range(400) for key in "abcdefgh"]
    with serving(count, node), connect(node.client, key_file=key_of(node)) as many:
        failed, *results = many([("a", "not a number"), *pairs])
    assert isinstance(failed, ringway.HandlerFailed)
    assert list(map(outcome, results)) == [str(n + 1) for n in range(400) for _ in range(8)]


def test_large_messages_overflow_no_buffer(echo, connect, key_of):
    large, largest = os.urandom(16_384), os.urandom(1 << 20)
    pairs = [*numbered(1000), *((key, large) for key, _ in numbered(1000)), *[("key", largest)] * 8]
    with (
        connect(echo.client, key_file=key_of(echo), timeout=30) as many,
        ThreadPoolExecutor(4) as pool,
    ):
        for results in pool.map(many, [pairs] * 4):
            assert_echoed(results, pairs)


def test_batches_and_requests_share_a_client(echo, key_of):
    pairs = numbered(2000)
    with (
        ringway.Client(echo.client, key_file=key_of(echo)) as client,
        ThreadPoolExecutor(4) as pool,
    ):
        batches = [pool.submit(client.request_many, pairs) for _ in range(2)]
        assert_echoed(pool.map(lambda pair: client.request(*pair), pairs), pairs)
        for batch in batches:
            assert_echoed(batch.result(), pairs)

    async def ask():
        async with ringway.AsyncClient(echo.client, key_file=key_of(echo)) as client:
            singles = asyncio.gather(*(client.request(*pair) for pair in pairs[:500]))
            return await asyncio.gather(singles, client.request_many(pairs[:500]))

    for results in asyncio.run(ask()):
        assert_echoed(results, pairs[:500])


def test_a_dead_node_ends_a_long_batch_and_a_new_cluster_is_refused(cluster, connect, key_of):
    node = cluster.add("--echo")
    cluster.settle()
    with ringway.Client(node.client) as client:
        cluster_id = client.info.cluster_id
    with connect(node.client, key_file=key_of(node), cluster_id=cluster_id) as many:
        node.kill()
        results = many(numbered(100_000), timeout=0.2)
        assert all(isinstance(error, ringway.Timeout) for error in results)
        doubts = [error.may_have_been_handled for error in results]
        assert sum(doubts) < 1000 and not any(doubts[1000:])

        (cluster.directory / node.name).rename(cluster.directory / "lost")
        node.start()
        cluster.settle()
        ends = set(map(outcome, many(numbered(5000))))
        assert ends - {"OwnerLost"} == {"WrongCluster"}


def test_no_call_of_a_batch_starts_after_its_timeout(service, connect):
    [node] = service.start(1, "async")
    service.stall_file(node).touch()

    def ask():
        with connect(node.client) as many:
            results = many([("key", service.payload()) for _ in range(5)], timeout=0.2)
            service.stall_file(node).unlink()
            assert set(map(outcome, results)) <= {"Busy", "Timeout"}
            assert outcome(many([("key", "last 0")])[0]) == node.name

    service.burst(node, "key", 1, 0, then=ask)
    assert [call.label for call in service.calls()] == ["0", "last"]


def carrying_requests(datagrams):
    """Not the probes that a slow node draws. Sealed, those have 97 bytes and one request 115."""
    return sum(b"key-" in datagram or len(datagram) > 100 for datagram in datagrams)


def test_requests_that_are_ready_together_share_datagrams(echo, key_of):
    pairs, options = numbered(200), {"key_file": key_of(echo), "through_home": True}

    async def gathered(client):
        return await asyncio.gather(*(client.request(*pair) for pair in pairs))

    async def small_batches(client):
        batches = await asyncio.gather(*(client.request_many([pair]) for pair in pairs))
        return [result for [result] in batches]

    async def ask(way):
        async with ringway.AsyncClient(address, **options) as client:
            await way(client)
            sent.clear()
            return await way(client)

    for way in (gathered, small_batches):
        with relay(echo) as (address, sent):
            assert_echoed(asyncio.run(ask(way)), pairs)
            assert 0 < carrying_requests(sent) <= 20
    with relay(echo) as (address, sent), blocking(address, **options) as many:
        many(pairs)
        sent.clear()
        assert_echoed(many(pairs), pairs)
        assert 0 < carrying_requests(sent) <= 20


@pytest.mark.parametrize("as_batch", [False, True])
def test_a_lone_request_does_not_wait_for_the_event_loop(echo, as_batch):
    async def ask():
        async with ringway.AsyncClient(address) as client:
            await client.request("key")
            await asyncio.sleep(0)
            call = (
                client.request_many([("key", "lone")])
                if as_batch
                else client.request("key", "lone")
            )
            task = asyncio.create_task(call)
            await asyncio.sleep(0)
            eventually(lambda: any(b"lone" in datagram for datagram in sent), "it to leave", 20)
            await task

    with relay(echo) as (address, sent):
        asyncio.run(ask())


@contextlib.asynccontextmanager
async def unanswered(node):
    """An open client, whose way to its node has just been cut."""
    cut = threading.Event()
    with relay(node, is_cut=cut.is_set) as (address, _):
        async with asyncio.timeout(60), ringway.AsyncClient(address, timeout=600) as client:
            await client.request_many(numbered(20))
            cut.set()
            yield client


def test_each_request_has_its_own_timeout(echo):
    async def lasts(client, seconds):
        start = time.monotonic()
        with pytest.raises(ringway.Timeout):
            await client.request("key", timeout=seconds)
        return time.monotonic() - start >= seconds

    async def scenario():
        async with unanswered(echo) as client:
            patient = asyncio.create_task(client.request("key"))
            assert all(await asyncio.gather(*(lasts(client, s) for s in (0.3, 0.1, 0.5, 0.101))))
            assert not patient.done()
        with pytest.raises(ringway.Timeout, match="closed"):
            await patient

    asyncio.run(scenario())


def test_a_cancelled_batch_frees_its_room_and_closing_ends_the_next(echo):
    async def scenario():
        async with unanswered(echo) as client:
            cancelled = asyncio.create_task(client.request_many(numbered(5000)))
            await asyncio.sleep(0)
            cancelled.cancel()
            await asyncio.wait([cancelled])
            closed = asyncio.create_task(client.request_many(numbered(5000)))
            await asyncio.sleep(0)
        return await closed

    errors = asyncio.run(scenario())
    assert all(isinstance(error, ringway.Timeout) and "closed" in str(error) for error in errors)
    assert 1 < sum(error.may_have_been_handled for error in errors) < 5000
