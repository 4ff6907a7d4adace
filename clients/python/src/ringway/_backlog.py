"""Which delivered calls may start, and which must go back. Times are in microseconds."""

import math
from collections import OrderedDict, deque
from collections.abc import Callable

from ._frames import BROADCASTS, Chore, Delivery, Permit, Verb

# Far more than the rounds of all shards whose frames can still be under way.
_ROUNDS_MAX = 4096
_RECALLED = -1
# Only calls that hang can add up to this, since the node's window holds the others far below it.
_RUNNING_MAX = 16_384


class Backlog:
    """The calls that have not ended, and the chores that take turns with them.

    The node's windows bound those that wait.
    """

    def __init__(self) -> None:
        self.chores: deque[Chore] = deque()
        """Those whose turn has come. They must be done before another call starts."""
        self._waiting: OrderedDict[Delivery, None] = OrderedDict()
        self._by_key: dict[bytes, deque[Delivery | Chore]] = {}
        self._running: dict[bytes, int] = {}
        self._permits: OrderedDict[tuple[int, int], int] = OrderedDict()
        self._latest_permits: dict[int, tuple[int, int]] = {}
        self._next_sweep = math.inf

    def add(self, call: Delivery) -> None:
        self._waiting[call] = None
        self._by_key.setdefault(call.lane, deque()).append(call)
        if self._is_recalled(call):
            self._next_sweep = 0
        elif call.start_by < self._next_sweep:
            self._next_sweep = call.start_by

    def add_chore(self, chore: Chore) -> None:
        if chore.key is not None and (chore.key in self._running or chore.key in self._by_key):
            self._by_key.setdefault(chore.key, deque()).append(chore)
        else:
            self.chores.append(chore)

    def reset(self, shard: int) -> list[Delivery]:
        """Takes a shard's waiting calls. What its running ones leave behind will be forgotten."""
        taken = self.take(lambda call: call.shard == shard)
        for key in [key for key, its_shard in self._running.items() if its_shard == shard]:
            self._by_key[key] = deque([Chore(shard, Verb.FORGET, key), *self.queued(key)])
        self.chores = deque(chore for chore in self.chores if chore.shard != shard)
        self.chores.append(Chore(shard, Verb.RESET))
        return taken

    def permit(self, permit: Permit) -> None:
        place = self._latest_permits[permit.shard] = permit.shard, permit.round
        known = self._permits.pop(place, 0)
        until = _RECALLED if known == _RECALLED or permit.is_recall else max(known, permit.until)
        self._permits[place] = until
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
            if (
                isinstance(call, Delivery)
                and self._by_key[call.lane][0] is call
                and self._may_start(call, now)
            ):
                self._running[call.lane] = call.shard
                self._remove(call)
                return call
        return None

    def claim(self, now: int, shard: int, key: bytes) -> bool:
        """Takes a key's turn for work that no message asked for, if the shard has a permit."""
        until = self._permits.get(self._latest_permits.get(shard, (shard, 0)), 0)
        if key in self._running or now >= until or self.is_full():
            return False
        self._running[key] = shard
        return True

    def finish(self, key: bytes) -> None:
        del self._running[key]
        if key in self._by_key:
            self._advance(key)

    def queued(self, key: bytes) -> list[Delivery]:
        return [call for call in self._by_key.get(key, ()) if isinstance(call, Delivery)]

    def count(self, key: bytes) -> int:
        return len(self._by_key.get(key, ()))

    def withdraw(self, call: Delivery) -> bool:
        """Takes a call out, if it still waits."""
        if is_waiting := call in self._waiting:
            self._remove(call)
        return is_waiting

    def busy(self, shard: int) -> set[bytes]:
        """The shard's keys for which something runs or waits."""
        keys = {key for key, its_shard in self._running.items() if its_shard == shard}
        keys.update(call.lane for call in self._waiting if call.shard == shard)
        return keys - {BROADCASTS}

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

    def _may_start(self, call: Delivery | Chore, now: int) -> bool:
        return (
            isinstance(call, Delivery)
            and call.lane not in self._running
            and now < call.start_by
            and now < self._permits.get((call.shard, call.round), 0)
            and not self.is_full()
        )

    def _is_recalled(self, call: Delivery) -> bool:
        return self._permits.get((call.shard, call.round)) == _RECALLED

    def _remove(self, call: Delivery) -> None:
        del self._waiting[call]
        self._by_key[call.lane].remove(call)
        self._advance(call.lane)

    def _advance(self, key: bytes) -> None:
        queue = self._by_key[key]
        while queue and isinstance(first := queue[0], Chore) and key not in self._running:
            self.chores.append(first)
            queue.popleft()
        if not queue:
            del self._by_key[key]
