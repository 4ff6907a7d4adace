"""The frames between a node and its attached application."""

import enum
import struct
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ._errors import CODES, Failure, RingwayError, from_code
from ._ranges import Range
from ._values import Message

_WORD = struct.Struct("<Q")
_TWO_WORDS = struct.Struct("<QQ")
_FOUR_WORDS = struct.Struct("<QQQQ")
_BEAT = struct.Struct("<IQ")
_RANGE = struct.Struct("<20s20sQ")

BROADCASTS = bytes(256)
"""Their lane, which is longer than any key."""

Frame = tuple[int, int, bytes]
"""Its kind, its *small* and its body."""


@dataclass(slots=True, eq=False)
class Delivery:
    shard: int
    token: int
    round: int
    start_by: int
    message: Message

    @property
    def lane(self) -> bytes:
        """Calls of one lane take turns. It is the key, unless this is a broadcast."""
        return BROADCASTS if self.message.is_broadcast else self.message.key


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


class Verb(enum.IntEnum):
    """What a shard wants done with state. Each value is its frame's kind."""

    RESET = 0xA0
    LIST = 0xA1
    GIVE = 0xA2
    RESTORE = 0xA3
    FORGET = 0xA4


@dataclass(slots=True, eq=False)
class Chore:
    shard: int
    verb: Verb
    key: bytes | None = None
    """Whose turn it waits for, if anybody's."""
    tag: bytes = b""
    data: bytes = b""
    """The cursor of a `LIST`, or the state of a `RESTORE`."""


class Given(enum.IntEnum):
    NOTHING = 0
    STATE = 1
    FAILED = 2
    TOO_LARGE = 3


@dataclass(frozen=True, slots=True)
class Live:
    """The shard's keys that may act by themselves, with their epochs."""

    shard: int
    epochs: dict[Range, int]


@dataclass(frozen=True, slots=True)
class Released:
    """The shard wants no more state from this application."""

    shard: int


Notice = Delivery | Permit | Ranges | NotAttached | Chore | Live | Released

DETACH: Frame = 0x08, 0, b""
KEEP: Frame = 0x20, 0, b""


def movable(is_movable: bool) -> Frame:
    return 0x18, is_movable, b""


def attach(window: int, clock: int) -> Frame:
    return 0x06, 0, _BEAT.pack(window, clock)


def heartbeat(window: int, clock: int, is_stuck: bool) -> Frame:
    return 0x07, is_stuck, _BEAT.pack(window, clock)


def answer(token: int, payload: bytes | None) -> Frame:
    """Ends a delivery with a reply, or with `None` if the handler failed."""
    return 0x09, payload is None, _WORD.pack(token) + (payload or b"")


def fail(token: int, failure: Failure) -> Frame:
    return 0x09, 2, _WORD.pack(token) + bytes([CODES[failure]])


def hand_back(call: Delivery) -> Frame:
    key, payload = call.message.key, call.message.payload
    return 0x0A, len(key), _WORD.pack(call.token) + key + payload


def keys(tag: bytes, cursor: int, page: Iterable[bytes]) -> Frame:
    return 0x21, 0, tag + _WORD.pack(cursor) + b"".join(bytes([len(key)]) + key for key in page)


def state(tag: bytes, key: bytes, given: Given, data: bytes) -> Frame:
    return 0x22, len(key), b"".join([tag, bytes([given]), key, data])


def unusable(key: bytes) -> Frame:
    return 0x23, len(key), key


def _epochs(entries: bytes) -> dict[Range, int]:
    return {
        Range(int.from_bytes(first), int.from_bytes(past)): epoch
        for first, past, epoch in _RANGE.iter_unpack(entries)
    }


@dataclass(slots=True)
class _Context:
    """What earlier frames have said of a shard's next deliveries."""

    caller: bytes | None = None
    is_broadcast: bool = False
    is_state_lost: bool = False


class Reader:
    def __init__(self) -> None:
        self._contexts: defaultdict[int, _Context] = defaultdict(_Context)

    def read(self, shard: int, kind: int, small: int, body: bytes) -> Notice | None:
        """`None` for a frame that needs nothing done, or that is of an unknown kind."""
        context = self._contexts[shard]
        match kind:
            case 0x8A | 0x8B:
                token, epoch, its_round, start_by = _FOUR_WORDS.unpack_from(body)
                message = Message(
                    *(body[32 : 32 + small], body[32 + small :], epoch, kind == 0x8B),
                    *(context.caller, context.is_broadcast, context.is_state_lost),
                )
                return Delivery(shard, token, its_round, start_by, message)
            case 0x8C:
                context.caller, context.is_broadcast = body or None, small == 1
            case Verb.GIVE:
                return Chore(shard, Verb.GIVE, body[8:], tag=body[:8])
            case Verb.RESTORE | Verb.FORGET:
                return Chore(shard, Verb(kind), body[:small], data=body[small:])
            case Verb.LIST:
                return Chore(shard, Verb.LIST, tag=body[:8], data=body[8:])
            case Verb.RESET:
                context.is_state_lost = False
                return Chore(shard, Verb.RESET)
            case 0x87:
                session, serial = _TWO_WORDS.unpack_from(body)
                return Ranges(shard, session, serial, _epochs(body[16:]))
            case 0x88:
                return NotAttached(shard, from_code(small))
            case 0x89:
                return Permit(shard, *_TWO_WORDS.unpack_from(body))
            case 0xA5:
                context.is_state_lost = small == 1
            case 0xA6:
                return Live(shard, _epochs(body))
            case 0xA7:
                return Released(shard)
        return None
