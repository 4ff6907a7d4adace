"""Entities behind real nodes: turns, kinds, limits, timers, calls and pushes."""

import asyncio
import time

import pytest
from service import entities, outcome, serving

import ringway


class Actor(ringway.Entity):
    """Does as each payload says."""

    def __init__(self):
        self.count, self.fired = 0, []

    async def handle(self, message):
        count = self.count + 1
        match message.payload.decode().split():
            case ["sleep", seconds]:
                await asyncio.sleep(float(seconds))
            case ["call", target, *rest]:
                return (await self.request(target, " ".join(rest))).payload
            case ["timer", *words]:
                for name, seconds in zip(words[::2], words[1::2], strict=True):
                    self.set_timer(name, float(seconds))
            case ["cancel", name]:
                self.cancel_timer(name)
            case ["fired"]:
                return " ".join(self.fired)
            case ["end"]:
                self.end()
            case ["broadcast"]:
                await self.broadcast(self.key, "news")
        self.count = count
        return str(count)

    async def on_timer(self, name):
        self.fired.append(name)
        if name == "again":
            self.fired = ["again"]
            self.set_timer(name, 0)

    def save(self):
        return " ".join([str(self.count), *self.fired])

    def restore(self, state):
        count, *self.fired = state.decode().split()
        self.count = int(count)


class Fleeting(Actor):
    idle_seconds = 0.2


async def ask(client, *pairs):
    return list(map(outcome, await client.request_many(pairs)))


async def until(condition):
    async with asyncio.timeout(60):
        while not (await result if asyncio.iscoroutine(result := condition()) else result):
            await asyncio.sleep(0.02)


async def has_fired(client, key, names):
    return await ask(client, (key, "fired")) == [names]


def test_one_keys_calls_run_in_turn_and_other_keys_beside_them(node):
    started, release = asyncio.Event(), asyncio.Event()

    class Held(Actor):
        async def handle(self, message):
            if self.key == b"slow":
                started.set()
                await release.wait()
            return await super().handle(message)

    async def scenario():
        async with entities(Held, node) as (_, client):
            slow = asyncio.create_task(client.request("slow"))
            await until(started.is_set)
            assert await ask(client, *[("a", "sleep 0")] * 300) == [str(n + 1) for n in range(300)]
            assert not slow.done()
            release.set()
            await slow
            ends = await ask(client, ("a", "sleep x"), ("a", "end"), ("a", ""))
            assert ends == ["HandlerFailed", "301", "1"]

    asyncio.run(scenario())


def test_kinds_limits_and_expiry(node):
    async def scenario():
        kinds = {"kept": Actor, "fleeting": Fleeting}
        async with entities(kinds, node, entities_max=3) as (server, client):
            assert await ask(client, ("other:1", ""), ("kept", "")) == ["UnknownKind"] * 2
            await ask(client, ("kept:1", ""), ("fleeting:timed", "timer late 600"))
            await ask(client, ("fleeting:1", ""))
            await until(lambda: server.entity_count == 2)
            assert await ask(client, ("kept:2", "")) == ["1"]
            ends = await ask(client, ("kept:3", ""), ("kept:1", ""), ("fleeting:timed", ""))
            assert ends == ["TooManyEntities", "2", "2"]

    asyncio.run(scenario())
    for bad in [object, {"a:b": Actor}]:
        with pytest.raises((TypeError, ValueError), match="kind"):
            ringway.EntityServer(bad)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"save": Actor.save}, "both `save` and `restore`"),
        ({"restore": Actor.restore}, "both `save` and `restore`"),
        ({"save": Actor.save, "restore": Actor.handle}, "Room.restore` must be a plain `def`"),
        ({"handle": Actor.restore}, "Room.handle` must be `async def`"),
    ],
)
def test_a_class_that_would_fail_later_is_refused_at_once(methods, message):
    with pytest.raises(TypeError, match=message):
        ringway.EntityServer(type("Room", (ringway.Entity,), methods))


def test_a_full_mailbox_refuses_by_name(node):
    release = asyncio.Event()

    class Slow(ringway.Entity):
        async def handle(self, message):
            await release.wait()

    async def scenario():
        async with entities(Slow, node) as (_, client):
            requests = [asyncio.create_task(client.request("key")) for _ in range(1100)]
            with pytest.raises(ringway.MailboxFull):
                await requests[-1]
            release.set()
            results = await asyncio.gather(*requests, return_exceptions=True)
            assert sum(isinstance(result, ringway.Reply) for result in results) >= 1024

    asyncio.run(scenario())


