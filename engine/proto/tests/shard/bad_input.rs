//! Whatever arrives is counted under a reason, and the shard goes on.

use ringway_proto::{
    DropReason, Endpoint, Session,
    data::{Port, gateway::Gateway},
    limits::shard::REASSEMBLIES_MAX,
    seal,
    seal::{Keyring, Sealer},
    wire::frame::{self, Caller, Context, Entry, Remote, Trail, kind},
};

use crate::net::*;

/// Seals as a third shard of node 1 would.
struct Member(Sealer);

impl Member {
    fn new(net: &Net, keys: &Keyring) -> Member {
        Member(Sealer::new(Endpoint { session: net.peers[1].session, shard: 2 }, keys))
    }

    fn seal(&mut self, to: Session, body: &[u8]) -> Vec<u8> {
        let mut bytes = [&[0; seal::HEADER_BYTES], body, &[0; seal::TAG_BYTES]].concat();
        self.0.seal(Endpoint { session: to, shard: 0 }, &mut bytes);
        bytes
    }
}

fn context(net: &Net, node: usize, shard: u8, caller: Caller) -> Vec<u8> {
    let endpoint = Endpoint { session: net.peers[node].session, shard };
    let entry = Entry { endpoint, address: net.peers[node].data_address() };
    let mut bytes = Vec::new();
    Context { trail: Trail::default(), entry, caller }.encode(&mut bytes);
    bytes
}

fn assert_dropped(port: Port, bytes: &[u8], reason: DropReason) {
    let mut net = Net::new(2, 1);
    net.inject(0, port, address(1), bytes);
    net.settle();
    assert_eq!(net.drops(), [(reason, 1)], "{bytes:02x?}");
    assert!(net.process.calls.is_empty() && net.outside.is_empty());
    assert_eq!(net.ask(0, &net.key(1), b"x"), [ok(b"x")]);
}

#[test]
fn bad_client_datagrams_are_counted_by_reason() {
    for (bytes, reason) in [
        (&b""[..], DropReason::Empty),
        (b"\x18", DropReason::Truncated),
        (b"\x18\0", DropReason::Truncated),
        (b"\x18\0\x02\x01", DropReason::Truncated),
        (b"\x18\0\x01\x01\x09\0k", DropReason::Truncated),
        (b"\x18\0\0\0\0\0", DropReason::Malformed),
        (b"\x18\0\x01\x02\x01\0k", DropReason::Malformed),
        (b"\x18\0\x02\0\x01\0k", DropReason::Malformed),
        (b"\x18\0\x43\0\x01\0k", DropReason::Malformed),
        (b"\x28\0\x04\0\0\0", DropReason::WrongVersion),
        (b"a:1|c", DropReason::Malformed),
        (b"\x18\0\x09\0\x08\0\0\0\0\0\0\0\0\0", DropReason::StaleAnswer),
    ] {
        assert_dropped(Port::Client, bytes, reason);
    }
}

#[test]
fn a_port_off_loopback_takes_no_plain_datagram_and_gives_no_answer() {
    let mut net = Net::with(1, 1, |config| config.plain_clients = false);
    assert_eq!(net.ask(0, b"k", &[0; 100]), []);
    assert_eq!(net.drops(), [(DropReason::Unsealed, 1)]);
}

#[test]
fn bad_peer_datagrams_are_counted_by_reason() {
    let net = Net::new(2, 1);
    let (to, mut member) = (net.peers[0].session, Member::new(&net, &keys()));
    let local = context(&net, 1, 0, Caller::Local);
    let mut flipped = member.seal(to, &local);
    flipped[30] ^= 1;
    let mut after_context = |frame: &[u8]| member.seal(to, &[&local, frame].concat());
    for (bytes, reason) in [
        (after_context(b"\x01\0\x09\0"), DropReason::Truncated),
        (after_context(b"\x04\0\0\0"), DropReason::Malformed),
        (after_context(b"\x46\0\x01\0x"), DropReason::Malformed),
        (after_context(b"\x41\0\x09\0\0\0\0\0\xff\xff\0\0x"), DropReason::TooLarge),
        (after_context(&[0; 20_000]), DropReason::TooLarge),
        (member.seal(to, b"\x01\0\0\0"), DropReason::Malformed),
        (member.seal(to, &context(&net, 0, 9, Caller::Local)), DropReason::Malformed),
        (member.seal(Session(1 << 63 | 12345), &local), DropReason::StaleSession),
        (Member::new(&net, &Keyring::new([8; 32])).seal(to, &local), DropReason::WrongKey),
        (flipped[..20].to_vec(), DropReason::Truncated),
        (flipped, DropReason::BadSeal),
        (vec![], DropReason::Empty),
    ] {
        assert_dropped(Port::Data, &bytes, reason);
    }
}

