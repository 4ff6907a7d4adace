//! The token bucket behind `--table-budget` (E5).

use std::time::Duration;

use crate::{Time, limits::route::ENTRY_WIRE_BYTES};

/// What a node's bucket holds: a minute of its budget, or two copies of its table if that is more.
pub fn burst_bytes(budget: u32, entries: usize) -> usize {
    (budget as usize).saturating_mul(60).max(2 * entries * ENTRY_WIRE_BYTES)
}

/// Bytes spent that a steady rate has not yet made up for. The caller says how many are too many,
/// since that follows the size of its table.
#[derive(Debug)]
pub struct TokenBucket {
    bytes_a_second: f64,
    full_at: Time,
}

impl TokenBucket {
    /// A full bucket.
    pub fn new(bytes_a_second: f64) -> TokenBucket {
        TokenBucket { bytes_a_second: bytes_a_second.max(1.0), full_at: Time::ZERO }
    }

    /// How long `bytes` take at this share of the rate.
    pub fn time_for(&self, bytes: usize, share: f64) -> Duration {
        Duration::from_secs_f64(bytes as f64 / (self.bytes_a_second * share))
    }

    /// Takes `bytes` out. Debt beyond `debt_max` is forgiven, or a peer that sends too much could
    /// silence this node for good.
    pub fn spend(&mut self, now: Time, bytes: usize, debt_max: usize) {
        let full_at = self.full_at.max(now) + self.time_for(bytes, 1.0);
        self.full_at = full_at.min(now + self.time_for(debt_max, 1.0));
    }

    /// The bytes that are missing.
    pub fn debt(&self, now: Time) -> usize {
        ((self.full_at - now).as_secs_f64() * self.bytes_a_second) as usize
    }

    /// How long until no more than `bytes` are missing.
    pub fn wait(&self, now: Time, bytes: usize) -> Duration {
        (self.full_at - now).saturating_sub(self.time_for(bytes, 1.0))
    }
}

/// All table traffic, sent and received, against the rate that is allowed.
#[derive(Debug)]
pub struct Budget {
    rate: u32,
    bucket: TokenBucket,
    /// The size of table that the bucket is made for.
    entries: usize,
}

impl Budget {
    pub fn new(rate: u32) -> Budget {
        Budget { rate, bucket: TokenBucket::new(rate.into()), entries: 0 }
    }

    pub fn rate(&self) -> u32 {
        self.rate
    }

    pub fn fit(&mut self, entries: usize) {
        self.entries = entries;
    }

    pub fn burst_bytes(&self) -> usize {
        burst_bytes(self.rate, self.entries)
    }

    pub fn spend(&mut self, now: Time, bytes: usize) {
        self.bucket.spend(now, bytes, 2 * self.burst_bytes());
    }

    /// How long `bytes` take at this share of the rate.
    pub fn time_for(&self, bytes: usize, share: f64) -> Duration {
        self.bucket.time_for(bytes, share)
    }

    /// When the bucket will hold at least this share of its tokens.
    pub fn refilled_at(&self, now: Time, share: f64) -> Time {
        now + self.bucket.wait(now, (self.burst_bytes() as f64 * (1.0 - share)) as usize)
    }
}
