//! Weights, IDs that move, balance by load, and drains.

use ringway_proto::{
    Consistency, Range, Unready,
    control::{Drain, DrainRefusal, tables::Condition},
    limits::{load::MESSAGE_WORK, placement::WORK_HIGH},
};
use ringway_sim::{
    placement::{self, Popularity, Skew, Trial},
    world::Way,
};

use crate::*;

const RATE: f64 = 200.0;

fn even_keys() -> Popularity {
    Popularity::zipf(500, 0.0, 0)
}

/// Has each call take a millisecond on average, so that few of them make a high load.
fn slow_down(world: &mut World) {
    for host in world.hosts() {
        (world[host].handler.blocking, world[host].handler.slowness) = (1.0, millis(2));
    }
}

fn ids(world: &World) -> Vec<Id> {
    world.statuses().into_iter().map(|(_, status)| status.me.id).collect()
}

fn restart(trial: &mut Trial, host: HostId) -> Outcome {
    trial.world.leave(host);
    while trial.world.is_running(host) {
        trial.call(&even_keys(), RATE, millis(200))?;
    }
    trial.world.set_seeds(host, &trial.world.running());
    trial.world.start(host);
    trial.world.run_until(seconds(10), "it is ready", |world| world.is_ready(host)).map(drop)
}

fn drain(world: &mut World, host: HostId, answer: Result<(), DrainRefusal>) {
    world.call(host, move |node, now| assert_eq!(node.drain(now), answer));
}

#[test]
fn shares_follow_the_weights() -> Outcome {
    for (seed, weights) in [(1, [1, 1, 2, 4, 0]), (2, [4, 0, 1, 2, 1]), (3, [1, 1, 1, 1, 100])] {
        let outcome = placement::weighted(seed, &weights)?;
        assert!(outcome.busiest[0] <= 1.1 && outcome.moved <= 3.0 * outcome.least, "{outcome:?}");
    }
    Ok(())
}

#[test]
fn a_node_without_keys_answers_its_last_calls_before_it_exits() -> Outcome {
    let mut trial = Trial::new(1, &[1, 1, 0])?;
    trial.world.request(2, b"key");
    trial.world.leave(2);
    trial.check_nothing_lost()?;
    assert_eq!(trial.world[2].exit, Some(Ok(())));
    Ok(())
}

#[test]
fn a_node_without_keys_that_has_only_just_become_ready_does_so_too() -> Outcome {
    let mut trial = Trial::new(1, &[1])?;
    let router = trial.world.add_host();
    trial.world[router].config.weight = 0;
    trial.world.start(router);
    while !trial.world.is_ready(router) {
        trial.world.run_for(millis(1))?;
    }
    trial.world.enter_by(Way::Embedded, router, &[(b"key", true, 8)]);
    trial.world.run_for(millis(1))?;
    trial.world.leave(router);
    trial.check_nothing_lost()
}

#[test]
fn an_even_load_leaves_the_shares_to_the_weights() -> Outcome {
    let (mut trial, keys) = (Trial::new(1, &[1, 1])?, Popularity::zipf(5000, 0.0, 0));
    for weight in [2, 4] {
        trial.join(weight)?;
        slow_down(&mut trial.world);
        trial.call(&keys, 400.0, seconds(20))?;
        assert!(trial.busiest_by_share() <= 1.1, "{:?}", trial.ranges());
    }
    trial.check_nothing_lost()
}

#[test]
fn joins_in_a_row_under_an_even_load_are_each_evened_out_as_soon_as_the_first() -> Outcome {
    let (mut trial, keys) = (Trial::new(1, &[1])?, Popularity::zipf(5000, 0.0, 0));
    for weight in [1, 2, 4, 8, 16] {
        trial.join(weight)?;
        slow_down(&mut trial.world);
        trial.call(&keys, 200.0, seconds(30))?;
        assert!(trial.busiest_by_share() <= 1.1, "{weight}: {:?}", trial.ranges());
    }
    trial.check_nothing_lost()
}

#[test]
fn a_weight_changes_at_a_restart() -> Outcome {
    let mut trial = Trial::new(1, &[1, 1, 1, 0])?;
    assert_eq!(trial.world.status(3).keyless, Some(Unready::Weightless));
    for (host, weight) in [(3, 5), (0, 0)] {
        trial.world[host].config.weight = weight;
        restart(&mut trial, host)?;
        trial.call(&even_keys(), RATE, seconds(45))?;
        assert!(trial.busiest_by_share() <= 1.1, "{:?}", trial.ranges());
    }
    trial.check_nothing_lost()
}

