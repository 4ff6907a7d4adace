//! Founding a cluster, and who starts the ring after every node has stopped.

use std::time::Duration;

use ringway_proto::{
    ClusterId, Consistency, Epoch, Unready,
    control::{Event, Init, InitRefusal},
};
use ringway_sim::{HostId, Settings, Violation, World};

use crate::{Outcome, cluster, ms};

const BOTH: [Consistency; 2] = [Consistency::Exclusive, Consistency::Available];

fn cluster_of(world: &World, host: HostId) -> Option<ClusterId> {
    world.status(host).cluster.map(|(id, _)| id)
}

fn refusals(world: &World, host: HostId) -> usize {
    world[host].events.iter().filter(|(_, event)| matches!(event, Event::Refused { .. })).count()
}

/// Starts nodes that all name each other, and all have the same `--init` or none.
fn naming_each_other(seed: u64, nodes: usize, init: Option<Consistency>) -> World {
    let mut world = World::new(seed, Settings::default());
    let hosts: Vec<_> = (0..nodes).map(|_| world.add_host()).collect();
    for &host in &hosts {
        world[host].config.init = init;
        world.set_seeds(host, &hosts);
        world.start(host);
    }
    world
}

/// `ringway init`.
fn order(
    world: &mut World,
    host: HostId,
    yes: bool,
) -> Result<Result<Init, InitRefusal>, Violation> {
    world.call(host, move |node, now| node.init(now, Consistency::Exclusive, yes));
    world.run_for(ms(1))?;
    world.run_until(ms(3000), "init ends", |world| world.node(host).init_outcome().is_some())?;
    Ok(world.node(host).init_outcome().unwrap())
}

#[test]
fn a_wiped_founder_is_called_back_into_its_cluster() -> Outcome {
    for (seed, consistency) in (0..24).zip(BOTH.into_iter().cycle()) {
        let mut world =
            cluster(seed, 2 + seed as usize / 4, Settings { consistency, ..Settings::default() })?;
        if consistency == Consistency::Exclusive && world.running().len() == 2 {
            continue; // The founder would be the only arbiter.
        }
        world.run_for(ms(seed * 21))?;
        world.wipe(0);
        world.start(0);
        world.settle(ms(8000))?;
        assert_eq!(cluster_of(&world, 0), cluster_of(&world, 1));
    }
    Ok(())
}

#[test]
fn a_wiped_founder_founds_nothing_while_a_named_peer_is_silent() -> Outcome {
    for (seed, consistency) in (0..8).zip(BOTH.into_iter().cycle()) {
        let mut world = cluster(seed, 3, Settings { consistency, ..Settings::default() })?;
        let old = cluster_of(&world, 0);
        world.hosts().for_each(|host| world.kill(host));
        world.wipe(0);
        world.set_seeds(0, &[1, 2]);
        world.start(0);
        world.run_for(ms(2000 + seed * 5000))?;
        assert_eq!(world.status(0).unready, Some(Unready::SilentPeers));
        for host in [1, 2] {
            world.start(host);
            world.run_for(ms(seed * 700))?;
        }
        world.settle(ms(8000))?;
        assert!(world.hosts().all(|host| cluster_of(&world, host) == old));
    }
    Ok(())
}

#[test]
fn a_founder_that_was_paused_while_others_founded_joins_them() -> Outcome {
    for paused in 0..3 {
        let mut world = naming_each_other(1, 3, Some(Consistency::Exclusive));
        world.run_for(ms(800))?;
        world.pause(paused, ms(5000));
        world.run_for(ms(5000))?;
        world.settle(ms(8000))?;
        assert!(world.hosts().all(|host| cluster_of(&world, host) == cluster_of(&world, 0)));
    }
    Ok(())
}

