"""Lets the requests of `request_many` out as fast as their replies come in. It never waits."""

import collections
import time
from collections.abc import Callable, Iterable, Sequence
from typing import cast

from ._connection import Connection, Pair, within
from ._errors import RingwayError, Timeout
from ._frames import Outcomes, Result

# About what the kernel charges a socket buffer for a datagram, besides its bytes.
_DATAGRAM_OVERHEAD_BYTES = 1024
# After this many timeouts in a row with no answer, the pairs that are left are not sent.
_SILENT_TIMEOUTS_MAX = 2


class Batch:
    """One call of `request_many`."""

    def __init__(self, pairs: Sequence[Pair], first_id: int, named: bool, seconds: float) -> None:
        self.pairs, self.first_id, self.named, self.seconds = pairs, first_id, named, seconds
        self.results = cast(list[Result], [None] * len(pairs))
        self.started = 0
        self.in_flight = 0
        self.deadlines: collections.deque[tuple[float, range]] = collections.deque()
        self.heard = time.monotonic()

    def give_up(self, reason: str) -> None:
        """Fails the pairs that have not been sent."""
        for index in range(self.started, len(self.pairs)):
            error = self.results[index] = Timeout(f"the request was not sent, since {reason}")
            error.may_have_been_handled = False
        self.started = len(self.pairs)


class Window:
    """The requests that a connection's batches have in flight.

    Any reply may be of the largest size, and all may come while the process is not running. So
    there are only as many as the socket could hold then, though each batch may always have one.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._buffer_bytes = connection.socket.receive_buffer()
        self.in_flight: dict[int, Batch] = {}

    def advance(self, batch: Batch) -> float:
        """Queues what may leave. Returns seconds to wait for input, or 0 once the batch is done."""
        while True:
            now = time.monotonic()
            self._expire(batch, now)
            if count := min(self._room(batch), len(batch.pairs) - batch.started):
                self._start(batch, count, now)
            elif batch.in_flight:
                return batch.deadlines[0][0] - now
            else:
                return 0

    def _room(self, batch: Batch) -> int:
        reply_bytes = self._connection.info.payload_bytes_max + _DATAGRAM_OVERHEAD_BYTES
        size = self._buffer_bytes // reply_bytes
        room = size - len(self.in_flight)
        if not batch.in_flight:
            return max(room, 1)
        # A request for each reply would leave in a datagram of its own.
        return room if 2 * room >= size else 0

    def _start(self, batch: Batch, count: int, now: float) -> None:
        pairs = batch.pairs[batch.started : batch.started + count]
        ids = range(first := batch.first_id + batch.started, first + count)
        self.in_flight.update(dict.fromkeys(ids, batch))
        batch.started += count
        batch.in_flight += count
        batch.deadlines.append((now + batch.seconds, ids))
        self._finish(self._connection.queue_pairs(ids, pairs, batch.named, within(batch.seconds)))

    def _expire(self, batch: Batch, now: float) -> None:
        while batch.deadlines and batch.deadlines[0][0] <= now:
            _, ids = batch.deadlines.popleft()
            if late := self.in_flight.keys() & ids:
                self._finish({request_id: self._connection.timeout() for request_id in late})
                if now - batch.heard >= _SILENT_TIMEOUTS_MAX * batch.seconds:
                    batch.give_up("those before it got no answer")

    def take(self, outcomes: Outcomes) -> Iterable[Batch]:
        """Files the outcomes that belong to batches, and returns those batches."""
        batches = self._finish(outcomes)
        for batch in batches:
            batch.heard = time.monotonic()
        return batches

    def fail_all(self, error: Callable[[], RingwayError]) -> Iterable[Batch]:
        return self.take({request_id: error() for request_id in self.in_flight})

    def _finish(self, outcomes: Outcomes) -> set[Batch]:
        batches, pop = set(), self.in_flight.pop
        for request_id, result in outcomes.items():
            if (batch := pop(request_id, None)) is not None:
                batch.results[request_id - batch.first_id] = result
                batch.in_flight -= 1
                batches.add(batch)
        return batches

    def forget(self, batch: Batch) -> None:
        """Frees the room of a batch whose caller has gone."""
        if batch.in_flight:
            for _, ids in batch.deadlines:
                for request_id in ids:
                    self.in_flight.pop(request_id, None)
