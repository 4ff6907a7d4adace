//! Nodes without a handler: members that route and own nothing.

use ringway_proto::{Consistency, Unready, wire::client::Failure};
use ringway_sim::check::Breach;

use crate::*;

const KINDS: [Consistency; 2] = [Consistency::Exclusive, Consistency::Available];

/// Starts a node that has no handler and knows only of `seed`.
fn add_router(world: &mut World, seed: Option<HostId>) -> Outcome<HostId> {
    let host = world.add_host();
    world[host].config.has_handler = false;
    world.set_seeds(host, seed.as_slice());
    world.start(host);
    world.run_until(seconds(10), "the router is ready", |world| world.is_ready(host))?;
    Ok(host)
}

fn set_application(world: &mut World, host: HostId, up: bool) {
    world.call(host, move |node, now| node.set_application_up(now, up));
}

/// Waits until `owners` serve every key, and all running nodes list one another.
fn owned_by(world: &mut World, owners: &[HostId]) -> Outcome<Duration> {
    world.run_until_ok(seconds(20), |world| {
        let running = world.running();
        let view = |&host: &HostId| (world.status(host).keyless, world.node(host).members().len());
        let views: Vec<_> = running.iter().map(view).collect();
        let is_right = (served_share(world, owners) - 1.0).abs() < 1e-9
            && owners.iter().all(|&owner| world.status(owner).keyless.is_none())
            && views.iter().all(|&(_, members)| members == running.len());
        let detail = format!("{owners:?} should serve all keys, and all see all: {views:?}");
        is_right.then_some(()).ok_or(Breach { invariant: "coverage", detail })
    })
}

fn ask(world: &mut World, entry: HostId) -> Outcome<Result<(), Failure>> {
    let number = world.request(entry, b"key");
    world.run_until(seconds(5), "it ends", |world| world.messages()[number].outcome.is_some())?;
    Ok(world.messages()[number].outcome.unwrap().1.map(drop))
}

#[test]
fn a_late_application_fails_no_request_and_then_takes_its_share() -> Outcome {
    for (seed, consistency) in (1..).zip(KINDS) {
        let mut world = cluster(seed, 3, Settings { consistency, ..Settings::default() })?;
        start_load(&mut world);
        let late = add_router(&mut world, Some(0))?;
        world.run_for(seconds(5))?;
        owned_by(&mut world, &[0, 1, 2])?;
        assert_eq!(world.status(late).keyless, Some(Unready::NoHandler));
        assert!(world.messages().iter().any(|message| message.entry == late));

        for up in [true, false, true] {
            set_application(&mut world, late, up);
            let owners = if up { &[0, 1, 2, late][..] } else { &[0, 1, 2] };
            assert!(owned_by(&mut world, owners)? < seconds(1));
            assert_eq!(world.status(late).unready, (!up).then_some(Unready::ApplicationDown));
            world.run_for(seconds(1))?;
        }
        nothing_was_lost(&mut world)?;
    }
    Ok(())
}

#[test]
fn a_large_front_end_tier_joins_through_itself_and_follows_its_owners() -> Outcome {
    let mut world = cluster(1, 3, Settings::default())?;
    let mut last = 0;
    for _ in 0..20 {
        last = add_router(&mut world, Some(last))?;
    }
    start_load(&mut world);
    world.run_for(seconds(2))?;
    let newcomer = world.add_host();
    world.set_seeds(newcomer, &[last]);
    world.start(newcomer);
    owned_by(&mut world, &[0, 1, 2, newcomer])?;
    for leaver in [0, 1, last] {
        world.leave(leaver);
    }
    world.run_until(seconds(30), "they exit", |world| world.running().len() == 21)?;
    owned_by(&mut world, &[2, newcomer])?;
    nothing_was_lost(&mut world)?;

    world.kill(5);
    owned_by(&mut world, &[2, newcomer]).map(drop)
}

#[test]
fn with_no_handler_anywhere_requests_fail_by_that_name_until_one_comes() -> Outcome {
    for (seed, consistency) in (1..=6).zip(KINDS.into_iter().cycle()) {
        let mut world = World::new(seed, Settings { consistency, ..Settings::default() });
        for entry in [None, Some(0), Some(1)] {
            add_router(&mut world, entry)?;
        }
        for _ in 0..2 {
            for host in world.hosts() {
                assert_eq!(ask(&mut world, host)?, Err(Failure::NoHandler));
            }
            assert_eq!(served_share(&world, &[0, 1, 2]), 0.0);
            set_application(&mut world, 2, true);
            world.run_for(millis(100))?;
            assert_eq!(ask(&mut world, 1)?, Ok(()));
            owned_by(&mut world, &[2])?;
            [0, 1].into_iter().for_each(|host| set_application(&mut world, host, true));
            owned_by(&mut world, &[0, 1, 2])?;
            world.hosts().for_each(|host| set_application(&mut world, host, false));
            world.run_for(seconds(8))?;
        }
    }
    Ok(())
}

#[test]
fn routers_outlive_the_last_owner_and_admit_the_next() -> Outcome {
    for (seed, consistency) in (1..=4).zip(KINDS.into_iter().cycle()) {
        let mut world = cluster(seed, 1, Settings { consistency, ..Settings::default() })?;
        for _ in 0..4 {
            add_router(&mut world, Some(0))?;
        }
        world.run_for(seconds(10))?;
        assert!(world.hosts().all(|host| world.is_ready(host)));
        if seed <= 2 {
            world.leave(0);
        } else {
            world.kill(0);
        }
        world.run_for(seconds(15))?;
        assert_eq!(ask(&mut world, 3)?, Err(Failure::NoHandler));
        let owner = world.spawn();
        owned_by(&mut world, &[owner])?;
        // The shards see a change of the table only with its batch.
        world.run_for(ringway_proto::limits::route::BATCH_INTERVAL)?;
        assert_eq!(ask(&mut world, 3)?, Ok(()));
    }
    Ok(())
}

#[test]
fn routers_that_were_cut_off_take_no_key_from_anyone_when_they_return() -> Outcome {
    let mut world = cluster(1, 5, Settings::default())?;
    let routers = [add_router(&mut world, Some(0))?, add_router(&mut world, Some(0))?];
    let before = world.now();
    world.partition(&routers);
    world.run_for(seconds(20))?;
    assert!(routers.iter().all(|&router| !world.is_ready(router)));
    world.heal();
    owned_by(&mut world, &[0, 1, 2, 3, 4])?;
    assert_eq!(ask(&mut world, routers[0])?, Ok(()));
    assert_no_range_lost(&world, before);
    Ok(())
}
