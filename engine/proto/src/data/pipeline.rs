//! Takes each message from the router to where that sends it, whether it is new or has waited.
//!
//! The commonest messages go a few at a time. Whether a key is this node's is a coin toss that the
//! processor cannot predict. So a chunk is first hashed and sorted with no branch on that, and then
//! each sort gets a tight loop. Whatever those leave takes the long way, through
//! [`Pipeline::accept`], which can deal with any message. A loop passes over a message only for
//! something that all messages of its key share, and otherwise stops at it, so each key keeps its
//! order.

use super::{
    Handling, Port, ShardConfig,
    dispatch::Dispatch,
    egress::Destination,
    flows::dismiss_listeners,
    message::{CHUNK, Chunk, Message, bits, shard_of},
    queue::Lanes,
    return_address::{Leg, ReturnAddress},
    router::{Router, Way},
    scene::{Setback, ShardScene},
    waiting::{Pick, Wait},
};
use crate::{
    DropReason, Id, Time,
    limits::shard::HANDLER_SLICE,
    snapshot::{Hop, Snapshot},
    wire::frame::kind,
};

const ANY: Pick = Pick::Among(Lanes::ALL);

pub(super) struct Pipeline {
    pub router: Router,
    pub dispatch: Dispatch,
    /// The message that has come out of a queue.
    record: Vec<u8>,
    is_closed: bool,
}

impl Pipeline {
    pub fn new(config: &ShardConfig, snapshot: &Snapshot) -> Pipeline {
        let mut router = Router::new();
        router.territory.follow(snapshot);
        router.owners.fit(Time::ZERO, snapshot.routes.regional_size());
        Pipeline {
            router,
            dispatch: Dispatch::new(config, snapshot),
            record: Vec::new(),
            is_closed: false,
        }
    }

    /// Has callers refused from now on.
    pub fn close(&mut self) {
        self.is_closed = true;
        self.router.tunnels.close();
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Takes a new snapshot, and routes again whatever waited. Each release goes ahead of the last.
    pub fn follow(&mut self, scene: &mut ShardScene) {
        self.router.territory.follow(scene.snapshot);
        self.router.owners.fit(scene.now, scene.snapshot.routes.regional_size());
        self.dispatch.follow(scene);
        for wait in [Wait::Check, Wait::Rest, Wait::Owner] {
            scene.waiting.release(wait);
        }
        dismiss_listeners(scene);
        if self.dispatch.report_ranges(scene) {
            scene.waiting.release(Wait::Handler);
            scene.waiting.release(Wait::Flow);
            scene.waiting.release(Wait::Server);
            // Lines of a lost range must leave before the snapshot counts as drained.
            scene.egress.hurry_lines();
        }
        self.dispatch.renew_permit(scene);
        self.router.try_reach(scene);
        self.release_burst(scene);
    }

    /// Takes a message that has just arrived.
    #[inline(always)]
    pub fn accept(&mut self, scene: &mut ShardScene, message: Message) {
        scene.flows.returns.note_arrival(&message);
        let sent = if message.is_too_large() {
            Err(DropReason::TooLarge.into())
        } else if scene.waiting[Wait::Release].has(message.id) {
            Err(Setback::Wait(Wait::Release))
        } else {
            self.send_on(scene, message, false)
        };
        sent.unwrap_or_else(|setback| scene.set_back(message, setback));
    }

    /// Answers a client's question for routes, or passes it to a node that knows better.
    pub fn locate(&mut self, scene: &mut ShardScene, question: Message) {
        let (routes, is_fresh) = (&scene.snapshot.routes, scene.snapshot.follows_ring());
        let is_sure = |hop| is_fresh && matches!(hop, Hop::Owner(peer) if !routes.is_doubted(peer));
        if scene.snapshot.is_unattended || routes.next_hop(question.id).is_none_or(is_sure) {
            scene.send_routes(question.from, question.id, usize::MAX);
        } else {
            self.accept(scene, question);
        }
    }

    /// `is_next` says that the message heads the queue for its handler or server.
    #[inline(always)]
    fn send_on(
        &mut self,
        scene: &mut ShardScene,
        message: Message,
        is_next: bool,
    ) -> Result<(), Setback> {
        match self.router.route(scene, message)? {
            Way::Here(lease) => self.dispatch.deliver(scene, message, lease, is_next)?,
            Way::Across(shard) => {
                scene.egress.pass(Destination::Shard(shard), message.from, message.pieces())?;
                scene.counters.strays += 1;
            }
            Way::Onward(peer, direct) => {
                let outbox = &mut scene.egress.outbox;
                let slot = outbox.peer_slot(peer, shard_of(message.id, peer.shards));
                outbox.push_frame(slot, message.from, Leg::Onward(direct), message.pieces())?;
                scene.counters.forwarded += 1;
            }
        }
        Ok(())
    }

    /// Takes messages `from` one address until `next` has no more, and counts them.
    #[inline(always)]
    pub fn accept_all<'a>(
        &mut self,
        scene: &mut ShardScene,
        from: &'a ReturnAddress,
        mut next: impl FnMut() -> Option<Message<'a>>,
    ) -> u64 {
        let mut chunk = [Message::from_gateway(from, kind::PADDING, 0, (Id::ZERO, &[])); CHUNK];
        let (hull, mut total) = (self.router.territory.hull(), 0);
        loop {
            let (mut count, mut ours) = (0, 0u32);
            while count < CHUNK
                && let Some(message) = next()
            {
                ours |= u32::from(hull.contains(message.id)) << count;
                chunk[count] = message;
                count += 1;
            }
            self.accept_chunk(scene, &chunk, ours, !ours & ((1 << count) - 1));
            total += count as u64;
            if count < CHUNK {
                return total;
            }
        }
    }

