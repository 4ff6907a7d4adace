//! Messages while ranges change hands and views differ (M1-M4).

use std::{sync::Arc, time::Duration};

use ringway_proto::{
    DropReason, Id, Range, Route,
    data::{Port, ShardEvent},
    limits::shard::{BLOCKING_CALL, RELEASE_BYTES},
    snapshot::Routes,
    wire::client::Failure,
};

use crate::net::*;

#[test]
fn a_hand_over_loses_nothing_and_keeps_the_order() {
    let mut net = Net::new(3, 2);
    let key = net.key(1);
    let mut sent = 0u8;
    let mut send = |net: &mut Net| {
        net.command(0, &[request(sent.into(), &key, &[sent])]);
        sent += 1;
    };
    send(&mut net);
    net.edit(1, |view| view.served.clear());
    send(&mut net);
    let range = net.range(1);
    net.edit(2, |view| view.held.push(range));
    send(&mut net);
    net.believe(1, &[0, 2, 2]);
    send(&mut net);
    net.believe(2, &[0, 2, 2]);
    send(&mut net);
    net.believe(0, &[0, 2, 2]);
    send(&mut net);

    assert_eq!(net.results(), [0, 1, 2, 3, 4, 5].map(|number| ok(&[number])));
    assert!(net.process.calls.iter().map(|call| call.at.0).eq([1, 2, 2, 2, 2, 2]));
    assert_eq!(net.drops(), []);
}

#[test]
fn a_stale_route_costs_a_hop_and_earns_few_redirects() {
    let mut net = Net::new(3, 1);
    net.believe(0, &[0, 1, 1]);
    net.command(0, &[request(0, &net.key(2), b"x"); 100]);
    assert!(net.answers().iter().map(|answer| answer.hops).eq([2; 100]));
    let route = Route { range: net.range(2), peer: net.peers[2] };
    assert_eq!(net.events, [(0, ShardEvent::Redirect(route))]);
}

#[test]
fn a_message_goes_back_only_after_a_rest() {
    let mut net = Net::new(2, 1);
    // The range returns to node 0 while the message is on its way to node 1.
    net.inject(
        0,
        ringway_proto::data::Port::Client,
        caller(),
        &datagram(0, &[request(0, &net.key(1), b"x")]),
    );
    net.believe(1, &[0, 0]);
    net.believe(0, &[0, 0]);
    net.settle();
    assert_eq!(net.carried.len(), 1);
    net.advance(4 * MS);
    assert_eq!(net.results(), [ok(b"x")]);
}

#[test]
fn views_may_disagree_for_a_second_without_loss() {
    let mut net = Net::new(2, 1);
    net.believe(1, &[0, 0]);
    net.ask(0, &net.key(1), b"x");
    net.advance(SECOND);
    net.believe(1, &[0, 1]);
    net.advance(200 * MS);
    assert_eq!((net.results(), net.drops()), (vec![ok(b"x")], vec![]));
}

#[test]
fn a_message_that_circles_ends_in_retry() {
    for nodes in [2, 3] {
        let mut net = Net::new(nodes, 1);
        (0..nodes).for_each(|node| net.believe(node, &vec![(node + 1) % nodes; nodes]));
        assert_eq!(net.ask(0, b"k", b"x"), []);
        net.advance(3 * SECOND);
        assert_eq!(net.results(), [Err(Failure::Retry)]);
        assert_eq!(net.drops(), [(DropReason::HopLimit, 1)]);
        assert_eq!(net.shards.iter().map(|node| node[0].counters().forwarded).sum::<u64>(), 32);
    }
}

#[test]
fn a_message_waits_three_seconds_over_all_nodes() {
    let mut net = Net::new(3, 1);
    net.edit(1, |view| view.served.clear());
    net.ask(0, &net.key(1), b"x");
    net.advance(2 * SECOND);
    let range = net.range(1);
    net.edit(2, |view| view.held.push(range));
    net.believe(1, &[0, 2, 2]);
    net.advance(990 * MS);
    assert_eq!(net.results(), []);
    net.advance(30 * MS);
    assert_eq!(net.results(), [Err(Failure::Busy)]);
    assert_eq!(net.drops(), [(DropReason::HoldTimeout, 1)]);
}

#[test]
fn a_node_that_knows_no_owner_waits_for_one() {
    let mut net = Net::new(2, 1);
    net.edit(0, |view| view.routes = Arc::new(Routes::new(view.me, [], [])));
    net.ask(0, &net.key(1), b"early");
    net.advance(2 * SECOND);
    net.ask(0, &net.key(1), b"late");
    net.advance(SECOND);
    net.believe(0, &[0, 1]);
    net.settle();
    assert_eq!(net.results(), [Err(Failure::Retry), ok(b"late")]);
}

#[test]
fn a_long_queue_leaves_in_bursts_and_newcomers_stay_behind_it() {
    let mut net = Net::new(1, 1);
    net.edit(0, |view| view.served.clear());
    for id in 0..500 {
        net.command(0, &[request(id, b"k", &[0; 1000])]);
    }
    net.believe(0, &[0]);
    net.command(0, &[request(500, b"k", b"")]);
    assert!((1..=RELEASE_BYTES / 1000).contains(&net.process.calls.len()));
    net.advance(10 * MS);
    assert!(net.answers().iter().map(|answer| answer.id).eq(0..=500));
}

#[test]
fn a_leaving_node_is_busy_until_its_replies_are_back_and_fails_the_rest_when_it_stops() {
    let mut net = Net::new(2, 1);
    net.ask(0, &net.key(1), b"later");
    assert!(!net.shards[0][0].is_idle(net.process.now));
    let token = net.process.calls[0].token;
    net.shards[1][0].handle_answer(&mut net.process, token, Ok(b"x"));
    net.settle();
    assert!(net.shards[0][0].is_idle(net.process.now));

    net.edit(0, |view| view.served.clear());
    net.command(0, &[request(0, &net.key(0), b"x")]);
    net.shards[0][0].shut_down(&mut net.process);
    net.settle();
    assert_eq!(net.results(), [ok(b"x"), Err(Failure::Retry)]);
    assert_eq!(net.drops(), [(DropReason::ShuttingDown, 1)]);
}

#[test]
fn a_held_key_keeps_its_order_beside_keys_that_wait_for_a_slow_handler() {
    let mut net = Net::new(1, 1);
    net.process.slow_call = BLOCKING_CALL;
    let (all, served) =
        (net.views[0].served.clone(), Range::new(Id::ZERO, Id::from_prefix(1 << 63)));
    net.edit(0, |view| view.served[0].range = served);
    let (others, held): (Vec<_>, Vec<_>) =
        net.keys(0).take(1000).partition(|key| served.contains(Id::of_key(key)));

    // So many others that some share the held key's lane.
    let mut commands = vec![request(0, &held[0], b"first")];
    commands.extend(others.iter().map(|key| request(1, key, b"slow")));
    commands.push(request(2, &held[0], b"second"));
    net.inject(0, Port::Client, caller(), &datagram(0, &commands));
    net.process.slow_call = Duration::ZERO;
    net.edit(0, |view| view.served = all);
    net.advance(Duration::from_millis(100));
    let calls = net.process.calls.iter().filter(|call| call.key == held[0]);
    assert_eq!(Vec::from_iter(calls.map(|call| &call.payload[..])), [&b"first"[..], b"second"]);
}
