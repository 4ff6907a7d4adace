//! Key rotation, upgrades, and things that outgrow a datagram.

use ringway_proto::{
    limits::{
        KEY_BYTES_MAX, NAME_BYTES_MAX, seal::DATAGRAM_BYTES_MIN, shard::LOOSE_PAYLOAD_BYTES_MAX,
    },
    seal::Versions,
};

use crate::*;

#[test]
fn the_key_is_rotated_under_traffic_while_a_node_is_down() -> Outcome {
    let mut world = cluster(1, 5, Settings { shards_max: 2, ..Settings::default() })?;
    world.kill(4);
    world.converge(seconds(5), true)?;
    start_load(&mut world);
    for keys in [&[0, 1][..], &[1, 0], &[1]] {
        for host in world.running() {
            world.set_keys(host, keys);
            world.run_for(millis(300))?;
        }
    }

    let returned = world.now();
    world.start(4);
    world.run_for(seconds(40))?;
    assert_eq!(served_share(&world, &[4]), 0.0);
    let names_the_key = |(host, event): &(HostId, Event)| {
        *host == 4 && matches!(event, Event::Refused { reason, .. } if reason.contains("key"))
    };
    assert!(events_since(&world, returned).iter().any(names_the_key));

    world.set_keys(4, &[1]);
    world.settle(seconds(10))?;
    nothing_was_lost(&mut world)
}

#[test]
fn the_next_wire_version_rolls_in_under_traffic_and_the_old_one_is_then_refused() -> Outcome {
    let mut world = cluster(1, 5, Settings { shards_max: 2, ..Settings::default() })?;
    let everyone = world.running();
    world.hosts().for_each(|host| world.set_seeds(host, &everyone));
    start_load(&mut world);
    for (sends, oldest) in [(2, 2), (3, 2), (3, 3)] {
        for host in world.hosts() {
            world.leave(host);
            world.run_until(seconds(30), "the node exits", |world| !world.is_running(host))?;
            world[host].config.versions = Versions { sends, oldest, newest: 3 };
            world.start(host);
            world.settle(seconds(5))?;
        }
    }

    let (outdated, since) = (world.spawn(), world.now());
    world.run_for(seconds(5))?;
    assert_eq!(served_share(&world, &[outdated]), 0.0);
    let names_both = |(host, event): &(HostId, Event)| {
        let Event::Refused { reason, .. } = event else { return false };
        *host == outdated && reason.contains("version 2") && reason.contains("version 3")
    };
    assert!(events_since(&world, since).iter().any(names_both));
    nothing_was_lost(&mut world)
}

#[test]
fn a_message_at_the_size_limit_crosses_the_ring_whole() -> Outcome {
    let mut world = cluster(1, 3, Settings { shards_max: 3, ..Settings::default() })?;
    for entry in world.hosts() {
        world.enter(entry, &[(&[b'k'; KEY_BYTES_MAX], true, LOOSE_PAYLOAD_BYTES_MAX)]);
    }
    world.run_until_ok(seconds(1), |world| lossless::check(world.messages())).map(drop)
}

#[test]
fn membership_that_outgrows_a_datagram_still_converges() -> Outcome {
    let network = ringway_sim::Network { loss: 0.01, ..Default::default() };
    let settings =
        Settings { datagram_bytes: DATAGRAM_BYTES_MIN, ipv6: true, network, ..Settings::default() };
    let mut world = World::new(1, settings);
    for _ in 0..40 {
        let host = world.add_host();
        world[host].config.name = format!("{host:-<NAME_BYTES_MAX$}").parse().unwrap();
        world.start(host);
        world.run_for(millis(100))?;
    }
    world.converge(seconds(30), true)?;
    assert_eq!(world.node(39).members().len(), 40);
    Ok(())
}
