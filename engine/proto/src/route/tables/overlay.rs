//! What a node knows beyond its regions: fingers, and the leaf sets of the rotated rings (T3).
//!
//! Within a region, events keep everything fresh. The rest is checked by slow probes, one at a
//! time. They also find the crashes that the rotated regions must be told of.

use std::collections::{BTreeMap, VecDeque};

use super::{Tables, lookup::Goal, probe::Silence};
use crate::{
    Contact, Id, Peer, Time,
    limits::route::{HOLDERS_MAX, LEAVES_A_SIDE, SLOW_PROBE_INTERVAL},
    route::{Event, Message, nearer},
};

/// The share of the budget for slow probes.
const BUDGET_SHARE: f64 = 0.1;
/// What one costs on average, at both ends together.
const PROBE_BYTES: usize = 700;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Side {
    Before,
    After,
}

/// One ring's contacts outside the region.
#[derive(Debug, Default)]
pub(super) struct Overlay {
    /// By the bit that is flipped.
    fingers: BTreeMap<u32, Peer>,
    /// For each side, the leaves past the region's edge.
    beyond: [Vec<Peer>; 2],
}

impl Overlay {
    pub fn contacts(&self) -> impl Iterator<Item = Peer> {
        self.fingers.values().chain(self.beyond.iter().flatten()).copied()
    }
}

#[derive(Debug, Default)]
pub(super) struct SlowProbe {
    due: Time,
    count: usize,
    /// Who has asked this node lately, and so may have it as a finger. The latest is last.
    pub holders: VecDeque<Contact>,
}

impl Tables {
    /// Every finger, and every leaf of a rotated ring that is outside its region.
    pub(super) fn contacts(&self) -> impl Iterator<Item = Peer> {
        let overlays = self.lanes.iter().map(|lane| &lane.overlay);
        overlays.flat_map(Overlay::contacts)
    }

    pub(super) fn drop_contact(&mut self, peer: Peer) {
        self.drop_contacts(|contact| *contact == peer);
    }

    /// Drops the contacts that `peer` seems to have replaced. A missing one costs a hop at most.
    pub(super) fn drop_predecessors_of(&mut self, peer: Peer) {
        self.drop_contacts(|contact| {
            *contact != peer && (contact.id == peer.id || contact.address == peer.address)
        });
    }

    pub(super) fn drop_contacts(&mut self, is_stale: impl Fn(&Peer) -> bool) {
        if self.contacts().any(|contact| is_stale(&contact)) {
            for Overlay { fingers, beyond } in self.lanes.iter_mut().map(|lane| &mut lane.overlay) {
                fingers.retain(|_, finger| !is_stale(finger));
                beyond.iter_mut().for_each(|side| side.retain(|leaf| !is_stale(leaf)));
            }
            self.is_changed = true;
        }
    }

    pub(super) fn note_holder(&mut self, holder: Contact) {
        let holders = &mut self.slow_probe.holders;
        holders.retain(|other| other.address != holder.address);
        holders.drain(..holders.len().saturating_sub(HOLDERS_MAX - 1));
        holders.push_back(holder);
    }

    /// Tells the nodes beyond the regions that this one owns nothing now, ahead of their slow probes.
    pub(super) fn tell_holders(&mut self, news: Event) {
        let mut holders: Vec<Contact> = self.slow_probe.holders.drain(..).collect();
        let leaves = self.lanes.iter().flat_map(|lane| lane.overlay.beyond.iter().flatten());
        holders.extend(leaves.map(Peer::contact));
        if self.am_router() {
            self.lanes.iter_mut().for_each(|lane| lane.overlay.beyond = Default::default());
        }
        if self.store.bits() > 0 {
            for holder in holders {
                self.send(holder, Message::Report([news.clone()].into()));
            }
        }
    }

    pub(super) fn set_finger(&mut self, ring: u8, bit: u32, finger: Peer) {
        self.is_changed |= self.lane(ring).overlay.fingers.insert(bit, finger) != Some(finger);
    }

    /// Picks fingers and leaves for new regions from the nodes that were `known` before.
    pub(super) fn rebuild_overlays(&mut self, known: &[Peer]) {
        self.lanes.iter_mut().for_each(|lane| lane.overlay = Overlay::default());
        for ring in self.store.rings() {
            let me = self.config.position(ring, self.my_id());
            let placed: Vec<_> =
                known.iter().map(|peer| (self.config.position(ring, peer.id), *peer)).collect();
            for bit in 0..self.store.bits() {
                // A router needs some owner, however far.
                let to_beat = (!self.am_router()).then_some(me);
                if let Some(finger) = nearer(to_beat, me.flip_bit(bit), placed.iter().copied()) {
                    self.set_finger(ring, bit, finger);
                }
            }
            self.merge_leaves(ring, known);
        }
    }

    /// Looks up this node's place and all of its fingers in a ring that it has just entered.
    pub(super) fn find_contacts(&mut self, ring: u8) {
        let me = self.config.position(ring, self.my_id());
        for bit in 0..self.store.bits() {
            self.look_up(ring, me.flip_bit(bit), Goal::Finger(bit));
        }
        if ring > 0 && !self.am_router() {
            self.look_up(ring, me, Goal::Place);
        }
    }

