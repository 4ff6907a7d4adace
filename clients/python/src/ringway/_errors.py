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


class NoListener(RingwayError):
    """The caller is gone, or reads no pushes."""


class Forbidden(RingwayError):
    """A client key does not allow this."""


class Partial(RingwayError):
    """The broadcast stopped on its way, so only some nodes have handled it."""

    may_have_been_handled = True


class PushesMissed(RingwayError):
    """Pushes were dropped, since too many were unread."""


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


class OwnerLost(NodeRestarted, Timeout):
    """The key's owner died or restarted before it replied."""


class Malformed(RingwayError):
    """The reply broke the protocol."""

    may_have_been_handled = True


class Unreachable(RingwayError, ConnectionError):
    """No node answers at the address."""


class NotSent(Unreachable, Timeout):
    """No node answered within the call's timeout, so the call never left."""

    may_have_been_handled = False


class Refused(Unreachable):
    """The node lacks this client's key, or speaks another wire version."""


class MailboxFull(RingwayError):
    """Too many messages wait for that entity."""


class TooManyEntities(RingwayError):
    """The owner holds as many entities as it may, and the key is new."""


class UnknownKind(RingwayError):
    """The owner has no kind of entity for the key."""


class StoreUnavailable(RingwayError):
    """The entity could not be loaded from its store."""


class NoEpochs(RingwayError):
    """Entities with a store need epochs, which an `available` cluster lacks."""


class CallCycle(RingwayError):
    """Entities were calling each other in a circle."""

    may_have_been_handled = True


class SaveFailed(RingwayError):
    """The entity ran, but its store may not have the result."""

    may_have_been_handled = True


class KeyFileError(RingwayError, ValueError):
    """The key file is not valid."""


Failure = type[RingwayError]

BY_CODE: dict[int, Failure] = {
    1: Busy,
    2: Retry,
    3: TooLarge,
    4: NoHandler,
    5: WrongCluster,
    6: HandlerTaken,
    8: NoListener,
    9: Forbidden,
    16: MailboxFull,
    17: TooManyEntities,
    18: UnknownKind,
    19: StoreUnavailable,
    20: NoEpochs,
    128: LeaseEnded,
    129: HandlerFailed,
    130: Unanswered,
    131: ReplyTooLarge,
    132: OwnerLost,
    133: Partial,
    144: CallCycle,
    145: SaveFailed,
}
CODES = {failure: code for code, failure in BY_CODE.items()}


def from_code(code: int) -> RingwayError:
    """The error for a failure code. A newer node's codes still say whether a retry is safe."""
    if code in BY_CODE:
        return BY_CODE[code]()
    error = RingwayError(f"the node reported failure {code}")
    error.may_have_been_handled = code >= 128
    return error
