"""Calls between entities, and finding those that wait for each other in a circle.

A chain of callers in each message would miss A calling B while B calls A for somebody else. So a
call that has to queue sends a probe along the calls that are being waited for.
"""

import asyncio
import contextlib
import contextvars
import dataclasses
import os
from collections.abc import Callable, Iterator

from ._async_client import AsyncClient
from ._errors import RingwayError
from ._values import Message, Reply

_MAGIC = b"\xffringway"
CALL = _MAGIC + b"\x01"
PROBE = _MAGIC + b"\x02"
CYCLE = b"\x01"
_ID_BYTES = 8
_PATH_MAX = 64


@dataclasses.dataclass(slots=True)
class _Turn:
    call: bytes | None
    waits: dict[bytes, bytes]
    """The key that each of its open calls went to."""


# A task that outlives its turn keeps that turn, so its calls do not count for the next one.
_turn = contextvars.ContextVar[_Turn | None]("turn", default=None)


def call_id(payload: bytes) -> bytes | None:
    return payload[len(CALL) : len(CALL) + _ID_BYTES] if payload.startswith(CALL) else None


def for_user(message: Message) -> Message:
    if not message.payload.startswith(CALL):
        return message
    return dataclasses.replace(message, payload=message.payload[len(CALL) + _ID_BYTES :])


class Cycles:
    def __init__(self, client: AsyncClient, queued: Callable[[bytes], list[bytes]]) -> None:
        """`queued` gives the payloads that wait for a key."""
        self._client = client
        self._queued = queued
        self._turns: dict[bytes, _Turn] = {}

    @contextlib.contextmanager
    def turn(self, key: bytes, payload: bytes) -> Iterator[None]:
        _turn.set(self._turns.setdefault(key, _Turn(call_id(payload), {})))
        try:
            yield
        finally:
            del self._turns[key]

    async def request(self, key: bytes, payload: bytes, timeout: float | None) -> Reply:
        turn, call = _turn.get(), os.urandom(_ID_BYTES)
        waits = turn.waits if turn else {}
        waits[call] = key
        try:
            return await self._client.request(key, CALL + call + payload, timeout=timeout)
        finally:
            del waits[call]

    def is_waiting(self, key: bytes) -> bool:
        return key in self._turns and bool(self._turns[key].waits)

    async def leads_back(self, key: bytes, path: bytes) -> bool:
        """Whether the path's last call, which is at `key`, waits for its first."""
        calls = [path[at : at + _ID_BYTES] for at in range(0, len(path), _ID_BYTES)]
        turn = self._turns.get(key)
        if not (turn and calls and calls[-1] in (turn.call, *map(call_id, self._queued(key)))):
            return False
        if calls[0] in turn.waits:
            return True
        onward = [] if len(calls) >= _PATH_MAX else list(turn.waits.items())
        probes = (self._probe(target, path + call) for call, target in onward if call not in calls)
        return any(await asyncio.gather(*probes))

    async def _probe(self, key: bytes, path: bytes) -> bool:
        with contextlib.suppress(RingwayError):
            return (await self._client.request(key, PROBE + path)).payload == CYCLE
        return False
