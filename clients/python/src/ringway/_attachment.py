"""What it takes to be a node's handler, whether blocking or under asyncio."""

import logging
import time
from collections.abc import Callable, Iterator

from . import _frames
from ._connection import HELLO_INTERVAL_SECONDS, Connection
from ._frames import Delivery, NotAttached, Ranges
from ._ranges import Range, RangeEvent, changes, to_bytes

HEARTBEAT_SECONDS = 1.0
# A node that leaves this many heartbeats in a row unanswered is gone, and its leases have ended.
_UNANSWERED_MAX = 3
_UNANSWERED_DETACHES_MAX = 10

_log = logging.getLogger("ringway")

Answer = bytes | str | None
OnRange = Callable[[RangeEvent], object] | None


class Attachment:
    def __init__(self, connection: Connection, on_range: OnRange, window: int) -> None:
        self.connection = connection
        # The shards share this socket's buffer.
        self._window = min(window, connection.socket.receive_buffer())
        self.ranges: dict[Range, int] = {}
        self._on_range = on_range
        self._attached: set[int] = set()
        self._detached = False
        self._session = connection.info.session
        self._serial = -1
        self._next_heartbeat = 0.0
        self._unanswered = 0

    def tick(self) -> float:
        """Attaches, sends heartbeats or detaches if that is due. Returns the seconds to wait."""
        now = time.monotonic()
        if now < self._next_heartbeat:
            return self._next_heartbeat - now
        self._unanswered += 1
        if self._unanswered > _UNANSWERED_MAX and not self._detached:
            self._serial = -1
            self._set_ranges({})
        shards = self.connection.info.shards
        for shard in range(shards):
            command = _frames.heartbeat if shard in self._attached else _frames.attach
            frame = _frames.detach() if self._detached else command(self._window // shards)
            self.connection.queue(shard, frame)
        self.connection.flush()
        self.connection.greet()
        settled = self._attached.issuperset(range(shards)) and not self._detached
        self._next_heartbeat = now + (HEARTBEAT_SECONDS if settled else HELLO_INTERVAL_SECONDS)
        return self._next_heartbeat - now

    def deliveries(self) -> Iterator[Delivery]:
        """Reads what has arrived. Range events fire between the deliveries, in their order."""
        for notice in self.connection.receive():
            self._unanswered = 0
            if isinstance(notice, Delivery):
                yield notice
            elif isinstance(notice, Ranges) and not self._detached:
                self._take_ranges(notice)
            elif isinstance(notice, NotAttached):
                self._attached.discard(notice.shard)
                if not self._detached:
                    raise notice.error

    def _take_ranges(self, notice: Ranges) -> None:
        self._attached.add(notice.shard)
        if notice.session != self._session:
            self._session, self._serial = notice.session, -1
            self.connection.refresh_info()
            self._set_ranges({})
        if notice.serial >= self._serial:
            self._serial = notice.serial
            self._set_ranges(notice.epochs)

    def _set_ranges(self, ranges: dict[Range, int]) -> None:
        before, self.ranges = self.ranges, ranges
        if self._on_range is not None:
            for event in changes(before, ranges):
                self._on_range(event)

    def answer(self, delivery: Delivery, answer: Answer) -> None:
        """Queues what the handler returned. Raises if that cannot be a reply."""
        payload = to_bytes(answer) if delivery.message.is_request and answer is not None else b""
        # One byte over the limit is enough for the node to tell the caller so.
        payload = payload[: self.connection.info.payload_bytes_max + 1]
        self.connection.queue(delivery.shard, _frames.answer(delivery.token, payload))

    def fail(self, delivery: Delivery) -> None:
        """Logs the exception being handled, and tells the node."""
        _log.exception("the handler failed on key %r", delivery.message.key)
        self.connection.queue(delivery.shard, _frames.answer(delivery.token, None))

    def detach(self) -> None:
        """Asks for no more deliveries. Those already made can still be answered."""
        if not self._detached:
            self._detached, self._next_heartbeat, self._unanswered = True, 0.0, 0
            self._attached = set(range(self.connection.info.shards))
            self.tick()
        self.connection.flush()

    def may_deliver(self) -> bool:
        """Whether some shard, of a node that still answers, has yet to confirm the detach."""
        return bool(self._attached) and self._unanswered <= _UNANSWERED_DETACHES_MAX
