//! Speaks with the application that handles a shard's messages over the client port.
//!
//! Deliveries come in *rounds*. A round ends when keys with calls move or the application changes:
//! the application then hands back what it has not started, and newer messages for a key wait
//! until the key's calls of that round have ended.

use super::{
    Handling, Host, Shard, Token,
    attachment::{Arrival, Beat, Vacancy},
    message::{Leg, Message},
    outbox::Destination,
    territory::Lease,
    waiting::Wait,
};
use crate::{
    DropReason, Epoch, Id,
    limits::shard::{DELIVERY_OVERHEAD_BYTES, PAYLOAD_BYTES_MAX, PERMIT_TIME_MAX},
    wire::{
        client::{Command, Failure, Notice, Ranges},
        frame::{Caller, Frame, Pieces},
    },
};

/// Far more ranges than a node serves, and few enough for one frame.
const RANGES_MAX: usize = PAYLOAD_BYTES_MAX / Ranges::ENTRY_BYTES;

impl Shard {
    fn client(&self) -> Option<Destination> {
        match self.run.context.caller {
            Caller::Client(remote, seal) => Some(Destination::Client(remote, seal)),
            Caller::Local | Caller::Gateway(..) => None,
        }
    }

    pub(super) fn expire_application(&mut self) {
        if self.application.poll_displaced_dead(self.now) {
            self.unanswered.abandon_displaced(self.now);
        }
        if self.application.poll_given_up(self.now) {
            self.waiting.release(Wait::Owner);
        }
        if self.application.has_fallen_silent(self.now) {
            self.end_round();
            self.application.detach();
        }
    }

    /// The client of the current run has sent a frame that only an application would.
    pub(super) fn hear_application(&mut self) {
        if let Some(from) = self.client() {
            self.application.hear(self.now, from);
        }
    }

    /// Takes an attach or a heartbeat from the client of the current run.
    pub(super) fn attach(&mut self, host: &mut impl Host, beat: Beat, take_over: bool) {
        let Some(at) = self.client() else { return };
        self.hear_application();
        let has_rival = self.application.attached().is_some_and(|current| current.at != at);
        if (has_rival && !take_over) || self.config.handling != Handling::Attached {
            return self.notify(host, Notice::Refused(Failure::HandlerTaken));
        }
        if has_rival {
            self.end_round();
        }
        let arrival = self.application.attach(self.now, at, beat, self.territory.top_epoch());
        if arrival == Arrival::Takeover {
            self.unanswered.change_application();
            self.stalls.clear();
        }
        if arrival != Arrival::Renewal {
            self.waiting.release_held();
        }
        self.send_ranges();
        self.send_permit();
    }

    /// Takes a detach from the client of the current run. It is refused from then on, which also
    /// tells it that no more deliveries follow.
    pub(super) fn detach(&mut self, host: &mut impl Host) {
        self.hear_application();
        if self.client().is_some_and(|at| self.application.is_attached(at)) {
            self.end_round();
            self.application.detach();
        }
        self.notify(host, Notice::Refused(Failure::NoHandler));
    }

    /// Recalls the calls that the application has not started.
    pub(super) fn end_round(&mut self) {
        let Some(attached) = self.application.attached() else { return };
        if attached.clock_at(self.now).is_some() {
            self.tell(Notice::Permit { round: self.application.round(), until: 0 });
        }
        self.application.begin_round();
        self.unanswered.end_round();
        // What is handed back is older than these, so they must wait where it can get ahead.
        self.waiting.release(Wait::Handler);
    }

    /// Tells a timed application for how long it may start the calls of this round.
    pub(super) fn send_permit(&mut self) {
        let ends = self.snapshot.served.iter().map(|served| served.until);
        let Some(end) = ends.min().filter(|&end| self.now < end) else { return };
        let end = end.min(self.now + PERMIT_TIME_MAX);
        // A permit cannot be shortened, and newly gained keys may have the shorter lease.
        if end < self.application.permitted_until() {
            self.end_round();
        }
        self.application.permit(end);
        if let Some(until) = self.application.attached().and_then(|to| to.clock_at(end)) {
            self.tell(Notice::Permit { round: self.application.round(), until });
        }
    }

