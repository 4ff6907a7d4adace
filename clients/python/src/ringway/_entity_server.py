"""The server that gives each key an object."""

import asyncio
import dataclasses
import itertools
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any

from . import _cycles
from ._async_client import AsyncClient
from ._async_server import AsyncServer
from ._attachment import Answer, Attachment
from ._cells import Cells, Kinds, TurnFailed
from ._entity import Context, Entity, unix_millis
from ._errors import CallCycle, Failure, HandlerTaken, MailboxFull, StoreUnavailable
from ._frames import Delivery
from ._store import Store
from ._target import DEFAULT_ADDRESS, DEFAULT_TIMEOUT_SECONDS, Cipher, KeyFile
from ._values import Message, to_bytes

_MAILBOX_MAX = 1024
_TIMER_TURNS_MAX = 1024
# Most calls that queue behind a waiting entity are in no cycle, and have started by then.
_PROBE_DELAY_SECONDS = 0.005
# How soon a timer is tried again while its key is not leased.
_UNLEASED_MILLIS = 50

_log = logging.getLogger("ringway")


class EntityServer(AsyncServer):
    """Handles one node's messages with an `Entity` for each key, which moves with the key.

    `kinds` is a class, or a dictionary of them by what keys have before their first colon. In that,
    `None` stands for all other keys. With `store`, an entity is loaded before its first call and
    saved before each reply. New keys are refused while there are `entities_max` entities.
    Broadcasts go to `on_broadcast`. The other arguments are those of `Server`.
    """

    # About 8,000 calls. Those that wait for other entities must leave room for what they wait for.
    _WINDOW_BYTES = 8 << 20

    def __init__(
        self,
        kinds: Kinds,
        address: str = DEFAULT_ADDRESS,
        *,
        store: Store | None = None,
        entities_max: int = 2_000_000,
        on_broadcast: Callable[[Message], Awaitable[object]] | None = None,
        key_file: KeyFile = None,
        cluster_id: str | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        cipher: Cipher = "aegis",
    ) -> None:
        options: dict[str, Any] = {"key_file": key_file, "cluster_id": cluster_id}
        options |= {"timeout": timeout, "cipher": cipher}
        self._client = AsyncClient(address, **options)
        self._cycles = _cycles.Cycles(self._client, self._queued_payloads)
        self._cells = Cells(
            kinds, store, entities_max, self._new_context, self._set_due, self._is_busy
        )
        super().__init__(self._handle, address, state=self._cells, **options)
        # An entity with no `save` of its own would lose its attributes in each move.
        classes = kinds.values() if isinstance(kinds, Mapping) else [kinds]
        self._is_movable = all(kind.save is not Entity.save for kind in classes)
        self._store, self._on_broadcast = store, on_broadcast
        self._due: dict[bytes, None] = {}
        self._just_fired: set[bytes] = set()
        self._noted: deque[tuple[Delivery, bool]] = deque()
        self._probes: set[asyncio.Task[None]] = set()
        self._has_served = False

    @property
    def entity_count(self) -> int:
        return len(self._cells)

    async def run(self) -> None:
        """Serves until `stop`, SIGTERM, Ctrl-C or a successor, and hands the entities over.

        It raises `HandlerTaken` only if the node never took it as its handler.
        """
        try:
            async with self._client:
                await super().run()
        except HandlerTaken:
            if not self._has_served:
                raise
            _log.info("another application has taken over")
        finally:
            for probe in self._probes:
                probe.cancel()
            for key in self._cells:
                del self._cells[key]
            if self._store is not None:
                await self._store.close()

    def _new_context(self, key: bytes) -> Context:
        return Context(key, self._client, self._cycles)

    def _is_busy(self, key: bytes) -> bool:
        return key in self._tasks

    def _set_due(self, key: bytes) -> None:
        self._due[key] = None
        self._wake.set()

    def _queued_payloads(self, key: bytes) -> list[bytes]:
        calls = self._attachment.queued(key) if self._attachment else []
        return [call.message.payload for call in calls]

    def _screen(self, call: Delivery, queued: int) -> bool:
        payload = call.message.payload
        is_queued = queued < _MAILBOX_MAX and not payload.startswith(_cycles.PROBE)
        if not is_queued or payload.startswith(_cycles.CALL):
            self._noted.append((call, is_queued))
        return is_queued

    def _start_calls(self, attachment: Attachment) -> None:
        self._has_served = attachment.was_attached
        while self._noted:
            call, is_queued = self._noted.popleft()
            if is_queued:
                if self._cycles.is_waiting(call.message.key):
                    self._start_probe(self._end_if_cyclic(attachment, call))
            elif call.message.payload.startswith(_cycles.PROBE):
                self._start_probe(self._answer_probe(attachment, call))
            else:
                attachment.answer(call, MailboxFull)
        # Timers and messages alternate, so that neither can starve the other.
        due = list(itertools.islice(self._due, max(_TIMER_TURNS_MAX - len(self._just_fired), 0)))
        self._start_timers(attachment, [key for key in due if key not in self._just_fired])
        super()._start_calls(attachment)
        self._start_timers(attachment, [key for key in due if key in self._due])
        self._just_fired = {key for key in self._just_fired if key in self._tasks}

    def _start_probe(self, probing: Coroutine[Any, Any, None]) -> None:
        self._probes.add(task := asyncio.create_task(probing))
        task.add_done_callback(self._probes.remove)
        task.add_done_callback(lambda _: self._wake.set())

    async def _answer_probe(self, attachment: Attachment, call: Delivery) -> None:
        path = call.message.payload.removeprefix(_cycles.PROBE)
        is_cycle = await self._cycles.leads_back(call.message.key, path)
        attachment.answer(call, _cycles.CYCLE if is_cycle else b"")

    async def _end_if_cyclic(self, attachment: Attachment, call: Delivery) -> None:
        await asyncio.sleep(_PROBE_DELAY_SECONDS)
        key, path = call.message.key, _cycles.call_id(call.message.payload)
        if await self._cycles.leads_back(key, path or b"") and attachment.withdraw(call):
            attachment.answer(call, CallCycle)

    def _start_timers(self, attachment: Attachment, keys: list[bytes]) -> None:
        for key in keys:
            if key not in self._tasks:
                del self._due[key]
                self._just_fired.add(key)
                self._spawn(key, self._fire(attachment, key))

    async def _fire(self, attachment: Attachment, key: bytes) -> None:
        if (cell := self._cells.get(key)) is None:
            return
        if (epoch := attachment.claim(key)) is None:
            return self._cells.arm(key, cell, unix_millis() + _UNLEASED_MILLIS)
        try:
            with self._cycles.turn(key, b""):
                await self._cells.run(key, epoch, _fire_first)
        except TurnFailed:
            pass
        except Exception:
            _log.exception("a timer failed on key %r", key)
        finally:
            attachment.release(key)

    async def _handle(self, message: Message) -> Answer:
        if message.is_broadcast:
            if self._on_broadcast:
                await self._on_broadcast(message)
            return None
        self._just_fired.discard(message.key)
        theirs = _cycles.for_user(message)
        if theirs.is_state_lost and self._store is not None:
            theirs = dataclasses.replace(theirs, is_state_lost=False)

        async def call(entity: Entity) -> Answer:
            # A reply that cannot be sent must fail the turn before anything is saved.
            answer = await entity.handle(theirs)
            return to_bytes(answer) if message.is_request and answer is not None else None

        with self._cycles.turn(message.key, message.payload):
            return await self._cells.run(message.key, message.epoch, call)

    def _fail(self, attachment: Attachment, call: Delivery, error: Exception) -> Failure | None:
        if isinstance(error, TurnFailed):
            if error.failure is StoreUnavailable:
                # Each of them would wait for the store in its turn.
                for queued in filter(attachment.withdraw, attachment.queued(call.message.key)):
                    attachment.answer(queued, StoreUnavailable)
            return error.failure
        super()._fail(attachment, call, error)
        return CallCycle if isinstance(error, CallCycle) else None


async def _fire_first(entity: Entity) -> None:
    timers = entity._ringway.timers
    name = min(timers, key=timers.__getitem__, default=None)
    if name is not None and timers[name] <= unix_millis():
        del timers[name]
        await entity.on_timer(name)
