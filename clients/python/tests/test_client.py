"""Both clients against a real node."""

import asyncio
import collections
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import HOST, eventually, free_port, relay
from service import FOR_EVER, keys_of, outcome, serving

import ringway


def in_a_child(check):
    if (child := os.fork()) == 0:
        try:
            os._exit(not check())
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_request_comes_back_with_its_owner_and_epoch(echo, key_of):
    with ringway.Client(echo.client, key_file=key_of(echo)) as client:
        reply = client.request("clé", "é", name_owner=True)
        assert (reply.payload, reply.owner, reply.hops) == ("é".encode(), echo.name, 0)
        assert str(reply.epoch) in [part["epoch"] for part in echo.json("/v1/status")["ranges"]]
        assert (client.info.name, client.info.shards) == (echo.name, 2)
        assert client.request(b"").payload == b""


def test_the_limits_are_exact(echo, key_of):
    with ringway.Client(echo.client, key_file=key_of(echo)) as client:
        key, payload = bytes(255), os.urandom(client.info.payload_bytes_max)
        assert client.request(key, payload).payload == payload
        for too_large in [(key + b"!", b""), (key, payload + b"!")]:
            with pytest.raises(ringway.TooLarge):
                client.request(*too_large)
        with pytest.raises(TypeError, match="bytes or str, not int"):
            client.send(42)


