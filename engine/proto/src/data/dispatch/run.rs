//! Calls an in-process handler for a run of messages, and holds their replies back until one clock
//! reading has shown that the lease still stands (N6).
//!
//! Between two calls a coarse clock is enough: while that stands still, no call has been long and
//! the process has not been paused, so a lease that had time to spare cannot have ended.

use crate::{
    Time,
    data::{
        Delivery, Outcome, Token,
        message::{CHUNK, Chunk, Lease, Message, bits},
        scene::ShardScene,
    },
    limits::shard::LOOSE_PAYLOAD_BYTES_MAX,
    wire::{
        flow::Handle,
        frame::{self, Frames, HEAD_BYTES, kind},
    },
};

/// The bytes of a reply before its payload.
const REPLY_HEAD_BYTES: usize = HEAD_BYTES + 16;

#[derive(Default)]
pub(super) struct Run {
    /// Whole frames, and after them the reply of a call that has ended the run.
    replies: Vec<u8>,
    whole_bytes: usize,
    /// When the first of the run's leases ends.
    until: Time,
}

impl Run {
    /// Starts a run for `which` of the chunk's messages.
    #[inline]
    pub fn begin(&mut self, scene: &mut ShardScene, chunk: &Chunk, which: u32) {
        if which.count_ones() > 1
            && let Some(keeper) = scene.host.keeper()
        {
            let mut keys = [&[][..]; CHUNK];
            keys.iter_mut().zip(bits(which)).for_each(|(key, at)| *key = chunk[at].key());
            keeper.prefetch(&keys[..which.count_ones() as usize]);
        }
        self.replies.clear();
        (self.whole_bytes, self.until) = (0, Time::NEVER);
    }

    /// Makes one call. An outcome comes back only if it needs more than a place among the replies.
    #[inline(always)]
    pub fn call(
        &mut self,
        scene: &mut ShardScene,
        (message, (epoch, until)): (&Message, Lease),
        (token, caller): (Token, Option<Handle>),
    ) -> Option<Outcome> {
        let (start, request) = (self.whole_bytes, message.request());
        let mut head = [0; REPLY_HEAD_BYTES];
        head[HEAD_BYTES..][..8].copy_from_slice(&request.map_or(0, |it| it.id).to_le_bytes());
        head[HEAD_BYTES + 8..].copy_from_slice(&epoch.0.to_le_bytes());
        self.replies.extend_from_slice(&head);
        let delivery = Delivery {
            key: message.key(),
            payload: message.payload(),
            epoch,
            is_request: message.kind() == kind::REQUEST,
            is_broadcast: false,
            caller,
            token,
        };
        let outcome = scene.host.handle(delivery, &mut self.replies);
        if outcome != Outcome::Done || self.replies.len() > LOOSE_PAYLOAD_BYTES_MAX {
            return Some(outcome);
        }
        match message.kind() {
            kind::REQUEST => {}
            kind::POST => self.replies.truncate(start + REPLY_HEAD_BYTES),
            _ => {
                self.replies.truncate(start);
                return None;
            }
        }
        frame::end(&mut self.replies, start, kind::REPLY, message.from.hops());
        (self.whole_bytes, self.until) = (self.replies.len(), self.until.min(until));
        None
    }

    /// Whether the replies may leave.
    #[inline]
    pub fn is_leased(&self, now: Time) -> bool {
        now < self.until
    }

    /// One for each call that somebody waits for, but the one whose outcome came back.
    #[inline]
    pub fn replies(&self) -> Frames<'_> {
        Frames(&self.replies[..self.whole_bytes])
    }

    /// What that call has replied.
    pub fn last_payload(&self) -> &[u8] {
        &self.replies[self.whole_bytes + REPLY_HEAD_BYTES..]
    }
}