#[test]
fn a_name_without_an_address_counts_as_a_silent_peer() -> Outcome {
    let mut world = World::new(1, Settings::default());
    world.spawn();
    world.call(0, |node, now| node.set_unresolved(now, vec!["host-b:7420".into()]));
    world.run_for(ms(60_000))?;
    assert_eq!(order(&mut world, 0, false)?, Err(InitRefusal::Silent(vec!["host-b:7420".into()])));
    world.call(0, |node, now| node.set_unresolved(now, Vec::new()));
    world.settle(ms(3000)).map(drop)
}

#[test]
fn init_founds_once_and_only_over_peers_that_have_no_cluster() -> Outcome {
    let mut world = naming_each_other(1, 3, None);
    world.kill(2);
    world.run_for(ms(5000))?;
    let silent = InitRefusal::Silent(vec![world.address(2).to_string()]);
    assert_eq!(order(&mut world, 1, false)?, Err(silent));
    world.run_for(ms(5000))?;
    assert_eq!(cluster_of(&world, 1), None);
    let outcome = order(&mut world, 1, true)?;
    let founded = cluster_of(&world, 1).unwrap();
    assert_eq!(outcome, Ok(Init::Founded(founded)));
    world.start(2);
    world.settle(ms(3000))?;
    for host in world.hosts() {
        assert_eq!(order(&mut world, host, true)?, Ok(Init::AlreadyIn(founded)));
    }

    // The one survivor has no ring to offer, and a yes does not override its word.
    world.run_for(ms(10_000))?;
    world.hosts().for_each(|host| world.kill(host));
    world.wipe(0);
    [0, 2].into_iter().for_each(|host| world.start(host));
    assert_eq!(order(&mut world, 0, true)?, Err(InitRefusal::PeerHasCluster(world.address(2))));
    Ok(())
}

#[test]
fn init_on_every_node_at_once_founds_one_cluster() -> Outcome {
    for seed in 0..40 {
        let mut world = naming_each_other(seed, 4, None);
        for host in world.hosts() {
            world.call(host, |node, now| node.init(now, Consistency::Exclusive, false));
            let gap = world.up_to(ms(seed * 30));
            world.run_for(gap)?;
        }
        world.settle(ms(8000))?;
        let id = cluster_of(&world, 0).unwrap();
        let count = |how| {
            world.hosts().filter(|&host| world.node(host).init_outcome() == Some(Ok(how))).count()
        };
        assert_eq!((count(Init::Founded(id)), count(Init::AlreadyIn(id))), (1, 3), "seed {seed}");
    }
    Ok(())
}

/// A cluster of four, and its founder, which was wiped and has founded another behind a partition.
fn founded_twice(seed: u64, consistency: Consistency) -> Result<World, Violation> {
    let mut world = cluster(seed, 4, Settings { consistency, ..Settings::default() })?;
    world.wipe(0);
    world.partition(&[0]);
    world.start(0);
    world.run_until(ms(4000), "it has founded", |world| world.is_ready(0))?;
    assert_ne!(cluster_of(&world, 0), cluster_of(&world, 1));
    Ok(world)
}

fn epochs(world: &World, host: HostId) -> impl Iterator<Item = Epoch> {
    world.status(host).served.into_iter().map(|served| served.epoch)
}

#[test]
fn a_lone_founder_gives_way_to_its_old_cluster_and_all_epochs_rise_above_its_own() -> Outcome {
    for (seed, consistency) in (0..12).zip(BOTH.into_iter().cycle()) {
        let mut world = founded_twice(seed, consistency)?;
        let old = cluster_of(&world, 1);
        // Each restart takes its epochs a million ahead of the old cluster's.
        for _ in 0..seed % 3 {
            world.kill(0);
            world.start(0);
            world.run_until(ms(8000), "it serves again", |world| world.is_ready(0))?;
        }
        let (highest, healed) = (epochs(&world, 0).max().unwrap(), world.now());
        world.heal();
        world.run_until(ms(3000), "it gives way", |world| cluster_of(world, 0) == old)?;
        if seed >= 6 {
            world.run_for(Duration::from_micros(seed * 100))?;
            world.kill(0);
            world.start(0);
        }
        world.settle(ms(8000))?;
        world.run_for(ms(20))?;
        assert_eq!(cluster_of(&world, 0), old);
        let lost_all = |(at, event): &(Duration, Event)| {
            *at > healed && matches!(event, Event::RangeLost { range, .. } if range.is_whole())
        };
        assert!(world[0].events.iter().any(lost_all));
        for host in world.hosts() {
            let is_leased = consistency == Consistency::Exclusive;
            assert!(!is_leased || epochs(&world, host).all(|epoch| epoch > highest), "{seed}");
            assert_eq!(world.status(host).rivals, []);
        }
        world.converge(ms(10_000), true)?;
    }
    Ok(())
}

