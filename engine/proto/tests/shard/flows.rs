//! The real client against real shards: routes, repair, order, sizes, and who may do what.

use std::collections::HashMap;

use ringway_proto::{
    DropReason, Session, Time,
    client::{CallError, CallKind},
    data::{Handling, Port},
    limits::shard::PAYLOAD_BYTES_MAX,
    seal::{Cipher, ClientSeal, FromNode, Keyring},
    wire::{
        client::{self, Failure},
        frame::{self, Frame, kind},
    },
};

use crate::{caller::*, net::*};

fn guest_key() -> Keyring {
    Keyring::parse(keys().issue_client_key([3; _]).unwrap()).unwrap()
}

fn each_kind_of_client() -> [Option<Keyring>; 3] {
    [None, Some(keys()), Some(guest_key())]
}

fn failed(failure: Failure) -> Result<Vec<u8>, CallError> {
    Err(CallError::Failed(failure))
}

/// Has every node believe that range `i` belongs to `owners[i]`.
fn agree(net: &mut Net, owners: &[usize]) {
    (0..net.peers.len()).for_each(|node| net.believe(node, owners));
}

#[test]
fn a_client_with_a_key_goes_straight_to_owners_and_one_without_through_its_node() {
    for keys in each_kind_of_client() {
        let is_keyed = keys.is_some();
        let mut site = Site::new(Net::new(3, 2), keys, 0);
        for node in 0..3 {
            for key in site.net.keys(node).take(10) {
                let ended = site.ask(&key, &key);
                assert_eq!((ended.result, ended.hops), (Ok(key), u8::from(!is_keyed && node > 0)));
            }
        }
        assert_eq!(site.net.drops(), []);
    }
}

#[test]
fn calls_that_trickle_in_while_many_are_unanswered_share_a_datagram() {
    let mut site = Site::new(Net::new(1, 1), Some(keys()), 0);
    site.ask(b"k", b"");
    site.sent.clear();
    for _ in 0..40 {
        site.request(b"k", b"");
        site.run(MS / 1000);
    }
    assert!(site.finish().iter().all(|ended| ended.result.is_ok()));
    let from_client = site.sent.iter().filter(|sent| sent.0 == site.callers[0].address);
    assert_eq!(from_client.count(), 17, "sixteen leave at once, and the rest with the answer");
}

#[test]
fn a_home_that_has_left_finds_an_owner_that_it_has_never_heard_of() {
    let mut site = Site::new(Net::new(3, 1), None, 0);
    let key = site.net.key(2);
    site.net.believe(0, &[1, 1, 1]);
    site.net.edit(0, |view| (view.served, view.held, view.witnesses) = Default::default());
    assert_eq!(site.ask(&key, b"x").result, ok(b"x").map_err(CallError::Failed));
}

#[test]
fn a_stopping_node_finishes_the_calls_of_its_own_process_and_sends_other_clients_away() {
    let why = "it has stopped, or is about to".into();
    let sent_away = Err(CallError::Unreachable(client_port(0), why));
    for (port, expected) in [(IN_PROCESS, Ok(b"x".to_vec())), (9000, sent_away)] {
        let mut site = Site::new(Net::new(2, 1), None, 0);
        site.callers = vec![Caller::new(port, &[0], None)];
        let key = site.net.key(0);
        assert!(site.ask(&key, b"").result.is_ok());
        agree(&mut site.net, &[1, 1]);
        site.request(&key, b"x");
        site.net.shards[0][0].close();
        assert_eq!(site.finish()[0].result, expected);
    }
}

#[test]
fn a_lone_request_takes_one_datagram_each_way_and_an_idle_client_is_silent() {
    let mut site = Site::new(Net::new(3, 1), Some(keys()), 0);
    let key = site.net.key(1);
    site.ask(&key, b"");
    site.run(100 * MS);
    site.sent.clear();
    site.ask(&key, b"");
    site.run(60 * SECOND);
    assert_eq!(site.sent.len(), 2);
    assert_eq!([site.callers[0].connection.due(), site.net.next_timeout()], [Time::NEVER; 2]);
    for idle in [0, 2, 2, 15] {
        site.run(idle * SECOND);
        let (start, ended) = (site.net.process.now, site.ask(&key, b"again"));
        assert!(ended.result.is_ok() && ended.at - start < MS, "{idle}: {:?}", ended.at - start);
    }
}

