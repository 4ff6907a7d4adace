//! Ends the faults, and holds the cluster to its promises of mending.

use std::time::Duration;

use ringway_proto::{
    Consistency,
    control::{Fatal, NodeConfig, Status},
    limits::shard::{ANSWER_TIME_MAX, CHECK_LIFE, QUEUE_TIME_MAX},
};

use super::{
    plan::{LEASE_MAX, Plan},
    recovery::twin_of,
    storm::{Storm, set_application_up},
};
use crate::{
    HostId, Network, Violation, World,
    check::{Breach, accounted, bounds, coverage, failover, lossless},
    world::{Handler, SOCKET_BYTES_DEFAULT, SYNC_TIME_DEFAULT},
};

/// A leaving arbiter may wait 25 s for a successor, and a restarted node 30 s for company.
const SETTLE_LIMIT: Duration = Duration::from_secs(45);

/// The repair of tables backs off to 30 s, and a poor node takes minutes to check all its fingers.
const CONVERGE_LIMIT: Duration = Duration::from_secs(400);

/// How long seats must be missing before the operator takes them to be lost.
const OPERATOR_PATIENCE: Duration = Duration::from_secs(12);

/// Mends hosts and links, and waits for one settled ring. Returns how long.
pub(super) fn mend(storm: &mut Storm, world: &mut World) -> Result<Duration, Violation> {
    storm.take_stock(world);
    world.heal();
    world.set_network(Network::default());
    for host in world.hosts() {
        world[host].handler = Handler::default();
        world[host].sync_time = SYNC_TIME_DEFAULT;
        world[host].crash_in_next_store = false;
        world[host].failing_syncs = 0;
        world[host].config.weight = world[host].config.weight.max(1);
        world.set_socket_bytes(host, SOCKET_BYTES_DEFAULT);
        if !storm.users.is_attached(host) {
            set_application_up(world, host, true);
        }
    }
    // Some hosts stay down for good, and one that crashed takes its disk along.
    for host in world.hosts() {
        if world.is_running(host) {
            continue;
        } else if host == storm.anchor || world.chance(0.7) {
            storm.start(world, host);
        } else if world[host].exit.is_none() {
            world.wipe(host);
        }
    }
    storm.users.mend(world);
    let mut live = Vec::new();
    resolve_names(world, &mut live);
    world.run_for(Duration::from_millis(500))?;
    world.set_load(None);
    world.run_until(SETTLE_LIMIT, "the last pause is over", |world| {
        world.now() >= storm.users.hung_until() && !world.hosts().any(|host| world.is_blocked(host))
    })?;

    let mut operator_due = world.now() + OPERATOR_PATIENCE;
    let took = world.run_until_ok(SETTLE_LIMIT, |world| {
        resolve_names(world, &mut live);
        let statuses = world.statuses();
        end_abstentions(world, &statuses)?;
        // It has given way to its twin, which may have its seat by now.
        let twin = twin_of(world, storm.anchor).filter(|&twin| world.is_running(twin));
        storm.anchor = twin.unwrap_or(storm.anchor);
        if !world.is_running(storm.anchor) {
            // It has finished leaving. Joiners need it as their seed.
            restart(storm, world, storm.anchor);
            return Err(Breach::new("coverage", format!("n{} keeps exiting", storm.anchor)));
        }
        if world.now() >= operator_due
            && !storm.plan.graceful
            && let Some(stopped) = storm.operator.attend(world, &statuses)
        {
            operator_due = world.now() + OPERATOR_PATIENCE;
            stopped.into_iter().for_each(|host| restart(storm, world, host));
        }
        if statuses.iter().any(|(_, status)| status.cluster != statuses[0].1.cluster) {
            return Err(Breach::new("coverage", "the nodes are not all of one cluster".into()));
        }
        // Leases outlast their arbiters by a moment.
        let seated = statuses.iter().filter(|(_, status)| status.arbiter).count();
        if statuses.iter().any(|(_, status)| status.arbiters.len() >= (2 * seated).max(1)) {
            return Err(Breach::new("coverage", "half of the seats or more are empty".into()));
        }
        coverage::check(&statuses)
    })?;
    for host in world.hosts() {
        match &world[host].exit {
            Some(Err(Fatal::DuplicateId(_))) if storm.has_cloned() => {}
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

/// Undrains the nodes, and has those of weight 0 leave, so that all which remain own keys.
fn end_abstentions(world: &mut World, statuses: &[(HostId, Status)]) -> Result<(), Breach> {
    let mut verdict = Ok(());
    for (host, status) in statuses {
        if status.drain.is_some() {
            world.undrain(*host);
        } else if status.weight == 0 && !world.is_leaving(*host) {
            world.leave(*host);
        } else {
            continue;
        }
        verdict = Err(Breach::new("coverage", format!("n{host} takes no keys")));
    }
    verdict
}

/// Makes all `--join` names resolve to the running nodes, if those are no longer `live`.
fn resolve_names(world: &mut World, live: &mut Vec<HostId>) {
    if std::mem::replace(live, world.running()) != *live {
        live.iter().for_each(|&host| world.set_seeds(host, live));
    }
}

fn restart(storm: &mut Storm, world: &mut World, host: HostId) {
    if let Some(twin) = twin_of(world, host).filter(|_| storm.has_cloned()) {
        world.kill(twin);
    }
    storm.start(world, host);
}

/// The checks that need a cluster at rest.
pub(super) fn audit(plan: &Plan, world: &mut World) -> Result<(), Violation> {
    world.converge(CONVERGE_LIMIT, !plan.tight_tables)?;
    world.run_until_ok(QUEUE_TIME_MAX + ANSWER_TIME_MAX, |world| {
        accounted::check(world.messages())?;
        // Only a client repairs what the network loses.
        let judged = world.messages().iter().filter(|it| it.client.is_some() || !plan.is_lossy);
        if plan.graceful { lossless::check(judged) } else { Ok(()) }
    })?;

    if plan.graceful {
        world.histories().check_unbroken().map_err(|breach| world.violation(breach))?;
    }

    world.run_until(SETTLE_LIMIT, "no link is relayed", |world| {
        world.running().into_iter().all(|host| world.snapshot(host).relays.is_empty())
    })?;

    // A ring that looks right must also work. For a moment a client takes a crashed process for alive.
    world.run_for(CHECK_LIFE)?;
    let first = world.messages().len();
    let keys = [*b"a", *b"b", *b"c", *b"d", *b"e", *b"f", *b"g", *b"h"];
    for entry in world.running() {
        for way in world.ways(entry) {
            world.enter_by(way, entry, &keys.each_ref().map(|key| (&key[..], true, 8)));
        }
    }
    world.run_until_ok(QUEUE_TIME_MAX, |world| lossless::check(&world.messages()[first..]))?;
    let sizes = |host| bounds::check(host, world.node(host).occupancy());
    world.running().into_iter().try_for_each(sizes).map_err(|breach| world.violation(breach))
}

/// How many seats the running nodes call for, by the table in the guarantees. A copy of a disk
/// shares the original's seat for as long as both keep its ID, so there are two answers.
fn seats_for(world: &World) -> [usize; 2] {
    let mut configs: Vec<_> = world.running().into_iter().map(|host| &world[host].config).collect();
    let with_copies = seats_among(&configs);
    configs.sort_by_key(|config| &config.name);
    configs.dedup_by_key(|config| &config.name);
    [with_copies, seats_among(&configs)]
}

fn seats_among(configs: &[&NodeConfig]) -> usize {
    let seatings = configs.iter().map(|config| &config.seating);
    let zones: Vec<_> = seatings.filter(|it| it.is_willing).map(|it| it.zone.as_ref()).collect();
    let within = |most: usize| {
        let is_within = |(index, zone): (usize, &Option<_>)| {
            zone.is_none() || zones[..index].iter().filter(|other| *other == zone).count() < most
        };
        zones.iter().enumerate().filter(|&it| is_within(it)).count()
    };
    match zones.len() {
        ..3 => 1,
        3 | 4 => 3,
        _ if within(2) < 5 && within(1) >= 3 => 3,
        _ => 5,
    }
}

/// Crashes one node that the cluster can do without, and returns how long its keys went unserved.
pub(super) fn fail_over(plan: &Plan, world: &mut World) -> Result<Duration, Violation> {
    let mut victims = world.running();
    if victims.len() == 1 {
        return Ok(Duration::ZERO);
    }
    if plan.settings.consistency == Consistency::Exclusive {
        let seats = seats_for(world);
        let (mut last, mut since) = (Vec::new(), world.now());
        world.run_until(SETTLE_LIMIT, "the seats are filled and at rest", |world| {
            let statuses = world.statuses();
            let seated = statuses.iter().filter(|(_, status)| status.arbiter);
            let seated: Vec<_> = seated.map(|&(host, _)| host).collect();
            let is_filled = seats.contains(&seated.len())
                && statuses.iter().all(|(_, status)| status.arbiters.len() == seated.len());
            if !is_filled || seated != last {
                (last, since) = (seated, world.now());
            }
            // A seat grants nothing for a hold after its restart.
            world.now() - since > LEASE_MAX.mul_f64(1.1)
        })?;
        victims.retain(|host| last.len() > 1 || !last.contains(host));
    }
    world.settle(SETTLE_LIMIT)?;
    let victim = victims[world.rng().usize(..victims.len())];
    let orphaned = world.status(victim).intent.expect("a settled node has an intent");
    let limit = failover::limit(world.status(victim).lease);
    world.kill(victim);
    world.run_until_ok(limit, |world| failover::check(orphaned, &world.statuses()))
}
