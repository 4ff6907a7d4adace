//! R6: where this node's range meets its neighbours'.

use super::{Desk, Gap, Handover, Leaf, LeafSet, Side, Topic, message::*};
use crate::{Id, Peer, Range};

/// One of a node's two boundaries.
#[derive(Clone, Copy, Debug, Default)]
struct Edge {
    /// The node on the other side.
    partner: Option<Peer>,
    /// Rises whenever the pair moves the boundary. A new pair starts at zero.
    stamp: u64,
}

/// The keys that this node intends to own.
#[derive(Debug, Default)]
pub struct Boundaries {
    intent: Option<Range>,
    edges: [Edge; 2],
    /// It is planned from the intent and the partners, so a change of either abandons it.
    pub handover: Handover,
}

impl Boundaries {
    pub fn intent(&self) -> Option<Range> {
        self.intent
    }

    pub fn stamps_for(&self, peer: Peer) -> Stamps {
        let is_shared = |edge: &Edge| edge.partner.is_some_and(|p| p.session == peer.session);
        self.edges.map(|edge| is_shared(&edge).then_some(edge.stamp))
    }

    /// Enters the ring with `intent`, or leaves it.
    pub fn reset(&mut self, desk: &mut Desk, intent: Option<Range>) {
        debug_assert_ne!(self.intent.is_some(), intent.is_some());
        (self.intent, desk.intent, self.edges) = (intent, intent, Default::default());
        desk.post.note_change();
    }

    /// Changes the intent, and has the leaf set told, whose routes depend on it.
    pub fn set_intent(&mut self, desk: &mut Desk, intent: Range) {
        debug_assert!(self.intent.is_some());
        if self.intent.replace(intent) != Some(intent) {
            desk.intent = self.intent;
            desk.post.note_change();
            self.handover.abandon();
            desk.leaves.pulses().for_each(|pulse| pulse.ask_afresh(desk.now));
        }
    }

    fn move_edge(&mut self, desk: &mut Desk, side: Side, point: Id) {
        if let Some(intent) = self.intent {
            self.set_intent(desk, side.with_edge(intent, point));
        }
    }

    /// Has this node's word count on each boundary that is no longer where it was `before`.
    pub fn raise_stamps(&mut self, before: Range) {
        let has_moved =
            |side: Side| self.intent.is_some_and(|now| side.edge(now) != side.edge(before));
        for (side, edge) in Side::BOTH.into_iter().zip(&mut self.edges) {
            edge.stamp = edge.stamp.saturating_add(u64::from(before.is_whole() || has_moved(side)));
        }
    }

    /// A joiner takes its giver's stamp for the boundary on `side`, if they share that.
    pub fn take_stamp(&mut self, side: Side, giver: Peer, stamps: Stamps) -> bool {
        let edge = &mut self.edges[side as usize];
        let given = stamps[side.opposite() as usize].filter(|_| edge.partner == Some(giver));
        edge.stamp = given.unwrap_or(edge.stamp);
        given.is_some()
    }

    /// The keys between the edge on `side` and `point`, if that lies beyond it and in the gap.
    fn up_to(&self, leaves: &LeafSet, side: Side, point: Id) -> Option<Range> {
        let (gap, mine) = (leaves.gap(side)?, side.edge(self.intent?));
        let id = if side == Side::After { gap.lower } else { gap.upper };
        (gap.allows(point) && side.distance(id, point) > side.distance(id, mine))
            .then(|| side.with_edge(Range::new(mine, mine), point))
    }

    /// Takes the keys of a departed neighbour on `side`, as far as `cut`.
    pub fn inherit(&mut self, desk: &mut Desk, side: Side, cut: Id) {
        if self.up_to(desk.leaves, side, cut).is_some() {
            self.move_edge(desk, side, cut);
        }
    }

    /// The keys whose messages wait here unless they are served: the intent, what is on the move,
    /// and what neither this node nor an adjacent one has yet taken.
    pub fn held(&self, leaves: &LeafSet) -> Vec<Range> {
        let moving = self.handover.current().map(|moving| moving.give);
        let moving = moving.filter(|&give| Some(give) != self.intent);
        let unsettled = Side::BOTH.into_iter().filter_map(|side| {
            self.up_to(leaves, side, side.opposite().edge(leaves.adjacent(side)?.member.range))
        });
        self.intent.into_iter().chain(moving).chain(unsettled).collect()
    }

    /// Pairs up with whoever is adjacent now, and keeps the intent short of their IDs.
    pub fn pair(&mut self, desk: &mut Desk) {
        let adjacent = Side::BOTH.map(|side| desk.leaves.adjacent(side).map(Leaf::peer));
        let formers = self.edges.map(|edge| edge.partner);
        let Some(intent) = self.intent.filter(|_| adjacent != formers) else { return };
        self.handover.abandon();
        if desk.leaves.is_empty() {
            self.set_intent(desk, Range::WHOLE);
        }
        for side in Side::BOTH {
            let (partner, former) = (adjacent[side as usize], formers[side as usize]);
            if partner == former {
                continue;
            }
            // A partner that has only slid to another ID goes on counting.
            let is_same = partner.zip(former).is_some_and(|(new, old)| new.session == old.session);
            let stamp = if is_same { self.edges[side as usize].stamp } else { 0 };
            self.edges[side as usize] = Edge { partner, stamp };
            let Some(leaf) = desk.leaves.adjacent(side) else { continue };
            let (between, theirs) = (leaf.peer(), leaf.member.range);
            desk.leaves.pulse(between).into_iter().for_each(|pulse| pulse.tighten(desk.now));
            let gap = Gap::on(side, desk.id(), between.id);
            if intent.is_whole() || !gap.allows(side.edge(intent)) {
                self.move_edge(desk, side, gap.prefer(side.opposite(), Some(theirs)));
            }
            let is_leaf = |former: &Peer| !is_same && desk.leaves.get(former.session).is_some();
            if let Some(former) = former.filter(is_leaf) {
                desk.request(former, Topic::Terminate, RingBody::Terminate { between });
            }
        }
        debug_assert!(self.intent.is_some_and(|intent| intent.contains(desk.id())));
    }

    /// Settles each boundary shared with the sender.
    pub fn agree(&mut self, desk: &mut Desk, message: &RingMessage, stamps: Stamps) {
        let from = message.from;
        for side in Side::BOTH {
            let stamp = stamps[side.opposite() as usize];
            let Some(((intent, range), stamp)) = self.intent.zip(message.range).zip(stamp) else {
                continue;
            };
            if self.handover.is_cutting() || !desk.leaves.is_adjacent_on(side, from.session) {
                continue;
            }
            let gap = Gap::on(side, desk.id(), from.id);
            let (mine, theirs) = (side.edge(intent), side.opposite().edge(range));
            let edge = &mut self.edges[side as usize];
            if stamp > edge.stamp && gap.allows(theirs) {
                edge.stamp = stamp;
                self.move_edge(desk, side, theirs);
            } else if stamp >= edge.stamp && mine != theirs {
                edge.stamp = stamp.saturating_add(1);
                let (end, start) =
                    if side == Side::After { (mine, theirs) } else { (theirs, mine) };
                self.move_edge(desk, side, gap.meet(end, start));
                desk.leaves.pulse(from).into_iter().for_each(|pulse| pulse.ask_afresh(desk.now));
            }
        }
    }
}
