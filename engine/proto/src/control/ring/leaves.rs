//! The leaf set: the nearest nodes on each side, and the state of the link to each.

use std::{net::SocketAddr, time::Duration};

use super::{Hears, Side};
use crate::{
    Id, Member, Peer, Range, Session, Time,
    limits::ring::{LEAVES_MAX, LEAVES_PER_SIDE, RELAY_AFTER, RESEND},
};

/// One member of the leaf set.
#[derive(Clone, Debug)]
pub struct Leaf {
    pub member: Member,
    /// The newest message from it; zero while it is known only by hearsay.
    pub seq: u64,
    pub heard: Option<Time>,
    pub heard_directly: Option<Time>,
    /// When it last showed that it hears this node.
    pub granted: Time,
    /// Since when an answer is owed.
    pub asked: Option<Time>,
    pub attempts: u32,
    /// When the next heartbeat or probe leaves.
    pub due: Time,
    /// The node that relays for it while the direct link is down.
    pub via: Option<Peer>,
    pub has_quorum: bool,
    pub is_able: bool,
    /// The digest of its leaf set, as last received in full.
    pub their_digest: u32,
    /// The digest of this node's leaf set that it last confirmed.
    pub confirmed_digest: u32,
    /// When it last got this node's leaf set in full.
    pub listed: Time,
}

/// Whether `then` is less than `span` ago.
pub fn within(now: Time, then: Option<Time>, span: Duration) -> bool {
    then.is_some_and(|then| now - then < span)
}

impl Leaf {
    pub fn new(now: Time, member: Member, due: Time) -> Leaf {
        Leaf {
            member,
            seq: 0,
            heard: None,
            heard_directly: None,
            granted: now,
            asked: None,
            attempts: 0,
            due,
            via: None,
            has_quorum: false,
            is_able: true,
            their_digest: 0,
            confirmed_digest: 0,
            listed: now,
        }
    }

    pub fn peer(&self) -> Peer {
        self.member.peer
    }

    /// Sends the next heartbeat or probe now, and repeats it until it is answered.
    pub fn ask(&mut self, now: Time) {
        if self.asked.is_none() {
            self.asked = Some(now);
            self.due = now;
        }
    }

    /// As [`Leaf::ask`], even if a request is under way: this node has news.
    pub fn ask_afresh(&mut self, now: Time) {
        self.ask(now);
        self.due = now;
    }

    pub fn hears(&self, now: Time) -> Hears {
        if within(now, self.heard_directly, RELAY_AFTER) {
            Hears::Direct
        } else if within(now, self.heard, RELAY_AFTER) {
            Hears::Relayed
        } else {
            Hears::Nothing
        }
    }
}

/// The leaves in clockwise order from `centre`, which is not among them.
#[derive(Debug)]
pub struct LeafSet {
    centre: Id,
    leaves: Vec<Leaf>,
    digest: u32,
    changes: u64,
}

impl LeafSet {
    pub fn new(centre: Id) -> LeafSet {
        LeafSet { centre, leaves: Vec::new(), digest: 0, changes: 0 }
    }

    /// Empties the set and moves it to `centre`.
    pub fn reset(&mut self, centre: Id) {
        *self = LeafSet { changes: self.changes + 1, ..LeafSet::new(centre) };
    }

