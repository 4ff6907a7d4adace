//! One call's deadlines, and whether it goes again.

use std::time::Duration;

use crate::{
    Time,
    limits::client::{RETRY_PAUSE_MAX, RETRY_PAUSE_MIN, START_MARGIN},
    support::Backoff,
    wire::client::Failure,
};

const PAUSES: Backoff = Backoff { first: RETRY_PAUSE_MIN, most: RETRY_PAUSE_MAX };

/// A call goes again only for as long as each attempt proves that nothing was handled.
#[derive(Clone, Copy, Default)]
pub(super) struct Attempts {
    start_by: Time,
    give_up: Time,
    retry_at: Time,
    failed: u16,
    last: Option<Failure>,
}

impl Attempts {
    pub fn new(now: Time, timeout: Duration) -> Attempts {
        let (start_by, give_up) = (now + (timeout - START_MARGIN.min(timeout / 5)), now + timeout);
        Attempts { start_by, give_up, ..Attempts::default() }
    }

    /// No handler may start on the call after this.
    #[inline]
    pub fn start_by(&self) -> Time {
        self.start_by
    }

    /// When an attempt that is still unanswered ends in a timeout.
    #[inline]
    pub fn give_up(&self) -> Time {
        self.give_up
    }

    /// The next attempt comes no sooner.
    pub fn retry_at(&self) -> Time {
        self.retry_at
    }

    /// How the last one failed.
    pub fn last(&self) -> Option<Failure> {
        self.last
    }

    /// Plans the next attempt, or gives the failure that ends the call.
    pub fn retry(&mut self, now: Time, failure: Failure) -> Result<(), Failure> {
        self.failed = self.failed.saturating_add(1);
        let (pause, failure) = match failure {
            Failure::Moved if self.failed == 1 => (Duration::ZERO, Failure::Retry),
            Failure::Moved => (PAUSES.wait(self.failed.into()), Failure::Retry),
            _ => (PAUSES.wait(self.failed.into()), failure),
        };
        (self.retry_at, self.last) = (now + pause, Some(failure));
        // The last attempt gets time for its answer, so that it ends in a clear error.
        let has_time = now + 2 * pause < self.start_by;
        let is_transient = matches!(failure, Failure::Busy | Failure::Retry);
        if is_transient && has_time { Ok(()) } else { Err(failure) }
    }
}
