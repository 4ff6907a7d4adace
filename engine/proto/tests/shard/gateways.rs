//! StatsD lines and keyed datagrams.

use std::net::SocketAddr;

use ringway_proto::{
    DropReason,
    data::{
        Arrival, Port, ShardConfig, ShardEvent,
        gateway::{Gateway, passes},
    },
    limits::shard::{LINGER, LOOSE_PAYLOAD_BYTES_MAX, STATSD_DATAGRAM_BYTES, UDP_BYTES_MAX},
};

use crate::net::*;

pub const STATSD: Port = Port::Gateway(0);
pub const BYTES: Port = Port::Gateway(1);

pub fn server() -> SocketAddr {
    address(8125)
}

pub fn configure(config: &mut ShardConfig) {
    config.gateways = vec![Gateway::Statsd, Gateway::Bytes { offset: 1, len: 4 }];
    config.forward_to = Some(server());
    config.sessions = 2;
}

/// Takes each line that has left the ring, with the node that it left.
pub fn lines(net: &mut Net) -> Vec<(usize, Vec<u8>)> {
    let mut lines = Vec::new();
    for (node, transmit) in net.outside.drain(..) {
        assert_eq!((transmit.port, transmit.to), (Port::Forward, server()));
        for datagram in transmit.datagrams() {
            assert!(datagram.len() <= STATSD_DATAGRAM_BYTES || !datagram.contains(&b'\n'));
            lines.extend(datagram.split(|&byte| byte == b'\n').map(|line| (node, line.to_vec())));
        }
    }
    lines
}

#[test]
fn each_line_of_any_datagram_reaches_its_owner_once() {
    for size in [1432, 8192, UDP_BYTES_MAX] {
        let mut net = Net::with(3, 2, configure);
        let mut names = [0, 1, 2].map(|node| net.keys(node));
        let (mut datagram, mut expected) = (Vec::new(), Vec::new());
        while datagram.len() < size {
            let node = expected.len() % 3;
            let mut line = [&names[node].next().unwrap()[..], b":1|c|#env:a"].concat();
            if datagram.len() + 60 > size {
                line.resize(size - datagram.len() - 1, b'a');
            }
            datagram.extend(line.iter().chain(b"\n"));
            expected.push((node, line));
        }
        net.inject(0, STATSD, caller(), &datagram);
        net.advance(2 * LINGER);
        let mut lines = lines(&mut net);
        lines.sort();
        expected.sort();
        assert_eq!((lines, net.drops()), (expected, vec![]));
    }
}

#[test]
fn repacked_lines_never_run_together_and_none_is_empty() {
    let mut net = Net::with(1, 1, configure);
    for datagram in ["a:1|c", "a:1|c\n", "a:1|c\n\n"] {
        net.inject(0, STATSD, caller(), datagram.as_bytes());
    }
    net.settle();
    assert_eq!(
        (net.sent_to(server()), net.drops()),
        (vec![b"a:1|c\na:1|c\na:1|c".to_vec()], vec![])
    );
}

#[test]
fn datagrams_of_lines_share_a_send_without_padding() {
    for (widths, sends_max) in [(20..21, 1), (20..80, 16)] {
        let mut net = Net::with(1, 1, configure);
        let mut rng = fastrand::Rng::with_seed(1);
        let sent: Vec<_> = (0..800).map(|_| vec![b'a'; rng.usize(widths.clone())]).collect();
        net.inject(0, STATSD, caller(), &sent.join(&b'\n'));
        net.settle();
        assert!(net.outside.len() <= sends_max, "{}", net.outside.len());
        assert!(lines(&mut net).into_iter().map(|(_, line)| line).eq(sent));
    }
}

#[test]
fn a_line_at_the_limit_arrives_whole_and_a_longer_one_is_counted() {
    let mut net = Net::with(2, 1, configure);
    let short = [&net.key(1)[..], b":1|c"].concat();
    let mut long = short.clone();
    long.resize(LOOSE_PAYLOAD_BYTES_MAX, b'x');
    net.inject(0, STATSD, caller(), &[&long[..], b"\n", &long, b"x\n", &short].concat());
    net.settle();
    assert_eq!(lines(&mut net), [(1, long), (1, short)]);
    assert_eq!(net.drops(), [(DropReason::TooLarge, 1)]);
}

