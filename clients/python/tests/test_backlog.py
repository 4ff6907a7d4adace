"""The rule for starting a call, with datagrams in orders that loopback never produces."""

import itertools

import ringway
from ringway._backlog import Backlog
from ringway._frames import Chore, Delivery, Permit, Verb

_tokens = itertools.count()


def deliver(backlog, key=b"key", its_round=1, start_by=1000, shard=0):
    call = Delivery(shard, next(_tokens), its_round, start_by, ringway.Message(key, b"", 1, True))
    backlog.add(call)
    return call


def test_a_call_waits_for_a_live_permit_of_its_own_round_and_shard():
    backlog = Backlog()
    call = deliver(backlog)
    for useless in [Permit(0, 2, 500), Permit(1, 1, 500), Permit(0, 1, 100)]:
        backlog.permit(useless)
    assert (backlog.start(100), backlog.startable(100), backlog.take_void(100)) == (None, [], [])
    backlog.permit(Permit(0, 1, 500))
    backlog.permit(Permit(0, 1, 50))
    assert backlog.start(499) is call


def test_a_recall_is_for_good_and_returns_calls_in_order():
    backlog = Backlog()
    calls = [deliver(backlog, key) for key in (b"a", b"b", b"a")]
    kept = deliver(backlog, its_round=2)
    for permit in [Permit(0, 1, 0), Permit(0, 1, 500), Permit(0, 2, 500)]:
        backlog.permit(permit)
    assert (backlog.start(0), backlog.start(0)) == (kept, None)
    assert backlog.take_void(0) == calls
    straggler = deliver(backlog)
    assert backlog.take_void(0) == [straggler]


def test_a_late_call_goes_back_without_waiting_for_its_turn():
    backlog = Backlog()
    backlog.permit(Permit(0, 1, 5000))
    first, second, third = (deliver(backlog, start_by=time) for time in (1000, 900, 200))
    assert backlog.start(0, b"key") is first
    assert (backlog.start(0, b"key"), backlog.take_void(199)) == (None, [])
    assert backlog.take_void(200) == [third]
    backlog.finish(b"key")
    assert (backlog.start(900, b"key"), backlog.take_void(900)) == (None, [second])


def test_a_call_without_a_permit_holds_up_its_own_key_only():
    backlog = Backlog()
    backlog.permit(Permit(0, 2, 500))
    deliver(backlog, b"a", its_round=1)
    deliver(backlog, b"a", its_round=2)
    other = deliver(backlog, b"b", its_round=2)
    assert (backlog.start(0), backlog.start(0)) == (other, None)


def test_a_chore_takes_its_keys_turn_and_needs_no_permit():
    backlog = Backlog()
    backlog.permit(Permit(0, 1, 500))
    first, second = deliver(backlog), deliver(backlog)
    give, other = Chore(0, Verb.GIVE, b"key"), Chore(0, Verb.GIVE, b"other")
    backlog.add_chore(give)
    backlog.add_chore(other)
    assert backlog.start(0) is first
    backlog.permit(Permit(0, 1, 0))
    assert (backlog.take_void(0), list(backlog.chores)) == ([second], [other])
    assert backlog.busy(0) == {b"key"}
    backlog.finish(b"key")
    assert list(backlog.chores) == [other, give]


def test_what_a_call_writes_after_a_reset_is_forgotten():
    backlog = Backlog()
    backlog.permit(Permit(0, 1, 500))
    running, waiting = deliver(backlog), deliver(backlog)
    assert backlog.start(0) is running
    backlog.add_chore(Chore(0, Verb.RESTORE, b"stale"))
    assert backlog.reset(0) == [waiting]
    backlog.finish(b"key")
    assert [(c.verb, c.key) for c in backlog.chores] == [(Verb.RESET, None), (Verb.FORGET, b"key")]


def test_a_reset_keeps_what_another_shard_has_delivered_for_a_running_key():
    backlog = Backlog()
    backlog.permit(Permit(0, 1, 500))
    backlog.permit(Permit(1, 1, 500))
    running, later = deliver(backlog), deliver(backlog, shard=1)
    assert backlog.start(0) is running
    assert backlog.reset(0) == []
    backlog.finish(b"key")
    assert [chore.verb for chore in backlog.chores] == [Verb.RESET, Verb.FORGET]
    assert backlog.start(0) is later
