"""State that moves with its keys."""

import abc
from collections.abc import Callable, Iterator, MutableMapping
from typing import TypeVar

from ._core import spread
from ._values import Data, to_bytes

V = TypeVar("V")

# A segment holds the keys whose `spread` starts with its 12 bits. A shard's keys are a run of them.
_SEGMENT_SHIFT = 20
_PAGE_KEYS = 512


class KeyMap(MutableMapping[bytes, V]):
    """Values by message key, which a node can list shard by shard, and move."""

    def __init__(self) -> None:
        # One dictionary could not be listed a page at a time while it changes.
        self._segments: list[dict[bytes, V]] = [{} for _ in range(1 << 32 >> _SEGMENT_SHIFT)]
        self._count = 0

    @abc.abstractmethod
    def give(self, key: bytes) -> bytes | None:
        """What the key's next owner needs, if anything."""

    @abc.abstractmethod
    def take(self, key: bytes, data: bytes) -> None:
        """Makes the key's value from what its last owner gave."""

    def _segment(self, key: bytes) -> dict[bytes, V]:
        return self._segments[spread(key) >> _SEGMENT_SHIFT]

    def __getitem__(self, key: Data) -> V:
        return self._segment(key := to_bytes(key))[key]

    def __contains__(self, key: object) -> bool:
        return isinstance(key, bytes | str) and (key := to_bytes(key)) in self._segment(key)

    def __setitem__(self, key: Data, value: V) -> None:
        segment = self._segment(key := to_bytes(key))
        self._count += key not in segment
        segment[key] = value

    def __delitem__(self, key: Data) -> None:
        del self._segment(key := to_bytes(key))[key]
        self._count -= 1

    def __iter__(self) -> Iterator[bytes]:
        for segment in self._segments:
            yield from list(segment)

    def __len__(self) -> int:
        return self._count

    def page(self, shard: int, shards: int, cursor: int) -> tuple[list[bytes], int]:
        """Some of a shard's keys, and the next cursor. The first and the last cursor are 0."""
        spreads = range(-(-(shard << 32) // shards), -(-(shard + 1 << 32) // shards))
        first, last = spreads[0] >> _SEGMENT_SHIFT, spreads[-1] >> _SEGMENT_SHIFT
        keys: list[bytes] = []
        for index in range(max(cursor, first), last + 1):
            if len(keys) >= _PAGE_KEYS:
                return keys, index
            segment = self._segments[index]
            is_shared = index in (first, last)
            keys += (key for key in segment if spread(key) in spreads) if is_shared else segment
        return keys, 0


class State(KeyMap[V]):
    """A dictionary by message key. Given to a server, its items follow their keys to new owners.

    `save` turns a value into bytes or text, at most 1 MiB, and `restore` turns those bytes back.
    Use it only on the server's thread, and in a handler change only the message's own key.
    """

    def __init__(self, save: Callable[[V], Data], restore: Callable[[bytes], V]) -> None:
        super().__init__()
        self._save, self._restore = save, restore

    def give(self, key: bytes) -> bytes:
        return to_bytes(self._save(self[key]))

    def take(self, key: bytes, data: bytes) -> None:
        self[key] = self._restore(data)
