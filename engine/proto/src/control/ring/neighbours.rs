//! R3 to R5: who comes into a member's leaf set, and who goes.

use super::{
    Boundaries, Departed, Departure, Desk, LeafSet, Pulse, RingEvent, Side, Spares, farewell,
    message::*, within,
};
use crate::{
    Id, Member, Peer, Time,
    limits::ring::{LEAVES_MAX, RESEND},
};

/// What has become of a leaf.
#[derive(Clone, Copy, Debug)]
pub enum LeafNews {
    Came(Peer),
    Crashed(Peer),
}

/// Moves nodes between the leaf set, the spares and the departed.
#[derive(Debug, Default)]
pub struct Neighbours {
    pub spares: Spares,
    pub departed: Departed,
    /// When any member last showed that it hears this node.
    last_granted: Time,
    news: Vec<LeafNews>,
}

impl Neighbours {
    pub fn new(now: Time) -> Neighbours {
        Neighbours { last_granted: now, ..Neighbours::default() }
    }

    pub fn last_granted(&self) -> Time {
        self.last_granted
    }

    /// Whether no member has answered lately, though all should have.
    pub fn is_isolated(&self, now: Time, leaves: &LeafSet) -> bool {
        !within(now, self.last_granted, leaves.pace().relay_after)
            && leaves.iter().all(|leaf| leaf.pulse.is_expected(now, leaves.pace()))
    }

    pub fn drain_news(&mut self) -> impl Iterator<Item = LeafNews> {
        self.news.drain(..)
    }

    /// Takes in what any message says of its sender. Returns whether it is the newest from a leaf.
    pub fn hear(&mut self, desk: &mut Desk, message: &RingMessage) -> bool {
        debug_assert!(desk.intent.is_some());
        let Some(sender) = message.sender() else { return false };
        if self.departed.get(desk.now, sender.peer).is_some_and(|gone| message.seq <= gone.seq) {
            return false;
        }
        if message.hears != Hears::Nothing {
            // Silence from everyone was this node's own trouble, and counts against nobody.
            if self.is_isolated(desk.now, desk.leaves) {
                desk.leaves.pulses().for_each(Pulse::forgive);
            }
            self.last_granted = desk.now;
        }
        let known = desk.leaves.get(sender.peer.session);
        if let Some(old) = known.filter(|it| it.peer().id != sender.peer.id && it.seq < message.seq)
        {
            // Its ID has moved. Whether any keys have is settled with whoever is adjacent now.
            let old = old.peer();
            self.departed.record(Departure::new(desk.now, old, message.seq, false, false));
            desk.leaves.remove(old);
            self.spares.call_up(desk);
        }
        if desk.leaves.get(sender.peer.session).is_none() {
            self.departed.forget(sender.peer);
            match desk.leaves.wants(&sender.peer) {
                // Asking at once tells it of this node, which it may have known only as dead.
                true => self.insert(desk, sender, desk.now + RESEND),
                false => self.spares.add(desk, sender.peer, None),
            }
        }
        desk.leaves.hear(desk.now, desk.me.peer.session, message)
    }

    /// Takes note of nodes that `informant`, or else the routing table, says are alive.
    pub fn overhear(&mut self, desk: &Desk, peers: &[Peer], informant: Option<Peer>) {
        for &peer in peers.iter().take(LEAVES_MAX) {
            if self.departed.get(desk.now, peer).is_none() {
                self.spares.add(desk, peer, informant);
            }
        }
    }

    /// Adds the members of a view or a replacement table that the leaf set lacks.
    pub fn insert_hearsay(&mut self, desk: &mut Desk, members: &[Member], informant: Peer) {
        for member @ Member { peer, .. } in members.iter().take(LEAVES_MAX) {
            if self.departed.get(desk.now, *peer).is_some() || peer.session == desk.me.peer.session
            {
                continue;
            }
            match desk.leaves.wants(peer) && peer.address != desk.me.peer.address {
                true => self.insert(desk, member.clone(), desk.now + RESEND),
                false => self.spares.add(desk, *peer, Some(informant)),
            }
        }
    }

    /// Makes `member` a leaf, which is first asked how it is at `due`.
    pub fn insert(&mut self, desk: &mut Desk, member: Member, due: Time) {
        self.spares.forget(member.peer);
        self.departed.forget(member.peer);
        self.news.push(LeafNews::Came(member.peer));
        if let Some(displaced) = desk.leaves.insert(desk.now, member, due) {
            self.spares.add(desk, displaced, None);
        }
    }

