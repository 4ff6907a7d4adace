//! Random clusters under random faults.

use std::num::NonZeroUsize;

use serde::Serialize;

/// What to simulate.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// How many seeds to run.
    pub runs: u64,
    /// The first seed. The others follow it.
    pub seed: u64,
    /// How many seeds run at once; by default, one for each core.
    pub threads: Option<NonZeroUsize>,
    /// Give a failure's whole trace, not only its end.
    pub full_trace: bool,
}

/// What the runs found.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// How many seeds ran.
    pub runs: u64,
    /// How many of them broke an invariant.
    pub violations: u64,
    /// Those seeds, lowest first.
    pub failures: Vec<Failure>,
}

/// A seed that broke an invariant. Its `Display` has the replay command and the trace.
#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    /// The seed.
    pub seed: u64,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "seed {}", self.seed)
    }
}

/// Runs the seeds. `progress` gets the runs done and their total, on the calling thread.
pub fn run(_: &Options, _progress: impl FnMut(u64, u64)) -> Result<Report, crate::Error> {
    todo!()
}
