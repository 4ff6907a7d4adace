//! Where some messages came from, and what they have been through on the way.

use std::time::Duration;

use crate::{
    Session, Time,
    limits::shard::{DIRECT_HOPS_MAX, REST_PER_HOP},
    wire::frame::{Caller, Context, Trail},
};

/// Which way a frame leaves, which decides the context written before it.
#[derive(Clone, Copy)]
pub(super) enum Leg {
    /// To the next node, after this many direct hops in a row.
    Onward(u8),
    /// To another shard of this node.
    Across,
    /// Towards the entry node.
    Back,
}

#[derive(Clone, Copy)]
pub(super) struct ReturnAddress {
    context: Context,
    /// When the message first queued in this shard, if it comes out of a queue.
    queued_at: Option<Time>,
    /// All the time that the message has queued, in the trail's unit.
    waited: u8,
    /// Addresses with one serial have the same outgoing contexts, and this is quicker to compare.
    serial: u64,
}

impl ReturnAddress {
    /// Each later address must be a copy of this one after [`ReturnAddress::advance`].
    pub fn first(context: Context) -> ReturnAddress {
        ReturnAddress { context, queued_at: None, waited: context.trail.waited, serial: 1 }
    }

    /// Becomes that of a message that has just arrived, or has `queued` here from then until now.
    #[inline]
    pub fn advance(&mut self, context: Context, queued: Option<(Time, Time)>) {
        let trail = context.trail;
        let waited = queued.map_or(trail.waited, |(since, now)| trail.waited_after(now - since));
        if self.context != context || self.waited != waited {
            (self.context, self.waited, self.serial) = (context, waited, self.serial + 1);
        }
        self.queued_at = queued.map(|(since, _)| since);
    }

    #[inline]
    pub fn context(&self) -> &Context {
        &self.context
    }

    #[inline]
    pub fn hops(&self) -> u8 {
        self.context.trail.hops
    }

    /// The flow that the messages came in, if they did.
    #[inline]
    pub fn ticket(&self) -> Option<u64> {
        if let Caller::Flow(ticket) = self.context.caller { Some(ticket) } else { None }
    }

    #[inline]
    pub fn queued_at(&self) -> Option<Time> {
        self.queued_at
    }

    /// Equal stamps mean equal outgoing contexts. Never zero.
    #[inline]
    pub fn stamp(&self, leg: Leg) -> u64 {
        let leg = match leg {
            Leg::Onward(direct) => direct,
            Leg::Across => DIRECT_HOPS_MAX + 1,
            Leg::Back => DIRECT_HOPS_MAX + 2,
        };
        self.serial << 8 | u64::from(leg)
    }

    pub fn outgoing(&self, leg: Leg, me: Session) -> Context {
        let (trail, waited) = (self.context.trail, self.waited);
        let hops = trail.hops.saturating_add(1);
        let trail = match leg {
            Leg::Onward(direct) => Trail { hops, direct, waited, previous: me.0 as u32 },
            Leg::Across => Trail { waited, ..trail },
            Leg::Back => Trail { hops, ..Trail::default() },
        };
        Context { trail, ..self.context }
    }

    /// Whether the last hop came from `session`.
    #[inline]
    pub fn came_from(&self, session: Session) -> bool {
        self.context.trail.previous == session.0 as u32 && self.hops() > 0
    }

    /// Whether the message has spent a millisecond or more in a queue, here or elsewhere.
    #[inline]
    pub fn has_waited(&self) -> bool {
        self.waited > 0
    }

    /// When the message will have waited for `most` in all.
    pub fn expiry(&self, now: Time, most: Duration) -> Time {
        self.queued_at.unwrap_or(now) + most.saturating_sub(self.context.trail.wait_time())
    }

    /// When a message that M4 has stopped may start afresh.
    pub fn rested(&self, now: Time) -> Time {
        self.queued_at.unwrap_or(now) + REST_PER_HOP * self.hops().into()
    }
}
