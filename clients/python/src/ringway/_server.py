"""The blocking handler."""

import contextlib
import time
from collections.abc import Callable, Mapping
from typing import Any

from ._attachment import Answer, Attachment, OnRange, connect, log_failure, reply_to
from ._ranges import Range
from ._signals import stopping_first
from ._state import KeyMap
from ._target import DEFAULT_ADDRESS, DEFAULT_TIMEOUT_SECONDS, Cipher, KeyFile, Target
from ._values import Message

# After calls have followed each other for this long, other greenlets get a turn.
_RUN_SECONDS = 0.005
# About 64 messages. The rest wait in the node, where keys take turns and can be handed over.
_WINDOW_BYTES = 64 << 10


class Server:
    """Handles the messages that one node owns, one at a time, on the thread that calls `run`.

    What `handler` returns is the reply. If it raises, that is logged and the caller gets
    `HandlerFailed`. `on_range` is told of each `RangeGained` and `RangeLost`. A call that lasts
    5 s makes the node sick until it returns. The other arguments are those of `Client`.

    The items of `state` move with their keys, and are handed over before `run` ends. With it,
    SIGTERM and Ctrl-C call `stop`, unless the program handles them. Keys are moved to even out the
    load only with `state`, or if `stateless` says that the handler keeps nothing for them.
    """

    def __init__(
        self,
        handler: Callable[[Message], Answer],
        address: str = DEFAULT_ADDRESS,
        *,
        state: KeyMap[Any] | None = None,
        stateless: bool = False,
        on_range: OnRange = None,
        key_file: KeyFile = None,
        cluster_id: str | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        cipher: Cipher = "aegis",
    ) -> None:
        self._handler = handler
        self._state = state
        self._is_movable = stateless or state is not None
        self._on_range = on_range
        self._target = Target.parse_one(address, key_file, cluster_id, cipher)
        self._timeout = timeout
        self._attachment: Attachment | None = None
        self._stopping = False

    @property
    def ranges(self) -> Mapping[Range, int]:
        """What the node was last heard to serve, with each range's epoch."""
        return self._attachment.ranges if self._attachment else {}

    def run(self) -> None:
        """Serves until `stop`, through restarts of the node. A successor raises `HandlerTaken`."""
        connection = connect(self._target, self._timeout)
        with (
            contextlib.nullcontext() if self._state is None else stopping_first(self.stop),
            Attachment(
                connection, _WINDOW_BYTES, self._state, self._is_movable, lambda: self._stopping
            ) as attachment,
        ):
            self._attachment = attachment
            try:
                while attachment.turn(self._on_range):
                    self._handle_calls(attachment)
            finally:
                self._attachment = None

    def stop(self) -> None:
        """Makes `run` finish its call and return. Safe in any thread or signal handler.

        Calls that have not started go back to the node, for the next handler of their keys.
        """
        self._stopping = True

    def _handle_calls(self, attachment: Attachment) -> None:
        """Handles the calls that may start, or waits for input if there are none."""
        call, pause_at = attachment.start(), time.monotonic() + _RUN_SECONDS
        if call is None:
            attachment.wait()
        while call is not None:
            reply = None
            try:
                reply = reply_to(call, self._handler(call.message))
            except Exception:
                log_failure(call)
            finally:
                attachment.finish(call, reply)
            if time.monotonic() >= pause_at:
                return time.sleep(0)
            call = attachment.start()
