//! The real protocol builds four rings, and its hops are set against those of [`hops`].
//!
//! Small blocks and regions make a few thousand nodes route as a trillion would.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use ringway_proto::{
    Id, Range,
    control::{Status, tables::TableConfig},
    snapshot::Routes,
};
use serde::Serialize;

use crate::{Error, Settings, World, hops, require};

/// More would take hours.
const NODES_MAX: usize = 16_384;
/// Far longer than a join takes.
const JOIN_LIMIT: Duration = Duration::from_secs(30);
/// Nodes that join in one simulated second. Tables keep up with that on the default budget.
const JOINS_A_SECOND: u32 = 100;
const LOOKUPS: u64 = 20_000;
/// As many as a message may take.
const HOPS_MAX: usize = 32;

/// What to simulate.
#[derive(Clone, Debug)]
pub struct Options {
    /// The size of the ring.
    pub nodes: usize,
    /// How many bits of a key each rotated ring resolves.
    pub block_bits: u32,
    /// How many nodes a region should hold.
    pub region_nodes: usize,
    /// How long slow probes get to renew fingers and leaves, after the last join.
    pub rest: Duration,
    /// Replays the run.
    pub seed: u64,
}

/// Four blocks of three bits, for 2^12 nodes.
impl Default for Options {
    fn default() -> Options {
        Options {
            nodes: 4096,
            block_bits: 3,
            region_nodes: 8,
            rest: Duration::from_secs(60),
            seed: 1,
        }
    }
}

/// The hops by the tables that the protocol built, and by ideal ones.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The size of the ring.
    pub nodes: usize,
    /// The mean number of hops to the owner.
    pub mean_hops: f64,
    /// The same from [`hops::run`].
    pub ideal_mean_hops: f64,
    /// The mean number of distinct nodes in a node's tables.
    pub table_entries: u64,
    /// The same from [`hops::run`].
    pub ideal_table_entries: u64,
    /// Lookups that ended anywhere but at the owner.
    pub misrouted: u64,
}

/// Grows the ring and looks keys up. `progress` gets the nodes joined and their final number.
pub fn run(options: &Options, mut progress: impl FnMut(u64, u64)) -> Result<Report, Error> {
    let &Options { nodes, block_bits, region_nodes, rest, seed } = options;
    require("nodes", nodes, 1..=NODES_MAX)?;
    let same = hops::Options {
        nodes: nodes as u64,
        lookups: LOOKUPS,
        seed,
        block_bits,
        region_nodes,
        ..Default::default()
    };
    let ideal = hops::run(&same, |_, _| {})?;

    let tables = TableConfig { block_bits, region_size: region_nodes, ..TableConfig::default() };
    let mut world = World::new(seed, Settings { light: true, tables, ..Settings::default() });
    for joined in 1..=nodes {
        let host = world.spawn();
        world.run_until(JOIN_LIMIT, "a new node is a member", |world| {
            world.status(host).intent.is_some()
        })?;
        world.run_for(Duration::from_secs(1) / JOINS_A_SECOND)?;
        progress(joined as u64, nodes as u64);
    }
    world.run_for(rest)?;
    world.settle(JOIN_LIMIT)?;

    let statuses = world.statuses();
    let view = |(host, status): (_, Status)| {
        Some((status.me.id, (status.intent?, world.snapshot(host).routes)))
    };

    let ring: BTreeMap<Id, (Range, Arc<Routes>)> = statuses.into_iter().filter_map(view).collect();
    let ids: Vec<Id> = ring.keys().copied().collect();
    let (mut hops, mut misrouted) = (0, 0);
    for _ in 0..LOOKUPS {
        let (key, origin) = (Id::random(world.rng()), ids[world.rng().usize(..ids.len())]);
        let next = |(_, routes): &&(Range, Arc<Routes>)| ring.get(&routes.next_hop(key)?.peer().id);
        let mut path = std::iter::successors(ring.get(&origin), next).take(HOPS_MAX + 1);
        match path.position(|(range, _)| range.contains(key)) {
            Some(taken) => hops += taken,
            None => misrouted += 1,
        }
    }
    let entries: usize = ring.values().map(|(_, routes)| routes.peers().count() + 1).sum();
    Ok(Report {
        nodes,
        mean_hops: hops as f64 / (LOOKUPS - misrouted).max(1) as f64,
        ideal_mean_hops: ideal.mean_hops,
        table_entries: (entries / ring.len()) as u64,
        ideal_table_entries: ideal.table_entries,
        misrouted,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_protocol_builds_tables_that_route_as_ideal_ones_do() -> Result<(), Error> {
        let rest = Duration::from_secs(20);
        let options = Options { nodes: 256, block_bits: 2, region_nodes: 4, rest, seed: 1 };
        let report = run(&options, |_, _| {})?;
        assert_eq!(report.misrouted, 0);
        assert!((report.mean_hops / report.ideal_mean_hops - 1.0).abs() < 0.05, "{report:?}");
        Ok(())
    }
}
