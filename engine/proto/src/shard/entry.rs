//! Takes the messages that enter the ring here, a few at a time.
//!
//! Whether a key is this node's is a coin toss that the processor cannot predict. So each chunk is
//! first hashed and sorted with no branch on that, and then each kind gets a loop of its own. One
//! key's messages are all of one kind, and so keep their order.

use super::{
    Host, Shard,
    message::{Leg, Message},
    shard_of,
    waiting::Wait,
};
use crate::{Id, route::Hop, wire::frame::kind};

/// A full datagram of small requests, and little enough to clear for a lone one.
const CHUNK: usize = 16;

impl Shard {
    /// Takes messages of the current run from `next` until it has no more.
    #[inline(always)]
    pub(super) fn enter<'a>(
        &mut self,
        host: &mut impl Host,
        mut next: impl FnMut() -> Option<Message<'a>>,
    ) {
        let mut chunk = [Message::from_gateway(kind::LINE, Id::ZERO, &[]); CHUNK];
        loop {
            let (mut count, mut foreign) = (0, 0u32);
            while count < CHUNK
                && let Some(message) = next()
            {
                foreign |= u32::from(!self.territory.contains(message.id)) << count;
                chunk[count] = message;
                count += 1;
            }
            self.counters.entered += count as u64;
            let sent = if foreign == 0 { 0 } else { self.send_to_owners(&chunk, foreign) };
            self.accept_some(host, &chunk, !sent & ((1 << count) - 1));
            if count < CHUNK {
                return;
            }
        }
    }

    #[inline(never)]
    fn accept_some(&mut self, host: &mut impl Host, chunk: &[Message<'_>; CHUNK], which: u32) {
        for index in bits(which) {
            self.accept(host, chunk[index]);
        }
    }

    /// The common case of forwarding: a first hop, straight to the owner. It stops at the first
    /// message that needs more thought, and returns which it has sent.
    #[inline(never)]
    fn send_to_owners(&mut self, chunk: &[Message<'_>; CHUNK], which: u32) -> u32 {
        if !self.snapshot.relays.is_empty() || !self.waiting[Wait::Release].is_empty() {
            return 0;
        }
        let (routes, mut sent, mut requests) = (&*self.snapshot.routes, 0u32, 0);
        for index in bits(which) {
            let message = &chunk[index];
            let Some(Hop::Owner(owner)) = routes.next_hop(message.id) else { break };
            let peer = &routes.peers()[owner];
            let slot = self.outbox.peer_slot(peer, shard_of(message.id, peer.shards));
            if message.is_too_large()
                || self
                    .outbox
                    .push_frame(slot, &self.run, Leg::Onward(1), message.pieces())
                    .is_err()
            {
                break;
            }
            sent |= 1 << index;
            requests += usize::from(message.is_request());
        }
        self.counters.forwarded += u64::from(sent.count_ones());
        self.expect_replies(requests);
        sent
    }
}

#[inline(always)]
fn bits(mut set: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = std::num::NonZero::new(set)?.trailing_zeros() as usize % CHUNK;
        set &= set - 1;
        Some(index)
    })
}