#[test]
fn a_founder_that_anyone_has_joined_stays_and_both_sides_show_the_clash() -> Outcome {
    for has_joiner_gone in [false, true] {
        let mut world = founded_twice(2, Consistency::Exclusive)?;
        world.allow_second_cluster();
        let joiner = world.add_host();
        world.heal();
        world.partition(&[0, joiner]);
        world.set_seeds(joiner, &[0]);
        world.start(joiner);
        world.run_until(ms(3000), "it has joined", |world| world.is_ready(joiner))?;
        if has_joiner_gone {
            [0, joiner].into_iter().for_each(|host| world.kill(host));
            world.start(0);
        }
        world.heal();
        world.run_for(ms(10_000))?;
        assert_clash(&world, 0);
        assert!(refusals(&world, 0) > 0 && (1..4).any(|host| refusals(&world, host) > 0));

        [0, joiner].into_iter().for_each(|host| world.wipe(host));
        world.run_for(ms(91_000))?;
        assert!((1..4).all(|host| world.status(host).rivals.is_empty()));
    }
    Ok(())
}

#[test]
fn a_clash_stays_in_view_for_as_long_as_it_lasts() -> Outcome {
    let mut world = cluster(1, 4, Settings::default())?;
    world.allow_second_cluster();
    world.hosts().for_each(|host| world.set_seeds(host, &[]));
    world.wipe(3);
    world.run_for(ms(5000))?;
    world.start(3);
    assert!(matches!(order(&mut world, 3, false)?, Ok(Init::Founded(_))));
    world.run_for(ms(1_000_000))?;
    assert_clash(&world, 3);
    Ok(())
}

#[track_caller]
fn assert_clash(world: &World, apart: HostId) {
    let shows = |host, other| {
        let rivals = world.status(host).rivals;
        rivals.iter().any(|rival| Some(rival.cluster) == cluster_of(world, other))
    };
    assert_ne!(cluster_of(world, apart), cluster_of(world, 1));
    assert!(shows(apart, 1) && (0..4).any(|host| shows(host, apart)));
}

#[test]
fn a_stranger_on_the_founders_address_founds_its_own_cluster() -> Outcome {
    let mut world = cluster(3, 4, Settings::default())?;
    world.wipe(0);
    world[0].config.name = "stranger".parse().unwrap();
    world.start(0);
    world.settle(ms(8000))?;
    assert_ne!(cluster_of(&world, 0), cluster_of(&world, 1));
    Ok(())
}

#[test]
fn nodes_that_all_have_init_and_name_each_other_found_one_cluster() -> Outcome {
    let mut world = naming_each_other(4, 5, Some(Consistency::Exclusive));
    world.settle(ms(8000))?;
    assert!(world.hosts().all(|host| cluster_of(&world, host) == cluster_of(&world, 0)));
    Ok(())
}

#[test]
fn nodes_that_all_have_init_and_each_name_the_one_before_found_one_cluster() -> Outcome {
    for seed in 0..12 {
        let mut world = World::new(seed, Settings::default());
        for host in [(); 20].map(|()| world.add_host()) {
            world[host].config.init = Some(Consistency::Exclusive);
            world.set_seeds(host, &[host.saturating_sub(1)]);
            world.start(host);
        }
        world.settle(ms(8000))?;
        assert!(world.hosts().all(|host| cluster_of(&world, host) == cluster_of(&world, 0)));
    }
    Ok(())
}