#[test]
fn requests_that_are_ready_together_share_datagrams() {
    let mut site = Site::new(Net::new(3, 1), Some(keys()), 0);
    for round in 0..2 {
        site.sent.clear();
        (0..768).for_each(|number| _ = site.request(format!("key{number}").as_bytes(), b""));
        assert_eq!(site.finish().len(), 768);
        assert!(round == 0 || site.sent.len() < 768 / 16, "{}", site.sent.len());
    }
}

#[test]
fn through_loss_each_message_is_handled_once_and_in_its_keys_order() {
    for (seed, keys) in (0..18).zip(each_kind_of_client().into_iter().cycle()) {
        let mut site = Site::new(Net::new(3, 2), keys.clone(), seed);
        (site.loss, site.jitter) = ([0.02, 0.2][seed as usize % 2], MS * (seed as u32 / 6));
        let (mut rng, mut payloads) = (fastrand::Rng::with_seed(seed), Vec::new());
        for number in 0..1500u32 {
            let mut payload = number.to_be_bytes().to_vec();
            payload.resize(if rng.u32(..300) == 0 { 40_000 } else { rng.usize(4..200) }, 7);
            let kind = if rng.bool() { CallKind::Request } else { CallKind::Send };
            site.call(0, kind, &[rng.u8(..40)], &payload);
            payloads.push(if kind == CallKind::Request { payload } else { Vec::new() });
            site.run(MS * rng.u32(..40).saturating_sub(37));
        }
        for ended in site.finish() {
            assert!(
                ended.result.as_ref() == Ok(&payloads[ended.tag]),
                "{seed}: {:?}",
                ended.result.err()
            );
        }
        let mut last = HashMap::new();
        for call in &site.net.process.calls {
            assert!(
                last.insert(&call.key, &call.payload[..4]) < Some(&call.payload[..4]),
                "{seed}"
            );
        }
        assert_eq!(site.net.process.calls.len(), 1500, "{seed}");
        let is_small = |&(.., bytes): &(_, _, usize)| bytes <= 1200;
        assert!(keys.is_none() || site.sent.iter().all(is_small));
        let statistics = site.callers[0].connection.statistics();
        assert!(statistics.repaired_bytes > 0 && statistics.lost_sends == 0);
    }
}

#[test]
fn a_lost_request_or_reply_costs_milliseconds() {
    for is_reply in [false, true] {
        let mut site = Site::new(Net::new(1, 1), Some(keys()), 0);
        site.ask(b"k", b"");
        let (caller, node) = (site.callers[0].address, site.net.peers[0].data_address());
        site.cuts = vec![if is_reply { (node, caller) } else { (caller, node) }];
        let start = site.net.process.now;
        site.request(b"k", b"x");
        site.run(MS);
        site.cuts.clear();
        assert!(site.finish()[0].at - start < 3 * MS);
        assert_eq!(site.net.process.calls.len(), 2);
    }
}

#[test]
fn the_largest_payload_gets_through_loss_and_holds_up_only_its_own_key() {
    for keys in each_kind_of_client() {
        let mut site = Site::new(Net::new(2, 1), keys, 1);
        let [large, other] = [0, 1].map(|n| site.net.keys(1).nth(n).unwrap());
        site.ask(&other, b"");
        site.loss = 0.02;
        let payload: Vec<u8> = (0..PAYLOAD_BYTES_MAX).map(|at| (at % 251) as u8).collect();
        let tags = [site.request(&large, &payload), site.request(&large, b"after")];
        site.run(MS / 10);
        let small = site.request(&other, b"small");
        let ended = site.finish();
        assert!(ended.iter().map(|it| it.tag).eq([small, tags[0], tags[1]]));
        assert!(ended[1].result == Ok(payload));
    }
}

