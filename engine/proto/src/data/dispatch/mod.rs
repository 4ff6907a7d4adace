//! Gives messages to whoever handles them, and checks the lease again before a reply leaves (N6).

mod application;
mod attachment;
mod outlet;
mod run;
mod slowness;
mod stalls;
mod unanswered;

use std::time::Duration;

use self::{
    application::Application,
    attachment::Beat,
    outlet::Outlet,
    run::Run,
    slowness::Slowness,
    stalls::Stalls,
    unanswered::{Call, Ended, Unanswered},
};
use super::{
    Delivery, Handling, Outcome, ShardConfig, ShardEvent, Token,
    flows::take_push,
    message::{CHUNK, Chunk, Lease, Message, Request, bits},
    meter::{Closing, Meter},
    queue::Lanes,
    range_changes,
    return_address::ReturnAddress,
    router::Territory,
    scene::{Setback, ShardScene},
    state::Custody,
    waiting::{Wait, Waiting},
};
use crate::{
    DropCounts, DropReason, Epoch, Id, Occupancy, Range, Sickness, Time, Vitals,
    limits::shard::{COARSE_CLOCK_LAG, DELIVERY_OVERHEAD_BYTES, RENEWAL_PATIENCE},
    snapshot::Snapshot,
    wire::{
        client::{Command, Failure},
        frame::{self, Frame, kind},
    },
};

pub(super) struct Dispatch {
    pub outlet: Outlet,
    pub slowness: Slowness,
    pub custody: Custody,
    pub meter: Meter,
    application: Application,
    calls: Unanswered,
    calls_made: u64,
    stalls: Stalls,
    is_movable: bool,
    /// The served ranges, as last reported.
    ranges: Vec<(Range, Epoch)>,
    /// What the control plane was last told.
    vitals: Vitals,
    /// A call has held the shard up, or its load is measured, so the control plane must hear from it.
    owes_vitals: bool,
    /// For a reply, or a message that is handed back.
    buffer: Vec<u8>,
    run: Run,
    /// The replies of calls that have outlasted the shard's snapshot, and how long each may wait
    /// for a newer one. Each has a place among the `calls`.
    overdue: Vec<(Token, Vec<u8>, Time)>,
}

impl Dispatch {
    pub fn new(config: &ShardConfig, snapshot: &Snapshot) -> Dispatch {
        Dispatch {
            outlet: Outlet::new(config, &snapshot.me),
            slowness: Slowness::default(),
            custody: Custody::new(),
            meter: Meter::new(config.index),
            is_movable: false,
            application: Application::new(config, snapshot),
            calls: Unanswered::new(config.index, config.unanswered),
            calls_made: 0,
            stalls: Stalls::default(),
            ranges: Vec::new(),
            vitals: Vitals::default(),
            owes_vitals: false,
            buffer: Vec::new(),
            run: Run::default(),
            overdue: Vec::new(),
        }
    }

    /// Carries the leases of a new snapshot over to what is under way.
    pub fn follow(&mut self, scene: &mut ShardScene) {
        self.outlet.follow(scene.snapshot);
        self.custody.follow(scene);
        self.application.follow(scene.now, scene.snapshot);
        if self.calls.follow(scene.now, scene.snapshot) {
            self.application.end_round(scene, &mut self.calls);
        }
        self.settle_overdue(scene);
        self.review_movability(scene);
        // A thread that spins would always look busy.
        if scene.config.busy_poll.is_zero() {
            self.meter.duty.review(scene.now, || scene.host.processor_time());
        }
        if scene.snapshot.held.is_empty() {
            // Only new calls can show whether the handler works again.
            self.stalls.clear();
        }
    }

    /// A server behind a gateway hands nothing over, and nor does a handler that says nothing.
    fn review_movability(&mut self, scene: &mut ShardScene) {
        let survives_moves = match scene.config.handling {
            _ if scene.config.forward_to.is_some() => false,
            Handling::InProcess => scene.host.is_stateless() || scene.host.keeper().is_some(),
            Handling::Attached => self.application.survives_moves(scene),
        };
        self.is_movable = scene.config.is_movable.unwrap_or(survives_moves);
    }

