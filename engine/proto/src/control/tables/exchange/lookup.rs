//! Finding the owner nearest to a position in any ring, by asking ever nearer ones.

use crate::{
    Id, Peer, Point,
    control::tables::{atlas::Atlas, protocol::*},
    limits::{ring::LEAVES_PER_SIDE, route::LOOKUP_STEPS_MAX},
    snapshot::nearer,
};

/// Nodes on each side of the target in an answer: one, and a spare in case it is dead.
const CANDIDATES_A_SIDE: usize = 2;

/// What a lookup is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// A node to copy entries from.
    Source,
    /// A node to compare digests with.
    Partner,
    /// The finger for this bit.
    Finger(u32),
    /// This node's own place in a rotated ring.
    Place,
}

/// The `nearest` owner to the `target`, and all that were `named` on the way.
pub struct Finding {
    pub ring: u8,
    pub target: Id,
    pub goal: Goal,
    pub nearest: Peer,
    pub named: Vec<Peer>,
}

#[derive(Debug)]
pub struct Lookup {
    ring: u8,
    target: Id,
    goal: Goal,
    /// The nearest owner that has answered.
    best: Option<Peer>,
    candidates: Vec<Peer>,
    asked: Vec<Peer>,
}

impl Lookup {
    pub fn new(atlas: &Atlas, ring: u8, target: Id, goal: Goal) -> Lookup {
        let candidates =
            known_around(atlas, ring, target, CANDIDATES_A_SIDE, atlas.contacts().all());
        Lookup { ring, target, goal, best: None, candidates, asked: Vec::new() }
    }

    /// Whether it has nobody to ask.
    pub fn is_lost(&self) -> bool {
        self.candidates.is_empty()
    }

    pub fn starting_at(self, first: Peer) -> Lookup {
        Lookup { candidates: vec![first], ..self }
    }

    /// Whom to ask what, unless nobody nearer is left.
    pub fn step(&mut self, atlas: &Atlas) -> Option<(Peer, Query)> {
        let (ring, target, goal, store) = (self.ring, self.target, self.goal, atlas.store());
        let position = |peer: &Peer| store.position(ring, peer.id);
        let is_fresh = |peer: &&Peer| peer.id != store.my_id() && !self.asked.contains(peer);
        let fresh = self.candidates.iter().filter(is_fresh).map(|peer| (position(peer), *peer));
        let next = nearer(self.best.as_ref().map(position), target, fresh);
        let next = next.filter(|_| self.asked.len() < LOOKUP_STEPS_MAX)?;
        self.asked.push(next);
        let me = atlas.member().filter(|me| goal == Goal::Place && me.is_owner());
        let count = if goal == Goal::Place { LEAVES_PER_SIDE } else { CANDIDATES_A_SIDE } as u8;
        let (target, neighbour) = (Point(target), me.map(|me| me.peer));
        Some((next, Query::Find { ring, target, count, neighbour }))
    }

    /// The outcome, if any owner has answered.
    pub fn finish(self) -> Option<Finding> {
        let Lookup { ring, target, goal, best, candidates: named, .. } = self;
        Some(Finding { ring, target, goal, nearest: best?, named })
    }

    /// Takes the answer of an `owner`, or of a router.
    pub fn add(&mut self, owner: Option<Peer>, named: Vec<Peer>) {
        self.best = owner.or(self.best);
        self.candidates.extend(named);
    }
}

/// The `count` owners on each side of `target` in `ring`, of the entries, leaves and `contacts`.
pub fn known_around(
    atlas: &Atlas,
    ring: u8,
    target: Id,
    count: usize,
    contacts: impl Iterator<Item = Peer>,
) -> Vec<Peer> {
    let entries = || atlas.store().owners_from(ring, target).map(|entry| entry.peer);
    let entries = entries().take(count + 1).chain(entries().rev().take(count));
    let known = entries.chain(contacts).chain(atlas.leaves().peers().iter().copied());
    let mut known: Vec<(Id, Peer)> =
        known.map(|peer| (atlas.store().position(ring, peer.id) - target, peer)).collect();
    // Whoever asks for the nodes around its own position knows of itself.
    known.retain(|&(distance, _)| distance != Id::ZERO);
    known.sort_by_key(|&(distance, _)| distance);
    known.dedup_by_key(|&mut (distance, _)| distance);
    if known.len() > 2 * count {
        known.drain(count..known.len() - count);
    }
    // Into a vector of its own size, since hundreds of lookups may wait at once.
    known.iter().map(|&(_, peer)| peer).collect()
}
