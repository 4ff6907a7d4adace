//! The mio back end: `sendmmsg`, then epoll to learn which sockets to read.

use std::{
    collections::VecDeque,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    time::Duration,
};

use mio::{Events, Interest, Poll, Token, unix::SourceFd};
use nix::errno::Errno;

use super::batch::Sends;

const SIGNAL: Token = Token(usize::MAX);

pub(super) struct Mio {
    poll: Poll,
    events: Events,
}

impl Mio {
    pub(super) fn new() -> io::Result<Mio> {
        Ok(Mio { poll: Poll::new()?, events: Events::with_capacity(256) })
    }

    /// Ends a sleep whenever `signal` is written to.
    pub(super) fn wake_on(&mut self, signal: BorrowedFd<'_>) -> io::Result<()> {
        self.watch(SIGNAL.0, signal)
    }

    pub(super) fn watch(&mut self, slot: usize, socket: BorrowedFd<'_>) -> io::Result<()> {
        let source = &mut SourceFd(&socket.as_raw_fd());
        self.poll.registry().register(source, Token(slot), Interest::READABLE)
    }

    pub(super) fn unwatch(&mut self, socket: BorrowedFd<'_>) -> io::Result<()> {
        self.poll.registry().deregister(&mut SourceFd(&socket.as_raw_fd()))
    }

    /// Makes `sends`, and notes those that fail.
    pub(super) fn send(sends: &mut Sends<'_, '_>, failures: &mut Vec<(usize, Errno)>) {
        let mut next = 0;
        while next < sends.len() {
            next += sends.send_from(next, usize::MAX).unwrap_or_else(|errno| {
                failures.push((next, errno));
                1
            });
        }
    }

    /// Adds the sockets that have become readable to `ready`; with `sleep`, waits for one.
    pub(super) fn poll(&mut self, sleep: bool, ready: &mut VecDeque<usize>) -> io::Result<()> {
        match self.poll.poll(&mut self.events, (!sleep).then_some(Duration::ZERO)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            result => result?,
        }
        for token in self.events.iter().map(|event| event.token()) {
            if token != SIGNAL && !ready.contains(&token.0) {
                ready.push_back(token.0);
            }
        }
        Ok(())
    }

    /// The sockets that the last poll found with an error.
    pub(super) fn failed(&self) -> impl Iterator<Item = usize> {
        self.events.iter().filter(|event| event.is_error()).map(|event| event.token().0)
    }
}

/// Readable when a poll would find something.
impl AsFd for Mio {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poll.registry().as_fd()
    }
}