    /// Tells the handler of the served ranges if they have changed, and returns whether they have.
    pub fn report_ranges(&mut self, scene: &mut ShardScene) -> bool {
        let served = scene.snapshot.served.iter().map(|served| (served.range, served.epoch));
        let has_changed = !served.clone().eq(self.ranges.iter().copied());
        if has_changed {
            let old = std::mem::replace(&mut self.ranges, served.collect());
            range_changes(&old, &self.ranges).into_iter().for_each(|c| scene.host.range_changed(c));
            scene.now = scene.host.now();
            self.application.send_ranges(scene);
        }
        has_changed
    }

    pub fn renew_permit(&mut self, scene: &mut ShardScene) {
        self.application.send_permit(scene, &mut self.calls);
    }

    /// Handles a message whose lease held at the latest clock reading. `is_next` says that it heads
    /// the queue for its handler or server.
    #[inline(always)]
    pub fn deliver(
        &mut self,
        scene: &mut ShardScene,
        message: Message,
        lease: Lease,
        is_next: bool,
    ) -> Result<(), Setback> {
        let (key, handling) = (message.id, scene.config.handling);
        if message.is_from_gateway() {
            self.outlet.send(scene, message, lease.1, is_next)?;
            self.meter.note_passed(scene.now, &message);
            return Ok(());
        } else if message.kind() == kind::LOCATE {
            scene.send_routes(message.from, key, usize::MAX);
            return Ok(());
        } else if let (Some(ticket), Some(request)) = (message.from.ticket(), message.request())
            && scene.flows.returns.bars((ticket, key), request.id)
        {
            return Err(Setback::Moved);
        } else if !message.is_for_handler() {
            return take_push(scene, message, lease.0);
        } else if handling == Handling::Attached {
            self.application.admit(scene.now, &self.calls, key, lease.0)?;
            if scene.waiting[Wait::Returned].has(key) {
                return Err(Setback::Wait(Wait::Owner));
            }
        }
        let started = scene.now;
        match handling {
            _ if self.custody.is_expecting()
                && message.kind() != kind::BROADCAST
                && !self.custody.admits(scene, key, message.key()) =>
            {
                return Err(Setback::Wait(Wait::Owner));
            }
            _ if !is_next
                && (scene.waiting[Wait::Handler].has(key)
                    || self.slowness.must_queue(key)
                    || !self.open_lanes().has(key)) =>
            {
                return Err(Setback::Wait(Wait::Handler));
            }
            _ if is_congested(scene, message.from) => return Err(Setback::Wait(Wait::Flow)),
            _ if message.kind() == kind::BROADCAST && !takes_broadcast(scene, message) => {
                finish(scene, message.from, message.request(), lease, Some(&[]));
                return Ok(());
            }
            Handling::InProcess => self.call_handler(scene, message, lease),
            Handling::Attached => {
                self.custody.introduce(scene, key);
                let token = self.application.deliver(scene, &self.calls, (message, lease.0))?;
                let cost = message.key().len() + message.payload().len() + DELIVERY_OVERHEAD_BYTES;
                self.await_answer(scene.now, message, lease, (token, cost));
                self.meter.note_call(&message, Duration::ZERO, Outcome::Later);
            }
        }
        self.meter.note_wait(started, &message);
        scene.count_handled(message.from, 1);
        Ok(())
    }

    /// The lanes for which the handler has room.
    #[inline]
    pub fn open_lanes(&self) -> Lanes {
        self.calls.open_lanes(self.application.attachment.window())
    }

