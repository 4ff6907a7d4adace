//! What each part is given with a message: the moment, and the places where a message can end.

use super::{
    Counters, Host, Port, ShardConfig,
    egress::{Destination, Egress},
    message::{Message, Request, shard_of},
    return_address::{Leg, ReturnAddress},
    waiting::{Wait, Waiting},
};
use crate::{
    DropReason, Epoch, Id, Time,
    limits::shard::{HOPS_MAX, PAYLOAD_BYTES_MAX},
    snapshot::Snapshot,
    wire::{
        client::{Failure, Notice, Reply},
        frame::{Caller, Frame, Pieces, kind},
    },
};

/// Why a message cannot go on.
#[derive(Clone, Copy)]
pub(super) enum Setback {
    Wait(Wait),
    Refuse(DropReason),
}

impl From<DropReason> for Setback {
    fn from(reason: DropReason) -> Setback {
        Setback::Refuse(reason)
    }
}

pub(super) struct ShardScene<'a> {
    /// Read at the start of each input, and after each handler call.
    pub now: Time,
    pub config: &'a ShardConfig,
    pub snapshot: &'a Snapshot,
    pub host: &'a mut dyn Host,
    pub counters: &'a mut Counters,
    pub waiting: &'a mut Waiting,
    pub egress: &'a mut Egress,
}

impl ShardScene<'_> {
    /// Which of this node's shards handles `key`.
    #[inline]
    pub fn shard_of(&self, key: Id) -> u8 {
        shard_of(key, self.snapshot.me.shards)
    }

    #[inline]
    pub fn count_error(&mut self, result: Result<(), DropReason>) {
        if let Err(reason) = result {
            self.counters.drops.add(reason, 1);
        }
    }

    #[inline]
    pub fn count_handled(&mut self, from: &ReturnAddress, count: u32) {
        self.counters.hops[usize::from(from.hops().min(HOPS_MAX))] += u64::from(count);
    }

    /// Queues a message that no handler has seen, or drops it and says so if it is a request.
    #[cold]
    pub fn set_back(&mut self, message: Message, setback: impl Into<Setback>) {
        let reason = match setback.into() {
            Setback::Refuse(reason) => reason,
            Setback::Wait(wait) => match self.waiting.push(self.now, message, wait) {
                Ok(is_new) => return self.counters.queued += u64::from(is_new),
                Err(reason) => reason,
            },
        };
        self.host.dropped(reason, message.payload());
        let failure = match reason {
            DropReason::TooLarge => Failure::TooLarge,
            DropReason::NoHandler => Failure::NoHandler,
            DropReason::WrongCluster => Failure::WrongCluster,
            DropReason::NoRoute | DropReason::HopLimit | DropReason::ShuttingDown => Failure::Retry,
            _ => Failure::Busy,
        };
        self.fail(message.from, message.request(), (reason, failure));
    }

    /// Counts a message as dropped, and tells its caller if it is a request.
    #[cold]
    pub fn fail(
        &mut self,
        to: &ReturnAddress,
        request: Option<Request>,
        why: (DropReason, Failure),
    ) {
        self.counters.drops.add(why.0, 1);
        if let Some(Request { id, .. }) = request {
            self.notify(to, Notice::Failed { id, failure: why.1 });
        }
    }

    #[inline(always)]
    pub fn reply(&mut self, to: &ReturnAddress, request: Request, epoch: Epoch, payload: &[u8]) {
        if payload.len() > PAYLOAD_BYTES_MAX {
            self.fail(to, Some(request), (DropReason::TooLarge, Failure::ReplyTooLarge));
        } else if request.named {
            let (id, hops, owner) = (request.id, to.hops(), Some(self.snapshot.name.as_str()));
            self.notify(to, Notice::Reply(Reply { id, epoch, hops, owner, payload }));
        } else {
            self.send_back(to, request.plain_reply(epoch, to.hops(), payload));
        }
    }

    #[inline(never)]
    pub fn notify(&mut self, to: &ReturnAddress, notice: Notice) {
        let sent = match self.egress.reply_slot(self.snapshot, to) {
            Some(slot) => self.egress.push_notice(slot, to, notice),
            None => self.complete(to, notice),
        };
        self.count_error(sent);
    }

    /// Sends a frame towards its caller, through the entry node.
    #[inline(always)]
    pub fn send_back(&mut self, to: &ReturnAddress, frame: Pieces) {
        let sent = match self.egress.reply_slot(self.snapshot, to) {
            Some(slot) => self.egress.outbox.push_frame(slot, to, Leg::Back, frame),
            None => self.hand_to_caller(to, frame),
        };
        self.count_error(sent);
    }

    /// Gives a reply to this process, or a returned datagram to its sender at a gateway.
    #[inline(never)]
    fn hand_to_caller(&mut self, to: &ReturnAddress, frame: Pieces) -> Result<(), DropReason> {
        let Pieces { kind, small, words, rest } = frame;
        match (to.context().caller, words) {
            (Caller::Gateway(remote, index), _)
                if kind == kind::RETURNED
                    && !rest.is_empty()
                    && usize::from(index) < self.config.gateways.len() =>
            {
                let sender = Destination::Plain(Port::Gateway(index), remote);
                self.egress.outbox.push_datagram(sender, rest)
            }
            // Only a plain reply of this shard's own comes in pieces.
            (_, Some([id, epoch])) => {
                let reply =
                    Reply { id, epoch: Epoch(epoch), hops: small, owner: None, payload: rest };
                self.complete(to, Notice::Reply(reply))
            }
            (_, None) => self.complete(to, Notice::decode(Frame { kind, small, body: rest })?),
        }
    }

    fn complete(&mut self, to: &ReturnAddress, notice: Notice) -> Result<(), DropReason> {
        match (to.context().caller, notice) {
            (Caller::Local, Notice::Reply(reply)) => self.host.complete(reply.id, Ok(reply)),
            (Caller::Local, Notice::Failed { id, failure }) => self.host.complete(id, Err(failure)),
            _ => return Err(DropReason::Malformed),
        }
        Ok(())
    }
}
