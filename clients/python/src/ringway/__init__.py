"""Send messages through a ringway cluster, or handle those that a node owns."""

from ._async_client import AsyncClient
from ._async_server import AsyncServer
from ._client import Client
from ._errors import (
    BadPair,
    Busy,
    HandlerFailed,
    HandlerTaken,
    KeyFileError,
    LeaseEnded,
    NodeRestarted,
    NoHandler,
    Refused,
    ReplyTooLarge,
    Retry,
    RingwayError,
    Timeout,
    TooLarge,
    Unanswered,
    Unreachable,
    WrongCluster,
)
from ._frames import Info, Message, Reply
from ._ranges import Range, RangeEvent, RangeGained, RangeLost, key_id
from ._server import Server

__all__ = [
    "AsyncClient",
    "AsyncServer",
    "BadPair",
    "Busy",
    "Client",
    "HandlerFailed",
    "HandlerTaken",
    "Info",
    "KeyFileError",
    "LeaseEnded",
    "Message",
    "NoHandler",
    "NodeRestarted",
    "Range",
    "RangeEvent",
    "RangeGained",
    "RangeLost",
    "Refused",
    "Reply",
    "ReplyTooLarge",
    "Retry",
    "RingwayError",
    "Server",
    "Timeout",
    "TooLarge",
    "Unanswered",
    "Unreachable",
    "WrongCluster",
    "key_id",
]
