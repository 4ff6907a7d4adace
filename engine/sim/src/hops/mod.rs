//! Routing over a population of any size.
//!
//! Each hop is chosen by the product's own [`Routes`], from the tables that the node would hold
//! in a settled ring. A lazy population is drawn afresh for each lookup, and only where the
//! lookup looks. A stored one, whose nodes get their whole tables if those are small, checks that.

mod population;
mod table;

use std::{collections::BTreeMap, num::NonZeroUsize};

use ringway_proto::{
    Id,
    control::tables::TableConfig,
    limits::route::{RINGS_MAX, TABLE_ENTRIES_MAX},
    snapshot::{Hop, Routes},
};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::{
    population::{Lazy, Population, Stored},
    table::Rings,
};
use crate::{Error, parallel, require};

/// Node positions are told apart by their top 64 bits, with room to spare.
const NODES_MAX: u64 = 1_000_000_000_000_000;
/// A stored population of this size takes 500 MB.
const STORED_NODES_MAX: u64 = 1 << 22;
/// Below this the size of a Poisson population strays too far from its mean, so it is stored.
const LAZY_NODES_MIN: u64 = 1024;
/// Larger regions take too long to build whole for each hop.
const WHOLE_REGION_NODES_MAX: u64 = 4096;
/// Three rotations must stay within the last 64 bits of an ID.
const BLOCK_BITS_MAX: u32 = 21;
/// A lookup that is still travelling after this many hops counts as misrouted.
const HOPS_MAX: u32 = 160;
/// How many lookups also count the whole table of the node that they start from.
const TABLES_COUNTED: u64 = 200;

/// What to simulate.
#[derive(Clone, Debug)]
pub struct Options {
    /// The size of the population; for a lazy one, its mean.
    pub nodes: u64,
    /// How many random keys to look up, each from a random node.
    pub lookups: u64,
    /// Replays the run.
    pub seed: u64,
    /// Draw every node beforehand.
    pub stored: bool,
    /// How many bits of a key each rotated ring resolves.
    pub block_bits: u32,
    /// How many nodes a region should hold.
    pub region_nodes: usize,
    /// The base ring and the rotated ones.
    pub rings: u8,
    /// How many lookups run at once; by default, one for each core.
    pub threads: Option<NonZeroUsize>,
}

/// A trillion nodes with the daemon's default tables.
impl Default for Options {
    fn default() -> Options {
        let tables @ TableConfig { block_bits, rings, .. } = TableConfig::default();
        let region_nodes = tables.table_size() / usize::from(rings);
        let (nodes, lookups) = (1_000_000_000_000, 20_000);
        Options {
            nodes,
            lookups,
            seed: 1,
            stored: false,
            block_bits,
            region_nodes,
            rings,
            threads: None,
        }
    }
}

/// What the lookups cost.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The size of the population.
    pub nodes: u64,
    /// How many lookups ran.
    pub lookups: u64,
    /// The mean number of hops to the owner.
    pub mean_hops: f64,
    /// The hops within which 99% of lookups ended.
    pub p99_hops: u32,
    /// The hops of the longest lookup.
    pub max_hops: u32,
    /// The mean number of those hops that wait for a route check, if their route has been idle.
    pub mean_checks: f64,
    /// The mean number of one-way trips then: one for each hop and two for each check.
    pub mean_trips_with_checks: f64,
    /// The mean number of distinct nodes in a node's tables, over a sample of nodes.
    pub table_entries: u64,
    /// The largest such number in the sample.
    pub max_table_entries: u64,
    /// Lookups that ended anywhere but at the true owner.
    pub misrouted: u64,
}

struct Lookup {
    hops: u32,
    checks: u32,
    arrived: bool,
    entries: Option<u64>,
}