    /// `ours` and `theirs` have a bit for each message that may be this node's, and that is not.
    #[inline(never)]
    fn accept_chunk(&mut self, scene: &mut ShardScene, chunk: &Chunk, ours: u32, theirs: u32) {
        let (mut left, trail) = (ours | theirs, chunk[0].from.context().trail);
        if trail.hops > trail.direct {
            self.router.tell_of_arrivals(scene, chunk, ours);
        }
        if scene.waiting[Wait::Release].is_empty() {
            let is_plain = scene.snapshot.relays.is_empty() && !scene.snapshot.routes.has_doubts();
            let from = chunk[0].from;
            if theirs != 0 && from.hops() == 0 && from.ticket().is_none() && is_plain {
                left &= !self.send_to_owners(scene, chunk, theirs);
            }
            left &= !match bits(ours).next().map(|first| chunk[first].kind()) {
                Some(kind::LINE) => self.pass_lines(scene, chunk, ours),
                Some(_) if scene.config.handling == Handling::InProcess => {
                    self.dispatch.call_run(scene, &self.router.territory, chunk, ours)
                }
                _ => 0,
            };
        }
        for index in bits(left) {
            self.accept(scene, chunk[index]);
        }
    }

    /// Sends messages on their first hop straight to their owners, and returns which.
    #[inline(never)]
    fn send_to_owners(&mut self, scene: &mut ShardScene, chunk: &Chunk, which: u32) -> u32 {
        let (routes, outbox) = (&*scene.snapshot.routes, &mut scene.egress.outbox);
        let (from, mut sent, mut requests) = (chunk[0].from, 0u32, 0);
        for index in bits(which) {
            let message = &chunk[index];
            let Some(Hop::Owner(peer)) = routes.next_hop(message.id) else { continue };
            let slot = outbox.peer_slot(peer, shard_of(message.id, peer.shards));
            if message.is_too_large()
                || outbox.push_frame(slot, from, Leg::Onward(1), message.pieces()).is_err()
            {
                break;
            }
            sent |= 1 << index;
            requests += usize::from(message.is_request());
        }
        scene.counters.forwarded += u64::from(sent.count_ones());
        self.router.expect_replies(scene.now, requests);
        sent
    }

    /// Gives the lines that this shard serves to the StatsD server, and returns which.
    #[inline(never)]
    fn pass_lines(&mut self, scene: &mut ShardScene, chunk: &Chunk, which: u32) -> u32 {
        let (from, outlet) = (chunk[0].from, &mut self.dispatch.outlet);
        let Some(server) = outlet.server.open_address() else { return 0 };
        if from.has_waited() || !scene.waiting[Wait::Server].is_empty() {
            return 0;
        }
        let (outbox, mut done) = (&mut scene.egress.outbox, 0u32);
        let (index, shards, now) = (scene.config.index, scene.snapshot.me.shards, scene.now);
        let slot = outbox.slot(Destination::Server(Port::Forward, server, 0));
        for at in bits(which) {
            let line = &chunk[at];
            let is_usual = line.kind() == kind::LINE && line.passes == 0;
            if !is_usual || line.is_too_large() || line.body.is_empty() {
                break;
            }
            if shard_of(line.id, shards) == index
                && self.router.territory.live_lease(line.id, now).is_some()
            {
                let Ok(()) = outbox.push_line(slot, line.body) else { break };
                done |= 1 << at;
            }
        }
        outlet.receipts.open(from.hops(), done.count_ones());
        self.dispatch.meter.note_lines(chunk, done);
        done
    }

