"""The asyncio client."""

import asyncio
import contextlib
import itertools
import time
from typing import Self

from ._connection import DEFAULT_TIMEOUT_SECONDS, Connection
from ._errors import NodeRestarted, RingwayError, Timeout
from ._frames import Info, Outcome, Reply
from ._process import this_process
from ._target import DEFAULT_ADDRESS, Endpoint, KeyFile, Target

_NOT_OPEN = "the client is not open; use `async with`, or call `open`"


class AsyncClient:
    """`Client` for asyncio, with the same arguments. Use it in `async with`, or `open` it.

    Messages made in one turn of the event loop share datagrams. Each event loop and each forked
    child that uses it gets a connection of its own.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        key_file: KeyFile = None,
        cluster_id: str | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        self._target = Target.parse(address, key_file, cluster_id)
        self._timeout = timeout
        self._endpoint: Endpoint | None = None
        self._links: dict[tuple[object, asyncio.AbstractEventLoop], _Link] = {}
        self._latest: _Link | None = None
        self._opening = 0

    async def open(self) -> None:
        """Waits until the node has answered."""
        self._opening += 1
        try:
            if self._endpoint is None:
                self._endpoint = await asyncio.to_thread(self._target.resolve)
            self._latest = await self._mine().open(self._timeout)
        finally:
            self._opening -= 1
            if self._latest is None and not self._opening:
                await self.close()

    def _mine(self) -> "_Link":
        if self._endpoint is None:
            raise RuntimeError(_NOT_OPEN)
        place = this_process(), asyncio.get_running_loop()
        if place not in self._links:
            for other in list(self._links):
                if other[1].is_closed() and (ended := self._links.pop(other, None)):
                    ended.connection.close()
            self._links[place] = _Link(Connection(self._endpoint))
        return self._links[place]

    @property
    def info(self) -> Info:
        """The node's name, cluster and limits."""
        if self._latest is None:
            raise RuntimeError(_NOT_OPEN)
        return self._latest.connection.info

    async def send(self, key: bytes | str, payload: bytes | str = b"") -> None:
        """Sends a message that gets no reply. It is delivered at most once."""
        link = self._latest = await self._mine().open(self._timeout)
        await link.send(key, payload)

    async def request(
        self,
        key: bytes | str,
        payload: bytes | str = b"",
        *,
        timeout: float | None = None,
        name_owner: bool = False,
    ) -> Reply:
        """Returns the reply of the key's owner, or raises a `RingwayError`. It never resends."""
        seconds = self._timeout if timeout is None else timeout
        deadline = time.monotonic() + seconds
        link = self._latest = await self._mine().open(seconds)
        return await link.request(key, payload, name_owner, deadline - time.monotonic())

    async def close(self) -> None:
        """Sends what is queued. Requests still waiting raise `Timeout`."""
        links, self._links, self._endpoint, self._latest = self._links, {}, None, None
        for (process, loop), link in links.items():
            if process != this_process() or loop.is_closed():
                link.connection.close()
            elif loop is asyncio.get_running_loop():
                link.close()
            else:
                loop.call_soon_threadsafe(link.close)

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class _Link:
    """One event loop's connection."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._loop = asyncio.get_running_loop()
        self._greeted = asyncio.Event()
        self._is_open = False
        self._flush: asyncio.Handle | None = None
        self._sends = itertools.count(1)
        self._results: dict[int, asyncio.Future[Reply | RingwayError]] = {}
        self._loop.add_reader(connection.socket.fileno(), self._read)

    async def open(self, seconds: float) -> Self:
        if not self._is_open:
            deadline = time.monotonic() + seconds
            while left := self.connection.handshake(deadline):
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(left):
                        await self._greeted.wait()
            self._is_open = True
        return self

    async def send(self, key: bytes | str, payload: bytes | str) -> None:
        self.connection.queue_send(key, payload)
        self._flush_soon()
        # A loop of sends must not starve the reader, which learns that the node has restarted.
        if next(self._sends) % 64 == 0:
            await asyncio.sleep(0)

    async def request(
        self, key: bytes | str, payload: bytes | str, named: bool, seconds: float
    ) -> Reply:
        request_id = self.connection.queue_request(key, payload, named, seconds)
        self._flush_soon()
        future = self._results[request_id] = self._loop.create_future()
        try:
            result = await asyncio.wait_for(future, seconds)
        except TimeoutError:
            result = Timeout(*filter(None, [self.connection.refusal()]))
        finally:
            del self._results[request_id]
        if isinstance(result, Reply):
            return result
        raise result

    def _flush_soon(self) -> None:
        if self._flush is None:
            self._flush = self._loop.call_soon(self._send_queued)

    def _send_queued(self) -> None:
        self._flush = None
        self.connection.flush()

    def _read(self) -> None:
        node = self.connection.node()
        for notice in self.connection.receive():
            if isinstance(notice, Outcome) and notice.id in self._results:
                self._finish(notice.id, notice.result)
            elif isinstance(notice, Info):
                self._greeted.set()
        if self.connection.node() != node:
            for request_id in self._results:
                self._finish(request_id, NodeRestarted())

    def _finish(self, request_id: int, result: Reply | RingwayError) -> None:
        with contextlib.suppress(asyncio.InvalidStateError):
            self._results[request_id].set_result(result)

    def close(self) -> None:
        if self._flush is not None:
            self._flush.cancel()
        for request_id in self._results:
            self._finish(request_id, Timeout("the client was closed before the reply came"))
        self._loop.remove_reader(self.connection.socket.fileno())
        with contextlib.closing(self.connection):
            self.connection.flush()
