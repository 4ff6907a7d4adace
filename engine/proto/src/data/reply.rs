//! Takes replies and failures back to their callers, through the entry node.

use super::{
    Host, Port, Shard,
    message::{Leg, Request},
    outbox::Destination,
};
use crate::{
    DropReason, Epoch,
    limits::shard::{DIRECT_HOPS_MAX, HOPS_MAX, PAYLOAD_BYTES_MAX},
    wire::{
        client::{Failure, Notice, Reply},
        frame::{Caller, Frame, Pieces, kind},
    },
};

impl Shard {
    /// Answers a request of the current run.
    #[inline(always)]
    pub(super) fn reply(
        &mut self,
        host: &mut impl Host,
        request: Request,
        epoch: Epoch,
        payload: &[u8],
    ) {
        if request.named || payload.len() > PAYLOAD_BYTES_MAX {
            return self.reply_with_care(host, request, epoch, payload);
        }
        self.send_back(host, plain_reply(request, epoch, self.run.context.trail.hops, payload));
    }

    #[inline(never)]
    fn reply_with_care(
        &mut self,
        host: &mut impl Host,
        request: Request,
        epoch: Epoch,
        payload: &[u8],
    ) {
        if payload.len() > PAYLOAD_BYTES_MAX {
            return self.fail(host, Some(request), DropReason::TooLarge, Failure::ReplyTooLarge);
        }
        let name = self.snapshot.name.clone();
        let (id, hops) = (request.id, self.run.context.trail.hops);
        self.notify(
            host,
            Notice::Reply(Reply { id, epoch, hops, owner: Some(name.as_str()), payload }),
        );
    }

    /// Counts a message of the current run as dropped, and tells its caller if it is a request.
    #[cold]
    pub(super) fn fail(
        &mut self,
        host: &mut impl Host,
        request: Option<Request>,
        reason: DropReason,
        failure: Failure,
    ) {
        self.count_drops(reason, 1);
        if let Some(Request { id, .. }) = request {
            self.notify(host, Notice::Failed { id, failure });
        }
    }

    /// Sends a notice to the caller of the current run.
    pub(super) fn notify(&mut self, host: &mut impl Host, notice: Notice<'_>) {
        let mut frame = std::mem::take(&mut self.notice);
        frame.clear();
        notice.encode(&mut frame);
        self.send_back(host, Pieces::of_encoded(&frame));
        self.notice = frame;
    }

    /// Sends a frame towards the caller of the current run.
    #[inline(always)]
    pub(super) fn send_back(&mut self, host: &mut impl Host, frame: Pieces<'_>) {
        let Some(slot) = self.reply_slot() else {
            return self.hand_to_caller(host, frame);
        };
        let pushed = self.outbox.push_frame(slot, &self.run, Leg::Back, frame);
        self.count_error(pushed);
    }

    /// The batch for the current run's replies, unless this shard hands them over unframed.
    #[inline(always)]
    pub(super) fn reply_slot(&mut self) -> Option<usize> {
        self.run.reply_slot.or_else(|| self.find_reply_slot())
    }

    #[inline(never)]
    fn find_reply_slot(&mut self) -> Option<usize> {
        let entry = self.run.context.entry.endpoint;
        let slot = match self.run.context.caller {
            _ if entry.session != self.snapshot.me.session => self.entry_slot(),
            // Only the entry shard knows which cluster key a sealing client holds.
            Caller::Client(remote, seal) if seal.is_none() || entry == self.me.endpoint => {
                self.outbox.slot(Destination::Client(remote, seal))
            }
            _ if entry == self.me.endpoint => return None,
            _ => self.outbox.slot(Destination::Shard(entry.shard)),
        };
        self.run.reply_slot = Some(slot);
        Some(slot)
    }

    /// The batch for the entry node of the current run, which is another node.
    fn entry_slot(&mut self) -> usize {
        let entry = self.run.context.entry;
        let relay =
            self.snapshot.relays.iter().find(|relay| relay.target == entry.endpoint.session);
        // Relays that point at each other must not keep a reply circling.
        match relay.filter(|_| self.run.context.trail.hops < HOPS_MAX + DIRECT_HOPS_MAX) {
            Some(relay) => {
                self.outbox.peer_slot(&relay.via, entry.endpoint.shard % relay.via.shards.max(1))
            }
            None => self.outbox.slot(Destination::Peer(entry.endpoint, entry.address)),
        }
    }

    /// Sends a frame to the entry node of the current run, which is another node.
    pub(super) fn send_to_entry(&mut self, frame: Pieces<'_>) {
        let slot = self.entry_slot();
        let pushed = self.outbox.push_frame(slot, &self.run, Leg::Back, frame);
        self.count_error(pushed);
    }

    /// Gives a reply to this process, or a returned datagram to its sender at a gateway.
    #[inline(never)]
    fn hand_to_caller(&mut self, host: &mut impl Host, frame: Pieces<'_>) {
        let handed = match self.run.context.caller {
            Caller::Gateway(remote, index) => {
                let is_sound = frame.kind == kind::RETURNED
                    && !frame.rest.is_empty()
                    && usize::from(index) < self.config.gateways.len();
                let to = Destination::Plain(Port::Gateway(index), remote);
                if is_sound {
                    self.outbox.push_datagram(to, frame.rest)
                } else {
                    Err(DropReason::Malformed)
                }
            }
            _ => complete(host, frame),
        };
        self.count_error(handed);
    }
}

#[inline(always)]
pub(super) fn plain_reply(request: Request, epoch: Epoch, hops: u8, payload: &[u8]) -> Pieces<'_> {
    Pieces { kind: kind::REPLY, small: hops, words: Some([request.id, epoch.0]), rest: payload }
}

fn complete(host: &mut impl Host, frame: Pieces<'_>) -> Result<(), DropReason> {
    let Pieces { kind, small, words, rest } = frame;
    let notice = match words {
        // Only a plain reply of this shard's own comes in pieces.
        Some([id, epoch]) => Notice::Reply(Reply {
            id,
            epoch: Epoch(epoch),
            hops: small,
            owner: None,
            payload: rest,
        }),
        None => Notice::decode(Frame { kind, small, body: rest })?,
    };
    match notice {
        Notice::Reply(reply) => host.complete(reply.id, Ok(reply)),
        Notice::Failed { id, failure } => host.complete(id, Err(failure)),
        _ => return Err(DropReason::Malformed),
    }
    Ok(())
}
