//! Encodings, and messages that no sound node would send.

use std::net::{Ipv6Addr, SocketAddr};

use ringway_proto::{
    Epoch, Id, Incarnation, Keys, Range, Session,
    control::lease::{
        Ballot, FenceMessage, Grant, LeaseBody, LeaseMessage, Promise, Renewal, Renewed,
        RosterNumber, Seat, Tempo, Ticket,
    },
    limits::{
        lease::{HINTS_MAX, SPANS_MAX},
        seal::DATAGRAM_BYTES_MIN,
    },
    seal::OVERHEAD_BYTES,
    wire::form::{Wire, decode, encode},
};

use crate::desk::{Desk, claim, grant, keys, ms, range};

/// With boundaries that have no short form.
fn spans(count: usize) -> Keys {
    (0..count as u8).fold(Keys::default(), |all, index| {
        let Range { start, end } = range(index * 2, index * 2 + 1);
        all.union(&Range::new(start + Id::ONE, end + Id::ONE).into())
    })
}

#[test]
fn the_largest_grant_of_held_keys_fits_the_smallest_datagram() {
    let address = SocketAddr::from((Ipv6Addr::LOCALHOST, u16::MAX));
    let grant = Grant {
        ticket: Ticket { holder: Session(0), claim: 1 << 40, seq: 1 << 40 },
        recorded: Epoch(u64::MAX),
        kept_millis: 1 << 40,
        has_stored: true,
        tempo: Tempo { clock: 1 << 40, crowd: 0 },
        only: Some(spans(SPANS_MAX)),
        high: Epoch(u64::MAX),
        rivals: vec![address; HINTS_MAX],
        pasts: Vec::new(),
    };
    let roster = RosterNumber { generation: u16::MAX, version: 1 << 30 };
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
            let (ticket, only) = (last.ticket, Some(spans(rng.usize(..=SPANS_MAX))));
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
                _ => LeaseBody::Grant(Grant { only, ..grant(&last, high.0) }),
            };
            let (sender, roster) = (desk.seat(rng.usize(1..4)), desk.fence.roster_number());
            let (holder, tempo) = (ticket.holder, Tempo::default());
            let renewal = match rng.u8(..12) {
                0 => Some(Renewal::Ask { claim: seq, seq }),
                1 => Some(Renewal::Batch { id: 1, tickets: vec![ticket; rng.usize(..300)] }),
                2 => Some(Renewal::Vouch { id: 1, places: rng.u16(..), refused: vec![rng.u8(..)] }),
                3 => {
                    let (seq, granted, refused) = (ticket.seq, rng.u16(..), rng.u16(..));
                    Some(Renewal::Answer(Renewed { holder, seq, granted, refused, tempo }))
                }
                _ => None,
            };
            let message = FenceMessage::Lease(LeaseMessage { sender, roster, body });
            let mut bytes =
                encode(&renewal.map_or(message, |it| FenceMessage::Renewal(roster, it)));
            let at = rng.usize(..bytes.len());
            match rng.u8(..3) {
                0 => bytes[at] = rng.u8(..),
                // The largest number that a varint holds.
                1 => drop(bytes.splice(at..=at, [0xff; 9].into_iter().chain([1]))),
                _ => {}
            }
            if let Some(message) = decode::<Wire, FenceMessage>(&bytes) {
                desk.deliver(sender.address.port().into(), message);
            }
            desk.wait(ms(rng.u64(..40)));
            assert!(desk.fence.poll_timeout() > desk.now);
            assert!(desk.fence.occupancy().iter().all(|table| table.len <= table.bound));
        }
    }
}
