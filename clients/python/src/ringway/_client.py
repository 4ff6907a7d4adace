"""The blocking client."""

import threading
import time
from collections.abc import Iterable
from typing import Self

from ._connection import (
    DEFAULT_TIMEOUT_SECONDS,
    HELLO_INTERVAL_SECONDS,
    READS_MAX,
    Connection,
    Pair,
    within,
)
from ._errors import NodeRestarted, RingwayError
from ._frames import Info, Outcomes, Reply, Result
from ._process import this_process
from ._target import DEFAULT_ADDRESS, KeyFile, Target
from ._window import Batch, Window


def connect(target: Target, timeout: float) -> Connection:
    """A connection whose node has answered."""
    connection = Connection(target.resolve())
    try:
        deadline = time.monotonic() + timeout
        while left := connection.handshake(deadline):
            connection.socket.wait(left)
            connection.receive({})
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

    def _mine(self, seconds: float) -> tuple["_Shared", float]:
        """This process's connection, and what is left of `seconds` once it is open."""
        if self._closed:
            raise RuntimeError("the client is closed")
        # A child that kept its parent's socket would take its replies, and repeat its nonces.
        if (shared := self._shared.get(process := this_process())) is None:
            fresh = _Shared(Connection(self._endpoint))
            if (shared := self._shared.setdefault(process, fresh)) is not fresh:
                fresh.connection.close()
        return shared, seconds if shared.is_open else shared.open(seconds)

    @property
    def info(self) -> Info:
        """The node's name, cluster and limits."""
        return self._mine(self._timeout)[0].connection.info

    def send(self, key: bytes | str, payload: bytes | str = b"") -> None:
        """Sends a message that gets no reply. It is delivered at most once."""
        self._mine(self._timeout)[0].send(key, payload)

    def request(
        self,
        key: bytes | str,
        payload: bytes | str = b"",
        *,
        timeout: float | None = None,
        name_owner: bool = False,
    ) -> Reply:
        """Returns the reply of the key's owner, or raises a `RingwayError`. It never resends."""
        shared, seconds = self._mine(self._timeout if timeout is None else timeout)
        return shared.request(key, payload, name_owner, seconds)

    def request_many(
        self, pairs: Iterable[Pair], *, timeout: float | None = None, name_owner: bool = False
    ) -> list[Reply | RingwayError]:
        """Makes a request for each `(key, payload)`, and returns their replies or errors in order.

        The requests share datagrams, and those for one key keep their order. Only as many are in
        flight as the socket has room for, and each one's timeout starts when it is sent.
        """
        pairs, seconds = list(pairs), self._timeout if timeout is None else timeout
        try:
            shared, _ = self._mine(seconds)
        except RingwayError as error:
            return [error] * len(pairs)
        return shared.request_many(pairs, name_owner, seconds)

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
        self.is_open = False
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._has_reader = False
        self._followers = 0
        self._was_answered = False
        self._results: dict[int, Result | None] = {}
        self._window = Window(connection)

    def open(self, seconds: float) -> float:
        """Returns the seconds that are left."""
        deadline = time.monotonic() + seconds
        with self._lock:
            while left := self.connection.handshake(deadline):
                self._wait(left)
            self.is_open = True
        return deadline - time.monotonic()

    def send(self, key: bytes | str, payload: bytes | str) -> None:
        with self._lock:
            self._catch_up()
            self.connection.queue_send(key, payload)
            self.connection.flush()
            if failure := self.connection.socket.failure:
                raise failure

    def request(self, key: bytes | str, payload: bytes | str, named: bool, seconds: float) -> Reply:
        connection, results = self.connection, self._results
        deadline = time.monotonic() + seconds
        with self._lock:
            self._catch_up()
            request_id = connection.new_ids(1)
            connection.queue_request(request_id, key, payload, named, within(seconds))
            connection.flush()
            results[request_id] = None
            try:
                while not results[request_id] and (left := deadline - time.monotonic()) > 0:
                    # A second read would only find that nothing more has come.
                    self._wait(left, 1 if len(results) == 1 else READS_MAX)
            finally:
                result = results.pop(request_id)
            if isinstance(result, Reply):
                self._was_answered = not connection.is_greeting()
                return result
            raise result or connection.timeout()

    def request_many(self, pairs: list[Pair], named: bool, seconds: float) -> list[Result]:
        with self._lock:
            self._catch_up()
            batch = Batch(pairs, self.connection.new_ids(len(pairs)), named, seconds)
            try:
                while True:
                    left = self._window.advance(batch)
                    self.connection.flush()
                    if not left:
                        return batch.results
                    self._wait(left)
            finally:
                self._window.forget(batch)

    def _catch_up(self) -> None:
        # A client that only sends must still learn that its node has restarted. A node says so
        # only in answer to a datagram, so there is no such news if the last one got its reply.
        if not (self._has_reader or self._was_answered):
            self._read(READS_MAX)
        self._was_answered = False

    def _wait(self, seconds: float, datagrams: int = READS_MAX) -> None:
        """Waits until something has been read, at most that long."""
        if self._has_reader:
            self._followers += 1
            try:
                self._changed.wait(min(seconds, threading.TIMEOUT_MAX))
            finally:
                self._followers -= 1
            return
        self._has_reader = True
        self._lock.release()
        try:
            self.connection.socket.wait(min(seconds, HELLO_INTERVAL_SECONDS))
        finally:
            self._lock.acquire()
            self._has_reader = False
            if self._followers:
                self._changed.notify_all()
        self._read(datagrams)

    def _read(self, datagrams: int) -> None:
        connection, results = self.connection, self._results
        node = connection.node()
        outcomes: Outcomes = {}
        connection.receive(outcomes, datagrams)
        if results:
            for request_id in outcomes:
                if request_id in results:
                    results[request_id] = outcomes[request_id]
        if self._window.in_flight:
            self._window.take(outcomes)
        if connection.node() != node:
            for request_id, result in results.items():
                results[request_id] = result or NodeRestarted()
            self._window.fail_all(NodeRestarted)
        if self._followers:
            self._changed.notify_all()
