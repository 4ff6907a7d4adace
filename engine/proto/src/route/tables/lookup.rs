//! Finding the node nearest to a position in any ring, by asking ever nearer ones.

use super::{Tables, probe::Silence, requests::Purpose};
use crate::{
    Id, Peer, Point,
    limits::{
        SHARDS_MAX,
        route::{LEAVES_A_SIDE, LOOKUP_STEPS_MAX},
    },
    route::{Reply, Request, nearer},
};

/// Nodes on each side of the target in an answer: one, and a spare in case it is dead.
const CANDIDATES_A_SIDE: usize = 2;

/// What a lookup is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Goal {
    /// A node to copy entries from.
    Source,
    /// A node to compare digests with.
    Partner,
    /// The finger for this bit.
    Finger(u32),
    /// This node's own place in a rotated ring.
    Place,
    /// One question to a neighbour in a rotated ring, for this many of its leaves a side.
    Neighbour(usize),
}

#[derive(Debug)]
pub(super) struct Lookup {
    ring: u8,
    target: Id,
    goal: Goal,
    /// The nearest node that has answered.
    best: Option<Peer>,
    candidates: Vec<Peer>,
    asked: Vec<Peer>,
}

impl Tables {
    pub(super) fn look_up(&mut self, ring: u8, target: Id, goal: Goal) {
        let mut candidates = self.known_around(ring, target, CANDIDATES_A_SIDE, self.contacts());
        if candidates.is_empty() {
            candidates.extend(self.guide());
        }
        self.look_up_from(ring, target, goal, candidates);
    }

    pub(super) fn look_up_from(
        &mut self,
        ring: u8,
        target: Id,
        goal: Goal,
        mut candidates: Vec<Peer>,
    ) {
        // They were picked from all contacts, and hundreds of lookups may wait at once.
        candidates.shrink_to_fit();
        self.step_lookup(Lookup { ring, target, goal, best: None, candidates, asked: Vec::new() });
    }

    fn step_lookup(&mut self, mut lookup: Lookup) {
        let Lookup { ring, target, goal, best, .. } = lookup;
        let position = |peer: &Peer| self.config.position(ring, peer.id);
        let fresh = lookup
            .candidates
            .iter()
            .filter(|peer| peer.id != self.my_id() && !lookup.asked.contains(peer));
        let next =
            nearer(best.as_ref().map(position), target, fresh.map(|peer| (position(peer), *peer)));
        let Some(next) = next.filter(|_| lookup.asked.len() < LOOKUP_STEPS_MAX) else {
            return match (goal, best) {
                (Goal::Source, Some(source)) => self.found_source(ring, target, source),
                (Goal::Partner, Some(partner)) => self.compare_with(ring, partner),
                (Goal::Place, Some(_)) => self.consider_leaves(ring, &lookup.candidates),
                (Goal::Finger(bit), Some(finger)) => self.set_finger(ring, bit, finger),
                _ => {}
            };
        };
        lookup.asked.push(next);
        let me = self.me.as_ref().filter(|me| me.is_owner()).map(|me| me.peer);
        let (count, neighbour) = match goal {
            Goal::Source | Goal::Partner | Goal::Finger(_) => (CANDIDATES_A_SIDE, None),
            Goal::Place => (LEAVES_A_SIDE, me),
            Goal::Neighbour(count) => (count, me),
        };
        let request = Request::Find { ring, target: Point(target), count: count as u8, neighbour };
        self.request(next, request, Purpose::Lookup(lookup));
    }

    pub(super) fn continue_lookup(
        &mut self,
        mut lookup: Lookup,
        asked: Peer,
        reply: Option<Reply>,
    ) {
        let is_router = matches!(reply, Some(Reply::Referred(_)));
        if is_router {
            self.drop_contact(asked);
        }
        match (reply, lookup.goal) {
            (Some(Reply::Referred(_)), Goal::Neighbour(_)) => {
                return self.probe(asked, None, Silence::Nothing);
            }
            (Some(Reply::Found(mut peers) | Reply::Referred(mut peers)), goal) => {
                peers.truncate(2 * LEAVES_A_SIDE);
                peers.retain(|peer| (1..=SHARDS_MAX).contains(&peer.shards));
                peers.iter().for_each(|&peer| self.drop_predecessors_of(peer));
                if let Goal::Neighbour(_) = goal {
                    return self.renew_leaves(lookup.ring, asked, &peers);
                }
                lookup.best = if is_router { lookup.best } else { Some(asked) };
                lookup.candidates.extend(peers);
            }
            (_, Goal::Neighbour(_)) => return self.bury(asked),
            // If it was only unlucky, repair brings it back.
            _ => self.lose_sight_of(asked),
        }
        self.step_lookup(lookup);
    }

    pub(super) fn handle_find(
        &mut self,
        ring: u8,
        target: Id,
        count: u8,
        neighbour: Option<Peer>,
    ) -> Reply {
        // Not the contacts of other rings, or a dead one could be kept alive from ring to ring.
        let contacts = self.lanes[usize::from(ring)].overlay.contacts();
        let found =
            self.known_around(ring, target, usize::from(count).min(LEAVES_A_SIDE), contacts);
        if let Some(neighbour) = neighbour.filter(|peer| (1..=SHARDS_MAX).contains(&peer.shards)) {
            self.drop_predecessors_of(neighbour);
            self.merge_leaves(ring, &[neighbour]);
            self.probe_if_missing(neighbour);
        }
        if self.am_router() { Reply::Referred(found) } else { Reply::Found(found) }
    }

    /// The `count` owners on each side of `target` in `ring`, of the entries, leaves and `contacts`.
    fn known_around(
        &self,
        ring: u8,
        target: Id,
        count: usize,
        contacts: impl Iterator<Item = Peer>,
    ) -> Vec<Peer> {
        let entries = || self.store.owners_from(ring, target).map(|entry| entry.peer);
        let entries = entries().take(count + 1).chain(entries().rev().take(count));
        let known = entries.chain(contacts).chain(self.leaves.iter().copied());
        let mut known: Vec<(Id, Peer)> =
            known.map(|peer| (self.config.position(ring, peer.id) - target, peer)).collect();
        // Whoever asks for the nodes around its own position knows of itself.
        known.retain(|&(distance, _)| distance != Id::ZERO);
        known.sort_by_key(|&(distance, _)| distance);
        known.dedup_by_key(|&mut (distance, _)| distance);
        if known.len() > 2 * count {
            known.drain(count..known.len() - count);
        }
        known.into_iter().map(|(_, peer)| peer).collect()
    }
}
