//! Wakes a thread that sleeps in its reactor.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
};

use crossbeam::utils::CachePadded;
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::sleeper::Sleeper;

pub(crate) struct Bell {
    pub sleeper: CachePadded<Sleeper>,
    event: EventFd,
}

impl Bell {
    pub(crate) fn new() -> io::Result<Bell> {
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Bell { sleeper: CachePadded::default(), event })
    }

    /// Call it after queueing work. It costs a system call only if the thread is asleep.
    #[inline]
    pub(crate) fn ring(&self) {
        if self.sleeper.must_wake() {
            // It fails only once the counter has reached 2^64.
            _ = self.event.write(1);
        }
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
