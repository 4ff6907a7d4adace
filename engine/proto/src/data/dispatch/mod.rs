//! Gives messages to whoever handles them, and checks the lease again before a reply leaves (N6).

mod application;
mod attachment;
mod outlet;
mod slowness;
mod stalls;
mod unanswered;

use self::{
    application::Application,
    attachment::Beat,
    outlet::Outlet,
    slowness::Slowness,
    stalls::Stalls,
    unanswered::{Call, Ended, Unanswered},
};
use super::{
    Delivery, Handling, Outcome, ShardConfig, ShardEvent, Token,
    message::{Lease, Message, Request},
    queue::Lanes,
    range_changes,
    return_address::ReturnAddress,
    scene::{Setback, ShardScene},
    waiting::Wait,
};
use crate::{
    DropReason, Epoch, Id, Occupancy, Range, Sickness, Time, Vitals,
    limits::shard::{DELIVERY_OVERHEAD_BYTES, PAYLOAD_BYTES_MAX},
    snapshot::Snapshot,
    wire::{
        client::{Command, Failure},
        frame::Frame,
    },
};

pub(super) struct Dispatch {
    pub outlet: Outlet,
    pub slowness: Slowness,
    application: Application,
    calls: Unanswered,
    calls_made: u64,
    stalls: Stalls,
    /// The served ranges, as last reported.
    ranges: Vec<(Range, Epoch)>,
    /// What the control plane was last told.
    vitals: Vitals,
    /// A call has held the shard up, so the control plane must hear from it, news or not.
    owes_vitals: bool,
    /// For a reply, or a message that is handed back.
    buffer: Vec<u8>,
}

impl Dispatch {
    pub fn new(config: &ShardConfig, snapshot: &Snapshot) -> Dispatch {
        Dispatch {
            outlet: Outlet::new(config, &snapshot.me),
            slowness: Slowness::default(),
            application: Application::new(config, snapshot),
            calls: Unanswered::new(config.index, config.unanswered),
            calls_made: 0,
            stalls: Stalls::default(),
            ranges: Vec::new(),
            vitals: Vitals::default(),
            owes_vitals: false,
            buffer: Vec::new(),
        }
    }

