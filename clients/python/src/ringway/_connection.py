"""One socket to one node: the handshake, sealing, pinning and packing. It never waits."""

import functools
import os
import time
from collections import defaultdict
from collections.abc import Sequence

from . import _frames
from ._errors import BadPair, RingwayError, Timeout, TooLarge, Unreachable, WrongCluster
from ._frames import Info, Notice, Outcomes
from ._ranges import to_bytes
from ._seal import OVERHEAD_BYTES, Seal
from ._target import Endpoint
from ._udp import Udp

Pair = tuple[bytes | str, bytes | str]

DEFAULT_TIMEOUT_SECONDS = 5.0
HELLO_INTERVAL_SECONDS = 0.1
# Datagrams read in one go, so that a flood cannot keep a caller from its deadline.
READS_MAX = 64

_RECEIVE_BUFFER_BYTES = 4 << 20
# How long a message may wait for its handler, unless its datagram says less.
_WITHIN_MAX_MILLISECONDS = 3000
_WITHIN_BYTES = len(_frames.within(0))
# A call must start this long before its caller gives up, or a fifth of the timeout if that is less,
# so that the caller hears `Busy` and knows that it never ran.
_MARGIN_SECONDS = 0.25


@functools.lru_cache(16)
def within(seconds: float) -> int:
    """The milliseconds for which a request with that timeout may wait for its handler."""
    milliseconds = 1000 * max(seconds - _MARGIN_SECONDS, seconds * 0.8, 0)
    return round(min(milliseconds, _WITHIN_MAX_MILLISECONDS))


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        target = self._target = endpoint.target
        self._seal = self._new_seal()
        self._pin = _frames.pin(int(target.cluster_id, 16)) if target.cluster_id else b""
        # Replies to an earlier socket on this port may still be under way.
        self._next_id = int.from_bytes(os.urandom(8)) >> 1
        self._info: Info | None = None
        self._info_is_stale = True
        self._next_hello = 0.0
        self._room = 0
        self._packed: dict[int, bytearray] = {}
        self._within: dict[int, int] = {}
        self.socket = Udp(endpoint.family, endpoint.address, _RECEIVE_BUFFER_BYTES)

    def _new_seal(self) -> Seal | None:
        return Seal(self.endpoint.keys, os.urandom(8)) if self.endpoint.keys else None

    def close(self) -> None:
        self.socket.close()

    @property
    def info(self) -> Info:
        if self._info is None:
            raise RuntimeError("the connection is not open yet")
        return self._info

    def handshake(self, deadline: float) -> float:
        """Seconds to wait for input before asking again, or 0 once the right node has answered."""
        if self._info is None:
            if refusal := self.refusal():
                # The next attempt asks the node again, which may have been given the key by then.
                self._seal = self._new_seal()
                raise refusal
            if (left := deadline - time.monotonic()) <= 0:
                raise self._unreachable()
            self.greet()
            return min(left, HELLO_INTERVAL_SECONDS)
        pinned, theirs = self._target.cluster_id, self._info.cluster_id
        if pinned and theirs and pinned != theirs:
            raise WrongCluster(f"{self._target.address} is in cluster {theirs}, not {pinned}")
        return 0

    def refusal(self) -> RingwayError | None:
        return self._seal.refusal if self._seal else None

    def timeout(self) -> Timeout:
        """The error for a request that got no answer, with the cause if it is known."""
        return Timeout(*filter(None, [self.refusal() or self.socket.failure]))

    def _unreachable(self) -> RingwayError:
        hint = "" if self._seal else "; on any address but loopback, it needs `key_file`"
        if self.socket.failure:
            hint = f": {self.socket.failure}"
        return Unreachable(f"no node answers at {self._target.address}{hint}")

    def refresh_info(self) -> None:
        self._info_is_stale = True

    def is_greeting(self) -> bool:
        return self._info_is_stale or (self._seal is not None and self._seal.needs_hello)

    def greet(self) -> None:
        """Takes the next step of the handshake, if one is due."""
        sealed_hello = self._seal.hello() if self._seal and self._seal.needs_hello else None
        if (sealed_hello or self._info_is_stale) and time.monotonic() >= self._next_hello:
            self._next_hello = time.monotonic() + HELLO_INTERVAL_SECONDS
            if sealed_hello:
                self.socket.send(sealed_hello)
            else:
                self._send_frames(0, _frames.hello())

    def queue_send(self, key: bytes | str, payload: bytes | str) -> None:
        shard, key, payload = self._message(key, payload)
        self.queue(shard, _frames.send(key, payload))

    def new_ids(self, count: int) -> int:
        """The first of that many request IDs in a row."""
        first = self._next_id
        self._next_id = first + count
        return first

    def queue_request(
        self, request_id: int, key: bytes | str, payload: bytes | str, named: bool, within: int
    ) -> None:
        shard, key, payload = self._message(key, payload)
        self.queue(shard, _frames.request(request_id, key, payload, named), within)

    def queue_pairs(self, ids: range, pairs: Sequence[Pair], named: bool, within: int) -> Outcomes:
        """Queues a request for each pair that can be sent, and returns the errors of the others."""
        errors: Outcomes = {}
        by_shard: dict[int, list[bytes]] = defaultdict(list)
        for request_id, pair in zip(ids, pairs, strict=True):
            try:
                # Unpacking would take a key of two letters for a pair.
                match pair:
                    case (key, payload):
                        shard, key, payload = self._message(key, payload)
                    case _:
                        raise TypeError(f"this {type(pair).__name__} is not a pair")
                by_shard[shard].append(_frames.request(request_id, key, payload, named))
            except TooLarge as error:
                errors[request_id] = error
            except (TypeError, ValueError) as error:
                errors[request_id] = BadPair(f"expected (key, payload) as bytes or text: {error}")
        for shard, frames in by_shard.items():
            # As many at a time as are sure to fit a datagram.
            step = max((self._room - len(self._pin)) // max(map(len, frames)), 1)
            for start in range(0, len(frames), step):
                self.queue(shard, b"".join(frames[start : start + step]), within)
        return errors

    def _message(self, key: bytes | str, payload: bytes | str) -> tuple[int, bytes, bytes]:
        """The shard for a message, and its key and payload as bytes within their limits."""
        info = self._info or self.info
        if type(key) is not bytes:
            key = key.encode() if type(key) is str else to_bytes(key)
        if type(payload) is not bytes:
            payload = payload.encode() if type(payload) is str else to_bytes(payload)
        if len(key) > info.key_bytes_max:
            raise TooLarge(f"a key has at most {info.key_bytes_max} bytes, not {len(key)}")
        if len(payload) > info.payload_bytes_max:
            raise TooLarge(
                f"a payload has at most {info.payload_bytes_max} bytes, not {len(payload)}"
            )
        return _frames.shard_of(key, info.shards) if info.shards > 1 else 0, key, payload

    def queue(self, shard: int, frame: bytes, within: int = _WITHIN_MAX_MILLISECONDS) -> None:
        """Packs a frame for a shard. It leaves with the next flush, or when its datagram fills."""
        packed = self._packed.get(shard)
        if packed is None or len(packed) + len(frame) > self._room:
            if packed:
                self._send_packed(shard)
            packed = self._packed[shard] = bytearray(self._pin)
            self._within[shard] = _WITHIN_MAX_MILLISECONDS
        if within != self._within[shard]:
            self._within[shard] = within
            packed += _frames.within(within)
        packed += frame

    def flush(self) -> None:
        for shard in list(self._packed):
            self._send_packed(shard)

    def _send_packed(self, shard: int) -> None:
        self._send_frames(shard, self._packed.pop(shard))

    def _send_frames(self, shard: int, frames: bytes | bytearray) -> None:
        datagram = bytes((_frames.TO_NODE, shard)) + frames
        self.socket.send(self._seal.seal(shard, datagram) if self._seal else datagram)

    def receive(self, outcomes: Outcomes, datagrams: int = READS_MAX) -> list[Notice]:
        """Reads what has arrived. Adds to `outcomes`, and returns the other notices."""
        notices: list[Notice] = []
        seal = self._seal
        while datagrams and (datagram := self.socket.receive()) is not None:
            datagrams -= 1
            if seal:
                was_waiting = seal.needs_hello
                datagram = seal.open(datagram)
                if was_waiting and not seal.needs_hello:
                    self._info_is_stale, self._next_hello = True, 0.0
            for notice in _frames.read(datagram, outcomes):
                if isinstance(notice, Info):
                    self._info, self._info_is_stale = notice, False
                    self._room = notice.datagram_bytes - OVERHEAD_BYTES - 2 - _WITHIN_BYTES
                notices.append(notice)
        if self.is_greeting():
            self.greet()
        return notices

    def node(self) -> bytes:
        """Names the process that datagrams are sealed for; empty if they are plain."""
        return self._seal.node if self._seal else b""
