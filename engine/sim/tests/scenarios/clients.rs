//! The one client, under loss, restarts and crashes.

use ringway_proto::{limits::shard::PAYLOAD_BYTES_MAX, wire::client::Failure};
use ringway_sim::{
    Network,
    world::{Access, Message, ProgramId, Way},
};

use crate::*;

const SEALED: [Access; 3] = [Access::Member, Access::Guest, Access::Walled];

/// A ring, and a client of node 0. A sealed one has a host of its own, and node 1 as a spare.
fn with_client(seed: u64, nodes: usize, access: Access) -> Outcome<(World, ProgramId)> {
    let mut world = cluster(seed, nodes, Settings { shards_max: 2, ..Settings::default() })?;
    let (host, nodes) = match access {
        Access::Plain => (0, &[0][..]),
        _ => (world.add_host(), &[0, 1][..]),
    };
    let client = world.start_client(host, access, nodes);
    Ok((world, client))
}

/// Makes `burst` requests each `gap`, on 64 keys, for `span`.
fn request_for(
    world: &mut World,
    way: Way,
    (burst, gap): (usize, Duration),
    span: Duration,
) -> Outcome {
    let end = world.now() + span;
    while world.now() < end {
        let keys: Vec<_> = (0..burst).map(|_| [world.rng().u8(..64)]).collect();
        world.enter_by(way, 0, &keys.iter().map(|key| (&key[..], true, 8)).collect::<Vec<_>>());
        world.run_for(gap)?;
    }
    Ok(())
}

fn latency(message: &Message) -> Duration {
    message.ended.expect("the call has ended") - message.sent_at
}

fn forwarded_share(messages: &[Message]) -> f64 {
    let forwarded = messages.iter().filter(|it| it.outcome.unwrap().1.unwrap().hops > 0);
    forwarded.count() as f64 / messages.len() as f64
}

#[test]
fn two_percent_of_loss_costs_round_trips_and_no_request() -> Outcome {
    let ways = [(Way::Embedded, Access::Plain), (Way::Client, Access::Plain)];
    for (seed, (way, access)) in
        (1..).zip(ways.into_iter().chain(SEALED.map(|it| (Way::Client, it))))
    {
        let (mut world, _) = with_client(seed, 3, access)?;
        let (loss, duplication, jitter) = (0.02, 0.02, Duration::from_micros(300));
        world.set_network(Network { loss, duplication, jitter, ..Network::default() });
        world.enter_by(way, 0, &[(&key_of(&world, 2), true, PAYLOAD_BYTES_MAX)]);
        request_for(&mut world, way, (10, millis(1)), seconds(2))?;
        nothing_was_lost(&mut world)?;
        let mut latencies: Vec<_> = world.messages().iter().map(latency).collect();
        latencies.sort_unstable();
        let p99 = latencies[latencies.len() * 99 / 100];
        assert!(p99 < millis(50), "{way:?}, {access:?}: {p99:?}");
    }
    Ok(())
}

#[test]
fn a_key_takes_requests_straight_to_their_owners_unless_a_nat_is_in_the_way() -> Outcome {
    for access in SEALED {
        let (mut world, _) = with_client(1, 5, access)?;
        request_for(&mut world, Way::Client, (4, millis(1)), seconds(1))?;
        nothing_was_lost(&mut world)?;
        let share = forwarded_share(world.messages());
        assert!(
            if access == Access::Walled { share > 0.5 } else { share < 0.01 },
            "{access:?}: {share}"
        );
    }
    Ok(())
}

#[test]
fn a_rolling_restart_of_every_node_fails_no_call_even_under_loss() -> Outcome {
    for (seed, access) in (1..).zip(SEALED) {
        let (mut world, _) = with_client(seed, 3, access)?;
        world.set_network(Network { loss: 0.02, ..Network::default() });
        let go_on = |world: &mut World| request_for(world, Way::Client, (2, millis(5)), millis(50));
        for host in 0..3 {
            world.leave(host);
            let give_up = world.now() + seconds(60);
            while world.is_running(host) {
                go_on(&mut world)?;
                assert!(world.now() < give_up);
            }
            world.start(host);
            while !world.is_ready(host) || world.status(host).failures_tolerated == 0 {
                go_on(&mut world)?;
                assert!(world.now() < give_up);
            }
        }
        nothing_was_lost(&mut world)?;
    }
    Ok(())
}

