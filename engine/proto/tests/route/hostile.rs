//! Malformed messages and saved tables are refused, and every bound holds.

use std::sync::Arc;

use ringway_proto::{
    Id, Point, Time,
    control::tables::{
        Digest, Life, Listing, News, Query, Region, Response, Role, Scope, Stage, TableConfig,
        TableMessage, Tables, Wave,
    },
    wire::form::{Wire, decode, encode},
};

use crate::net::{Net, member, millis, seconds};

/// Any message that decodes, with its numbers drawn towards their limits.
fn wild_message(rng: &mut fastrand::Rng, known: &[Id]) -> TableMessage {
    let id = |rng: &mut fastrand::Rng| {
        let ids = [Id::ZERO, Id::MAX, Id::random(rng), *rng.choice(known).unwrap()];
        ids[rng.usize(..4)]
    };
    let count = |rng: &mut fastrand::Rng| [0, 1, 2, u32::MAX - 1, u32::MAX][rng.usize(..5)];
    let entry = |rng: &mut fastrand::Rng| {
        let mut node = member(rng.usize(..2 * known.len()), id(rng));
        node.peer.shards = [0, 1, 1, 255][rng.usize(..4)];
        let life = Life { starts: count(rng), returns: count(rng) };
        Arc::new(Listing {
            peer: node.peer,
            name: node.name.into(),
            start: Point(id(rng)),
            life,
            moves: count(rng),
            role: Role::from_code(rng.u32(..10)).unwrap(),
        })
    };
    let event = |rng: &mut fastrand::Rng| match (rng.u8(..3), entry(rng)) {
        (0, entry) => News::Gone { id: entry.peer.id, life: entry.life },
        (1, entry) => News::Moved { tag: Digest(0), start: entry.start, moves: entry.moves },
        (_, entry) => News::Online(entry),
    };
    let events: Vec<News> = (0..rng.u8(..4)).map(|_| event(rng)).collect();
    let ring = [0, 0, 1, 3, 4, 255][rng.usize(..6)];
    let bits = [0, 1, 2, 3, 53, 56][rng.usize(..6)];
    let scope = Scope { ring, region: Region::around(id(rng), bits) };
    let digests = vec![Digest(rng.u32(..)); [0, 1, 3, 16, 256, 512][rng.usize(..6)]];
    let wave =
        Wave { ring, turn: rng.u16(..), is_of_a_storm: rng.bool(), events: events.clone().into() };
    let (point, peer, ticket) = (Point(id(rng)), entry(rng).peer, rng.u16(..4));
    let (request, reply) = (
        |request| TableMessage::Request(ticket, request),
        |reply| TableMessage::Reply(ticket, reply),
    );
    match rng.u8(..19) {
        0 => TableMessage::Report(wave.events),
        1 => TableMessage::Wave(wave),
        2 => TableMessage::Digests { scope, digests },
        3 => TableMessage::Bucket { scope, digests },
        4 => TableMessage::Corrections { scope, events, wanted: digests },
        5 => request(Query::Probe(Some(event(rng)))),
        6 => request(Query::Collect(
            ring,
            if rng.bool() { Stage::Gatherer } else { Stage::Root },
            wave.events,
        )),
        7 => request(Query::Span(wave, point, Point(id(rng)))),
        8 => request(Query::Recall(scope)),
        9 => request(Query::Fetch(scope, point, digests)),
        10 => {
            request(Query::Find { ring, target: point, count: rng.u8(..), neighbour: Some(peer) })
        }
        11 => reply(Response::State(event(rng))),
        12 => reply(Response::Shape {
            nodes: u64::MAX >> rng.u32(..64),
            churn: count(rng),
            turn: 0,
            wave_debt: count(rng),
        }),
        13 => reply(Response::Recalled { filter: vec![rng.u8(..); rng.usize(..3)], digests }),
        14 => reply(Response::Page {
            entries: vec![entry(rng)],
            confirmed: vec![rng.u8(..)],
            next: Some(point),
        }),
        15 => reply(Response::Found(Point(peer.id), vec![peer; rng.usize(..40)])),
        16 => reply(Response::Referred(vec![peer; rng.usize(..40)])),
        17 => request(Query::Watch(Digest(rng.u32(..)))),
        _ => reply(if rng.bool() { Response::Refused } else { Response::Busy }),
    }
}

#[test]
fn wild_messages_cause_no_panic_and_break_no_bound() {
    for (seed, budget, region_size) in
        [(1, 16_384, 1024), (2, 129, 1024), (3, 16_384, 4), (4, u32::MAX, 4)]
    {
        let config = TableConfig { budget, region_size, block_bits: 2, ..TableConfig::default() };
        let (mut net, mut rng) = (Net::grown(config, seed, 20), fastrand::Rng::with_seed(seed));
        let known: Vec<Id> = net.ring.keys().copied().collect();
        for round in 0..2500 {
            // Keeps a copy under way, for the replies to land in.
            if round % 10 == 0 {
                let saved = net.hosts[1].tables.save().to_bytes();
                net.restart(0, Some(&saved));
            }
            let target = if round % 4 == 0 { rng.usize(..20) } else { 0 };
            let message = wild_message(&mut rng, &known);
            let from = net.hosts[net.successor(0)].me.peer.contact();
            net.call(target, |tables, now| tables.handle(now, from, message));
            net.run(millis(rng.u64(..2)) / 2);
        }
        net.run(seconds(2));
        net.check_bounds();
        for host in &net.hosts {
            let routes = host.tables.routes(host.me.peer, &[], None);
            assert!(routes.peers().all(|peer| peer.shards == 1));
            assert!(host.tables.members().iter().any(|member| member.peer == host.me.peer));
        }
    }
}

#[test]
fn damaged_bytes_decode_to_something_small_or_not_at_all() {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut refused = 0;
    for _ in 0..5000 {
        let mut bytes = encode::<Wire>(&wild_message(&mut rng, &[Id::ONE]));
        // 0xff makes lengths huge.
        let at = rng.usize(..bytes.len().min(12));
        bytes.splice(at..=at, vec![0xff; rng.usize(1..9)]);
        match decode::<Wire, TableMessage>(&bytes) {
            Some(message) => assert!(encode::<Wire>(&message).len() <= bytes.len()),
            None => refused += 1,
        }
    }
    assert!(refused > 1000);
}

#[test]
fn a_saved_table_that_is_cut_or_flipped_anywhere_is_discarded() {
    let saved = Net::grown(TableConfig::default(), 6, 4).hosts[0].tables.save().to_bytes();
    let reloaded = |bytes: &[u8]| {
        Tables::new(Time::ZERO, TableConfig::default(), 1, Some(bytes)).save().to_bytes()
    };
    assert_eq!(reloaded(&saved), saved);
    let empty = reloaded(&[]);
    for at in 0..saved.len() {
        let mut flipped = saved.clone();
        flipped[at] ^= 1 << (at % 8);
        assert_eq!([reloaded(&flipped), reloaded(&saved[..at])], [empty.clone(), empty.clone()]);
    }
}
