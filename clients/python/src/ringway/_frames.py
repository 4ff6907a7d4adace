"""The bytes of the client protocol."""

import struct
from dataclasses import dataclass

from xxhash import xxh3_128_intdigest

from ._errors import RingwayError, from_code
from ._ranges import Range

TO_NODE = 0x18
FROM_NODE = 0x19

_HEAD = struct.Struct("<BBH")
_WORD = struct.Struct("<Q")
_TWO_WORDS = struct.Struct("<QQ")
_FOUR_WORDS = struct.Struct("<QQQQ")
_BEAT = struct.Struct("<IQ")
_INFO = struct.Struct("<QQHHH")
_RANGE = struct.Struct("<20s20sQ")
_pack_request = struct.Struct("<BBHQ").pack
_unpack_reply = struct.Struct("<xBHQQ").unpack_from


# A frozen one takes four times as long to make.
@dataclass(slots=True, unsafe_hash=True)
class Reply:
    """The owner's answer to a request."""

    payload: bytes
    epoch: int
    """The key's fencing token when the request was handled."""
    hops: int
    """Hops from the node that was asked to the owner."""
    owner: str | None
    """The owner's name, if the request asked for it."""


@dataclass(frozen=True, slots=True)
class Message:
    """What a handler is called with."""

    key: bytes
    payload: bytes
    epoch: int
    """The key's fencing token. It rises whenever the key's owner changes."""
    is_request: bool
    """Whether anybody reads what the handler returns."""


@dataclass(frozen=True, slots=True)
class Info:
    """A node, as it described itself."""

    name: str
    cluster_id: str | None
    """16 hex digits, or `None` if the node had not joined a cluster yet."""
    shards: int
    session: int
    """Changes when the node restarts."""
    key_bytes_max: int
    payload_bytes_max: int
    datagram_bytes: int


@dataclass(slots=True, eq=False)
class Delivery:
    shard: int
    token: int
    round: int
    start_by: int
    message: Message


@dataclass(frozen=True, slots=True)
class Permit:
    """Until when the calls of a round may start."""

    shard: int
    round: int
    until: int

    @property
    def is_recall(self) -> bool:
        return self.until == 0


@dataclass(frozen=True, slots=True)
class Ranges:
    shard: int
    session: int
    serial: int
    epochs: dict[Range, int]


@dataclass(frozen=True, slots=True)
class NotAttached:
    """This application is not the shard's handler, so no more deliveries follow."""

    shard: int
    error: RingwayError


Notice = Info | Delivery | Permit | Ranges | NotAttached
Result = Reply | RingwayError
Outcomes = dict[int, Result]
"""How requests have ended, by their IDs."""


def shard_of(key: bytes, shards: int) -> int:
    """Which of a node's shards takes a key with the least work."""
    return (xxh3_128_intdigest(key) & 0xFFFF_FFFF) * shards >> 32


def _frame(kind: int, small: int = 0, body: bytes = b"") -> bytes:
    return _HEAD.pack(kind, small, len(body)) + body


def send(key: bytes, payload: bytes) -> bytes:
    return _frame(0x01, len(key), key + payload)


def request(request_id: int, key: bytes, payload: bytes, named: bool) -> bytes:
    body = key + payload
    return _pack_request(0x03 if named else 0x02, len(key), 8 + len(body), request_id) + body


def hello() -> bytes:
    return _frame(0x04)


def pin(cluster_id: int) -> bytes:
    return _frame(0x05, 0, _WORD.pack(cluster_id))


def attach(window: int, clock: int) -> bytes:
    return _frame(0x06, 0, _BEAT.pack(window, clock))


def heartbeat(window: int, clock: int, is_stuck: bool) -> bytes:
    return _frame(0x07, is_stuck, _BEAT.pack(window, clock))


def detach() -> bytes:
    return _frame(0x08)


def answer(token: int, payload: bytes | None) -> bytes:
    """Ends a delivery with a reply, or with `None` if the handler failed."""
    return _frame(0x09, payload is None, _WORD.pack(token) + (payload or b""))


def hand_back(call: Delivery) -> bytes:
    key, payload = call.message.key, call.message.payload
    return _frame(0x0A, len(key), _WORD.pack(call.token) + key + payload)


def within(milliseconds: int) -> bytes:
    return _frame(0x0B, 0, milliseconds.to_bytes(4, "little"))


def read(datagram: bytes, outcomes: Outcomes) -> list[Notice]:
    """Adds to `outcomes`, and returns the other frames, up to padding or the first broken one."""
    notices: list[Notice] = []
    end, length = 2, len(datagram)
    if length < 2 or datagram[0] != FROM_NODE:
        return notices
    try:
        while end < length and (kind := datagram[end]):
            start = end
            # Nearly every frame is a reply, so it is read in one step.
            if kind == 0x81:
                hops, size, request_id, epoch = _unpack_reply(datagram, start)
                end += 4 + size
                if size < 16 or end > length:
                    break
                outcomes[request_id] = Reply(datagram[start + 20 : end], epoch, hops, None)
                continue
            _, small, size = _HEAD.unpack_from(datagram, start)
            end += 4 + size
            if end > length:
                break
            body = datagram[start + 4 : end]
            if kind in (0x82, 0x83):
                outcomes[_WORD.unpack_from(body)[0]] = _result(kind, small, body)
            elif notice := _notice(datagram[1], kind, small, body):
                notices.append(notice)
    except (struct.error, IndexError, UnicodeDecodeError):
        pass
    return notices


def _result(kind: int, small: int, body: bytes) -> Result:
    if kind == 0x83:
        return from_code(small)
    _, epoch = _TWO_WORDS.unpack_from(body)
    end = 17 + body[16]
    return Reply(body[end:], epoch, small, body[17:end].decode())


def _notice(shard: int, kind: int, small: int, body: bytes) -> Notice | None:
    match kind:
        case 0x84:
            cluster, session, *limits = _INFO.unpack_from(body)
            cluster_id = f"{cluster:016x}" if cluster else None
            return Info(body[_INFO.size :].decode(), cluster_id, small, session, *limits)
        case 0x87:
            session, serial = _TWO_WORDS.unpack_from(body)
            epochs = {
                Range(int.from_bytes(first), int.from_bytes(past)): epoch
                for first, past, epoch in _RANGE.iter_unpack(body[16:])
            }
            return Ranges(shard, session, serial, epochs)
        case 0x88:
            return NotAttached(shard, from_code(small))
        case 0x89:
            return Permit(shard, *_TWO_WORDS.unpack_from(body))
        case 0x8A | 0x8B:
            token, epoch, its_round, start_by = _FOUR_WORDS.unpack_from(body)
            message = Message(body[32 : 32 + small], body[32 + small :], epoch, kind == 0x8B)
            return Delivery(shard, token, its_round, start_by, message)
    return None
