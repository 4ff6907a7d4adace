//! The fence layer alone, against an adversary that chooses every intent.
//!
//! In a whole node the ring layer seldom asks for the same key twice, and sealing hides repeated
//! and misdirected datagrams. Neither is there to help here, so safety rests on the lease rules.

mod adversary;
mod arena;
mod calm;
mod judge;

use std::{collections::VecDeque, fmt};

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

impl Failure {
    /// Whether the cluster only failed to mend itself, and broke no rule of safety.
    pub fn is_stall(&self) -> bool {
        self.reason.starts_with(calm::STALLED)
    }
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
