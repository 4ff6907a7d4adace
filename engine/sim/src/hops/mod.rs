//! Routing over a population of any size.

use serde::Serialize;

/// What to simulate.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The expected size of the population.
    pub nodes: u64,
    /// How many random keys to look up, each from a random node.
    pub lookups: u64,
    /// Replays the run.
    pub seed: u64,
}

/// What the lookups cost.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The mean number of hops to the owner.
    pub mean_hops: f64,
    /// The hops within which 99% of lookups ended.
    pub p99_hops: u32,
    /// The mean number of distinct nodes in a node's tables.
    pub table_entries: u64,
    /// Lookups that ended anywhere but at the true owner.
    pub misrouted: u64,
}

/// Runs the lookups. `progress` gets the lookups done and their total.
pub fn run(_: &Options, _progress: impl FnMut(u64, u64)) -> Result<Report, crate::Error> {
    todo!()
}
