"""The asyncio client."""

import asyncio
import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterable
from typing import Self

from ._connection import DEFAULT_TIMEOUT_SECONDS, Connection, Pair, within
from ._errors import NodeRestarted, RingwayError, Timeout
from ._frames import Info, Outcomes, Reply, Result
from ._process import this_process
from ._target import DEFAULT_ADDRESS, Endpoint, KeyFile, Target
from ._window import Batch, Window

_NOT_OPEN = "the client is not open; use `async with`, or call `open`"
_CLOSED = "the client was closed"
# Each look for late requests goes through all that wait, so it is not made for each of them.
_SWEEP_INTERVAL_SECONDS = 0.01


class AsyncClient:
    """`Client` for asyncio, with the same arguments. Use it in `async with`, or `open` it.

    A request leaves at once if no other is in flight. All other messages of one turn of the event
    loop share datagrams. Each event loop and each forked child gets a connection of its own.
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
        link = self._latest
        if link is None or link.place != (this_process(), asyncio.get_running_loop()):
            deadline = time.monotonic() + seconds
            link = self._latest = await self._mine().open(seconds)
            seconds = deadline - time.monotonic()
        request_id, future = link.request(key, payload, name_owner, seconds)
        try:
            result = await future
        except asyncio.CancelledError:
            link.forget(request_id)
            raise
        if isinstance(result, Reply):
            return result
        raise result

    async def request_many(
        self, pairs: Iterable[Pair], *, timeout: float | None = None, name_owner: bool = False
    ) -> list[Reply | RingwayError]:
        """As `Client.request_many`. If it is cancelled, the pairs that are left are not sent."""
        pairs, seconds = list(pairs), self._timeout if timeout is None else timeout
        try:
            link = self._latest = await self._mine().open(seconds)
        except RingwayError as error:
            return [error] * len(pairs)
        return await link.request_many(pairs, name_owner, seconds)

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
        self.place: object = this_process(), self._loop
        """Where it may be used; nowhere once it is closed."""
        self._greeted = asyncio.Event()
        self._is_open = False
        self._flush: asyncio.Handle | None = None
        self._sends = itertools.count(1)
        self._waiting: dict[int, tuple[asyncio.Future[Result], float]] = {}
        # One timer serves all requests: one for each would cost more than the rest of it.
        self._sweep: asyncio.TimerHandle | None = None
        self._sweep_at = math.inf
        self._window = Window(connection)
        self._batches: dict[Batch, asyncio.Event] = {}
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

    def request(
        self, key: bytes | str, payload: bytes | str, named: bool, seconds: float
    ) -> tuple[int, asyncio.Future[Result]]:
        request_id = self.connection.new_ids(1)
        self.connection.queue_request(request_id, key, payload, named, within(seconds))
        if self._flush is None:
            self._dispatch(is_alone=not (self._waiting or self._batches))
        future, deadline = self._loop.create_future(), time.monotonic() + seconds
        self._waiting[request_id] = future, deadline
        if deadline < self._sweep_at:
            self._sweep_in(seconds)
        return request_id, future

    def forget(self, request_id: int) -> None:
        self._waiting.pop(request_id, None)

    async def request_many(self, pairs: list[Pair], named: bool, seconds: float) -> list[Result]:
        batch = Batch(pairs, self.connection.new_ids(len(pairs)), named, seconds)
        changed = self._batches[batch] = asyncio.Event()
        try:
            while True:
                left = self._window.advance(batch)
                self._dispatch(is_alone=not self._waiting and len(self._batches) == 1)
                if not left:
                    return batch.results
                timer = self._loop.call_later(left, changed.set)
                try:
                    await changed.wait()
                finally:
                    timer.cancel()
                changed.clear()
        finally:
            del self._batches[batch]
            self._window.forget(batch)

    def _sweep_in(self, seconds: float) -> None:
        if self._sweep is not None:
            self._sweep.cancel()
        self._sweep_at = time.monotonic() + seconds
        self._sweep = self._loop.call_later(seconds, self._fail_late)

    def _fail_late(self) -> None:
        self._sweep, self._sweep_at, now = None, math.inf, time.monotonic()
        late = [request_id for request_id, (_, due) in self._waiting.items() if due <= now]
        self._finish({request_id: self.connection.timeout() for request_id in late})
        if self._waiting:
            first = min(due for _, due in self._waiting.values())
            self._sweep_in(max(first - now, _SWEEP_INTERVAL_SECONDS))

    def _dispatch(self, is_alone: bool) -> None:
        if is_alone:
            self.connection.flush()
        else:
            self._flush_soon()

    def _flush_soon(self) -> None:
        if self._flush is None:
            self._flush = self._loop.call_soon(self._send_queued)

    def _send_queued(self) -> None:
        self._flush = None
        self.connection.flush()

    def _read(self) -> None:
        node = self.connection.node()
        outcomes: Outcomes = {}
        if any(isinstance(notice, Info) for notice in self.connection.receive(outcomes)):
            self._greeted.set()
        if self._waiting:
            self._finish(outcomes)
        if self._batches:
            self._wake(self._window.take(outcomes))
        if self.connection.node() != node:
            self._fail_all(NodeRestarted)

    def _finish(self, outcomes: Outcomes) -> None:
        for request_id, result in outcomes.items():
            if (waiting := self._waiting.pop(request_id, None)) and not waiting[0].done():
                waiting[0].set_result(result)

    def _wake(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self._batches[batch].set()

    def _fail_all(self, error: Callable[[], RingwayError]) -> None:
        self._finish({request_id: error() for request_id in self._waiting})
        self._wake(self._window.fail_all(error))

    def close(self) -> None:
        self.place = None
        for handle in filter(None, [self._flush, self._sweep]):
            handle.cancel()
        for batch in self._batches:
            batch.give_up(_CLOSED)
        self._fail_all(lambda: Timeout(f"{_CLOSED} before the reply came"))
        self._loop.remove_reader(self.connection.socket.fileno())
        with contextlib.closing(self.connection):
            self.connection.flush()
