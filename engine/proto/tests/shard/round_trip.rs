//! Messages in a stable ring.

use std::{collections::BTreeMap, net::IpAddr};

use ringway_proto::{
    ClusterId, DropReason, Endpoint, Id, Session, Time,
    data::{Arrival, Port, shard_of},
    limits::shard::LOOSE_PAYLOAD_BYTES_MAX,
    seal,
    seal::{Cipher, ClientSeal, FromNode},
    snapshot::Relay,
    wire::{
        client::{self, Command, Failure, Notice},
        frame::{self, kind},
    },
};

use crate::net::*;

#[test]
fn a_reply_carries_epoch_hops_and_on_request_the_owner() {
    let mut net = Net::new(3, 2);
    for (owner, named) in [(0, false), (0, true), (1, false), (2, true)] {
        net.command(0, &[Command::Request { id: 9, key: &net.key(owner), payload: b"x", named }]);
        let (hops, owner) = (u8::from(owner != 0), named.then(|| format!("node-{owner}")));
        assert_eq!(net.answers(), [Answer { id: 9, result: ok(b"x"), epoch: EPOCH, hops, owner }]);
    }
    assert_eq!(net.drops(), []);
    assert_eq!(net.next_timeout(), Time::NEVER);
    assert!(net.shards.iter().flatten().all(|shard| shard.is_idle(net.process.now)));
}

#[test]
fn each_key_runs_on_one_shard_of_its_owner_in_order_at_any_size() {
    for steers in [true, false] {
        let mut net = Net::new(3, 3);
        net.steers = steers;
        let mut rng = fastrand::Rng::with_seed(1);
        let mut sent = Vec::new();
        while sent.len() < 4000 {
            let mut bytes = client::header(1).to_vec();
            let largest = [8, 80, 700, 1300, LOOSE_PAYLOAD_BYTES_MAX][rng.usize(..5)];
            while bytes.len() < 45_000 && rng.u8(..50) > 0 {
                let key = format!("{:x<1$}", rng.u8(..20), [1, 255][rng.usize(..2)]).into_bytes();
                let mut payload = (sent.len() as u32).to_le_bytes().to_vec();
                payload.resize(rng.usize(4..=largest), rng.u8(..));
                request(sent.len() as u64, &key, &payload).encode(&mut bytes).unwrap();
                sent.push((key, payload));
            }
            if bytes.len() > client::HEADER_BYTES {
                net.inject(0, Port::Client, caller(), &bytes);
            }
            if rng.bool() {
                net.settle();
            }
        }
        net.settle();

        let mut last = BTreeMap::new();
        for call in &net.process.calls {
            let id = Id::of_key(&call.key);
            assert!(net.range(call.at.0).contains(id));
            assert_eq!(call.at.1, usize::from(shard_of(id, 3)));
            let number = u32::from_le_bytes(*call.payload.first_chunk().unwrap());
            assert!(last.insert(&call.key, number) < Some(number));
        }
        let mut answers = net.answers();
        answers.sort_by_key(|answer| answer.id);
        assert!(
            answers.into_iter().map(|a| a.result).eq(sent.iter().map(|(_, payload)| ok(payload)))
        );
        assert_eq!((net.process.calls.len(), net.drops()), (sent.len(), vec![]));
    }
}

#[test]
fn echoes_of_mixed_kinds_come_back_in_order_for_each_key() {
    let mut net = Net::new(3, 2);
    let mut rng = fastrand::Rng::with_seed(2);
    let keys: Vec<_> = (0..1500).map(|_| [rng.u8(..12)]).collect();
    let command = |(id, key): (u64, _)| match rng.u8(..10) {
        0 => Command::Send { key, payload: b"" },
        kind => Command::Request { id, key, payload: key, named: kind == 1 },
    };
    let commands: Vec<_> = (0..).zip(keys.iter().map(|key| &key[..])).map(command).collect();
    net.command(0, &commands);

    let (answers, mut last) = (net.answers(), BTreeMap::new());
    assert_eq!(
        answers.len(),
        commands.iter().filter(|c| matches!(c, Command::Request { .. })).count()
    );
    for answer in answers {
        assert_eq!(answer.result, ok(&keys[answer.id as usize]));
        assert!(last.insert(answer.result, answer.id) < Some(answer.id));
    }
    assert_eq!(net.shards.iter().flatten().map(|s| s.counters().handled()).sum::<u64>(), 1500);
}

