"""A server's entities: making, storing, handing over and waking them."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from . import _entity
from ._entity import Context, Entity, unix_millis
from ._errors import Failure, NoEpochs, SaveFailed, StoreUnavailable, TooManyEntities, UnknownKind
from ._keeper import STATE_BYTES_MAX
from ._state import KeyMap
from ._store import Store
from ._values import Data

_STORE_SECONDS = 2.0
_STORED_IDLE_SECONDS = 300.0
_RETRY_MILLIS = 1000

_log = logging.getLogger("ringway")

T = TypeVar("T")
Kinds = type[Entity] | Mapping[str | None, type[Entity]]


class TurnFailed(Exception):
    """The server's own reason to fail a call, unlike an error that the user's code let out."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


@dataclass(slots=True, eq=False)
class Cell:
    """All that is held for one key. Times are in Unix milliseconds."""

    entity: Entity | None = None
    """With a store, `None` until it is loaded."""
    row: tuple[int, int, bytes | None] | None = None
    """The epoch, the version and the state that the store has."""
    arrived: bytes | None = None
    """State from a server without a store, until the store has it."""
    alarm: int | None = None
    """When to load an entity that has timers."""
    used: int = 0
    handle: asyncio.TimerHandle | None = None
    handle_at: float = math.inf

    def first_timer(self) -> int | None:
        if self.entity is None:
            return self.alarm
        return min(self.entity._ringway.timers.values(), default=None)


