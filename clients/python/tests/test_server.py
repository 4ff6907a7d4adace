"""Both kinds of handler behind a real node."""

import asyncio
import os
import time
import types

import pytest
from harness import eventually, relay
from service import serving

import ringway


def test_a_handler_gets_messages_in_order_and_its_faults_reach_the_caller(node, key_of, caplog):
    seen, events = [], []

    def handle(message):
        seen.append(message)
        return {b"large": bytes(2 << 20), b"number": 5, b"none": None, b"key": "ok"}[message.key]

    with ringway.Client(node.client, key_file=key_of(node)) as client:
        with pytest.raises(ringway.NoHandler):
            client.request("key")
        with serving(handle, node, key_file=key_of(node), on_range=events.append) as running:
            for number in range(200):
                client.send("key", str(number))
            reply = client.request("key", "200")
            assert [int(message.payload) for message in seen] == list(range(201))
            assert [message.is_request for message in seen] == [False] * 200 + [True]
            assert (reply.payload, reply.epoch) == (b"ok", seen[-1].epoch)
            assert [(type(event), event.epoch) for event in events] == [
                (ringway.RangeGained, reply.epoch)
            ]
            assert "any key" in events[0].range

            assert client.request("none").payload == b""
            with pytest.raises(ringway.ReplyTooLarge):
                client.request("large")
            for key in ["unknown", "number"]:
                with pytest.raises(ringway.HandlerFailed) as failure:
                    client.request(key)
                assert failure.value.may_have_been_handled
            assert "KeyError" in caplog.text and "bytes or str, not int" in caplog.text
        assert running.result() is None


def test_a_successor_takes_over(node):
    with serving(lambda _: "old", node) as old, serving(lambda _: "new", node):
        assert isinstance(old.exception(30), ringway.HandlerTaken)
        with ringway.Client(node.client) as client:
            assert {client.request(str(key)).payload for key in range(20)} == {b"new"}


def test_a_handler_outlives_its_node_and_an_idle_spell(node, key_of):
    events = []
    with serving(lambda _: "ok", node, key_file=key_of(node), on_range=events.append):
        node.kill()
        eventually(lambda: len(events) == 2, "the range to be lost")
        node.start()
        eventually(lambda: len(events) == 3, "the range to come back")
        # Longer than a node waits for a heartbeat.
        time.sleep(6)
        gained, lost, regained = events
        assert isinstance(lost, ringway.RangeLost) and regained.epoch > gained.epoch
        with ringway.Client(node.client) as client:
            assert {client.request(str(key)).payload for key in range(20)} == {b"ok"}


def test_async_calls_overlap_across_keys_and_queue_within_one(node, key_of):
    counts = {}

    async def scenario():
        released = asyncio.Event()

        async def handle(message):
            if message.key == b"slow":
                await released.wait()
            count = counts.get(message.key, 0) + int(message.payload)
            await asyncio.sleep(0.001)
            counts[message.key] = count
            return str(count)

        server = ringway.AsyncServer(handle, node.client, key_file=key_of(node))
        running = asyncio.create_task(server.run())
        await asyncio.to_thread(eventually, lambda: server.ranges, "the handler to attach")
        async with ringway.AsyncClient(node.client, key_file=key_of(node)) as client:
            slow = asyncio.create_task(client.request("slow", "7"))
            await client.send("key", "100")
            replies = await asyncio.gather(*(client.request("key", "1") for _ in range(50)))
            assert [int(reply.payload) for reply in replies] == list(range(101, 151))
            with pytest.raises(ringway.HandlerFailed):
                await client.request("key", "not a number")
            assert not slow.done()
            server.stop()
            await asyncio.sleep(0.2)
            released.set()
            assert (await slow).payload == b"7"
        await running

    asyncio.run(scenario())


def test_a_node_with_a_handler_of_its_own_is_named(echo):
    with pytest.raises(ringway.HandlerTaken):
        ringway.Server(lambda _: None, echo.client).run()


def test_cancelling_an_async_server_fails_the_calls_under_way(node):
    async def scenario():
        started = asyncio.Event()

        async def hang(_):
            started.set()
            await asyncio.Event().wait()

        server = ringway.AsyncServer(hang, node.client)
        running = asyncio.create_task(server.run())
        await asyncio.to_thread(eventually, lambda: server.ranges, "the handler to attach")
        async with ringway.AsyncClient(node.client) as client:
            request = asyncio.create_task(client.request("key"))
            await started.wait()
            running.cancel()
            with pytest.raises(ringway.HandlerFailed):
                await request
        with pytest.raises(asyncio.CancelledError):
            await running

    asyncio.run(scenario())


def test_a_mebibyte_goes_each_way_through_a_lossy_path(node, key_of):
    payload = os.urandom(1 << 20)
    with relay(node, loss=0.05) as (address, _):
        beside = types.SimpleNamespace(client=address)
        with (
            serving(lambda message: message.payload[::-1], beside, key_file=key_of(node)),
            ringway.Client(node.client, key_file=key_of(node), timeout=30) as client,
        ):
            for _ in range(3):
                assert client.request("key", payload).payload == payload[::-1]


def test_a_server_takes_one_address():
    with pytest.raises(ValueError, match="one address"):
        ringway.Server(lambda _: None, "127.0.0.1:9,127.0.0.1:10")