#[test]
fn a_quiet_client_loses_no_call_when_its_home_and_the_owner_leave_one_after_the_other() -> Outcome {
    for pause in [300, 600, 900].map(millis) {
        let mut world = cluster(1, 7, Settings::default())?;
        let mut unseated = world.hosts().filter(|&host| !world.status(host).arbiter);
        let [home, owner] = [(); 2].map(|()| unseated.next().unwrap());
        let seat = world.add_host();
        world.start_client(seat, Access::Walled, &[home, 0]);
        world.leave(home);
        world.run_for(millis(2400))?;
        let key = key_of(&world, owner);
        world.enter_by(Way::Client, home, &[(&key, true, 8)]);
        world.run_for(millis(50))?;
        world.leave(owner);
        world.run_for(pause)?;
        world.enter_by(Way::Client, home, &[(&key, true, 8)]);
        world.run_until_ok(seconds(2), |world| lossless::check(world.messages()))?;
    }
    Ok(())
}

#[test]
fn calls_to_a_crashed_node_end_soon_after_the_cluster_knows() -> Outcome {
    let ways = [(Way::Embedded, Access::Plain, 2), (Way::Client, Access::Plain, 2)];
    let sealed = SEALED.into_iter().flat_map(|it| [(Way::Client, it, 2), (Way::Client, it, 0)]);
    for (seed, (way, access, victim)) in (1..).zip(ways.into_iter().chain(sealed)) {
        let (mut world, _) = with_client(seed, 5, access)?;
        let key = key_of(&world, victim);
        world.enter_by(way, 0, &[(&key, true, 8)]);
        world.run_for(millis(500))?;
        // Its host falls silent too, so that no refusal gives the crash away.
        world.kill(victim);
        world.partition(&[victim]);
        world.enter_by(way, 0, &[(&key, true, 8)]);
        let known =
            world.run_until(seconds(3), "it has an heir", |it| server_of(it, &key).is_some())?;
        world
            .run_until(seconds(5), "the call ends", |world| world.messages()[1].ended.is_some())?;
        let call = world.messages()[1].clone();
        let case = format!("{way:?}, {access:?}, n{victim}, known after {known:?}: {call:?}");
        assert_eq!(call.outcome.map(|it| it.1), Some(Err(Failure::OwnerLost)), "{case}");
        assert!(latency(&call) < known + millis(500), "{case}");

        world.enter_by(way, 0, &[(&key, true, 8)]);
        world
            .run_until(millis(500), "the heir answers", |world| world.messages()[2].succeeded())?;
    }
    Ok(())
}

#[test]
fn a_large_request_holds_up_no_other_key_and_its_own_key_waits_for_it() -> Outcome {
    let mut world = cluster(1, 1, Settings::default())?;
    let host = world.add_host();
    world.start_client(host, Access::Guest, &[0]);
    let batch =
        [(&b"large"[..], true, PAYLOAD_BYTES_MAX), (b"large", true, 8), (b"other", true, 8)];
    world.enter_by(Way::Client, 0, &batch);
    world.run_until_ok(seconds(1), |world| lossless::check(world.messages()))?;
    let handled = |number: usize| world.messages()[number].call.as_ref().unwrap().at;
    assert!(handled(2) < handled(0) && handled(0) <= handled(1));
    Ok(())
}

#[test]
fn a_first_call_takes_round_trips_and_waits_for_no_timer() -> Outcome {
    for access in [Access::Plain, Access::Member, Access::Guest] {
        let (mut world, _) = with_client(1, 3, access)?;
        world.enter_by(Way::Client, 0, &[(&key_of(&world, 2), true, 8)]);
        world.run_until_ok(seconds(1), |world| lossless::check(world.messages()))?;
        let took = latency(&world.messages()[0]);
        assert!(took < millis(3), "{access:?}: {took:?}");
    }
    Ok(())
}

#[test]
fn an_idle_client_sends_nothing_and_is_answered_after_any_pause() -> Outcome {
    for access in SEALED {
        let (mut world, client) = with_client(1, 3, access)?;
        for pause in [millis(1500), seconds(9), seconds(15), seconds(70)] {
            request_for(&mut world, Way::Client, (16, millis(10)), millis(100))?;
            world.run_for(seconds(1))?;
            let sent = world.client_statistics(client).datagrams;
            world.run_for(pause)?;
            assert_eq!(world.client_statistics(client).datagrams, sent, "{access:?}");
        }
        request_for(&mut world, Way::Client, (16, millis(10)), millis(100))?;
        nothing_was_lost(&mut world)?;
    }
    Ok(())
}

#[test]
fn a_home_that_has_just_drained_finds_the_node_that_takes_its_place() -> Outcome {
    let (mut world, _) = with_client(1, 4, Access::Plain)?;
    world.drain(0);
    world.run_for(millis(300))?;
    let joiner = world.add_host();
    world.start(joiner);
    world.run_for(millis(300))?;
    request_for(&mut world, Way::Client, (16, millis(10)), millis(100))?;
    nothing_was_lost(&mut world)?;
    assert!(world.messages().iter().any(|it| it.call.as_ref().unwrap().host == joiner));
    assert!(world.messages().iter().all(|message| latency(message) < millis(200)));
    Ok(())
}
