"""Tells a forked child from its ancestors, whose nonces it must not repeat. Also ends a process."""

import atexit
import os
import weakref
from typing import Protocol

_forks: list[None] = []
os.register_at_fork(after_in_child=lambda: _forks.append(None))


def this_process() -> tuple[int, int]:
    """A process ID can be a dead ancestor's, and a fork from C runs no hook, so both are used."""
    return os.getpid(), len(_forks)


class _Sender(Protocol):
    def finish(self) -> None: ...


senders: "weakref.WeakSet[_Sender]" = weakref.WeakSet()
"""Their one-way messages are seen through at exit, though they were never closed."""


@atexit.register
def _finish_senders() -> None:
    for sender in list(senders):
        sender.finish()