    /// Forgets a node. On each side where it was adjacent and its keys `are_free`, this node
    /// inherits them up to `cut`.
    fn remove(
        &mut self,
        desk: &mut Desk,
        bounds: &mut Boundaries,
        gone: Departure,
        (are_free, cut): ([bool; 2], Id),
    ) {
        let Departure { peer, crashed, .. } = gone;
        self.departed.record(gone);
        self.spares.forget(peer);
        desk.post.cancel(|to| to == peer);
        desk.leaves.drop_relay(peer);
        let inherits = Side::BOTH
            .map(|side| are_free[side as usize] && desk.leaves.is_adjacent_on(side, peer.session));
        let Some(member) = desk.leaves.remove(peer) else { return };
        desk.leaves.divide(desk.now, member.range, cut);
        for side in Side::BOTH.into_iter().filter(|&side| inherits[side as usize]) {
            bounds.inherit(desk, side, cut);
        }
        self.news.extend(crashed.then_some(LeafNews::Crashed(peer)));
        self.spares.call_up(desk);
    }

    /// A leaf has stopped answering. A node that nobody else answers keeps that to itself, so that
    /// its own fault evicts no healthy node.
    pub fn declare_crashed(&mut self, desk: &mut Desk, bounds: &mut Boundaries, peer: Peer) {
        let Some(leaf) = desk.leaves.get(peer.session) else { return };
        let (gone, is_isolated) = (leaf.member.clone(), self.is_isolated(desk.now, desk.leaves));
        let cut = farewell::cut(desk, &gone);
        self.remove(
            desk,
            bounds,
            Departure::new(desk.now, peer, leaf.seq, true, !is_isolated),
            ([true; 2], cut),
        );
        if is_isolated {
            desk.post.emit(RingEvent::Crashed(peer));
        } else {
            farewell::spread(desk, &gone, cut, &[]);
            self.departed.announce_crashes(desk);
        }
    }

    /// A node has refused something, and named the members that it knows.
    pub fn handle_nak(&mut self, desk: &mut Desk, bounds: &mut Boundaries, message: &RingMessage) {
        let (from, RingBody::Nak { leaves, .. }) = (message.from, &message.body) else { return };
        if message.range.is_some() {
            // A neighbour that disputes this node's view may know that a departed node is back.
            for &peer in leaves.iter().take(LEAVES_MAX) {
                if self.departed.get(desk.now, peer).is_none_or(|gone| gone.crashed) {
                    self.spares.add(desk, peer, Some(from));
                }
            }
            return;
        }
        self.spares.forget(from);
        if let Some(leaf) = desk.leaves.get(from.session).filter(|leaf| leaf.seq < message.seq) {
            let gone = Departure::new(desk.now, leaf.peer(), message.seq, false, false);
            self.remove(desk, bounds, gone, ([false; 2], farewell::cut(desk, &leaf.member)));
        }
        // A leaver's heirs may lie across a gap that is wider than a leaf set.
        self.overhear(desk, leaves, None);
    }

    pub fn handle_leave(
        &mut self,
        desk: &mut Desk,
        bounds: &mut Boundaries,
        message: &RingMessage,
    ) {
        let (now, RingBody::Leave(leave)) = (desk.now, &message.body) else { return };
        let (who, by_proxy) = (leave.who, leave.who.session != message.from.session);
        let leaf = desk.leaves.get(who.session).filter(|leaf| leaf.peer() == who);
        let is_outdated = leaf.is_some_and(|leaf| match by_proxy {
            true => leaf.pulse.is_sound(now, desk.leaves.pace()),
            false => leaf.seq > message.seq,
        });
        let mut missed = Vec::new();
        if !is_outdated && who.session != desk.me.peer.session {
            let was_leaf = leaf.is_some();
            let seq = if by_proxy { leaf.map_or(0, |leaf| leaf.seq) } else { message.seq };
            let table = Vec::from_iter(leave.table.iter().filter(|it| it.peer != who).cloned());
            // Before the removal, for a nearer heir; after it, for the slot that it frees.
            self.insert_hearsay(desk, &table, message.from);
            if was_leaf || self.departed.get(now, who).is_none() {
                let gone = Departure::new(now, who, seq, by_proxy, by_proxy);
                // A leaver's keys are free only where its range borders on this node's. Any others
                // the node across the gap might take too, so the two agree on them first.
                let are_free = Side::BOTH.map(|side| {
                    let edge = desk.intent.map(|intent| side.edge(intent));
                    by_proxy || edge == Some(side.opposite().edge(leave.range))
                });
                self.remove(desk, bounds, gone, (are_free, leave.cut));
            }
            if by_proxy && was_leaf {
                let gone = Member { peer: who, name: message.name.clone(), range: leave.range };
                missed = farewell::spread(desk, &gone, leave.cut, &leave.told);
            }
            if by_proxy && table.is_empty() {
                farewell::answer_empty(desk, message.from, leave);
            }
            self.insert_hearsay(desk, &table, message.from);
            self.departed.announce_crashes(desk);
        }
        desk.answer(message, RingBody::LeaveAck { who: who.session, missed });
    }
}
