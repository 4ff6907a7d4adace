"""The asyncio client."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Iterable
from typing import Any, Self, cast

from ._connection import Connection
from ._process import senders, this_process
from ._target import DEFAULT_ADDRESS, DEFAULT_TIMEOUT_SECONDS, Addresses, Cipher, KeyFile, Target
from ._values import Data, Info, Pair, Push, Reply, Result, Statistics

_NOT_OPEN = "the client is not open; use `async with`, or call `open`"
# A loop of sends must let the event loop send them, and read their confirmations.
_SENDS_PER_TURN = 256

_Place = tuple[object, asyncio.AbstractEventLoop]


class AsyncClient:
    """`Client` for asyncio, with the same arguments. Use it in `async with`, or `open` it.

    A request leaves at once if no other is in flight. All other messages of one turn of the event
    loop share datagrams. Each event loop and each forked child gets a connection of its own.
    """

    def __init__(
        self,
        address: Addresses = DEFAULT_ADDRESS,
        *,
        key_file: KeyFile = None,
        cluster_id: str | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        cipher: Cipher = "aegis",
        through_home: bool = False,
    ) -> None:
        self._target = Target.parse(address, key_file, cluster_id, cipher, through_home)
        self._timeout = timeout
        self._drivers: dict[_Place, _Driver] = {}
        self._making: dict[_Place, asyncio.Lock] = {}
        self._latest: _Driver | None = None
        self._greeted: _Driver | None = None
        self._opening = 0

    async def open(self) -> None:
        """Waits until a node has answered."""
        self._opening += 1
        try:
            if self._target.key_file and not self._target.keys:
                self._target = await asyncio.to_thread(self._target.with_keys)
            driver = await self._mine()
            await driver.call(driver.link.greet, self._timeout)
            self._greeted = driver
        finally:
            self._opening -= 1
            if self._greeted is None and not self._opening:
                await self.close()

    async def _mine(self) -> "_Driver":
        place = this_process(), asyncio.get_running_loop()
        if place not in self._drivers:
            # Callers get the lock in their order, so their messages keep it.
            async with self._making.setdefault(place, asyncio.Lock()):
                if place not in self._drivers:
                    await self._make_driver(place)
        self._latest = self._drivers[place]
        return self._latest

    async def _make_driver(self, place: _Place) -> None:
        self._check_open()
        for other in list(self._making):
            if other[1].is_closed():
                self._making.pop(other, None)
                if ended := self._drivers.pop(other, None):
                    await asyncio.to_thread(ended.finish)
        connection = await asyncio.to_thread(Connection, self._target)
        self._check_open()
        self._drivers[place] = _Driver(connection, self._timeout)

    def _check_open(self) -> None:
        if not (self._greeted or self._opening):
            raise RuntimeError(_NOT_OPEN)

    @property
    def info(self) -> Info:
        """The name, cluster and limits of the node that the client came in through."""
        if self._greeted is None:
            raise RuntimeError(_NOT_OPEN)
        with contextlib.suppress(ConnectionError):
            return (self._latest or self._greeted).connection.info
        return self._greeted.connection.info

    @property
    def statistics(self) -> Statistics:
        """Of the connection that was used last."""
        if self._latest is None:
            raise RuntimeError(_NOT_OPEN)
        return self._latest.connection.statistics

    async def send(self, key: Data, payload: Data = b"") -> None:
        """Queues a message that gets no reply. It is handled at most once.

        It waits only while the client is full. One that cannot be delivered counts in `statistics`.
        """
        await (await self._mine()).send(key, payload)

    async def request(
        self,
        key: Data,
        payload: Data = b"",
        *,
        timeout: float | None = None,
        name_owner: bool = False,
    ) -> Reply:
        """As `Client.request`."""
        # This is `_mine` and `_Driver.call` without their frames, which would cost a tenth more.
        driver = self._latest
        if driver is None or driver.place != (this_process(), asyncio.get_running_loop()):
            driver = await self._mine()
        link, future = driver.link, driver.loop.create_future()
        is_alone = not driver.will_flush and link.is_idle()
        link.request(
            key, payload, self._timeout if timeout is None else timeout, name_owner, future
        )
        if not driver.will_flush:
            driver.dispatch(is_alone)
        result = await future
        if type(result) is Reply:
            return result
        raise result

    async def request_many(
        self, pairs: Iterable[Pair], *, timeout: float | None = None, name_owner: bool = False
    ) -> list[Result]:
        """As `Client.request_many`. If it is cancelled, the pairs that are left are not sent."""
        pairs, seconds = list(pairs), self._timeout if timeout is None else timeout
        driver = await self._mine()
        future, is_alone = driver.loop.create_future(), driver.link.is_idle()
        batch = driver.link.request_many(pairs, seconds, name_owner, future)
        try:
            driver.dispatch(is_alone)
            return cast(list[Result], await future)
        finally:
            driver.link.forget(batch)

    async def broadcast(
        self, key: Data, payload: Data = b"", *, timeout: float | None = None
    ) -> None:
        """As `Client.broadcast`."""
        driver, seconds = await self._mine(), self._timeout if timeout is None else timeout
        await driver.call(driver.link.broadcast, key, payload, seconds)

    async def push(self, caller: bytes, key: Data, payload: Data = b"") -> None:
        """As `Client.push`."""
        driver = await self._mine()
        await driver.call(driver.link.push, caller, key, payload, self._timeout)

    def pushes(self) -> "AsyncPushes":
        """As `Client.pushes`, for `async for`. Open the client in this event loop first."""
        if (driver := self._drivers.get((this_process(), asyncio.get_running_loop()))) is None:
            raise RuntimeError(_NOT_OPEN)
        driver.link.listen()
        driver.dispatch(is_alone=True)
        return AsyncPushes(driver)

    async def close(self) -> None:
        """Waits until one-way messages are confirmed. Calls that still wait raise `Timeout`."""
        drivers, self._drivers, self._making = self._drivers, {}, {}
        self._latest = self._greeted = None
        for (process, loop), driver in drivers.items():
            if process != this_process():
                driver.finish()
            elif loop.is_closed():
                await asyncio.to_thread(driver.finish)
            elif loop is asyncio.get_running_loop():
                await driver.close()
            else:
                asyncio.run_coroutine_threadsafe(driver.close(), loop)

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncPushes:
    """Iterates over a client's pushes until it is closed. It goes on after `PushesMissed`."""

    def __init__(self, driver: "_Driver") -> None:
        self._driver = driver

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Push:
        inbox, arrived = self._driver.connection.inbox, self._driver.arrived
        while not inbox:
            arrived.clear()
            await arrived.wait()
        if (push := inbox.take()) is None:
            raise StopAsyncIteration
        return push


