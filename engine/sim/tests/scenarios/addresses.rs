//! Names and addresses.

use ringway_proto::Consistency;

use crate::*;

#[test]
fn seeds_that_resolve_late_give_one_ring_and_never_rivals() -> Outcome {
    let kinds = [Consistency::Exclusive, Consistency::Available];
    for (consistency, moved) in kinds.into_iter().zip([false, true]) {
        let mut world = cluster(1, 5, Settings { consistency, ..Settings::default() })?;
        let (nodes, founded) = ([0, 1, 2, 3, 4], world.status(0).cluster);
        let dead = [world.add_host(), world.add_host()];
        nodes.iter().for_each(|&host| world.kill(host));
        for host in nodes {
            if moved {
                world.move_host(host);
            }
            world.set_seeds(host, &dead);
            world.start(host);
        }
        for tick in 0..2000 {
            if tick == 1500 {
                nodes.iter().for_each(|&host| world.set_seeds(host, &nodes));
            }
            world.run_for(millis(10))?;
            let alone = |&&host: &&HostId| {
                world.status(host).intent.is_some_and(|intent| intent.is_whole())
            };
            assert!(nodes.iter().filter(alone).count() <= 1, "rival rings at {:?}", world.now());
        }
        world.converge(seconds(5), true)?;
        assert!(nodes.iter().all(|&host| world.status(host).cluster == founded));
    }
    Ok(())
}

#[test]
fn a_node_whose_source_ports_are_rewritten_stays_one_member() -> Outcome {
    let mut world = cluster(1, 2, Settings::default())?;
    let natted = world.add_host();
    world[natted].behind_nat = true;
    world.start(natted);
    world.come_to_rest(seconds(10), seconds(60))?;
    assert!(world.status(natted).arbiter);
    let since = world.now();
    start_load(&mut world);
    world.run_for(seconds(30))?;
    nothing_was_lost(&mut world)?;
    world.converge(Duration::ZERO, true)?;
    assert_eq!(events_since(&world, since), []);
    assert!(
        world.node(0).members().iter().any(|member| member.peer.address == world.address(natted))
    );
    Ok(())
}

#[test]
fn three_nodes_on_ipv6_join_route_and_fail_over() -> Outcome {
    let mut world = cluster(1, 3, Settings { ipv6: true, ..Settings::default() })?;
    assert!(world.node(0).members().iter().all(|member| member.peer.address.is_ipv6()));
    start_load(&mut world);
    world.run_for(seconds(1))?;
    nothing_was_lost(&mut world)?;
    world.kill(0);
    world.settle(seconds(3))?;
    // For a second after its last word, a client takes a crashed node for alive.
    world.run_for(seconds(1))?;
    start_load(&mut world);
    world.run_for(seconds(1))?;
    nothing_was_lost(&mut world)
}