#[test]
fn large_replies_wait_for_room_rather_than_pile_up() {
    let mut site = Site::new(Net::new(1, 1), Some(keys()), 0);
    (0..400u32).for_each(|number| _ = site.request(&number.to_be_bytes(), b"huge"));
    while site.callers[0].connection.open_calls() > 0 {
        site.run(MS);
        let used = site.net.shards[0][0].occupancy();
        assert!(used.iter().any(|it| it.name == "flow_bytes" && it.len < 6 << 20), "{used:?}");
    }
    assert!(site.finish().iter().all(|it| it.result.as_ref().is_ok_and(|it| it.len() == 100_000)));
}

#[test]
fn a_shard_that_is_asked_often_for_one_flow_opens_one() {
    let mut site = Site::new(Net::new(2, 1), None, 0);
    site.ask(&site.net.key(0), b"");
    site.cuts = vec![(client_port(0), site.callers[0].address)];
    site.request(&site.net.key(1), b"");
    site.run(SECOND);
    let used = site.net.shards[1][0].occupancy();
    assert!(used.iter().any(|it| (it.name, it.len) == ("flows", 1)), "{used:?}");
}

#[test]
fn damaged_datagrams_break_neither_end_and_every_call_ends() {
    for seed in 0..40 {
        let mut site = Site::new(Net::new(2, 2), None, seed);
        (site.damage, site.loss) = (0.1, 0.02);
        site.callers[0].connection.listen();
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..200 {
            let kinds = [CallKind::Request, CallKind::Send, CallKind::Push, CallKind::Broadcast];
            let payload = vec![0; if rng.u8(..50) == 0 { 50_000 } else { rng.usize(..20) }];
            site.call(0, kinds[rng.usize(..4)], &[rng.u8(..)], &payload);
            site.run(MS * rng.u32(..3));
        }
        assert_eq!(site.finish().len(), 200, "{seed}");
    }
}

#[test]
fn a_client_that_cannot_reach_owners_goes_through_its_node_until_it_can() {
    for is_outbound in [false, true] {
        let mut site = Site::new(Net::new(2, 1), Some(guest_key()), 0);
        let (caller, node) = (site.callers[0].address, site.net.peers[1].data_address());
        site.cuts = vec![if is_outbound { (caller, node) } else { (node, caller) }];
        let (key, start) = (site.net.key(1), site.net.process.now);
        let ended = site.ask(&key, b"x");
        assert_eq!((ended.result, ended.hops), (Ok(b"x".to_vec()), 1));
        assert!(ended.at - start < 100 * MS);
        site.cuts.clear();
        site.run(SECOND / 2);
        site.ask(&key, b"");
        site.run(MS);
        assert_eq!(site.ask(&key, b"").hops, 0);
    }
}

#[test]
fn calls_follow_their_keys_in_order_when_a_range_moves() {
    for (seed, keys) in (0..9).zip(each_kind_of_client().into_iter().cycle()) {
        let mut site = Site::new(Net::new(3, 2), keys, seed);
        site.loss = 0.05;
        for number in 0..900u32 {
            match number {
                300 => site.net.give_up_quietly(1),
                400 => site.net.believe(2, &[0, 2, 2]),
                450 => site.net.believe(1, &[0, 2, 2]),
                600 => site.net.believe(0, &[0, 2, 2]),
                _ => {}
            }
            site.request(&[number as u8 % 20], &number.to_be_bytes());
            site.run(MS / 5);
        }
        assert!(site.finish().iter().all(|ended| ended.result.is_ok()), "{seed}");
        let mut last = HashMap::new();
        for call in &site.net.process.calls {
            assert!(last.insert(&call.key, &call.payload) < Some(&call.payload), "{seed}");
        }
        assert_eq!(site.net.process.calls.len(), 900);
    }
}

#[test]
fn a_call_does_not_overtake_one_that_the_new_owner_sent_back_too_early() {
    let mut site = Site::new(Net::new(2, 1), Some(keys()), 0);
    let key = site.net.key(1);
    site.ask(&key, b"0");
    site.net.believe(1, &[1, 0]);
    site.cuts = vec![(site.net.peers[1].data_address(), site.callers[0].address)];
    site.request(&key, b"1");
    site.run(MS / 2);
    site.net.believe(1, &[0, 1]);
    site.request(&key, b"2");
    site.run(MS / 2);
    site.cuts.clear();
    assert!(site.finish().iter().all(|ended| ended.result.is_ok()));
    let handled = site.net.process.calls.iter().flat_map(|call| call.payload.clone());
    assert_eq!(Vec::from_iter(handled), b"012");
}

