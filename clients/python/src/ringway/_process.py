"""Tells a forked child from its ancestors, whose nonces it must not repeat."""

import os

_forks: list[None] = []
os.register_at_fork(after_in_child=lambda: _forks.append(None))


def this_process() -> tuple[int, int]:
    """A process ID can be a dead ancestor's, and a fork from C runs no hook, so both are used."""
    return os.getpid(), len(_forks)