    /// Calls the in-process handler for those of `which` that need nothing else, and returns them.
    #[inline(never)]
    pub fn call_run(
        &mut self,
        scene: &mut ShardScene,
        territory: &Territory,
        chunk: &Chunk,
        which: u32,
    ) -> u32 {
        let from = chunk[0].from;
        if self.slowness.was_blocked()
            || self.custody.is_expecting()
            || !self.calls.has_room_for(CHUNK)
            || !scene.waiting[Wait::Handler].is_empty()
            || is_congested(scene, from)
            || from.ticket().is_some_and(|ticket| scene.flows.returns.has_any(ticket))
        {
            return 0;
        }
        let (caller, horizon) = (scene.flows.handle(from.ticket()), scene.now + COARSE_CLOCK_LAG);
        let (mut done, mut last) = (0u32, None);
        let mut run = std::mem::take(&mut self.run);
        run.begin(scene, chunk, which);
        for at in bits(which) {
            let message = &chunk[at];
            if !matches!(message.kind(), kind::SEND | kind::REQUEST | kind::POST)
                || message.is_too_large()
            {
                break;
            } else if scene.shard_of(message.id) != scene.config.index
                || self.slowness.is_slow(message.id)
            {
                continue;
            }
            let Some(lease) = territory.live_lease(message.id, horizon) else { continue };
            let token = self.next_token();
            done |= 1 << at;
            if let Some(outcome) = run.call(scene, (message, lease), (token, caller)) {
                last = Some((at, lease, token, outcome));
                break;
            } else if scene.host.has_ticked() {
                break;
            }
        }
        if done != 0 {
            let before = std::mem::replace(&mut scene.now, scene.host.now());
            let keys = bits(done).map(|at| chunk[at].id);
            self.slowness.note_run(keys, done.count_ones(), scene.now - before);
            let is_put_off = matches!(last, Some((.., Outcome::Later)));
            self.meter.note_run((chunk, done), scene.now - before, is_put_off);
            scene.count_handled(from, done.count_ones());
            if last.is_none() || done.count_ones() > 1 {
                self.stalls.note_answer(scene.now);
            }
            // Its token names the next free place, so it goes before any overdue reply.
            if let Some((at, lease, token, Outcome::Later)) = last {
                self.await_answer(scene.now, chunk[at], lease, (token, 0));
            }
            if run.is_leased(scene.now) {
                scene.send_all_back(from, run.replies());
            } else {
                let asked = bits(done).map(|at| chunk[at]).filter(|it| it.request().is_some());
                for (message, reply) in asked.zip(run.replies().flatten()) {
                    let lease = territory.live_lease(message.id, before).expect("it was called");
                    self.end_call(scene, (message, lease), Some(&reply.body[16..]));
                }
            }
        }
        if let Some((at, lease, token, outcome)) = last.filter(|it| it.3 != Outcome::Later) {
            self.take_outcome(scene, (chunk[at], lease), (token, outcome), run.last_payload());
        }
        self.run = run;
        done
    }

    #[inline]
    fn next_token(&mut self) -> Token {
        self.calls_made += 1;
        self.calls.token(self.calls_made)
    }

    #[inline]
    fn call_handler(&mut self, scene: &mut ShardScene, message: Message, lease: Lease) {
        let (token, mut reply) = (self.next_token(), std::mem::take(&mut self.buffer));
        reply.clear();
        let delivery = Delivery {
            key: message.key(),
            payload: message.payload(),
            epoch: lease.0,
            is_request: message.is_request(),
            is_broadcast: message.kind() == kind::BROADCAST,
            caller: scene.flows.handle(message.from.ticket()),
            token,
        };
        let outcome = scene.host.handle(delivery, &mut reply);

        // This reading also decides whether the next message may be handled.
        let before = std::mem::replace(&mut scene.now, scene.host.now());
        self.slowness.note_call(message.id, scene.now - before);
        self.meter.note_call(&message, scene.now - before, outcome);
        self.take_outcome(scene, (message, lease), (token, outcome), &reply);
        self.buffer = reply;
    }

    #[inline]
    fn take_outcome(
        &mut self,
        scene: &mut ShardScene,
        (message, lease): (Message, Lease),
        (token, outcome): (Token, Outcome),
        reply: &[u8],
    ) {
        if outcome == Outcome::Later {
            return self.await_answer(scene.now, message, lease, (token, 0));
        }
        self.stalls.note_answer(scene.now);
        self.end_call(scene, (message, lease), (outcome == Outcome::Done).then_some(reply));
    }

