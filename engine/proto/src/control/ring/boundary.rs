//! R6: where this node's range meets its neighbours'.

use super::{Body, Gap, Message, Ring, Side, Stamps, send::Topic};
use crate::{Id, Peer, Range, Session, Time};

/// One of a node's two boundaries.
#[derive(Clone, Copy, Debug, Default)]
pub struct Edge {
    /// The node on the other side.
    pub partner: Option<Peer>,
    /// Rises whenever the pair moves the boundary. A new pair starts at zero.
    pub stamp: u64,
}

impl Ring {
    /// The stretch between this node and the adjacent one on `side`.
    pub(super) fn gap(&self, side: Side) -> Option<Gap> {
        self.leaves.adjacent(side).map(|leaf| Gap::on(side, self.me.id, leaf.peer().id))
    }

    pub(super) fn stamps_for(&self, session: Session) -> Stamps {
        self.edges
            .map(|edge| edge.partner.filter(|peer| peer.session == session).map(|_| edge.stamp))
    }

    /// Whether `session` is adjacent on every side on which it takes this node to be.
    pub(super) fn is_paired(&self, session: Session, stamps: Stamps) -> bool {
        Side::BOTH.into_iter().all(|side| {
            stamps[side.opposite() as usize].is_none() || self.leaves.is_adjacent_on(side, session)
        })
    }

    /// Changes the intent, and has the leaf set told, whose routes depend on it.
    pub(super) fn set_intent(&mut self, now: Time, intent: Range) {
        if self.intent != Some(intent) {
            self.intent = Some(intent);
            self.changes += 1;
            self.abandon_unsent_handover();
            for leaf in self.leaves.all_mut() {
                leaf.ask_afresh(now);
            }
        }
    }

    pub(super) fn move_edge(&mut self, now: Time, side: Side, point: Id) {
        if let Some(intent) = self.intent {
            self.set_intent(now, side.with_edge(intent, point));
        }
    }

    /// Pairs up with whoever is adjacent now, and keeps the intent short of their IDs.
    pub(super) fn pair_with_adjacent(&mut self, now: Time) {
        let Some(intent) = self.intent else { return };
        let is_paired = |side: Side| {
            self.leaves.adjacent(side).map(|leaf| &leaf.member.peer)
                == self.edges[side as usize].partner.as_ref()
        };
        if is_paired(Side::Before) && is_paired(Side::After) {
            return;
        }
        let adjacent = Side::BOTH.map(|side| self.leaves.adjacent(side).map(|leaf| leaf.peer()));
        self.abandon_unsent_handover();
        if adjacent[0].is_none() {
            self.set_intent(now, Range::WHOLE);
        }
        for side in Side::BOTH {
            let (partner, former) = (adjacent[side as usize], self.edges[side as usize].partner);
            if partner == former {
                continue;
            }
            self.edges[side as usize] = Edge { partner, stamp: 0 };
            let Some(leaf) = partner.and_then(|peer| self.leaves.get_mut(peer.session)) else {
                continue;
            };
            // Its TTL runs from the first request that it left unanswered.
            leaf.granted = leaf.granted.max(leaf.asked.unwrap_or(now));
            leaf.ask_afresh(now);
            let (partner, their_range) = (leaf.peer(), leaf.member.range);
            let gap = Gap::on(side, self.me.id, partner.id);
            if intent.is_whole() || !gap.allows(side.edge(intent)) {
                let theirs = side.opposite().edge(their_range);
                let fits = !their_range.is_whole() && gap.allows(theirs);
                self.move_edge(now, side, if fits { theirs } else { gap.middle() });
            }
            if let Some(former) = former.filter(|former| self.leaves.get(former.session).is_some())
            {
                self.request(now, former, Topic::Terminate, Body::Terminate { between: partner });
            }
        }
    }

    /// Settles each boundary shared with the sender. Returns whether it took the sender's word.
    pub(super) fn agree(&mut self, now: Time, message: &Message, stamps: Stamps) -> bool {
        let mut adopted = false;
        for side in Side::BOTH {
            let (Some(intent), Some(range), Some(stamp)) =
                (self.intent, message.range, stamps[side.opposite() as usize])
            else {
                continue;
            };
            if self.is_draining_handover()
                || !self.leaves.is_adjacent_on(side, message.from.session)
            {
                continue;
            }
            let gap = Gap::on(side, self.me.id, message.from.id);
            let (mine, theirs) = (side.edge(intent), side.opposite().edge(range));
            let edge = &mut self.edges[side as usize];
            if stamp > edge.stamp && gap.allows(theirs) {
                edge.stamp = stamp;
                adopted = true;
                self.move_edge(now, side, theirs);
            } else if stamp >= edge.stamp && mine != theirs {
                edge.stamp = stamp.saturating_add(1);
                let point = match side {
                    Side::Before => gap.meet(theirs, mine),
                    Side::After => gap.meet(mine, theirs),
                };
                self.move_edge(now, side, point);
                if let Some(leaf) = self.leaves.get_mut(message.from.session) {
                    leaf.ask_afresh(now);
                }
            }
        }
        adopted
    }

    /// The keys between this node's range and an adjacent one's that neither has yet taken.
    pub(super) fn unsettled(&self, side: Side) -> Option<Range> {
        let (gap, mine) = (self.gap(side)?, side.edge(self.intent?));
        let theirs = side.opposite().edge(self.leaves.adjacent(side)?.member.range);
        let reach = |point| side.distance(self.me.id, point);
        (gap.allows(theirs) && reach(theirs) > reach(mine))
            .then(|| side.with_edge(Range::new(mine, mine), theirs))
    }
}