class _Driver:
    """Runs a connection on one event loop."""

    def __init__(self, connection: Connection, timeout: float) -> None:
        self.connection, self.link = connection, connection.link
        self.loop = asyncio.get_running_loop()
        self.place: object = this_process(), self.loop
        """Where it may be used; nowhere once it is closed."""
        self.will_flush = False
        self.arrived = asyncio.Event()
        self._timeout = timeout
        self._sends = 0
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self.loop.add_reader(connection.descriptor, self._read)
        senders.add(self)

    async def call(self, start: Callable[..., object], *arguments: object) -> None:
        """Starts a call with a method of the link, and raises its error if it ends in one."""
        future: asyncio.Future[Any] = self.loop.create_future()
        is_alone = self.link.is_idle()
        start(*arguments, future)
        self.dispatch(is_alone)
        if error := await future:
            raise error

    async def send(self, key: Data, payload: Data) -> None:
        if not self.link.has_room():
            return await self.call(self.link.send, key, payload, self._timeout)
        self.link.send(key, payload, self._timeout, None)
        self.dispatch(is_alone=False)
        self._sends += 1
        if self._sends % _SENDS_PER_TURN == 0:
            await asyncio.sleep(0)

    def dispatch(self, is_alone: bool) -> None:
        """Sends now, or with the others at the end of the event loop's turn."""
        if self.will_flush:
            return
        if is_alone:
            self._flush()
        else:
            self.will_flush = True
            self.loop.call_soon(self._flush)

    def _flush(self) -> None:
        self.will_flush = False
        if self.connection.is_closed:
            return
        left = self.link.flush()
        # One timer serves all calls. It is never put off, which would cost more than a spare turn.
        if (due := time.monotonic() + left) < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer, self._timer_at = self.loop.call_later(left, self._ring), due

    def _ring(self) -> None:
        self._timer, self._timer_at = None, math.inf
        self._read()

    def _read(self) -> None:
        self.connection.read()
        if self.connection.inbox:
            self.arrived.set()
        # The callers that were just woken run first, and their next calls leave with it.
        self.dispatch(is_alone=False)

    async def close(self) -> None:
        self.place = None
        try:
            self.link.dismiss()
            deadline = time.monotonic() + self._timeout
            self._flush()
            while self.link.has_open_sends() and time.monotonic() < deadline:
                await asyncio.sleep(0.001)
        finally:
            if self._timer:
                self._timer.cancel()
            self.loop.remove_reader(self.connection.descriptor)
            self.connection.close()
            self.arrived.set()

    def finish(self) -> None:
        """Closes without the event loop, which has ended or is another process's."""
        if self.connection.process == this_process() and not self.connection.is_closed:
            if self.loop.is_running():
                return
            # Its futures can no longer be settled.
            self.link.forget_all()
            self.connection.drain(self._timeout, self.link.has_open_sends)
        self.connection.close()