    /// A call that has blocked its shard has kept it from the snapshots that renew its lease.
    #[inline]
    fn end_call(&mut self, scene: &mut ShardScene, call: (Message, Lease), reply: Option<&[u8]>) {
        let ((message, lease), request) = (call, call.0.request());
        match reply {
            Some(reply)
                if scene.now >= lease.1 && request.is_some() && self.calls.has_room_for(1) =>
            {
                let token = self.next_token();
                self.await_answer(scene.now, message, lease, (token, 0));
                self.overdue.push((token, reply.into(), scene.now + RENEWAL_PATIENCE));
            }
            _ => finish(scene, message.from, request, lease, reply),
        }
    }

    fn settle_overdue(&mut self, scene: &mut ShardScene) {
        for (token, reply, deadline) in std::mem::take(&mut self.overdue) {
            match self.calls.get(token) {
                Some(call) if scene.now >= call.until && scene.now < deadline => {
                    self.overdue.push((token, reply, deadline));
                }
                Some(_) => self.pass_answer(scene, token, Ok(&reply)),
                None => {}
            }
        }
    }

    fn await_answer(&mut self, now: Time, message: Message, lease: Lease, taken: (Token, usize)) {
        let ((epoch, until), (token, cost)) = (lease, taken);
        let (context, request) = (*message.from.context(), message.request());
        let arrived = message.from.queued_at().unwrap_or(now);
        let key = message.id;
        let call = Call { context, request, key, epoch, until, arrived, started: now, cost };
        self.stalls.note_delivery(now);
        self.calls.insert(now, token, call);
    }

    /// A client has sent a frame that only an application would.
    pub fn hear_application(&mut self, scene: &ShardScene, from: &ReturnAddress) {
        self.application.hear(scene, from);
        from.ticket().into_iter().for_each(|ticket| self.custody.hear(scene.now, ticket));
    }

    /// Acts on an application's command. A token in it must be this shard's.
    pub fn obey(&mut self, scene: &mut ShardScene, from: &ReturnAddress, command: Command) {
        let (window, clock, is_stuck, take_over) = match command {
            Command::Attach { window } => (window, None, false, true),
            Command::Heartbeat { window } => (window, None, false, false),
            Command::TimedAttach { window, clock } => (window, Some(clock), false, true),
            Command::TimedHeartbeat { window, clock, is_stuck } => {
                (window, Some(clock), is_stuck, false)
            }
            Command::Movable(is) => return self.application.note_movable(scene, from, is),
            Command::Detach => {
                self.application.detach(scene, &mut self.calls, from);
                return self.custody.place(scene, from, false);
            }
            Command::Answer { token, payload } => {
                return self.take_answer(
                    scene,
                    Token(token),
                    payload.ok_or(Failure::HandlerFailed),
                );
            }
            Command::Fail { token, failure } => {
                return self.take_answer(scene, Token(token), Err(failure));
            }
            Command::HandBack { token, key, payload } => {
                return self.take_back(scene, Token(token), key, payload);
            }
            _ => return debug_assert!(false, "{command:?} is not an application's"),
        };
        let beat = Beat { window, clock, is_stuck };
        if self.application.attach(scene, &mut self.calls, (from, beat, take_over)) {
            self.stalls.clear();
        }
        let is_handler = self.application.is_at(scene, from);
        self.custody.place(scene, from, is_handler);
        self.review_movability(scene);
    }

    /// Takes a late answer: a reply, or why the call failed.
    pub fn take_answer(
        &mut self,
        scene: &mut ShardScene,
        token: Token,
        reply: Result<&[u8], Failure>,
    ) {
        if let Some(call) = self.calls.get(token) {
            self.meter.note_answer(scene.now, call.key, call.started);
        }
        self.pass_answer(scene, token, reply);
    }

