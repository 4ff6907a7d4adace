//! R2 and M1: the messages that start a hand-over to one node, carry it, and end it.

use super::{Boundaries, Desk, Gap, Handover, Move, Neighbours, Side, Taker, Topic, message::*};
use crate::{Id, Member, Range, limits::ring::HEARTBEAT};

/// Whether a member can start no hand-over now.
pub fn is_busy(desk: &Desk, handover: &Handover) -> bool {
    handover.taker().is_some() || desk.absence().is_some()
}

/// The intent without all that lies beyond `point` on `side`, if an adjacent node can take that.
fn short_of(desk: &Desk, side: Side, point: Id) -> Option<Range> {
    let (intent, reach) = (desk.intent?, |point| side.distance(desk.id(), point));
    (desk.leaves.gap(side)?.allows(point) && reach(point) < reach(side.edge(intent)))
        .then(|| side.with_edge(intent, point))
}

/// Starts to give the adjacent node on `side` the keys beyond `point`. Returns whether there are any.
pub fn begin_shift(desk: &Desk, handover: &mut Handover, side: Side, point: Id) -> bool {
    let keep = short_of(desk, side, point);
    if let (Some(intent), Some(leaf), Some(_)) = (desk.intent, desk.leaves.adjacent(side), keep) {
        handover.begin(intent, keep, Taker::Neighbour(leaf.peer()));
    }
    keep.is_some()
}

/// The owner of a joiner's ID starts to give it the keys around that.
pub fn admit(desk: &mut Desk, handover: &mut Handover, message: &RingMessage) {
    let &RingBody::TokenRequest { clearance, wish } = &message.body else { return };
    let (me, joiner, Some(intent)) = (desk.id(), message.from, desk.intent) else { return };
    let is_known = handover.taker() == Some(joiner) || desk.leaves.get(joiner.session).is_some();
    if is_known || message.range.is_some() {
        return;
    }
    let ids = || desk.leaves.iter().map(|leaf| leaf.peer().id);
    if joiner.id == me && desk.absence().is_none() {
        return desk.refuse(message, RingRefusal::DuplicateId);
    } else if !intent.contains(joiner.id) || ids().any(|id| id == joiner.id) {
        return desk.refuse(message, RingRefusal::WrongOwner);
    } else if is_busy(desk, handover) {
        return desk.refuse(message, RingRefusal::Busy);
    } else if ids().chain([me]).any(|id| id.distance(joiner.id) < clearance) {
        return desk.refuse(message, RingRefusal::GapTaken);
    }
    let (mut keep, is_after) = (intent, Range::new(me, intent.end).contains(joiner.id));
    for side in Side::BOTH {
        if intent.is_whole() || is_after == (side == Side::After) {
            keep = side.with_edge(keep, Gap::on(side, me, joiner.id).prefer(side.opposite(), wish));
        }
    }
    handover.begin(intent, Some(keep), Taker::Joiner(joiner, message.name.clone()));
}

/// The joiner's other neighbour gives its part, which may be nothing.
pub fn welcome(desk: &mut Desk, handover: &mut Handover, message: &RingMessage) {
    let (joiner, &RingBody::Introduce { expects }) = (message.from, &message.body) else { return };
    let Some((range, intent)) = message.range.zip(desk.intent) else { return };
    for side in Side::BOTH {
        let point = side.opposite().edge(expects);
        if desk.leaves.is_adjacent_on(side, joiner.session)
            && point != side.opposite().edge(range)
            && handover.taker() != Some(joiner)
            && let keep @ Some(_) = short_of(desk, side, point)
        {
            if is_busy(desk, handover) {
                return desk.refuse(message, RingRefusal::Busy);
            }
            handover.begin(intent, keep, Taker::Neighbour(joiner));
        }
    }
    desk.answer(message, RingBody::IntroduceAck);
}

/// Gives up the keys that have drained, and tells their taker.
pub fn send(desk: &mut Desk, bounds: &mut Boundaries, neighbours: &mut Neighbours, drained: Move) {
    let Some((taker, number)) = bounds.handover.awaited() else { return };
    let Some((before, keep)) = desk.intent.zip(drained.keep) else { return };
    let (range, mut leaves) = (drained.give, Vec::new());
    bounds.set_intent(desk, keep);
    if let Taker::Joiner(peer, name) = drained.taker {
        leaves = desk.leaves.members();
        neighbours.insert(desk, Member { peer, name, range }, desk.now);
        bounds.pair(desk);
        if let Some(pulse) = desk.leaves.pulse(taker) {
            // The transfer itself asks for the first grant.
            pulse.hear(desk.now, true);
            pulse.rest(desk.now + HEARTBEAT);
        }
    }
    bounds.raise_stamps(before);
    let stamps = bounds.stamps_for(taker);
    let transfer = Transfer { number, to: taker.id, range, stamps, leaves };
    desk.request(taker, Topic::Transfer, RingBody::TokenTransfer(transfer));
}

/// A member takes keys from its neighbour, which may still know it by an earlier ID.
pub fn take(desk: &mut Desk, bounds: &mut Boundaries, message: &RingMessage, given: &Transfer) {
    if bounds.handover.is_cutting() {
        return;
    } else if !desk.leaves.is_paired(message.from.session, given.stamps) {
        return desk.refuse(message, RingRefusal::NotAdjacent);
    }
    bounds.agree(desk, message, given.stamps);
    desk.answer(message, RingBody::TokenAck { number: given.number });
}

/// A joiner that has met its leaves takes its first keys, and tells the leaves what it expects.
pub fn take_first(
    desk: &mut Desk,
    bounds: &mut Boundaries,
    message: &RingMessage,
    given: &Transfer,
) {
    let mut expects = desk.intent.unwrap_or(given.range);
    for side in Side::BOTH {
        if !bounds.take_stamp(side, message.from, given.stamps)
            && let Some(gap) = desk.leaves.gap(side)
        {
            expects = side.with_edge(expects, gap.prefer(side, desk.me.wish));
        }
    }
    desk.answer(message, RingBody::TokenAck { number: given.number });
    for peer in desk.leaves.peers() {
        desk.request(peer, Topic::Introduce, RingBody::Introduce { expects });
    }
    desk.leaves.pulses().for_each(|pulse| pulse.expect_answer(desk.now));
}

/// Lets the queued messages go once the taker has answered. A taker that stays silent keeps
/// the range all the same, until monitoring finds it crashed.
pub fn finish(desk: &mut Desk, handover: &mut Handover) {
    let Some(taker) = handover.awaited().map(|(taker, _)| taker.session) else { return };
    if !desk.post.is_requesting(taker, Topic::Transfer) || !desk.leaves.is_adjacent(taker) {
        desk.post.settle(taker, Topic::Transfer);
        handover.release();
    }
}
