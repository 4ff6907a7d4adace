//! R3 and R9: this node's own way out of the ring.

use super::{Desk, Handover, Heirs, RingEvent, Side, Topic, farewell, message::*};
use crate::{Id, Member, Range, Time, Unready, limits::ring::*};

/// R9: a node that cannot get leases gives its range to neighbours that can.
#[derive(Debug, Default)]
pub struct Withdrawal {
    /// Since when this node has been deaf while a neighbour was not.
    outcast_since: Option<Time>,
    other_holder_seen: Option<Time>,
    /// Until then it expected no word from its leaves, so their silence does not count.
    calm_until: Time,
}

impl Withdrawal {
    pub fn note_other_holder(&mut self, now: Time) {
        self.other_holder_seen = Some(now);
    }

    /// When to look again, or else why the node must go.
    pub fn check(&mut self, desk: &Desk, last_granted: Time) -> Result<Time, Unready> {
        let mut adjacent = Side::BOTH.into_iter().filter_map(|side| desk.leaves.adjacent(side));
        let is_outcast = desk.me.standing.is_deaf
            && adjacent.any(|leaf| {
                leaf.has_quorum && leaf.pulse.is_heard(desk.now, desk.leaves.pace().ttl)
            });
        self.outcast_since = is_outcast.then(|| self.outcast_since.unwrap_or(desk.now));
        let pace = desk.leaves.pace();
        self.calm_until = if pace.is_calm { desk.now } else { self.calm_until };
        // A dead neighbour's hold, which also makes it another holder, has ended by then.
        let patience = ISOLATED_WITHDRAW.max(2 * pace.ttl);
        let is_replaced =
            self.other_holder_seen >= Some(last_granted.max(self.calm_until) + patience);
        match self.outcast_since.map_or(Time::NEVER, |since| since + DEAF_WITHDRAW) {
            deadline if desk.now >= deadline => Err(Unready::NoQuorum),
            _ if is_replaced && desk.leaves.is_empty() => Err(Unready::Isolated),
            deadline => Ok(deadline),
        }
    }
}

/// A node that has given up its range. Messages for that wait until the heirs have answered, and
/// then latecomers are forwarded for a while.
#[derive(Debug, Default)]
pub struct Leaver {
    pub heirs: Heirs,
    /// `Time::NEVER` until the heirs have answered, and `None` when all is done.
    lingers_until: Option<Time>,
}

impl Leaver {
    /// Tells the leaf set that this node has given up `range`.
    pub fn new(desk: &mut Desk, range: Range) -> Leaver {
        debug_assert!(desk.intent.is_none());
        desk.post.cancel(|_| true);
        desk.post.emit(RingEvent::Left(desk.absence().filter(|_| !desk.me.quitting)));
        let me = desk.me.with_range(range);
        // The edges of a plan are rounded, and the range may have changed since.
        let nearest_edge =
            |cut: Id| std::cmp::min_by_key(range.start, range.end, |it| it.distance(cut));
        let planned =
            desk.me.cut.map(|cut| if range.contains(cut) { cut } else { nearest_edge(cut) });
        let cut = planned.unwrap_or_else(|| farewell::cut(desk, &me));
        desk.leaves.divide(desk.now, range, cut);
        farewell::spread(desk, &me, cut, &[]);
        let heirs =
            Heirs::new(desk.now, desk.id(), desk.leaves.members().iter().map(Member::route));
        Leaver { heirs, lingers_until: Some(Time::NEVER) }
    }

    /// A node that had no range. One that has routed goes on `until` its callers have their answers.
    pub fn keyless(until: Option<Time>) -> Leaver {
        Leaver { lingers_until: until, ..Leaver::default() }
    }

    pub fn is_done(&self) -> bool {
        self.lingers_until.is_none()
    }

    /// Probes the heirs and takes the next step out. Returns when more is due.
    pub fn advance(&mut self, desk: &mut Desk, handover: &mut Handover) -> Time {
        if self.heirs.expire(desk.now) {
            desk.post.note_change();
        }
        self.heirs
            .poll_round(desk.now)
            .into_iter()
            .for_each(|peer| desk.send(peer, RingBody::Probe));
        let mut adjacent = Side::BOTH.into_iter().filter_map(|side| desk.leaves.adjacent(side));
        let topic = Topic::Leave(desk.me.peer.session);
        if handover.current().is_some() {
            if adjacent.any(|heir| desk.post.is_requesting(heir.peer().session, topic)) {
                return self.heirs.due();
            }
            handover.release();
            self.lingers_until = (!desk.leaves.is_empty()).then_some(desk.now + LINGER);
        }
        // A node that is able again forwards latecomers just as well from inside the ring.
        self.lingers_until
            .take_if(|until| desk.now >= *until || desk.absence() == Some(Unready::Joining));
        self.heirs.due().min(self.lingers_until.unwrap_or(Time::NEVER))
    }

    pub fn handle(&mut self, desk: &mut Desk, message: &RingMessage) {
        let me = desk.me.peer.session;
        desk.leaves.hear(desk.now, me, message);
        let mut has_changed = self.heirs.hear(desk.now, message.from, message.range);
        match &message.body {
            RingBody::Leave(Leave { who, .. }) => {
                has_changed |= self.heirs.hear(desk.now, *who, None);
                desk.post.settle(who.session, Topic::Leave(me));
                desk.answer(message, RingBody::LeaveAck { who: who.session, missed: Vec::new() });
            }
            RingBody::Nak { leaves, .. } => {
                self.heirs.suggest(leaves.iter().copied().take(LEAVES_MAX))
            }
            RingBody::LeaveAck { who, .. } => {
                desk.post.settle(message.from.session, Topic::Leave(*who))
            }
            RingBody::Probe
            | RingBody::Establish { .. }
            | RingBody::Introduce { .. }
            | RingBody::TokenRequest { .. }
            | RingBody::TokenTransfer(_) => {
                let leaves = self.heirs.peers();
                desk.answer(message, RingBody::Nak { reason: RingRefusal::NotMember, leaves });
            }
            _ => {}
        }
        if has_changed {
            desk.post.note_change();
        }
    }
}
