//! Routes that may be stale are checked before they are used (M6).

use std::sync::Arc;

use ringway_proto::{
    Route,
    data::Port,
    limits::shard::{CHECK_LIFE, CHECK_PATIENCE},
    snapshot::Routes,
};

use crate::net::*;

/// Four nodes, of which node 0 doubts all but node 1.
fn doubting() -> Net {
    let mut net = Net::new(4, 2);
    let route = |node| Route { range: net.range(node), peer: net.peers[node] };
    let routes = Routes::new(net.peers[0], (0..4).map(route), []);
    let routes = Arc::new(routes.doubting(|peer| *peer == net.peers[1]));
    net.edit(0, |view| view.routes = routes);
    net
}

/// Node 3 leaves its range to node 2, and node 0 does not hear of it.
fn leave_unnoticed(net: &mut Net) {
    (1..4).for_each(|node| net.believe(node, &[0, 1, 2, 2]));
}

/// The nodes that node 0 has sent to since the last look.
fn sends(net: &mut Net) -> Vec<usize> {
    net.carried.drain(..).filter(|&(from, ..)| from == 0).map(|(_, to, _)| to).collect()
}

#[test]
fn only_a_doubted_route_that_has_been_idle_costs_a_round_trip() {
    let mut net = doubting();
    assert_eq!(net.ask(0, &net.key(1), b"x"), [ok(b"x")]);
    assert_eq!(sends(&mut net), [1]);

    let key = net.key(3);
    net.command(0, &[request(0, &key, b"a"), request(1, &key, b"b")]);
    assert_eq!(net.results(), [ok(b"a"), ok(b"b")]);
    assert_eq!(sends(&mut net), [3, 3]);
    for _ in 0..20 {
        net.advance(CHECK_LIFE / 4);
        assert_eq!(net.ask(0, &key, b"x"), [ok(b"x")]);
        assert_eq!(sends(&mut net), [3]);
    }
    net.advance(CHECK_LIFE);
    assert_eq!(net.ask(0, &key, b"x"), [ok(b"x")]);
    assert_eq!(sends(&mut net), [3, 3]);
    assert_eq!(net.drops(), []);
}

#[test]
fn a_node_that_has_left_gets_no_message_once_its_last_answer_is_old() {
    let mut net = doubting();
    let key = net.key(3);
    assert_eq!(net.ask(0, &key, b"x"), [ok(b"x")]);
    leave_unnoticed(&mut net);
    net.advance(CHECK_LIFE);
    let received = |net: &Net| net.shards[3].iter().map(|s| s.counters().received).sum::<u64>();
    let before = received(&net);

    assert_eq!(net.ask(0, &key, b"first"), []);
    net.advance(CHECK_PATIENCE);
    assert_eq!(net.results(), [ok(b"first")]);
    assert_eq!(net.ask(0, &key, b"next"), [ok(b"next")]);
    assert_eq!(received(&net), before);
    assert_eq!(net.drops(), []);
}

#[test]
fn a_late_answer_counts_from_its_question() {
    let mut net = doubting();
    net.inject(0, Port::Client, caller(), &datagram(0, &[request(0, &net.key(3), b"x")]));
    net.turn();
    let (_, question) = net.in_flight.pop_front().unwrap();
    let from = net.peers[0].data_address();
    net.inject(3, question.port, from, &question.bytes);
    net.turn();
    let answer = net.in_flight.pop_front().unwrap();
    leave_unnoticed(&mut net);
    net.advance(CHECK_LIFE);
    assert_eq!(net.results(), [ok(b"x")]);

    net.in_flight.push_back(answer);
    net.settle();
    assert_eq!(net.ask(0, &net.key(3), b"y"), [ok(b"y")]);
    assert!(net.shards[3].iter().all(|shard| shard.counters().received == 0));
}
