"""One socket to one node: the handshake, sealing, pinning and packing. It never waits."""

import contextlib
import os
import re
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

from . import _frames
from ._errors import RingwayError, TooLarge, Unreachable, WrongCluster
from ._frames import Info, Notice
from ._key_file import read_keys
from ._ranges import to_bytes
from ._seal import OVERHEAD_BYTES, Seal

DEFAULT_ADDRESS = "127.0.0.1:7410"
DEFAULT_TIMEOUT_SECONDS = 5.0
HELLO_INTERVAL_SECONDS = 0.1

_DEFAULT_PORT = 7410
_RECEIVE_BUFFER_BYTES = 4 << 20
# Datagrams read in one go, so that a flood cannot keep a caller from its deadline.
_READS_MAX = 64

KeyFile = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Target:
    """A node to connect to, with the settings checked."""

    address: str
    host: str
    port: int
    key_file: KeyFile
    cluster_id: str | None

    @staticmethod
    def parse(address: str, key_file: KeyFile, cluster_id: str | None) -> "Target":
        address = address.strip()
        try:
            parts = urlsplit(f"//{address}")
            host, port = parts.hostname, parts.port
        except ValueError:
            host = port = None
        if not host or parts.netloc != address:
            raise ValueError(f"an address is HOST[:PORT] or [IPv6][:PORT], not {address!r}")
        if cluster_id is not None:
            cluster_id = cluster_id.strip().lower()
            if not re.fullmatch("[0-9a-f]{16}", cluster_id):
                raise ValueError(f"a cluster ID is 16 hex digits, not {cluster_id!r}")
        return Target(address, host, port or _DEFAULT_PORT, key_file, cluster_id)


class Connection:
    """Making one resolves a name and reads a file, which may block."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._seal = None
        if target.key_file is not None:
            self._seal = Seal(read_keys(target.key_file), os.urandom(8))
        self._pin = _frames.pin(int(target.cluster_id, 16)) if target.cluster_id else b""
        self._info: Info | None = None
        self._info_is_stale = True
        self._next_hello = 0.0
        self._packed: dict[int, bytearray] = {}
        found = socket.getaddrinfo(target.host, target.port, type=socket.SOCK_DGRAM)
        # A node listens on IPv4 by default, and `localhost` often resolves to IPv6 first.
        family, kind, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        self.socket = socket.socket(family, kind)
        try:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
            self.socket.connect(address)
        except OSError:
            self.socket.close()
            raise

    @property
    def info(self) -> Info:
        if self._info is None:
            raise RuntimeError("the connection is not open yet")
        return self._info

    def is_open(self) -> bool:
        """Whether the node has answered. Raises if it is of the wrong cluster."""
        if self._info is None:
            return False
        pinned, theirs = self._target.cluster_id, self._info.cluster_id
        if pinned and theirs and pinned != theirs:
            raise WrongCluster(f"{self._target.address} is in cluster {theirs}, not {pinned}")
        return True

    def refusal(self) -> RingwayError | None:
        return self._seal.refusal if self._seal else None

    def unreachable(self) -> RingwayError:
        """The best explanation of a node's silence."""
        hint = "" if self._seal else "; on any address but loopback, it needs `key_file`"
        return self.refusal() or Unreachable(f"no node answers at {self._target.address}{hint}")

    def refresh_info(self) -> None:
        self._info_is_stale = True

    def greet(self) -> None:
        """Takes the next step of the handshake, if one is due."""
        sealed_hello = self._seal.hello() if self._seal and self._seal.needs_hello else None
        if (sealed_hello or self._info_is_stale) and time.monotonic() >= self._next_hello:
            self._next_hello = time.monotonic() + HELLO_INTERVAL_SECONDS
            if sealed_hello:
                self._transmit(sealed_hello)
            else:
                self._send_frames(0, _frames.hello())

    def message(self, key: bytes | str, payload: bytes | str) -> tuple[int, bytes, bytes]:
        """The shard for a message, and its key and payload as bytes within their limits."""
        key, payload, info = to_bytes(key), to_bytes(payload), self.info
        if len(key) > info.key_bytes_max:
            raise TooLarge(f"a key has at most {info.key_bytes_max} bytes, not {len(key)}")
        if len(payload) > info.payload_bytes_max:
            raise TooLarge(
                f"a payload has at most {info.payload_bytes_max} bytes, not {len(payload)}"
            )
        return _frames.shard_of(key, info.shards), key, payload

    def queue(self, shard: int, frame: bytes) -> None:
        """Packs a frame for a shard. It leaves with the next flush, or when its datagram fills."""
        room = self.info.datagram_bytes - OVERHEAD_BYTES - 2 - len(self._pin)
        if shard in self._packed and len(self._packed[shard]) + len(frame) > room:
            self._send_frames(shard, self._pin + self._packed.pop(shard))
        self._packed.setdefault(shard, bytearray()).extend(frame)

    def flush(self) -> None:
        while self._packed:
            shard, frames = self._packed.popitem()
            self._send_frames(shard, self._pin + frames)

    def _send_frames(self, shard: int, frames: bytes) -> None:
        datagram = bytes([_frames.TO_NODE, shard]) + frames
        self._transmit(self._seal.seal(shard, datagram) if self._seal else datagram)

    def _transmit(self, datagram: bytes) -> None:
        # An error here may be the network's report on an earlier datagram, and then this one has
        # not left. If it fails again it is lost, as any datagram may be.
        try:
            self.socket.send(datagram)
        except OSError:
            with contextlib.suppress(ConnectionRefusedError):
                self.socket.send(datagram)

    def receive(self) -> Iterator[Notice]:
        """The notices that have arrived."""
        for _ in range(_READS_MAX):
            try:
                datagram = self.socket.recv(65_536, socket.MSG_DONTWAIT)
            except OSError:
                # Nothing more has come, or the network reports that a datagram did not arrive.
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
