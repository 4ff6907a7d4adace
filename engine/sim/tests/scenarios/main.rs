//! Named situations, each with the right result. The world checks the safety invariants in all.

mod addresses;
mod clients;
mod disks;
mod experiments;
mod failover;
mod hardship;
mod membership;
mod ownership;
mod placement;
mod routers;
mod scaling_in;
mod secrets_and_sizes;
mod sickness;
mod stale_tables;
mod state;
mod staying_up;
mod ways;

use std::time::Duration;

use ringway_proto::{Epoch, Id, control::Event};
use ringway_sim::{HostId, Settings, Violation, World, check::lossless, world::Load};

type Outcome<T = ()> = Result<T, Violation>;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A ring at rest, with all the seats that its size calls for.
fn cluster(seed: u64, nodes: usize, settings: Settings) -> Outcome<World> {
    let seats = match nodes {
        _ if settings.consistency == ringway_proto::Consistency::Available => 0,
        1..=2 => 1,
        3..=4 => 3,
        _ => 5,
    };
    let mut world = World::new(seed, settings);
    world.grow(nodes)?;
    world.run_until(seconds(30), "the seats are filled", |world| {
        world.statuses().iter().all(|(_, status)| status.arbiters.len() == seats)
    })?;
    world.come_to_rest(seconds(4), seconds(60))?;
    world.converge(seconds(5), true)?;
    Ok(world)
}

/// A key that `host` serves.
fn key_of(world: &World, host: HostId) -> Vec<u8> {
    let intent = world.status(host).intent.expect("the host is a member");
    let mut keys = (0..).map(|number| format!("key-{number}").into_bytes());
    keys.find(|key| intent.contains(Id::of_key(key))).unwrap()
}

/// Who may serve `key` now, and under which epoch.
fn server_of(world: &World, key: &[u8]) -> Option<(HostId, Epoch)> {
    world.statuses().into_iter().find_map(|(host, status)| {
        let lease = status.served.iter().find(|lease| lease.range.contains(Id::of_key(key)))?;
        Some((host, lease.epoch))
    })
}

/// The share of the ring that some hosts may serve now.
fn served_share(world: &World, hosts: &[HostId]) -> f64 {
    let leases = hosts.iter().flat_map(|&host| world.status(host).served);
    leases.map(|lease| lease.range.share()).sum()
}

/// What all hosts have reported since `since`.
fn events_since(world: &World, since: Duration) -> Vec<(HostId, Event)> {
    let of = |host: HostId| {
        let recent = world[host].events.iter().filter(move |(at, _)| *at > since);
        recent.map(move |(_, event)| (host, event.clone()))
    };
    world.hosts().flat_map(of).collect()
}

/// Demands that no host has lost or given away a key since `since`.
#[track_caller]
fn assert_no_range_lost(world: &World, since: Duration) {
    let mut events = events_since(world, since);
    events.retain(|(_, event)| matches!(event, Event::RangeLost { .. }));
    assert_eq!(events, []);
}

fn start_load(world: &mut World) {
    world.set_load(Some(Load { interval: millis(10), ..Load::default() }));
}

/// Stops the traffic, and demands that all of it succeeded.
fn nothing_was_lost(world: &mut World) -> Outcome {
    world.set_load(None);
    assert!(world.messages().len() > 100);
    world.run_until_ok(seconds(1), |world| lossless::check(world.messages())).map(drop)
}
