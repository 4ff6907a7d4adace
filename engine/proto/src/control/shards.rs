//! What the control plane knows of its shards.

use std::time::Duration;

use crate::{
    Epoch, Sickness, Time, Vitals,
    limits::shard::{SNAPSHOT_INTERVAL_MAX, STALLED_KEYS_MIN, STUCK_AFTER},
};

pub struct Shards {
    vitals: Vec<Vitals>,
    /// For each, how long it has left a snapshot untaken, if it has.
    lags: Vec<Option<Duration>>,
    serial: u64,
    /// How long ago the last snapshot was made.
    quiet: Duration,
    clock: Time,
}

impl Shards {
    pub fn new(now: Time, count: u8) -> Shards {
        let (vitals, lags) = (vec![Vitals::default(); count.into()], vec![None; count.into()]);
        Shards { vitals, lags, serial: 0, quiet: Duration::ZERO, clock: now }
    }

    pub fn vitals(&self) -> &[Vitals] {
        &self.vitals
    }

    /// The newest snapshot.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    pub fn next_snapshot(&mut self) {
        self.serial += 1;
        self.quiet = Duration::ZERO;
        for lag in &mut self.lags {
            lag.get_or_insert_default();
        }
    }

    /// Whether the shards should get a snapshot only to show that they still turn.
    pub fn wants_snapshot(&self) -> bool {
        self.quiet >= SNAPSHOT_INTERVAL_MAX
    }

    /// Returns what that shard said before.
    pub fn report(&mut self, shard: u8, vitals: Vitals) -> Vitals {
        self.lags[usize::from(shard)] = (vitals.serial < self.serial).then_some(Duration::ZERO);
        std::mem::replace(&mut self.vitals[usize::from(shard)], vitals)
    }

    /// A long step is a pause of the whole process, which is no shard's fault.
    pub fn advance(&mut self, now: Time) {
        let step = (now - std::mem::replace(&mut self.clock, now)).min(SNAPSHOT_INTERVAL_MAX);
        self.quiet += step;
        self.lags.iter_mut().flatten().for_each(|lag| *lag += step);
    }

    pub fn spent_epoch(&self) -> Epoch {
        self.vitals.iter().map(|shard| shard.spent_epoch).max().unwrap_or_default()
    }

    /// Why the shards cannot do their keys' work, if they cannot.
    pub fn symptom(&self) -> Option<Sickness> {
        let stalled_keys: usize = self.vitals.iter().map(|shard| shard.stalled_keys).sum();
        if self.lags.iter().flatten().any(|&lag| lag >= STUCK_AFTER) {
            Some(Sickness::HandlerStuck)
        } else {
            let hang = (stalled_keys >= STALLED_KEYS_MIN).then_some(Sickness::CallsHang);
            self.vitals.iter().find_map(|shard| shard.sickness).or(hang)
        }
    }
}
