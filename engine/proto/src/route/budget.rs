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
pub(super) struct Bucket {
    bytes_a_second: f64,
    full_at: Time,
}

impl Bucket {
    /// A full bucket.
    pub fn new(bytes_a_second: f64) -> Bucket {
        Bucket { bytes_a_second: bytes_a_second.max(1.0), full_at: Time::ZERO }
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
