//! Past one table, an entry node remembers the owners that it has heard from (T7).

use std::sync::Arc;

use ringway_proto::{
    Route,
    data::Port,
    limits::shard::{CHECK_LIFE, CHECK_PATIENCE},
    snapshot::Routes,
};

use crate::net::*;

/// Four nodes, of which node 0 knows only node 1.
fn regional() -> Net {
    let mut net = Net::new(4, 2);
    let route = |node| Route { range: net.range(node), peer: net.peers[node] };
    let routes = Arc::new(Routes::new(net.peers[0], (0..2).map(route), []).regional());
    net.edit(0, |view| view.routes = routes);
    net.advance(CHECK_PATIENCE);
    net
}

fn hops(net: &mut Net, key: &[u8]) -> Vec<u8> {
    net.command(0, &[request(0, key, b"x")]);
    net.advance(2 * CHECK_PATIENCE);
    net.answers().iter().filter(|answer| answer.result.is_ok()).map(|it| it.hops).collect()
}

/// Gives node 0 a request, and carries nothing that this sends.
fn enter(net: &mut Net, key: &[u8], payload: &[u8]) {
    net.inject(0, Port::Client, caller(), &datagram(0, &[request(0, key, payload)]));
    net.turn();
}

#[test]
fn a_repeated_key_takes_one_hop_for_one_check() {
    let mut net = regional();
    for key in net.keys(3).take(20) {
        for hops in [2, 1, 1] {
            net.command(0, &[request(0, &key, b"x")]);
            assert_eq!(net.answers().iter().map(|it| it.hops).collect::<Vec<_>>(), [hops]);
        }
    }
    assert_eq!((net.shards[0][0].counters().route_checks, net.drops()), (1, vec![]));
}

#[test]
fn a_remembered_owner_that_has_lost_the_key_or_has_left_loses_no_message() {
    let mut net = regional();
    let key = net.key(3);
    assert_eq!([hops(&mut net, &key), hops(&mut net, &key)], [[2], [1]]);
    (1..4).for_each(|node| net.believe(node, &[0, 1, 3, 2]));
    assert_eq!([hops(&mut net, &key), hops(&mut net, &key)], [[2], [1]]);

    (1..4).for_each(|node| net.believe(node, &[0, 1, 3, 3]));
    net.advance(CHECK_LIFE);
    let received = |net: &Net| net.shards[2].iter().map(|s| s.counters().received).sum::<u64>();
    let before = received(&net);
    assert_eq!([hops(&mut net, &key), hops(&mut net, &key)], [[2], [1]]);
    assert_eq!((received(&net), net.drops()), (before, vec![]));
}

#[test]
fn no_message_overtakes_one_that_is_still_on_the_long_way() {
    for is_lost in [false, true] {
        let mut net = regional();
        let key = net.key(3);
        enter(&mut net, &key, b"1");
        let first = net.in_flight.pop_front().unwrap();
        enter(&mut net, &key, b"2");
        let second = net.in_flight.pop_front().unwrap();
        net.in_flight.push_back(first);
        net.advance(CHECK_PATIENCE / 2);
        assert_eq!(net.ask(0, &key, b"3"), [ok(b"1")]);

        match is_lost {
            true => net.advance(CHECK_PATIENCE * 3 / 4),
            false => net.in_flight.push_back(second),
        }
        net.command(0, &[request(0, &key, b"4")]);
        net.advance(CHECK_PATIENCE / 10);
        let handled: Vec<u8> = net.process.calls.iter().map(|call| call.payload[0]).collect();
        assert_eq!(handled, if is_lost { &b"134"[..] } else { b"1234" });
    }
}
