//! M1 to M5.

use ringway_proto::{Consistency, DropReason, Id, control::Event, seal::Layer};
use ringway_sim::{
    HostId, Settings, World,
    check::lossless,
    world::{Fate, Load},
};

use crate::{Outcome, cluster, ms};

/// A key in the middle of what `host` intends.
fn key_of(world: &World, host: HostId) -> Vec<u8> {
    let intent = world.status(host).intent.unwrap();
    let is_central = |key: &Vec<u8>| {
        Id::of_key(key).distance(intent.start.midpoint(intent.end)).fraction()
            < intent.share() / 4.0
    };
    (0..).map(|number: u32| number.to_string().into_bytes()).find(is_central).unwrap()
}

#[test]
fn m1_leaves_and_joins_that_collide_lose_nothing() -> Outcome {
    for seed in 0..6 {
        let consistency = [Consistency::Exclusive, Consistency::Available][seed as usize % 2];
        let mut world =
            cluster(seed, 7, Settings { consistency, shards_max: 2, ..Settings::default() })?;
        world.set_load(Some(Load { interval: ms(1), ..Load::default() }));
        for host in [1, 3, 4] {
            world.leave(host);
            world.spawn();
            let pause = world.up_to(ms(3));
            world.run_for(pause)?;
        }
        world.run_for(ms(1000))?;
        world.set_load(None);
        world.run_until(ms(15_000), "the leavers have gone", |world| world.running().len() == 7)?;
        assert!(world.messages().len() > 1000);
        lossless::check(world.messages()).map_err(|breach| world.violation(breach))?;
        assert_eq!(world[1].exit, Some(Ok(())));
    }
    Ok(())
}

#[test]
fn m1_a_stuck_shard_delays_a_hand_over_until_its_lease_has_ended() -> Outcome {
    let mut world = cluster(1, 3, Settings::default())?;
    let key = key_of(&world, 1);
    let lease_left = world.status(1).served[0].until - world.clock(1);
    world.stall_shard(1, ms(8000));
    world.leave(1);
    let is_inherited = |world: &mut World| {
        [0, 2].iter().any(|&heir| {
            world.status(heir).served.iter().any(|served| served.range.contains(Id::of_key(&key)))
        })
    };
    let waited = world.run_until(ms(3000), "an heir serves the key", is_inherited)?;
    assert!(waited > lease_left.mul_f64(0.98), "{waited:?} of {lease_left:?}");
    Ok(())
}

#[test]
fn m2_a_message_waits_three_seconds_for_a_lease_and_no_longer() -> Outcome {
    let mut world = cluster(2, 3, Settings::default())?;
    world.intercept(|sent| if sent.layer == Some(Layer::Lease) { Fate::Lose } else { Fate::Pass });
    world.run_for(ms(2500))?;
    let request = world.request(0, &key_of(&world, 1));
    world.run_for(ms(4000))?;
    let message = &world.messages()[request];
    assert_eq!(message.dropped, Some(DropReason::HoldTimeout));
    let (answered, result) = message.outcome.unwrap();
    assert!(result.is_err() && (ms(2900)..ms(3200)).contains(&(answered - message.sent_at)));
    Ok(())
}

#[test]
fn m3_a_stale_table_costs_one_hop_once() -> Outcome {
    let mut world = cluster(3, 24, Settings::default())?;
    world.intercept(|sent| if sent.layer == Some(Layer::Table) { Fate::Lose } else { Fate::Pass });
    let joiner = world.spawn();
    world.run_until(ms(3000), "it has joined", |world| world.is_ready(joiner))?;
    world.run_for(ms(100))?;
    let near = world.status(joiner).leaves;
    let far = (0..24)
        .find(|&host| near.iter().all(|leaf| leaf.peer.address != world.address(host)))
        .unwrap();
    // The hint is checked with the node that it names; no other news gets through.
    world.heal();
    world.intercept(move |sent| {
        let is_check = [[far, joiner], [joiner, far]].contains(&[sent.from, sent.to]);
        if sent.layer == Some(Layer::Table) && !is_check { Fate::Lose } else { Fate::Pass }
    });
    let key = key_of(&world, joiner);
    let mut hops = Vec::new();
    for _ in 0..2 {
        let request = world.request(far, &key);
        world.run_for(ms(200))?;
        assert_eq!(world.messages()[request].call.as_ref().unwrap().host, joiner);
        hops.push(world.messages()[request].outcome.unwrap().1.unwrap().hops);
    }
    assert_eq!(hops, [2, 1]);
    Ok(())
}

#[test]
fn m4_without_tables_each_hop_gets_nearer() -> Outcome {
    let mut world = World::new(4, Settings::default());
    world.intercept(|sent| if sent.layer == Some(Layer::Table) { Fate::Lose } else { Fate::Pass });
    world.grow(40)?;
    world.settle(ms(10_000))?;
    for owner in 0..40 {
        world.request(0, &key_of(&world, owner));
    }
    world.run_for(ms(500))?;
    for (owner, message) in world.messages().iter().enumerate() {
        assert_eq!(message.call.as_ref().map(|call| call.host), Some(owner), "{message:?}");
        assert!(message.outcome.unwrap().1.unwrap().hops <= 6);
    }
    Ok(())
}

#[test]
fn m5_after_a_crash_messages_are_lost_then_queued_and_never_resent() -> Outcome {
    let mut world = cluster(5, 5, Settings::default())?;
    let key = key_of(&world, 2);
    let old_epoch = world.status(2).served[0].epoch;
    world.kill(2);
    let early = world.request(0, &key);
    let has_heir = |world: &World| {
        let mut intents = world.statuses().into_iter().filter_map(|(_, status)| status.intent);
        intents.any(|intent| intent.contains(ringway_proto::Id::of_key(&key)))
    };
    // The verdict comes only just before the hold ends.
    while !has_heir(&world) {
        world.run_for(ms(1))?;
    }
    let late = world.request(0, &key);
    world.run_for(ms(6000))?;
    let (early, late) = (&world.messages()[early], &world.messages()[late]);
    assert!(early.call.is_none() && early.outcome.is_none_or(|(_, result)| result.is_err()));
    let call = late.call.as_ref().unwrap();
    assert!(late.succeeded() && call.epoch > old_epoch);
    assert!((ms(5)..ms(600)).contains(&(call.at - late.sent_at)));
    Ok(())
}

#[test]
fn the_application_is_told_what_it_lost_and_to_whom() -> Outcome {
    let mut world =
        cluster(6, 1, Settings { consistency: Consistency::Available, ..Settings::default() })?;
    world[0].events.clear();
    world.grow(1)?;
    let taken = world.status(1);
    let lost = Event::RangeLost { range: taken.intent.unwrap(), to: Some(taken.me) };
    assert!(world[0].events.iter().any(|(_, event)| *event == lost), "{:?}", world[0].events);
    Ok(())
}