#[test]
fn calls_that_are_sent_back_again_and_again_keep_their_order_whenever_the_key_comes() {
    for (seed, comes_after) in (0..60).zip((1..).map(|count| count * MS / 2)) {
        let mut site = Site::new(Net::new(2, 1), Some(keys()), seed);
        let key = site.net.key(1);
        site.ask(&key, &[0]);
        // Each node names the other. The calls fill a datagram each, and losses part them.
        site.net.believe(1, &[1, 0]);
        site.loss = 0.2;
        (1..10).for_each(|number| _ = site.request(&key, &[number; 1000]));
        site.run(comes_after);
        site.net.believe(1, &[0, 1]);
        assert!(site.finish().iter().all(|ended| ended.result.is_ok()), "{seed}");
        let handled = site.net.process.calls.iter().map(|call| call.payload[0]);
        assert_eq!(Vec::from_iter(handled), Vec::from_iter(0..10), "{seed}");
    }
}

#[test]
fn a_call_to_a_dead_node_ends_when_the_cluster_knows_and_later_ones_wait_for_the_heir() {
    for keys in each_kind_of_client() {
        let mut site = Site::new(Net::new(3, 1), keys, 0);
        let key = site.net.key(1);
        site.ask(&key, b"");
        site.dead.push(1);
        site.request(&key, b"in flight");
        site.run(100 * MS);
        site.request(&key, b"held back");
        site.run(SECOND);
        assert_eq!(site.callers[0].heard.ended, []);
        agree(&mut site.net, &[0, 2, 2]);
        let (known, ended) = (site.net.process.now, site.finish());
        let results: Vec<_> = ended.iter().map(|ended| ended.result.clone()).collect();
        assert_eq!(results, [failed(Failure::OwnerLost), Ok(b"held back".to_vec())]);
        assert!(ended[1].at - known < 300 * MS);
    }
}

#[test]
fn answers_that_contradict_each_other_do_not_make_a_client_ask_without_a_pause() {
    let mut site = Site::new(Net::new(4, 1), Some(keys()), 0);
    let keys = [1, 2, 3].map(|node| site.net.key(node));
    keys.iter().for_each(|key| _ = site.ask(key, b""));
    site.run(2 * SECOND);
    site.dead = vec![1, 2, 3];
    keys.iter().for_each(|key| _ = site.request(key, b""));
    site.run(200 * MS);
    site.sent.clear();
    for turn in 0..2000 {
        site.net.believe(0, [&[0, 2, 3, 1], &[0, 3, 1, 2]][turn % 2]);
        site.run(MS / 10);
    }
    let questions = site.sent.iter().filter(|it| it.1 == client_port(0)).count();
    assert!((4..60).contains(&questions), "{questions}");
}

#[test]
fn an_idle_client_loses_nothing_to_a_node_that_has_gone_not_even_its_own() {
    let mut site = Site::new(Net::new(3, 1), Some(keys()), 0);
    site.callers.push(Caller::new(9001, &[0, 1], None));
    let key = site.net.key(0);
    for _ in 0..2 {
        (0..2).for_each(|caller| _ = site.call(caller, CallKind::Request, &key, b"x"));
        assert!(site.finish()[0].result.is_ok());
        assert!(site.callers[1].heard.ended.pop().unwrap().result.is_ok());
        agree(&mut site.net, &[1, 1, 2]);
        site.run(2 * SECOND);
        site.dead = vec![0];
    }
}

#[test]
fn a_call_that_arrives_after_its_caller_has_given_up_is_not_started() {
    for size in [1, 100_000] {
        let mut site = Site::new(Net::new(1, 1), Some(keys()), 0);
        site.ask(b"k", b"");
        site.dead.push(0);
        assert_eq!(site.ask(b"k", &vec![0; size]).result, Err(CallError::Timeout));
        site.dead.clear();
        site.ask(b"other", b"");
        site.run(SECOND);
        assert_eq!(site.net.process.calls.len(), 2);
    }
}

