"""The blocking client."""

import math
from collections.abc import Iterable
from typing import Any, Self, cast

from ._connection import Connection
from ._process import this_process
from ._shared import Shared
from ._target import DEFAULT_ADDRESS, DEFAULT_TIMEOUT_SECONDS, Addresses, Cipher, KeyFile, Target
from ._values import Data, Info, Pair, Push, Reply, Result, Statistics


class Client:
    """Sends messages into a cluster. Threads, greenlets and forked children may share it.

    `address` is a node's `--client`, or several to try in turn. `key_file` seals the traffic, which
    any address but loopback needs, and lets it go straight to each key's owner unless
    `through_home` is set. With `cluster_id`, a node of another cluster handles nothing. `timeout`
    is in seconds, for connecting and for each call.
    """

    def __init__(
        self,
        address: Addresses = DEFAULT_ADDRESS,
        *,
        key_file: KeyFile = None,
        cluster_id: str | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        cipher: Cipher = "aegis",
        through_home: bool = False,
    ) -> None:
        self._target = Target.parse(address, key_file, cluster_id, cipher, through_home).with_keys()
        self._timeout = timeout
        self._closed = False
        self._shared: dict[object, Shared] = {}
        try:
            self._greeted()
        except BaseException:
            self.close()
            raise

    def _mine(self) -> Shared:
        if self._closed:
            raise RuntimeError("the client is closed")
        # A child that kept its parent's socket would take its replies, and repeat its nonces.
        if (shared := self._shared.get(process := this_process())) is None:
            fresh = Shared(Connection(self._target), self._timeout)
            shared = self._shared.setdefault(process, fresh)
        return shared

    def _greeted(self) -> Shared:
        shared = self._mine()
        if not shared.is_greeted:
            shared.call(shared.link.greet, self._timeout)
            shared.is_greeted = True
        return shared

    @property
    def info(self) -> Info:
        """The name, cluster and limits of the node that the client came in through."""
        with (shared := self._greeted()).lock:
            return shared.connection.info

    @property
    def statistics(self) -> Statistics:
        """Of this process's connection."""
        with (shared := self._mine()).lock:
            return shared.connection.statistics

    def send(self, key: Data, payload: Data = b"") -> None:
        """Sends a message that gets no reply, and returns once it has left.

        It is handled at most once. A loss on the way is repaired meanwhile.
        """
        shared = self._mine()
        shared.call(shared.link.send, key, payload, self._timeout)
        shared.tend()

    def request(
        self,
        key: Data,
        payload: Data = b"",
        *,
        timeout: float | None = None,
        name_owner: bool = False,
    ) -> Reply:
        """Returns the reply of the key's owner, or raises a `RingwayError`.

        It is handled at most once. What is sure not to have been handled is tried again until the
        timeout.
        """
        shared, seconds = self._mine(), self._timeout if timeout is None else timeout
        reply: Reply = shared.call(shared.link.request, key, payload, seconds, name_owner)
        return reply

    def request_many(
        self, pairs: Iterable[Pair], *, timeout: float | None = None, name_owner: bool = False
    ) -> list[Result]:
        """Makes a request for each `(key, payload)`, and returns their replies or errors in order.

        The requests share datagrams, and those for one key keep their order. At most 256 are in
        flight, and each one's timeout starts when it is sent.
        """
        pairs, seconds = list(pairs), self._timeout if timeout is None else timeout
        shared, ended = self._mine(), list[Any]()
        with shared.lock:
            batch = shared.link.request_many(pairs, seconds, name_owner, ended)
        try:
            shared.wait(ended)
        finally:
            with shared.lock:
                shared.link.forget(batch)
        return cast(list[Result], ended[0])

    def broadcast(self, key: Data, payload: Data = b"", *, timeout: float | None = None) -> None:
        """Gives a message to every node's handler, and returns once all have handled it."""
        shared, seconds = self._mine(), self._timeout if timeout is None else timeout
        shared.call(shared.link.broadcast, key, payload, seconds)

    def push(self, caller: bytes, key: Data, payload: Data = b"") -> None:
        """Adds to the `pushes` of the client that is a `message.caller`, or raises `NoListener`."""
        shared = self._mine()
        shared.call(shared.link.push, caller, key, payload, self._timeout)

    def pushes(self) -> "Pushes":
        """What handlers push to this client from now on. Call it before asking for pushes."""
        shared = self._mine()
        shared.listen()
        return Pushes(shared)

    def close(self) -> None:
        """Waits until one-way messages are confirmed. Calls that still wait raise `Timeout`."""
        self._closed = True
        for shared in self._shared.values():
            shared.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Pushes:
    """Iterates over a client's pushes until it is closed. It goes on after `PushesMissed`."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared

    def get(self, timeout: float = math.inf) -> Push | None:
        """The next push, or `None` after `timeout` seconds or once the client is closed."""
        if self._shared.connection.process != this_process():
            raise RuntimeError("a forked child has pushes of its own; call `pushes` again")
        return self._shared.next_push(timeout)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Push:
        if (push := self.get()) is None:
            raise StopIteration
        return push
