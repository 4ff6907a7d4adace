//! The stream between a shard that takes state and one that gives it.

use std::{net::SocketAddr, ops::RangeInclusive, time::Duration};

use crate::{
    Endpoint, Id, Time,
    data::{egress::Destination, message::shard_of, scene::ShardScene},
    flow::{Packet, Stream},
    limits::state::QUESTIONS_MIN,
    seal,
    wire::frame::{Caller, HEAD_BYTES, Pieces},
};

/// Names a transfer at either end: the other shard, and the taker's number for it.
pub(super) type LinkName = (Endpoint, u64);

pub(super) struct Channel {
    pub name: LinkName,
    pub address: SocketAddr,
    pub stream: Stream,
}

impl Channel {
    pub fn new(name: LinkName, address: SocketAddr) -> Channel {
        Channel { name, address, stream: Stream::default() }
    }

    /// Whether the other side has left questions unanswered for this long.
    pub fn is_silent(&self, now: Time, limit: Duration) -> bool {
        let (silence, questions) = self.stream.silence(now);
        silence >= limit && questions >= QUESTIONS_MIN
    }

    /// Sends what is due in frames of this `kind`, and says when to come again.
    pub fn send(&mut self, scene: &mut ShardScene, kind: u8) -> Time {
        let due = self.stream.watch(scene.now, true);
        let (from, mut body) =
            (scene.egress.entering(Caller::Local), std::mem::take(scene.scratch));
        body.clear();
        from.context().encode(&mut body);
        let around = seal::OVERHEAD_BYTES + body.len() + HEAD_BYTES + 8 + Packet::HEAD_BYTES;
        let to = Destination::Peer(self.name.0, self.address);
        while !scene.egress.outbox.wants_flush()
            && let Some(packet) = self.stream.poll(scene.now, scene.config.datagram_bytes - around)
        {
            body.clear();
            body.extend_from_slice(&self.name.1.to_le_bytes());
            body.extend_from_slice(&packet.head());
            body.extend_from_slice(packet.rest);
            // A packet that finds no buffer is repaired like any other.
            _ = scene.egress.pass(to, &from, Pieces::new(kind, 0, &body));
        }
        *scene.scratch = body;
        if scene.egress.outbox.wants_flush() { scene.now } else { due }
    }
}

/// Says that this side has no such transfer any more. It is said again whenever the other asks.
pub(super) fn hang_up(scene: &mut ShardScene, name: LinkName, address: SocketAddr, kind: u8) {
    let (from, to) = (scene.egress.entering(Caller::Local), Destination::Peer(name.0, address));
    _ = scene.egress.pass(to, &from, Pieces::new(kind, 0, &name.1.to_le_bytes()));
}

/// Which of another node's shards, of which it has `theirs`, share keys with this one.
pub(super) fn counterparts(scene: &ShardScene, theirs: u8) -> RangeInclusive<u8> {
    let start = |shard: u8| (u64::from(shard) << 32).div_ceil(scene.snapshot.me.shards.into());
    let shard_at = |hash: u64| shard_of(Id::from_parts(hash.into(), 0), theirs);
    shard_at(start(scene.config.index))..=shard_at(start(scene.config.index + 1) - 1)
}