    fn pass_answer(&mut self, scene: &mut ShardScene, token: Token, reply: Result<&[u8], Failure>) {
        self.stalls.note_answer(scene.now);
        let Some(ended) = self.calls.remove(token) else {
            return scene.counters.drops.add(DropReason::StaleAnswer, 1);
        };
        let Call { context, request, epoch, until, .. } = ended.call;
        let to = scene.egress.address(context, None);
        match reply {
            Ok(reply) => finish(scene, &to, request, (epoch, until), Some(reply)),
            Err(failure) => scene.fail(&to, request, (DropReason::HandlerFailed, failure)),
        }
        self.release_key(scene, &ended);
    }

    /// Takes back a delivery that the application has not started.
    fn take_back(&mut self, scene: &mut ShardScene, token: Token, key: &[u8], payload: &[u8]) {
        let is_broadcast = |call: &Call| call.request.is_some_and(|it| it.kind == kind::BROADCAST);
        let is_same = |call: &Call| call.key == Id::of_key(key) || is_broadcast(call);
        let is_whole = self.calls.get(token).is_some_and(is_same);
        let Some(ended) = is_whole.then(|| self.calls.remove(token)).flatten() else {
            return scene.counters.drops.add(DropReason::StaleAnswer, 1);
        };
        let (request, position) = (ended.call.request, ended.call.key.upper().to_le_bytes());
        let (kind, id) = request.map_or((kind::SEND, [0; 8]), |it| (it.kind, it.id.to_le_bytes()));
        let id = if request.is_some() { &id[..] } else { &[] };
        let position = if is_broadcast(&ended.call) { &position[..] } else { &[] };
        self.buffer.clear();
        frame::put(&mut self.buffer, kind, key.len() as u8, &[id, position, key, payload]);
        let from = scene.egress.address(ended.call.context, Some((ended.call.arrived, scene.now)));
        let message = Message::decode(&from, Frame::of_encoded(&self.buffer));
        let message = message.expect("it was just encoded");
        scene.counters.handed_back += 1;
        if message.is_too_large() {
            scene.set_back(message, DropReason::TooLarge);
        } else if ended.was_finishing {
            scene.set_back(message, Setback::Wait(Wait::Returned));
        } else {
            // In its own round it can only have waited too long.
            self.stalls.note_unanswered(scene.now, message.id);
            scene.set_back(message, DropReason::Overloaded);
        }
        self.release_key(scene, &ended);
    }

    /// Lets a key's waiting messages go on, if that was the last call that they waited for.
    fn release_key(&self, scene: &mut ShardScene, ended: &Ended) {
        if ended.was_finishing && !self.calls.is_finishing(ended.call.key) {
            let lane = Lanes::of(ended.call.key);
            scene.waiting.release_lanes(Wait::Owner, lane);
            // One that went sooner might wait again, where a later one would get ahead of it.
            if !self.calls.is_finishing_in(lane) {
                scene.waiting.release_lanes(Wait::Returned, lane);
            }
        }
    }

    /// Does what time has made due.
    pub fn tend(&mut self, scene: &mut ShardScene) {
        self.outlet.tend(scene);
        self.application.expire(scene, &mut self.calls);
        self.settle_overdue(scene);
        self.expire_calls(scene, scene.now);
        if scene.now >= self.custody.due() {
            self.custody.tend(scene);
        }
    }

    /// Fails the calls that have no answer `by` then.
    pub fn expire_calls(&mut self, scene: &mut ShardScene, by: Time) {
        while let Some(ended) = self.calls.pop_expired(by) {
            let Call { context, request, key, started, .. } = ended.call;
            self.meter.note_answer(scene.now, key, started);
            let to = scene.egress.address(context, None);
            if ended.lost_its_lease {
                scene.fail(&to, request, (DropReason::LeaseEnded, Failure::LeaseEnded));
            } else {
                self.stalls.note_unanswered(scene.now, key);
                scene.fail(&to, request, (DropReason::Unanswered, Failure::Unanswered));
            }
            self.release_key(scene, &ended);
        }
    }

