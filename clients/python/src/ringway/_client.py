"""The blocking client."""

import itertools
import select
import threading
import time
from collections.abc import Callable
from typing import Self

from . import _frames
from ._connection import (
    DEFAULT_ADDRESS,
    DEFAULT_TIMEOUT_SECONDS,
    HELLO_INTERVAL_SECONDS,
    Connection,
    KeyFile,
    Target,
)
from ._errors import NodeRestarted, RingwayError, Timeout
from ._frames import Info, Outcome, Reply
from ._process import this_process


def wait_readable(connection: Connection, seconds: float) -> None:
    poller = select.poll()
    poller.register(connection.socket, select.POLLIN)
    poller.poll(max(seconds, 0) * 1000)


def connect(target: Target, timeout: float) -> Connection:
    """A connection whose node has answered."""
    connection = Connection(target)
    try:
        deadline = time.monotonic() + timeout
        connection.greet()
        while not connection.is_open():
            if connection.refusal() or time.monotonic() >= deadline:
                raise connection.unreachable()
            wait_readable(connection, min(HELLO_INTERVAL_SECONDS, deadline - time.monotonic()))
            list(connection.receive())
    except BaseException:
        connection.socket.close()
        raise
    return connection


class Client:
    """Sends messages into a cluster through one node. Threads and forked children may share it.

    `address` is the node's `--client`. `key_file` seals the traffic, which any address but
    loopback needs. With `cluster_id`, a node of another cluster handles nothing. `timeout` is in
    seconds, for connecting and for each request.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        key_file: KeyFile = None,
        cluster_id: str | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        self._target = Target.parse(address, key_file, cluster_id)
        self._timeout = timeout
        self._closed = False
        self._shared = {this_process(): _Shared(connect(self._target, timeout))}

    def _mine(self) -> "_Shared":
        if self._closed:
            raise RuntimeError("the client is closed")
        # A child that kept its parent's socket would take its replies, and repeat its nonces.
        if this_process() not in self._shared:
            self._shared.setdefault(this_process(), _Shared(connect(self._target, self._timeout)))
        return self._shared[this_process()]

    @property
    def info(self) -> Info:
        """The node's name, cluster and limits."""
        return self._mine().connection.info

    def send(self, key: bytes | str, payload: bytes | str = b"") -> None:
        """Sends a message that gets no reply. It is delivered at most once."""
        self._mine().send(key, payload)

    def request(
        self,
        key: bytes | str,
        payload: bytes | str = b"",
        *,
        timeout: float | None = None,
        name_owner: bool = False,
    ) -> Reply:
        """Returns the reply of the key's owner, or raises a `RingwayError`. It never resends."""
        seconds = self._timeout if timeout is None else timeout
        return self._mine().request(key, payload, name_owner, time.monotonic() + seconds)

    def close(self) -> None:
        self._closed = True
        for shared in self._shared.values():
            shared.connection.socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Shared:
    """One process's connection. Whichever thread is waiting reads for all."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._changed = threading.Condition(threading.Lock())
        self._has_reader = False
        self._ids = itertools.count(1)
        self._results: dict[int, Reply | RingwayError | None] = {}

    def send(self, key: bytes | str, payload: bytes | str) -> None:
        with self._changed:
            shard, key, payload = self.connection.message(key, payload)
            self._transmit(shard, _frames.send(key, payload))

    def request(
        self, key: bytes | str, payload: bytes | str, named: bool, deadline: float
    ) -> Reply:
        with self._changed:
            shard, key, payload = self.connection.message(key, payload)
            request_id = next(self._ids)
            self._transmit(shard, _frames.request(request_id, key, payload, named))
            self._results[request_id] = None
            try:
                self._wait(lambda: self._results[request_id] is not None, deadline)
            finally:
                result = self._results.pop(request_id)
            if isinstance(result, Reply):
                return result
            raise result or Timeout(*filter(None, [self.connection.refusal()]))

    def _transmit(self, shard: int, frame: bytes) -> None:
        # A client that only sends must still learn that its node has restarted.
        if not self._has_reader:
            self._read()
        self.connection.queue(shard, frame)
        self.connection.flush()

    def _wait(self, done: Callable[[], bool], deadline: float) -> None:
        while not done() and (left := deadline - time.monotonic()) > 0:
            if self._has_reader:
                self._changed.wait(min(left, threading.TIMEOUT_MAX))
                continue
            self._has_reader = True
            self._changed.release()
            try:
                wait_readable(self.connection, min(left, HELLO_INTERVAL_SECONDS))
            finally:
                self._changed.acquire()
                self._has_reader = False
                self._changed.notify_all()
            self._read()

    def _read(self) -> None:
        node = self.connection.node()
        for notice in self.connection.receive():
            if isinstance(notice, Outcome) and notice.id in self._results:
                self._results[notice.id] = notice.result
        if self.connection.node() != node:
            for request_id, result in self._results.items():
                self._results[request_id] = result or NodeRestarted()
        self._changed.notify_all()
