//! How evenly the real protocol shares the ring when nodes join one by one.

use std::time::Duration;

use serde::Serialize;

use crate::{Error, Settings, World, require};

/// Beyond this a run takes hours, since every node keeps up its leases all along.
const NODES_MAX: usize = 4096;
/// Longer than a node waits after a join before it shifts keys.
const STILL_FOR: Duration = Duration::from_secs(5);
/// A ring that still moves this long after the last join is not coming to rest.
const SHIFTING_LIMIT: Duration = Duration::from_secs(600);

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
pub fn run(options: &Options, mut progress: impl FnMut(u64, u64)) -> Result<Report, Error> {
    let &Options { nodes, seed } = options;
    require("nodes", nodes, 1..=NODES_MAX)?;
    let mut world = World::new(seed, Settings { light: true, ..Settings::default() });
    for joined in 1..=nodes {
        world.grow(1)?;
        progress(joined as u64, nodes as u64);
    }
    world.come_to_rest(STILL_FOR, SHIFTING_LIMIT)?;
    let served =
        |host| world.status(host).served.iter().map(|lease| lease.range.share()).sum::<f64>();
    let shares: Vec<f64> = world.hosts().map(|host| served(host) * nodes as f64).collect();
    Ok(Report {
        nodes,
        max_share_over_mean: shares.iter().copied().fold(0.0, f64::max),
        min_share_over_mean: shares.iter().copied().fold(f64::INFINITY, f64::min),
    })
}
