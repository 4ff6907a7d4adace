//! How evenly the real protocol shares the ring when nodes join one by one.

use serde::Serialize;

/// What to simulate.
#[derive(Clone, Debug)]
pub struct Options {
    /// The final size of the ring.
    pub nodes: usize,
    /// Replays the run.
    pub seed: u64,
}

/// The shares once the ring is still.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The final size of the ring.
    pub nodes: usize,
    /// The busiest node's share over the mean share.
    pub max_share_over_mean: f64,
    /// The idlest node's share over the mean share.
    pub min_share_over_mean: f64,
}

/// Grows a ring and measures it. `progress` gets the nodes joined and their final number.
pub fn run(_: &Options, _progress: impl FnMut(u64, u64)) -> Result<Report, crate::Error> {
    todo!()
}
