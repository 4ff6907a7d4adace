//! A third of the nodes leave at once, and then as many join.

use std::time::Duration;

use ringway_proto::control::tables::burst_bytes;
use serde::Serialize;

use super::{Options, grown, tables_are_right};
use crate::{Error, Violation, World, check::Breach};

/// Between two looks at each node's traffic and queues.
const STEP: Duration = Duration::from_secs(1);

/// What the storm cost. Bytes are table traffic, sent plus received, with IP and UDP headers.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The size of the ring before and after.
    pub nodes: usize,
    /// From the leaves until every table was right.
    pub seconds_after_leaves: f64,
    /// From the joins until every table was right.
    pub seconds_after_joins: f64,
    /// What a node spent in all, as a mean over those that ran at the end.
    pub mean_bytes: u64,
    /// The most by which any node outran its budget, over any stretch of time.
    pub max_burst_bytes: u64,
    /// What its bucket allows.
    pub allowed_burst_bytes: u64,
    /// The longest queue of events seen. The world itself checks every queue against its bound.
    pub max_queued_events: usize,
}

/// Keeps a bucket for each host, from the bytes that the network carried.
struct Meter {
    budget: u64,
    /// For each host: all its bytes at the last look, and those that the budget has yet to pay.
    hosts: Vec<(u64, u64)>,
    max_burst_bytes: u64,
    max_queued_events: usize,
}

impl Meter {
    fn look(&mut self, world: &World) {
        self.hosts.resize(world.hosts().len(), (0, 0));
        for (host, (seen, owed)) in self.hosts.iter_mut().enumerate() {
            let total = world[host].traffic.table.total();
            *owed = (*owed + total - *seen).saturating_sub(self.budget * STEP.as_secs());
            *seen = total;
            self.max_burst_bytes = self.max_burst_bytes.max(*owed);
        }
        let used = world.running().into_iter().flat_map(|host| world.node(host).occupancy());
        let queued = used.filter(|used| used.name == "table_events").map(|used| used.len);
        self.max_queued_events = queued.fold(self.max_queued_events, usize::max);
    }

    /// Runs until every table is right, and returns how long that took.
    fn run(&mut self, world: &mut World, limit: Duration) -> Result<Duration, Violation> {
        let start = world.now();
        while world.now() - start < limit {
            world.run_for(STEP)?;
            self.look(world);
            if tables_are_right(world) {
                return Ok(world.now() - start);
            }
        }
        Err(world.violation(Breach::new("tables converge", format!("not within {limit:?}"))))
    }
}

/// Runs the storm. The duration in `options` is how long tables may take to get right, each time.
pub fn run(options: &Options) -> Result<Report, Error> {
    let &Options { nodes, duration: limit, table_budget, .. } = options;
    let mut world = grown(options, |_| {})?;
    let before: Vec<u64> = world.hosts().map(|host| world[host].traffic.table.total()).collect();
    let mut meter = Meter {
        budget: table_budget.into(),
        hosts: before.iter().map(|&bytes| (bytes, 0)).collect(),
        max_burst_bytes: 0,
        max_queued_events: 0,
    };

    for host in world.rng().choose_multiple(0..nodes, nodes / 3) {
        world.leave(host);
    }
    let after_leaves = meter.run(&mut world, limit)?;
    // All of them get their seeds before any starts, so that none waits for another.
    for host in (0..nodes / 3).map(|_| world.add_host()).collect::<Vec<_>>() {
        world.start(host);
    }
    let after_joins = meter.run(&mut world, limit)?;

    let spent = |&host: &usize| world[host].traffic.table.total() - before.get(host).unwrap_or(&0);
    let spent: Vec<u64> = world.running().iter().map(spent).collect();
    Ok(Report {
        nodes,
        seconds_after_leaves: after_leaves.as_secs_f64(),
        seconds_after_joins: after_joins.as_secs_f64(),
        mean_bytes: spent.iter().sum::<u64>() / spent.len() as u64,
        max_burst_bytes: meter.max_burst_bytes,
        allowed_burst_bytes: burst_bytes(table_budget, nodes) as u64,
        max_queued_events: meter.max_queued_events,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_get_right_again_and_no_node_outruns_a_lean_budget() -> Result<(), Error> {
        let report = run(&Options { nodes: 100, table_budget: 400, ..Options::default() })?;
        assert!(report.max_burst_bytes <= report.allowed_burst_bytes, "{report:?}");
        Ok(())
    }

    /// A gatherer cannot refuse what it receives, and here that alone is two thirds of its bucket.
    #[test]
    fn on_the_smallest_bucket_the_busiest_node_takes_less_than_two() -> Result<(), Error> {
        for seed in [1, 4, 20] {
            let report =
                run(&Options { nodes: 48, table_budget: 129, seed, ..Options::default() })?;
            assert!(report.max_burst_bytes < 2 * report.allowed_burst_bytes, "{report:?}");
        }
        Ok(())
    }
}
