//! Gives messages to the handler, and checks the lease again before each reply leaves (N6).

use std::time::Duration;

use super::{
    Delivery, Handling, Host, Outcome, Shard, Token,
    message::{Message, Request},
    queue::Lanes,
    territory::Lease,
    unanswered::{Call, Ended},
    waiting::Wait,
};
use crate::{
    DropReason, Time,
    limits::shard::{BLOCKING_CALL, HANDLER_SLICE, HOPS_MAX, SLOW_CALL},
    wire::client::Failure,
};

impl Shard {
    /// Handles a message whose lease held at the latest clock reading.
    #[inline(always)]
    pub(super) fn deliver(
        &mut self,
        host: &mut impl Host,
        message: Message<'_>,
        lease: Lease,
        is_next: bool,
    ) {
        if message.is_from_gateway() {
            return self.leave_ring(host, message, lease, is_next);
        }
        match self.config.handling {
            // An echo has no effect but its reply, so one reading serves before and after.
            Handling::Echo => {
                self.count_handled(1);
                if let Some(request) = message.request() {
                    self.reply(host, request, lease.0, message.payload());
                }
            }
            Handling::Attached if self.awaits_application(message.id, lease.0) => {
                self.wait_for_application(host, message);
            }
            _ if !is_next && self.must_queue(message) => self.wait(host, message, Wait::Handler),
            Handling::InProcess => self.call_handler(host, message, lease),
            Handling::Attached => self.deliver_to_application(host, message, lease),
        }
    }

    #[inline]
    pub(super) fn count_handled(&mut self, count: u32) {
        self.counters.hops[usize::from(self.run.context.trail.hops.min(HOPS_MAX))] +=
            u64::from(count);
    }

    /// The lanes for which the handler has room.
    #[inline]
    pub(super) fn open_lanes(&self) -> Lanes {
        self.unanswered.open_lanes(self.application.window())
    }

    /// Keys whose calls are slow take turns once they have had their slice.
    #[inline]
    fn must_queue(&self, message: Message<'_>) -> bool {
        self.waiting[Wait::Handler].has(message.id)
            || (self.slow_time >= HANDLER_SLICE && self.waiting.slow_lanes.has(message.id))
            || self.was_blocked
            || !self.open_lanes().has(message.id)
    }

    #[inline]
    fn call_handler(&mut self, host: &mut impl Host, message: Message<'_>, lease: Lease) {
        self.calls_made += 1;
        let (request, token) = (message.request(), self.unanswered.token(self.calls_made));
        let (key, payload, epoch) = (message.key(), message.payload(), lease.0);
        let mut reply = std::mem::take(&mut self.reply);
        reply.clear();
        let delivery = Delivery { key, payload, epoch, is_request: request.is_some(), token };
        let outcome = host.handle(delivery, &mut reply);
        self.count_handled(1);

        // This reading also decides whether the next message may be handled.
        let before = std::mem::replace(&mut self.now, host.now());
        self.note_call_time(message, self.now - before);
        if outcome != Outcome::Later {
            self.stalls.clear();
        }
        match outcome {
            Outcome::Done => self.finish_call(host, request, lease, Some(&reply)),
            Outcome::Failed => self.finish_call(host, request, lease, None),
            Outcome::Later => self.await_answer(message, lease, token, 0),
        }
        self.reply = reply;
    }

    /// One slow call may be a preemption; only those that follow another count.
    #[inline]
    fn note_call_time(&mut self, message: Message<'_>, time: Duration) {
        let is_slow = time >= SLOW_CALL;
        self.was_blocked |= time >= BLOCKING_CALL;
        if is_slow && self.waiting.slow_lanes.has(message.id) {
            self.slow_time += time;
        }
        self.waiting.slow_lanes.set(message.id, is_slow);
    }

    pub(super) fn await_answer(
        &mut self,
        message: Message<'_>,
        lease: Lease,
        token: Token,
        cost: usize,
    ) {
        let (context, request, (epoch, until)) = (self.run.context, message.request(), lease);
        let arrived = self.run.queued_at.unwrap_or(self.now);
        let call = Call { context, request, key: message.id, epoch, until, arrived, cost };
        self.stalls.note_delivery(self.now);
        self.unanswered.insert(self.now, token, call);
    }

    #[inline]
    fn finish_call(
        &mut self,
        host: &mut impl Host,
        request: Option<Request>,
        (epoch, until): Lease,
        reply: Option<&[u8]>,
    ) {
        match (request, reply) {
            (_, None) => {
                self.fail(host, request, DropReason::HandlerFailed, Failure::HandlerFailed)
            }
            (None, _) => {}
            (Some(request), Some(reply)) if self.now < until => {
                self.reply(host, request, epoch, reply);
            }
            _ => self.fail(host, request, DropReason::LeaseEnded, Failure::LeaseEnded),
        }
    }

    /// Takes a late answer. It ends the current run.
    pub(super) fn take_answer(&mut self, host: &mut impl Host, token: Token, reply: Option<&[u8]>) {
        match self.unanswered.remove(token) {
            Some(ended) => {
                let call = &ended.call;
                self.stalls.clear();
                self.run.begin(call.context);
                self.finish_call(host, call.request, (call.epoch, call.until), reply);
                self.release_key(&ended);
            }
            None => self.count_drops(DropReason::StaleAnswer, 1),
        }
    }

    /// Lets a key's waiting messages go on, if that was the last call that they waited for.
    pub(super) fn release_key(&mut self, ended: &Ended) {
        if ended.was_finishing && !self.unanswered.is_finishing(ended.call.key) {
            let mut lane = Lanes::default();
            lane.set(ended.call.key, true);
            self.waiting.release_lanes(Wait::Owner, lane);
            self.waiting.release_lanes(Wait::Returned, lane);
        }
    }

    /// Fails the calls that have no answer by `now`.
    pub(super) fn expire_calls(&mut self, host: &mut impl Host, now: Time) {
        while let Some(ended) = self.unanswered.pop_expired(now) {
            let call = &ended.call;
            self.run.begin(call.context);
            if ended.lost_its_lease {
                self.fail(host, call.request, DropReason::LeaseEnded, Failure::LeaseEnded);
            } else {
                self.stalls.note_unanswered(self.now, call.key);
                self.fail(host, call.request, DropReason::Unanswered, Failure::Unanswered);
            }
            self.release_key(&ended);
        }
    }
}
