//! Bounds, and fairness between keys.

use std::time::Duration;

use ringway_proto::{
    DropReason, Id,
    data::{Port, shard_of},
    limits::shard::{PARCELS_EAGER, PARCELS_MAX, SHEDDING_TIME_MAX},
    wire::client::{Command, Failure},
};

use crate::net::*;

#[test]
fn a_hot_key_fills_only_half_of_the_queue() {
    let mut net = Net::with(1, 1, |config| config.queue_bytes = 100_000);
    net.edit(0, |view| view.served.clear());
    for _ in 0..200 {
        net.command(0, &[request(0, b"hot", &[0; 1000])]);
    }
    let refused = net.results();
    assert!((150..160).contains(&refused.len()));
    assert!(refused.iter().all(|result| *result == Err(Failure::Busy)));
    assert_eq!(net.drops(), [(DropReason::HoldQueueFull, refused.len() as u64)]);

    assert_eq!(net.ask(0, b"cold", b"x"), []);
    for key in net.keys(0).take(200) {
        net.command(0, &[Command::Send { key: &key, payload: &[0; 1000] }]);
    }
    net.believe(0, &[0]);
    net.advance(10 * MS);
    assert!(net.results().contains(&ok(b"x")));
}

#[test]
fn a_short_deadline_behind_a_long_one_fails_in_its_own_time() {
    let mut net = Net::new(1, 1);
    net.edit(0, |view| view.served.clear());
    for (id, millis) in (0..).zip([3000, 600, 200, 3000]) {
        net.command(0, &[Command::Within { millis }, request(id, b"key", &[id as u8])]);
    }
    for id in [2, 1] {
        net.advance(350 * MS);
        let ends: Vec<_> = net.answers().into_iter().map(|it| (it.id, it.result)).collect();
        assert_eq!(ends, [(id, Err(Failure::Busy))]);
    }
    net.believe(0, &[0]);
    net.advance(10 * MS);
    assert_eq!(net.results(), [ok(&[0]), ok(&[3])]);
}

#[test]
fn a_slow_key_delays_neither_other_keys_nor_forwarding() {
    let mut net = Net::new(2, 1);
    net.process.slow_call = 10 * MS;
    let (keys, remote): (Vec<_>, _) = (net.keys(0).take(2).collect(), net.key(1));
    let mut batch: Vec<_> = (0..500).map(|id| request(id, &keys[0], b"slow")).collect();
    batch.extend([request(500, &keys[1], b"quick"), request(501, &remote, b"far")]);
    let start = net.process.now;
    net.inject(0, Port::Client, caller(), &datagram(0, &batch));
    net.turn();
    assert!(net.process.now - start <= 30 * MS);
    assert!(net.results().contains(&ok(b"quick")));
    assert_eq!(net.in_flight.len(), 1);

    // The slow key gets all the time that is left, in order, and then its surplus is shed.
    net.settle();
    let (handled, shed): (Vec<_>, Vec<_>) =
        net.answers().into_iter().filter(|a| a.id < 500).partition(|a| a.result.is_ok());
    assert!(handled.iter().map(|answer| answer.id).eq(3..302));
    assert!(shed.iter().map(|answer| answer.result.clone()).eq(vec![Err(Failure::Busy); 198]));
    assert_eq!(net.drops(), [(DropReason::Overloaded, 198)]);
}

#[test]
fn calls_too_short_to_fill_a_turn_still_give_way_to_a_backlog() {
    let mut net = Net::new(1, 1);
    net.process.slow_call = MS / 100;
    let mut queued_after = |is_behind: bool| {
        for _ in 0..10 {
            net.inject(0, Port::Client, caller(), &datagram(0, &[request(0, b"k", b"slow"); 50]));
            if is_behind {
                net.shards[0][0].note_backlog();
            }
            net.turn();
        }
        net.shards[0][0].counters().queued
    };
    assert_eq!(queued_after(false), 0);
    assert_eq!(queued_after(true), 400);
}

