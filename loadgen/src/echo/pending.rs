//! The requests that have been sent and not yet answered.

use std::collections::VecDeque;

use crate::target::Request;

/// The most requests remembered, 192 MiB a thread. Past it the oldest count as lost at once.
const PENDING_MAX: usize = 1 << 23;

/// Requests are numbered in the order of their sending.
#[derive(Default)]
pub(super) struct Pending {
    /// `None` once closed.
    requests: VecDeque<Option<Request>>,
    /// The number of the first in `requests`.
    first: u64,
    /// Open requests before this one are overdue.
    first_timely: u64,
    timely: u64,
}

impl Pending {
    /// How many are open and not overdue.
    pub fn timely(&self) -> u64 {
        self.timely
    }

    /// Returns the request's number.
    #[inline]
    pub fn open(&mut self, request: Request) -> u64 {
        self.requests.push_back(Some(request));
        self.timely += 1;
        self.first + self.requests.len() as u64 - 1
    }

    /// Closes a request, if it is open.
    #[inline]
    pub fn close(&mut self, number: u64) -> Option<Request> {
        let place = usize::try_from(number.checked_sub(self.first)?).ok()?;
        let request = self.requests.get_mut(place)?.take()?;
        self.timely -= u64::from(number >= self.first_timely);
        Some(request)
    }

    /// Marks the open requests due before `time` as overdue, and returns when the last was due.
    pub fn mark_overdue(&mut self, time: u64) -> Option<u64> {
        self.first_timely = self.first_timely.max(self.first);
        let mut last = None;
        let unmarked = self.requests.range((self.first_timely - self.first) as usize..);
        for request in unmarked.take_while(|request| request.is_none_or(|it| it.due < time)) {
            if let Some(request) = request {
                self.timely -= 1;
                last = Some(request.due);
            }
            self.first_timely += 1;
        }
        last
    }

    /// Forgets the closed requests at the front, and closes the oldest if it was due before `time`.
    pub fn expire(&mut self, time: u64) -> Option<Request> {
        let closed = self.requests.iter().take_while(|request| request.is_none()).count();
        self.requests.drain(..closed);
        self.first += closed as u64;
        let expired = (*self.requests.front()?)?.due < time || self.requests.len() > PENDING_MAX;
        if expired { self.close(self.first) } else { None }
    }
}