#[test]
fn lines_linger_only_under_load_and_requests_never() {
    let mut net = Net::with(2, 1, configure);
    let line = [&net.key(1)[..], b":1|c"].concat();
    let send = |net: &mut Net| {
        net.inject(0, STATSD, caller(), &line);
        net.settle();
        lines(net).len()
    };
    assert_eq!([(); 3].map(|()| send(&mut net)), [1, 0, 0]);
    assert_eq!(net.shards[0][0].gateway_nap(), net.process.now + LINGER);
    assert_eq!(net.ask(0, &net.key(1), b"x"), [ok(b"x")]);
    net.advance(LINGER);
    assert_eq!(lines(&mut net).len(), 2);
    net.advance(LINGER);
    assert_eq!(send(&mut net), 1);
}

#[test]
fn lines_wait_through_a_hand_over() {
    let mut net = Net::with(2, 1, configure);
    let line = [&net.key(0)[..], b":1|c"].concat();
    net.edit(0, |view| view.served.clear());
    net.inject(0, STATSD, caller(), &line);
    net.advance(SECOND);
    net.believe(1, &[1, 1]);
    net.believe(0, &[1, 1]);
    net.settle();
    assert_eq!(lines(&mut net), [(1, line)]);
}

#[test]
fn what_cannot_be_delivered_is_counted() {
    let mut net = Net::with(1, 1, |config| {
        configure(config);
        config.forward_to = None;
    });
    net.inject(0, STATSD, caller(), b"a:1|c\nb:1|c");
    net.inject(0, STATSD, caller(), b"\n");
    net.inject(0, BYTES, caller(), b"1234");
    net.inject(0, BYTES, caller(), b"12345");
    let counts = [(DropReason::Empty, 1), (DropReason::NoKey, 1), (DropReason::NoForwardTarget, 3)];
    assert_eq!(net.drops(), counts);
}

#[test]
fn what_is_lost_between_nodes_is_counted_in_lines() {
    let (mut net, mut rng) = (Net::with(2, 2, configure), fastrand::Rng::with_seed(1));
    let names: Vec<_> = net.keys(1).take(500).collect();
    let (mut sent, mut arrived) = (0, 0);
    for round in 0..200 {
        let count = rng.usize(1..500);
        net.inject(0, STATSD, caller(), &names[..count].join(&b":1|c\n"[..]));
        sent += count;
        net.process.now = net.process.now + LINGER;
        net.turn();
        // Tallies are lost with the rest, and so are the last lines of all.
        net.in_flight.retain(|_| rng.bool() && round < 199);
        net.settle();
        arrived += lines(&mut net).len();
    }
    net.advance(3 * SECOND);
    arrived += lines(&mut net).len();
    assert!(arrived < sent * 3 / 4);
    assert_eq!(net.drops(), [(DropReason::LostInTransit, (sent - arrived) as u64)]);
    assert_eq!(net.next_timeout(), ringway_proto::Time::NEVER);
}

#[test]
fn traffic_that_keeps_coming_back_is_counted_and_takes_no_other_with_it() {
    let mut net = Net::with(2, 1, configure);
    let line = [&net.key(1)[..], b":1|c"].concat();
    for (port, routers) in [(STATSD, 0), (STATSD, 15), (BYTES, 3)] {
        let (arrival, mut hop_limit) = (Arrival { port, from: caller(), local: None }, 64);
        for pass in 0..=passes::PASSES_MAX {
            let passes = passes::of_hop_limit(hop_limit);
            net.shards[0][0].handle_passed(&mut net.process, arrival, passes, &line);
            net.inject(0, port, caller(), &line);
            net.advance(2 * LINGER);
            let left = net.outside.drain(..).flat_map(|(_, sent)| vec![sent.passes; sent.messages]);
            let mut left: Vec<_> = left.collect();
            left.sort();
            assert_eq!(left, if pass < passes::PASSES_MAX { vec![0, pass] } else { vec![0] });
            hop_limit = passes::hop_limit(pass) - routers;
        }
    }
    assert_eq!(net.drops(), [(DropReason::GatewayLoop, 3)]);
    assert_eq!([1, 64, 128, 160, 225, 255].map(passes::of_hop_limit), [0; 6]);
}

