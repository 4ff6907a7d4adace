//! The owners that a node knows beyond its regions: fingers, and the rotated rings' leaves (T3).

use std::{collections::BTreeMap, mem};

use super::Store;
use crate::{
    Id, Peer,
    control::{placement::Side, tables::protocol::*},
    limits::ring::LEAVES_PER_SIDE,
    snapshot::nearer,
};

/// On which side of this node `peer` is nearer in `ring`, and how far.
pub fn bearing(store: &Store, ring: u8, peer: Peer) -> (Side, Id) {
    let [me, it] = [store.my_id(), peer.id].map(|id| store.position(ring, id));
    if it - me < me - it { (Side::After, it - me) } else { (Side::Before, me - it) }
}

/// What has been found out about a node that is, or might be, a contact.
#[derive(Debug)]
pub enum Sighting {
    /// It is the nearest, in this ring, to this node's position with this bit flipped.
    Finger(u8, u32, Peer),
    /// It stands in this ring, and is a leaf there if it is near enough.
    Neighbour(u8, Peer),
    /// It is the neighbour in this ring, and has these leaves. It knows those past itself better.
    Leaves(u8, Peer, Vec<Peer>),
    /// It runs, so no other process has its ID or its address.
    Running(Peer),
    /// It is silent, or owns nothing.
    Useless(Peer),
}

#[derive(Debug, Default)]
struct RingContacts {
    /// By the bit that is flipped.
    fingers: BTreeMap<u32, Peer>,
    /// For each side, the leaves past the region's edge.
    beyond: [Vec<Peer>; 2],
}

#[derive(Debug, Default)]
pub struct Contacts {
    rings: PerRing<RingContacts>,
    is_changed: bool,
}

impl Contacts {
    pub fn all(&self) -> impl Iterator<Item = Peer> {
        (0..self.rings.0.len() as u8).flat_map(|ring| self.in_ring(ring))
    }

    pub fn in_ring(&self, ring: u8) -> impl Iterator<Item = Peer> {
        let RingContacts { fingers, beyond } = &self.rings[ring];
        fingers.values().chain(beyond.iter().flatten()).copied()
    }

    /// The leaves of the rotated rings that are outside the regions.
    pub fn far_leaves(&self) -> impl Iterator<Item = &Peer> {
        self.rings.0.iter().flat_map(|ring| ring.beyond.iter().flatten())
    }

    /// One side of a rotated ring's leaf set, nearest first, with `more` candidates for it.
    pub fn leaves_on(&self, store: &Store, ring: u8, side: Side, more: &[Peer]) -> Vec<Peer> {
        let me = store.my_id();
        let entries = store.owners_from(ring, store.position(ring, me)).map(|entry| entry.peer);
        let mut leaves: Vec<Peer> = match side {
            Side::After => entries.take(LEAVES_PER_SIDE + 1).collect(),
            Side::Before => entries.rev().take(LEAVES_PER_SIDE).collect(),
        };
        leaves.extend(more.iter().filter(|peer| !store.ring_covers(ring, peer.id)));
        leaves.extend(&self.rings[ring].beyond[side as usize]);
        leaves.retain(|&leaf| leaf.id != me && bearing(store, ring, leaf).0 == side);
        leaves.sort_by_cached_key(|&leaf| bearing(store, ring, leaf).1);
        leaves.dedup_by_key(|leaf| leaf.id);
        leaves.truncate(LEAVES_PER_SIDE);
        leaves
    }

    pub fn note(&mut self, store: &Store, sighting: Sighting) {
        match sighting {
            Sighting::Finger(ring, bit, finger) => {
                self.is_changed |= self.rings[ring].fingers.insert(bit, finger) != Some(finger);
            }
            Sighting::Neighbour(ring, peer) => self.merge_leaves(store, ring, &[peer]),
            Sighting::Leaves(ring, peer, theirs) => {
                let beyond = &mut self.rings[ring].beyond[bearing(store, ring, peer).0 as usize];
                let gone = beyond.extract_if(.., |leaf| *leaf != peer && !theirs.contains(leaf));
                self.is_changed |= gone.count() > 0;
            }
            // A missing contact costs a hop at most.
            Sighting::Running(peer) => self.remove(|contact| {
                *contact != peer && (contact.id == peer.id || contact.address == peer.address)
            }),
            Sighting::Useless(peer) => self.remove(|contact| *contact == peer),
        }
    }

    pub fn remove(&mut self, is_stale: impl Fn(&Peer) -> bool) {
        for RingContacts { fingers, beyond } in &mut self.rings.0 {
            let mut removed = fingers.extract_if(.., |_, finger| is_stale(finger)).count();
            for side in beyond {
                removed += side.extract_if(.., |leaf| is_stale(leaf)).count();
            }
            self.is_changed |= removed > 0;
        }
    }

    /// Picks fingers and leaves for new regions from the owners that were `known` before. A router
    /// has no leaves, and needs some finger however far.
    pub fn rebuild(&mut self, store: &Store, known: &[&Peer], is_router: bool) {
        *self = Contacts { is_changed: true, ..Contacts::default() };
        for ring in store.rings().filter(|_| store.bits() > 0) {
            let me = store.position(ring, store.my_id());
            let mut placed: Vec<_> =
                known.iter().map(|&it| (store.position(ring, it.id), it)).collect();
            let outside = placed.iter().filter(|&&(at, _)| at.shared_prefix(me) < store.bits());
            let mut outside: Vec<_> = outside.map(|&(at, peer)| (at - me, peer)).collect();
            outside.sort_by_key(|&(ahead, _)| ahead);
            outside.dedup_by_key(|&mut (ahead, _)| ahead);
            let ends = outside
                .iter()
                .take(LEAVES_PER_SIDE)
                .chain(outside.iter().rev().take(LEAVES_PER_SIDE));
            let leaves: Vec<Peer> = ends.filter(|_| !is_router).map(|&(_, &peer)| peer).collect();
            self.merge_leaves(store, ring, &leaves);
            for bit in 0..store.bits() {
                // Those that share the bits before this one beat all others.
                let shares = |&(at, _): &(Id, &Peer)| at.shared_prefix(me) >= bit;
                if placed.iter().any(shares) {
                    placed.retain(shares);
                }
                let finger =
                    nearer((!is_router).then_some(me), me.flip_bit(bit), placed.iter().copied());
                self.rings[ring].fingers.extend(finger.map(|&finger| (bit, finger)));
            }
        }
    }

    pub fn forget_leaves(&mut self) {
        self.rings.0.iter_mut().for_each(|ring| ring.beyond = Default::default());
    }

    pub fn take_changed(&mut self) -> bool {
        mem::take(&mut self.is_changed)
    }

    fn merge_leaves(&mut self, store: &Store, ring: u8, peers: &[Peer]) {
        for side in Side::BOTH.into_iter().filter(|_| (1..store.rings().end).contains(&ring)) {
            let mut leaves = self.leaves_on(store, ring, side, peers);
            leaves.retain(|leaf| !store.ring_covers(ring, leaf.id));
            let beyond = &mut self.rings[ring].beyond[side as usize];
            self.is_changed |= *beyond != leaves;
            *beyond = leaves;
        }
    }
}
