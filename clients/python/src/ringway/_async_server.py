"""The asyncio handler."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping

from ._attachment import Answer, Attachment, OnRange
from ._client import connect
from ._connection import DEFAULT_TIMEOUT_SECONDS
from ._frames import Delivery, Message
from ._ranges import Range
from ._target import DEFAULT_ADDRESS, KeyFile, Target

# About 1,000 calls at once.
_WINDOW_BYTES = 1 << 20


class AsyncServer:
    """`Server` for asyncio, with the same arguments, except that `handler` is a coroutine function.

    Calls for different keys run at the same time. Calls for one key run one after another, in
    order, so state kept for a key needs no lock. `on_range` is a plain function.
    """

    def __init__(
        self,
        handler: Callable[[Message], Awaitable[Answer]],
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
        self._wake = asyncio.Event()
        self._last_calls: dict[bytes, asyncio.Task[None]] = {}

    @property
    def ranges(self) -> Mapping[Range, int]:
        """What the node was last heard to serve, with each range's epoch."""
        return self._attachment.ranges if self._attachment else {}

    async def run(self) -> None:
        """Serves until `stop`, as `Server.run`. Cancelling it cancels the calls under way."""
        connection = await asyncio.to_thread(connect, self._target, self._timeout)
        attachment = self._attachment = Attachment(connection, self._on_range, _WINDOW_BYTES)
        loop = asyncio.get_running_loop()
        loop.add_reader(connection.socket.fileno(), self._wake.set)
        calls: set[asyncio.Task[None]] = set()
        with contextlib.closing(connection):
            try:
                while not self._stopping:
                    await self._turn(attachment, calls, attachment.tick())
                attachment.detach()
                while attachment.may_deliver() or calls:
                    await self._turn(attachment, calls, attachment.tick())
            finally:
                self._attachment = None
                loop.remove_reader(connection.socket.fileno())
                for call in calls:
                    call.cancel()
                await asyncio.gather(*calls, return_exceptions=True)
                attachment.detach()

    def stop(self) -> None:
        """Makes `run` answer what it was given and return. Call it on the event loop's thread."""
        self._stopping = True
        self._wake.set()

    async def _turn(
        self, attachment: Attachment, calls: set[asyncio.Task[None]], seconds: float
    ) -> None:
        """Waits for input or for an answer, and acts on it."""
        try:
            async with asyncio.timeout(seconds):
                await self._wake.wait()
        except TimeoutError:
            return
        self._wake.clear()
        attachment.connection.flush()
        for delivery in attachment.deliveries():
            key = delivery.message.key
            call = asyncio.create_task(self._call(attachment, delivery, self._last_calls.get(key)))
            self._last_calls[key] = call
            calls.add(call)
            call.add_done_callback(calls.discard)

    async def _call(
        self, attachment: Attachment, delivery: Delivery, previous: asyncio.Task[None] | None
    ) -> None:
        try:
            if previous is not None:
                await asyncio.wait([previous])
            attachment.answer(delivery, await self._handler(delivery.message))
        except Exception:
            attachment.fail(delivery)
        finally:
            if self._last_calls.get(delivery.message.key) is asyncio.current_task():
                del self._last_calls[delivery.message.key]
            self._wake.set()