/// Runs the lookups. `progress` gets the lookups done and their total.
pub fn run(options: &Options, mut progress: impl FnMut(u64, u64)) -> Result<Report, Error> {
    let &Options { nodes, lookups, seed, block_bits, region_nodes, rings, threads, .. } = options;
    require("nodes", nodes, 1..=if options.stored { STORED_NODES_MAX } else { NODES_MAX })?;
    require("lookups", lookups, 1..=u32::MAX.into())?;
    require("block bits", block_bits, 1..=BLOCK_BITS_MAX)?;
    require("rings", rings, 1..=RINGS_MAX)?;
    require("region nodes", region_nodes, 1..=TABLE_ENTRIES_MAX / usize::from(rings))?;
    let (region_size, memory) = (region_nodes, usize::MAX);
    let tables = TableConfig { block_bits, region_size, rings, memory, ..TableConfig::default() };
    let stored =
        (options.stored || nodes < LAZY_NODES_MIN).then(|| Stored::new(nodes, &tables, seed));

    let work = |index: u64| {
        let mut rng = fastrand::Rng::with_seed(xxh3_64_with_seed(&index.to_le_bytes(), seed));
        let count = index < TABLES_COUNTED;
        match &stored {
            Some(stored) => {
                let rings = Rings::new(stored, nodes, &tables);
                let is_small = rings.region_nodes(nodes) <= WHOLE_REGION_NODES_MAX;
                look_up(rings, &mut rng, count, |rings, me, key| match is_small {
                    true => rings.whole_table(me),
                    false => rings.table_for(me, key),
                })
            }
            None => {
                let rings = Rings::new(Lazy::new(nodes, &tables, rng.fork()), nodes, &tables);
                look_up(rings, &mut rng, count, Rings::table_for)
            }
        }
    };
    let (mut by_hops, mut entries) = (BTreeMap::<u32, u64>::new(), Vec::new());
    let (mut done, mut misrouted, mut checks) = (0, 0, 0);
    parallel::for_each(lookups, threads, work, |lookup| {
        *by_hops.entry(lookup.hops).or_default() += 1;
        misrouted += u64::from(!lookup.arrived);
        checks += u64::from(lookup.checks);
        entries.extend(lookup.entries);
        done += 1;
        progress(done, lookups);
    });

    let within = |hops: u32| by_hops.range(..=hops).map(|(_, count)| count).sum::<u64>();
    let needed = |count: u64| (0..HOPS_MAX).find(|&hops| within(hops) >= count).unwrap_or(HOPS_MAX);
    let total: u64 = by_hops.iter().map(|(&hops, count)| u64::from(hops) * count).sum();
    Ok(Report {
        nodes,
        lookups,
        mean_hops: total as f64 / lookups as f64,
        p99_hops: needed((lookups * 99).div_ceil(100)),
        max_hops: needed(lookups),
        mean_checks: checks as f64 / lookups as f64,
        mean_trips_with_checks: (total + 2 * checks) as f64 / lookups as f64,
        table_entries: entries.iter().sum::<u64>() / entries.len() as u64,
        max_table_entries: entries.into_iter().max().unwrap_or(0),
        misrouted,
    })
}

fn look_up<'a, P: Population>(
    mut rings: Rings<'a, P>,
    rng: &mut fastrand::Rng,
    count_entries: bool,
    table_of: impl Fn(&mut Rings<'a, P>, Id, Id) -> Routes,
) -> Lookup {
    let (origin, key) = (rings.population.any(rng), Id::random(rng));
    let (mut at, mut hops, mut checks) = (origin, 0, 0);
    while hops < HOPS_MAX {
        let table = table_of(&mut rings, at, key);
        let Some(next) = table.next_hop(key).map(Hop::peer) else { break };
        checks += u32::from(rings.checks(at, next.id));
        (at, hops) = (next.id, hops + 1);
    }
    let arrived = hops < HOPS_MAX && at == rings.owner(key);
    let entries = count_entries.then(|| rings.entries(origin) as u64);
    Lookup { hops, checks, arrived, entries }
}
