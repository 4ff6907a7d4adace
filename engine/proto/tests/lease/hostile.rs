//! Encodings, and messages that no sound node would send.

use std::net::{Ipv6Addr, SocketAddr};

use ringway_proto::{
    Epoch, Id, Incarnation, Keys, Range, Session,
    control::lease::{
        Ballot, FenceState, Grant, LeaseBody, LeaseMessage, Promise, Roster, RosterNumber, Seat,
    },
    limits::{
        lease::{HINTS_MAX, SPANS_MAX},
        seal::DATAGRAM_BYTES_MIN,
    },
    seal::OVERHEAD_BYTES,
    wire::form::{Disk, Wire, decode, encode},
};

use crate::desk::{Desk, address, claim, keys, ms, number, range};

/// With boundaries that have no short form.
fn spans(count: usize) -> Keys {
    (0..count as u8).fold(Keys::default(), |all, index| {
        let Range { start, end } = range(index * 2, index * 2 + 1);
        all.union(&Range::new(start + Id::ONE, end + Id::ONE).into())
    })
}

#[test]
fn the_stored_state_keeps_its_encoding() {
    let seat = Seat { disk: 0x0102_0304_0506_0708, address: address(7420) };
    let roster = Roster { number: number(3), seats: vec![seat], floor: Epoch(9) };
    let ballot = Ballot { round: 2, proposer: Incarnation(0xaa) };
    let state = FenceState {
        seat,
        roster: Some(roster.clone()),
        ceiling: Epoch(300),
        promised: Some(ballot),
        accepted: Some((ballot, roster)),
    };
    let seat = "0807060504030201007f000001fc39";
    let (roster, ballot) = (format!("000301{seat}09"), format!("02aa{}", "00".repeat(15)));
    let expected = format!("{seat}01{roster}ac0201{ballot}01{ballot}{roster}");
    assert_eq!(hex::encode(encode::<Disk>(&state)), expected);
}

#[test]
fn the_largest_grant_fits_the_smallest_datagram() {
    let address = SocketAddr::from((Ipv6Addr::LOCALHOST, u16::MAX));
    let grant = Grant {
        incarnation: Incarnation(0),
        seq: u64::MAX,
        only: Some(spans(SPANS_MAX)),
        high: Epoch(u64::MAX),
        rivals: vec![(address, Session(0)); HINTS_MAX],
    };
    let roster = RosterNumber { generation: u16::MAX, version: u64::MAX };
    let message =
        LeaseMessage { sender: Seat { disk: 0, address }, roster, body: LeaseBody::Grant(grant) };
    assert!(encode(&message).len() + OVERHEAD_BYTES < DATAGRAM_BYTES_MIN);
}

#[test]
fn too_many_spans_do_not_decode() {
    let bytes = encode(&spans(SPANS_MAX + 1));
    assert!(decode::<Wire, Keys>(&bytes).is_none());
}

#[test]
fn garbled_messages_cause_no_panic_spin_or_overrun() {
    for seed in 0..30 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut desk = Desk::new(&[0, 1, 2]);
        desk.want(Some(range(200, 100)));
        for seq in 0..600 {
            let (ballot, high) = (Ballot { round: seq, proposer: Incarnation(1) }, Epoch(seq));
            let next = desk.roster(desk.fence.roster_number().version.saturating_add(1), &[0, 1]);
            let last = desk.claims_to(1).pop().unwrap_or(claim(1, seq, spans(3)));
            let (incarnation, only) = (last.incarnation, Some(spans(rng.usize(..=SPANS_MAX))));
            let accepted = Some((ballot, next.clone()));
            let body = match rng.u8(..40) {
                0 => LeaseBody::Roster(next),
                1..3 => LeaseBody::Prepare(ballot),
                3..5 => LeaseBody::Accept(ballot, next),
                5..7 => LeaseBody::Promise(Promise { ballot, accepted, high, heard: 0 }),
                7..9 => LeaseBody::Outbid(ballot),
                9..20 => {
                    LeaseBody::Claim(claim(rng.usize(1..5), seq, keys(rng.u8(..), rng.u8(..))))
                }
                _ => LeaseBody::Grant(Grant {
                    incarnation,
                    seq: last.seq,
                    only,
                    high,
                    rivals: vec![],
                }),
            };
            let (sender, roster) = (desk.seat(rng.usize(1..4)), desk.fence.roster_number());
            let mut bytes = encode(&LeaseMessage { sender, roster, body });
            let at = rng.usize(..bytes.len());
            match rng.u8(..3) {
                0 => bytes[at] = rng.u8(..),
                // The largest number that a varint holds.
                1 => drop(bytes.splice(at..=at, [0xff; 9].into_iter().chain([1]))),
                _ => {}
            }
            if let Some(message) = decode::<Wire, LeaseMessage>(&bytes) {
                desk.call(|fence, now| fence.handle(now, sender.address.into(), message));
            }
            desk.wait(ms(rng.u64(..40)));
            assert!(desk.fence.poll_timeout() > desk.now);
            assert!(desk.fence.occupancy().iter().all(|table| table.len <= table.bound));
        }
    }
}
