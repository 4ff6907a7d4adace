"""The blocking client."""

import threading
import time
from typing import Self

from ._connection import DEFAULT_TIMEOUT_SECONDS, HELLO_INTERVAL_SECONDS, Connection
from ._errors import NodeRestarted, RingwayError, Timeout
from ._frames import Info, Outcome, Reply
from ._process import this_process
from ._target import DEFAULT_ADDRESS, KeyFile, Target


def connect(target: Target, timeout: float) -> Connection:
    """A connection whose node has answered."""
    connection = Connection(target.resolve())
    try:
        deadline = time.monotonic() + timeout
        while left := connection.handshake(deadline):
            connection.socket.wait(left)
            list(connection.receive())
    except BaseException:
        connection.close()
        raise
    return connection


class Client:
    """Sends messages into a cluster through one node.

    Threads, greenlets and forked children may share it.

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
        connection = connect(Target.parse(address, key_file, cluster_id), timeout)
        self._endpoint = connection.endpoint
        self._timeout = timeout
        self._closed = False
        self._shared = {this_process(): _Shared(connection)}
        self._mine(timeout)

    def _mine(self, seconds: float) -> "_Shared":
        if self._closed:
            raise RuntimeError("the client is closed")
        # A child that kept its parent's socket would take its replies, and repeat its nonces.
        if (process := this_process()) not in self._shared:
            fresh = _Shared(Connection(self._endpoint))
            if self._shared.setdefault(process, fresh) is not fresh:
                fresh.connection.close()
        return self._shared[process].open(seconds)

    @property
    def info(self) -> Info:
        """The node's name, cluster and limits."""
        return self._mine(self._timeout).connection.info

    def send(self, key: bytes | str, payload: bytes | str = b"") -> None:
        """Sends a message that gets no reply. It is delivered at most once."""
        self._mine(self._timeout).send(key, payload)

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
        deadline = time.monotonic() + seconds
        return self._mine(seconds).request(key, payload, name_owner, deadline)

    def close(self) -> None:
        self._closed = True
        for shared in self._shared.values():
            shared.connection.close()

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
        self._is_open = False
        self._results: dict[int, Reply | RingwayError | None] = {}

    def open(self, seconds: float) -> Self:
        if not self._is_open:
            deadline = time.monotonic() + seconds
            with self._changed:
                while left := self.connection.handshake(deadline):
                    self._wait(left)
                self._is_open = True
        return self

    def send(self, key: bytes | str, payload: bytes | str) -> None:
        with self._changed:
            self._catch_up()
            self.connection.queue_send(key, payload)
            self.connection.flush()

    def request(
        self, key: bytes | str, payload: bytes | str, named: bool, deadline: float
    ) -> Reply:
        with self._changed:
            self._catch_up()
            request_id = self.connection.queue_request(
                key, payload, named, deadline - time.monotonic()
            )
            self.connection.flush()
            self._results[request_id] = None
            try:
                while not self._results[request_id] and (left := deadline - time.monotonic()) > 0:
                    self._wait(left)
            finally:
                result = self._results.pop(request_id)
            if isinstance(result, Reply):
                return result
            raise result or Timeout(*filter(None, [self.connection.refusal()]))

    def _catch_up(self) -> None:
        # A client that only sends must still learn that its node has restarted.
        if not self._has_reader:
            self._read()

    def _wait(self, seconds: float) -> None:
        """Waits until something has been read, at most that long."""
        if self._has_reader:
            self._changed.wait(min(seconds, threading.TIMEOUT_MAX))
            return
        self._has_reader = True
        self._changed.release()
        try:
            self.connection.socket.wait(min(seconds, HELLO_INTERVAL_SECONDS))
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
