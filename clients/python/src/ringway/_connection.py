"""One socket to one node: the handshake, sealing, pinning and packing. It never waits."""

import itertools
import os
import time
from collections.abc import Iterator

from . import _frames
from ._errors import RingwayError, TooLarge, Unreachable, WrongCluster
from ._frames import Info, Notice
from ._ranges import to_bytes
from ._seal import OVERHEAD_BYTES, Seal
from ._target import Endpoint
from ._udp import Udp

DEFAULT_TIMEOUT_SECONDS = 5.0
HELLO_INTERVAL_SECONDS = 0.1

_RECEIVE_BUFFER_BYTES = 4 << 20
# Datagrams read in one go, so that a flood cannot keep a caller from its deadline.
_READS_MAX = 64
# How long a message may wait for its handler, unless its datagram says less.
_WITHIN_MAX_MILLISECONDS = 3000
_WITHIN_BYTES = len(_frames.within(0))
# A call must start this long before its caller gives up, or a fifth of the timeout if that is less,
# so that the caller hears `Busy` and knows that it never ran.
_MARGIN_SECONDS = 0.25


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        target = self._target = endpoint.target
        self._seal = self._new_seal()
        self._pin = _frames.pin(int(target.cluster_id, 16)) if target.cluster_id else b""
        # Replies to an earlier socket on this port may still be under way.
        self._ids = itertools.count(int.from_bytes(os.urandom(8)) >> 1)
        self._info: Info | None = None
        self._info_is_stale = True
        self._next_hello = 0.0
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

    def _unreachable(self) -> RingwayError:
        hint = "" if self._seal else "; on any address but loopback, it needs `key_file`"
        return Unreachable(f"no node answers at {self._target.address}{hint}")

    def refresh_info(self) -> None:
        self._info_is_stale = True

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

    def queue_request(
        self, key: bytes | str, payload: bytes | str, named: bool, seconds: float
    ) -> int:
        """Returns the ID that the request's `Outcome` will have."""
        shard, key, payload = self._message(key, payload)
        request_id = next(self._ids)
        milliseconds = 1000 * max(seconds - _MARGIN_SECONDS, seconds * 0.8, 0)
        within = round(min(milliseconds, _WITHIN_MAX_MILLISECONDS))
        self.queue(shard, _frames.request(request_id, key, payload, named), within)
        return request_id

    def _message(self, key: bytes | str, payload: bytes | str) -> tuple[int, bytes, bytes]:
        """The shard for a message, and its key and payload as bytes within their limits."""
        key, payload, info = to_bytes(key), to_bytes(payload), self.info
        if len(key) > info.key_bytes_max:
            raise TooLarge(f"a key has at most {info.key_bytes_max} bytes, not {len(key)}")
        if len(payload) > info.payload_bytes_max:
            raise TooLarge(
                f"a payload has at most {info.payload_bytes_max} bytes, not {len(payload)}"
            )
        return _frames.shard_of(key, info.shards), key, payload

    def queue(self, shard: int, frame: bytes, within: int = _WITHIN_MAX_MILLISECONDS) -> None:
        """Packs a frame for a shard. It leaves with the next flush, or when its datagram fills."""
        room = self.info.datagram_bytes - OVERHEAD_BYTES - 2 - len(self._pin) - _WITHIN_BYTES
        if shard in self._packed and len(self._packed[shard]) + len(frame) > room:
            self._send_packed(shard)
        if within != self._within.get(shard, _WITHIN_MAX_MILLISECONDS):
            self._within[shard] = within
            frame = _frames.within(within) + frame
        self._packed.setdefault(shard, bytearray()).extend(frame)

    def flush(self) -> None:
        for shard in list(self._packed):
            self._send_packed(shard)

    def _send_packed(self, shard: int) -> None:
        self._within.pop(shard, None)
        self._send_frames(shard, self._pin + self._packed.pop(shard))

    def _send_frames(self, shard: int, frames: bytes) -> None:
        datagram = bytes([_frames.TO_NODE, shard]) + frames
        self.socket.send(self._seal.seal(shard, datagram) if self._seal else datagram)

    def receive(self) -> Iterator[Notice]:
        """The notices that have arrived."""
        for _ in range(_READS_MAX):
            if (datagram := self.socket.receive()) is None:
                break
            if self._seal:
                was_waiting = self._seal.needs_hello
                datagram = self._seal.open(datagram)
                if was_waiting and not self._seal.needs_hello:
                    self._info_is_stale, self._next_hello = True, 0.0
            for notice in _frames.notices(datagram):
                if isinstance(notice, Info):
                    self._info, self._info_is_stale = notice, False
                yield notice
        self.greet()

    def node(self) -> bytes:
        """Names the process that datagrams are sealed for; empty if they are plain."""
        return self._seal.node if self._seal else b""
