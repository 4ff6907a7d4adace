"""What it takes to be a node's handler, whether blocking or under asyncio."""

import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any, Self

from . import _core, _frames, _native
from ._backlog import Backlog
from ._connection import Connection
from ._errors import Failure
from ._frames import Chore, Delivery, Live, NotAttached, Notice, Permit, Ranges, Released, Verb
from ._keeper import Keeper
from ._presence import Presence
from ._ranges import Range, RangeEvent, RangeHistory
from ._state import KeyMap
from ._target import Target
from ._values import to_bytes

TURN_SECONDS = 0.05
"""The longest that a server waits for input between two turns."""

_SECOND = 1_000_000
# How long answers wait to share a datagram, and input to be read, while calls follow each other.
_PACKING = _SECOND // 1000
_STUCK = 5 * _SECOND
# How long the last answers get to be confirmed.
_LINGER_SECONDS = 1.0
# Linux's monotonic clock stops while the host sleeps, which would stretch a permit.
_CLOCK = time.CLOCK_BOOTTIME

_log = logging.getLogger("ringway")

Answer = bytes | str | None
Ending = bytes | Failure | None
"""A reply, a named failure, or `None` if the handler failed."""
OnRange = Callable[[RangeEvent], object] | None


def _now() -> int:
    return time.clock_gettime_ns(_CLOCK) // 1000


