import random

from ringway import Range, RangeGained, RangeLost, key_id
from ringway._ranges import RangeHistory, changes

STEP = 2**160 // 16


def points(part):
    """The sixteenths of the ring that a range holds."""
    count = (part.end - part.start) // STEP % 16 or 16
    return [(part.start // STEP + offset) % 16 for offset in range(count)]


def random_ranges(rng):
    cuts = sorted(rng.sample(range(16), rng.randint(1, 5)))
    pairs = zip(cuts, cuts[1:] + cuts[:1], strict=True)
    return {Range(a * STEP, b * STEP): rng.randint(1, 2) for a, b in pairs if rng.random() < 0.7}


def test_events_turn_one_set_of_ranges_into_the_next_and_say_nothing_more():
    rng = random.Random(1)
    for _ in range(2000):
        before, after = random_ranges(rng), random_ranges(rng)
        held, wanted = (
            {point: epoch for part, epoch in ranges.items() for point in points(part)}
            for ranges in (before, after)
        )
        for event in changes(before, after):
            for point in points(event.range):
                match event:
                    case RangeLost():
                        assert held.pop(point) and point not in wanted
                    case RangeGained(_, epoch):
                        assert held.get(point) != epoch
                        held[point] = epoch
        assert held == wanted


def test_a_range_holds_its_start_and_not_its_end():
    at = key_id("user:42")
    assert "user:42" in Range(at, at + 1)
    assert b"user:42" in Range(at + 2, at + 1)
    assert "user:42" in Range(0, 0)
    assert "user:42" not in Range(at - 1, at)
    assert "user:42" not in Range(at + 1, at)


def test_changes_that_pile_up_behind_a_hung_handler_are_bounded_and_still_tell_of_a_loss():
    whole, history = Range(0, 0), RangeHistory()
    history.record({whole: 1})
    history.take_events()
    history.record({})
    for epoch in range(2, 1001):
        history.record({whole: epoch})
    events = history.take_events()
    assert (events[0], events[-1]) == (RangeLost(whole), RangeGained(whole, 1000))
    assert len(events) < 100