#[test]
fn a_datagram_that_arrives_twice_is_handled_once_whichever_shard_gets_it() {
    let mut net = Net::new(2, 2);
    let keys: Vec<_> = net.keys(1).take(8).collect();
    let requests: Vec<_> = keys.iter().map(|key| request(0, key, b"x")).collect();
    net.inject(0, Port::Client, caller(), &datagram(0, &requests));
    net.turn();
    let copies = net.in_flight.clone();
    net.settle();
    (net.in_flight, net.steers) = (copies, false);
    net.settle();
    assert_eq!((net.process.calls.len(), net.drops()), (8, vec![(DropReason::Replayed, 2)]));
}

#[test]
fn fragments_may_come_in_any_order_and_a_lost_one_loses_only_its_message() {
    for lost in [false, true] {
        let mut net = Net::new(2, 1);
        let key = net.key(1);
        let requests =
            [request(0, &key, b"a"), request(1, &key, &[7; 5000]), request(2, &key, b"b")];
        net.inject(0, Port::Client, caller(), &datagram(0, &requests));
        net.turn();
        let (_, transmit) = net.in_flight.pop_front().unwrap();
        for (index, datagram) in transmit.datagrams().enumerate().rev() {
            if !(lost && index == 2) {
                net.inject(1, Port::Data, address(1), datagram);
            }
        }
        net.advance(SECOND);
        assert_eq!(net.results().contains(&ok(&[7; 5000])), !lost);
        assert_eq!(net.process.calls.len(), 3 - usize::from(lost));
        assert_eq!(net.drops(), Vec::from_iter(lost.then_some((DropReason::Incomplete, 1))));
    }
}

#[test]
fn unfinished_messages_are_bounded() {
    let mut net = Net::new(2, 1);
    let mut body = Vec::new();
    for number in 0..REASSEMBLIES_MAX as u32 + 5 {
        frame::put(&mut body, kind::FRAGMENT, 0, &[&number.to_le_bytes(), b"\0\x40\0\0x"]);
    }
    let bytes = Member::new(&net, &keys()).seal(net.peers[0].session, &body);
    net.inject(0, Port::Data, address(1), &bytes);
    assert_eq!(net.drops(), [(DropReason::Incomplete, 5)]);
}

#[test]
fn random_frames_behind_a_valid_seal_break_nothing() {
    let mut net = Net::with(2, 2, |config| {
        config.gateways = vec![Gateway::Bytes { offset: 0, len: 1 }];
        config.forward_to = Some(address(2));
    });
    let (mut member, mut rng) = (Member::new(&net, &keys()), fastrand::Rng::with_seed(3));
    let remote = Remote { address: address(1), local: None };
    let callers = [Caller::Local, Caller::Client(remote, None), Caller::Gateway(remote, 0)];
    let kinds: Vec<u8> = (1..=9).chain(0x40..=0x46).chain(0x81..=0x88).collect();
    for _ in 0..20_000 {
        let mut frames = Vec::new();
        for _ in 0..rng.u8(1..4) {
            let body: Vec<u8> =
                (0..rng.usize(..40)).map(|_| [0, 0, 4, rng.u8(..)][rng.usize(..4)]).collect();
            frame::put(&mut frames, *rng.choice(&kinds).unwrap(), rng.u8(..4), &[&body]);
        }
        let context = context(&net, rng.usize(..2), rng.u8(..2), callers[rng.usize(..3)]);
        let sealed = member.seal(net.peers[0].session, &[&context[..], &frames].concat());
        net.inject(0, Port::Data, address(1), &sealed);
        net.inject(0, Port::Client, address(1), &[&[0x18, rng.u8(..3)], &frames[..]].concat());
        net.advance(MS);
        net.outside.clear();
    }
    assert!(net.process.calls.len() > 1000);
    assert_eq!(net.ask(0, &net.key(1), b"x"), [ok(b"x")]);
}
