"""The blocking handler."""

import contextlib
import time
from collections.abc import Callable, Mapping

from ._attachment import Answer, Attachment, OnRange
from ._client import connect
from ._connection import DEFAULT_TIMEOUT_SECONDS
from ._frames import Message
from ._ranges import Range
from ._target import DEFAULT_ADDRESS, KeyFile, Target

# How long an answer may wait for others to share its datagram, unless a handler call overruns.
_PACKING_SECONDS = 0.001
_STOP_CHECK_SECONDS = 0.1
# About 64 messages. The rest wait in the node, where keys take turns and can be handed over.
_WINDOW_BYTES = 64 << 10


class Server:
    """Handles the messages that one node owns, one at a time, on the thread that calls `run`.

    What `handler` returns is the reply. If it raises, that is logged and the caller gets
    `HandlerFailed`. `on_range` is told of each `RangeGained` and `RangeLost`. The same thread
    sends the heartbeats, so a handler that hangs takes its node out of the ring. The other
    arguments are those of `Client`.
    """

    def __init__(
        self,
        handler: Callable[[Message], Answer],
        address: str = DEFAULT_ADDRESS,
        *,
        on_range: OnRange = None,
        key_file: KeyFile = None,
        cluster_id: str | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        self._handler = handler
        self._on_range = on_range
        self._target = Target.parse(address, key_file, cluster_id)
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
        attachment = self._attachment = Attachment(connection, self._on_range, _WINDOW_BYTES)
        with contextlib.closing(connection):
            try:
                while not self._stopping:
                    self._turn(attachment, min(attachment.tick(), _STOP_CHECK_SECONDS))
                attachment.detach()
                while attachment.may_deliver():
                    self._turn(attachment, attachment.tick())
            finally:
                self._attachment = None
                attachment.detach()

    def stop(self) -> None:
        """Makes `run` answer what it was given and return. Safe in any thread or signal handler."""
        self._stopping = True

    def _turn(self, attachment: Attachment, seconds: float) -> None:
        """Waits for input and handles it."""
        attachment.connection.socket.wait(seconds)
        flushed = time.monotonic()
        for delivery in attachment.deliveries():
            try:
                attachment.answer(delivery, self._handler(delivery.message))
            except Exception:
                attachment.fail(delivery)
            if time.monotonic() - flushed >= _PACKING_SECONDS:
                attachment.tick()
                attachment.connection.flush()
                flushed = time.monotonic()
        attachment.connection.flush()
