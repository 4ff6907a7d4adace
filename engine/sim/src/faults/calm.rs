//! Ends the faults, and holds the cluster to its promises of mending.

use std::{collections::BTreeSet, time::Duration};

use ringway_proto::{
    Unready,
    control::{Fatal, Status},
    limits::shard::{ANSWER_TIME_MAX, QUEUE_TIME_MAX},
};

use super::{
    plan::Plan,
    storm::{Storm, set_application_up},
};
use crate::{
    HostId, Network, Violation, World,
    check::{Breach, bounds, coverage, lossless},
    world::{Handler, SYNC_TIME_DEFAULT},
};

/// A leaving arbiter may wait 25 s for a successor, and a restarted node 30 s for company.
const SETTLE_LIMIT: Duration = Duration::from_secs(45);

/// The repair of tables backs off to 30 s, and a poor node takes minutes to check all its fingers.
const CONVERGE_LIMIT: Duration = Duration::from_secs(400);

/// How long seats must be missing before the operator takes them to be lost.
const OPERATOR_PATIENCE: Duration = Duration::from_secs(12);

/// Mends hosts and links, and waits for one settled ring in each cluster. Returns how long.
pub(super) fn mend(
    storm: &Storm,
    world: &mut World,
    recoveries: &mut u16,
) -> Result<Duration, Violation> {
    world.heal();
    world.set_network(Network::default());
    for host in world.hosts() {
        world[host].handler = Handler::default();
        world[host].sync_time = SYNC_TIME_DEFAULT;
        world[host].crash_in_next_store = false;
        set_application_up(world, host, true);
    }
    // Some hosts stay down for good.
    for host in world.hosts() {
        if !world.is_running(host) && (host == storm.anchor || world.chance(0.7)) {
            storm.start(world, host);
        }
    }
    // Names resolve to live nodes again.
    let live = world.running();
    live.iter().for_each(|&host| world.set_seeds(host, &live));
    world.run_for(Duration::from_millis(500))?;
    world.set_load(None);
    world.run_until(SETTLE_LIMIT, "the last pause is over", |world| {
        !world.hosts().any(|host| world.is_blocked(host))
    })?;

    let mut operator_due = world.now() + OPERATOR_PATIENCE;
    let took = world.run_until_ok(SETTLE_LIMIT, |world| {
        let statuses = world.statuses();
        if !world.is_running(storm.anchor) {
            // It has finished leaving, or given way to its twin. Joiners need it as their seed.
            restart_anchor(storm, world);
            return Err(Breach::new("coverage", format!("n{} keeps exiting", storm.anchor)));
        }
        if world.now() >= operator_due && !storm.plan.graceful {
            for survivor in without_majority(world, &statuses) {
                recover(world, survivor, recoveries);
                operator_due = world.now() + OPERATOR_PATIENCE;
            }
        }
        coverage::check(&statuses)
    })?;
    for host in world.hosts() {
        match &world[host].exit {
            Some(Err(Fatal::DuplicateId(_))) if storm.cloned => {}
            Some(Err(fatal)) => {
                return Err(
                    world.violation(Breach::new("no fatal error", format!("n{host}: {fatal}")))
                );
            }
            _ => {}
        }
    }
    Ok(took)
}

fn restart_anchor(storm: &Storm, world: &mut World) {
    if let Some(Err(Fatal::DuplicateId(twin))) = world[storm.anchor].exit
        && let Some(twin) = world.host_at(twin).filter(|_| storm.cloned)
    {
        world.kill(twin);
    }
    storm.start(world, storm.anchor);
}

/// A node of each cluster in which nobody has a quorum, and whose own roster truly lacks a majority.
fn without_majority(world: &World, statuses: &[(HostId, Status)]) -> Vec<HostId> {
    let lost = |(_, status): &&(HostId, Status)| {
        let mut cluster = statuses.iter().filter(|(_, other)| other.cluster == status.cluster);
        let seated = cluster.clone().filter(|&&(host, ref other)| {
            other.arbiter && status.arbiters.contains(&world.address(host))
        });
        status.unready == Some(Unready::NoQuorum)
            && seated.count() * 2 <= status.arbiters.len()
            && cluster.all(|(_, other)| other.unready.is_some())
    };
    let mut clusters = BTreeSet::new();
    let is_first =
        |(_, status): &&(HostId, Status)| clusters.insert(status.cluster.map(|(id, _)| id.0));
    statuses.iter().filter(lost).filter(is_first).map(|&(host, _)| host).collect()
}

/// Does what `ringway recover` asks of its operator.
fn recover(world: &mut World, survivor: HostId, recoveries: &mut u16) {
    for host in world.hosts() {
        if !world.is_running(host) {
            world.wipe(host);
        }
    }
    world.note(format_args!("recover on n{survivor}"));
    let generation = *recoveries;
    world.call(survivor, move |node, now| node.recover(now, Some(generation)));
    *recoveries += 1;
}

/// The checks that need a cluster at rest.
pub(super) fn audit(plan: &Plan, world: &mut World) -> Result<(), Violation> {
    world.converge(CONVERGE_LIMIT, !plan.tight_tables)?;
    world.run_until_ok(QUEUE_TIME_MAX + ANSWER_TIME_MAX, |world| {
        world.check_accounts()?;
        if plan.graceful { lossless::check(world.messages()) } else { Ok(()) }
    })?;

    world.run_until(SETTLE_LIMIT, "no link is relayed", |world| {
        world.running().into_iter().all(|host| world.snapshot(host).relays.is_empty())
    })?;

    // A ring that looks right must also work.
    let first = world.messages().len();
    let keys = [*b"a", *b"b", *b"c", *b"d", *b"e", *b"f", *b"g", *b"h"];
    for entry in world.running() {
        world.enter(entry, &keys.each_ref().map(|key| (&key[..], true, 8)));
    }
    world.run_until_ok(QUEUE_TIME_MAX, |world| lossless::check(&world.messages()[first..]))?;
    let sizes = |host| bounds::check(host, world.node(host).occupancy());
    world.running().into_iter().try_for_each(sizes).map_err(|breach| world.violation(breach))
}
