"""The system's own threads and locks, even where gevent or eventlet has replaced Python's.

A greenlet would stand still whenever a handler computes, or blocks in a driver written in C.
"""

import _thread
import sys
from collections.abc import Callable
from typing import Any, cast


def _original(name: str) -> Any:
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    if gevent and gevent.is_object_patched("_thread", name):
        return gevent.get_original("_thread", name)
    return getattr(eventlet.original("_thread") if eventlet else _thread, name)


def new_lock() -> _thread.LockType:
    """Whoever holds it must not yield to another greenlet."""
    return cast(_thread.LockType, _original("allocate_lock")())


def start(work: Callable[[], object]) -> None:
    _original("start_new_thread")(work, ())


def sleep(seconds: float) -> None:
    never = new_lock()
    never.acquire()
    never.acquire(timeout=seconds)


def repeat(work: Callable[[], object], seconds: float) -> Callable[[], None]:
    """Calls `work` at that interval on a new thread. Returns what ends the thread."""
    running = new_lock()
    running.acquire()

    def run() -> None:
        while not running.acquire(timeout=seconds):
            work()

    start(run)
    return running.release
