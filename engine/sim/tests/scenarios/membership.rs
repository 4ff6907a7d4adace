//! Membership and balance.

use std::{cell::Cell, rc::Rc};

use ringway_proto::{Occupancy, seal::Layer};
use ringway_sim::world::Fate;

use crate::*;

fn light() -> Settings {
    Settings { light: true, ..Settings::default() }
}

/// Control bytes that a running host sends each second, on average over the next `span`.
fn control_rate(world: &mut World, span: Duration) -> Outcome<f64> {
    let hosts = world.running();
    let sent = |world: &World| -> u64 {
        let traffic = hosts.iter().map(|&host| world[host].traffic);
        traffic.map(|traffic| traffic.ring.sent + traffic.lease.sent + traffic.table.sent).sum()
    };
    let before = sent(world);
    world.run_for(span)?;
    Ok((sent(world) - before) as f64 / span.as_secs_f64() / hosts.len() as f64)
}

/// The entries of a running host's queues and tables, on average, but for those `exempt`.
fn entries(world: &World, exempt: fn(&Occupancy) -> bool) -> usize {
    let sizes = world.running().into_iter().flat_map(|host| world.node(host).occupancy());
    sizes.filter(|size| !exempt(size)).map(|size| size.len).sum::<usize>() / world.running().len()
}

#[test]
fn a_node_that_returns_on_a_new_address_joins_like_a_new_one() -> Outcome {
    let mut world = cluster(1, 4, Settings::default())?;
    world.hosts().for_each(|host| world.set_seeds(host, &[0]));
    let old = world.address(2);
    world.leave(2);
    world.run_until(seconds(15), "the node exits", |world| !world.is_running(2))?;
    world.move_host(2);
    world.start(2);
    let returning = world.run_until(seconds(5), "it is ready", |world| world.is_ready(2))?;
    world.converge(seconds(5), true)?;

    let strays = Rc::new(Cell::new(0));
    let counter = strays.clone();
    world.intercept(move |sent| {
        counter.set(counter.get() + u32::from(sent.address.ip() == old.ip()));
        Fate::Pass
    });
    start_load(&mut world);
    world.run_for(seconds(40))?;
    assert_eq!(strays.get(), 0);
    nothing_was_lost(&mut world)?;

    let newcomer = world.add_host();
    world.set_seeds(newcomer, &[0]);
    world.start(newcomer);
    let fresh = world.run_until(seconds(5), "it is ready", |world| world.is_ready(newcomer))?;
    assert!(returning <= fresh + millis(100), "{returning:?} against {fresh:?}");
    Ok(())
}

#[test]
fn three_thousand_short_lived_nodes_leave_no_member_and_no_traffic_behind() -> Outcome {
    let mut world = cluster(1, 5, light())?;
    // Small caches stay full. Two bounded records of the dead stay on purpose: offline entries
    // spare a returning node a table copy, and old senders' counters stop replays.
    let exempt = |size: &Occupancy| {
        size.bound <= 256 || ["table_offline", "control_idle_senders"].contains(&size.name)
    };
    let (rate, size) = (control_rate(&mut world, seconds(30))?, entries(&world, exempt));
    for _ in 0..200 {
        let batch: Vec<HostId> = (0..15).map(|_| world.spawn()).collect();
        world.run_until(seconds(20), "the batch has joined", |world| {
            batch.iter().all(|&host| world.status(host).intent.is_some())
        })?;
        batch.into_iter().for_each(|host| world.kill(host));
        world.settle(seconds(10))?;
    }
    world.converge(seconds(60), true)?;
    assert_eq!(world.node(0).members().len(), 5);
    world.run_for(seconds(1200))?;
    let later = control_rate(&mut world, seconds(60))?;
    assert!(later < 1.1 * rate, "{later} B/s against {rate}");
    assert!(entries(&world, exempt) <= size + 5, "{size}, then {:?}", world.node(0).occupancy());
    Ok(())
}

#[test]
fn a_lagging_peer_does_not_bring_a_forgotten_node_back() -> Outcome {
    let lag: [fn(&mut World); 2] = [
        |world| world.pause(1, seconds(90)),
        |world| {
            world.intercept(|sent| {
                match sent.layer == Some(Layer::Table) && (sent.from == 1 || sent.to == 1) {
                    true => Fate::Delay(seconds(80)),
                    false => Fate::Pass,
                }
            });
        },
    ];
    for (seed, lag) in (1..).zip(lag) {
        let mut world = cluster(seed, 7, Settings::default())?;
        let dead = world.status(6).me;
        lag(&mut world);
        world.kill(6);
        world.run_for(seconds(70))?;
        let forgotten = world.now();
        world.heal();
        world.run_for(seconds(90))?;
        world.converge(Duration::ZERO, true)?;
        let revived = |(_, event): &(HostId, Event)| matches!(event, Event::MemberJoined(member) if member.peer == dead);
        assert_eq!(events_since(&world, forgotten).into_iter().find(revived), None);
    }
    Ok(())
}

#[test]
fn the_late_datagrams_of_a_crashed_node_get_it_no_keys() -> Outcome {
    let mut world = cluster(1, 7, Settings::default())?;
    world.intercept(|sent| if sent.from == 6 { Fate::Delay(seconds(8)) } else { Fate::Pass });
    world.run_for(millis(600))?;
    world.kill(6);
    world.run_for(seconds(6))?;
    world.settle(Duration::ZERO)?;
    let healed = world.now();
    world.run_for(seconds(5))?;
    assert_no_range_lost(&world, healed);
    Ok(())
}

#[test]
fn ten_million_keys_spread_evenly_over_3_10_and_100_nodes() -> Outcome {
    const KEYS: u32 = 10_000_000;
    let mut world = World::new(1, light());
    let mut tables = Vec::new();
    for nodes in [3, 10, 100] {
        while world.hosts().len() < nodes {
            world.grow(1)?;
        }
        world.come_to_rest(seconds(5), seconds(120))?;
        world.converge(seconds(30), true)?;
        let routes = world.snapshot(0).routes;
        let ids: Vec<Id> = routes.peers_from(Id::ZERO).map(|peer| peer.id).collect();
        tables.push((routes, ids, vec![0u32; nodes]));
    }
    for key in (0..KEYS).map(|key| Id::of_key(&key.to_le_bytes())) {
        for (routes, ids, counts) in &mut tables {
            let owner = routes.next_hop(key).map(|hop| hop.peer().id);
            counts[owner.map_or(0, |owner| ids.partition_point(|&id| id <= owner))] += 1;
        }
    }
    for (_, _, counts) in tables {
        let busiest =
            f64::from(*counts.iter().max().unwrap()) * counts.len() as f64 / f64::from(KEYS);
        assert!(busiest <= 1.2, "{busiest} among {}", counts.len());
    }
    Ok(())
}

#[test]
fn ten_times_the_members_cost_a_node_no_more_traffic_and_only_linear_memory() -> Outcome {
    let mut costs = Vec::new();
    for nodes in [17, 170] {
        let mut world = cluster(1, nodes, light())?;
        costs.push((control_rate(&mut world, seconds(6))?, entries(&world, |_| false)));
    }
    let [(small_rate, small_size), (large_rate, large_size)] = costs[..] else { unreachable!() };
    assert!(large_rate < 1.25 * small_rate, "{costs:?}");
    assert!(large_size <= 10 * small_size, "{costs:?}");
    Ok(())
}
