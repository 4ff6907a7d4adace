//! The descriptor that Python waits for.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, RawFd},
};

use nix::sys::{
    epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags},
    eventfd::{EfdFlags, EventFd},
};

/// Is readable when the socket is, when that has an error, and after a nudge.
///
/// The socket itself would not do: uvloop stops watching one for good at its first error.
pub struct Signal {
    epoll: Epoll,
    bell: EventFd,
    is_nudged: bool,
}

impl Signal {
    pub fn new(socket: impl AsFd) -> io::Result<Signal> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        epoll.add(socket, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        epoll.add(&bell, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        Ok(Signal { epoll, bell, is_nudged: false })
    }

    pub fn descriptor(&self) -> RawFd {
        self.epoll.0.as_raw_fd()
    }

    pub fn nudge(&mut self) {
        self.is_nudged = self.is_nudged || self.bell.write(1).is_ok();
    }

    pub fn clear(&mut self) {
        self.is_nudged = self.is_nudged && self.bell.read().is_err();
    }
}
