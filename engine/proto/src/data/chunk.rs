//! The short way for the commonest messages, a few at a time.
//!
//! Whether a key is this node's is a coin toss that the processor cannot predict. So a chunk is
//! first hashed and sorted with no branch on that, and then each sort gets a tight loop. Whatever
//! those leave takes the long way, through [`Shard::accept`], which can deal with any message.
//! A loop passes over a message only for something that all messages of its key share, and
//! otherwise stops at it, so each key keeps its order.

use std::num::NonZero;

use super::{
    Handling, Host, Shard,
    message::{Leg, Message},
    reply::plain_reply,
    shard_of,
    waiting::Wait,
};
use crate::{DropReason, Id, snapshot::Hop, wire::frame::kind};

/// A full datagram of small requests, and little enough to clear for a lone one.
const CHUNK: usize = 16;

type Chunk<'a> = [Message<'a>; CHUNK];

impl Shard {
    /// Takes messages of the current run from `next` until it has no more, and counts them.
    #[inline(always)]
    pub(super) fn accept_all<'a>(
        &mut self,
        host: &mut impl Host,
        mut next: impl FnMut() -> Option<Message<'a>>,
    ) -> u64 {
        let mut chunk = [Message::from_gateway(kind::PADDING, Id::ZERO, &[]); CHUNK];
        let (hull, mut total) = (self.territory.hull(), 0);
        loop {
            let (mut count, mut ours) = (0, 0u32);
            while count < CHUNK
                && let Some(message) = next()
            {
                ours |= u32::from(hull.contains(message.id)) << count;
                chunk[count] = message;
                count += 1;
            }
            self.accept_chunk(host, &chunk, ours, !ours & ((1 << count) - 1));
            total += count as u64;
            if count < CHUNK {
                return total;
            }
        }
    }

    /// `ours` and `theirs` have a bit for each message that may be this node's, and that is not.
    #[inline(never)]
    fn accept_chunk(&mut self, host: &mut impl Host, chunk: &Chunk<'_>, ours: u32, theirs: u32) {
        let mut left = ours | theirs;
        if self.waiting[Wait::Release].is_empty() {
            let is_plain = self.snapshot.relays.is_empty() && !self.snapshot.routes.has_doubts();
            if theirs != 0 && self.run.context.trail.hops == 0 && is_plain {
                left &= !self.send_to_owners(chunk, theirs);
            }
            left &= !match bits(ours).next().map(|first| chunk[first].kind()) {
                Some(kind::LINE) => self.pass_lines(chunk, ours),
                Some(kind::REQUEST) if self.config.handling == Handling::Echo => {
                    self.echo(chunk, ours)
                }
                _ => 0,
            };
        }
        for index in bits(left) {
            self.accept(host, chunk[index]);
        }
    }

    /// Sends messages on their first hop straight to their owners, and returns which.
    #[inline(never)]
    fn send_to_owners(&mut self, chunk: &Chunk<'_>, which: u32) -> u32 {
        let (routes, mut sent, mut requests) = (&*self.snapshot.routes, 0u32, 0);
        for index in bits(which) {
            let message = &chunk[index];
            let Some(Hop::Owner(owner)) = routes.next_hop(message.id) else { continue };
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

    /// Echoes the requests that this shard serves, and returns which.
    #[inline(never)]
    fn echo(&mut self, chunk: &Chunk<'_>, which: u32) -> u32 {
        let Some(slot) = self.reply_slot() else { return 0 };
        let (hops, now) = (self.run.context.trail.hops, self.now);
        let (index, shards) = (self.config.index, self.snapshot.me.shards);
        let (mut left, mut done) = (bits(which), 0u32);
        // One closure, because a chain of adapters is not always inlined.
        let replies = std::iter::from_fn(
            #[inline(always)]
            || loop {
                let at = left.next()?;
                let message = &chunk[at];
                if message.kind() != kind::REQUEST || message.is_too_large() {
                    return None;
                }
                if shard_of(message.id, shards) == index
                    && let Some((epoch, _)) = self.territory.live_lease(message.id, now)
                {
                    done |= 1 << at;
                    return Some(plain_reply(message.request()?, epoch, hops, message.payload()));
                }
            },
        );
        let failed = self.outbox.push_frames(slot, &self.run, Leg::Back, replies);
        self.count_drops(DropReason::SendQueueFull, failed);
        self.count_handled(done.count_ones());
        done
    }

    /// Gives the lines that this shard serves to the StatsD server, and returns which.
    #[inline(never)]
    fn pass_lines(&mut self, chunk: &Chunk<'_>, which: u32) -> u32 {
        let Some(server) = self.server.open_address() else { return 0 };
        if self.run.has_waited() || !self.waiting[Wait::Server].is_empty() {
            return 0;
        }
        let (slot, mut done) = (self.lines_slot(server), 0u32);
        for index in bits(which) {
            let line = &chunk[index];
            let is_usual = line.kind() == kind::LINE && line.passes == 0;
            if !is_usual || line.is_too_large() || line.body.is_empty() {
                break;
            }
            if shard_of(line.id, self.snapshot.me.shards) == self.config.index
                && self.territory.live_lease(line.id, self.now).is_some()
            {
                let Ok(()) = self.outbox.push_line(slot, line.body) else { break };
                done |= 1 << index;
            }
        }
        self.receipts.open(self.run.context.trail.hops, done.count_ones());
        done
    }
}

#[inline(always)]
fn bits(mut set: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = NonZero::new(set)?.trailing_zeros() as usize % CHUNK;
        set &= set - 1;
        Some(index)
    })
}