    /// On which side of this node `peer` is nearer in `ring`, and how far.
    fn bearing(&self, ring: u8, peer: Peer) -> (Side, Id) {
        let (me, other) =
            (self.config.position(ring, self.my_id()), self.config.position(ring, peer.id));
        if other - me < me - other { (Side::After, other - me) } else { (Side::Before, me - other) }
    }

    /// One side of a rotated ring's leaf set, nearest first, with `more` candidates for it.
    fn leaves_on(&self, ring: u8, side: Side, more: &[Peer]) -> Vec<Peer> {
        let me = self.config.position(ring, self.my_id());
        let entries = self.store.owners_from(ring, me).map(|entry| entry.peer);
        let mut leaves: Vec<Peer> = match side {
            Side::After => entries.take(LEAVES_A_SIDE + 1).collect(),
            Side::Before => entries.rev().take(LEAVES_A_SIDE).collect(),
        };
        leaves.extend(more.iter().filter(|peer| !self.store.ring_covers(ring, peer.id)));
        leaves.extend(&self.lanes[usize::from(ring)].overlay.beyond[side as usize]);
        leaves.retain(|&leaf| leaf.id != self.my_id() && self.bearing(ring, leaf).0 == side);
        leaves.sort_by_cached_key(|&leaf| self.bearing(ring, leaf).1);
        leaves.dedup_by_key(|leaf| leaf.id);
        leaves.truncate(LEAVES_A_SIDE);
        leaves
    }

    /// Makes leaves of those of `peers` that are near enough.
    pub(super) fn merge_leaves(&mut self, ring: u8, peers: &[Peer]) {
        if ring == 0 || self.am_router() || !self.store.rings().contains(&ring) {
            return;
        }
        for side in [Side::Before, Side::After] {
            let mut leaves = self.leaves_on(ring, side, peers);
            leaves.retain(|leaf| !self.store.ring_covers(ring, leaf.id));
            let beyond = &mut self.lanes[usize::from(ring)].overlay.beyond[side as usize];
            self.is_changed |= *beyond != leaves;
            *beyond = leaves;
        }
    }

    /// Probes those of `peers` that would be new leaves. Taking them on hearsay would let
    /// neighbours hand a dead one back and forth.
    pub(super) fn consider_leaves(&mut self, ring: u8, peers: &[Peer]) {
        for side in [Side::Before, Side::After] {
            let present = self.leaves_on(ring, side, &[]);
            for leaf in self.leaves_on(ring, side, peers) {
                if !present.contains(&leaf) {
                    self.probe(leaf, None, Silence::Nothing);
                }
            }
        }
        peers.iter().for_each(|&peer| self.probe_if_missing(peer));
    }

    /// A neighbour knows the leaves past itself better, so those that it does not name are gone.
    pub(super) fn renew_leaves(&mut self, ring: u8, neighbour: Peer, theirs: &[Peer]) {
        let side = self.bearing(ring, neighbour).0;
        let beyond = &mut self.lanes[usize::from(ring)].overlay.beyond[side as usize];
        let before = beyond.len();
        beyond.retain(|leaf| *leaf == neighbour || theirs.contains(leaf));
        self.is_changed |= beyond.len() != before;
        let same_side = theirs.iter().filter(|&&peer| self.bearing(ring, peer).0 == side);
        self.consider_leaves(ring, &same_side.copied().collect::<Vec<_>>());
    }

    /// Checks the next neighbour or finger, turn about.
    pub(super) fn probe_slowly(&mut self) -> Time {
        if self.store.bits() == 0 {
            return Time::NEVER;
        }
        if self.now < self.slow_probe.due {
            return self.slow_probe.due;
        }
        let pause = self.bucket.time_for(PROBE_BYTES, BUDGET_SHARE).max(SLOW_PROBE_INTERVAL);
        self.slow_probe.due = (self.now + pause).max(self.budget_at(0.0));
        self.slow_probe.count += 1;
        let (turn, rings) = (self.slow_probe.count / 2, self.store.rings().len());
        if self.slow_probe.count.is_multiple_of(2) {
            self.check_finger(
                (turn % rings) as u8,
                (turn / rings) as u32 % (self.store.bits() + 1),
            );
        } else if rings > 1 && !self.am_router() {
            self.check_neighbour(
                (1 + turn / 2 % (rings - 1)) as u8,
                [Side::Before, Side::After][turn % 2],
            );
        }
        self.slow_probe.due
    }

    fn check_finger(&mut self, ring: u8, bit: u32) {
        let me = self.config.position(ring, self.my_id());
        if bit < self.store.bits() {
            self.look_up(ring, me.flip_bit(bit), Goal::Finger(bit));
        } else if ring > 0 {
            // From afar, which knits a rotated ring together if it has come apart.
            let start = self.rng.choice(&self.leaves).copied();
            self.look_up_from(ring, me, Goal::Place, start.into_iter().collect());
        }
    }

    fn check_neighbour(&mut self, ring: u8, side: Side) {
        let me = self.config.position(ring, self.my_id());
        let leaves = self.leaves_on(ring, side, &[]);
        let inside = leaves.iter().filter(|leaf| self.store.ring_covers(ring, leaf.id)).count();
        let wanted = if inside == LEAVES_A_SIDE { 0 } else { LEAVES_A_SIDE };
        match leaves.first() {
            Some(&neighbour) => {
                self.look_up_from(ring, me, Goal::Neighbour(wanted), vec![neighbour])
            }
            None => self.look_up(ring, me, Goal::Place),
        }
    }
}
