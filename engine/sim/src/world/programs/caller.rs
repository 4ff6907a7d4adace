//! A program that sends raw datagrams, written from `docs/reference/client-protocol.md`. It repeats nothing.

use ringway_proto::wire::{
    client::{self, Command, Notice},
    frame::{Frames, kind},
};

use super::Scene;
use crate::{
    check::Breach,
    world::{Ledger, Reply},
};

/// Adds a message to a datagram.
pub(in crate::world) fn encode(ledger: &Ledger, number: usize, key: &[u8], datagram: &mut Vec<u8>) {
    let payload = &ledger.payload(number);
    let command = match ledger.messages[number].is_request {
        true => Command::Request { id: number as u64, key, payload, named: false },
        false => Command::Send { key, payload },
    };
    command.encode(datagram).expect("a key and a payload are within limits");
}

/// The notices in a datagram, less the one kind that only clients with flows know.
pub(super) fn notices(datagram: &[u8]) -> impl Iterator<Item = Result<Notice<'_>, Breach>> {
    Frames(&datagram[client::HEADER_BYTES..])
        .filter(|frame| !frame.is_ok_and(|frame| frame.kind == kind::CLOSING))
        .map(|frame| frame.and_then(Notice::decode))
        .map(|notice| notice.map_err(|why| Breach::new("intact", format!("a notice: {why}"))))
}

pub(super) fn receive(scene: &mut Scene, datagram: &[u8]) -> Result<(), Breach> {
    notices(datagram).try_for_each(|notice| {
        let (id, result) = match notice? {
            Notice::Reply(client::Reply { id, epoch, hops, payload, .. }) => {
                (id, Ok((Reply { epoch, hops }, payload)))
            }
            Notice::Failed { id, failure } => (id, Err(failure.into())),
            other => return Err(Breach::new("intact", format!("a caller hears {other:?}"))),
        };
        scene.ledger.end(id as usize, scene.now, result)
    })
}