    /// Carries the leases of a new snapshot over to what is under way.
    pub fn follow(&mut self, scene: &mut ShardScene) {
        self.outlet.follow(scene.snapshot);
        self.application.follow(scene.now, scene.snapshot);
        if self.calls.follow(scene.now, scene.snapshot) {
            self.application.end_round(scene, &mut self.calls);
        }
        if scene.snapshot.held.is_empty() {
            // Only new calls can show whether the handler works again.
            self.stalls.clear();
        }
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
            return self.outlet.send(scene, message, lease.1, is_next);
        } else if handling == Handling::Attached {
            self.application.admit(scene.now, &self.calls, key, lease.0)?;
        }
        match handling {
            // An echo has no effect but its reply, so one reading serves before and after.
            Handling::Echo => {
                finish(scene, message.from, message.request(), lease, Some(message.payload()))
            }
            _ if !is_next
                && (scene.waiting[Wait::Handler].has(key)
                    || self.slowness.must_queue(key)
                    || !self.open_lanes().has(key)) =>
            {
                return Err(Setback::Wait(Wait::Handler));
            }
            Handling::InProcess => self.call_handler(scene, message, lease),
            Handling::Attached => {
                let token = self.application.deliver(scene, &self.calls, (message, lease.0))?;
                let cost = message.key().len() + message.payload().len() + DELIVERY_OVERHEAD_BYTES;
                self.await_answer(scene.now, message, lease, (token, cost));
            }
        }
        scene.count_handled(message.from, 1);
        Ok(())
    }

    /// The lanes for which the handler has room.
    #[inline]
    pub fn open_lanes(&self) -> Lanes {
        self.calls.open_lanes(self.application.attachment.window())
    }

    #[inline]
    fn call_handler(&mut self, scene: &mut ShardScene, message: Message, lease: Lease) {
        self.calls_made += 1;
        let (request, token) = (message.request(), self.calls.token(self.calls_made));
        let (key, payload, epoch) = (message.key(), message.payload(), lease.0);
        self.buffer.clear();
        let delivery = Delivery { key, payload, epoch, is_request: request.is_some(), token };
        let outcome = scene.host.handle(delivery, &mut self.buffer);

        // This reading also decides whether the next message may be handled.
        let before = std::mem::replace(&mut scene.now, scene.host.now());
        self.slowness.note_call(message.id, scene.now - before);
        if outcome == Outcome::Later {
            return self.await_answer(scene.now, message, lease, (token, 0));
        }
        self.stalls.note_answer(scene.now);
        finish(
            scene,
            message.from,
            request,
            lease,
            (outcome == Outcome::Done).then_some(&self.buffer),
        );
    }

    fn await_answer(&mut self, now: Time, message: Message, lease: Lease, taken: (Token, usize)) {
        let ((epoch, until), (token, cost)) = (lease, taken);
        let (context, request) = (*message.from.context(), message.request());
        let arrived = message.from.queued_at().unwrap_or(now);
        let call = Call { context, request, key: message.id, epoch, until, arrived, cost };
        self.stalls.note_delivery(now);
        self.calls.insert(now, token, call);
    }

    /// A client has sent a frame that only an application would.
    pub fn hear_application(&mut self, now: Time, from: &ReturnAddress) {
        self.application.hear(now, from);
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
            Command::Detach => return self.application.detach(scene, &mut self.calls, from),
            Command::Answer { token, payload } => {
                return self.take_answer(scene, Token(token), payload);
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
    }

    /// Takes a late answer: a reply, or `None` if the call failed.
    pub fn take_answer(&mut self, scene: &mut ShardScene, token: Token, reply: Option<&[u8]>) {
        self.stalls.note_answer(scene.now);
        let Some(ended) = self.calls.remove(token) else {
            return scene.counters.drops.add(DropReason::StaleAnswer, 1);
        };
        let Call { context, request, epoch, until, .. } = ended.call;
        let to = scene.egress.address(context, None);
        finish(scene, &to, request, (epoch, until), reply);
        self.release_key(scene, &ended);
    }

    /// Takes back a delivery that the application has not started.
    fn take_back(&mut self, scene: &mut ShardScene, token: Token, key: &[u8], payload: &[u8]) {
        let is_whole =
            self.calls.key_of(token) == Some(Id::of_key(key)) && payload.len() <= PAYLOAD_BYTES_MAX;
        let Some(ended) = is_whole.then(|| self.calls.remove(token)).flatten() else {
            return scene.counters.drops.add(DropReason::StaleAnswer, 1);
        };
        let command = match ended.call.request {
            Some(Request { id, named }) => Command::Request { id, key, payload, named },
            None => Command::Send { key, payload },
        };
        self.buffer.clear();
        command.encode(&mut self.buffer).expect("its sizes are within the limits");
        let from = scene.egress.address(ended.call.context, Some((ended.call.arrived, scene.now)));
        let message = Frame::split(&self.buffer).and_then(|it| Message::decode(&from, it.0).ok());
        let message = message.expect("it was just encoded");
        scene.counters.handed_back += 1;
        if ended.was_finishing {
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
            let mut lane = Lanes::default();
            lane.set(ended.call.key, true);
            scene.waiting.release_lanes(Wait::Owner, lane);
            scene.waiting.release_lanes(Wait::Returned, lane);
        }
    }

    /// Does what time has made due.
    pub fn tend(&mut self, scene: &mut ShardScene) {
        self.outlet.tend(scene);
        self.application.expire(scene, &mut self.calls);
        self.expire_calls(scene, scene.now);
    }

    /// Fails the calls that have no answer `by` then.
    pub fn expire_calls(&mut self, scene: &mut ShardScene, by: Time) {
        while let Some(ended) = self.calls.pop_expired(by) {
            let Call { context, request, key, .. } = ended.call;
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
        self.calls.due().min(self.application.attachment.due())
    }

    pub fn end_turn(&mut self) {
        self.owes_vitals |= self.slowness.was_blocked();
        self.slowness.end_turn();
    }

    pub fn poll_event(&mut self) -> Option<ShardEvent> {
        let change = self.application.attachment.poll_change();
        change.map(ShardEvent::Application).or_else(|| self.outlet.poll_event())
    }

    /// The shard's vitals under the snapshot with that `serial`, if they are due.
    pub fn poll_vitals(&mut self, now: Time, serial: u64, is_cut: bool) -> Option<Vitals> {
        let sickness = (self.application.attachment.is_stuck().then_some(Sickness::HandlerStuck))
            .or(self.outlet.is_sick(now).then_some(Sickness::ServerRefuses))
            .or(is_cut.then_some(Sickness::DataPortCut));
        let (told, finishing) = (&self.vitals, self.calls.unserved_keys());
        let (spent_epoch, stalled_keys) = (self.application.spent_epoch(), self.stalls.keys(now));
        let is_answering = self.stalls.is_answering(now);
        if !std::mem::take(&mut self.owes_vitals)
            && told.is_answering == is_answering
            && (told.serial, told.spent_epoch, told.stalled_keys, told.sickness, &told.finishing)
                == (serial, spent_epoch, stalled_keys, sickness, finishing)
        {
            return None;
        }
        let finishing = finishing.clone();
        self.vitals =
            Vitals { serial, finishing, spent_epoch, stalled_keys, is_answering, sickness };
        Some(self.vitals.clone())
    }

    /// The calls that have no answer yet.
    pub fn occupancy(&self) -> Occupancy {
        self.calls.occupancy()
    }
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
