//! Ownership through crashes, pauses and partitions.

use ringway_proto::{Consistency, Unready, seal::Layer};
use ringway_sim::world::{Clock, Fate};

use crate::*;

/// Strikes each of five nodes in turn, and follows one of its keys to a successor.
fn each_owner_is_succeeded(
    strike: fn(&mut World, HostId),
    mend: fn(&mut World, HostId),
) -> Outcome {
    for victim in 0..5 {
        let mut world = cluster(victim as u64, 5, Settings::default())?;
        let (key, entry) = (key_of(&world, victim), (victim + 1) % 5);
        let (_, old_epoch) = server_of(&world, &key).unwrap();
        world.set_load(Some(Load { ready_only: false, ..Load::default() }));
        strike(&mut world, victim);
        world.run_until(seconds(3), "another node serves the key", |world| {
            server_of(world, &key).is_some_and(|(host, _)| host != victim)
        })?;
        let (to_successor, to_victim) = (world.request(entry, &key), world.request(victim, &key));
        world.run_for(seconds(3))?;
        mend(&mut world, victim);
        world.settle(seconds(10))?;

        let (_, reply) = world.messages()[to_successor].outcome.expect("an outcome");
        assert!(reply.expect("a reply").epoch > old_epoch);
        assert!(
            world.messages()[to_victim].call.as_ref().is_none_or(|call| call.epoch > old_epoch)
        );
        assert!(world.is_ready(victim));
    }
    Ok(())
}

#[test]
fn a_cut_off_owner_stops_before_its_successor_starts() -> Outcome {
    each_owner_is_succeeded(|world, host| world.partition(&[host]), |world, _| world.heal())
}

#[test]
fn a_frozen_owner_handles_nothing_under_its_old_epoch_on_waking() -> Outcome {
    each_owner_is_succeeded(|world, host| world.pause(host, seconds(4)), |_, _| {})
}

#[test]
fn a_killed_owner_is_succeeded_within_three_seconds() -> Outcome {
    each_owner_is_succeeded(World::kill, World::start)
}

#[test]
fn five_nodes_split_for_a_minute_become_one_ring_again() -> Outcome {
    for (seed, minority, majority) in
        [(1, [0, 1], [2, 3, 4]), (2, [1, 3], [0, 2, 4]), (3, [0, 2], [1, 3, 4])]
    {
        let mut world = cluster(seed, 5, Settings::default())?;
        world.partition(&minority);
        world.run_for(seconds(4))?;
        for _ in 4..60 {
            assert!((served_share(&world, &majority) - 1.0).abs() < 1e-9);
            assert_eq!(served_share(&world, &minority), 0.0);
            world.run_for(seconds(1))?;
        }
        world.heal();
        world.converge(seconds(10), true)?;
        assert_eq!(world.running().len(), 5);
    }
    Ok(())
}

#[test]
fn an_available_cluster_has_two_owners_in_a_partition_and_the_check_sees_it() -> Outcome {
    let consistency = Consistency::Available;
    let mut world =
        cluster(1, 5, Settings { consistency, demand_single_owner: true, ..Settings::default() })?;
    world.partition(&[0, 1]);
    assert_eq!(world.run_for(seconds(5)).unwrap_err().breach.invariant, "single owner");
    Ok(())
}

#[test]
fn a_join_and_a_leave_collide_while_hand_overs_are_lost_and_late() -> Outcome {
    for seed in 0..12 {
        let mut world = cluster(seed, 3, Settings::default())?;
        let mut rng = world.rng().fork();
        world.intercept(move |sent| match (sent.layer, rng.u8(..3)) {
            (Some(Layer::Ring), 0) => Fate::Lose,
            (Some(Layer::Ring), 1) => Fate::Delay(millis(rng.u64(..1500))),
            _ => Fate::Pass,
        });
        start_load(&mut world);
        let joiner = world.spawn();
        world.run_for(millis(seed * 50))?;
        world.leave(seed as usize % 3);
        world.run_for(seconds(4))?;
        world.heal();
        world.set_load(None);
        world.settle(seconds(15))?;
        assert!(world.is_ready(joiner));
    }
    Ok(())
}

/// The protocol never reads a wall clock. What a restart can change is its own clock's origin.
#[test]
fn a_node_rejoins_at_once_whatever_its_clock_read_before() -> Outcome {
    let mut world = cluster(1, 3, Settings::default())?;
    for hours in [1, 9, 1] {
        world.kill(1);
        world[1].clock = Clock::new(Duration::from_hours(hours), 0);
        world.start(1);
        world.settle(seconds(4))?;
        world.run_for(seconds(3))?;
    }
    Ok(())
}

#[test]
fn a_rolling_restart_loses_nothing() -> Outcome {
    let mut world = cluster(1, 5, Settings { shards_max: 3, ..Settings::default() })?;
    start_load(&mut world);
    for host in world.hosts() {
        world.leave(host);
        world.run_until(seconds(15), "the node exits", |world| !world.is_running(host))?;
        assert_eq!(world[host].exit, Some(Ok(())));
        world.start(host);
        world.settle(seconds(3))?;
    }
    nothing_was_lost(&mut world)
}

#[test]
fn a_cluster_killed_all_at_once_comes_back_under_higher_epochs() -> Outcome {
    let mut world = cluster(1, 5, Settings::default())?;
    let (_, before) = server_of(&world, b"key").unwrap();
    world.hosts().for_each(|host| world.kill(host));
    world.hosts().for_each(|host| world.start(host));
    world.settle(seconds(10))?;
    assert!(server_of(&world, b"key").unwrap().1 > before);
    Ok(())
}

#[test]
fn a_lost_majority_stops_the_cluster_until_it_is_recovered() -> Outcome {
    let mut world = cluster(1, 5, Settings::default())?;
    let (_, before) = server_of(&world, b"key").unwrap();
    (0..3).for_each(|host| world.wipe(host));
    world.run_for(seconds(20))?;
    assert_eq!(served_share(&world, &[3, 4]), 0.0);
    assert_eq!(world.status(3).unready, Some(Unready::NoQuorum));
    world.call(3, |node, now| node.recover(now, None));
    world.settle(seconds(10))?;
    assert!(server_of(&world, b"key").unwrap().1 > before);
    Ok(())
}
