//! How fast keys move after a crash, and what it costs to be ready for one.

use ringway_proto::Timing;
use ringway_sim::{check::failover, world::Fate};

use crate::*;

#[test]
fn any_of_five_fails_over_within_its_target() -> Outcome {
    for (lease, median, worst) in [(None, 1000, 1300), (Timing::new(millis(250)).ok(), 400, 400)] {
        let mut times = Vec::new();
        for (seed, victim) in (0..10).zip((0..5).cycle()) {
            let mut world = cluster(seed, 5, Settings { lease, ..Settings::default() })?;
            let phase = world.up_to(seconds(2));
            world.run_for(phase)?;
            let (orphaned, others) = (world.status(victim).intent.unwrap(), [1, 2, 3, 4]);
            let others = others.map(|step| (victim + step) % 5);
            if seed < 5 {
                world.kill(victim)
            } else {
                world.pause(victim, seconds(5))
            }
            times.push(world.run_until_ok(millis(worst), |world| {
                failover::check(orphaned, &others.map(|host| (host, world.status(host))))
            })?);
        }
        times.sort();
        assert!(times[5] < millis(median), "{times:?}");
    }
    Ok(())
}

#[test]
fn a_shorter_lease_shows_only_once_failovers_go_by_it() -> Outcome {
    let [long, short] = [2000, 250].map(|lease| Timing::new(millis(lease)).ok());
    let mut world = cluster(1, 3, Settings { lease: long, ..Settings::default() })?;
    for host in 0..3 {
        world.kill(host);
        world[host].config.seating.lease = short;
        world.start(host);
        world.run_until(seconds(10), "it is back", |world| world.is_ready(host))?;
    }
    let shows_it = |world: &World| world.status(0).lease == Some(millis(250));
    world.run_until(seconds(10), "the new lease shows", |world| shows_it(world))?;
    let orphaned = world.status(1).intent.unwrap();
    world.kill(1);
    let limit = failover::limit(Some(millis(250)));
    world.run_until_ok(limit, |world| failover::check(orphaned, &world.statuses())).map(drop)
}

/// The bytes a second that each host sends and receives, headers included, while nothing happens.
fn idle_traffic(world: &mut World) -> Outcome<Vec<u64>> {
    world.hosts().for_each(|host| world[host].traffic = Default::default());
    world.run_for(seconds(60))?;
    let layers = |host: HostId| {
        let traffic = &world[host].traffic;
        [traffic.lease, traffic.ring, traffic.table, traffic.data].map(|bytes| bytes.total() / 60)
    };
    let mean = |layer: usize| {
        world.hosts().map(|host| layers(host)[layer]).sum::<u64>() / world.hosts().len() as u64
    };
    println!(
        "{} nodes: lease, ring, table and data {:?}",
        world.hosts().len(),
        [0, 1, 2, 3].map(mean)
    );
    Ok(world.hosts().map(|host| layers(host).iter().sum()).collect())
}

#[test]
fn each_of_five_idle_nodes_costs_at_most_2500_bytes_a_second() -> Outcome {
    let each = idle_traffic(&mut cluster(1, 5, Settings::default())?)?;
    println!("{each:?}");
    assert!(each.iter().all(|&bytes| bytes <= 2500), "{each:?}");
    Ok(())
}

#[test]
fn five_nodes_that_join_together_are_even_and_quiet_after_six_seconds() -> Outcome {
    for seed in 1..=4 {
        let mut world = World::new(seed, Settings { keeps_state: true, ..Settings::default() });
        world.grow(5)?;
        world.run_for(seconds(6))?;
        let before = world.statuses();
        world.hosts().for_each(|host| world[host].traffic = Default::default());
        world.run_for(seconds(2))?;
        for (host, status) in before {
            assert!(status.intent.unwrap().share() <= 0.22, "{status:?}");
            assert!(world[host].traffic.ring.total() < 2000, "{:?}", world[host].traffic);
        }
    }
    Ok(())
}

