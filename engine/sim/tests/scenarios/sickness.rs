//! Nodes that cannot do their keys' work, and calls that outlast a hand-over.

use ringway_proto::{Sickness, Unready, control::Status};
use ringway_sim::world::Handler;

use crate::*;

const HANGING: Handler = Handler { blocking: 0.0, deferring: 1.0, slowness: seconds(100_000) };

fn owners(world: &World) -> usize {
    world.hosts().filter(|&host| served_share(world, &[host]) > 0.0).count()
}

fn others_serve_all(world: &World, sick: HostId) -> bool {
    let others: Vec<_> = world.hosts().filter(|&host| host != sick).collect();
    (served_share(world, &others) - 1.0).abs() < 1e-9
}

#[test]
fn a_sick_node_gives_its_keys_up_says_why_keeps_its_seat_and_returns() -> Outcome {
    type Fault = fn(&mut World);
    let faults: [(usize, Sickness, Fault); _] = [
        (2, Sickness::DataPortCut, |world| world.cut_data_port(1, true, false)),
        (3, Sickness::DataPortCut, |world| world.cut_data_port(1, true, false)),
        (3, Sickness::DataPortCut, |world| world.cut_data_port(1, false, true)),
        (3, Sickness::HandlerStuck, |world| world.stall_shard(1, seconds(12))),
        (3, Sickness::CallsHang, |world| world[1].handler = HANGING),
    ];
    for (seed, (nodes, why, fault)) in (1..).zip(faults) {
        let mut world = cluster(seed, nodes, Settings::default())?;
        let seats = world.status(0).arbiters;
        start_load(&mut world);
        fault(&mut world);
        world.run_until(seconds(10), "the keys have moved", |world| others_serve_all(world, 1))?;
        world.run_for(seconds(1))?;
        assert_eq!(world.status(1).unready, Some(Unready::Sick(why)));
        assert!(world[1].events.iter().any(|(_, event)| *event == Event::FellSick(why)));
        assert_eq!(world.node(0).members().len(), nodes);
        assert!(world.is_ready(0));

        world.heal();
        world[1].handler = Handler::default();
        world.settle(seconds(15))?;
        assert_eq!(world.status(0).arbiters, seats);
    }
    Ok(())
}

#[test]
fn a_node_whose_data_port_is_cut_from_the_start_ends_up_without_keys() -> Outcome {
    let mut world = cluster(1, 3, Settings::default())?;
    world.cut_data_port(3, true, false);
    world.spawn();
    world.run_for(seconds(10))?;
    for _ in 0..60 {
        assert!(others_serve_all(&world, 3) && !world.is_ready(3));
        world.run_for(seconds(1))?;
    }
    Ok(())
}

#[test]
fn a_node_between_two_with_cut_data_ports_is_not_sick() -> Outcome {
    let mut world = cluster(1, 3, Settings::default())?;
    [0, 2].into_iter().for_each(|host| world.cut_data_port(host, true, false));
    world.run_for(seconds(30))?;
    assert!(!world[1].events.iter().any(|(_, event)| matches!(event, Event::FellSick(_))));
    assert_eq!(owners(&world), 2);
    Ok(())
}

#[test]
fn a_fault_that_most_nodes_share_takes_only_a_third_out() -> Outcome {
    for (seed, nodes, hanging) in [(1, 6, 5), (2, 6, 6), (3, 3, 2), (4, 9, 8)] {
        let mut world = cluster(seed, nodes, Settings::default())?;
        start_load(&mut world);
        (0..hanging).for_each(|host| world[host].handler = HANGING);
        let (mut fewest, mut some_kept_keys) = (nodes, false);
        for _ in 0..600 {
            world.run_for(millis(50))?;
            let in_ring = world.statuses().iter().filter(|(_, s)| s.intent.is_some()).count();
            fewest = fewest.min(in_ring);
            let keeps = |status: &Status| status.sickness.is_some() && !status.served.is_empty();
            some_kept_keys |= fewest < nodes && world.statuses().iter().any(|(_, s)| keeps(s));
        }
        assert!(nodes - fewest <= nodes / 3, "{fewest} of {nodes}");
        assert!(hanging == nodes || some_kept_keys);

        world.hosts().for_each(|host| world[host].handler = Handler::default());
        world.settle(seconds(60))?;
    }
    Ok(())
}

#[test]
fn calls_of_four_seconds_outlast_a_leave_and_hold_up_no_other_key() -> Outcome {
    for seed in 1..=4 {
        let mut world = cluster(seed, 3, Settings::default())?;
        let key = key_of(&world, 1);
        world[1].handler = Handler { deferring: 1.0, slowness: seconds(5), ..Handler::default() };
        let slow: Vec<_> = (0..30).map(|_| world.request(0, &key)).collect();
        world.run_for(millis(10))?;
        world[1].handler = Handler::default();
        start_load(&mut world);
        world.leave(1);
        world.run_for(seconds(1))?;
        assert_eq!(server_of(&world, &key), None);
        world.run_until(seconds(15), "it exits", |world| !world.is_running(1))?;

        let took = |number: usize| {
            let message = &world.messages()[number];
            message.outcome.map_or(Duration::ZERO, |(at, _)| at - message.sent_at)
        };
        assert!(slow.iter().any(|&number| took(number) > seconds(3)));
        assert!((slow.len()..world.messages().len()).all(|number| took(number) < millis(500)));
        world.run_until(millis(100), "the key moves", |world| server_of(world, &key).is_some())?;
        nothing_was_lost(&mut world)?;
    }
    Ok(())
}