#[test]
fn nodes_that_all_have_init_found_one_cluster_although_they_split_meanwhile() -> Outcome {
    // Five split during their election, and two just after their first answers.
    let splits = (0..12).flat_map(|seed| [(seed, 5, 300 + seed * 100), (seed, 2, seed * 5)]);
    for (seed, count, split_at) in splits {
        let mut world = naming_each_other(seed, count, Some(Consistency::Exclusive));
        world.run_for(ms(split_at))?;
        world.partition(&world.hosts().take(count / 2).collect::<Vec<_>>());
        world.run_for(ms(6000))?;
        world.heal();
        world.settle(ms(8000))?;
        assert!(world.hosts().all(|host| cluster_of(&world, host) == cluster_of(&world, 0)));
    }
    Ok(())
}

#[test]
fn a_crowd_that_waits_at_one_seed_founds_one_cluster() -> Outcome {
    for seed in 0..6 {
        let mut world = World::new(seed, Settings { light: true, ..Settings::default() });
        for host in [(); 150].map(|()| world.add_host()) {
            world[host].config.init = (host == 0 || seed > 0).then_some(Consistency::Exclusive);
            world.set_seeds(host, &[0]);
            world.start(host);
        }
        world.run_until(ms(8000), "all have a cluster", |world| {
            world.hosts().all(|host| cluster_of(world, host).is_some())
        })?;
        assert!(world.hosts().all(|host| cluster_of(&world, host) == cluster_of(&world, 0)));
    }
    Ok(())
}

#[test]
fn after_every_node_is_killed_exactly_one_starts_the_ring() -> Outcome {
    for (seed, consistency) in (0..8).zip(BOTH.into_iter().cycle()) {
        let mut world = cluster(
            seed,
            5,
            Settings { consistency, demand_single_owner: true, ..Settings::default() },
        )?;
        let ids: Vec<_> = world.hosts().map(|host| world.status(host).me.id).collect();
        world.hosts().for_each(|host| world.kill(host));
        world.hosts().for_each(|host| world.start(host));
        world.settle(ms(6000))?;
        assert_eq!(ids, Vec::from_iter(world.hosts().map(|host| world.status(host).me.id)));
    }
    Ok(())
}

#[test]
fn a_node_whose_application_is_down_serves_nothing_until_it_is_back() -> Outcome {
    for nodes in [1, 3] {
        let mut world = cluster(5, nodes, Settings::default())?;
        world.call(0, |node, now| node.set_application_up(now, false));
        world.run_for(ms(10_000))?;
        // The last node keeps the ring, so that others can join it.
        let status = world.status(0);
        assert_eq!((status.intent.is_some(), status.served), (nodes == 1, vec![]));
        world.call(0, |node, now| node.set_application_up(now, true));
        world.settle(ms(3000))?;
    }
    Ok(())
}

#[test]
fn those_who_deferred_to_a_founder_that_dies_elect_another() -> Outcome {
    for seed in 0..8 {
        let mut world = World::new(seed, Settings::default());
        let hosts: Vec<_> = (0..5).map(|_| world.add_host()).collect();
        for &host in &hosts {
            world[host].config.init = Some(Consistency::Exclusive);
            // Only a named peer holds the founding up by its silence.
            world.set_seeds(host, &hosts[..if seed % 2 == 0 { 5 } else { 2 }]);
            world.start(host);
        }
        world.run_for(ms(1400))?;
        let favourite = world.hosts().min_by_key(|&host| world.status(host).me.session).unwrap();
        world.kill(favourite);
        world.run_for(ms(10_000))?;
        world.start(favourite);
        world.run_for(ms(10_000))?;
        let first = cluster_of(&world, 0);
        let is_one = world.hosts().all(|host| cluster_of(&world, host) == first);
        assert!(first.is_some() && is_one, "seed {seed}");
    }
    Ok(())
}
