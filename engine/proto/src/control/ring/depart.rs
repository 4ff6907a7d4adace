//! R3 and R4: another node has left or crashed, and its leaf set must hear of it.

use super::{
    Body, Gap, Leave, Message, Ring, RingEvent, Side, leaves::within, send::Topic,
    spares::Departure,
};
use crate::{
    Id, Member, Peer, Range, Session, Time,
    limits::ring::{BALANCE_AFTER_LEAVE, LEAVES_MAX, LEAVES_PER_SIDE, RELAY_AFTER},
};

/// The members nearest to `id` on `side`, nearest first.
fn nearest(side: Side, id: Id, members: &[Member]) -> Vec<&Member> {
    let mut nearest: Vec<_> = members.iter().filter(|member| member.peer.id != id).collect();
    nearest.sort_by_key(|member| side.distance(id, member.peer.id));
    nearest.truncate(LEAVES_PER_SIDE);
    nearest
}

/// Where the two of `others` that are nearest to `gone` meet once they have split its range.
pub fn cut_between(gone: &Member, others: &[Member]) -> Id {
    let [before, after] = Side::BOTH.map(|side| nearest(side, gone.peer.id, others));
    match (before.first(), after.first()) {
        (Some(before), Some(after)) => Gap { lower: before.peer.id, upper: after.peer.id }
            .meet(gone.range.start, gone.range.end),
        _ => gone.range.start,
    }
}

/// The leaf set of a node that has gone, as far as this node can rebuild it.
struct Surroundings {
    centre: Id,
    sides: [Vec<Member>; 2],
}

impl Surroundings {
    fn members(&self) -> impl Iterator<Item = &Member> {
        let [before, after] = &self.sides;
        before.iter().chain(after.iter().filter(|member| !before.contains(member)))
    }

    /// What `recipient` needs now: the nodes between it and the centre, and those beyond.
    fn table_for(&self, recipient: Peer) -> Vec<Member> {
        let mut table = Vec::new();
        for side in Side::BOTH {
            let own = &self.sides[side as usize];
            let Some(rank) = own.iter().position(|member| member.peer == recipient) else {
                continue;
            };
            let beyond = &self.sides[side.opposite() as usize];
            if beyond.is_empty() {
                continue;
            }
            for member in own[..rank].iter().chain(beyond).take(LEAVES_PER_SIDE) {
                if member.peer != recipient && !table.contains(member) {
                    table.push(member.clone());
                }
            }
        }
        table.sort_by_key(|member| member.peer.id - self.centre);
        table
    }
}

impl Ring {
    /// The leaves, and this node if it is a member.
    fn neighbourhood(&self) -> Vec<Member> {
        let mut members = self.leaves.members();
        members.extend(self.member());
        members
    }

    fn surroundings(&self, centre: Id) -> Surroundings {
        // Beyond the ends of a full leaf set lie unknown nodes, so its far end is no neighbour.
        let is_arc = centre != self.me.id && self.leaves.all().len() + 1 >= LEAVES_MAX;
        let sides = Side::BOTH.map(|side| {
            let mut members = self.neighbourhood();
            members.retain(|Member { peer, .. }| {
                !is_arc || (peer.id - centre < centre - peer.id) == (side == Side::After)
            });
            nearest(side, centre, &members).into_iter().cloned().collect()
        });
        Surroundings { centre, sides }
    }

    /// Tells the neighbours of `gone` that are not in `told`, each with a table of its own, and
    /// returns them.
    pub(super) fn spread_leave(
        &mut self,
        now: Time,
        gone: &Member,
        cut: Id,
        told: &[Session],
    ) -> Vec<Member> {
        let surroundings = self.surroundings(gone.peer.id);
        let is_untold =
            |member: &&Member| member.peer != self.me && !told.contains(&member.peer.session);
        let untold: Vec<_> = surroundings.members().filter(is_untold).cloned().collect();
        let mut told: Vec<_> = told.iter().copied().take(2 * LEAVES_MAX).collect();
        told.extend(untold.iter().map(|member| member.peer.session).chain([self.me.session]));
        for recipient in &untold {
            let table = surroundings.table_for(recipient.peer);
            let leave = Leave { who: gone.peer, range: gone.range, cut, table, told: told.clone() };
            self.request(now, recipient.peer, Topic::Leave(gone.peer.session), Body::Leave(leave));
        }
        untold
    }

    /// A leaf has stopped answering. A node that nobody else answers keeps that to itself, so that
    /// its own fault evicts no healthy node.
    pub(super) fn declare_crashed(&mut self, now: Time, peer: Peer) {
        let Some(leaf) = self.leaves.get(peer.session) else { return };
        let (gone, seq) = (leaf.member.clone(), leaf.seq);
        let cut = cut_between(&gone, &self.neighbourhood());
        let is_isolated = self.is_isolated(now);
        self.remove(Departure::new(now, peer, seq, true, !is_isolated), cut);
        if is_isolated {
            self.events.push_back(RingEvent::Crashed(peer));
        } else {
            self.spread_leave(now, &gone, cut, &[]);
            self.announce_crashes();
        }
    }

