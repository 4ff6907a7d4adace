//! What each part is given with a message: the moment, and the places where a message can end.

use super::{
    Counters, Host, Port, ShardConfig,
    egress::{Destination, Egress},
    flows::{Flows, Speaker},
    message::{Message, Request, shard_of},
    return_address::{Leg, ReturnAddress},
    waiting::{Wait, Waiting},
};
use crate::{
    DropReason, Endpoint, Epoch, Id, Time,
    limits::{
        flow::ROUTES_A_PAGE,
        shard::{HOPS_MAX, LOOSE_PAYLOAD_BYTES_MAX, PAYLOAD_BYTES_MAX},
    },
    snapshot::Snapshot,
    wire::{
        client::{Failure, Notice, Reply},
        flow::{Page, Signal},
        frame::{Caller, Frame, Frames, Pieces, kind},
    },
};

/// Why a message cannot go on.
#[derive(Clone, Copy)]
pub(super) enum Setback {
    Wait(Wait),
    Refuse(DropReason),
    /// It came in a flow, so its client takes it to the owner.
    Moved,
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
    pub flows: &'a mut Flows,
    /// For frames on their way out.
    pub scratch: &'a mut Vec<u8>,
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
            Setback::Moved => {
                let request = message.request().expect("each message in a flow has an ID");
                return self.redirect(message.from, message.id, request);
            }
            Setback::Wait(wait) => match self.waiting.push(self.now, message, wait) {
                Ok(is_new) => return self.counters.queued += u64::from(is_new),
                Err(reason) => reason,
            },
        };
        if message.kind() == kind::LOCATE {
            // It was only a question, and is asked again.
            return;
        }
        self.host.dropped(reason, message.payload());
        let failure = match reason {
            DropReason::TooLarge => Failure::TooLarge,
            DropReason::NoHandler => Failure::NoHandler,
            DropReason::WrongCluster => Failure::WrongCluster,
            DropReason::NoListener => Failure::NoListener,
            DropReason::Forbidden => Failure::Forbidden,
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

    /// Sends a flow's message back, with what is known of its `key`'s owner.
    #[cold]
    pub fn redirect(&mut self, to: &ReturnAddress, key: Id, request: Request) {
        self.counters.forwarded += 1;
        if let Some(ticket) = to.ticket() {
            self.flows.returns.note(self.now, (ticket, key), request.id);
        }
        self.send_routes(to, key, 1);
        self.notify(to, Notice::Failed { id: request.id, failure: Failure::Moved });
    }

    /// Names up to `count` owners, from that of `key` on.
    pub fn send_routes(&mut self, to: &ReturnAddress, key: Id, count: usize) {
        let Snapshot { routes, cluster, is_unattended, .. } = self.snapshot;
        let page = std::iter::successors(routes.owner(key), |last| {
            routes.owner(last.range.end).filter(|next| !next.range.contains(key))
        });
        let page = page.take(count.min(ROUTES_A_PAGE));
        self.send_encoded(to, |out| Page::encode((*cluster, *is_unattended), page, out));
    }

    #[inline(always)]
    pub fn reply(&mut self, to: &ReturnAddress, request: Request, epoch: Epoch, payload: &[u8]) {
        let most = if to.ticket().is_some() { PAYLOAD_BYTES_MAX } else { LOOSE_PAYLOAD_BYTES_MAX };
        match request.kind {
            kind::REQUEST | kind::NAMED_REQUEST if payload.len() > most => {
                self.fail(to, Some(request), (DropReason::TooLarge, Failure::ReplyTooLarge));
            }
            kind::REQUEST => self.send_back(to, request.plain_reply(epoch, to.hops(), payload)),
            kind::NAMED_REQUEST => {
                let (id, hops, owner) = (request.id, to.hops(), Some(self.snapshot.name.as_str()));
                self.notify(to, Notice::Reply(Reply { id, epoch, hops, owner, payload }));
            }
            _ => self.send_back(to, request.plain_reply(epoch, to.hops(), &[])),
        }
    }

    #[inline(never)]
    pub fn notify(&mut self, to: &ReturnAddress, notice: Notice) {
        self.send_encoded(to, |out| notice.encode(out));
    }

    pub fn signal(&mut self, to: &ReturnAddress, signal: Signal) {
        let me = self.endpoint();
        self.send_encoded(to, |out| signal.encode(me, out));
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint { session: self.snapshot.me.session, shard: self.config.index }
    }

    fn send_encoded(&mut self, to: &ReturnAddress, encode: impl FnOnce(&mut Vec<u8>)) {
        let sent = self.with_encoded(encode, |scene, frame| scene.push_back(to, frame.into()));
        self.count_error(sent);
    }

    /// Gives `then` the one frame that `encode` writes.
    fn with_encoded<T>(
        &mut self,
        encode: impl FnOnce(&mut Vec<u8>),
        then: impl FnOnce(&mut Self, Frame) -> T,
    ) -> T {
        let mut bytes = std::mem::take(self.scratch);
        bytes.clear();
        encode(&mut bytes);
        let result = then(self, Frame::of_encoded(&bytes));
        *self.scratch = bytes;
        result
    }

    /// Sends a notice that an application at this shard does not wait for.
    pub fn tell(&mut self, application: Caller, notice: Notice) -> Result<(), DropReason> {
        self.with_encoded(
            |out| notice.encode(out),
            |scene, frame| match application {
                Caller::Flow(ticket) => scene.flows.tell(ticket, frame),
                _ => {
                    let to = scene.egress.entering(application);
                    scene.push_back(&to, frame.into())
                }
            },
        )
    }

    /// Sends a frame towards its caller, through the entry node.
    #[inline(always)]
    pub fn send_back(&mut self, to: &ReturnAddress, frame: Pieces) {
        let sent = self.push_back(to, frame);
        self.count_error(sent);
    }

    #[inline(always)]
    fn push_back(&mut self, to: &ReturnAddress, frame: Pieces) -> Result<(), DropReason> {
        match self.egress.reply_slot(self.snapshot, to) {
            Some(slot) => self.egress.outbox.push_frame(slot, to, Leg::Back, frame),
            None => self.hand_to_caller(to, frame),
        }
    }

    /// The same for many small frames, in few copies.
    #[inline]
    pub fn send_all_back(&mut self, to: &ReturnAddress, mut frames: Frames) {
        if let Some(ticket) = to.ticket() {
            if self.flows.write_encoded(ticket, frames.0).is_err() {
                self.counters.drops.add(DropReason::NoFlow, frames.count() as u64);
            }
            return;
        }
        while let Some(Ok(frame)) = frames.next() {
            self.send_back(to, frame.into());
            if let Some(slot) = self.egress.reply_slot(self.snapshot, to) {
                self.egress.outbox.push_fitting(slot, to, Leg::Back, &mut frames, |_| true);
            }
        }
    }

    /// Gives a frame to a flow, to this process, or to a sender at a gateway.
    #[inline(never)]
    fn hand_to_caller(&mut self, to: &ReturnAddress, frame: Pieces) -> Result<(), DropReason> {
        let Pieces { kind, small, words, rest: body } = frame;
        match to.context().caller {
            Caller::Gateway(remote, index)
                if kind == kind::RETURNED
                    && !body.is_empty()
                    && usize::from(index) < self.config.gateways.len() =>
            {
                let sender = Destination::Plain(Port::Gateway(index), remote);
                self.egress.outbox.push_datagram(sender, body)
            }
            Caller::Flow(ticket) => self.flows.reply(ticket, frame),
            Caller::Local if words.is_some() => self.with_encoded(
                |out| frame.encode(out),
                |scene, whole| scene.hand_to_caller(to, whole.into()),
            ),
            Caller::Local if kind != kind::RETURNED => {
                self.host.hear(Frame { kind, small, body });
                Ok(())
            }
            _ => Err(DropReason::Malformed),
        }
    }

    /// Sends what the flows have for their clients.
    pub fn send_flows(&mut self, is_closed: bool) {
        let is_member = !self.snapshot.held.is_empty() && !is_closed;
        let datagram_bytes = self.config.datagram_bytes;
        let from = Speaker { me: self.endpoint(), is_member, datagram_bytes };
        let mut packets = std::mem::take(self.scratch);
        packets.clear();
        while let Some(path) = self.flows.poll(self.now, &from, &mut packets) {
            let sent = path.map(|path| {
                let to = self.egress.address(path, None);
                self.send_all_back(&to, Frames(&packets));
            });
            self.count_error(sent);
            packets.clear();
        }
        *self.scratch = packets;
        // At once, or a later message could overtake them.
        if self.flows.take_new_room() {
            self.waiting.release(Wait::Handler);
            self.waiting.release(Wait::Flow);
        }
    }
}
