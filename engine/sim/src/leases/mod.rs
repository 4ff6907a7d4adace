//! The fence layer alone, against an adversary that chooses every intent.
//!
//! In a whole node the ring layer seldom asks for the same key twice, and sealing hides repeated
//! and misdirected datagrams. Neither is there to help here, so safety rests on the lease rules.

mod adversary;
mod arena;
mod calm;
mod judge;

use std::{collections::VecDeque, fmt};

#[cfg(feature = "weaken")]
use ringway_proto::support::weaken::Weakening;
#[cfg(feature = "weaken")]
use ringway_proto::support::weaken::{self};

use self::{adversary::Adversary, arena::Arena};

/// A run that broke an invariant.
#[derive(Debug)]
pub struct Failure {
    /// Replays the run.
    pub seed: u64,
    /// What went wrong.
    pub reason: String,
    /// The last faults and changes of owner.
    pub trace: VecDeque<String>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "leases alone, seed {}: {}", self.seed, self.reason)?;
        self.trace.iter().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

impl std::error::Error for Failure {}

/// Runs one seed: random faults, then a calm in which every key must find an owner again.
pub fn run(seed: u64) -> Result<(), Failure> {
    let mut arena = Arena::new(seed);
    let outcome = Adversary::new(&mut arena).run(&mut arena).and_then(|()| calm::run(&mut arena));
    outcome.map_err(|reason| Failure { seed, reason, trace: arena.trace })
}

/// The first failure among `seeds` with `weakening` in force on this thread. A stall counts only
/// against the rules that exist to prevent one.
#[cfg(feature = "weaken")]
pub fn expose(weakening: Weakening, seeds: impl Iterator<Item = u64>) -> Option<Failure> {
    let stalls = matches!(weakening, Weakening::DeafKeepsClaiming | Weakening::NoTieBreak);
    weaken::set(Some(weakening));
    let mut failures = seeds.filter_map(|seed| run(seed).err());
    let failure = failures.find(|failure| failure.reason.starts_with(calm::STALLED) == stalls);
    weaken::set(None);
    failure
}
