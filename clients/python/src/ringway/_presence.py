"""Attaching to a node's shards, staying attached, and leaving. Times are in microseconds."""

import math

from . import _frames
from ._connection import Connection
from ._errors import NoHandler, Retry, RingwayError
from ._frames import NotAttached

_SECOND = 1_000_000
_HEARTBEAT_INTERVAL = _SECOND
# While some shard has yet to answer an attach, and while leaving.
_HASTY_INTERVAL = _SECOND // 10
# A node that leaves heartbeats unanswered for this long is gone, and its leases have ended.
_SILENCE = 3 * _SECOND
_SILENCE_WHILE_LEAVING = _SECOND
# To give up on a node that is only slow would lose the state that it is about to ask for.
_SILENCE_WHILE_KEEPING = 5 * _SECOND
# How long a successor that has taken one shard gets to take the rest. To detach from those first
# would make the node give its keys away.
_SUCCESSION = _SECOND


class Presence:
    def __init__(
        self, connection: Connection, window: int, keeps_state: bool, is_movable: bool
    ) -> None:
        self._connection = connection
        self._window = window
        self._keeps_state = keeps_state
        self._is_movable = is_movable
        self._keeping: set[int] = set()
        self._attached: set[int] = set()
        self._left: set[int] = set()
        self._is_leaving = False
        self._leave_at = math.inf
        self._next_beat = 0
        self._unanswered_since = math.inf
        self._was_stuck = False
        self.error: RingwayError | None = None
        """Why the node turned this application away."""

    def beat(self, now: int, is_stuck: bool) -> None:
        """Queues an attach, a heartbeat or a detach for each shard, if that is due."""
        if now >= self._leave_at:
            self.leave()
        if now < self._next_beat and is_stuck == self._was_stuck:
            return
        shards = range(self._connection.info.shards)
        window = self._window // len(shards)
        for shard in shards:
            if not self.serves(shard):
                # It shows life while calls finish, and unlike a heartbeat can never attach again.
                frame = _frames.DETACH
            elif shard in self._attached:
                frame = _frames.heartbeat(window, now, is_stuck)
            else:
                frame = _frames.attach(window, now)
            if self._keeps_state:
                self._connection.link.tell(shard, *_frames.KEEP)
            # The node takes an application that keeps state for movable, and no other.
            if self._is_movable != self._keeps_state:
                self._connection.link.tell(shard, *_frames.movable(self._is_movable))
            self._connection.link.tell(shard, *frame)
        is_settled = self._attached.issuperset(shards) and self.serves_all()
        self._next_beat = now + (_HEARTBEAT_INTERVAL if is_settled else _HASTY_INTERVAL)
        self._unanswered_since = min(self._unanswered_since, now)
        self._was_stuck = is_stuck

    def beat_at_once(self) -> None:
        self._next_beat = 0

    def hear(self) -> None:
        self._unanswered_since = math.inf

    def confirm(self, shard: int) -> None:
        self._attached.add(shard)

    def keep_for(self, shard: int) -> None:
        self._keeping.add(shard)

    def release(self, shard: int) -> None:
        self._keeping.discard(shard)

    def take_refusal(self, now: int, refusal: NotAttached) -> None:
        # One answers a detach, perhaps of this port's last user. The other comes from a node that
        # has yet to learn its cluster.
        if self.serves(refusal.shard) and isinstance(refusal.error, NoHandler | Retry):
            return
        if self.serves(refusal.shard):
            self.error = self.error or refusal.error
            self._leave_at = min(self._leave_at, now + _SUCCESSION)
            self.beat_at_once()
        self._left.add(refusal.shard)

    def leave(self) -> None:
        if not self._is_leaving:
            self._is_leaving = True
            self.beat_at_once()

    def serves(self, shard: int) -> bool:
        return not self._is_leaving and shard not in self._left

    def serves_all(self) -> bool:
        return not (self._is_leaving or self._left)

    def is_node_gone(self, now: int) -> bool:
        leaving = _SILENCE_WHILE_KEEPING if self._keeping else _SILENCE_WHILE_LEAVING
        silence = leaving if self._is_leaving else _SILENCE
        return now - self._unanswered_since >= silence

    def has_left(self, now: int) -> bool:
        """Whether no more deliveries can come, and no more state can be asked for."""
        shards = range(self._connection.info.shards)
        has_left_all = self._left.issuperset(shards) and self._keeping.isdisjoint(shards)
        return has_left_all or (self._is_leaving and self.is_node_gone(now))