    /// Rises whenever a leaf comes, goes, or changes its range or relay.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn is_full(&self) -> bool {
        self.leaves.len() == LEAVES_MAX
    }

    pub fn digest(&self) -> u32 {
        self.digest
    }

    pub fn all(&self) -> &[Leaf] {
        &self.leaves
    }

    /// For the link state only: ranges and relays have their own setters.
    pub fn all_mut(&mut self) -> &mut [Leaf] {
        &mut self.leaves
    }

    pub fn members(&self) -> Vec<Member> {
        self.leaves.iter().map(|leaf| leaf.member.clone()).collect()
    }

    pub fn peers(&self) -> Vec<Peer> {
        self.leaves.iter().map(Leaf::peer).collect()
    }

    pub fn get(&self, session: Session) -> Option<&Leaf> {
        self.leaves.iter().find(|leaf| leaf.peer().session == session)
    }

    pub fn get_mut(&mut self, session: Session) -> Option<&mut Leaf> {
        self.leaves.iter_mut().find(|leaf| leaf.peer().session == session)
    }

    pub fn has_address(&self, address: SocketAddr) -> bool {
        self.leaves.iter().any(|leaf| leaf.peer().address == address)
    }

    pub fn with_id(&self, id: Id) -> Option<&Leaf> {
        self.leaves.iter().find(|leaf| leaf.peer().id == id)
    }

    pub fn adjacent(&self, side: Side) -> Option<&Leaf> {
        match side {
            Side::Before => self.leaves.last(),
            Side::After => self.leaves.first(),
        }
    }

    pub fn is_adjacent_on(&self, side: Side, session: Session) -> bool {
        self.adjacent(side).is_some_and(|leaf| leaf.peer().session == session)
    }

    pub fn is_adjacent(&self, session: Session) -> bool {
        Side::BOTH.into_iter().any(|side| self.is_adjacent_on(side, session))
    }

    /// Where a node at `id` would go, unless it is too far or the ID is taken.
    fn slot(&self, id: Id) -> Option<usize> {
        let offset = |id: Id| id - self.centre;
        let slot = self.leaves.binary_search_by_key(&offset(id), |leaf| offset(leaf.peer().id));
        let too_far = |slot| slot == LEAVES_PER_SIDE && self.is_full();
        slot.err().filter(|&slot| id != self.centre && !too_far(slot))
    }

    /// Whether `peer` is missing from the set.
    pub fn wants(&self, peer: &Peer) -> bool {
        self.slot(peer.id).is_some() && self.get(peer.session).is_none()
    }

    /// Adds a leaf if the set wants it, and returns the peer that it displaces.
    pub fn insert(&mut self, leaf: Leaf) -> Option<Peer> {
        let slot = self.slot(leaf.peer().id).filter(|_| self.wants(&leaf.peer()))?;
        self.toggle(leaf.peer());
        self.leaves.insert(slot, leaf);
        let farthest =
            (self.leaves.len() > LEAVES_MAX).then(|| self.leaves[LEAVES_PER_SIDE].peer());
        self.remove(farthest?.session).map(|leaf| leaf.peer())
    }

    pub fn remove(&mut self, session: Session) -> Option<Leaf> {
        let index = self.leaves.iter().position(|leaf| leaf.peer().session == session)?;
        let leaf = self.leaves.remove(index);
        self.toggle(leaf.peer());
        Some(leaf)
    }

    fn toggle(&mut self, peer: Peer) {
        self.digest ^= peer.session.0 as u32;
        self.changes += 1;
    }

    pub fn set_range(&mut self, session: Session, range: Range) {
        if let Some(leaf) = self.get_mut(session).filter(|leaf| leaf.member.range != range) {
            leaf.member.range = range;
            self.changes += 1;
        }
    }

    pub fn set_via(&mut self, session: Session, via: Option<Peer>) {
        if let Some(leaf) = self.get_mut(session).filter(|leaf| leaf.via != via) {
            leaf.via = via;
            self.changes += 1;
        }
    }

    /// Stops relaying through `relay`.
    pub fn drop_relay(&mut self, relay: Peer) {
        for leaf in self.leaves.iter_mut().filter(|leaf| leaf.via == Some(relay)) {
            leaf.via = None;
            self.changes += 1;
        }
    }

    /// Presumes that the two leaves that bordered on `range` have split it at `cut`, until they
    /// have said so themselves.
    pub fn divide(&mut self, now: Time, range: Range, cut: Id) {
        for leaf in &mut self.leaves {
            let before = leaf.member.range;
            for side in Side::BOTH {
                if side.edge(before) == side.opposite().edge(range) {
                    leaf.member.range = side.with_edge(leaf.member.range, cut);
                    leaf.due = leaf.due.min(now + RESEND);
                }
            }
        }
        self.changes += 1;
    }
}
