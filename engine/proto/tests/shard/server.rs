//! The server behind `--forward-to`: its refusals, and the pace at which it gets a backlog.

use std::{net::SocketAddr, time::Duration};

use ringway_proto::{
    DropReason,
    limits::shard::{GATEWAY_QUEUE_TIME_MAX, LINGER},
};

use crate::{
    gateways::{BYTES, STATSD, configure, lines, server},
    net::*,
};

/// Gives `node` the next `count` numbers as lines of `name`, and adds them to `sent`.
fn send(net: &mut Net, node: usize, name: &[u8], count: usize, sent: &mut Vec<Vec<u8>>) {
    let first = sent.len();
    sent.extend((first..first + count).map(|n| [name, format!(":{n:09}|g").as_bytes()].concat()));
    for datagram in sent[first..].chunks(50) {
        net.inject(node, STATSD, caller(), &datagram.join(&b'\n'));
    }
}

fn texts(net: &mut Net) -> Vec<Vec<u8>> {
    lines(net).into_iter().map(|(_, line)| line).collect()
}

fn handled(net: &Net) -> u64 {
    net.shards.iter().flatten().map(|shard| shard.counters().handled()).sum()
}

/// Lets `span` pass while node 0's server refuses, at most once in `gap`. Returns how many sends.
fn refuse_for(net: &mut Net, span: Duration, gap: Duration) -> usize {
    let (end, mut next, mut sends) = (net.process.now + span, net.process.now, 0);
    while net.process.now < end {
        net.settle();
        let count = net.outside.extract_if(.., |(node, _)| *node == 0).count();
        sends += count;
        if count > 0 && net.process.now >= next {
            net.shards[0][0].handle_refusal(net.process.now);
            next = net.process.now + gap;
        }
        net.process.now = net.process.now + MS;
    }
    sends
}

#[test]
fn only_what_was_refused_is_lost_and_the_rest_waits_for_the_server() {
    let (mut net, mut sent) = (Net::with(1, 1, configure), Vec::new());
    send(&mut net, 0, b"a", 3, &mut sent);
    net.advance(LINGER);
    assert_eq!(texts(&mut net), sent);

    let since = net.process.now;
    send(&mut net, 0, b"a", 5, &mut sent);
    refuse_for(&mut net, MS, Duration::ZERO);
    send(&mut net, 0, b"a", 7, &mut sent);
    let probes = refuse_for(&mut net, 10 * SECOND, Duration::ZERO);
    assert!((50..=100).contains(&probes), "{probes}");
    assert_eq!(net.shards[0][0].server_refusing_since(), Some(since));
    assert_eq!((handled(&net), net.drops()), (3, vec![(DropReason::ServerRefused, 5)]));

    net.advance(SECOND / 2);
    assert_eq!((&texts(&mut net)[..], handled(&net)), (&sent[8..], 10));
    net.advance(60 * SECOND);
    assert_eq!((net.shards[0][0].server_refusing_since(), net.outside.len()), (None, 0));
}

#[test]
fn held_traffic_follows_its_keys_and_probes_go_on_without_any() {
    let (mut net, mut sent) = (Net::with(2, 1, configure), Vec::new());
    let name = net.key(0);
    let key = net.keys(0).find(|key| key.len() == 4).unwrap();
    let datagram = [b"<", &key[..]].concat();
    net.shards[0][0].note_refusal_nearby(net.process.now);
    send(&mut net, 1, &name, 1000, &mut sent);
    net.inject(1, BYTES, caller(), &datagram);
    refuse_for(&mut net, 10 * SECOND, Duration::ZERO);

    // The heir holds the range for a while before it serves it.
    net.believe(1, &[1, 1]);
    net.edit(1, |view| view.served.clear());
    net.believe(0, &[1, 1]);
    refuse_for(&mut net, SECOND, Duration::ZERO);
    net.believe(1, &[1, 1]);
    refuse_for(&mut net, SECOND, Duration::ZERO);
    assert_eq!(net.outside.extract_if(.., |(_, sent)| sent.bytes == datagram).count(), 1);
    assert_eq!((texts(&mut net), net.drops()), (sent, vec![]));
    assert!(net.shards[0][0].server_refusing_since().is_some());
    net.advance(SECOND);
    assert_eq!(net.shards[0][0].server_refusing_since(), None);
}