#[test]
fn lasting_overload_is_answered_promptly_and_a_later_burst_waits_its_turn_again() {
    let mut net = Net::new(1, 1);
    net.process.slow_call = MS;
    let (start, mut sent_at, mut slowest) = (net.process.now, Vec::new(), Duration::ZERO);
    while net.process.now < start + 8 * SECOND {
        let batch = [0, 1, 2].map(|n| request(sent_at.len() as u64 + n, b"k", b"slow"));
        sent_at.extend([net.process.now; 3]);
        net.inject(0, Port::Client, caller(), &datagram(0, &batch));
        net.turn();
        for answer in net.answers() {
            if net.process.now > start + 7 * SECOND {
                slowest = slowest.max(net.process.now - sent_at[answer.id as usize]);
            }
        }
    }
    assert!((MS..SHEDDING_TIME_MAX + 5 * MS).contains(&slowest), "{slowest:?}");

    net.settle();
    net.answers();
    net.command(0, &[request(0, b"k", b"slow"); 1000]);
    assert_eq!(net.results(), vec![ok(b"slow"); 1000]);
}

#[test]
fn messages_wait_while_too_many_are_unanswered() {
    let mut net = Net::with(1, 1, |config| config.unanswered = 2);
    net.command(0, &[request(0, b"k", b"later"); 3]);
    assert_eq!(net.process.calls.len(), 2);
    let token = net.process.calls[1].token;
    net.shards[0][0].handle_answer(&mut net.process, token, Ok(b"x"));
    net.settle();
    assert_eq!(net.process.calls.len(), 3);
}

#[test]
fn a_stuck_shard_gets_full_parcels_up_to_a_bound_and_holds_up_no_other() {
    let mut net = Net::new(1, 2);
    let key_on = |shard| net.keys(0).find(|key| shard_of(Id::of_key(key), 2) == shard).unwrap();
    let (near, far) = (key_on(0), key_on(1));
    let mut parcels = Vec::new();
    let mut send = |net: &mut Net, count| {
        for _ in 0..count {
            let message = Command::Send { key: &far, payload: &[0; 1000] };
            net.inject(0, Port::Client, caller(), &datagram(0, &[message]));
            net.shards[0][0].flush();
            parcels.extend(std::iter::from_fn(|| net.shards[0][0].poll_parcel()));
        }
        parcels.len()
    };
    assert_eq!(send(&mut net, 50), PARCELS_EAGER);
    assert_eq!(send(&mut net, 4950), PARCELS_MAX);
    let [(DropReason::ShardQueueFull, shed)] = net.drops()[..] else { panic!("{:?}", net.drops()) };
    assert_eq!(net.ask(0, &near, b"x"), [ok(b"x")]);

    parcels.into_iter().for_each(|parcel| net.shards[0][1].handle_parcel(&mut net.process, parcel));
    net.settle();
    assert_eq!(net.process.calls.len() as u64 + shed, 5001);
    assert_eq!(net.ask(0, &far, b"x"), [ok(b"x")]);
}

#[test]
fn without_send_buffers_messages_are_counted() {
    let mut net = Net::with(2, 1, |config| config.send_buffers = 2);
    let bytes = datagram(0, &[Command::Send { key: &net.key(1), payload: &[0; 1000] }; 50]);
    for _ in 0..4 {
        net.inject(0, Port::Client, caller(), &bytes);
    }
    assert!(net.shards[0][0].wants_flush());
    net.settle();
    let [(DropReason::SendQueueFull, shed)] = net.drops()[..] else { panic!("{:?}", net.drops()) };
    assert_eq!(net.process.calls.len() as u64 + shed, 200);
}

#[test]
fn a_shard_that_gathers_sends_many_turns_messages_to_a_peer_in_one_datagram() {
    let mut net = Net::new(2, 1);
    let bytes = datagram(0, &[Command::Send { key: &net.key(1), payload: b"x" }]);
    net.shards[0][0].set_gathering(true);
    for _ in 0..10 {
        net.inject(0, Port::Client, caller(), &bytes);
        net.shards[0][0].flush();
        assert!(net.shards[0][0].transmits().is_empty());
    }
    net.shards[0][0].set_gathering(false);
    net.shards[0][0].flush();
    let [sent] = net.shards[0][0].transmits() else { panic!("one send is enough") };
    assert_eq!((sent.messages, sent.datagrams().len()), (10, 1));
    net.settle();
    assert_eq!(net.process.calls.len(), 10);
}
