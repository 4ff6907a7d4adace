"""Which delivered calls may start, and which must go back. Times are in microseconds."""

import math
from collections import OrderedDict, deque
from collections.abc import Callable

from ._frames import Delivery, Permit

# Far more than the rounds of all shards whose datagrams can still be under way.
_ROUNDS_MAX = 4096
_RECALLED = -1
# Only calls that hang can add up to this, since the node's window holds the others far below it.
_RUNNING_MAX = 16_384


class Backlog:
    """The calls that have not ended. The node's window bounds those that wait."""

    def __init__(self) -> None:
        self._waiting: OrderedDict[Delivery, None] = OrderedDict()
        self._by_key: dict[bytes, deque[Delivery]] = {}
        self._running: set[bytes] = set()
        self._permits: OrderedDict[tuple[int, int], int] = OrderedDict()
        self._next_sweep = math.inf

    def add(self, call: Delivery) -> None:
        self._waiting[call] = None
        self._by_key.setdefault(call.message.key, deque()).append(call)
        if self._is_recalled(call):
            self._next_sweep = 0
        elif call.start_by < self._next_sweep:
            self._next_sweep = call.start_by

    def permit(self, permit: Permit) -> None:
        known = self._permits.pop((permit.shard, permit.round), 0)
        until = _RECALLED if known == _RECALLED or permit.is_recall else max(known, permit.until)
        self._permits[permit.shard, permit.round] = until
        if len(self._permits) > _ROUNDS_MAX:
            self._permits.popitem(last=False)
        if permit.is_recall:
            self._next_sweep = 0

    def startable(self, now: int) -> list[bytes]:
        """The keys whose next call could start."""
        return [key for key, calls in self._by_key.items() if self._may_start(calls[0], now)]

    def start(self, now: int, key: bytes | None = None) -> Delivery | None:
        """Takes the next call of `key`, or the oldest of any key, if it may start."""
        for call in self._waiting if key is None else self._by_key.get(key, ()):
            if self._by_key[call.message.key][0] is call and self._may_start(call, now):
                self._remove(call)
                self._running.add(call.message.key)
                return call
        return None

    def finish(self, call: Delivery) -> None:
        self._running.remove(call.message.key)

    def is_running(self) -> bool:
        return bool(self._running)

    def is_full(self) -> bool:
        return len(self._running) >= _RUNNING_MAX

    def take_void(self, now: int) -> list[Delivery]:
        """Takes the calls that are late or recalled, in order of delivery."""
        if now < self._next_sweep:
            return []
        void = self.take(lambda call: now >= call.start_by or self._is_recalled(call))
        self._next_sweep = min((call.start_by for call in self._waiting), default=math.inf)
        return void

    def take(self, is_wanted: Callable[[Delivery], bool]) -> list[Delivery]:
        """Takes waiting calls, in order of delivery."""
        taken = list(filter(is_wanted, self._waiting))
        for call in taken:
            self._remove(call)
        return taken

    def _may_start(self, call: Delivery, now: int) -> bool:
        return (
            call.message.key not in self._running
            and now < call.start_by
            and now < self._permits.get((call.shard, call.round), 0)
            and not self.is_full()
        )

    def _is_recalled(self, call: Delivery) -> bool:
        return self._permits.get((call.shard, call.round)) == _RECALLED

    def _remove(self, call: Delivery) -> None:
        del self._waiting[call]
        calls = self._by_key[call.message.key]
        calls.remove(call)
        if not calls:
            del self._by_key[call.message.key]
