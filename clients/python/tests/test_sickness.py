"""Nodes whose application is late, hangs, or waits for a database that has stalled."""

import time
import urllib.error

import pytest
from harness import eventually
from service import FOR_EVER, keys_of

# A sick node gives its keys up within this long.
VERDICT_SECONDS = 10


def owns_keys(node):
    return bool(node.json("/v1/status")["ranges"])


def is_sick(node):
    return bool(node.json("/v1/status")["sick_reason"])


def is_ready(node, query=""):
    try:
        return bool(node.get(f"/readyz{query}"))
    except urllib.error.HTTPError:
        return False


def most_out(nodes, seconds):
    """The most nodes that own nothing at once, over that long."""
    deadline, most = time.monotonic() + seconds, 0
    while time.monotonic() < deadline:
        # Only those that are out both before and after the others were asked count.
        out = [node for node in nodes if not owns_keys(node)]
        most = max(most, sum(not owns_keys(node) for node in out))
        time.sleep(0.1)
    return most


def test_a_node_takes_no_keys_before_its_application_has_come(service):
    [first] = service.start(1, "async")
    with service.callers(first, [f"key-{number}" for number in range(20)]) as ends:
        late = service.cluster.add()
        eventually(lambda: is_ready(late), "the node to be ready")
        with service.callers(late, list("abcdefgh")) as routed:
            time.sleep(3)
        assert set(routed) == {first.name}
        assert not owns_keys(late) and not is_ready(late, "?handler")
        service.attach(late, "async")
        eventually(lambda: ends[late.name] and is_ready(late, "?handler"), "it to take its share")
    assert set(ends) == {first.name, late.name}
    service.assert_calls_took_turns()


@pytest.mark.parametrize("kind", ["async", "blocking", "blocked-loop", "gevent", "eventlet"])
def test_a_node_whose_calls_all_hang_gives_its_keys_up_and_returns(service, kind):
    healthy, sick = service.start(2, kind)
    keys = keys_of(sick, 20)
    service.stall_file(sick).touch()
    with service.callers(healthy, keys, pause=0.1) as ends:
        eventually(lambda: ends[healthy.name] and not owns_keys(sick), "the keys to move")
        assert is_sick(sick) and not is_ready(sick)
        service.stall_file(sick).unlink()
        eventually(lambda: owns_keys(sick) and is_ready(sick), "the node to return")
    with service.callers(healthy, keys_of(sick, 5)) as ends:
        eventually(lambda: ends[sick.name], "the node to answer again")


@pytest.mark.parametrize("others", [0, 10], ids=["alone", "among-others"])
def test_a_few_keys_that_hang_are_no_sickness(service, others):
    nodes = service.start(2, "async")
    keys = keys_of(nodes[1], 3 + others)
    with (
        service.callers(nodes[0], keys[:3], seconds=FOR_EVER) as hung,
        service.callers(nodes[0], keys[3:], pause=0.1) as ends,
    ):
        assert most_out(nodes, VERDICT_SECONDS) == 0
    assert set(hung) <= {"Timeout", "Unanswered", "Busy"} and hung["Busy"]
    assert set(ends) == ({nodes[1].name} if others else set())


def test_calls_that_are_slow_and_too_many_are_no_sickness(service):
    nodes = service.start(2, "blocking")
    with service.callers(nodes[0], keys_of(nodes[1], 30), seconds=3, pause=0.1) as ends:
        assert most_out(nodes, VERDICT_SECONDS) == 0
    assert ends["Busy"] and not is_sick(nodes[1])


def test_a_key_that_hangs_every_handler_takes_out_a_third_at_most(service):
    nodes = service.start(3, "blocking")
    with service.callers(nodes[0], ["poison"], seconds=FOR_EVER):
        eventually(lambda: len(service.calls()) == 2, "the key to hang a second handler")
        assert most_out(nodes, VERDICT_SECONDS) == 1
    hung = {call.application for call in service.calls()}
    [spared] = [node for node in nodes if node.name not in hung]
    with service.callers(nodes[0], keys_of(spared, 5)) as ends:
        eventually(lambda: ends[spared.name] >= 5, "the third node to answer")


@pytest.mark.parametrize("kind", ["async", "blocking"])
def test_a_database_that_stalls_for_all_takes_out_a_third_at_most(service, kind):
    nodes = service.start(3, kind)
    keys = [key for node in nodes for key in keys_of(node, 10)]
    for node in nodes:
        service.stall_file(node).touch()
    with service.callers(nodes[0], keys, pause=0.1):
        eventually(lambda: all(map(is_sick, nodes)), "every node to report it")
        assert most_out(nodes, VERDICT_SECONDS) <= 1
        for node in nodes:
            service.stall_file(node).unlink()
        eventually(lambda: all(owns_keys(n) and is_ready(n) for n in nodes), "all to return")
    with service.callers(nodes[0], [key for node in nodes for key in keys_of(node, 3)]) as ends:
        eventually(lambda: all(ends[node.name] for node in nodes), "every node to answer")