#[test]
fn the_rings_idle_traffic_does_not_grow_with_the_ring() -> Outcome {
    let ring_bytes = |nodes: usize| {
        let mut world = World::new(1, Settings::default());
        world.grow(nodes)?;
        world.come_to_rest(seconds(40), seconds(600))?;
        idle_traffic(&mut world)?;
        Ok(world.hosts().map(|host| world[host].traffic.ring.total()).sum::<u64>() / nodes as u64)
    };
    let (small, large) = (ring_bytes(64)?, ring_bytes(128)?);
    assert!(large * 100 < small * 107, "{small} and {large}");
    Ok(())
}

#[test]
fn a_cut_link_that_carries_messages_is_routed_round_in_seconds() -> Outcome {
    let mut world = cluster(1, 17, Settings::default())?;
    let seats = world.status(0).arbiters;
    let is_seated = |host: HostId| seats.contains(&world[host].config.address);
    let unseated = Vec::from_iter(world.hosts().filter(|&host| !is_seated(host)));
    for &owner in &unseated[1..5] {
        let (entry, key) = (unseated[0], key_of(&world, owner));
        world.run_for(seconds(10))?;
        world.cut(entry, owner);
        let mut last = 0;
        for _ in 0..35 {
            last = world.request(entry, &key);
            world.run_for(millis(100))?;
        }
        assert!(world.messages()[last].succeeded(), "n{owner}");
        world.heal();
    }
    Ok(())
}

#[test]
#[ignore = "takes minutes unless built for release"]
fn each_of_1024_idle_nodes_costs_at_most_2500_bytes_a_second_on_average() -> Outcome {
    let mut world = World::new(1, Settings::default());
    world.grow(1024)?;
    world.come_to_rest(seconds(40), seconds(600))?;
    let each = idle_traffic(&mut world)?;
    let mean = each.iter().sum::<u64>() / 1024;
    println!("mean {mean}, most {:?}", each.iter().max());
    assert!(mean <= 2500);
    Ok(())
}

#[test]
fn nodes_that_were_only_paused_keep_their_epochs_and_report_no_loss() -> Outcome {
    for nodes in [1, 3, 7] {
        let mut world = cluster(1, nodes, Settings::default())?;
        let (since, key) = (world.now(), key_of(&world, 0));
        let before = server_of(&world, &key);
        world.hosts().for_each(|host| world.pause(host, seconds(20)));
        world.run_for(seconds(25))?;
        assert_eq!((server_of(&world, &key), events_since(&world, since)), (before, vec![]));
    }
    Ok(())
}

#[test]
fn a_seat_that_has_restarted_proves_nothing_for_a_paused_node() -> Outcome {
    let mut world = cluster(1, 1, Settings::default())?;
    let owner = world.spawn();
    world.set_seeds(0, &[owner]);
    world.settle(seconds(5))?;
    let key = key_of(&world, owner);
    let before = server_of(&world, &key).unwrap().1;
    world.pause(owner, millis(1500));
    world.kill(0);
    world.start(0);
    world.run_for(seconds(8))?;
    assert!(server_of(&world, &key).unwrap().1 > before);
    Ok(())
}

#[test]
fn late_datagrams_of_an_arbiters_last_process_lapse_no_lease() -> Outcome {
    let lease = Timing::new(millis(250)).ok();
    let mut world = cluster(1, 2, Settings { lease, ..Settings::default() })?;
    world.intercept(|sent| if sent.from == 0 { Fate::Delay(seconds(3)) } else { Fate::Pass });
    world.run_for(millis(200))?;
    world.kill(0);
    world.heal();
    world.start(0);
    world.run_for(millis(2500))?;
    world.settle(Duration::ZERO)?;
    let restarted = world.now();
    world.run_for(seconds(1))?;
    assert_no_range_lost(&world, restarted);
    Ok(())
}