    /// Of all who know of a crash, the node that now follows the gap tells the routing tables:
    /// its own range starts elsewhere now, and both events fit one report.
    fn announce_crashes(&mut self) {
        let predecessor =
            self.leaves.adjacent(Side::Before).map_or(self.me.id, |leaf| leaf.peer().id);
        let vacated = Range::new(predecessor, self.me.id);
        for gone in &mut self.departed.0 {
            if gone.unannounced && vacated.contains(gone.peer.id) && self.intent.is_some() {
                gone.unannounced = false;
                self.events.push_back(RingEvent::Crashed(gone.peer));
            }
        }
    }

    /// Forgets a node, and inherits its keys up to `cut` if it was adjacent.
    fn remove(&mut self, departure: Departure, cut: Id) {
        let Departure { peer, at: now, crashed, .. } = departure;
        self.departed.record(departure);
        self.forget_spare(&peer);
        self.requests.retain(|request| request.to != peer);
        let inherits = Side::BOTH.map(|side| self.leaves.is_adjacent_on(side, peer.session));
        self.leaves.drop_relay(peer);
        if self.leaves.get(peer.session).is_none_or(|leaf| leaf.peer() != peer) {
            return;
        }
        if let Some(leaf) = self.leaves.remove(peer.session) {
            self.leaves.divide(now, leaf.member.range, cut);
        }
        for side in Side::BOTH.into_iter().filter(|&side| inherits[side as usize]) {
            let reach = |point| side.distance(self.me.id, point);
            if let (Some(intent), Some(gap)) = (self.intent, self.gap(side))
                && gap.allows(cut)
                && reach(cut) > reach(side.edge(intent))
            {
                self.move_edge(now, side, cut);
            }
        }
        if crashed {
            self.lose(now, peer.address);
        }
        self.balance_holds.retain(|&(_, until)| now < until);
        if self.balance_holds.len() == LEAVES_MAX {
            self.balance_holds.remove(0);
        }
        self.balance_holds.push((peer.id, now + BALANCE_AFTER_LEAVE));
        self.call_up_spares(now);
    }

    /// The sender says that it is outside the ring.
    pub(super) fn handle_absent(&mut self, now: Time, message: &Message) {
        self.forget_spare(&message.from);
        let Some(leaf) =
            self.leaves.get(message.from.session).filter(|leaf| leaf.seq < message.seq)
        else {
            return;
        };
        let cut = cut_between(&leaf.member, &self.neighbourhood());
        self.remove(Departure::new(now, leaf.peer(), message.seq, false, false), cut);
    }

    pub(super) fn handle_leave(&mut self, now: Time, message: &Message, leave: &Leave) {
        let (who, by_proxy) = (leave.who, leave.who.session != message.from.session);
        let leaf = self.leaves.get(who.session).filter(|leaf| leaf.peer() == who);
        let is_outdated = who.session == self.me.session
            || leaf.is_some_and(|leaf| match by_proxy {
                true => within(now, leaf.heard, RELAY_AFTER) && now - leaf.granted < RELAY_AFTER,
                false => leaf.seq > message.seq,
            });
        let mut missed = Vec::new();
        if !is_outdated {
            let was_leaf = leaf.is_some();
            let seq = if by_proxy { leaf.map_or(0, |leaf| leaf.seq) } else { message.seq };
            let table: Vec<_> =
                leave.table.iter().filter(|member| member.peer != who).cloned().collect();
            let gone = Member { peer: who, name: message.name.clone(), range: leave.range };
            // Before the removal, for a nearer heir; after it, for the slot that it frees.
            self.insert_hearsay(now, &table, message.from);
            if was_leaf || self.departed.get(now, &who).is_none() {
                self.remove(Departure::new(now, who, seq, by_proxy, by_proxy), leave.cut);
            }
            if by_proxy && was_leaf {
                missed = self.spread_leave(now, &gone, leave.cut, &leave.told);
            }
            if by_proxy && table.is_empty() {
                self.answer_empty_leave(now, message.from, leave);
            }
            self.insert_hearsay(now, &table, message.from);
            self.announce_crashes();
        }
        self.answer(now, message, Body::LeaveAck { who: who.session, missed });
    }

    /// The farthest neighbour of a crashed node knows nothing beyond it, and needs a table.
    fn answer_empty_leave(&mut self, now: Time, sender: Peer, leave: &Leave) {
        let table = self.surroundings(leave.who.id).table_for(sender);
        if !table.is_empty() {
            self.request(
                now,
                sender,
                Topic::Leave(leave.who.session),
                Body::Leave(Leave { table, ..leave.clone() }),
            );
        }
    }
}
