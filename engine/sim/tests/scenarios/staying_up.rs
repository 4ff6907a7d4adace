//! Ordinary events that must need no operator.

use ringway_proto::{Unready, control::Status};

use crate::*;

/// Restarts these hosts on new addresses, to which all `--join` names then resolve.
fn restart_elsewhere(world: &mut World, hosts: &[HostId]) {
    for &host in hosts {
        world.kill(host);
        world.move_host(host);
    }
    for &host in hosts {
        world.set_seeds(host, hosts);
        world.start(host);
    }
}

fn seated(world: &World) -> Vec<HostId> {
    world.running().into_iter().filter(|&host| world.status(host).arbiter).collect()
}

/// Waits until the running hosts have all of so many seats, and serve every key.
fn seats_become(world: &mut World, seats: usize, limit: Duration) -> Outcome {
    world.run_until(limit, "the seats are filled", |world| {
        let is_whole = |(_, status): &(HostId, Status)| {
            status.arbiters.len() == seats && status.failures_tolerated == seats / 2
        };
        seated(world).len() == seats && world.statuses().iter().all(is_whole)
    })?;
    world.settle(seconds(5)).map(drop)
}

/// Demands that none of `hosts` has lost a key since `since`.
fn assert_undisturbed(world: &World, hosts: &[HostId], since: Duration) {
    let mut events = events_since(world, since);
    events.retain(|(host, event)| {
        hosts.contains(host) && matches!(event, Event::RangeLost { to: None, .. })
    });
    assert_eq!(events, []);
}

#[test]
fn a_cluster_that_restarts_on_new_addresses_serves_under_higher_epochs() -> Outcome {
    for (nodes, back, seats) in [(3, 3, 3), (5, 5, 5), (5, 4, 3), (30, 30, 5)] {
        let mut world = cluster(1, nodes, Settings::default())?;
        let hosts = world.running();
        hosts.iter().for_each(|&host| world.kill(host));
        restart_elsewhere(&mut world, &hosts[..back]);
        world.settle(seconds(8))?;
        seats_become(&mut world, seats, seconds(12))?;
    }
    Ok(())
}

#[test]
fn a_boot_at_a_wrong_address_costs_no_seat() -> Outcome {
    for nodes in [1, 3] {
        let mut world = cluster(1, nodes, Settings::default())?;
        let homes: Vec<_> = world.hosts().map(|host| (host, world.address(host))).collect();
        for &(host, _) in &homes {
            world.partition(&[host]);
            restart_elsewhere(&mut world, &[host]);
        }
        world.run_for(seconds(10))?;
        world.heal();
        for (host, home) in homes {
            world.kill(host);
            world.move_host_to(host, home);
            world.start(host);
        }
        seats_become(&mut world, nodes, seconds(3))?;
    }
    Ok(())
}

#[test]
fn a_copy_or_an_old_backup_of_one_arbiter_gives_no_second_owner_across_a_partition() -> Outcome {
    for (nodes, beside_the_copy) in [(3, &[1][..]), (5, &[1, 2]), (3, &[1, 2]), (5, &[1, 2, 3])] {
        let mut world = cluster(1, nodes, Settings::default())?;
        let copy = world.add_clone(0);
        world[copy].config.name = world[0].config.name.clone();
        // The copy becomes a backup from before these epochs and rosters.
        world.leave(1);
        world.run_until(seconds(10), "it has left", |world| !world.is_running(1))?;
        world.start(1);
        seats_become(&mut world, nodes, seconds(10))?;
        let side = [beside_the_copy, &[copy]].concat();
        world.partition(&side);
        world.set_seeds(copy, beside_the_copy);
        world.start(copy);
        world.set_load(Some(Load { ready_only: false, ..Load::default() }));
        world.run_for(seconds(20))?;
        let has_majority = beside_the_copy.len() > nodes / 2;
        assert_eq!(served_share(&world, &side) > 0.0, has_majority);
    }
    Ok(())
}

