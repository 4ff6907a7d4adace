"""The asyncio handler."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from ._attachment import TURN_SECONDS, Answer, Attachment, OnRange, log_failure, reply_to
from ._client import connect
from ._connection import DEFAULT_TIMEOUT_SECONDS
from ._frames import Message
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
        self._tasks: dict[bytes, asyncio.Task[None]] = {}

    @property
    def ranges(self) -> Mapping[Range, int]:
        """What the node was last heard to serve, with each range's epoch."""
        return self._attachment.ranges if self._attachment else {}

    async def run(self) -> None:
        """Serves until `stop`, as `Server.run`. Cancelling it cancels the calls under way."""
        connection = await asyncio.to_thread(connect, self._target, self._timeout)
        loop = asyncio.get_running_loop()
        with Attachment(connection, _WINDOW_BYTES, lambda: self._stopping) as attachment:
            self._attachment = attachment
            loop.add_reader(connection.socket.fileno(), self._wake.set)
            try:
                while attachment.turn(self._on_range):
                    for key in attachment.startable():
                        if key not in self._tasks:
                            self._spawn(attachment, key)
                    await self._wait()
            finally:
                self._attachment = None
                loop.remove_reader(connection.socket.fileno())
                for task in self._tasks.values():
                    task.cancel()
                attachment.leave()
                await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def stop(self) -> None:
        """As `Server.stop`. Call it on the event loop's thread."""
        self._stopping = True
        self._wake.set()

    async def _wait(self) -> None:
        """Waits for input, or for a call to start or end."""
        timer = asyncio.get_running_loop().call_later(TURN_SECONDS, self._wake.set)
        try:
            # A wait that is over already would let no other task run.
            await (asyncio.sleep(0) if self._wake.is_set() else self._wake.wait())
        finally:
            timer.cancel()
        self._wake.clear()

    def _spawn(self, attachment: Attachment, key: bytes) -> None:
        def forget(_: object) -> None:
            del self._tasks[key]
            self._wake.set()

        self._tasks[key] = asyncio.create_task(self._call(attachment, key))
        self._tasks[key].add_done_callback(forget)

    async def _call(self, attachment: Attachment, key: bytes) -> None:
        # Starting reads the socket, which may bring calls for other keys.
        self._wake.set()
        if (call := attachment.start(key)) is None:
            return
        reply = None
        try:
            reply = reply_to(call, await self._handler(call.message))
        except Exception:
            log_failure(call)
        finally:
            attachment.finish(call, reply)
