"""The asyncio client."""

import asyncio
import contextlib
import itertools
from typing import Self

from . import _frames
from ._client import connect
from ._connection import DEFAULT_ADDRESS, DEFAULT_TIMEOUT_SECONDS, Connection, KeyFile, Target
from ._errors import NodeRestarted, RingwayError, Timeout
from ._frames import Info, Outcome, Reply


class AsyncClient:
    """`Client` for asyncio, with the same arguments. Use it in `async with`, or `open` it.

    Messages made in one turn of the event loop share datagrams.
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
        self._connection: Connection | None = None
        self._flush: asyncio.Handle | None = None
        self._ids = itertools.count(1)
        self._results: dict[int, asyncio.Future[Reply | RingwayError]] = {}

    async def open(self) -> None:
        """Waits until the node has answered."""
        if self._connection is None:
            self._connection = await asyncio.to_thread(connect, self._target, self._timeout)
            asyncio.get_running_loop().add_reader(self._connection.socket, self._read)

    def _opened(self) -> Connection:
        if self._connection is None:
            raise RuntimeError("the client is not open; use `async with`, or call `open`")
        return self._connection

    @property
    def info(self) -> Info:
        """The node's name, cluster and limits."""
        return self._opened().info

    async def send(self, key: bytes | str, payload: bytes | str = b"") -> None:
        """Sends a message that gets no reply. It is delivered at most once."""
        shard, key, payload = self._opened().message(key, payload)
        self._queue(shard, _frames.send(key, payload))
        # A loop of sends must not starve the reader, which learns that the node has restarted.
        if next(self._ids) % 64 == 0:
            await asyncio.sleep(0)

    async def request(
        self,
        key: bytes | str,
        payload: bytes | str = b"",
        *,
        timeout: float | None = None,
        name_owner: bool = False,
    ) -> Reply:
        """Returns the reply of the key's owner, or raises a `RingwayError`. It never resends."""
        connection = self._opened()
        shard, key, payload = connection.message(key, payload)
        request_id = next(self._ids)
        self._queue(shard, _frames.request(request_id, key, payload, name_owner))
        future = self._results[request_id] = asyncio.get_running_loop().create_future()
        try:
            result = await asyncio.wait_for(future, self._timeout if timeout is None else timeout)
        except TimeoutError:
            result = Timeout(*filter(None, [connection.refusal()]))
        finally:
            del self._results[request_id]
        if isinstance(result, Reply):
            return result
        raise result

    def _queue(self, shard: int, frame: bytes) -> None:
        self._opened().queue(shard, frame)
        if self._flush is None:
            self._flush = asyncio.get_running_loop().call_soon(self._send_queued)

    def _send_queued(self) -> None:
        self._flush = None
        self._opened().flush()

    def _read(self) -> None:
        connection = self._opened()
        node = connection.node()
        for notice in connection.receive():
            if isinstance(notice, Outcome) and notice.id in self._results:
                self._finish(notice.id, notice.result)
        if connection.node() != node:
            for request_id in self._results:
                self._finish(request_id, NodeRestarted())

    def _finish(self, request_id: int, result: Reply | RingwayError) -> None:
        with contextlib.suppress(asyncio.InvalidStateError):
            self._results[request_id].set_result(result)

    async def close(self) -> None:
        """Sends what is queued. Requests still waiting raise `Timeout`."""
        connection, self._connection = self._connection, None
        if connection is None:
            return
        if self._flush is not None:
            self._flush.cancel()
            self._flush = None
        for request_id in self._results:
            self._finish(request_id, Timeout("the client was closed before the reply came"))
        asyncio.get_running_loop().remove_reader(connection.socket)
        with connection.socket:
            connection.flush()

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
