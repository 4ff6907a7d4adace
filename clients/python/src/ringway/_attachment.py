"""What it takes to be a node's handler, whether blocking or under asyncio."""

import contextlib
import logging
import time
from collections.abc import Callable
from typing import Self

from . import _frames, _native
from ._backlog import Backlog
from ._connection import Connection
from ._frames import Delivery, Info, NotAttached, Notice, Permit, Ranges
from ._presence import Presence
from ._ranges import Range, RangeEvent, RangeHistory, to_bytes

TURN_SECONDS = 0.05
"""The longest that a server waits for input between two turns."""

_SECOND = 1_000_000
# How long answers wait to share a datagram, and input to be read, while calls follow each other.
_PACKING = _SECOND // 1000
_STUCK = 5 * _SECOND
# Linux's monotonic clock stops while the host sleeps, which would stretch a permit.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)

_log = logging.getLogger("ringway")

Answer = bytes | str | None
OnRange = Callable[[RangeEvent], object] | None


def _now() -> int:
    return time.clock_gettime_ns(_CLOCK) // 1000


def log_failure(call: Delivery) -> None:
    _log.exception("the handler failed on key %r", call.message.key)


def reply_to(call: Delivery, answer: Answer) -> bytes:
    """What the handler returned, as bytes. Raises if that cannot be a reply."""
    return to_bytes(answer) if call.message.is_request and answer is not None else b""


class Attachment:
    """Talks to the node on the server's thread, and on one of its own while that is held up.

    The second thread reads only after the first has stayed away for `TURN_SECONDS`. By then any
    wait of the first for input has run out, so it never has to be woken.
    """

    def __init__(
        self, connection: Connection, window: int, is_stopping: Callable[[], bool]
    ) -> None:
        self._connection = connection
        self._is_stopping = is_stopping
        self._lock = _native.new_lock()
        self._presence = Presence(connection, window)
        self._backlog = Backlog()
        self._history = RangeHistory()
        self._session = connection.info.session
        self._serial = -1
        self._turned = self._exchanged = _now()
        self._held_up = 0
        self._is_closed = False

    def __enter__(self) -> Self:
        self._end_thread = _native.repeat(self._stand_in, TURN_SECONDS)
        return self

    def __exit__(self, *_: object) -> None:
        self._end_thread()
        with self._lock, contextlib.closing(self._connection):
            self._is_closed = True
            self._presence.leave()
            self._exchange()

    @property
    def ranges(self) -> dict[Range, int]:
        return self._history.latest

    def turn(self, on_range: OnRange) -> bool:
        """Talks to the node, and reports changes of range. Returns whether there is more to do."""
        while True:
            with self._lock:
                self._turn()
                events = self._history.take_events()
                goes_on = self._backlog.is_running() or not self._presence.has_left(self._turned)
            if not (events and on_range):
                break
            for event in events:
                on_range(event)
        if self._presence.error and not goes_on:
            raise self._presence.error
        return goes_on

    def wait(self) -> None:
        """Waits for input, unless the next turn has something to report already."""
        if not self._history.has_events():
            self._connection.socket.wait(TURN_SECONDS)

    def startable(self) -> list[bytes]:
        """The keys for which `start` is worth a try."""
        with self._lock:
            return self._backlog.startable(_now())

    def start(self, key: bytes | None = None) -> Delivery | None:
        """A call for `key`, or for any key, that the handler must be given at once."""
        with self._lock:
            if (now := _now()) - self._turned >= _PACKING or self._is_stopping():
                self._turn()
                now = _now()
            # The handler hears of a range before it gets the range's keys.
            return None if self._history.has_events() else self._backlog.start(now, key)

    def finish(self, call: Delivery, reply: bytes | None) -> None:
        """Queues a call's reply, or with `None` its failure."""
        # One byte over the limit is enough for the node to tell the caller so.
        reply = reply and reply[: self._connection.info.payload_bytes_max + 1]
        with self._lock:
            self._backlog.finish(call)
            self._connection.queue(call.shard, _frames.answer(call.token, reply))

    def leave(self) -> None:
        with self._lock:
            self._presence.leave()
            self._turn()

    def _turn(self) -> None:
        self._held_up = 0
        self._exchange()
        self._turned = self._exchanged

    def _stand_in(self) -> None:
        # A datagram that cannot be sent is lost, as any may be.
        with self._lock, contextlib.suppress(OSError):
            if not self._is_closed and _now() - self._turned >= TURN_SECONDS * _SECOND:
                # A pause of the whole process is not the handler's fault.
                self._held_up += min(_now() - self._exchanged, _SECOND)
                self._exchange()

    def _exchange(self) -> None:
        for notice in self._connection.receive({}):
            self._take(notice)
        now = self._exchanged = _now()
        if self._is_stopping():
            self._presence.leave()
        if self._presence.is_node_gone(now) and self._presence.serves_all():
            self._serial = -1
            self._history.record({})
        # The detach goes first, or the node would take the calls that come back for late ones.
        self._presence.beat(now, self._held_up >= _STUCK or self._backlog.is_full())
        unstarted = []
        if not self._presence.serves_all():
            unstarted = self._backlog.take(lambda call: not self._presence.serves(call.shard))
        for call in unstarted + self._backlog.take_void(now):
            self._connection.queue(call.shard, _frames.hand_back(call))
        self._connection.flush()

    def _take(self, notice: Notice) -> None:
        self._presence.hear()
        match notice:
            case Delivery():
                self._backlog.add(notice)
            case Permit():
                self._backlog.permit(notice)
                if notice.is_recall:
                    self._presence.beat_at_once()
            case Ranges() if self._presence.serves(notice.shard):
                self._take_ranges(notice)
            case NotAttached():
                self._presence.take_refusal(_now(), notice)
            case Info():
                # The node has restarted, perhaps with more shards.
                self._presence.beat_at_once()

    def _take_ranges(self, notice: Ranges) -> None:
        self._presence.confirm(notice.shard)
        if notice.session != self._session:
            self._session, self._serial = notice.session, -1
            self._connection.refresh_info()
            self._history.record({})
        if notice.serial >= self._serial:
            self._serial = notice.serial
            self._history.record(notice.epochs)
