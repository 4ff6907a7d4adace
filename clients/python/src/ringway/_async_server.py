"""The asyncio handler."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any

from ._attachment import Answer, Attachment, Ending, OnRange, connect, log_failure, reply_to
from ._errors import Failure, RingwayError
from ._frames import Delivery
from ._ranges import Range
from ._signals import stopping_first
from ._state import KeyMap
from ._target import DEFAULT_ADDRESS, DEFAULT_TIMEOUT_SECONDS, Cipher, KeyFile, Target
from ._values import Message


class AsyncServer:
    """`Server` for asyncio, with the same arguments, except that `handler` is a coroutine function.

    Calls for different keys run at the same time. Calls for one key run one after another, in
    order, so state kept for a key needs no lock. `on_range` is a plain function.
    """

    # About 1,000 calls at once.
    _WINDOW_BYTES = 1 << 20

    def __init__(
        self,
        handler: Callable[[Message], Awaitable[Answer]],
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
        self._wake = asyncio.Event()
        self._tasks: dict[bytes, asyncio.Task[None]] = {}

    @property
    def ranges(self) -> Mapping[Range, int]:
        """What the node was last heard to serve, with each range's epoch."""
        return self._attachment.ranges if self._attachment else {}

    async def run(self) -> None:
        """Serves until `stop`, as `Server.run`.

        Cancelling it cancels the calls under way, and then hands `state` over.
        """
        connection = await asyncio.to_thread(connect, self._target, self._timeout)
        loop = asyncio.get_running_loop()
        with (
            contextlib.nullcontext() if self._state is None else stopping_first(self.stop),
            Attachment(
                connection,
                self._WINDOW_BYTES,
                self._state,
                self._is_movable,
                lambda: self._stopping,
                self._screen,
            ) as attachment,
        ):
            self._attachment = attachment
            loop.add_reader(connection.descriptor, self._wake.set)
            try:
                await self._serve(attachment)
            except asyncio.CancelledError:
                await self._cancel_calls(attachment)
                if self._state is not None:
                    with contextlib.suppress(RingwayError):
                        await self._serve(attachment)
                raise
            finally:
                self._attachment = None
                loop.remove_reader(connection.descriptor)
                await self._cancel_calls(attachment)

    def stop(self) -> None:
        """As `Server.stop`. Call it on the event loop's thread."""
        self._stopping = True
        self._wake.set()

    async def _serve(self, attachment: Attachment) -> None:
        while attachment.turn(self._on_range):
            self._start_calls(attachment)
            await self._wait(attachment.seconds_to_wait)

    def _start_calls(self, attachment: Attachment) -> None:
        for key in attachment.startable():
            if key not in self._tasks:
                self._spawn(key, self._call(attachment, key))

    async def _cancel_calls(self, attachment: Attachment) -> None:
        for task in self._tasks.values():
            task.cancel()
        attachment.leave()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _wait(self, seconds: float) -> None:
        """Waits for input, or for a call to start or end."""
        timer = asyncio.get_running_loop().call_later(seconds, self._wake.set)
        try:
            # A wait that is over already would let no other task run.
            await (asyncio.sleep(0) if self._wake.is_set() else self._wake.wait())
        finally:
            timer.cancel()
        self._wake.clear()

    def _spawn(self, key: bytes, work: Coroutine[Any, Any, None]) -> None:
        def forget(_: object) -> None:
            del self._tasks[key]
            self._wake.set()

        self._tasks[key] = asyncio.create_task(work)
        self._tasks[key].add_done_callback(forget)

    async def _call(self, attachment: Attachment, key: bytes) -> None:
        # Starting reads the socket, which may bring calls for other keys.
        self._wake.set()
        if (call := attachment.start(key)) is None:
            return
        reply: Ending = None
        try:
            reply = reply_to(call, await self._handler(call.message))
        except Exception as error:
            reply = self._fail(attachment, call, error)
        finally:
            attachment.finish(call, reply)

    def _screen(self, call: Delivery, queued: int) -> bool:
        """Whether a call joins the `queued` others of its key. Either thread may ask."""
        return True

    def _fail(self, attachment: Attachment, call: Delivery, error: Exception) -> Failure | None:
        """What the caller is told of a handler that raised, if not `HandlerFailed`."""
        log_failure(call)
        return None
