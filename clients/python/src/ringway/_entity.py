"""The class that users derive from, and what a server holds for each key."""

import asyncio
import inspect
import struct
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar

from ._async_client import AsyncClient
from ._cycles import Cycles
from ._errors import NoListener, RingwayError
from ._values import Data, Message, Reply, to_bytes

_TIMERS_MAX = 256
_NAME_BYTES_MAX = 255
_WHOLE, _ALARM = 1, 2
_HEAD = struct.Struct("<BH")
_TIMER = struct.Struct("<QB")
_ALARM_FORM = struct.Struct("<BQ")


def unix_millis() -> int:
    return time.time_ns() // 1_000_000


class Entity:
    """The object of one key. It is made with no arguments, at the key's first message.

    Its `handle` and `on_timer` run one at a time, while those of other keys run beside them.
    """

    key: bytes
    """Set before `__init__` runs."""
    idle_seconds: ClassVar[float | None] = None
    """If set, the entity is dropped once it has had no call and no timer for that long."""
    _ringway: "Context"

    async def handle(self, message: Message) -> Data | None:
        """Returns the reply. If it raises, the caller gets `HandlerFailed`."""
        raise NotImplementedError

    async def on_timer(self, name: str) -> None:
        """Runs when a timer is due."""

    def save(self) -> Data:
        """The state, up to 1 MiB. Called before the key moves, or with a store after each call."""
        return b""

    def restore(self, state: bytes) -> None:
        """Takes what `save` returned, on a new object and before its first call."""

    def set_timer(self, name: str, seconds: float) -> None:
        """Has `on_timer(name)` run once after that long, wherever the key is by then."""
        timers = self._ringway.timers
        if len(name.encode()) > _NAME_BYTES_MAX:
            raise ValueError(f"a timer's name has at most {_NAME_BYTES_MAX} bytes")
        if name not in timers and len(timers) >= _TIMERS_MAX:
            raise ValueError(f"an entity has at most {_TIMERS_MAX} timers")
        timers[name] = min(unix_millis() + max(round(seconds * 1000), 0), 2**63)

    def cancel_timer(self, name: str) -> None:
        self._ringway.timers.pop(name, None)

    def end(self) -> None:
        """Drops the entity and its timers after this call. The next message makes a new one."""
        self._ringway.has_ended = True

    async def request(
        self, key: Data, payload: Data = b"", *, timeout: float | None = None
    ) -> Reply:
        """Calls another key. Raises `CallCycle` if that is waiting for this one."""
        return await self._ringway.cycles.request(to_bytes(key), to_bytes(payload), timeout)

    async def send(self, key: Data, payload: Data = b"") -> None:
        """Sends a one-way message to any key, its own too."""
        await self._ringway.client.send(key, payload)

    async def broadcast(self, key: Data, payload: Data = b"") -> None:
        """Gives a message to every node's `on_broadcast`."""
        await self._ringway.client.broadcast(key, payload)

    async def push(self, callers: Iterable[bytes], payload: Data) -> set[bytes]:
        """Pushes to each `message.caller`, under this key. Returns those that no longer listen."""
        client, gone = self._ringway.client, set()

        async def push_to(caller: bytes) -> None:
            try:
                await client.push(caller, self._ringway.key, payload)
            except RingwayError as error:
                if isinstance(error, ValueError):
                    raise
                if isinstance(error, NoListener):
                    gone.add(caller)

        await asyncio.gather(*map(push_to, callers))
        return gone


@dataclass(slots=True)
class Context:
    """The part of an entity that is ours, and out of the way of the user's attributes."""

    key: bytes
    client: AsyncClient
    cycles: Cycles
    timers: dict[str, int] = field(default_factory=dict)
    has_ended: bool = False


def check_kind(kind: object) -> None:
    """Refuses a class whose mistake would show only at a call, or as lost state after a move."""
    if not (isinstance(kind, type) and issubclass(kind, Entity)):
        raise TypeError(f"a kind of entity is a subclass of `Entity`, not {kind!r}")
    if (kind.save is Entity.save) != (kind.restore is Entity.restore):
        raise TypeError(f"`{kind.__name__}` must define both `save` and `restore`, or neither")
    for name in ("handle", "on_timer", "save", "restore"):
        method, is_awaited = getattr(kind, name), name in ("handle", "on_timer")
        if any(map(inspect.iscoroutinefunction, (method, inspect.unwrap(method)))) != is_awaited:
            form = "`async def`" if is_awaited else "a plain `def`"
            raise TypeError(f"`{kind.__name__}.{name}` must be {form}")


def make(kind: type[Entity], context: Context, envelope: bytes | None) -> Entity:
    """A new entity, with the state and the timers of `envelope` if there is one."""
    entity = kind.__new__(kind)
    entity.key, entity._ringway = context.key, context
    entity.__init__()  # type: ignore[misc]
    if envelope is not None:
        timers, state = unwrap(envelope)
        entity.restore(state)
        context.timers = timers
    return entity


def wrap(entity: Entity) -> bytes:
    """An entity's timers and state, in the form that Rust's entities have too."""
    timers = entity._ringway.timers
    parts = [_HEAD.pack(_WHOLE, len(timers))]
    for name, due in timers.items():
        parts += [_TIMER.pack(due, len(text := name.encode())), text]
    return b"".join([*parts, to_bytes(entity.save())])


def unwrap(envelope: bytes) -> tuple[dict[str, int], bytes]:
    form, count = _HEAD.unpack_from(envelope)
    if form != _WHOLE:
        raise ValueError(f"an entity's state has form {form}, which this server cannot take")
    timers, at = {}, _HEAD.size
    for _ in range(count):
        due, size = _TIMER.unpack_from(envelope, at)
        at += _TIMER.size + size
        timers[envelope[at - size : at].decode()] = due
    return timers, envelope[at:]


def wrap_alarm(due: int) -> bytes:
    """All that a stored entity hands over: when its new owner must load it."""
    return _ALARM_FORM.pack(_ALARM, due)


def unwrap_alarm(envelope: bytes) -> int | None:
    return _ALARM_FORM.unpack(envelope)[1] if envelope[:1] == bytes([_ALARM]) else None
