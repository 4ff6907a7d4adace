//! R2 and M1: giving part of the range to an adjacent node, and taking part of its.

use super::{Body, Gap, Message, Onward, Refusal, Ring, Side, Transfer, leaves::Leaf, send::Topic};
use crate::{Id, Member, Name, Peer, Range, Time, limits::ring::HEARTBEAT};

/// The one hand-over that a node has under way.
#[derive(Debug)]
pub struct Handover {
    pub taker: Peer,
    /// The taker's name, if it is a joiner and so not yet a leaf.
    joiner: Option<Name>,
    /// The intent afterwards.
    pub keep: Range,
    pub give: Range,
    onward: Option<Onward>,
    /// The transfer's number once it is sent. Until then the shards are draining.
    sent: Option<u64>,
}

impl Ring {
    pub(super) fn is_draining_handover(&self) -> bool {
        self.handover.as_ref().is_some_and(|handover| handover.sent.is_none())
    }

    pub(super) fn is_busy(&self) -> bool {
        self.handover.is_some() || self.is_departing()
    }

    /// What a hand-over was planned from has changed, and nobody has been told of it yet.
    pub(super) fn abandon_unsent_handover(&mut self) {
        if self.is_draining_handover() {
            self.handover = None;
            self.changes += 1;
        }
    }

    fn begin_handover(
        &mut self,
        taker: Peer,
        joiner: Option<Name>,
        keep: Range,
        onward: Option<Onward>,
    ) {
        if let Some(give) = self.intent.and_then(|intent| intent.without(keep).next()) {
            self.handover = Some(Handover { taker, joiner, keep, give, onward, sent: None });
            self.changes += 1;
        }
    }

    /// Whether moving the edge on `side` to `point` gives keys away and keeps this node's ID.
    fn is_inward(&self, side: Side, gap: Gap, point: Id) -> bool {
        let reach = |point| side.distance(self.me.id, point);
        gap.allows(point)
            && self.intent.is_some_and(|intent| reach(point) < reach(side.edge(intent)))
    }

    /// Starts giving the adjacent node on `side` all that lies beyond `point`, if anything does.
    pub(super) fn give_beyond(&mut self, side: Side, point: Id, onward: Option<Onward>) {
        let (Some(intent), Some(leaf)) = (self.intent, self.leaves.adjacent(side)) else { return };
        let taker = leaf.peer();
        if self.is_inward(side, Gap::on(side, self.me.id, taker.id), point) {
            self.begin_handover(taker, None, side.with_edge(intent, point), onward);
        }
    }

    pub(super) fn handle_token_request(
        &mut self,
        now: Time,
        message: &Message,
        clearance: Id,
        wish: Option<Range>,
    ) {
        let (joiner, Some(intent)) = (message.from, self.intent) else { return };
        if message.range.is_some()
            || self.handover.as_ref().is_some_and(|handover| handover.taker == joiner)
            || self.leaves.get(joiner.session).is_some()
        {
            return;
        }
        let crowds = |id: Id| id.distance(joiner.id) < clearance;
        let refusal = if joiner.id == self.me.id && !self.is_departing() {
            Some(Refusal::DuplicateId)
        } else if !intent.contains(joiner.id) || self.leaves.with_id(joiner.id).is_some() {
            Some(Refusal::WrongOwner)
        } else if self.is_busy() {
            Some(Refusal::Busy)
        } else if crowds(self.me.id) || self.leaves.all().iter().any(|leaf| crowds(leaf.peer().id))
        {
            Some(Refusal::GapTaken)
        } else {
            None
        };
        if let Some(reason) = refusal {
            return self.refuse(now, message, reason);
        }
        let mut keep = intent;
        for side in Side::BOTH {
            let is_joiners_side =
                Range::new(self.me.id, intent.end).contains(joiner.id) == (side == Side::After);
            if intent.is_whole() || is_joiners_side {
                let gap = Gap::on(side, self.me.id, joiner.id);
                let wished =
                    wish.filter(|wish| !wish.is_whole()).map(|wish| side.opposite().edge(wish));
                keep = side.with_edge(
                    keep,
                    wished.filter(|&point| gap.allows(point)).unwrap_or(gap.middle()),
                );
            }
        }
        self.begin_handover(joiner, Some(message.name.clone()), keep, None);
    }

