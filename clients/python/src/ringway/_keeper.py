"""Does to a server's state what its node asks."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from . import _frames
from ._core import PAYLOAD_BYTES_MAX
from ._frames import Chore, Delivery, Frame, Given, Verb
from ._state import KeyMap

STATE_BYTES_MAX = PAYLOAD_BYTES_MAX

_log = logging.getLogger("ringway")


class Keeper:
    """Runs the user's `save` and `restore`, so it belongs to the server's thread."""

    def __init__(self, state: KeyMap[Any]) -> None:
        self._state = state
        # By shard, the keys whose state could not be restored, until their handler has been told.
        self._spoiled: defaultdict[int, set[bytes]] = defaultdict(set)

    def do(self, chore: Chore, shards: int, busy: Iterable[bytes]) -> Frame | None:
        """Returns the answer, if one is due. `busy` keys have calls that may yet make state."""
        spoiled, key = self._spoiled[chore.shard], chore.key
        if key is None:
            if chore.verb is Verb.RESET:
                self._reset(chore.shard, shards)
                return None
            cursor = int.from_bytes(chore.data, "little")
            page, following = self._state.page(chore.shard, shards, cursor)
            return _frames.keys(chore.tag, following, page if cursor else [*page, *busy, *spoiled])
        answer = None
        if chore.verb is Verb.GIVE:
            given, data = (Given.FAILED, b"") if key in spoiled else self._save(key)
            answer = _frames.state(chore.tag, key, given, data)
        spoiled.discard(key)
        self._state.pop(key, None)
        if chore.verb is Verb.RESTORE:
            try:
                self._state.take(key, chore.data)
            except Exception:
                _log.exception("the state of key %r cannot be restored, and is lost", key)
                spoiled.add(key)
                answer = _frames.unusable(key)
        return answer

    def admit(self, call: Delivery) -> None:
        """Tells a call that is about to start whether its key's state was lost."""
        message, spoiled = call.message, self._spoiled[call.shard]
        if message.is_broadcast:
            return
        if message.key in spoiled:
            spoiled.remove(message.key)
            call.message = dataclasses.replace(message, is_state_lost=True)
        elif message.is_state_lost and message.key in self._state:
            call.message = dataclasses.replace(message, is_state_lost=False)

    def _save(self, key: bytes) -> tuple[Given, bytes]:
        try:
            data = self._state.give(key) if key in self._state else None
        except Exception:
            _log.exception("the state of key %r cannot be saved, and is lost", key)
            return Given.FAILED, b""
        if data is None:
            return Given.NOTHING, b""
        if len(data) > STATE_BYTES_MAX:
            _log.error("the state of key %r has %d bytes, over 1 MiB, and is lost", key, len(data))
            return Given.TOO_LARGE, b""
        return Given.STATE, data

    def _reset(self, shard: int, shards: int) -> None:
        self._spoiled[shard].clear()
        cursor = None
        while cursor != 0:
            page, cursor = self._state.page(shard, shards, cursor or 0)
            for key in page:
                del self._state[key]
