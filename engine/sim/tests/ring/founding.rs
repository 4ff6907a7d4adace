//! `--init`, and who starts the ring after every node has stopped.

use ringway_proto::{
    ClusterId,
    node::{Consistency, Event},
};
use ringway_sim::{HostId, Settings, World};

use crate::{Outcome, cluster, ms};

const BOTH: [Consistency; 2] = [Consistency::Exclusive, Consistency::Available];

fn cluster_of(world: &World, host: HostId) -> Option<ClusterId> {
    world.status(host).cluster.map(|(id, _)| id)
}

fn refusals(world: &World, host: HostId) -> usize {
    world[host].events.iter().filter(|(_, event)| matches!(event, Event::Refused { .. })).count()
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
fn a_wiped_founder_that_is_cut_off_founds_a_cluster_that_never_merges() -> Outcome {
    let mut world = cluster(2, 4, Settings::default())?;
    world.wipe(0);
    world.partition(&[0]);
    world.start(0);
    world.run_for(ms(4000))?;
    world.heal();
    world.run_for(ms(10_000))?;
    world.settle(ms(0))?;
    assert_ne!(cluster_of(&world, 0), cluster_of(&world, 1));
    assert!(refusals(&world, 0) > 0 && (1..4).any(|host| refusals(&world, host) > 0));
    Ok(())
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
    let mut world = World::new(4, Settings::default());
    let hosts = [(); 5].map(|()| world.add_host());
    for host in hosts {
        world[host].config.init = Some(Consistency::Exclusive);
        world.set_seeds(host, &hosts);
        world.start(host);
    }
    world.settle(ms(8000))?;
    assert!(hosts.iter().all(|&host| cluster_of(&world, host) == cluster_of(&world, 0)));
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
fn a_node_whose_application_is_down_stays_out_until_it_is_back() -> Outcome {
    for nodes in [1, 3] {
        let mut world = cluster(5, nodes, Settings::default())?;
        world.call(0, |node, now| node.set_application_up(now, false));
        world.run_for(ms(10_000))?;
        assert_eq!(world.status(0).intent, None);
        world.call(0, |node, now| node.set_application_up(now, true));
        world.settle(ms(3000))?;
    }
    Ok(())
}