    /// The joiner's other neighbour gives its part, which may be nothing.
    pub(super) fn handle_introduce(&mut self, now: Time, message: &Message, expects: Range) {
        let (joiner, Some(range)) = (message.from, message.range) else { return };
        for side in Side::BOTH {
            let point = side.opposite().edge(expects);
            let gap = Gap::on(side, self.me.id, joiner.id);
            if self.leaves.is_adjacent_on(side, joiner.session)
                && point != side.opposite().edge(range)
                && self.is_inward(side, gap, point)
            {
                if self.handover.as_ref().is_some_and(|handover| handover.taker == joiner) {
                    break;
                } else if self.is_busy() {
                    return self.refuse(now, message, Refusal::Busy);
                }
                self.give_beyond(side, point, None);
            }
        }
        self.answer(now, message, Body::IntroduceAck);
    }

    /// No handler runs for the keys any more, and their lease is released: send them.
    pub(super) fn send_handover(&mut self, now: Time) {
        let Some(mut handover) = self.handover.take_if(|handover| handover.sent.is_none()) else {
            return;
        };
        let Handover { taker, keep, give, onward, .. } = handover;
        let (before, mut leaves) = (self.intent, Vec::new());
        self.set_intent(now, keep);
        if let Some(name) = handover.joiner.take() {
            leaves = self.leaves.members();
            self.insert_leaf(Leaf::new(now, Member { peer: taker, name, range: give }, now));
            self.pair_with_adjacent(now);
            if let Some(leaf) = self.leaves.get_mut(taker.session) {
                // The transfer itself asks for the first grant.
                (leaf.heard, leaf.heard_directly) = (Some(now), Some(now));
                (leaf.asked, leaf.due) = (None, now + HEARTBEAT);
            }
        }
        for side in Side::BOTH {
            if before
                .is_some_and(|before| before.is_whole() || side.edge(before) != side.edge(keep))
            {
                let edge = &mut self.edges[side as usize];
                edge.stamp = edge.stamp.saturating_add(1);
            }
        }
        let (number, stamps) = (self.seq, self.stamps_for(taker.session));
        let transfer = Transfer { number, to: taker.id, range: give, stamps, leaves, onward };
        self.request(now, taker, Topic::Transfer, Body::TokenTransfer(transfer));
        self.handover = Some(Handover { sent: Some(number), ..handover });
    }

    /// A member takes keys from its neighbour.
    pub(super) fn handle_transfer(
        &mut self,
        now: Time,
        message: &Message,
        transfer: &Transfer,
        is_newest: bool,
    ) {
        if transfer.to != self.me.id || !is_newest || self.is_draining_handover() {
            return;
        }
        if !self.is_paired(message.from.session, transfer.stamps) {
            return self.refuse(now, message, Refusal::NotAdjacent);
        }
        let adopted = self.agree(now, message, transfer.stamps);
        self.answer(now, message, Body::TokenAck { number: transfer.number });
        if let Some(onward) = transfer.onward.filter(|_| adopted) {
            let from_before =
                self.intent.is_some_and(|intent| intent.start == transfer.range.start);
            self.pass_on(
                if from_before { Side::After } else { Side::Before },
                transfer.range,
                onward,
            );
        }
    }

    pub(super) fn handle_token_ack(&mut self, taker: Peer, number: u64) {
        if self
            .handover
            .as_ref()
            .is_some_and(|handover| handover.taker == taker && handover.sent == Some(number))
        {
            self.settle_request(taker.session, Topic::Transfer);
        }
    }

    /// Lets the queued messages go once the taker has answered. A taker that stays silent keeps
    /// the range all the same, until monitoring finds it crashed.
    pub(super) fn finish_handover(&mut self) {
        let Some(Handover { taker, sent: Some(_), .. }) = self.handover else { return };
        if !self.is_requesting(taker.session, Topic::Transfer)
            || !self.leaves.is_adjacent(taker.session)
        {
            self.settle_request(taker.session, Topic::Transfer);
            self.handover = None;
            self.changes += 1;
        }
    }
}