class Cells(KeyMap[Cell]):
    """`on_due` is told of each key whose timer is due. `is_busy` says whether a key's turn runs."""

    def __init__(
        self,
        kinds: Kinds,
        store: Store | None,
        limit: int,
        new_context: Callable[[bytes], Context],
        on_due: Callable[[bytes], None],
        is_busy: Callable[[bytes], bool],
    ) -> None:
        super().__init__()
        named: Mapping[str | None, type[Entity]]
        named = kinds if isinstance(kinds, Mapping) else {None: kinds}
        for name, kind in named.items():
            _entity.check_kind(kind)
            if name is not None and ":" in name:
                raise ValueError(f"a kind's name ends before a key's first colon, unlike {name!r}")
        self._kinds = {None if name is None else name.encode(): named[name] for name in named}
        self._store, self._limit = store, limit
        self._new_context, self._on_due, self._is_busy = new_context, on_due, is_busy

    def __delitem__(self, key: Data) -> None:
        if handle := self[key].handle:
            handle.cancel()
        super().__delitem__(key)

    def take(self, key: bytes, data: bytes) -> None:
        cell, alarm = Cell(used=unix_millis()), _entity.unwrap_alarm(data)
        if self._store is None:
            cell.entity = self._make(key, data)
        elif alarm is None:
            cell.arrived, cell.alarm = data, min(_entity.unwrap(data)[0].values(), default=None)
        else:
            cell.alarm = alarm
        self[key] = cell
        self.arm(key, cell)

    def give(self, key: bytes) -> bytes | None:
        cell = self[key]
        if self._store is None:
            return None if cell.entity is None else _entity.wrap(cell.entity)
        due = cell.first_timer()
        return cell.arrived or (None if due is None else _entity.wrap_alarm(due))

    async def run(self, key: bytes, epoch: int, work: Callable[[Entity], Awaitable[T]]) -> T:
        """One turn of a key, with the load before it and the save after it."""
        if self._store is not None and not epoch:
            raise TurnFailed(NoEpochs)
        if (cell := self.get(key)) is None:
            self._kind(key)
            if len(self) >= self._limit:
                raise TurnFailed(TooManyEntities)
            cell = self[key] = Cell()
        try:
            if self._store is not None:
                return await self._run_stored(self._store, key, epoch, cell, work)
            if cell.entity is None:
                cell.entity = self._make(key, None)
            return await work(cell.entity)
        finally:
            self._rest(key, cell)

    async def _run_stored(
        self,
        store: Store,
        key: bytes,
        epoch: int,
        cell: Cell,
        work: Callable[[Entity], Awaitable[T]],
    ) -> T:
        alarm = cell.first_timer()
        try:
            if cell.entity is None or cell.row is None or cell.row[0] != epoch:
                version, state = await self._ask(key, store.load(key, epoch), StoreUnavailable)
                cell.entity, cell.row = (
                    self._make(key, state or cell.arrived),
                    (epoch, version, state),
                )
                alarm = cell.first_timer()
            result = await work(cell.entity)
            _, version, before = cell.row
            state = None if cell.entity._ringway.has_ended else _entity.wrap(cell.entity)
            if state and len(state) > STATE_BYTES_MAX:
                _log.error("the state of key %r has %d bytes, over 1 MiB", key, len(state))
                raise TurnFailed(SaveFailed)
            if state != before:
                await self._ask(key, store.save(key, epoch, version, state), SaveFailed)
                cell.row = epoch, version + 1, state
            cell.arrived = None
            return result
        except BaseException:
            # The row may have the timers from before the turn, or those from after it.
            dues = [due for due in (alarm, cell.first_timer()) if due is not None]
            cell.alarm = max(min(dues), unix_millis() + _RETRY_MILLIS) if dues else None
            cell.entity = cell.row = None
            raise

    async def _ask(self, key: bytes, asking: Awaitable[T | None], failure: Failure) -> T:
        try:
            async with asyncio.timeout(_STORE_SECONDS):
                answer = await asking
        except Exception as error:
            _log.warning("the store failed for key %r: %r", key, error)
            raise TurnFailed(failure) from error
        if not answer:
            _log.warning("the store has fenced key %r, which has a newer owner", key)
            raise TurnFailed(failure)
        return answer

    def _kind(self, key: bytes) -> type[Entity]:
        name, colon, _ = key.partition(b":")
        if (kind := self._kinds.get(name if colon else None) or self._kinds.get(None)) is None:
            raise TurnFailed(UnknownKind)
        return kind

    def _make(self, key: bytes, envelope: bytes | None) -> Entity:
        return _entity.make(self._kind(key), self._new_context(key), envelope)

    def _rest(self, key: bytes, cell: Cell) -> None:
        # The node may have reset the state meanwhile.
        if self.get(key) is not cell:
            return
        is_empty = cell.entity is None and cell.arrived is None and cell.alarm is None
        if is_empty or (cell.entity is not None and cell.entity._ringway.has_ended):
            del self[key]
        else:
            cell.used = unix_millis()
            self.arm(key, cell)

    def arm(self, key: bytes, cell: Cell, not_before: float = 0) -> None:
        """Sees to it that the cell wakes for its first timer, or to expire."""
        timer = cell.first_timer()
        due, now = max(self._expiry(cell) if timer is None else timer, not_before), unix_millis()
        if timer is not None and due <= now:
            self._on_due(key)
        elif due < cell.handle_at:
            # A handle that is early is left alone, which costs less than moving it at each turn.
            if cell.handle:
                cell.handle.cancel()
            loop, cell.handle_at = asyncio.get_running_loop(), due
            cell.handle = loop.call_later((due - now) / 1000, self._wake, key, cell)

    def _expiry(self, cell: Cell) -> float:
        if cell.entity is None:
            return math.inf
        if (seconds := cell.entity.idle_seconds) is None:
            seconds = math.inf if self._store is None else _STORED_IDLE_SECONDS
        return cell.used + seconds * 1000

    def _wake(self, key: bytes, cell: Cell) -> None:
        cell.handle, cell.handle_at = None, math.inf
        if cell.first_timer() is not None or self._expiry(cell) > unix_millis():
            self.arm(key, cell)
        elif self._is_busy(key):
            self.arm(key, cell, unix_millis() + _RETRY_MILLIS)
        else:
            del self[key]
