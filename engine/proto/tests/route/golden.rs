//! The bytes of every kind of table message. A change to any of them needs a new wire version.

use std::sync::Arc;

use ringway_proto::{
    Id, Point,
    control::tables::*,
    wire::form::{Wire, decode, encode},
};

use crate::net::member;

#[test]
fn every_kind_of_message_has_its_golden_bytes() {
    let (node, life) = (member(1, Id::from_prefix(0xaa << 56)), Life { starts: 2, returns: 3 });
    let (peer, start, digest) =
        (node.peer, Point(Id::from_prefix(0x99 << 56)), Digest(0x0d0c_0b0a));
    let entry = |is_router, condition| {
        let role = Role { is_router, condition, weight: 1 };
        Arc::new(Listing { role, ..Listing::new(peer, node.name.clone(), start, life, 4) })
    };
    let moved = News::Moved { tag: digest, start, moves: 4 };
    let scope = Scope { ring: 1, region: Region::around(peer.id, 4) };
    let wave = Wave { ring: 1, turn: 5, is_of_a_storm: true, events: [moved.clone()].into() };
    let state = |is_router, condition| Response::State(News::Online(entry(is_router, condition)));
    let queries = [
        Query::Probe(Some(moved.clone())),
        Query::Watch(digest),
        Query::Collect(1, Stage::Gatherer, [].into()),
        Query::Collect(1, Stage::Root, [moved.clone()].into()),
        Query::Span(wave.clone(), start, Point(Id::ZERO)),
        Query::Shape,
        Query::Recall(scope),
        Query::Fetch(scope, start, vec![digest]),
        Query::Find { ring: 1, target: start, count: 2, neighbour: Some(peer) },
    ];
    let responses = [
        Response::Accepted,
        Response::Refused,
        Response::Busy,
        state(false, Condition::Ailing),
        state(true, Condition::Idle),
        state(true, Condition::Sick),
        Response::Shape { nodes: 300, churn: 6, turn: 5, wave_debt: 8 },
        Response::Recalled { filter: vec![0x80], digests: vec![digest] },
        Response::Page {
            entries: vec![entry(false, Condition::Able)],
            confirmed: vec![9],
            next: Some(start),
        },
        Response::Found(start, vec![peer]),
        Response::Referred(vec![peer]),
    ];
    let mut messages = vec![
        TableMessage::Report([News::Gone { id: peer.id, life }].into()),
        TableMessage::Wave(wave),
        TableMessage::Digests { scope, digests: vec![digest] },
        TableMessage::Bucket { scope, digests: vec![digest] },
        TableMessage::Corrections { scope, events: vec![moved], wanted: vec![digest] },
    ];
    messages.extend(queries.map(|query| TableMessage::Request(7, query)));
    messages.extend(responses.map(|response| TableMessage::Reply(7, response)));

    let golden: Vec<&str> = include_str!("golden.hex").lines().collect();
    assert_eq!(messages.len(), golden.len());
    for (message, golden) in messages.iter().zip(golden) {
        let bytes = encode::<Wire>(message);
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex, golden, "{message:?}");
        let read: TableMessage = decode::<Wire, _>(&bytes).unwrap();
        assert_eq!(format!("{read:?}"), format!("{message:?}"));
    }
}
