"""Both clients against a real node."""

import asyncio
import contextlib
import os
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import HOST, eventually, free_port, udp

import ringway
from ringway import _frames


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
        with pytest.raises(TypeError):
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


def test_no_two_connections_use_the_same_request_id(echo):
    """The kernel may give any of them another's port, and with it that one's late replies."""
    ids = []

    def relay(front, back):
        """Passes datagrams between the clients and the node, one exchange at a time."""
        while (received := front.recvfrom(65_536))[0]:
            datagram, sender = received
            back.send(datagram)
            answer = back.recv(65_536)
            if answer[2] == 0x81:
                ids.append(struct.unpack_from("<Q", answer, 6))
            front.sendto(answer, sender)

    async def ask(client):
        async with client:
            return await client.request("key")

    with udp() as front, udp(echo.client) as back, ThreadPoolExecutor(1) as pool:
        pool.submit(relay, front, back)
        address = f"{HOST}:{front.getsockname()[1]}"
        try:
            for _ in range(2):
                with ringway.Client(address) as client:
                    in_a_child(lambda: client.request("key"))
                    client.request("key")
                made_before_the_fork = ringway.AsyncClient(address)
                in_a_child(lambda client=made_before_the_fork: asyncio.run(ask(client)))
                asyncio.run(ask(made_before_the_fork))
        finally:
            back.sendto(b"", front.getsockname())
    assert len(set(ids)) == len(ids) == 8


def test_a_reply_from_another_address_is_not_taken():
    info = struct.pack("<BBBBHQQHHH", _frames.FROM_NODE, 0, 0x84, 1, 22, 1, 1, 255, 999, 1200)

    def ask(address):
        with ringway.Client(address, timeout=30) as client:
            return client.request("key").payload

    with udp() as node, udp() as stranger, ThreadPoolExecutor(1) as pool:
        asked = pool.submit(ask, f"{HOST}:{node.getsockname()[1]}")
        while (received := node.recvfrom(65_536))[0][2:] == _frames.hello():
            node.sendto(info, received[1])
        request, client = received
        for sender, payload in [(stranger, b"wrong"), (node, b"right")]:
            head = struct.pack("<BBBBH", _frames.FROM_NODE, 0, 0x81, 0, 21)
            sender.sendto(head + request[6:14] + bytes(8) + payload, client)
        assert asked.result() == b"right"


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


def test_a_silent_address_is_named():
    address = f"{HOST}:{free_port()}"
    with pytest.raises(ringway.Unreachable, match=address):
        ringway.Client(address, timeout=0.3)
    with pytest.raises(ringway.Unreachable, match=address):
        asyncio.run(ringway.AsyncClient(address, timeout=0.3).open())


@pytest.mark.parametrize("address", ["", ":7410", "host:port", "host:70000", "::1", "udp://host"])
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
