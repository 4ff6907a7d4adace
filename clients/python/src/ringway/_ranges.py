"""Where keys lie on the ring, and how a node's share of it changes."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from . import _core
from ._values import to_bytes

_RING = 1 << 160
_UNTOLD_MAX = 64


def key_id(key: bytes | str) -> int:
    """A key's position on the 160-bit ring."""
    return int.from_bytes(_core.key_id(to_bytes(key)))


@dataclass(frozen=True, slots=True)
class Range:
    """The IDs from `start` to just before `end`. It may wrap; `start == end` is the whole ring.

    `key in range` says whether a key lies inside.
    """

    start: int
    end: int

    def __contains__(self, key: bytes | str) -> bool:
        return (key_id(key) - self.start) % _RING < self._width()

    def __repr__(self) -> str:
        return f"Range(0x{self.start:040x}, 0x{self.end:040x})"

    def _width(self) -> int:
        return (self.end - self.start) % _RING or _RING

    def without(self, others: Iterable["Range"]) -> Iterator["Range"]:
        """The parts of this range that none of `others` holds."""
        width = self._width()
        cuts = [(width, width)]
        for other in others:
            offset = (other.start - self.start) % _RING
            cuts += [(at, at + other._width()) for at in (offset - _RING, offset) if at < width]
        reached = 0
        for cut_start, cut_end in sorted(cuts):
            if cut_start > reached:
                yield Range((self.start + reached) % _RING, (self.start + cut_start) % _RING)
            reached = max(reached, cut_end)


@dataclass(frozen=True, slots=True)
class RangeGained:
    """The node serves `range` under `epoch`. It may have served it before, under a lower one."""

    range: Range
    epoch: int


@dataclass(frozen=True, slots=True)
class RangeLost:
    """The node no longer serves `range`."""

    range: Range


RangeEvent = RangeGained | RangeLost


def changes(before: Mapping[Range, int], after: Mapping[Range, int]) -> Iterator[RangeEvent]:
    """What turns one set of ranges with epochs into another, losses first."""
    for old in before:
        yield from map(RangeLost, old.without(after))
    for new, epoch in after.items():
        unchanged = [old for old, old_epoch in before.items() if old_epoch == epoch]
        yield from (RangeGained(part, epoch) for part in new.without(unchanged))


class RangeHistory:
    """A node's ranges, and the changes that the handler has yet to hear of."""

    def __init__(self) -> None:
        self.latest: dict[Range, int] = {}
        # The first is what the handler knows.
        self._states = [self.latest]

    def record(self, ranges: dict[Range, int]) -> None:
        if ranges != self.latest:
            if len(self._states) > _UNTOLD_MAX:
                # Having lost everything covers whatever happened in between.
                self._states[1:] = [{}]
            self._states.append(ranges)
            self.latest = ranges

    def has_events(self) -> bool:
        return len(self._states) > 1

    def take_events(self) -> list[RangeEvent]:
        states, self._states = self._states, [self.latest]
        return [event for pair in itertools.pairwise(states) for event in changes(*pair)]
