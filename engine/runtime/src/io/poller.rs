//! Sleeping until a descriptor is readable or a time has come.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use nix::{
    poll::{PollFd, PollFlags, ppoll},
    sys::{
        epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout},
        timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags},
    },
};
use ringway_proto::Time;

/// Waits until `descriptor` has something to read. False after `timeout` or a signal.
pub fn wait_readable(descriptor: BorrowedFd<'_>, timeout: Duration) -> bool {
    let timeout = i32::try_from(timeout.as_secs()).is_ok().then(|| timeout.into());
    ppoll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], timeout, None) == Ok(1)
}

const TIMER: u64 = u64::MAX;

/// One thread sleeps in it, and any other may change what it sleeps for without waking it.
pub(crate) struct Poller {
    epoll: Epoll,
    timer: TimerFd,
}

impl Poller {
    pub(crate) fn new() -> io::Result<Poller> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let timer = TimerFd::new(ClockId::CLOCK_BOOTTIME, TimerFlags::TFD_CLOEXEC)?;
        // Each expiry is an edge, so the timer is never read.
        epoll.add(&timer, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, TIMER))?;
        Ok(Poller { epoll, timer })
    }

    /// Replaces the time at which the sleep ends.
    pub(crate) fn wake_at(&self, time: Time) {
        let at = Expiration::OneShot(Duration::from_nanos(time.as_nanos().max(1)).into());
        self.timer.set(at, TimerSetTimeFlags::TFD_TIMER_ABSTIME).expect("the time is in range");
    }

    /// Adds a descriptor, unarmed.
    pub(crate) fn add(&self, descriptor: impl AsFd, token: u64) -> io::Result<()> {
        Ok(self.epoll.add(descriptor, EpollEvent::new(EpollFlags::EPOLLONESHOT, token))?)
    }

    /// An armed descriptor ends one sleep once it is readable.
    pub(crate) fn set_armed(&self, descriptor: impl AsFd, token: u64, is_armed: bool) {
        let readable = if is_armed { EpollFlags::EPOLLIN } else { EpollFlags::empty() };
        let mut event = EpollEvent::new(readable | EpollFlags::EPOLLONESHOT, token);
        self.epoll.modify(descriptor, &mut event).expect("the descriptor has been added");
    }

    pub(crate) fn remove(&self, descriptor: impl AsFd) {
        _ = self.epoll.delete(descriptor);
    }

    /// Sleeps, and gives the tokens of the descriptors that have become readable.
    pub(crate) fn sleep(&self) -> impl Iterator<Item = u64> {
        let mut events = [EpollEvent::empty(); 32];
        let count = self.epoll.wait(&mut events, EpollTimeout::NONE).unwrap_or(0);
        events.into_iter().take(count).map(|event| event.data()).filter(|&token| token != TIMER)
    }
}