#[test]
fn every_size_around_a_datagram_arrives_whole() {
    let mut net = Net::new(2, 1);
    let key = net.key(1);
    for size in (1000..1250).chain(2200..2400) {
        let payload = vec![size as u8; size];
        net.command(0, &[request(0, &key, &payload), request(1, &key, &payload)]);
        assert_eq!(net.results(), [ok(&payload), ok(&payload)]);
    }
}

#[test]
fn a_message_at_the_limit_arrives_and_one_a_byte_over_is_refused_at_entry() {
    let mut net = Net::new(2, 1);
    let long_keys = (0..=255).map(|byte| [byte; 255]);
    let key = long_keys.into_iter().find(|key| net.range(1).contains(Id::of_key(key))).unwrap();
    let payload = [3; LOOSE_PAYLOAD_BYTES_MAX + 1];
    net.command(0, &[Command::Request { id: 0, key: &key, payload: &payload[1..], named: true }]);
    assert_eq!(net.results(), [ok(&payload[1..])]);

    net.carried.clear();
    let mut bytes = client::header(0).to_vec();
    frame::put(&mut bytes, kind::REQUEST, 255, &[&[0; 8], &key, &payload]);
    net.inject(0, Port::Client, caller(), &bytes);
    net.settle();
    assert_eq!(net.results(), [Err(Failure::TooLarge)]);
    assert_eq!((net.drops(), net.carried), (vec![(DropReason::TooLarge, 1)], vec![]));

    assert_eq!(request(0, &key, &payload).encode(&mut bytes), Err(Failure::TooLarge));
    assert_eq!(request(0, &[0; 256], b"").encode(&mut bytes), Err(Failure::TooLarge));
}

#[test]
fn a_batch_is_one_send_with_little_padding() {
    for size in [64, 600, 900, 5000] {
        let mut net = Net::new(2, 1);
        let (key, payload) = (net.key(1), vec![0; size]);
        let count = 40_000 / (size + 20);
        net.command(0, &vec![request(0, &key, &payload); count.min(60 * 1000 / size)]);
        assert_eq!(net.carried.len(), 2);
        assert!(net.carried[0].2 < 40_000 * 6 / 5, "{size}: {:?}", net.carried);
    }
}

#[test]
fn a_one_way_message_is_handled_and_gets_no_reply() {
    let mut net = Net::new(2, 1);
    net.command(0, &[Command::Send { key: &net.key(1), payload: b"x" }]);
    assert_eq!((net.process.calls.len(), net.outside.len(), net.carried.len()), (1, 0, 1));
    let [entry, owner] = [0, 1].map(|node| net.shards[node][0].counters());
    assert_eq!((entry.entered, entry.forwarded, owner.received, owner.hops[1]), (1, 1, 1, 1));
}

#[test]
fn requests_of_the_process_itself_complete_there() {
    let mut net = Net::new(2, 2);
    let keys: Vec<_> = net.keys(0).take(8).chain(net.keys(1).take(8)).collect();
    let requests: Vec<_> = keys.iter().zip(0..).map(|(key, id)| request(id, key, key)).collect();
    net.read_local(0, &datagram(1, &requests));
    net.settle();
    let mut heard: Vec<_> = net.process.heard.iter().flat_map(|it| answers(it)).collect();
    heard.sort_by_key(|answer| answer.id);
    assert!(heard.into_iter().map(|a| a.result).eq(keys.into_iter().map(Ok)));
}