    /// Does what time has made due, and moves what it can out of the queues.
    pub fn tend(&mut self, scene: &mut ShardScene) {
        self.dispatch.tend(scene);
        scene.flows.tend(scene.now);
        self.router.try_reach(scene);
        for wait in Wait::ALL.into_iter().filter(|&wait| wait != Wait::Release) {
            let now = scene.now;
            while self.resume(scene, (wait, Pick::DueBy(now)), None) {}
        }
        if scene.now >= scene.waiting.next_burst() {
            self.release_burst(scene);
        }
        while self.dispatch.outlet.takes_backlog()
            && !scene.egress.outbox.wants_flush()
            && self.resume(scene, (Wait::Server, ANY), None)
        {}
        let slice_end = scene.now + HANDLER_SLICE;
        while scene.now < slice_end
            && !self.dispatch.slowness.was_blocked()
            && !scene.egress.outbox.wants_flush()
            && self.resume(scene, (Wait::Handler, Pick::Among(self.dispatch.open_lanes())), None)
        {
        }
    }

    /// Routes released messages until a burst's worth has left. Those that queue again are free.
    fn release_burst(&mut self, scene: &mut ShardScene) {
        let floor = scene.waiting.begin_burst();
        while scene.waiting.bytes() > floor && self.resume(scene, (Wait::Release, ANY), None) {}
        scene.waiting.end_burst(scene.now);
    }

    pub fn refuse_queued(&mut self, scene: &mut ShardScene, reason: DropReason) {
        for wait in Wait::ALL {
            while self.resume(scene, (wait, ANY), Some(reason)) {}
        }
    }

    /// Takes one message out of a queue, if there is one, and sends it on unless it is too late
    /// for that or there is a `refusal`.
    fn resume(
        &mut self,
        scene: &mut ShardScene,
        which: (Wait, Pick),
        refusal: Option<DropReason>,
    ) -> bool {
        let mut record = std::mem::take(&mut self.record);
        let found = scene.waiting.pop(which, &mut record).map(|(since, context, frame)| {
            let from = scene.egress.address(context, Some((since, scene.now)));
            let message = Message::decode(&from, frame).expect("it was one when it was queued");
            let sent = match refusal.or_else(|| self.why_too_late(scene, message, which.0)) {
                Some(reason) => Err(reason.into()),
                None => {
                    self.send_on(scene, message, matches!(which.0, Wait::Handler | Wait::Server))
                }
            };
            if which.0 == Wait::Handler && matches!(sent, Err(Setback::Wait(Wait::Owner))) {
                // Whatever waits for an owner is newer than the handler's queue, so all go behind it.
                for wait in [Wait::Owner, Wait::Handler] {
                    scene.waiting.release_lanes(wait, Lanes::of(message.id));
                }
            }
            sent.unwrap_or_else(|setback| scene.set_back(message, setback));
        });
        self.record = record;
        found.is_some()
    }

    fn why_too_late(
        &self,
        scene: &mut ShardScene,
        message: Message,
        wait: Wait,
    ) -> Option<DropReason> {
        let (server, now) = (&self.dispatch.outlet.server, scene.now);
        match wait {
            Wait::Handler => scene.waiting.sheds(now, message).then_some(DropReason::Overloaded),
            _ if now < message.expiry(now) => None,
            Wait::Flow if message.kind() == kind::PUSH => Some(DropReason::NoListener),
            Wait::Flow => Some(DropReason::Overloaded),
            Wait::Server => server.open_address().is_none().then(|| server.why_closed()),
            _ if scene.snapshot.holds(message.id) => Some(DropReason::HoldTimeout),
            _ => Some(DropReason::NoRoute),
        }
    }
}
