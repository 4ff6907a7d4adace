//! A program that sends raw datagrams, written from `docs/client-protocol.md`. It repeats nothing.

use ringway_proto::wire::client::{self, Command, Notice};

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

pub(super) fn receive(scene: &mut Scene, datagram: &[u8]) -> Result<(), Breach> {
    client::notices(datagram).try_for_each(|notice| {
        let (id, result) = match notice {
            Ok(Notice::Reply(client::Reply { id, epoch, hops, payload, .. })) => {
                (id, Ok((Reply { epoch, hops }, payload)))
            }
            Ok(Notice::Failed { id, failure }) => (id, Err(failure.into())),
            other => return Err(Breach::new("intact", format!("a caller hears {other:?}"))),
        };
        scene.ledger.end(id as usize, scene.now, result)
    })
}
