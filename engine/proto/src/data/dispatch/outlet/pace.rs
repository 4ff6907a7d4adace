//! How fast traffic that has waited goes to the server, which cannot say when it is full.
//!
//! A backlog leaves at a fixed, gentle rate. New traffic that queues behind it pays its own way and
//! a quarter more, so no steady rate is capped, and the backlog shrinks faster where more comes in.

use std::time::Duration;

use crate::{
    Time,
    limits::shard::{BACKLOG_BURST_BYTES, BACKLOG_BYTES_PER_SECOND, BACKLOG_INTERVAL},
};

/// The most credit that one wait earns, so that a shard that was held up sends no flood.
const GAP_MAX: Duration = Duration::from_millis(10);

pub(super) struct Pace {
    /// Bytes that may leave now. One message may overdraw it.
    credit: i64,
    refilled_at: Time,
    /// A node's shards share one server, so each has its part of the rate and of the burst.
    rate: i64,
    burst: i64,
}

impl Pace {
    pub fn new(shards: u8) -> Pace {
        let part = |whole: usize| (whole / usize::from(shards.max(1))) as i64;
        let (rate, burst) = (part(BACKLOG_BYTES_PER_SECOND), part(BACKLOG_BURST_BYTES));
        Pace { credit: burst, refilled_at: Time::ZERO, rate, burst }
    }

    /// Adds what the time since the last call has earned.
    pub fn refill(&mut self, now: Time, has_backlog: bool) {
        let gap = now - self.refilled_at;
        let gap = gap.min(if has_backlog { GAP_MAX } else { Duration::from_secs(1) });
        let earned = self.rate * gap.as_micros() as i64 / 1_000_000;
        if earned > 0 {
            (self.credit, self.refilled_at) = (self.credit + earned, now);
        }
        if !has_backlog {
            self.credit = self.credit.min(self.burst);
        }
    }

    #[inline]
    pub fn has_credit(&self) -> bool {
        self.credit > 0
    }

    /// New traffic has queued behind the backlog.
    pub fn earn(&mut self, cost: usize) {
        self.credit += (cost + cost / 4) as i64;
    }

    pub fn spend(&mut self, cost: usize) {
        self.credit = self.credit.max(0) - cost as i64;
    }

    /// When more of a backlog may leave.
    pub fn due(&self) -> Time {
        if self.has_credit() { self.refilled_at } else { self.refilled_at + BACKLOG_INTERVAL }
    }
}