/// Sends a datagram for node 1 into node 0, and returns the socket by which it left.
fn pass(net: &mut Net, sender: SocketAddr) -> Option<Port> {
    let datagram = [b"<", &net.key(1)[..4], b">"].concat();
    net.inject(0, BYTES, sender, &datagram);
    net.settle();
    let (node, transmit) = net.outside.pop()?;
    assert_eq!((node, transmit.to, transmit.bytes), (1, server(), datagram));
    Some(transmit.port)
}

#[test]
fn replies_reach_the_right_sender_through_the_gateway_that_it_used() {
    let mut net = Net::with(2, 1, configure);
    let senders = [address(1), address(2)];
    let sockets = senders.map(|sender| pass(&mut net, sender).unwrap());
    assert_eq!(pass(&mut net, senders[0]), Some(sockets[0]));
    let replies = [100, 100, 30, 100, 9000, 9000, 1].map(|size| vec![size as u8; size]);
    replies.iter().for_each(|reply| net.inject(1, sockets[0], server(), reply));
    net.inject(1, sockets[1], server(), b"two");
    net.inject(1, sockets[1], address(3), b"stranger");
    net.settle();
    assert!(net.outside.iter().all(|(node, transmit)| (*node, transmit.port) == (0, BYTES)));
    assert_eq!(
        senders.map(|sender| net.sent_to(sender)),
        [replies.to_vec(), vec![b"two".to_vec()]]
    );
    assert_eq!(net.drops(), [(DropReason::WrongSource, 1)]);
}

#[test]
fn replies_that_are_lost_between_nodes_are_counted() {
    let mut net = Net::with(2, 1, configure);
    let socket = pass(&mut net, caller()).unwrap();
    for (count, are_lost) in [(3, false), (5, true), (7, false)] {
        (0..count).for_each(|_| net.inject(1, socket, server(), b"reply"));
        net.turn();
        net.in_flight.retain(|_| !are_lost);
        net.advance(SECOND);
    }
    assert_eq!(net.sent_to(caller()).len(), 10);
    assert_eq!(net.drops(), [(DropReason::LostInTransit, 5)]);
}

#[test]
fn sessions_are_bounded_and_expire_sooner_when_crowded() {
    let mut net = Net::with(2, 1, configure);
    let first = pass(&mut net, address(1)).unwrap();
    net.advance(29 * SECOND);
    assert!(pass(&mut net, address(2)).is_some());
    net.advance(SECOND);
    assert_eq!(net.events, [(1, ShardEvent::SessionEnded(0))]);
    net.inject(1, first, server(), b"late");

    assert_eq!(pass(&mut net, address(3)), Some(first));
    assert_eq!(pass(&mut net, address(4)), None);
    net.advance(SECOND);
    assert!(pass(&mut net, address(4)).is_some());
    assert_eq!(net.drops(), [(DropReason::SessionTableFull, 1), (DropReason::SessionExpired, 1)]);
}

#[test]
fn replies_pass_a_hand_over_but_not_the_end_of_the_lease() {
    let mut net = Net::with(2, 1, configure);
    let until = net.process.now + SECOND;
    net.edit(1, |view| view.served[0].until = until);
    let socket = pass(&mut net, caller()).unwrap();
    net.believe(1, &[0, 0]);
    for reply in [b"soon", b"late"] {
        net.inject(1, socket, server(), reply);
        net.advance(SECOND);
    }
    assert_eq!(net.sent_to(caller()), [b"soon"]);
    assert_eq!(net.drops(), [(DropReason::LeaseEnded, 1)]);
}
