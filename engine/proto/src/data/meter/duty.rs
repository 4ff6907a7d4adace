//! How much of its time a shard works.
//!
//! Its turns show the calls that block, and leave out the system call that both sends and sleeps.
//! Its thread's processor time does the opposite. The larger of the two counts.

use std::{mem, time::Duration};

use crate::{Time, limits::load::LOAD_INTERVAL};

#[derive(Default)]
pub(in crate::data) struct Duty {
    working_since: Option<Time>,
    worked_nanos: u64,
    /// When the processor time was last read, and what it was.
    reading: Option<(Time, Duration)>,
    /// Between the last two readings.
    processor_share: f64,
}

impl Duty {
    #[inline]
    pub fn begin(&mut self, now: Time) {
        self.working_since.get_or_insert(now);
    }

    /// With `goes_on`, more work follows with no sleep between.
    #[inline]
    pub fn end(&mut self, now: Time, goes_on: bool) {
        if let Some(since) = mem::replace(&mut self.working_since, goes_on.then_some(now)) {
            self.worked_nanos += now.as_nanos().saturating_sub(since.as_nanos());
        }
    }

    /// Reads the processor time about once an interval, since that is a system call.
    pub fn review(&mut self, now: Time, read: impl FnOnce() -> Option<Duration>) {
        if self.reading.is_none_or(|(at, _)| now - at >= LOAD_INTERVAL)
            && let Some(time) = read()
            && let Some((at, before)) = self.reading.replace((now, time))
        {
            self.processor_share = time.saturating_sub(before).div_duration_f64(now - at);
        }
    }

    /// The share of the `span` since the last call.
    pub fn take_share(&mut self, span: Duration) -> f64 {
        let worked = Duration::from_nanos(mem::take(&mut self.worked_nanos));
        worked.div_duration_f64(span).max(self.processor_share)
    }
}