#[test]
fn a_push_finds_its_client_after_the_keys_have_moved_and_fails_once_it_has_gone() {
    let mut site = Site::new(Net::new(3, 2), Some(keys()), 0);
    site.callers.push(Caller::new(9001, &[1], Some(guest_key())));
    site.callers[1].connection.listen();
    site.call(1, CallKind::Request, b"room", b"join");
    site.finish();
    let handle = site.net.process.calls[0].caller.unwrap();
    site.loss = 0.1;
    for owner in 0..3 {
        agree(&mut site.net, &[owner; 3]);
        (0..20).for_each(|n| _ = site.call(0, CallKind::Push, &handle, &[0, 20 * owner as u8 + n]));
        assert!(site.finish().iter().all(|ended| ended.result.is_ok()));
    }
    site.run(30 * SECOND);
    assert_eq!(site.callers[1].heard.pushes.concat(), Vec::from_iter(0..60));
    site.callers.pop();
    site.run(21 * SECOND);
    site.call(0, CallKind::Push, &handle, &[0]);
    assert_eq!(site.finish()[0].result, failed(Failure::NoListener));
}

#[test]
fn pushes_keep_no_stopping_home_busy_and_go_on_through_the_next() {
    let mut site = Site::new(Net::new(3, 1), None, 0);
    agree(&mut site.net, &[1; 3]);
    site.callers = vec![Caller::new(9000, &[1], None), Caller::new(9001, &[0], None)];
    site.callers[1].connection.listen();
    site.call(1, CallKind::Request, b"room", b"join");
    site.finish();
    let handle = site.net.process.calls[0].caller.unwrap();
    site.net.shards[0][0].close();
    for number in 0..40 {
        if number == 20 {
            assert!(site.net.shards[0][0].is_idle(site.net.process.now));
            site.dead.push(0);
        }
        site.call(0, CallKind::Push, &handle, &[0, number]);
        assert!(site.finish()[0].result.is_ok());
        site.run(100 * MS);
    }
    site.callers[1].connection.set_addresses(vec![client_port(2)]);
    site.run(SECOND);
    assert_eq!(site.callers[1].heard.pushes.concat(), Vec::from_iter(0..40));
}

#[test]
fn a_broadcast_reaches_each_shard_of_each_node_once_even_by_a_stale_view() {
    let mut site = Site::new(Net::new(4, 3), Some(keys()), 0);
    agree(&mut site.net, &[0, 0, 2, 2]);
    (0..4).for_each(|node| _ = site.ask(&site.net.key(node), b""));
    agree(&mut site.net, &[0, 1, 2, 3]);
    site.net.process.calls.clear();
    site.call(0, CallKind::Broadcast, b"topic", b"news");
    assert!(site.finish()[0].result.is_ok());
    let mut reached: Vec<_> = site.net.process.calls.iter().map(|call| call.at).collect();
    reached.sort();
    assert_eq!(reached, Vec::from_iter((0..12).map(|n| (n / 3, n % 3))));
}

#[test]
fn an_application_in_a_flow_takes_and_answers_the_largest_payload_through_loss() {
    let net = Net::with(1, 1, |config| config.handling = Handling::Attached);
    let mut site = Site::new(net, None, 0);
    site.callers.push(Caller::new(9001, &[0], Some(keys())));
    site.loss = 0.05;
    tell(&mut site, 1, kind::ATTACH, &100_000u32.to_le_bytes());
    let payload = vec![9; PAYLOAD_BYTES_MAX];
    site.request(b"k", &payload);
    site.run(2 * SECOND);
    let (kind, _, delivery) = site.callers[1].heard.notices.pop().unwrap();
    assert!(kind == kind::DELIVER_REQUEST && delivery[17..] == payload);
    tell(&mut site, 1, kind::ANSWER, &[&delivery[..8], &payload].concat());
    assert!(site.finish()[0].result == Ok(payload));
}

fn tell(site: &mut Site, caller: usize, kind: u8, body: &[u8]) {
    while site.callers[caller].connection.poll_connect(Time::ZERO, Time::NEVER).is_pending() {
        site.run(MS);
    }
    site.callers[caller].connection.tell(site.net.process.now, 0, Frame { kind, small: 0, body });
    site.run(100 * MS);
}