def test_timers_fire_once_in_order_and_move_with_their_entity(node):
    async def scenario():
        async with entities(Actor, node) as (old, client):
            # One call sets both, so that no pause between two calls can change their order.
            orders = ["timer b 0.3 a 0.1 c 2", "cancel c"]
            await ask(client, *(("key", order) for order in orders), ("busy", "timer again 0"))
            await until(lambda: has_fired(client, "key", "a b"))
            assert await ask(client, *[("busy", "")] * 50) == [str(n + 2) for n in range(50)]
            start = time.monotonic()
            await ask(client, ("key", "timer moved 3"))
            async with entities(Actor, node):
                await until(lambda: old.entity_count == 0)
                await until(lambda: has_fired(client, "key", "a b moved"))
                assert time.monotonic() - start >= 3

    asyncio.run(scenario())


def test_a_store_that_is_a_container_is_used_while_it_is_empty(node):
    class Rows(dict):
        async def load(self, key, epoch):
            return 1, self.get(key)

        async def save(self, key, epoch, version, state):
            self[key] = state
            return True

        async def close(self):
            pass

    async def scenario():
        async with entities(Actor, node, store=rows) as (_, client):
            assert await ask(client, ("key", "")) == ["1"]

    rows = Rows()
    asyncio.run(scenario())
    assert list(rows) == [b"key"]


def test_a_cycle_of_calls_ends_by_name_and_a_chain_does_not(cluster):
    nodes, both_run = [cluster.add() for _ in range(2)], asyncio.Barrier(2)

    class Meeting(Actor):
        async def handle(self, message):
            if message.payload.startswith(b"meet "):
                await both_run.wait()
                return (await self.request(message.payload.removeprefix(b"meet "))).payload
            return await super().handle(message)

    async def scenario():
        async with entities(Meeting, nodes[0]) as (_, client), entities(Meeting, nodes[1]):
            await asyncio.to_thread(cluster.settle)
            assert await ask(client, ("a", "call b call c")) == ["1"]
            assert await ask(client, ("a", "call a")) == ["CallCycle"]
            circle = " ".join(f"call {key}" for key in "bcdefga")
            assert await ask(client, ("a", circle)) == ["CallCycle"]
            crossed = await ask(client, ("a", "meet b"), ("b", "meet a"))
            assert "CallCycle" in crossed and set(crossed) <= {"CallCycle", "1"}
            fan_in = [(f"x{n}", "call middle call last sleep 0.02") for n in range(20)]
            assert sorted(map(int, await ask(client, *fan_in))) == list(range(1, 21))

    asyncio.run(scenario())


def test_a_broadcast_reaches_each_node_once_and_makes_no_entity(cluster):
    nodes, heard = [cluster.add() for _ in range(2)], []

    def listening(node):
        async def hear(message):
            heard.append((node.name, message.key, message.payload))

        return entities(Actor, node, on_broadcast=hear)

    async def scenario():
        async with listening(nodes[0]) as (one, client), listening(nodes[1]) as (other, _):
            await asyncio.to_thread(cluster.settle)
            await client.broadcast("all", "hello")
            assert sorted(heard) == [(node.name, b"all", b"hello") for node in nodes]
            assert one.entity_count + other.entity_count == 0
            assert await ask(client, ("key", "broadcast")) == ["1"]
            assert sorted(heard[2:]) == [(node.name, b"key", b"news") for node in nodes]

    asyncio.run(scenario())


def test_pushes_come_in_order_and_a_slow_reader_hears_of_its_loss(node, key_of):
    async def listen(pusher):
        async with ringway.AsyncClient(node.client, key_file=key_of(node)) as client:
            pushes, caller = client.pushes(), (await client.request("key")).payload
            await asyncio.gather(*(pusher.push(caller, "key", str(n)) for n in range(5000)))
            await pusher.push(caller, "large", large)
            # Nothing public says that the last one has arrived, short of taking them.
            await until(lambda: pushes._driver.connection.inbox._missed >= 905)
            with pytest.raises(ringway.PushesMissed, match="905"):
                await anext(pushes)
        return [push.payload async for push in pushes]

    async def scenario():
        async with ringway.AsyncClient(node.client, timeout=30) as pusher:
            assert (await pusher.request("key")).payload == b""
            assert await listen(pusher) == [*(str(n).encode() for n in range(905, 5000)), large]

    large = bytes(500_000)
    with serving(lambda message: message.caller, node):
        asyncio.run(scenario())


def test_a_blocking_client_that_listens_takes_pushes_while_it_is_busy_elsewhere(node):
    with (
        serving(lambda message: message.caller, node),
        ringway.Client(node.client) as listener,
        ringway.Client(node.client) as pusher,
    ):
        pushes, caller = listener.pushes(), listener.request("key").payload
        assert pushes.get(0.05) is None
        for number in range(300):
            pusher.push(caller, "key", bytes([number % 256]) * 10_000)
        assert [pushes.get(30).payload[0] for _ in range(300)] == [n % 256 for n in range(300)]
