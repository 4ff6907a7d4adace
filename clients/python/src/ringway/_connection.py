"""The Rust client with its socket, as one process has it."""

import select
import time
from collections.abc import Callable
from typing import Any

from . import _core
from ._errors import Unreachable
from ._inbox import Inbox
from ._process import this_process
from ._target import Target
from ._values import Info, Statistics

# The system's limit is about 24 days.
_WAIT_MAX_SECONDS = 3600.0


class Connection:
    """It has no lock. Making one looks names up, which may block."""

    def __init__(self, target: Target) -> None:
        self._pushes: list[tuple[bytes, bytes]] = []
        self.notices: list[tuple[int, int, int, bytes]] = []
        self.inbox = Inbox()
        self.process = this_process()
        self.link = _core.Link(
            target.addresses,
            target.with_keys().keys,
            None if target.cluster_id is None else int(target.cluster_id, 16),
            target.cipher == "aes-gcm",
            target.through_home,
            self._pushes,
            self.notices,
        )
        self.descriptor = self.link.fileno()
        self.is_closed = False

    @property
    def info(self) -> Info:
        """Only after a node has answered."""
        if (home := self.link.home()) is None:
            raise Unreachable()
        name, cluster, shards, session, datagram_bytes = home
        limits = _core.KEY_BYTES_MAX, _core.PAYLOAD_BYTES_MAX, datagram_bytes
        return Info(name, f"{cluster:016x}" if cluster else None, shards, session, *limits)

    @property
    def statistics(self) -> Statistics:
        return Statistics(*self.link.statistics())

    def read(self) -> None:
        self.link.read()
        if self._pushes:
            for push in self._pushes:
                self.inbox.add(*push)
            self._pushes.clear()

    def wait(self, seconds: float) -> None:
        """Waits for input or a nudge, while other threads and greenlets run."""
        seconds = max(min(seconds, _WAIT_MAX_SECONDS), 0)
        # eventlet removes `poll`. Its `select` takes any descriptor, unlike the system's.
        if hasattr(select, "poll"):
            poller = select.poll()
            poller.register(self.descriptor, select.POLLIN)
            poller.poll(seconds * 1000)
        else:
            select.select([self.descriptor], [], [], seconds)

    def greet(self, seconds: float) -> None:
        """Waits until a node has answered."""
        ended: list[Any] = []
        self.link.greet(seconds, ended)
        while not ended:
            self.read()
            left = self.link.flush()
            if not ended:
                self.wait(left)
        if ended[0]:
            raise ended[0]

    def drain(self, seconds: float, has_more: Callable[[], bool]) -> None:
        """Reads and sends while there is more to see through, at most that long."""
        deadline = time.monotonic() + seconds
        while True:
            self.read()
            left = min(self.link.flush(), deadline - time.monotonic())
            if left < 0 or not has_more():
                return
            self.wait(left)

    def close(self) -> None:
        self.is_closed = self.inbox.is_closed = True
        self.link.close()
