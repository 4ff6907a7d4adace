//! A third of the nodes leave at once, and then as many join.

use ringway_proto::route::burst_bytes;
use serde::Serialize;

use super::{Options, grown, wait_for_tables};
use crate::{Error, World};

/// What the storm cost. Bytes are table traffic, sent plus received, with IP and UDP headers.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The size of the ring before and after.
    pub nodes: usize,
    /// From the leaves until every table was right.
    pub seconds_after_leaves: f64,
    /// From the joins until every table was right.
    pub seconds_after_joins: f64,
    /// The mean over the nodes that ran at the end.
    pub mean_bytes: u64,
    /// The busiest of them.
    pub max_bytes: u64,
    /// A full bucket, and the budget for as long as the storm took.
    pub allowed_bytes: u64,
    /// The longest queue of events seen. The world itself checks every queue against its bound.
    pub max_queued_events: usize,
}

/// Runs the storm. The duration in `options` is how long tables may take to get right, each time.
pub fn run(options: &Options) -> Result<Report, Error> {
    let &Options { nodes, duration: limit, table_budget, .. } = options;
    let mut world = grown(options, |_| {})?;
    let before: Vec<u64> = world.hosts().map(|host| world[host].traffic.table.total()).collect();
    let mut max_queued_events = 0;
    let mut watch = |world: &World| {
        let used = world.running().into_iter().flat_map(|host| world.node(host).occupancy());
        let queued = used.filter(|used| used.name == "table_events").map(|used| used.len);
        max_queued_events = queued.fold(max_queued_events, usize::max);
    };

    for host in world.rng().choose_multiple(0..nodes, nodes / 3) {
        world.leave(host);
    }
    let after_leaves = wait_for_tables(&mut world, limit, &mut watch)?;
    // All of them get their seeds before any starts, so that none waits for another.
    for host in (0..nodes / 3).map(|_| world.add_host()).collect::<Vec<_>>() {
        world.start(host);
    }
    let after_joins = wait_for_tables(&mut world, limit, &mut watch)?;

    let spent = |&host: &usize| world[host].traffic.table.total() - before.get(host).unwrap_or(&0);
    let spent: Vec<u64> = world.running().iter().map(spent).collect();
    let refilled = f64::from(table_budget) * (after_leaves + after_joins).as_secs_f64();
    Ok(Report {
        nodes,
        seconds_after_leaves: after_leaves.as_secs_f64(),
        seconds_after_joins: after_joins.as_secs_f64(),
        mean_bytes: spent.iter().sum::<u64>() / spent.len() as u64,
        max_bytes: spent.iter().copied().max().unwrap_or(0),
        allowed_bytes: burst_bytes(table_budget, nodes) as u64 + refilled as u64,
        max_queued_events,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_get_right_again_within_a_lean_budget() -> Result<(), Error> {
        let report = run(&Options { nodes: 48, table_budget: 129, ..Options::default() })?;
        assert!(report.mean_bytes <= report.allowed_bytes, "{report:?}");
        Ok(())
    }
}