def test_threads_share_a_client(echo, key_of):
    words = [str(number).encode() for number in range(1000)]
    with (
        ringway.Client(echo.client, key_file=key_of(echo)) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        assert list(pool.map(lambda word: client.request(word, word).payload, words)) == words


def test_a_forked_child_gets_a_connection_of_its_own(echo, key_of):
    with ringway.Client(echo.client, key_file=key_of(echo)) as client:
        in_a_child(lambda: client.request("key", "child").payload == b"child")
        assert client.request("key", "parent").payload == b"parent"


def test_an_async_client_follows_its_user_into_other_loops_and_children(echo, key_of):
    client = ringway.AsyncClient(echo.client, key_file=key_of(echo))
    asyncio.run(client.open())
    assert asyncio.run(client.request("key", "another loop")).payload == b"another loop"
    in_a_child(lambda: asyncio.run(client.request("key", "child")).payload == b"child")
    asyncio.run(client.close())


def test_every_request_gets_through_losses_and_counts_once(node, key_of):
    counts = collections.Counter()

    def count(message):
        counts[message.key] += 1
        return str(counts[message.key])

    with (
        serving(count, node),
        relay(node, loss=0.1) as (address, _),
        ringway.Client(address, key_file=key_of(node), through_home=True, timeout=30) as client,
    ):
        assert [int(client.request("key").payload) for _ in range(200)] == list(range(1, 201))
        assert client.statistics.repaired_bytes


def test_a_lost_send_is_repaired_while_its_caller_does_other_things(node):
    seen, cut = [], threading.Event()
    with (
        serving(lambda message: seen.append(message.payload), node),
        relay(node, is_cut=cut.is_set) as (address, sent),
        ringway.Client(address, timeout=30) as client,
    ):
        client.request("key", "first")
        cut.set()
        with ThreadPoolExecutor(1) as pool:
            before, sending = len(sent), pool.submit(client.send, "key", "lost")
            eventually(lambda: len(sent) > before, "a datagram to be lost")
            cut.clear()
            sending.result()
        eventually(lambda: seen == [b"first", b"lost"], "the repair")


@pytest.mark.parametrize(
    "program",
    [
        "c = ringway.Client(*A); [c.send('key', str(n)) for n in range(300)]",
        "c = ringway.AsyncClient(*A)\n"
        "async def main(): await c.open(); [await c.send('key', str(n)) for n in range(300)]\n"
        "asyncio.run(main())",
    ],
    ids=["blocking", "async"],
)
def test_sends_arrive_though_their_program_ends_without_closing(node, program):
    seen = []
    with (
        serving(lambda m: seen.append(int(m.payload)), node),
        relay(node, loss=0.2) as (address, _),
    ):
        start = "import asyncio, ringway, sys; A = sys.argv[1:]\n"
        subprocess.check_call([sys.executable, "-c", start + program, address], timeout=60)
        eventually(lambda: len(seen) == 300, "every message")
    assert seen == list(range(300))


def test_ctrl_c_ends_a_wait_and_the_client_goes_on(node):
    def interrupt(message):
        if message.key == b"hang":
            program.send_signal(signal.SIGINT)
            interrupted.append(program.stdout.readline())
        return message.key

    code = (
        "import ringway, signal, sys; client = ringway.Client(sys.argv[1], timeout=60)\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "try: client.request('hang')\n"
        "except KeyboardInterrupt: print('interrupted', flush=True)\n"
        "assert client.request('next').payload == b'next'"
    )
    interrupted = []
    with serving(interrupt, node):
        command = [sys.executable, "-c", code, node.client]
        program = node.cluster.spawn(command, stdout=subprocess.PIPE)
        assert program.wait(60) == 0
    assert interrupted == [b"interrupted\n"]


def test_closing_ends_the_waits_of_other_threads(echo):
    cut = threading.Event()
    with relay(echo, is_cut=cut.is_set) as (address, sent), ThreadPoolExecutor(3) as pool:
        with ringway.Client(address, timeout=600) as client:
            client.request("key")
            cut.set()
            pushes = pool.submit(list, client.pushes())
            waits = [pool.submit(client.request, "key", word) for word in ("one", "two")]
            eventually(lambda: all(w in b"".join(sent) for w in (b"one", b"two")), "both to leave")
        assert all(isinstance(wait.exception(30), ringway.Timeout) for wait in waits)
        assert pushes.result(30) == []
    with pytest.raises(RuntimeError, match="closed"):
        client.request("key")


def test_a_keyed_client_goes_straight_to_owners_and_outlives_its_first_node(cluster):
    nodes = [cluster.add("--echo") for _ in range(3)]
    cluster.settle()
    pairs = [(str(number), "x") for number in range(300)]
    addresses = [f"{HOST}:{free_port()}", *(node.client for node in nodes)]
    with ringway.Client(addresses, key_file=cluster.key_file, timeout=30) as client:
        eventually(lambda: {reply.hops for reply in client.request_many(pairs)} == {0}, "routes")
        [home] = [node for node in nodes if node.name == client.info.name]
        home.process.terminate()
        while home.process.poll() is None:
            assert set(map(outcome, client.request_many(pairs))) == {"x"}
        owners = {reply.owner for reply in client.request_many(pairs, name_owner=True)}
        assert owners == {node.name for node in nodes} - {home.name}


def test_a_call_on_a_node_that_dies_ends_by_name(service):
    survivor, _, victim = service.start(3, "async")
    [key] = keys_of(victim, 1)
    assert service.burst(survivor, key, 1, FOR_EVER, then=victim.kill) == ["OwnerLost"]
    assert ringway.OwnerLost.may_have_been_handled


def test_more_requests_than_the_client_has_room_for_wait_their_turn(echo):
    payloads = [bytes([number]) * (1 << 20) for number in range(100)]

    async def ask():
        async with ringway.AsyncClient(echo.client, timeout=60) as client:
            return await asyncio.gather(*(client.request(p[:1], p) for p in payloads))

    assert [reply.payload for reply in asyncio.run(ask())] == payloads


def test_many_requests_at_once_under_asyncio(echo, key_of):
    words = [str(number).encode() for number in range(1000)]

    async def ask():
        async with ringway.AsyncClient(echo.client, key_file=key_of(echo)) as client:
            return await asyncio.gather(*(client.request(word, word) for word in words))

    assert [reply.payload for reply in asyncio.run(ask())] == words


def test_a_wrong_key_is_named(echo, tmp_path):
    (tmp_path / "other.key").write_text("ab" * 32)
    with pytest.raises(ringway.Refused, match="key"):
        ringway.Client(echo.client, key_file=tmp_path / "other.key")
    with pytest.raises(ringway.Refused, match="key"):
        asyncio.run(ringway.AsyncClient(echo.client, key_file=tmp_path / "other.key").open())


def test_a_client_waits_for_a_node_that_starts_after_it(cluster, key_of):
    node = cluster.add("--echo")
    node.kill()
    with ThreadPoolExecutor(1) as pool:
        connecting = pool.submit(ringway.Client, node.client, key_file=key_of(node), timeout=60)
        time.sleep(0.3)
        node.start()
        with connecting.result() as client:
            assert client.info.name == node.name


def test_a_silent_address_is_named():
    address = f"{HOST}:{free_port()}"
    with pytest.raises(ringway.Unreachable, match=address):
        ringway.Client(address, timeout=0.3)
    with pytest.raises(ringway.Unreachable, match=address):
        asyncio.run(ringway.AsyncClient(address, timeout=0.3).open())


@pytest.mark.parametrize(
    "address", ["", ":7410", "host:port", "host:0", "host:70000", "::1", "udp://host"]
)
def test_a_bad_address_is_named(address):
    with pytest.raises(ValueError, match="HOST"):
        ringway.Client(address)


def test_a_pinned_client_refuses_a_cluster_founded_anew(cluster, key_of):
    node = cluster.add("--echo")
    cluster.settle()
    with ringway.Client(node.client, key_file=key_of(node)) as unpinned:
        cluster_id = unpinned.info.cluster_id
        with ringway.Client(node.client, key_file=key_of(node), cluster_id=cluster_id) as pinned:
            assert pinned.request("key", "hello").payload == b"hello"

            node.kill()
            with pytest.raises(ringway.Timeout):
                pinned.request("key", timeout=0.2)
            (cluster.directory / node.name).rename(cluster.directory / "lost")
            node.start()
            cluster.settle()

            def ask(client):
                with contextlib.suppress(ringway.NodeRestarted):
                    return client.request("key", "again")

            assert eventually(lambda: ask(unpinned), "a reply").payload == b"again"
            with pytest.raises(ringway.WrongCluster):
                eventually(lambda: ask(pinned), "a refusal")
    with pytest.raises(ringway.WrongCluster, match=cluster_id):
        ringway.Client(node.client, key_file=key_of(node), cluster_id=cluster_id)