#[test]
fn in_a_flow_a_client_key_only_sends_and_requests() {
    let net = Net::with(1, 1, |config| config.handling = Handling::Attached);
    let mut site = Site::new(net, Some(guest_key()), 0);
    let allowed = [kind::REQUEST, kind::PIN, kind::BY, kind::IDENTITY, kind::PART];
    let others =
        (1..=255).filter(|it| !allowed.contains(it) && !(kind::POST..=kind::LISTEN).contains(it));
    for kind in others {
        tell(&mut site, 0, kind, &[1; 40]);
        let heard = site.callers[0].heard.notices.split_off(0);
        assert_eq!(heard, [(kind::REFUSED, Failure::Forbidden as u8, vec![])], "{kind}");
    }
    for kind in [CallKind::Push, CallKind::Broadcast] {
        site.call(0, kind, &[1; 16], &[0]);
        assert_eq!(site.finish()[0].result, failed(Failure::Forbidden));
    }
    assert_eq!(site.net.events, []);
}

/// Sends one sealed frame after `proof`, and returns the frames that come back.
fn knock(
    net: &mut Net,
    seal: &mut ClientSeal,
    at: (Port, u16),
    proof: u64,
    frame: &[u8],
) -> Vec<Vec<u8>> {
    let (before, after) = seal.overhead();
    let mut datagram = [&vec![0; before][..], &client::header(0)].concat();
    frame::put(&mut datagram, kind::PROOF, 0, &[&proof.to_le_bytes()]);
    datagram.extend([frame, &vec![0; after]].concat());
    seal.seal_for(
        ringway_proto::Endpoint { session: net.peers[0].session, shard: 0 },
        &mut datagram,
    );
    net.inject(0, at.0, address(at.1), &datagram);
    net.turn();
    let sent: Vec<_> = net.in_flight.drain(..).chain(net.outside.drain(..)).collect();
    let open = |(_, mut transmit): (_, ringway_proto::data::Transmit)| match seal
        .open(&mut transmit.bytes)
    {
        Ok(FromNode::Body(_, body)) => body[client::HEADER_BYTES..].to_vec(),
        other => panic!("{other:?}"),
    };
    sent.into_iter().map(open).collect()
}

#[test]
fn outside_a_flow_a_client_key_needs_a_proved_address_and_has_no_other_frames() {
    for port in [Port::Client, Port::Data] {
        let mut net = Net::with(1, 1, |config| config.handling = Handling::Attached);
        let mut seal = ClientSeal::new(Session(5), &guest_key(), Cipher::default());
        let locate = [&[kind::LOCATE, 0, 16, 0][..], &[0; 16]].concat();
        let challenge = knock(&mut net, &mut seal, (port, 9000), 0, &locate).concat();
        assert_eq!((challenge[0], challenge.len()), (kind::CHALLENGE, 12));
        let proof = u64::from_le_bytes(challenge[4..].try_into().unwrap());
        assert_eq!(knock(&mut net, &mut seal, (port, 9001), proof, &locate)[0][0], kind::CHALLENGE);
        assert_eq!(knock(&mut net, &mut seal, (port, 9000), proof, &locate)[0][0], kind::ROUTES);

        let mut allowed = vec![kind::HELLO, kind::LOCATE, kind::OPEN, kind::UP, kind::PING];
        if port == Port::Client {
            allowed.extend([
                kind::SEND,
                kind::REQUEST,
                kind::NAMED_REQUEST,
                kind::PIN,
                kind::WITHIN,
            ]);
        }
        for kind in (1..=255).filter(|kind| !allowed.contains(kind)) {
            let frame = [&[kind, 0, 40, 0][..], &[1; 40]].concat();
            assert_eq!(
                knock(&mut net, &mut seal, (port, 9000), proof, &frame),
                [[0u8; 0]; 0],
                "{kind}"
            );
        }
        let refused = (DropReason::Forbidden, 255 - allowed.len() as u64);
        assert_eq!((net.drops(), net.events), (vec![refused, (DropReason::Unproved, 1)], vec![]));
    }
}
