"""How threads and greenlets share a connection."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

from . import _native
from ._connection import Connection
from ._inbox import Inbox
from ._process import senders, this_process
from ._values import Push

# A follower takes a turn itself after this long. Its leader may be stopped in a signal handler.
_FOLLOW_SECONDS = 0.25
_TEND_SECONDS = 0.01
_TENDER_IDLE_TURNS = 100

Waiter = list[Any] | Inbox
"""It is true once its wait is over."""


class Shared:
    """The first caller to wait leads: it reads and sends for all, and wakes each as its call ends.

    So a lone call involves no other thread, and the calls that come meanwhile leave together.
    """

    def __init__(self, connection: Connection, timeout: float) -> None:
        self.connection = connection
        self.link = connection.link
        self.is_greeted = False
        self._timeout = timeout
        self.lock = _native.new_lock()
        """Guards the connection. It is never held while waiting."""
        self._has_leader = False
        self._followers: dict[threading.Lock, Waiter] = {}
        self._has_tender = False
        self._is_listening = False
        self._is_closing = False

    def call(self, start: Callable[..., object], *arguments: object) -> Any:
        """Starts a call with a method of the link, and returns or raises its result."""
        ended: list[Any] = []
        with self.lock:
            start(*arguments, ended)
        self.wait(ended)
        if isinstance(result := ended.pop(), Exception):
            raise result
        return result

    def wait(self, waiter: Waiter, deadline: float = math.inf) -> None:
        try:
            while not waiter:
                with self.lock:
                    leads, self._has_leader = not self._has_leader, True
                if leads:
                    try:
                        self._lead(waiter, deadline)
                    finally:
                        self._has_leader = False
                else:
                    self._follow(waiter, deadline)
                if deadline != math.inf and time.monotonic() >= deadline:
                    return
        finally:
            with self.lock:
                if self._followers:
                    self._wake(needs_leader=not self._has_leader)

    def _lead(self, waiter: Waiter, deadline: float) -> None:
        connection = self.connection
        while True:
            with self.lock:
                if connection.is_closed:
                    return
                connection.read()
                left = self.link.flush()
                if self._followers:
                    self._wake(needs_leader=False)
            if waiter or (patience := deadline - time.monotonic()) <= 0:
                return
            connection.wait(min(left, patience))

    def _follow(self, waiter: Waiter, deadline: float) -> None:
        # Made now, it is of whichever kind a monkey patch has put in place.
        bed = threading.Lock()
        bed.acquire()
        with self.lock:
            if waiter or not self._has_leader:
                return
            self._followers[bed] = waiter
            self.link.nudge()
        try:
            is_woken = bed.acquire(
                timeout=max(min(_FOLLOW_SECONDS, deadline - time.monotonic()), 0)
            )
        finally:
            with self.lock:
                self._followers.pop(bed, None)
        with self.lock:
            if not (is_woken or self.connection.is_closed):
                self.connection.read()
                self.link.flush()
                self.link.nudge()

    def _wake(self, needs_leader: bool) -> None:
        beds = [bed for bed, waiter in self._followers.items() if waiter]
        # Each that is woken passes the lead on in its turn, unless it takes it.
        if needs_leader and not beds:
            beds = list(self._followers)[:1]
        for bed in beds:
            del self._followers[bed]
            bed.release()

    def listen(self) -> None:
        with self.lock:
            self._is_listening = True
            self.link.listen()
        self.tend()

    def next_push(self, seconds: float) -> Push | None:
        deadline, inbox = time.monotonic() + seconds, self.connection.inbox
        while True:
            self.wait(inbox, deadline)
            with self.lock:
                push = inbox.take()
            if push or inbox.is_closed or time.monotonic() >= deadline:
                return push

    def tend(self) -> None:
        """Has a thread repair one-way messages and take pushes while no caller waits."""
        with self.lock:
            if not self._has_tender:
                self._has_tender = True
                senders.add(self)
                _native.start(self._tend)

    def _tend(self) -> None:
        idle_turns = 0
        while True:
            _native.sleep(_TEND_SECONDS)
            with self.lock:
                has_work = self._is_listening or self.link.has_open_sends()
                idle_turns = 0 if has_work else idle_turns + 1
                if self._is_closing or idle_turns > _TENDER_IDLE_TURNS:
                    self._has_tender = False
                    return
                if has_work and not self._has_leader:
                    self.connection.read()
                    self.link.flush()

    def finish(self) -> None:
        """Ends every wait, sees the one-way messages through, and closes."""
        if self.connection.process != this_process():
            # Its lock may have been held at the fork.
            return self.connection.close()
        with self.lock:
            if self._is_closing:
                return
            self._is_closing = self.connection.inbox.is_closed = True
            self.link.dismiss()
            self.link.nudge()
        try:
            deadline = time.monotonic() + self._timeout
            # A leader must not be left waiting for a descriptor that has been closed.
            while time.monotonic() < deadline:
                with self.lock:
                    if not (self._has_leader or self.link.has_open_sends()):
                        break
                self.wait([], time.monotonic() + 0.001)
        finally:
            with self.lock:
                self.link.dismiss()
                self.connection.close()
                self._wake(needs_leader=False)
