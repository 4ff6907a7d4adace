//! State that moves with its keys. The world itself fails on stale state and on an untold loss.

use ringway_proto::Consistency;
use ringway_sim::{
    HostId, Settings, World,
    world::{Fate, Load},
};

use crate::{Outcome, cluster, millis, nothing_was_lost, seconds};

fn keeping() -> Settings {
    Settings { keeps_state: true, shards_max: 3, ..Settings::default() }
}

/// Gives many keys state, and goes on calling them.
fn warm_up(world: &mut World) -> Outcome {
    world.set_load(Some(Load { interval: millis(10), burst: 8, keys: 500, ready_only: true }));
    world.run_for(seconds(3))
}

/// Adds a node that serves keys whose state cannot reach it.
fn join_without_state(world: &mut World) -> Outcome<HostId> {
    let joiner = world.add_host();
    world.cut_data_port(joiner, true, true);
    world.start(joiner);
    world.run_until(seconds(1), "it serves", |world| !world.status(joiner).served.is_empty())?;
    Ok(joiner)
}

/// Calls most keys again, and demands that each has found its state.
fn all_state_is_there(world: &mut World) -> Outcome {
    world.run_for(seconds(3))?;
    assert!(world.histories().moves > 50, "{}", world.histories().moves);
    world.histories().check_unbroken().map_err(|breach| world.violation(breach))
}

#[test]
fn a_rolling_restart_keeps_all_state_while_the_seats_move() -> Outcome {
    for (seed, nodes, consistency) in [
        (1, 2, Consistency::Exclusive),
        (2, 3, Consistency::Exclusive),
        (3, 5, Consistency::Exclusive),
        (4, 3, Consistency::Available),
    ] {
        let mut world = cluster(seed, nodes, Settings { consistency, ..keeping() })?;
        warm_up(&mut world)?;
        for host in 0..nodes {
            world.leave(host);
            world.run_until(seconds(30), "it has left", |world| !world.is_running(host))?;
            world.set_seeds(host, &world.running());
            world.start(host);
            world.settle(seconds(30))?;
        }
        all_state_is_there(&mut world)?;
        nothing_was_lost(&mut world)?;
    }
    Ok(())
}

#[test]
fn keys_that_move_on_or_back_before_their_state_has_arrived_keep_it() -> Outcome {
    for (seed, nodes) in [(1, 1), (2, 1), (3, 2), (4, 3)] {
        let mut world = cluster(seed, nodes, keeping())?;
        warm_up(&mut world)?;
        let joiner = join_without_state(&mut world)?;
        world.leave(joiner);
        world.run_for(millis(500))?;
        world.cut_data_port(joiner, false, false);
        world.run_until(seconds(30), "it has left", |world| !world.is_running(joiner))?;
        world.run_for(seconds(3))?;
        world.histories().check_unbroken().map_err(|breach| world.violation(breach))?;
    }
    Ok(())
}

#[test]
fn a_crash_of_either_side_midway_is_told() -> Outcome {
    for is_taker in [true, false] {
        let mut world = cluster(1, 5, keeping())?;
        warm_up(&mut world)?;
        let joiner = join_without_state(&mut world)?;
        let next = world.status(joiner).leaves[0].peer.address;
        world.kill(if is_taker { joiner } else { world.host_at(next).unwrap() });
        world.heal();
        world.run_for(seconds(8))?;
        assert!(world.histories().losses > 0);
    }
    Ok(())
}

#[test]
fn a_node_that_was_only_paused_keeps_its_state() -> Outcome {
    let mut world = cluster(1, 1, keeping())?;
    warm_up(&mut world)?;
    world.pause(0, seconds(20));
    world.run_for(seconds(25))?;
    world.histories().check_unbroken().map_err(|breach| world.violation(breach))
}

#[test]
fn applications_keep_their_state_through_deploys_and_a_stop() -> Outcome {
    let mut world = World::new(1, keeping());
    let mut applications = Vec::new();
    for _ in 0..3 {
        let host = world.add_host();
        world.expect_application(host);
        applications.push(world.start_application(host, true));
        world.start(host);
        world.settle(seconds(30))?;
    }
    warm_up(&mut world)?;
    // The second deploy comes while the first is still moving state.
    let between = world.start_application(0, true);
    world.run_for(millis(2))?;
    world.start_application(0, true);
    world.run_for(millis(100))?;
    [applications[0], between, applications[1]]
        .into_iter()
        .for_each(|it| world.stop_application(it));
    all_state_is_there(&mut world)?;
    nothing_was_lost(&mut world)
}

#[test]
fn an_application_outlasts_a_long_pause_of_its_node_with_its_state() -> Outcome {
    for pause in [12, 45] {
        let mut world = World::new(1, keeping());
        let host = world.add_host();
        world.expect_application(host);
        world.start_application(host, true);
        world.start(host);
        world.settle(seconds(30))?;
        warm_up(&mut world)?;
        world.set_load(None);
        world.run_for(seconds(1))?;
        world.pause(host, seconds(pause));
        world.run_for(seconds(pause) + millis(500))?;
        warm_up(&mut world)?;
        world.histories().check_unbroken().map_err(|breach| world.violation(breach))?;
        nothing_was_lost(&mut world)?;
    }
    Ok(())
}

#[test]
fn a_joiner_that_must_leave_before_its_keys_come_passes_their_state_on() -> Outcome {
    for consistency in [Consistency::Exclusive, Consistency::Available] {
        let mut world = cluster(1, 2, Settings { consistency, ..keeping() })?;
        warm_up(&mut world)?;
        let joiner = world.add_host();
        world.intercept(move |sent| match sent.to == joiner {
            true => Fate::Delay(millis(30)),
            false => Fate::Pass,
        });
        world.start(joiner);
        let has_given = |world: &mut World| (0..2).any(|it| world.status(it).leaves.len() == 2);
        world.run_until(seconds(5), "its keys are on their way", has_given)?;
        assert_eq!(world.status(joiner).intent, None);
        world.leave(joiner);
        world.run_for(seconds(5))?;
        world.histories().check_unbroken().map_err(|breach| world.violation(breach))?;
    }
    Ok(())
}

#[test]
fn nodes_without_leases_that_wait_for_each_others_state_still_exit() -> Outcome {
    for seed in 0..12 {
        let settings = Settings { consistency: Consistency::Available, ..keeping() };
        let mut world = cluster(seed, 3, settings)?;
        warm_up(&mut world)?;
        world.set_load(None);
        // Keys go to and fro while no question about their state arrives.
        world.hosts().for_each(|host| world.cut_data_port(host, true, true));
        for _ in 0..4 {
            let host = world.rng().usize(..3);
            world.drain(host);
            world.run_for(millis(300))?;
            world.undrain(host);
            world.run_for(millis(100))?;
        }
        world.hosts().for_each(|host| world.cut_data_port(host, false, false));
        world.hosts().for_each(|host| world.leave(host));
        world.run_until(seconds(45), "all have left", |world| world.running().is_empty())?;
    }
    Ok(())
}
