"""Signals that would end a process with its state."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def stopping_first(stop: Callable[[], object]) -> Iterator[None]:
    """Makes the first SIGTERM or Ctrl-C call `stop`, where the program has not set a handler.

    A Ctrl-C is raised afterwards. A second signal has its usual effect at once.
    """
    defaults: dict[int, Any] = {
        signal.SIGTERM: signal.SIG_DFL,
        signal.SIGINT: signal.default_int_handler,
    }
    caught = []

    def catch(number: int, _: object) -> None:
        caught.append(number)
        put_back()
        stop()

    def put_back() -> None:
        for number, default in defaults.items():
            if signal.getsignal(number) is catch:
                signal.signal(number, default)

    # Only the main thread may.
    with contextlib.suppress(ValueError):
        for number, default in defaults.items():
            if signal.getsignal(number) == default:
                signal.signal(number, catch)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            put_back()
    if signal.SIGINT in caught:
        raise KeyboardInterrupt