#[test]
fn when_half_leave_no_heir_is_swamped_and_the_rest_even_out() -> Outcome {
    for (seed, nodes, are_adjacent) in [(1, 12, false), (2, 12, true), (3, 30, true)] {
        let outcome = placement::half_leave(seed, nodes, are_adjacent, &[seconds(50)])?;
        assert!(outcome.busiest[0] <= 1.1 && outcome.fullest_heir <= Some(2.0), "{outcome:?}");
        assert!(outcome.moved <= 3.0 * outcome.least, "{outcome:?}");
    }
    Ok(())
}

#[test]
fn after_adjacent_crashes_nodes_move_into_the_gap_and_stay_there_across_a_restart() -> Outcome {
    let mut trial = Trial::new(1, &[1; 20])?;
    for (host, _) in trial.ranges().into_iter().take(10) {
        // One at a time, so that the seats can follow.
        let pause = if trial.world.status(host).arbiter { 9 } else { 1 };
        trial.world.kill(host);
        trial.world.run_for(seconds(pause))?;
    }
    let (world, end) = (&mut trial.world, seconds(50));
    world.settle(seconds(10))?;
    let (arbiters, start) = (world.statuses()[0].1.arbiters.clone(), world.now());
    while world.now() < start + end {
        world.run_for(millis(5))?;
        assert!(world.running().into_iter().all(|host| world.is_ready(host)));
    }
    world.converge(seconds(10), true)?;
    assert_eq!(world.statuses()[0].1.arbiters, arbiters);
    let mover = world.statuses().into_iter().find(|(_, status)| status.moves.relocations > 0);
    let (mover, before) = (mover.expect("a node has moved").0, ids(world));
    world.kill(mover);
    world.start(mover);
    world.converge(seconds(10), true)?;
    assert_eq!(ids(world), before);
    trial.world.run_for(seconds(10))?;
    assert!(trial.busiest_by_share() <= 1.1, "{:?}", trial.ranges());
    Ok(())
}

#[test]
fn a_rolling_restart_moves_each_key_at_most_twice() -> Outcome {
    let mut trial = Trial::new(1, &[1, 4, 1, 2, 1, 1])?;
    let (start, before) = (trial.world.now(), trial.ranges());
    for host in trial.world.hosts() {
        restart(&mut trial, host)?;
    }
    trial.call(&even_keys(), RATE, seconds(40))?;
    assert_eq!(trial.ranges(), before);
    let moves = trial.moves(start);
    let times = |key: Id| moves.iter().filter(|range| range.contains(key)).count();
    assert_eq!(moves.iter().map(|range| times(range.start)).max(), Some(2));
    trial.check_nothing_lost()
}

#[test]
fn a_lopsided_load_is_evened_out_and_then_nothing_moves() -> Outcome {
    let (call_time, settling, steady) = (millis(1), seconds(120), seconds(60));
    let skew = Skew {
        nodes: 6,
        keys: 1000,
        exponent: 0.9,
        rate: 400.0,
        call_time,
        editions: 2,
        settling,
        steady,
    };
    let outcome = placement::skewed(2, skew)?;
    assert!(outcome.busiest.iter().all(|&busiest| busiest <= 1.2), "{outcome:?}");
    assert!(outcome.moved > 0.0 && outcome.moved_when_steady == Some(0.0), "{outcome:?}");
    Ok(())
}

#[test]
fn a_load_that_is_only_high_while_it_is_lopsided_does_not_swing() -> Outcome {
    let (mut trial, keys) = (Trial::new(1, &[1; 3])?, Popularity::zipf(40, 0.0, 3));
    let load = |trial: &Trial| {
        let of = |range: Range| keys.shares().filter(|key| range.contains(key.0)).count();
        trial.ranges().into_iter().map(|(_, range)| of(range) as f64 / 40.0).fold(0.0, f64::max)
    };
    let (rate, before) =
        (1.1 * WORK_HIGH / MESSAGE_WORK.as_secs_f64() / load(&trial), load(&trial));
    trial.call(&keys, rate, seconds(40))?;
    assert!(load(&trial) < before / 1.1, "{before} has become {}", load(&trial));
    let settled = trial.world.now();
    trial.call(&keys, rate, seconds(150))?;
    assert_eq!(trial.moves(settled), []);
    Ok(())
}

