"""Pushes that have not been read."""

from collections import deque

from ._errors import PushesMissed
from ._values import Push

_PUSHES_MAX = 4096
_BYTES_MAX = 64 << 20


class Inbox:
    """Drops its oldest pushes when it is full. It is true while `take` has something."""

    def __init__(self) -> None:
        self._pushes: deque[Push] = deque()
        self._bytes = 0
        self._missed = 0
        self.is_closed = False

    def __bool__(self) -> bool:
        return bool(self._pushes) or self.is_closed

    def add(self, key: bytes, payload: bytes) -> None:
        self._pushes.append(Push(key, payload))
        self._bytes += len(payload)
        while len(self._pushes) > _PUSHES_MAX or self._bytes > _BYTES_MAX:
            self._pop()
            self._missed += 1

    def take(self) -> Push | None:
        """The oldest push, if there is one. Where some were dropped, it first raises once."""
        missed, self._missed = self._missed, 0
        if missed:
            raise PushesMissed(f"{missed} pushes were dropped, since too many were unread")
        return self._pop() if self._pushes else None

    def _pop(self) -> Push:
        push = self._pushes.popleft()
        self._bytes -= len(push.payload)
        return push
