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
    /// For each, what it last said of its attached application.
    applications_up: Vec<Option<bool>>,
    serial: u64,
    /// What that snapshot was made from.
    basis: Option<[u64; 4]>,
    /// How long ago the last snapshot was made.
    quiet: Duration,
    clock: Time,
}

impl Shards {
    pub fn new(now: Time, count: u8) -> Shards {
        Shards {
            vitals: vec![Vitals::default(); count.into()],
            lags: vec![None; count.into()],
            applications_up: vec![None; count.into()],
            serial: 0,
            basis: None,
            quiet: Duration::ZERO,
            clock: now,
        }
    }

    pub fn vitals(&self) -> &[Vitals] {
        &self.vitals
    }

    /// The newest snapshot.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// Moves on to the next serial if the `basis` of a snapshot has changed, or if the shards should
    /// get one only to show that they still turn.
    pub fn renew_snapshot(&mut self, basis: [u64; 4]) -> bool {
        let is_due =
            self.basis.replace(basis) != Some(basis) || self.quiet >= SNAPSHOT_INTERVAL_MAX;
        if is_due {
            (self.serial, self.quiet) = (self.serial + 1, Duration::ZERO);
            self.lags.iter_mut().for_each(|lag| _ = lag.get_or_insert_default());
        }
        is_due
    }

    pub fn outdate_snapshot(&mut self) {
        self.basis = None;
    }

    /// Whether all applications are up, if that is news. There is none until each shard has had one.
    pub fn report_application(&mut self, shard: u8, up: bool) -> Option<bool> {
        let all = |each: &[Option<bool>]| each.iter().try_fold(true, |all, &one| Some(all & one?));
        let before = all(&self.applications_up);
        self.applications_up[usize::from(shard)] = Some(up);
        all(&self.applications_up).filter(|&after| Some(after) != before)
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

    /// Whether a shard that still turns has state that another node would take.
    pub fn has_state_to_give(&self) -> bool {
        let turns = |lag: &Option<Duration>| lag.is_none_or(|lag| lag < STUCK_AFTER);
        self.vitals.iter().zip(&self.lags).any(|(shard, lag)| shard.has_state_to_give && turns(lag))
    }

    /// Whether every shard's handler hands its state over, or keeps none.
    pub fn is_movable(&self) -> bool {
        self.vitals.iter().all(|shard| shard.is_movable)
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
            let is_mute = !self.vitals.iter().any(|shard| shard.is_answering);
            let hang = (is_mute && stalled_keys >= STALLED_KEYS_MIN).then_some(Sickness::CallsHang);
            self.vitals.iter().find_map(|shard| shard.sickness).or(hang)
        }
    }
}