    /// When [`Dispatch::tend`] is next due, apart from the outlet.
    #[inline]
    pub fn due(&self) -> Time {
        let overdue = self.overdue.first().map_or(Time::NEVER, |&(.., deadline)| deadline);
        self.calls.due().min(self.application.attachment.due()).min(overdue).min(self.custody.due())
    }

    pub fn end_turn(&mut self, now: Time, drops: &DropCounts, waiting: &Waiting) {
        if let Some(span) = self.meter.ripe_interval(now) {
            let (queued_bytes, open_calls) = (waiting.bytes(), self.calls.len());
            self.meter.end_interval(now, span, Closing { drops, queued_bytes, open_calls });
            self.owes_vitals = true;
        }
        self.owes_vitals |= self.slowness.was_blocked();
        self.slowness.end_turn();
    }

    pub fn poll_event(&mut self) -> Option<ShardEvent> {
        let change = self.application.attachment.poll_change();
        change.map(ShardEvent::Application).or_else(|| self.outlet.poll_event())
    }

    /// The shard's vitals under the snapshot with that `serial`, if they are due. A change in
    /// `forwarded` does not make them due.
    pub fn poll_vitals(
        &mut self,
        now: Time,
        serial: u64,
        is_cut: bool,
        forwarded: u64,
    ) -> Option<Vitals> {
        let sickness = (self.application.attachment.is_stuck().then_some(Sickness::HandlerStuck))
            .or(self.outlet.is_sick(now).then_some(Sickness::ServerRefuses))
            .or(is_cut.then_some(Sickness::DataPortCut));
        let (told, finishing) = (&self.vitals, self.calls.unserved_keys());
        let (spent_epoch, stalled_keys) = (self.application.spent_epoch(), self.stalls.keys(now));
        let is_answering = self.stalls.is_answering(now);
        let has_state_to_give = self.custody.has_state_to_give();
        if !std::mem::take(&mut self.owes_vitals)
            && told.is_movable == self.is_movable
            && (told.is_answering, told.has_state_to_give) == (is_answering, has_state_to_give)
            && (told.serial, told.spent_epoch, told.stalled_keys, told.sickness, &told.finishing)
                == (serial, spent_epoch, stalled_keys, sickness, finishing)
        {
            return None;
        }
        let finishing = finishing.clone();
        self.vitals = Vitals {
            serial,
            finishing,
            spent_epoch,
            stalled_keys,
            is_answering,
            has_state_to_give,
            forwarded,
            sickness,
            is_movable: self.is_movable,
            load: None,
        };
        Some(Vitals { load: self.meter.load(), ..self.vitals.clone() })
    }

    /// The calls that have no answer yet.
    pub fn occupancy(&self) -> Occupancy {
        self.calls.occupancy()
    }
}

#[inline]
fn is_congested(scene: &mut ShardScene, from: &ReturnAddress) -> bool {
    from.ticket().is_some_and(|ticket| scene.flows.is_congested(ticket))
}

/// Tells the sender of a broadcast where this node's keys end. Each shard has a handler of its own,
/// but one application may serve them all, so that gets it once.
#[cold]
fn takes_broadcast(scene: &mut ShardScene, message: Message) -> bool {
    scene.send_routes(message.from, message.id, 1);
    scene.config.handling == Handling::InProcess || scene.config.index == 0
}

/// Ends a call with its reply, or with `None` if it failed.
#[inline(always)]
fn finish(
    scene: &mut ShardScene,
    to: &ReturnAddress,
    request: Option<Request>,
    (epoch, until): Lease,
    reply: Option<&[u8]>,
) {
    match (request, reply) {
        (_, None) => scene.fail(to, request, (DropReason::HandlerFailed, Failure::HandlerFailed)),
        (None, _) => {}
        (Some(request), Some(reply)) if scene.now < until => {
            scene.reply(to, request, epoch, reply);
        }
        _ => scene.fail(to, request, (DropReason::LeaseEnded, Failure::LeaseEnded)),
    }
}
