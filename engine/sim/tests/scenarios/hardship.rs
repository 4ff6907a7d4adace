//! Conditions that must not get a healthy node evicted.

use ringway_sim::{Network, world::Handler};

use crate::*;

/// The events since `since` in which a host of `healthy` withdrew or was called gone.
fn evictions(world: &World, since: Duration, healthy: &[HostId]) -> Vec<(HostId, Event)> {
    let is_eviction = |(reporter, event): &(HostId, Event)| {
        healthy.contains(reporter)
            && match event {
                Event::Withdrew(_) => true,
                Event::MemberLeft(gone) => {
                    healthy.contains(&world.host_at(gone.peer.address).unwrap())
                }
                _ => false,
            }
    };
    events_since(world, since).into_iter().filter(is_eviction).collect()
}

#[test]
fn ten_minutes_of_loss_and_jitter_evict_nobody() -> Outcome {
    let mut world = cluster(1, 7, Settings::default())?;
    let since = world.now();
    world.set_network(Network { loss: 0.05, jitter: millis(20), ..Network::default() });
    world.run_for(seconds(600))?;
    // Not even a lease lapsed.
    assert_eq!(events_since(&world, since), []);
    Ok(())
}

#[test]
fn a_flapping_node_gets_no_healthy_one_evicted() -> Outcome {
    type Act = fn(&mut World, HostId, Duration);
    type Return = fn(&mut World, HostId);
    let flaps: [(Act, Return); _] = [
        (|world, host, _| world.kill(host), World::start),
        (World::pause, |_, _| {}),
        (|world, host, _| world.partition(&[host]), |world, _| world.heal()),
        (
            |world, host, _| (0..5).for_each(|from| world.cut_one_way(from, host)),
            |world, _| world.heal(),
        ),
        (
            |world, host, _| (0..5).for_each(|to| world.cut_one_way(host, to)),
            |world, _| world.heal(),
        ),
    ];
    for (seed, (fail, come_back)) in (1..).zip(flaps) {
        let mut world = cluster(seed, 6, Settings::default())?;
        let since = world.now();
        for _ in 0..25 {
            let (down, up) = (world.up_to(seconds(4)), world.up_to(seconds(3)));
            fail(&mut world, 5, down);
            world.run_for(down)?;
            come_back(&mut world, 5);
            world.run_for(up)?;
        }
        world.converge(seconds(15), true)?;
        assert_eq!(evictions(&world, since, &[0, 1, 2, 3, 4]), [], "flap {seed}");
    }
    Ok(())
}

#[test]
fn a_handler_that_blocks_for_seconds_costs_no_lease() -> Outcome {
    for seed in 1..=6 {
        let mut world = cluster(seed, 3, Settings::default())?;
        let since = world.now();
        world[1].handler = Handler { blocking: 1.0, deferring: 0.0, slowness: seconds(6) };
        world.set_load(Some(Load::default()));
        world.run_for(seconds(20))?;
        assert_eq!(events_since(&world, since), [], "seed {seed}");
    }
    Ok(())
}
