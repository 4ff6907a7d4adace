//! What routing tables cost, and how right they are, while nodes come and go.

pub mod storm;

use std::time::Duration;

use ringway_proto::{
    Id, Route,
    control::tables::{Spread, TableConfig},
};
use serde::Serialize;

use crate::{Error, HostId, Network, Settings, World, require, world::Traffic};

/// The tables of this many nodes take 4 GB.
const NODES_MAX: usize = 4096;
/// Five arbiters and a few more, so that a crash or two does not stop the cluster.
const NODES_MIN: usize = 8;
/// A week, of which even a small cluster simulates only a few hours in a real minute.
const SECONDS_MAX: u64 = 7 * 24 * 3600;
const LIFETIME: Duration = Duration::from_secs(3 * 3600);
const LOSS: f64 = 0.01;
/// The mean time between two checks of some node's first hops.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
/// Evenly spaced keys in one check.
const SAMPLE_KEYS: u64 = 4096;
/// A ring grows far faster here than any budget is meant for, so it grows on this one.
const GROWTH_BUDGET: u32 = 100_000_000;
/// Far longer than a ring takes to get right after it has grown.
const GROWTH_LIMIT: Duration = Duration::from_secs(120);
/// By then there are five arbiters.
const WARM_UP: Duration = Duration::from_secs(10);

/// What to simulate.
#[derive(Clone, Debug)]
pub struct Options {
    /// The size of the ring, about which it wanders.
    pub nodes: usize,
    /// Simulated time, from when the ring has grown.
    pub duration: Duration,
    /// Replays the run.
    pub seed: u64,
    /// Each node's `--table-budget`.
    pub table_budget: u32,
    /// How events travel.
    pub spread: Spread,
}

/// Ten minutes of 1,024 nodes with the daemon's default tables.
impl Default for Options {
    fn default() -> Options {
        let TableConfig { budget: table_budget, spread, .. } = TableConfig::default();
        Options { nodes: 1024, duration: Duration::from_secs(600), seed: 1, table_budget, spread }
    }
}

/// Traffic is sent plus received, with IP and UDP headers, as a mean over all nodes.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The size of the ring at the start.
    pub nodes: usize,
    /// Nodes that started.
    pub joins: u64,
    /// Nodes that left gracefully.
    pub leaves: u64,
    /// Nodes that crashed.
    pub crashes: u64,
    /// Events, repair and table copies.
    pub table_bytes_per_node_second: f64,
    /// Monitoring and leases.
    pub liveness_bytes_per_node_second: f64,
    /// The part of that which leases take.
    pub lease_bytes_per_node_second: f64,
    /// The share of keys that a member sends straight to the running node that should own them.
    pub first_hop_hit_rate: f64,
    /// When in the run each host started or stopped. The seed and the size alone decide that.
    #[serde(skip)]
    pub schedule: Vec<(Duration, HostId)>,
}

/// Grows a ring, then runs it with three-hour lifetimes and 1% loss. Half of all departures are
/// crashes. `progress` counts nodes grown, then simulated seconds.
pub fn run(options: &Options, mut progress: impl FnMut(u64, u64)) -> Result<Report, Error> {
    let &Options { nodes, duration, .. } = options;
    require("duration in seconds", duration.as_secs(), 1..=SECONDS_MAX)?;
    let total = duration.as_secs().saturating_add(nodes as u64);
    let mut world = grown(options, |grown| progress(grown, total))?;
    let (start, before) = (world.now(), traffic(&world));

    let change_rate = nodes as f64 / LIFETIME.as_secs_f64();
    let rate = 2.0 * change_rate + 1.0 / SAMPLE_INTERVAL.as_secs_f64();
    let (mut joins, mut leaves, mut crashes) = (0, 0, 0);
    let (mut node_seconds, mut hits, mut samples) = (0.0, 0.0, 0u32);
    // Apart from the world's, so that how events travel has no bearing on which there are.
    let mut rng = fastrand::Rng::with_seed(!options.seed);
    let (mut running, mut schedule) = (world.running(), Vec::new());
    while let Some(left) =
        (start + duration).checked_sub(world.now()).filter(|left| !left.is_zero())
    {
        let pause = Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / rate).min(left);
        node_seconds += running.len() as f64 * pause.as_secs_f64();
        world.run_for(pause)?;
        let host = running[rng.usize(..running.len())];
        // A cluster that has shrunk loses nodes more slowly, and so keeps its size.
        let departure_rate = running.len() as f64 / LIFETIME.as_secs_f64();
        let draw = rng.f64() * rate;
        if draw < change_rate {
            let joiner = world.spawn();
            running.push(joiner);
            schedule.push((world.now() - start, joiner));
            joins += 1;
        } else if draw < change_rate + departure_rate && running.len() > NODES_MIN / 2 {
            running.retain(|&other| other != host);
            schedule.push((world.now() - start, host));
            if rng.bool() {
                world.kill(host);
                crashes += 1;
            } else {
                world.leave(host);
                leaves += 1;
            }
        } else if let Some(share) = first_hops_right(&mut world, host) {
            hits += share;
            samples += 1;
        }
        progress(nodes as u64 + (world.now() - start).as_secs(), total);
    }

    let after = traffic(&world);
    let [table, ring, lease] =
        [0, 1, 2].map(|layer| (after[layer] - before[layer]) as f64 / node_seconds);
    Ok(Report {
        nodes,
        joins,
        leaves,
        crashes,
        table_bytes_per_node_second: table,
        liveness_bytes_per_node_second: ring + lease,
        lease_bytes_per_node_second: lease,
        first_hop_hit_rate: hits / f64::from(samples.max(1)),
        schedule,
    })
}

