"""A UDP socket that behaves the same under every event loop."""

# gevent and eventlet replace `socket.socket` with a class that waits where it was told not to,
# and that only one thread may use. They leave this one alone.
import _socket
import contextlib
import select
from typing import Any


class Udp:
    """Exchanges datagrams with one address.

    The socket is not connected. A connected one reports an error while the node is down, and
    uvloop stops watching a socket for good at its first error.
    """

    def __init__(self, family: int, address: tuple[Any, ...], receive_buffer: int) -> None:
        with contextlib.closing(_socket.socket(family, _socket.SOCK_DGRAM)) as route:
            route.connect(address)
            (host, _, *scope), self._peer = route.getsockname(), route.getpeername()
        self.failure: OSError | None = None
        self._socket = _socket.socket(family, _socket.SOCK_DGRAM)
        try:
            # Under `socket.setdefaulttimeout`, every read would wait that long.
            self._socket.settimeout(None)
            self._socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_RCVBUF, receive_buffer)
            self._socket.bind((host, 0, *scope))
        except OSError:
            self._socket.close()
            raise

    def fileno(self) -> int:
        return self._socket.fileno()

    def receive_buffer(self) -> int:
        """The usable bytes, of which Linux reports twice as many."""
        return self._socket.getsockopt(_socket.SOL_SOCKET, _socket.SO_RCVBUF) // 2

    def send(self, datagram: bytes) -> None:
        """A datagram that the system refuses is lost, as any may be, and `failure` says why."""
        try:
            self._socket.sendto(datagram, self._peer)
            self.failure = None
        except OSError as error:
            self.failure = error

    def receive(self) -> bytes | None:
        """The next datagram, or `None` if none has come. A stranger's reads as empty."""
        try:
            datagram, sender = self._socket.recvfrom(65_536, _socket.MSG_DONTWAIT)
        except OSError:
            return None
        return datagram if sender == self._peer or sender[:2] == self._peer[:2] else b""

    def wait(self, seconds: float) -> None:
        """Waits for a datagram, while other threads and greenlets run."""
        # eventlet removes `poll`. Its `select` takes any descriptor, unlike the system's.
        if hasattr(select, "poll"):
            poller = select.poll()
            poller.register(self.fileno(), select.POLLIN)
            poller.poll(max(seconds, 0) * 1000)
        else:
            select.select([self.fileno()], [], [], max(seconds, 0))

    def close(self) -> None:
        self._socket.close()