#[test]
fn twins_that_a_change_of_seats_needs_both_of_finish_it_before_one_exits() -> Outcome {
    for is_namesake in [false, true] {
        let mut world = cluster(1, 1, Settings::default())?;
        let bystander = world.add_host();
        world[bystander].config.seating.is_willing = false;
        world.start(bystander);
        world.run_for(seconds(1))?;
        let copy = world.add_clone(0);
        if is_namesake {
            world[copy].config.name = world[0].config.name.clone();
        }
        // Outside the ring, the original does not meet its copy.
        world.call(0, |node, now| node.set_application_up(now, false));
        world.run_for(seconds(1))?;
        world.set_seeds(copy, &[bystander]);
        world.start(copy);
        world.run_for(seconds(3))?;
        world.leave(0);
        world.run_until(seconds(10), "both are seated", |world| seated(world).len() == 2)?;
        world.run_for(millis(10))?;
        for host in [0, copy] {
            world.kill(host);
            world.start(host);
        }
        world.run_until(seconds(30), "one exits", |world| world.running().len() == 2)?;
        seats_become(&mut world, 1, seconds(1))?;
    }
    Ok(())
}

#[test]
fn a_twin_that_is_to_exit_takes_no_keys_when_the_other_leaves_first() -> Outcome {
    let mut world = cluster(1, 3, Settings::default())?;
    let copy = world.add_clone(0);
    world[copy].config.name = world[0].config.name.clone();
    world.kill(0);
    world.set_seeds(copy, &[1]);
    world.start(copy);
    world.settle(seconds(10))?;
    // Slow writes keep the original waiting for its seat to move.
    world.hosts().for_each(|host| world[host].sync_time = millis(500));
    world.set_tracing(true);
    world.start(0);
    let is_refusal = |line: &ringway_sim::world::Line| line.to_string().contains("DuplicateId");
    world.run_until(seconds(5), "it is refused", |world| world.trace().iter().any(is_refusal))?;
    world.leave(copy);
    world.run_until(seconds(30), "it exits", |world| {
        assert!(!world.is_running(0) || world.status(0).intent.is_none());
        !world.is_running(0)
    })?;
    assert!(matches!(world[0].exit, Some(Err(_))));
    Ok(())
}

#[test]
fn of_two_twins_that_meet_in_the_ring_one_gives_its_keys_up_before_it_exits() -> Outcome {
    let mut world = cluster(1, 5, Settings::default())?;
    let copy = world.add_clone(0);
    world[copy].config.name = world[0].config.name.clone();
    world.partition(&[copy, 1, 2, 3]);
    world.set_seeds(copy, &[1]);
    world.start(copy);
    world.run_until(seconds(10), "the copy serves", |world| world.is_ready(copy))?;
    world.heal();
    let mut had_keys = [true; 2];
    world.run_until(seconds(30), "one exits", |world| {
        for (had_keys, twin) in had_keys.iter_mut().zip([0, copy]) {
            *had_keys = if world.is_running(twin) {
                world.status(twin).intent.is_some()
            } else {
                *had_keys
            };
        }
        world.running().len() == 5
    })?;
    assert!(!had_keys[usize::from(world.is_running(0))]);
    world.settle(seconds(10)).map(drop)
}

#[test]
fn a_seat_that_has_moved_leaves_only_once_the_others_can_do_without_it() -> Outcome {
    let mut world = cluster(1, 3, Settings::default())?;
    restart_elsewhere(&mut world, &[1, 2]);
    world.leave(2);
    world.run_until(seconds(15), "it has left", |world| !world.is_running(2))?;
    seats_become(&mut world, 1, seconds(5))
}

#[test]
fn five_new_nodes_get_all_seats_within_five_seconds_of_the_old_ones_leaving() -> Outcome {
    let mut world = cluster(1, 5, Settings::default())?;
    world.grow(5)?;
    (0..5).for_each(|host| world.leave(host));
    world.run_until(seconds(5), "all have left", |world| world.running().len() == 5)?;
    seats_become(&mut world, 5, seconds(1))
}

#[test]
fn the_death_of_a_newcomer_never_stops_the_two_healthy_nodes() -> Outcome {
    for (wait, life) in [0, 7].into_iter().flat_map(|wait| (0..12).map(move |life| (wait, life))) {
        let mut world = cluster(life, 3, Settings::default())?;
        world.kill(2);
        world.run_for(seconds(wait))?;
        let (since, newcomer) = (world.now(), world.spawn());
        world.run_until(seconds(10), "it is seated", |world| world.status(newcomer).arbiter)?;
        world.run_for(millis(200 * life))?;
        world.kill(newcomer);
        world.run_for(seconds(10))?;
        assert_undisturbed(&world, &[0, 1], since);
        world.settle(Duration::ZERO)?;
    }
    Ok(())
}