#[test]
fn a_reply_leaves_from_the_address_that_was_asked() {
    let mut net = Net::new(2, 1);
    let (from, local) = ("[::1]:9000".parse().unwrap(), "fd00::7".parse::<IpAddr>().ok());
    let bytes = datagram(0, &[request(0, &net.key(1), b"x")]);
    net.read(0, Arrival { port: Port::Client, from, local }, &bytes, 0);
    net.settle();
    let [(0, transmit)] = &net.outside[..] else { panic!("{:?}", net.outside) };
    assert_eq!((transmit.port, transmit.to, transmit.local), (Port::Client, from, local));
}

#[test]
fn a_client_learns_about_its_node_and_can_pin_the_cluster() {
    let mut net = Net::new(1, 2);
    net.command(0, &[Command::Hello]);
    let datagrams = net.sent_to(caller());
    let Some(Ok(Notice::Info(info))) = client::notices(&datagrams[0]).next() else { panic!() };
    assert_eq!((info.shards, info.cluster, info.name), (2, Some(CLUSTER), "node-0"));

    for (pinned, result) in [(CLUSTER, ok(b"x")), (ClusterId(1), Err(Failure::WrongCluster))] {
        net.command(0, &[Command::Pin(pinned), request(0, b"k", b"x")]);
        assert_eq!(net.results(), [result]);
    }
    assert_eq!(net.process.calls.len(), 1);
}

#[test]
fn a_sealed_client_gets_sealed_replies_in_small_datagrams() {
    let mut net = Net::with(2, 2, |config| config.plain_clients = false);
    net.steers = false;
    let mut seal = ClientSeal::new(Session(99), &keys(), Cipher::Aegis);
    net.inject(0, Port::Client, caller(), &seal.hello());
    net.settle();
    assert_eq!(seal.open(&mut net.sent_to(caller())[0]), Ok(FromNode::Welcome));

    let keys: Vec<_> = net.keys(0).take(50).chain(net.keys(1).take(50)).collect();
    let mut requests: Vec<_> = keys.iter().map(|key| request(0, key, &[1; 100])).collect();
    requests.insert(20, request(1, b"big", &[2; 9000]));
    let mut bytes =
        [&[0; seal::HEADER_BYTES][..], &datagram(1, &requests), &[0; seal::TAG_BYTES]].concat();
    seal.seal_for(Endpoint { session: net.peers[0].session, shard: 1 }, &mut bytes);
    net.inject(0, Port::Client, caller(), &bytes);
    net.settle();
    let mut count = 0;
    for mut datagram in net.sent_to(caller()) {
        let size = datagram.len();
        let Ok(FromNode::Body(_, body)) = seal.open(&mut datagram) else { panic!() };
        let answers = answers(body);
        assert!(size <= 1200 || answers.iter().map(|answer| answer.id).eq([1]));
        count += answers.iter().filter(|answer| answer.result.is_ok()).count();
    }
    assert_eq!((count, net.drops()), (101, vec![]));
}

#[test]
fn a_relayed_link_carries_requests_and_replies() {
    let mut net = Net::new(3, 2);
    for (node, other) in [(0, 1), (1, 0)] {
        let relay = Relay { target: net.peers[other].session, via: net.peers[2] };
        net.edit(node, |view| view.relays = vec![relay]);
    }
    assert_eq!(net.ask(0, &net.key(1), b"x"), [ok(b"x")]);
    let path: Vec<_> = net.carried.iter().map(|&(from, to, _)| (from, to)).collect();
    assert_eq!((path, net.events), (vec![(0, 2), (2, 1), (1, 2), (2, 0)], vec![]));
}

#[test]
fn a_handler_that_fails_or_says_too_much_gives_a_named_failure() {
    let mut net = Net::new(2, 1);
    for (payload, failure) in [(b"fail", Failure::HandlerFailed), (b"huge", Failure::ReplyTooLarge)]
    {
        assert_eq!(net.ask(0, &net.key(1), payload), [Err(failure)]);
        assert!(failure.may_have_been_handled());
    }
}
