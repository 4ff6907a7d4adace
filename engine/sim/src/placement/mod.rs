//! How evenly whole nodes share keys and load, and how many keys they move for that.
//!
//! Each experiment fails if a request does, or if any key loses its state.

mod trial;

use std::time::Duration;

use ringway_proto::{Id, Range};

pub use self::trial::{Popularity, Trial};
use crate::{HostId, Violation};

/// Too few requests a second to count as load.
const TRICKLE: f64 = 100.0;
/// The same, but enough to meet every hand-over.
const STREAM: f64 = 1000.0;

/// How one experiment ended.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// The busiest node over its fair share, each time that this was measured.
    pub busiest: Vec<f64>,
    /// The share of the keys that moved. A key counts each time.
    pub moved: f64,
    /// The least that any placement in ranges would have had to move.
    pub least: f64,
    /// The most that a node ever held over its fair share, where nodes left.
    pub fullest_heir: Option<f64>,
    /// The share of the keys that moved an hour once a steady load had settled, where there was one.
    pub moved_when_steady: Option<f64>,
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Nodes of these weights join the first, and run for half a minute.
pub fn weighted(seed: u64, weights: &[u16]) -> Result<Outcome, Violation> {
    let (mut trial, keys) = (Trial::new(seed, &weights[..1])?, Popularity::zipf(1000, 0.0, 0));
    let start = trial.world.now();
    for &weight in &weights[1..] {
        trial.call(&keys, STREAM / 2.0, seconds(1))?;
        trial.join(weight)?;
    }
    trial.call(&keys, STREAM / 2.0, seconds(30))?;
    trial.check_nothing_lost()?;
    Ok(Outcome {
        busiest: vec![trial.busiest_by_share()],
        moved: trial.share_moved(start),
        least: 1.0 - trial.fair_share(0),
        ..Outcome::default()
    })
}

/// Half of the `nodes` are told to leave at once. The rest are measured at each of `times` after.
pub fn half_leave(
    seed: u64,
    nodes: usize,
    are_adjacent: bool,
    times: &[Duration],
) -> Result<Outcome, Violation> {
    let (mut trial, keys) = (Trial::new(seed, &vec![1; nodes])?, Popularity::zipf(2000, 0.0, 0));
    trial.call(&keys, STREAM, seconds(3))?;
    let (start, mut ring) = (trial.world.now(), trial.ranges());
    if !are_adjacent {
        trial.world.rng().shuffle(&mut ring);
    }
    let (leavers, stayers) = ring.split_at(nodes / 2);
    leavers.iter().for_each(|&(host, _)| trial.world.leave(host));
    trial.call(&keys, STREAM, seconds(8))?;
    let mut busiest = Vec::new();
    for &time in times {
        trial.call(&keys, TRICKLE, (start + time).saturating_sub(trial.world.now()))?;
        busiest.push(trial.busiest_by_share());
    }
    trial.check_nothing_lost()?;
    let held = |&(host, _): &(HostId, Range)| trial.most_held(host, start) / trial.fair_share(host);
    let surplus =
        |&(host, range): &(HostId, Range)| (range.share() - trial.fair_share(host)).max(0.0);
    Ok(Outcome {
        busiest,
        moved: trial.share_moved(start),
        least: ring.iter().map(surplus).sum(),
        fullest_heir: stayers.iter().map(held).reduce(f64::max),
        moved_when_steady: None,
    })
}

/// A lopsided load.
#[derive(Clone, Copy, Debug)]
pub struct Skew {
    /// The size of the cluster.
    pub nodes: usize,
    /// How many keys are called.
    pub keys: usize,
    /// The exponent of Zipf's law.
    pub exponent: f64,
    /// Requests a second.
    pub rate: f64,
    /// The mean time for which a call blocks its shard.
    pub call_time: Duration,
    /// How often other keys become the hot ones.
    pub editions: u64,
    /// The time that the cluster gets to settle each time.
    pub settling: Duration,
    /// For how long after that it is measured.
    pub steady: Duration,
}

/// Here a node's fair share is the best that the hottest key allows, by requests handled.
pub fn skewed(seed: u64, skew: Skew) -> Result<Outcome, Violation> {
    let mut trial = Trial::new(seed, &vec![1; skew.nodes])?;
    for host in trial.world.hosts() {
        let handler = &mut trial.world[host].handler;
        (handler.blocking, handler.slowness) = (1.0, 2 * skew.call_time);
    }
    let (mut outcome, mut moved_when_steady) = (Outcome::default(), 0.0);
    for edition in 0..skew.editions {
        let keys = Popularity::zipf(skew.keys, skew.exponent, seed * skew.editions + edition);
        let (start, before) = (trial.world.now(), trial.ranges());
        trial.call(&keys, skew.rate, skew.settling)?;
        let settled = trial.world.now();
        trial.call(&keys, skew.rate, skew.steady)?;

        let shares: Vec<_> = keys.shares().collect();
        let best = shares[0].1.max(1.0 / skew.nodes as f64);
        let load =
            |range: Range| shares.iter().filter(|it| range.contains(it.0)).map(|it| it.1).sum();
        let reached = trial.ranges().into_iter().map(|(_, range)| load(range)).fold(0.0, f64::max);
        outcome.busiest.push(trial.busiest_by_requests(settled) / best);
        outcome.moved += trial.share_moved(start);
        outcome.least +=
            before.iter().map(|&(_, range)| least_trim(range, &shares, reached)).sum::<f64>();
        moved_when_steady += trial.share_moved(settled);
    }
    trial.check_nothing_lost()?;
    let hours = skew.steady.as_secs_f64() * skew.editions as f64 / 3600.0;
    Ok(Outcome { moved_when_steady: Some(moved_when_steady / hours), ..outcome })
}

/// The least share of the ring to cut off the ends of `range`, so that its load is `most` at most.
fn least_trim(range: Range, shares: &[(Id, f64)], most: f64) -> f64 {
    let inside = shares.iter().filter(|(id, _)| range.contains(*id));
    let mut keys =
        Vec::from_iter(inside.map(|&(id, share)| ((id - range.start).fraction(), share)));
    keys.extend([(0.0, 0.0), (range.share(), 0.0)]);
    keys.sort_by(|one, other| one.0.total_cmp(&other.0));
    // The widest stretch between two keys that are both given up.
    let (mut widest, mut first, mut load) = (0.0, 0, 0.0);
    for last in 1..keys.len() {
        while load > most * (1.0 + 1e-9) {
            first += 1;
            load -= keys[first].1;
        }
        widest = f64::max(widest, keys[last].0 - keys[first].0);
        load += keys[last].1;
    }
    range.share() - widest
}
