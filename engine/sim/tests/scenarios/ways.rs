//! Attached applications, clients and gateways.

use ringway_sim::{
    Network,
    check::accounted,
    world::{Access, Handler, Loss, Message, ProgramId, Way},
};

use crate::*;

/// Three nodes at rest, each with an application, a client on the next host, and a server.
fn attended(seed: u64, is_timed: bool, settings: Settings) -> Outcome<(World, [ProgramId; 3])> {
    let mut world = World::new(seed, Settings { shards_max: 2, ..settings });
    let hosts = [(); 3].map(|()| world.add_host());
    let applications = hosts.map(|host| {
        world.expect_application(host);
        world.start(host);
        world.start_server(host);
        world.start_client((host + 1) % 3, Access::Guest, &[host]);
        world.start_application(host, is_timed)
    });
    world.come_to_rest(seconds(8), seconds(60))?;
    Ok((world, applications))
}

fn with_gateways() -> Settings {
    Settings { gateways: true, ..Settings::default() }
}

/// Stops the traffic, and returns what has not succeeded once all of it is accounted for.
fn casualties(world: &mut World) -> Outcome<Vec<Message>> {
    world.set_load(None);
    world.run_for(seconds(6))?;
    world.run_until_ok(Duration::ZERO, |world| accounted::check(world.messages()))?;
    Ok(world.messages().iter().filter(|message| !message.succeeded()).cloned().collect())
}

#[test]
fn without_leases_state_gets_through_adjacent_nodes_that_leave_at_once() -> Outcome {
    for seed in 1..25 {
        // Nodes with gateways do not wait for each other.
        let (consistency, gateways) = (ringway_proto::Consistency::Available, true);
        let settings = Settings { consistency, gateways, keeps_state: true, ..Settings::default() };
        let mut world = cluster(seed, 5, settings)?;
        start_load(&mut world);
        world.run_for(seconds(1))?;
        let mut ring = world.running();
        ring.sort_by_key(|&host| world.status(host).me.id);
        // The heirs hear of the leaves in any order, and some only when they are told again.
        world.set_network(Network { jitter: millis(2), loss: 0.05, ..Network::default() });
        ring[..3].iter().for_each(|&host| world.leave(host));
        world.run_for(seconds(2))?;
        assert_eq!(world.histories().check_unbroken(), Ok(()));
        assert!(world.histories().moves > 10);
    }
    Ok(())
}

#[test]
fn a_deploy_and_a_leave_lose_nothing_by_any_way() -> Outcome {
    for (seed, is_timed) in [(1, true), (2, false)] {
        let (mut world, applications) = attended(seed, is_timed, with_gateways())?;
        start_load(&mut world);
        for (host, old) in applications.into_iter().enumerate() {
            world.start_application(host, is_timed);
            world.run_for(millis(500))?;
            world.stop_application(old);
        }
        world.leave(1);
        world.run_for(seconds(3))?;
        nothing_was_lost(&mut world)?;
        for way in [Way::Embedded, Way::Client, Way::Datagram, Way::Gateway] {
            assert!(world.messages().iter().filter(|message| message.way == way).count() > 100);
        }
    }
    Ok(())
}

#[test]
fn a_sealed_client_loses_nothing_when_each_step_of_a_rotation_reaches_the_nodes_first() -> Outcome {
    let (mut world, _) = attended(1, true, Settings::default())?;
    start_load(&mut world);
    for keys in [&[0, 1][..], &[1, 0], &[1]] {
        world.hosts().for_each(|host| world.set_keys(host, keys));
        world.run_for(millis(500))?;
        world.set_client_keys(keys);
        world.run_for(millis(500))?;
    }
    nothing_was_lost(&mut world)
}