/// A ring whose tables are right, on the budget of `options` and a lossy network.
fn grown(options: &Options, mut progress: impl FnMut(u64)) -> Result<World, Error> {
    let &Options { nodes, seed, table_budget, spread, .. } = options;
    require("nodes", nodes, NODES_MIN..=NODES_MAX)?;
    require("table budget", table_budget, 1..=u32::MAX)?;
    let tables = TableConfig { budget: table_budget, spread, ..TableConfig::default() };
    let mut world = World::new(seed, Settings { light: true, tables, ..Settings::default() });
    for count in 1..=nodes {
        let host = world.add_host();
        let tables = &mut world[host].config.tables;
        (tables.budget, tables.spread) = (GROWTH_BUDGET, Spread::Tree);
        world.start(host);
        world.run_until(GROWTH_LIMIT, "a new node is a member", |world| {
            world.status(host).intent.is_some()
        })?;
        progress(count as u64);
    }
    world.run_until(GROWTH_LIMIT, "all tables are right", |world| tables_are_right(world))?;
    for host in world.hosts() {
        world.call(host, move |node, now| node.set_table_budget(now, table_budget, spread));
    }
    world.run_for(WARM_UP)?;
    world.set_network(Network { loss: LOSS, ..Network::default() });
    Ok(world)
}

/// Whether every running node is a member and lists all members with their ranges.
fn tables_are_right(world: &World) -> bool {
    let (running, truth) = (world.running(), owners(world));
    let is_right = |&host: &HostId| {
        world.node(host).members().iter().map(|member| member.route()).eq(truth.iter().copied())
    };
    truth.len() == running.len() && running.iter().all(is_right)
}

/// The running members with their intents, in ID order.
fn owners(world: &World) -> Vec<Route> {
    let statuses = world.statuses().into_iter();
    let mut owners: Vec<Route> = statuses
        .filter_map(|(_, status)| Some(Route { range: status.intent?, peer: status.me }))
        .collect();
    owners.sort_unstable_by_key(|owner| owner.peer.id);
    owners
}

/// The share of keys that `host` keeps or sends rightly, if it is a member. The keys of a crashed
/// node count as wrong until its heirs have taken them.
fn first_hops_right(world: &mut World, host: HostId) -> Option<f64> {
    world.is_running(host).then(|| world.status(host).intent)??;
    let (owners, snapshot, offset) = (owners(world), world.snapshot(host), world.rng().u64(..));
    let is_right = |&key: &Id| {
        let first = match snapshot.routes.next_hop(key) {
            Some(hop) => *hop.peer(),
            None => snapshot.me,
        };
        let place = owners.binary_search_by_key(&first.id, |owner| owner.peer.id);
        place.is_ok_and(|place| owners[place].peer == first && owners[place].range.contains(key))
    };
    let keys = (0..SAMPLE_KEYS)
        .map(|key| Id::from_prefix(offset.wrapping_add(u64::MAX / SAMPLE_KEYS * key)));
    Some(keys.filter(is_right).count() as f64 / SAMPLE_KEYS as f64)
}

/// All bytes so far of the tables, the ring layer and the leases.
fn traffic(world: &World) -> [u64; 3] {
    let sum =
        |layer: fn(&Traffic) -> u64| world.hosts().map(|host| layer(&world[host].traffic)).sum();
    [sum(|all| all.table.total()), sum(|all| all.ring.total()), sum(|all| all.lease.total())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lean_budget_holds_and_first_hops_are_right() -> Result<(), Error> {
        let duration = Duration::from_secs(900);
        let options =
            Options { nodes: 40, duration, seed: 3, table_budget: 129, ..Options::default() };
        let report = run(&options, |_, _| {})?;
        assert!(report.joins + report.leaves + report.crashes > 0, "{report:?}");
        assert!((1.0..129.0).contains(&report.table_bytes_per_node_second), "{report:?}");
        assert!(report.first_hop_hit_rate > 0.999, "{report:?}");
        Ok(())
    }

    #[test]
    fn options_out_of_range_are_refused() {
        let standard = Options::default;
        for options in [
            Options { nodes: 0, ..standard() },
            Options { nodes: usize::MAX, ..standard() },
            Options { duration: Duration::ZERO, ..standard() },
            Options { table_budget: 0, ..standard() },
        ] {
            assert!(matches!(run(&options, |_, _| {}), Err(Error::BadOption(_))), "{options:?}");
        }
    }
}
