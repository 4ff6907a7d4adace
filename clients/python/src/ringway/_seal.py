"""The client's end of the sealed client port."""

import hmac
import struct
from collections import defaultdict
from collections.abc import Sequence

from blake3 import blake3
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ._errors import Refused
from ._process import this_process

OVERHEAD_BYTES = 38

_VERSION = 1
_CLIENT_SOCKET = 3
_SEALED, _RESUME = _VERSION << 4 | 3, _VERSION << 4 | 5
_HELLO, _WELCOME, _NOTICE = 0xF3, 0xF4, 0xF5
_WRONG_KEY, _WRONG_VERSION = 2, 3
_TAG_BYTES = 16
_KEY_BUDGET_BITS = 23
_WINDOW = 2048
_WINDOW_MASK = (1 << _WINDOW) - 1

_HEADER = struct.Struct("<BBB2s2s8s7s")
_GREETING = struct.Struct("<BB2sBBB8sQQ")


def _derive(context: str, material: bytes) -> bytes:
    return blake3(material, derive_key_context=context).digest()


class _Window:
    """Which recent counters of one of the node's shards have been seen."""

    def __init__(self) -> None:
        self._highest = 0
        self._seen = 1

    def admit(self, counter: int) -> bool:
        if counter > self._highest:
            self._seen = self._seen << min(counter - self._highest, _WINDOW) & _WINDOW_MASK | 1
            self._highest = counter
            return True
        age = self._highest - counter
        if age >= _WINDOW or self._seen >> age & 1:
            return False
        self._seen |= 1 << age
        return True


class Seal:
    """Seals with the first key and opens with all. `session` must be 8 fresh random bytes."""

    def __init__(self, keys: Sequence[bytes], session: bytes) -> None:
        self._keys = {_derive("ringway 1 key id", key)[:2]: key for key in keys}
        self._key_id = next(iter(self._keys))
        self._session = session
        self._challenge = int.from_bytes(session, "little")
        self._process = this_process()
        self._shards = 0
        self._counters: dict[int, int] = {}
        self._windows: dict[tuple[bytes, int], _Window] = defaultdict(_Window)
        self._ciphers: dict[tuple[bool, int], tuple[tuple[bytes, bytes, int], AESGCM]] = {}
        self.node = b""
        """The session of the node's process, once it has answered."""
        self.needs_hello = True
        self.refusal: Refused | None = None

    def hello(self) -> bytes:
        versions = [_VERSION] * 3
        signed = _GREETING.pack(
            _HELLO, 0, self._key_id, *versions, self._session, self._challenge, 0
        )
        return signed + self._tag(signed)

    def _tag(self, signed: bytes) -> bytes:
        key = _derive("ringway 1 handshake key", self._keys[self._key_id])
        return blake3(signed, key=key).digest(_TAG_BYTES)

    def seal(self, shard: int, body: bytes) -> bytes:
        if this_process() != self._process:
            raise RuntimeError("a sealed connection cannot be used after a fork; make a new one")
        shard %= self._shards
        counter = self._counters[shard] = self._counters[shard] + 1
        header = _HEADER.pack(
            _SEALED,
            shard,
            0,
            self._key_id,
            self.node[:2],
            self._session,
            counter.to_bytes(7, "little"),
        )
        cipher = self._cipher(True, shard, self._key_id, counter)
        return header + cipher.encrypt(header[-12:], body, header)

    def _cipher(self, sending: bool, shard: int, key_id: bytes, counter: int) -> AESGCM:
        inputs = self.node, key_id, counter >> _KEY_BUDGET_BITS
        cached = self._ciphers.get((sending, shard))
        if cached is None or cached[0] != inputs:
            period = inputs[2].to_bytes(8, "little")
            if sending:
                path = self._session + self.node + period + bytes([0, shard, _CLIENT_SOCKET])
            else:
                path = self.node + self._session + period + bytes([shard, 0, _CLIENT_SOCKET])
            key = _derive("ringway 1 datagram key", self._keys[key_id] + path)[:16]
            cached = self._ciphers[sending, shard] = inputs, AESGCM(key)
        return cached[1]

    def open(self, datagram: bytes) -> bytes:
        """The body of a datagram from the node; empty if it has none or does not open."""
        if len(datagram) == _GREETING.size + _TAG_BYTES and datagram[0] == _WELCOME:
            self._take_welcome(datagram)
        elif len(datagram) == 13 and datagram[0] == _NOTICE and datagram[5:] == self._session:
            self._take_notice(datagram[1], datagram[2])
        elif len(datagram) >= OVERHEAD_BYTES and datagram[0] in (_SEALED, _RESUME):
            return self._open_sealed(datagram[: _HEADER.size], datagram[_HEADER.size :])
        return b""

    def _open_sealed(self, header: bytes, rest: bytes) -> bytes:
        kind, _, shard, key_id, _, sender, counter_bytes = _HEADER.unpack(header)
        if sender != self.node or key_id not in self._keys:
            return b""
        counter = int.from_bytes(counter_bytes, "little")
        try:
            body = self._cipher(False, shard, key_id, counter).decrypt(header[-12:], rest, header)
        except InvalidTag:
            return b""
        if not self._windows[sender, shard].admit(counter):
            return b""
        self.needs_hello |= kind == _RESUME
        return body

    def _take_welcome(self, datagram: bytes) -> None:
        signed, tag = datagram[:-_TAG_BYTES], datagram[-_TAG_BYTES:]
        _, shards, _, sends, oldest, newest, node, challenge, start = _GREETING.unpack(signed)
        if not hmac.compare_digest(tag, self._tag(signed)) or challenge != self._challenge:
            return
        if sends != _VERSION or not oldest <= _VERSION <= newest:
            self._take_notice(_WRONG_VERSION, sends)
            return
        self._challenge = (challenge + 1) % (1 << 64)
        self.node, self._shards, self.needs_hello, self.refusal = node, shards, False, None
        for shard in range(shards):
            self._counters[shard] = max(self._counters.get(shard, 0), start)

    def _take_notice(self, cause: int, version: int) -> None:
        # Anyone on the path can forge a notice, so it only explains a silence.
        self.needs_hello = True
        if cause == _WRONG_KEY:
            self.refusal = Refused("the node does not have the first key of this key file")
        elif cause == _WRONG_VERSION:
            self.refusal = Refused(
                f"the node speaks wire version {version}, and this client wire version {_VERSION}"
            )