#[test]
fn the_wait_is_summed_over_all_nodes() {
    let (mut net, mut sent) = (Net::with(2, 1, configure), Vec::new());
    let name = net.key(0);
    net.edit(0, |view| view.served.clear());
    send(&mut net, 0, &name, 1, &mut sent);
    net.advance(GATEWAY_QUEUE_TIME_MAX - SECOND);
    net.believe(1, &[1, 1]);
    net.edit(1, |view| view.served.clear());
    net.believe(0, &[1, 1]);
    net.advance(SECOND / 2);
    assert_eq!(net.drops(), []);
    net.advance(SECOND);
    assert_eq!(net.drops(), [(DropReason::HoldTimeout, 1)]);
}

#[test]
fn a_far_host_that_refuses_once_a_second_stays_down_and_the_wait_is_bounded() {
    let mut net = Net::with(1, 1, |config| {
        configure(config);
        config.forward_to = Some(SocketAddr::from(([192, 0, 2, 1], 8125)));
        config.queue_bytes = 100_000;
    });
    let (since, mut sent) = (net.process.now, Vec::new());
    net.shards[0][0].handle_refusal(since);
    send(&mut net, 0, b"a", 5000, &mut sent);
    refuse_for(&mut net, GATEWAY_QUEUE_TIME_MAX + SECOND, SECOND);
    assert_eq!(net.shards[0][0].server_refusing_since(), Some(since));
    assert_eq!((handled(&net), net.drops()), (0, vec![(DropReason::ServerRefused, 5000)]));
}

#[test]
fn traffic_waits_for_a_name_to_have_an_address() {
    let mut net = Net::with(1, 1, |config| {
        configure(config);
        config.forward_to = Some(SocketAddr::from(([0; 4], 8125)));
    });
    let mut sent = Vec::new();
    for _ in 0..2 {
        send(&mut net, 0, b"a", 2, &mut sent);
        net.advance(GATEWAY_QUEUE_TIME_MAX * 2 / 3);
    }
    assert!(net.shards[0][0].server_refusing_since().is_some());
    net.shards[0][0].set_server_address(server());
    net.advance(LINGER);
    assert_eq!(texts(&mut net), sent[2..]);
    assert_eq!(net.drops(), [(DropReason::NoForwardTarget, 2)]);
}

/// The server has Linux's default buffer, and reads a little faster than the lines come.
#[test]
fn a_backlog_never_overflows_the_server_and_no_steady_rate_is_capped() {
    const BUFFER_LINES: usize = 92 * 1432 / 20;
    for (holder, shards, per_ms, held_ms) in [(0, 1, 20, 2000), (1, 4, 40, 1500), (0, 2, 1000, 80)]
    {
        let (mut net, mut sent) = (Net::with(2, shards, configure), Vec::new());
        let names: Vec<_> = net.keys(0).take(10).collect();
        let (mut arrived, mut buffered) = (Vec::new(), 0usize);
        match holder {
            0 => net.edit(0, |view| view.served.clear()),
            _ => net.edit(1, |view| {
                view.routes = ringway_proto::snapshot::Routes::new(view.me, [], []).into();
            }),
        }
        let end_ms = 5 * held_ms;
        for ms in 0..end_ms {
            if ms == held_ms {
                net.believe(holder, &[0, 1]);
            }
            names.iter().for_each(|name| send(&mut net, 1, name, per_ms / 10, &mut sent));
            net.advance(MS);
            let lines = texts(&mut net);
            buffered = (buffered + lines.len()).saturating_sub(per_ms * 3 / 2 + 40);
            // One linger's worth comes at once in steady traffic too.
            assert!(buffered < BUFFER_LINES / 2 + 7 * per_ms, "{buffered} at {ms} ms");
            arrived.extend(lines);
        }
        assert!(sent.len() - arrived.len() <= 10 * per_ms, "the backlog is still there");
        net.advance(2 * LINGER);
        arrived.extend(texts(&mut net));
        // A stable sort, so each metric must have kept its order.
        [&mut sent, &mut arrived]
            .into_iter()
            .for_each(|lines| lines.sort_by_cached_key(|l| l[..l.len() - 12].to_vec()));
        assert!(arrived == sent && net.drops().is_empty());
    }
}