    pub(super) fn send_ranges(&mut self) {
        if self.application.attached().is_none() {
            return;
        }
        let served = self.snapshot.served.iter();
        let served = served.filter(|s| self.now < s.until && self.application.admits(s.epoch));
        let entries = served.map(|served| Ranges::entry(served.range, served.epoch));
        let entries = &entries.take(RANGES_MAX).collect::<Vec<_>>();
        let (session, serial) = (self.snapshot.me.session, self.snapshot.serial);
        self.tell(Notice::Ranges(Ranges { session, serial, entries }));
    }

    fn tell(&mut self, notice: Notice<'_>) {
        let sent = self.send_to_application(notice);
        self.count_error(sent);
    }

    fn send_to_application(&mut self, notice: Notice<'_>) -> Result<(), DropReason> {
        let at = self.application.attached().ok_or(DropReason::NoHandler)?.at;
        self.notice.clear();
        notice.encode(&mut self.notice);
        let (slot, frame) = (self.outbox.slot(at), Pieces::of_encoded(&self.notice));
        self.outbox.push_frame(slot, &self.run, Leg::Back, frame)
    }

    /// Whether no application may have a message for `key` under `epoch` yet.
    #[inline]
    pub(super) fn awaits_application(&self, key: Id, epoch: Epoch) -> bool {
        self.application.attached().is_none()
            || !self.application.admits(epoch)
            || self.unanswered.is_finishing(key)
    }

    #[cold]
    pub(super) fn wait_for_application(&mut self, host: &mut impl Host, message: Message<'_>) {
        match self.application.vacancy(self.now) {
            Vacancy::Wait => self.wait(host, message, Wait::Owner),
            Vacancy::Refuse => self.refuse(host, message, DropReason::NoHandler),
        }
    }

    #[inline(never)]
    pub(super) fn deliver_to_application(
        &mut self,
        host: &mut impl Host,
        message: Message<'_>,
        lease: Lease,
    ) {
        let (key, payload, epoch) = (message.key(), message.payload(), lease.0);
        let expiry = self.run.expiry(self.now);
        let start_by = self.application.attached().and_then(|to| to.clock_at(expiry));
        let token = self.unanswered.token(self.application.draw_secret());
        let (is_request, round) = (message.is_request(), self.application.round());
        let delivery = match start_by {
            None => Notice::Deliver { token: token.0, epoch, key, payload, is_request },
            Some(start_by) => {
                let token = token.0;
                Notice::TimedDeliver { token, epoch, round, start_by, key, payload, is_request }
            }
        };
        if let Err(reason) = self.send_to_application(delivery) {
            return self.refuse(host, message, reason);
        }
        self.count_handled(1);
        let cost = key.len() + payload.len() + DELIVERY_OVERHEAD_BYTES;
        self.await_answer(message, lease, token, cost);
    }

    /// Takes back a delivery that the application has not started. It ends the current run.
    pub(super) fn take_back(
        &mut self,
        host: &mut impl Host,
        token: Token,
        key: &[u8],
        payload: &[u8],
    ) {
        let is_whole = self.unanswered.key_of(token) == Some(Id::of_key(key))
            && payload.len() <= PAYLOAD_BYTES_MAX;
        let Some(ended) = is_whole.then(|| self.unanswered.remove(token)).flatten() else {
            return self.count_drops(DropReason::StaleAnswer, 1);
        };
        let call = &ended.call;
        let command = match call.request {
            Some(request) => {
                Command::Request { id: request.id, key, payload, named: request.named }
            }
            None => Command::Send { key, payload },
        };
        let mut frame = std::mem::take(&mut self.reply);
        frame.clear();
        command.encode(&mut frame).expect("its sizes are within the limits");
        let message = Frame::split(&frame).and_then(|(frame, _)| Message::decode(frame).ok());
        let message = message.expect("it was just encoded");
        self.counters.handed_back += 1;
        self.run.resume(call.context, call.arrived, self.now);
        if ended.was_finishing {
            self.wait(host, message, Wait::Returned);
        } else {
            // In its own round it can only have waited too long.
            self.stalls.note_unanswered(self.now, call.key);
            self.refuse(host, message, DropReason::Overloaded);
        }
        self.reply = frame;
        self.release_key(&ended);
    }
}
