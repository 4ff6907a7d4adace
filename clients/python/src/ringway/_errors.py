"""The named ways in which a call can fail."""


class RingwayError(Exception):
    """The node reported a failure that this client does not know."""

    may_have_been_handled = False
    """Whether a handler may have seen the request. If not, sending it again is safe."""

    def __str__(self) -> str:
        return super().__str__() or type(self).__doc__ or ""


class Busy(RingwayError):
    """The owner is overloaded, or the key is changing hands."""


class Retry(RingwayError):
    """No owner was found for the key."""


class TooLarge(RingwayError, ValueError):
    """The key or the payload is over the size limit."""


class BadPair(RingwayError, ValueError):
    """An item given to `request_many` is not a key and a payload, each bytes or text."""


class NoHandler(RingwayError):
    """The key's owner has no handler."""


class WrongCluster(RingwayError):
    """The node belongs to another cluster than the pinned one."""


class HandlerTaken(RingwayError):
    """The node has another handler."""


class LeaseEnded(RingwayError):
    """The owner lost the key before it could reply."""

    may_have_been_handled = True


class HandlerFailed(RingwayError):
    """The owner's handler failed."""

    may_have_been_handled = True


class Unanswered(RingwayError):
    """The owner's handler did not answer in time."""

    may_have_been_handled = True


class ReplyTooLarge(RingwayError):
    """The request was handled, but its reply is over the size limit."""

    may_have_been_handled = True


class Timeout(RingwayError, TimeoutError):
    """No reply came in time."""

    may_have_been_handled = True


class NodeRestarted(RingwayError):
    """The node that the request was sent to has restarted."""

    may_have_been_handled = True


class Unreachable(RingwayError, ConnectionError):
    """No node answers at the address."""


class Refused(Unreachable):
    """The node lacks this client's key, or speaks another wire version."""


class KeyFileError(RingwayError, ValueError):
    """The key file is not valid."""


_BY_CODE: dict[int, type[RingwayError]] = {
    1: Busy,
    2: Retry,
    3: TooLarge,
    4: NoHandler,
    5: WrongCluster,
    6: HandlerTaken,
    128: LeaseEnded,
    129: HandlerFailed,
    130: Unanswered,
    131: ReplyTooLarge,
}


def from_code(code: int) -> RingwayError:
    """The error for a failure code. A newer node's codes still say whether a retry is safe."""
    if code in _BY_CODE:
        return _BY_CODE[code]()
    error = RingwayError(f"the node reported failure {code}")
    error.may_have_been_handled = code >= 128
    return error
