"""State that moves with its keys."""

import json
import os
import random
import signal
import sys
import urllib.request

import pytest
from counting import Counting
from harness import direct, eventually
from service import keys_of, outcome, serving

import ringway
from ringway import _core

KEYS = int(os.environ.get("COUNTED_KEYS", 4000))

every_server = pytest.mark.parametrize("kind", ["blocking", "async", "entities"])


@every_server
def test_counts_stay_exact_through_a_join_a_deploy_a_rolling_restart_and_a_leave(
    steady_cluster, kind
):
    cluster = steady_cluster
    counting = Counting(cluster, kind, KEYS)
    nodes = [counting.add() for _ in range(3)]
    cluster.settle()
    with counting.load():
        nodes.append(counting.add())
        counting.hear_from(nodes[-1])
        for node in nodes:
            old = counting.applications[node]
            counting.deploy(node)
            assert old.wait(300) == 0
            counting.hear_from(node)
        for node in nodes:
            node.process.terminate()
            assert node.process.wait(300) == 0
            node.start()
            counting.hear_from(node)
            cluster.settle(is_loaded=True)
        nodes[0].process.terminate()
        assert nodes[0].process.wait(300) == 0
    assert (counting.errors, counting.lost) == ({}, set())


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=["term", "ctrl-c"])
@every_server
def test_a_stopped_application_hands_over_before_it_exits(steady_cluster, kind, stop):
    cluster = steady_cluster
    counting = Counting(cluster, kind, 2000)
    _, stopped = counting.add(), counting.add()
    cluster.settle()
    with counting.load():
        counting.applications[stopped].send_signal(stop)
        assert counting.applications[stopped].wait(60) == 0
    assert (counting.errors, counting.lost) == ({}, set())


@every_server
def test_exactly_a_killed_applications_keys_are_told_of_their_loss(steady_cluster, kind):
    cluster = steady_cluster
    counting = Counting(cluster, kind, 400)
    _, killed = counting.add(), counting.add()
    cluster.settle()
    theirs = set(keys_of(killed, 400)) & set(counting.counts)
    with ringway.Client(killed.client, timeout=30) as client:
        counting.ask(client, list(counting.counts))
        counting.applications[killed].kill()
        counting.deploy(killed)
        while counting.lost != theirs:
            counting.errors.clear()
            counting.ask(client, list(counting.counts))
            assert counting.lost == theirs or counting.errors


def test_a_state_that_cannot_move_is_named_and_harms_no_other(node, caplog):
    def save(value):
        return {"huge": bytes(2**20 + 1), "largest": bytes(2**20), "fine": "1", "bad": "x"}[value]

    def server():
        state = ringway.State(save, lambda data: len(data) if data[0] == 0 else int(data))

        def handle(message):
            known = state.get(message.key, "lost" if message.is_state_lost else "new")
            state[message.key] = message.key.decode()
            return str(known)

        return serving(handle, node, state=state)

    pairs = [(key, "") for key in ["huge", "largest", "fine", "bad", "unsaved"]]
    with ringway.Client(node.client) as client, server() as old:
        client.request_many(pairs)
        with server():
            assert isinstance(old.exception(60), ringway.HandlerTaken)
            ends = list(map(outcome, client.request_many(pairs)))
    assert ends == ["lost", str(2**20), "1", "lost", "lost"]
    eventually(lambda: all(f"b'{k}'" in caplog.text for k in ["huge", "bad", "unsaved"]), "logs")


@pytest.mark.parametrize("shards", [1, 2, 3, 7, 64])
def test_a_shards_pages_hold_its_keys_and_no_others_while_the_map_changes(shards):
    rng, state = random.Random(shards), ringway.State(str, int)
    state.update((rng.randbytes(8), 0) for _ in range(20_000))
    lasting = set(state)
    assert len(state) == len(lasting)
    for shard in range(shards):
        listed, cursor = [], None
        while cursor != 0:
            page, cursor = state.page(shard, shards, cursor or 0)
            listed += page
            state[rng.randbytes(9)] = 0
        assert {_core.spread(key) * shards >> 32 for key in listed} == {shard}
        lasting.difference_update(listed)
    assert not lasting


def test_only_a_local_watcher_is_told_the_key_whose_state_is_lost(node):
    program = f"""
import ringway
state = ringway.State(save=lambda _: 1 / 0, restore=int)
ringway.Server(lambda it: state.update({{it.key: 1}}), {node.client!r}, state=state).run()
"""

    def watch(host):
        request = urllib.request.Request(f"http://{node.admin}/v1/watch", headers={"Host": host})
        return direct.open(request, timeout=60)

    node.cluster.spawn([sys.executable, "-c", program])
    eventually(lambda: node.get("/readyz?handler"), "the handler to attach")
    with ringway.Client(node.client) as client, watch("localhost") as near, watch("a.test") as far:
        client.request("secret")
        node.cluster.spawn([sys.executable, "-c", program])
        for stream, key in (near, "secret"), (far, None):
            lost = (it for it in map(json.loads, stream) if it["event"] == "key_state_lost")
            assert next(lost)["key"] == key
