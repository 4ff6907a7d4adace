//! One call's deadlines, and whether it goes again.

use std::time::Duration;

use super::CallError;
use crate::{
    Time,
    limits::client::{RETRY_PAUSE_MAX, RETRY_PAUSE_MIN, START_MARGIN},
    support::Backoff,
};

const PAUSES: Backoff = Backoff { first: RETRY_PAUSE_MIN, most: RETRY_PAUSE_MAX };

/// A call goes again only for as long as each attempt proves that nothing was handled.
#[derive(Clone, Copy, Debug)]
pub struct Attempts {
    start_by: Time,
    give_up: Time,
    failed: u32,
}

impl Attempts {
    /// A call whose first attempt is made now.
    pub fn new(now: Time, timeout: Duration) -> Attempts {
        let margin = START_MARGIN.min(timeout / 5);
        Attempts { start_by: now + (timeout - margin), give_up: now + timeout, failed: 0 }
    }

    /// No handler may start on the request after this.
    pub fn start_by(&self) -> Time {
        self.start_by
    }

    /// When an attempt that is still unanswered ends in [`CallError::Timeout`].
    pub fn give_up(&self) -> Time {
        self.give_up
    }

    /// When to make the next attempt, or the error that ends the call.
    pub fn retry(&mut self, now: Time, error: CallError) -> Result<Time, CallError> {
        self.failed = self.failed.saturating_add(1);
        let pause = PAUSES.wait(self.failed);
        // The last attempt gets time for its answer, so that it ends in a clear error.
        let has_time = now + 2 * pause < self.start_by;
        if error.is_transient() && has_time { Ok(now + pause) } else { Err(error) }
    }
}