#[test]
fn nodes_that_are_stopped_together_come_back_with_any_majority() -> Outcome {
    for first in 0..5 {
        let mut world = cluster(1, 5, Settings::default())?;
        for host in 0..5 {
            world.leave(host);
            world.run_for(millis(200))?;
        }
        world.run_until(seconds(10), "all have left", |world| world.running().is_empty())?;
        (first..first + 3).for_each(|host| world.start(host % 5));
        world.settle(seconds(6))?;
    }
    Ok(())
}

#[test]
fn after_a_stop_one_by_one_every_node_names_the_one_to_start() -> Outcome {
    let mut world = cluster(1, 5, Settings::default())?;
    for host in 0..5 {
        world.settle(seconds(1))?;
        world.leave(host);
        world.run_until(seconds(10), "it has left", |world| !world.is_running(host))?;
    }
    (0..4).for_each(|host| world.start(host));
    world.run_for(seconds(10))?;
    let last = vec![format!("n4 ({})", world.address(4))];
    for (host, status) in world.statuses() {
        assert_eq!((status.unready, &status.missing_arbiters), (Some(Unready::NoQuorum), &last));
        assert!(world[host].events.iter().any(|it| it.1 == Event::ArbitersMissing(last.clone())));
    }
    world.start(4);
    world.settle(seconds(5)).map(drop)
}

#[test]
fn slow_or_failing_disks_delay_no_renewal_while_an_arbiter_leaves() -> Outcome {
    for (sync_time, failing_syncs) in [(100, 0), (600, 0), (6000, 0), (1, u32::MAX)] {
        let mut world = cluster(1, 6, Settings::default())?;
        for host in world.hosts() {
            (world[host].sync_time, world[host].failing_syncs) = (millis(sync_time), failing_syncs);
        }
        let (since, leaver) = (world.now(), seated(&world)[1]);
        world.set_load(Some(Load { interval: millis(50), ..Load::default() }));
        world.leave(leaver);
        world.run_for(seconds(50))?;
        nothing_was_lost(&mut world)?;
        assert_undisturbed(&world, &world.running(), since);
        assert_eq!(
            (world.running().len(), world.status(0).is_store_failing),
            (5, failing_syncs > 0)
        );
        assert_eq!(seated(&world).len(), if failing_syncs > 0 { 4 } else { 5 });
        world.hosts().for_each(|host| world[host].failing_syncs = 0);
        seats_become(&mut world, 5, seconds(5))?;
    }
    Ok(())
}

#[test]
fn the_loss_of_any_of_three_zones_is_a_failover() -> Outcome {
    for (sizes, seats) in [([15, 15, 15], 5), ([3, 1, 1], 3)] {
        for lost in 0..3 {
            let mut world = World::new(1, Settings::default());
            let zones = (0..3).flat_map(|zone| [zone].repeat(sizes[zone])).collect::<Vec<_>>();
            for zone in &zones {
                let host = world.add_host();
                world[host].config.seating.zone = format!("rack-{zone}").parse().ok();
                world.start(host);
                world.run_until(seconds(5), "it is ready", |world| world.is_ready(host))?;
                // The first zone has all the seats before the others come.
                world.run_for(if host == 4 { seconds(5) } else { Duration::ZERO })?;
            }
            world.run_for(seconds(8))?;
            seats_become(&mut world, seats, Duration::ZERO)?;
            let since = world.now();
            world.hosts().filter(|&host| zones[host] == lost).for_each(|host| world.kill(host));
            world.run_until(millis(1300), "every key is served", |world| {
                served_share(world, &world.running()) > 1.0 - 1e-9
            })?;
            world.run_for(seconds(10))?;
            assert_undisturbed(&world, &world.running(), since);
        }
    }
    Ok(())
}

#[test]
fn seats_go_to_the_oldest_willing_nodes() -> Outcome {
    let mut world = cluster(1, 5, Settings::default())?;
    for is_willing in [false, true, true] {
        let host = world.add_host();
        world[host].config.seating.is_willing = is_willing;
        world.start(host);
        world.run_for(seconds(3))?;
    }
    world.kill(0);
    world.run_for(seconds(9))?;
    assert_eq!(seated(&world), [1, 2, 3, 4, 6]);

    world.kill(1);
    world[1].config.seating.is_willing = false;
    world.start(1);
    world.run_for(seconds(4))?;
    assert_eq!(seated(&world), [2, 3, 4, 6, 7]);
    Ok(())
}