/// Pauses an application in the middle of a call, until its key has been written elsewhere.
fn wake_with_a_stale_read(store_checks_epochs: bool) -> Outcome<Message> {
    let settings = Settings { store_checks_epochs, ..Settings::default() };
    let (mut world, applications) = attended(1, true, settings)?;
    let key = key_of(&world, 1);
    world[1].handler = Handler { deferring: 1.0, slowness: seconds(1), ..Handler::default() };
    let stale = world.request(0, &key);
    world.run_until(millis(10), "it starts", |world| world.messages()[stale].call.is_some())?;
    world.pause_program(applications[1], seconds(10));
    world.run_for(seconds(8))?;
    let fresh = world.request(0, &key);
    world.run_until(seconds(1), "the heir writes", |world| world.messages()[fresh].succeeded())?;
    world.run_for(seconds(3))?;
    Ok(world.messages()[stale].clone())
}

#[test]
fn the_epoch_recipe_keeps_a_write_that_a_store_without_epochs_loses() -> Outcome {
    assert!(!wake_with_a_stale_read(true)?.succeeded());
    assert_eq!(wake_with_a_stale_read(false).unwrap_err().breach.invariant, "no write lost");
    Ok(())
}

#[test]
fn a_client_sends_again_what_was_refused_and_outlives_its_node() -> Outcome {
    let (mut world, applications) = attended(1, true, Settings::default())?;
    let key = key_of(&world, 1);
    // The owner's application hands the first attempt back, since it is too old by then.
    world.hang_application(applications[1], millis(3500));
    world.enter_by(Way::Client, 0, &[(&key, true, 8)]);
    world.run_for(seconds(4))?;
    world.kill(0);
    world.start(0);
    world.settle(seconds(10))?;
    world.enter_by(Way::Client, 0, &[(&key, true, 8)]);
    assert!(casualties(&mut world)?.is_empty());
    assert!(
        world.messages()[0].call.as_ref().unwrap().at > world.messages()[0].sent_at + seconds(3)
    );
    Ok(())
}

#[test]
fn each_fault_is_blamed_for_the_very_messages_that_it_destroys() -> Outcome {
    type Fault = fn(&mut World);
    let faults: [(Loss, Fault); _] = [
        (Loss::Network, |world| world.cut_data_port(1, true, false)),
        (Loss::NoListener, |world| world.kill(1)),
        (Loss::FullBuffer, |world| {
            world.set_socket_bytes(1, 4000);
            world.pause(1, millis(500));
        }),
    ];
    for (loss, fault) in faults {
        let (mut world, _) = attended(1, true, with_gateways())?;
        let range = world.status(1).intent.unwrap();
        fault(&mut world);
        start_load(&mut world);
        world.run_for(seconds(1))?;
        let casualties = casualties(&mut world)?;
        assert!(casualties.iter().any(|message| message.lost == Some(loss)), "{loss:?}");
        for message in world.messages().iter().filter(|message| message.lost.is_some()) {
            assert!(message.call.is_none() && (range.contains(message.key) || message.entry == 1));
        }
    }
    Ok(())
}

#[test]
fn a_killed_node_destroys_what_waits_in_it_and_nothing_that_it_has_passed_on() -> Outcome {
    let mut world = cluster(1, 3, Settings { shards_max: 3, ..Settings::default() })?;
    let (own, other) = (key_of(&world, 1), key_of(&world, 2));
    // Without a lease it holds its own keys' messages.
    world.stall_control(1, seconds(10));
    world.run_for(millis(2100))?;
    let (waiting, passed_on) = (world.request(1, &own), world.request(1, &other));
    world.run_for(Duration::from_micros(60))?;
    world.kill(1);
    world.run_for(millis(10))?;
    let fate = |number: usize| (world.messages()[number].lost, world.messages()[number].dropped);
    assert_eq!(fate(waiting), (Some(Loss::ProcessEnded), None));
    assert_eq!(fate(passed_on), (None, None));
    Ok(())
}

#[test]
fn a_second_cluster_breaks_the_single_owner_once_anyone_joins_it() -> Outcome {
    let mut world = cluster(2, 4, Settings::default())?;
    let joiner = world.add_host();
    world.wipe(0);
    world.partition(&[0, joiner]);
    world.start(0);
    world.run_until(seconds(4), "it has founded", |world| world.is_ready(0))?;
    world.set_seeds(joiner, &[0]);
    world.start(joiner);
    assert_eq!(world.run_for(seconds(3)).unwrap_err().breach.invariant, "single owner");
    Ok(())
}
