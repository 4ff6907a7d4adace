"""Deploys, leaves, crashes and overload, with real applications behind real nodes."""

import asyncio
import collections
import select
import struct
import time

import pytest
from harness import eventually, udp
from service import FOR_EVER, keys_of, outcome, ranges_of

import ringway

LEASE_SECONDS = 1

both_servers = pytest.mark.parametrize("kind", ["blocking", "async"])


@both_servers
def test_a_deploy_loses_no_acknowledged_write(service, kind):
    [node] = service.start(1, kind)
    with service.callers(node, ["account"] * 8, seconds=0.02, pause=0) as ends:
        eventually(lambda: ends[node.name] >= 30, "the old application to write")
        service.attach(node, kind, "new")
        eventually(lambda: ends["new"] >= 30, "the new application to write")
        assert service.ending(node.name) == "taken"
    assert set(ends) == {node.name, "new"}
    assert service.sql("SELECT balance FROM accounts") == [(ends.total(),)]
    service.assert_calls_took_turns()


@both_servers
def test_a_successor_takes_over_from_a_killed_application(service, kind):
    [node] = service.start(1, kind)
    attach = service.load(node, kind, "new")

    def replace():
        service.applications[node.name].kill()
        attach()
        with service.callers(node, ["key"]) as ends:
            eventually(lambda: ends["new"], "the successor to answer")

    assert service.burst(node, "key", 1, FOR_EVER, then=replace) == ["Unanswered"]
    killed, *later = service.calls("key")
    assert all(call.epoch > killed.epoch for call in later)


@pytest.mark.parametrize("leaver", ["node", "application"])
@both_servers
def test_queued_calls_go_on_to_the_next_owner(service, kind, leaver):
    heir, old = service.start(2, kind)
    key, idle = keys_of(old, 2)
    process = old.process if leaver == "node" else service.applications[old.name]
    service.stall_file(old).touch()

    def leave():
        """The first call lasts until the leave has begun, so the others are queued behind it."""
        process.terminate()
        eventually(lambda: any(idle in part for part in ranges_of(heir)), "other keys to move")
        service.stall_file(old).unlink()

    assert service.burst(heir, key, 50, 0.002, then=leave) == [old.name] + [heir.name] * 49
    assert [int(call.label) for call in service.calls(key)] == list(range(50))
    service.assert_calls_took_turns()
    assert process.wait(60) == 0


@pytest.mark.parametrize("kind", ["blocking", "async", "blocked-loop"])
def test_calls_of_two_seconds_outlast_a_leave(service, kind):
    heir, old = service.start(2, kind)
    [key] = keys_of(old, 1)
    assert service.burst(heir, key, 2, 2, then=old.process.terminate) == [old.name, heir.name]
    service.assert_calls_took_turns()


@pytest.mark.parametrize("change", ["leave", "takeover", "stop"])
@both_servers
def test_one_long_call_fails_no_request_for_another_key(service, kind, change):
    heir, old = service.start(2, kind)
    slow, *others = keys_of(old, 21)
    successor = "new" if change == "takeover" else heir.name
    if change == "takeover":
        begin = service.load(old, kind, "new")
    else:
        begin = (old.process if change == "leave" else service.applications[old.name]).terminate
    with service.callers(heir, others) as ends:
        eventually(lambda: ends[old.name] >= 20, "answers from the old application")
        assert service.burst(heir, slow, 1, 4, then=begin) == [old.name]
        eventually(lambda: ends[successor] >= 20, "answers from the successor")
    assert set(ends) == {old.name, successor}
    service.assert_calls_took_turns()
    [long_call] = service.calls(slow)
    assert any(c.application == successor and c.end < long_call.end for c in service.calls())


@both_servers
def test_no_call_starts_once_a_dead_nodes_lease_has_run_out(service, kind):
    [node] = service.start(1, kind)
    with ringway.Client(node.client) as client:
        for _ in range(25):
            client.send("key", service.payload(0.2))
    eventually(service.calls, "the first call")
    node.kill()
    lease_end = time.monotonic() + LEASE_SECONDS
    time.sleep(LEASE_SECONDS + 1.5)
    assert all(call.start < lease_end for call in service.calls())


@both_servers
def test_an_overloaded_key_says_busy_and_answers_again(service, kind):
    [node] = service.start(1, kind)

    async def offer(client):
        requests = []
        for _ in range(6 * 200):
            requests.append(asyncio.create_task(client.request("hot", service.payload(0.02))))
            await asyncio.sleep(1 / 200)
        return await asyncio.gather(*requests, return_exceptions=True)

    async def scenario():
        async with ringway.AsyncClient(node.client) as client:
            results = await offer(client)
            return results, await client.request("hot", service.payload(), timeout=2)

    results, afterwards = asyncio.run(scenario())
    ends = collections.Counter(map(outcome, results))
    assert set(ends) == {node.name, "Busy"}, ends
    assert outcome(afterwards) == node.name
    assert len(service.calls()) == ends[node.name] + 1


@both_servers
def test_no_call_starts_after_a_short_timeout(service, kind):
    [node] = service.start(1, kind)
    service.stall_file(node).touch()

    async def ask_together():
        async with ringway.AsyncClient(node.client) as client:
            calls = (client.request("key", f"{t}s 0", timeout=t) for t in (1, 5, 0.9))
            requests = list(map(asyncio.create_task, calls))
            await asyncio.wait(requests[::2])
            service.stall_file(node).unlink()
            return await asyncio.gather(*requests, return_exceptions=True)

    def ask():
        with ringway.Client(node.client) as client, pytest.raises((ringway.Busy, ringway.Timeout)):
            client.request("key", "blocking 0", timeout=0.2)
        short, patient, shorter = map(outcome, asyncio.run(ask_together()))
        assert patient == node.name and {short, shorter} <= {"Busy", "Timeout"}

    service.burst(node, "key", 1, 0, then=ask)
    assert [call.label for call in service.calls()] == ["0", "5s"]


def test_an_application_that_gives_no_clock_is_served(service):
    """It uses only the frames of release 0.1.0."""
    node = service.cluster.add()
    eventually(lambda: node.get("/v1/status"), "the node to start")

    def tell(shard, kind, body=b""):
        application.send(struct.pack("<BBBBH", 0x18, shard, kind, 0, len(body)) + body)

    def frames():
        has_come = select.select([application], [], [], 0.1)[0]
        rest = application.recv(65_536)[2:] if has_come else b""
        while rest and rest[0]:
            kind, _, size = struct.unpack_from("<BBH", rest)
            yield kind, rest[4 : 4 + size]
            rest = rest[4 + size :]

    kinds, window = set(), struct.pack("<I", 50_000)
    with udp(node.client) as application:
        for shard in range(2):
            tell(shard, 0x06, window)
        with service.callers(node, list("abcdefgh"), timeout=1) as ends:
            deadline, next_heartbeat = time.monotonic() + 60, 0
            while ends["bare"] < 100 and (now := time.monotonic()) < deadline:
                if now >= next_heartbeat:
                    next_heartbeat = now + 1
                    for shard in range(2):
                        tell(shard, 0x07, window)
                for kind, body in frames():
                    kinds.add(kind)
                    if kind == 0x86:
                        tell(0, 0x09, body[:8] + b"bare")
    assert ends["bare"] >= 100
    assert kinds == {0x86, 0x87}
