"""Where entities outlast a crash."""

import asyncio
import contextlib
import importlib
from typing import Any, Protocol


class Store(Protocol):
    """One row for each key, with an epoch, a version and a state. A failure may raise anything."""

    async def load(self, key: bytes, epoch: int) -> tuple[int, bytes | None] | None:
        """In one step: sets the row's epoch, raises its version, and returns that and the state.

        A missing row is made. If the row has a higher epoch, it changes nothing and returns `None`.
        """

    async def save(self, key: bytes, epoch: int, version: int, state: bytes | None) -> bool:
        """In one step: sets the state and adds 1 to the version, if epoch and version match."""

    async def close(self) -> None:
        """Called when the server ends."""


# Half of a statement's time. One that started with none left would only cost its connection, and
# under overload all would be such.
_QUEUE_SECONDS = 1.0

_IS_MISSING = "SELECT to_regclass('ringway_entities') IS NULL"
# Two sessions that make the same table at once would clash, even with IF NOT EXISTS.
_CREATE = """
SELECT pg_advisory_xact_lock(7410);
CREATE TABLE IF NOT EXISTS ringway_entities (
    key bytea PRIMARY KEY, epoch bigint NOT NULL, version bigint NOT NULL, state bytea)"""
_LOAD = """
INSERT INTO ringway_entities AS e (key, epoch, version) VALUES ($1, $2, 1)
ON CONFLICT (key) DO UPDATE SET epoch = $2, version = e.version + 1 WHERE e.epoch <= $2
RETURNING version, state"""
_SAVE = """
UPDATE ringway_entities SET state = $4, version = version + 1
WHERE key = $1 AND epoch = $2 AND version = $3 RETURNING version"""


class PostgresStore:
    """Keeps entities in the table `ringway_entities`, which it makes if that is missing.

    `url` is as `postgresql://user@host/database`. It connects when it is first used, and again
    after any failure.
    """

    def __init__(self, url: str, *, connections: int = 8) -> None:
        try:
            self._asyncpg = importlib.import_module("asyncpg")
        except ImportError as error:
            raise ImportError("PostgresStore needs the extra `ringway[postgres]`") from error
        if connections < 1:
            raise ValueError(f"`connections` is at least 1, not {connections}")
        self._url = url
        self._room = asyncio.Semaphore(connections)
        # A save has a call's work to lose, so it never queues behind more than a few loads.
        self._room_to_load = asyncio.Semaphore(connections)
        self._idle: list[Any] = []

    async def load(self, key: bytes, epoch: int) -> tuple[int, bytes | None] | None:
        row = await self._fetch([self._room_to_load, self._room], _LOAD, key, epoch)
        return row and (row[0], row[1])

    async def save(self, key: bytes, epoch: int, version: int, state: bytes | None) -> bool:
        return await self._fetch([self._room], _SAVE, key, epoch, version, state) is not None

    async def close(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    # asyncpg's own pool resets each connection after use, which would double the round trips.
    async def _fetch(
        self, gates: list[asyncio.Semaphore], statement: str, *arguments: object
    ) -> Any:
        async with contextlib.AsyncExitStack() as held:
            async with asyncio.timeout(_QUEUE_SECONDS):
                for gate in gates:
                    await held.enter_async_context(gate)
            self._idle = [connection for connection in self._idle if not connection.is_closed()]
            is_new = not self._idle
            connection = await self._asyncpg.connect(self._url) if is_new else self._idle.pop()
            try:
                if is_new and await connection.fetchval(_IS_MISSING):
                    await connection.execute(_CREATE)
                row = await connection.fetchrow(statement, *arguments)
            except BaseException:
                connection.terminate()
                raise
            self._idle.append(connection)
            return row
