//! Gives messages to the handler, and checks the lease again before each reply leaves (N6).

use std::time::Duration;

use super::{
    Delivery, Handling, Host, Outcome, Shard, Token,
    message::{Leg, Message, Request},
    outbox::Destination,
    territory::Lease,
    unanswered::Call,
    waiting::Wait,
};
use crate::{
    DropReason, Time,
    lease::weaken::weakened,
    limits::shard::{HANDLER_SLICE, HOPS_MAX, PAYLOAD_BYTES_MAX, SLOW_CALL},
    wire::{
        client::Failure,
        frame::{self, Pieces, kind},
    },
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
            return self.leave_ring(host, message, lease);
        }
        match self.config.handling {
            // An echo has no effect but its reply, so one reading serves before and after.
            Handling::Echo => {
                self.count_handled(1);
                if let Some(request) = message.request() {
                    self.reply(host, request, lease.0, message.payload());
                }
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

    #[inline]
    pub(super) fn handler_has_room(&self) -> bool {
        !self.unanswered.is_full() && self.application.has_room(self.unanswered.cost())
    }

    /// Keys whose calls are slow take turns once they have had their slice.
    #[inline]
    fn must_queue(&self, message: Message<'_>) -> bool {
        self.waiting[Wait::Handler].has(message.id)
            || (self.slow_time >= HANDLER_SLICE && self.waiting.slow_lanes.has(message.id))
            || !self.handler_has_room()
    }

    #[inline]
    fn call_handler(&mut self, host: &mut impl Host, message: Message<'_>, lease: Lease) {
        let (request, token) = (message.request(), self.unanswered.next_token());
        let (key, payload, epoch) = (message.key(), message.payload(), lease.0);
        let mut reply = std::mem::take(&mut self.reply);
        reply.clear();
        let delivery = Delivery { key, payload, epoch, is_request: request.is_some(), token };
        let outcome = host.handle(delivery, &mut reply);
        self.count_handled(1);

        // This reading also decides whether the next message may be handled.
        let before = std::mem::replace(&mut self.now, host.now());
        self.note_call_time(message, self.now - before);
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
        let call = Call { context, request, key: message.id, epoch, until, cost };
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
            (Some(request), Some(reply)) if self.now < until || weakened!(NoCheckBeforeReply) => {
                self.reply(host, request, epoch, reply);
            }
            _ => self.fail(host, request, DropReason::LeaseEnded, Failure::LeaseEnded),
        }
    }

    /// Takes a late answer, for this shard or another. It ends the current run.
    pub(super) fn take_answer(&mut self, host: &mut impl Host, token: Token, reply: Option<&[u8]>) {
        if token.shard() != self.config.index && token.shard() < self.snapshot.me.shards {
            // One byte over the limit is enough for that shard to refuse it.
            let body =
                reply.map_or(&[][..], |reply| &reply[..reply.len().min(PAYLOAD_BYTES_MAX + 1)]);
            self.notice.clear();
            let failed = reply.is_none().into();
            frame::put(&mut self.notice, kind::ANSWER, failed, &[&token.0.to_le_bytes(), body]);
            let (slot, frame) = (
                self.outbox.slot(Destination::Shard(token.shard())),
                Pieces::of_encoded(&self.notice),
            );
            let pushed = self.outbox.push_frame(slot, &self.run, Leg::Across, frame);
            return self.count_error(pushed);
        }
        match self.unanswered.remove(token) {
            Some(call) => {
                self.run.begin(call.context);
                self.finish_call(host, call.request, (call.epoch, call.until), reply);
            }
            None => self.count_drops(DropReason::StaleAnswer, 1),
        }
    }

    /// Fails the calls that have no answer by `now`.
    pub(super) fn expire_calls(&mut self, host: &mut impl Host, now: Time) {
        while let Some((call, lease_ended)) = self.unanswered.pop_expired(now) {
            self.run.begin(call.context);
            if lease_ended {
                self.fail(host, call.request, DropReason::LeaseEnded, Failure::LeaseEnded);
            } else {
                self.fail(host, call.request, DropReason::Unanswered, Failure::Unanswered);
            }
        }
    }
}