#[test]
fn a_key_that_is_too_hot_ends_up_nearly_alone_until_the_cluster_is_quiet() -> Outcome {
    let (mut trial, keys) = (Trial::new(1, &[1; 5])?, Popularity::zipf(1000, 1.8, 0));
    slow_down(&mut trial.world);
    trial.call(&keys, 400.0, seconds(60))?;
    let (hottest, _) = keys.shares().next().unwrap();
    let (_, range) = trial.ranges().into_iter().find(|(_, range)| range.contains(hottest)).unwrap();
    let beside = keys.shares().skip(1).filter(|&(key, _)| range.contains(key));
    assert!(beside.map(|(_, share)| share).sum::<f64>() < 0.02 && range.share() < 0.2, "{range:?}");
    assert!(trial.busiest_by_share() > 1.1);

    let lull = trial.world.now();
    trial.world.run_for(seconds(100))?;
    assert_eq!(trial.moves(lull), []);
    trial.world.run_for(seconds(60))?;
    assert!(trial.busiest_by_share() <= 1.1, "{:?}", trial.ranges());
    let rested = trial.world.now();
    trial.world.run_for(seconds(200))?;
    assert_eq!(trial.moves(rested), []);
    trial.check_nothing_lost()
}

#[test]
fn handlers_that_hand_nothing_over_lose_no_key_to_load_and_keep_their_ids() -> Outcome {
    let mut trial = Trial { world: cluster(1, 8, Settings::default())? };
    slow_down(&mut trial.world);
    let start = trial.world.now();
    trial.call(&Popularity::zipf(1000, 1.8, 0), 400.0, seconds(40))?;
    assert_eq!(trial.moves(start), Vec::<Range>::new());

    let (ring, before) = (trial.ranges(), ids(&trial.world));
    ring[..4].iter().for_each(|&(host, _)| trial.world.leave(host));
    trial.world.run_for(seconds(60))?;
    assert!(ids(&trial.world).iter().all(|id| before.contains(id)));
    Ok(())
}

#[test]
fn a_drained_node_gives_keys_and_seat_up_and_stays_so_across_a_restart() -> Outcome {
    for consistency in [Consistency::Exclusive, Consistency::Available] {
        let settings = Settings { consistency, keeps_state: true, ..Settings::default() };
        let mut trial = Trial { world: cluster(1, 4, settings)? };
        trial.call(&even_keys(), RATE, seconds(2))?;
        drain(&mut trial.world, 0, Ok(()));
        assert_eq!(trial.world.status(0).drain, Some(Drain::UnderWay));
        for is_restarted in [false, true] {
            if is_restarted {
                restart(&mut trial, 0)?;
            }
            trial.call(&even_keys(), RATE, seconds(8))?;
            let status = trial.world.status(0);
            assert_eq!((status.drain, status.keyless), (Some(Drain::Done), Some(Unready::Drained)));
            assert_eq!((status.unready, status.arbiter), (None, false));
            let roles = trial.world.node(1).roles();
            assert_eq!(roles.iter().filter(|role| role.condition == Condition::Drained).count(), 1);
        }
        trial.world.call(0, |node, now| node.undrain(now));
        trial.call(&even_keys(), RATE, seconds(8))?;
        assert!(trial.ranges().len() == 4 && trial.busiest_by_share() <= 1.1);
        trial.check_nothing_lost()?;
    }
    Ok(())
}

#[test]
fn the_last_owners_keep_their_keys_whoever_is_drained() -> Outcome {
    let mut trial = Trial::new(1, &[1, 1, 0])?;
    drain(&mut trial.world, 0, Ok(()));
    drain(&mut trial.world, 1, Ok(()));
    trial.call(&even_keys(), RATE, seconds(25))?;
    assert_eq!(trial.world.status(0).drain, Some(Drain::UnderWay));

    trial.world.call(1, |node, now| node.undrain(now));
    trial.call(&even_keys(), RATE, seconds(8))?;
    assert_eq!(trial.world.status(0).drain, Some(Drain::Done));
    drain(&mut trial.world, 1, Err(DrainRefusal::LastOwner));
    trial.check_nothing_lost()
}
