"""What callers and handlers are given."""

from dataclasses import dataclass

from ._errors import RingwayError

Data = bytes | str
Pair = tuple[Data, Data]


def to_bytes(data: Data) -> bytes:
    """Text as UTF-8, and bytes as they are. A number is an error, not that many zeros."""
    if type(data) is bytes:
        return data
    if isinstance(data, str):
        return data.encode()
    try:
        return memoryview(data).tobytes()
    except TypeError:
        kind = type(data).__name__
        raise TypeError(f"a key, payload, reply or state is bytes or str, not {kind}") from None


@dataclass(slots=True, unsafe_hash=True)
class Reply:
    """The owner's answer to a request."""

    payload: bytes
    epoch: int
    """The key's fencing token when the request was handled."""
    hops: int
    """0 if the request went straight to its owner."""
    owner: str | None
    """The owner's name, if the request asked for it."""


Result = Reply | RingwayError


@dataclass(frozen=True, slots=True)
class Push:
    """What a handler has sent to this client unasked."""

    key: bytes
    payload: bytes


@dataclass(frozen=True, slots=True)
class Message:
    """What a handler is called with."""

    key: bytes
    payload: bytes
    epoch: int
    """The key's fencing token. It rises whenever the key's owner changes."""
    is_request: bool
    """Whether anybody reads what the handler returns."""
    caller: bytes | None = None
    """16 bytes with which any node can push to the sender, if that reads its `pushes`."""
    is_broadcast: bool = False
    """Whether every node's handler gets this message, whoever owns its key."""
    is_state_lost: bool = False
    """If the server has no state for the key, whether there may have been some."""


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


@dataclass(frozen=True, slots=True)
class Statistics:
    """What a client's connection has done so far."""

    datagrams: int
    """How many it has sent."""
    repaired_bytes: int
    """Bytes that it sent again."""
    lost_sends: int
    """One-way messages that it gave up, with no caller left to tell."""