def connect(target: Target, timeout: float) -> Connection:
    """A connection whose node has answered."""
    connection = Connection(target.with_keys().resolved())
    try:
        connection.greet(timeout)
    except BaseException:
        connection.close()
        raise
    return connection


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
        self,
        connection: Connection,
        window: int,
        state: KeyMap[Any] | None,
        is_movable: bool,
        is_stopping: Callable[[], bool],
        screen: Callable[[Delivery, int], bool] = lambda *_: True,
    ) -> None:
        self._screen = screen
        self.was_attached = False
        self._connection = connection
        self._is_stopping = is_stopping
        self._lock = _native.new_lock()
        self._reader = _frames.Reader()
        self._presence = Presence(connection, window, state is not None, is_movable)
        self._keeper = None if state is None else Keeper(state)
        self._backlog = Backlog()
        self._history = RangeHistory()
        self._live: dict[int, dict[Range, int]] = {}
        self._node = connection.info
        self._serial = -1
        self._turned = self._exchanged = _now()
        self._held_up = 0
        self.seconds_to_wait = 0.0
        """For input, after a turn."""

    def __enter__(self) -> Self:
        self._end_thread = _native.repeat(self._stand_in, TURN_SECONDS)
        return self

    def __exit__(self, *_: object) -> None:
        self._end_thread()
        with self._lock, contextlib.closing(self._connection) as connection:
            self._presence.leave()
            self._exchange()
            if not self._presence.is_node_gone(_now()):
                connection.drain(_LINGER_SECONDS, connection.link.has_open_tells)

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
            if self._backlog.chores:
                self._do_chores()
                self.seconds_to_wait = 0
            if not (events and on_range):
                break
            for event in events:
                on_range(event)
        if self._presence.error and not goes_on:
            raise self._presence.error
        return goes_on

    def wait(self) -> None:
        """Waits for input, unless the next turn has something to do already."""
        if not (self._history.has_events() or self._backlog.chores):
            self._connection.wait(self.seconds_to_wait)

    def startable(self) -> list[bytes]:
        """The keys for which `start` is worth a try."""
        with self._lock:
            return self._backlog.startable(_now())

    def start(self, key: bytes | None = None) -> Delivery | None:
        """A call for `key`, or for any key, that the handler must be given at once."""
        if _now() - self._turned >= _PACKING or self._is_stopping():
            with self._lock:
                self._turn()
        while True:
            with self._lock:
                if not self._backlog.chores:
                    # The handler hears of a range before it gets the range's keys.
                    call = None if self._history.has_events() else self._backlog.start(_now(), key)
                    break
            self._do_chores()
            self.seconds_to_wait = 0
        if call and self._keeper:
            self._keeper.admit(call)
        return call

    def finish(self, call: Delivery, ending: Ending) -> None:
        """Ends a call that has started."""
        self.answer(call, ending)
        self.release(call.lane)

    def answer(self, call: Delivery, ending: Ending) -> None:
        if isinstance(ending, type):
            frame = _frames.fail(call.token, ending)
        else:
            # One byte over the limit is enough for the node to tell the caller so.
            frame = _frames.answer(call.token, ending and ending[: _core.PAYLOAD_BYTES_MAX + 1])
        with self._lock:
            self._connection.link.tell(call.shard, *frame)

    def queued(self, key: bytes) -> list[Delivery]:
        with self._lock:
            return self._backlog.queued(key)

    def withdraw(self, call: Delivery) -> bool:
        """Takes a call out of its key's queue, if it is still there. Then `answer` it."""
        with self._lock:
            return self._backlog.withdraw(call)

    def claim(self, key: bytes) -> int | None:
        """Takes a key's turn, until `release`, if it may act by itself now. Returns its epoch."""
        with self._lock:
            shard = _core.spread(key) * self._node.shards >> 32
            if self._presence.serves(shard) and not self._backlog.chores:
                for part, epoch in self._live.get(shard, {}).items():
                    if key in part and self._backlog.claim(_now(), shard, key):
                        return epoch
        return None

    def release(self, key: bytes) -> None:
        with self._lock:
            self._backlog.finish(key)

    def leave(self) -> None:
        with self._lock:
            self._presence.leave()
            self._turn()

    def _do_chores(self) -> None:
        while self._keeper:
            with self._lock:
                if not self._backlog.chores:
                    return
                chore = self._backlog.chores.popleft()
                busy = self._backlog.busy(chore.shard) if chore.verb is Verb.LIST else ()
            if answer := self._keeper.do(chore, self._node.shards, busy):
                with self._lock:
                    self._connection.link.tell(chore.shard, *answer)

    def _turn(self) -> None:
        self._held_up = 0
        self._exchange()
        self._turned = self._exchanged

    def _stand_in(self) -> None:
        with self._lock:
            if not self._connection.is_closed and _now() - self._turned >= TURN_SECONDS * _SECOND:
                # A pause of the whole process is not the handler's fault.
                self._held_up += min(_now() - self._exchanged, _SECOND)
                self._exchange()

    def _exchange(self) -> None:
        connection = self._connection
        connection.read()
        self._follow_restart()
        if connection.notices:
            self._presence.hear()
            for frame in connection.notices:
                self._take(self._reader.read(*frame))
            connection.notices.clear()
        now = self._exchanged = _now()
        if self._is_stopping():
            self._presence.leave()
        if self._presence.is_node_gone(now) and self._presence.serves_all():
            self._lose_ranges()
        # The detach goes first, or the node would take the calls that come back for late ones.
        self._presence.beat(now, self._held_up >= _STUCK or self._backlog.is_full())
        if not self._presence.serves_all():
            self._hand_back(self._backlog.take(lambda call: not self._presence.serves(call.shard)))
        self._hand_back(self._backlog.take_void(now))
        self.seconds_to_wait = min(connection.link.flush(), TURN_SECONDS)

    def _follow_restart(self) -> None:
        if (home := self._connection.link.home()) and home[3] != self._node.session:
            self._node = self._connection.info
            self._reader = _frames.Reader()
            self._lose_ranges()
            self._live.clear()
            self._presence.beat_at_once()

    def _lose_ranges(self) -> None:
        self._serial = -1
        self._history.record({})

    def _hand_back(self, calls: list[Delivery]) -> None:
        for call in calls:
            self._connection.link.tell(call.shard, *_frames.hand_back(call))

    def _take(self, notice: Notice | None) -> None:
        match notice:
            case Delivery():
                if self._screen(notice, self._backlog.count(notice.lane)):
                    self._backlog.add(notice)
            case Chore(verb=Verb.RESET):
                self._presence.keep_for(notice.shard)
                self._live.pop(notice.shard, None)
                self._hand_back(self._backlog.reset(notice.shard))
            case Chore():
                self._backlog.add_chore(notice)
            case Permit():
                self._backlog.permit(notice)
                if notice.is_recall:
                    self._presence.beat_at_once()
            case Ranges() if self._presence.serves(notice.shard):
                self._presence.confirm(notice.shard)
                self.was_attached = True
                if notice.serial >= self._serial:
                    self._serial = notice.serial
                    self._history.record(notice.epochs)
            case Live():
                self._live[notice.shard] = notice.epochs
            case NotAttached():
                self._presence.take_refusal(_now(), notice)
            case Released():
                self._presence.release(notice.shard)
