//! The requests that have been sent and not yet answered.

use std::collections::VecDeque;

/// The most requests remembered, 128 MiB a thread. Past it the oldest count as lost at once.
const PENDING_MAX: usize = 1 << 23;

#[derive(Clone, Copy)]
pub(crate) struct Request {
    /// Nanoseconds from the start of the run.
    pub due: u64,
    pub key: u32,
    open: bool,
}

/// Requests are numbered in the order of their sending.
#[derive(Default)]
pub(crate) struct Pending {
    requests: VecDeque<Request>,
    /// The number of the first in `requests`.
    first: u64,
    /// Open requests before this one are overdue.
    first_timely: u64,
    timely: u64,
}

impl Pending {
    /// The number that the next request gets.
    #[inline]
    pub fn next(&self) -> u64 {
        self.first + self.requests.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// How many are open and not overdue.
    pub fn timely(&self) -> u64 {
        self.timely
    }

    #[inline]
    pub fn open(&mut self, due: u64, key: u32) {
        self.requests.push_back(Request { due, key, open: true });
        self.timely += 1;
    }

    /// Closes a request, if it is open.
    #[inline]
    pub fn close(&mut self, number: u64) -> Option<Request> {
        let place = usize::try_from(number.checked_sub(self.first)?).ok()?;
        let request = self.requests.get_mut(place).filter(|request| request.open)?;
        request.open = false;
        self.timely -= u64::from(number >= self.first_timely);
        Some(*request)
    }

    /// Marks the open requests due before `time` as overdue, and returns the last one's number.
    pub fn mark_overdue(&mut self, time: u64) -> Option<u64> {
        self.first_timely = self.first_timely.max(self.first);
        let mut last = None;
        let unmarked = self.requests.range((self.first_timely - self.first) as usize..);
        for request in unmarked.take_while(|request| request.due < time) {
            if request.open {
                self.timely -= 1;
                last = Some(self.first_timely);
            }
            self.first_timely += 1;
        }
        last
    }

    /// Forgets the closed requests at the front, and closes the oldest if it was due before `time`.
    pub fn expire(&mut self, time: u64) -> Option<Request> {
        let closed = self.requests.iter().take_while(|request| !request.open).count();
        self.requests.drain(..closed);
        self.first += closed as u64;
        let expired = self.requests.front()?.due < time || self.requests.len() > PENDING_MAX;
        if expired { self.close(self.first) } else { None }
    }
}
