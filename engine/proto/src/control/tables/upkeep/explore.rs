//! Finding and checking the contacts beyond the regions (T3).
//!
//! Within a region, events keep everything fresh. The rest is checked by slow probes, one at a
//! time. They also find the crashes that the rotated regions must be told of.

use std::collections::VecDeque;

use crate::{
    Contact, Id, Peer, Point, Time,
    control::{
        placement::Side,
        tables::{
            atlas::{Sighting, bearing},
            exchange::*,
            protocol::*,
        },
    },
    limits::{
        ring::LEAVES_PER_SIDE,
        route::{HOLDERS_MAX, SLOW_PROBE_INTERVAL},
    },
};

/// The share of the budget for slow probes.
const BUDGET_SHARE: f64 = 0.1;
/// What one costs on average, at both ends together.
const PROBE_BYTES: usize = 700;

#[derive(Debug, Default)]
pub struct Explorer {
    due: Time,
    count: usize,
    /// Who has asked this node lately, and so may have it as a finger. The latest is last.
    holders: VecDeque<Contact>,
}

impl Explorer {
    pub fn holders_len(&self) -> usize {
        self.holders.len()
    }

    /// Checks the next neighbour or finger, turn about.
    pub fn poll(&mut self, scene: &mut Scene) -> Time {
        let (bits, rings) = (scene.store.bits(), scene.store.rings().len());
        if bits == 0 || scene.now < self.due {
            return if bits == 0 { Time::NEVER } else { self.due };
        }
        let pause = scene.budget.time_for(PROBE_BYTES, BUDGET_SHARE).max(SLOW_PROBE_INTERVAL);
        self.due = (scene.now + pause).max(scene.budget.refilled_at(scene.now, 0.0));
        self.count += 1;
        let turn = self.count / 2;
        if self.count.is_multiple_of(2) {
            check_finger(scene, (turn % rings) as u8, (turn / rings) as u32 % (bits + 1));
        } else if rings > 1 && !scene.atlas.is_router() {
            check_neighbour(scene, (1 + turn / 2 % (rings - 1)) as u8, Side::BOTH[turn % 2]);
        }
        self.due
    }

    pub fn note_holder(&mut self, holder: Contact) {
        self.holders.retain(|other| other.address != holder.address);
        self.holders.drain(..self.holders.len().saturating_sub(HOLDERS_MAX - 1));
        self.holders.push_back(holder);
    }

    /// The nodes beyond the regions that should hear, ahead of their slow probes, that this one
    /// owns nothing now.
    pub fn take_holders(&mut self, scene: &Scene) -> Vec<Contact> {
        let leaves = scene.atlas.contacts().far_leaves().map(Peer::contact);
        self.holders.drain(..).chain(leaves).filter(|_| scene.store.bits() > 0).collect()
    }
}

/// Looks up this node's place and all of its fingers in a ring that it has just entered.
pub fn find_contacts(scene: &mut Scene, ring: u8) {
    (0..scene.store.bits()).for_each(|bit| check_finger(scene, ring, bit));
    if ring > 0 && !scene.atlas.is_router() {
        scene.look_up(ring, scene.home(ring), Goal::Place);
    }
}

pub fn answer_find(
    scene: &mut Scene,
    ring: u8,
    target: Id,
    count: u8,
    from: Option<Peer>,
) -> Response {
    // Not the contacts of other rings, or a dead one could be kept alive from ring to ring.
    let (atlas, count) = (scene.atlas, usize::from(count).min(LEAVES_PER_SIDE));
    let found = known_around(atlas, ring, target, count, atlas.contacts().in_ring(ring));
    if let Some(neighbour) = from.filter(is_sound) {
        scene.order(Errand::Note(Sighting::Running(neighbour)));
        scene.order(Errand::Note(Sighting::Neighbour(ring, neighbour)));
        scene.probe_if_missing(neighbour);
    }
    match atlas.is_router() {
        true => Response::Referred(found),
        false => Response::Found(Point(scene.store.my_id()), found),
    }
}

pub fn continue_lookup(
    scene: &mut Scene,
    mut lookup: Lookup,
    asked: Peer,
    reply: Option<Response>,
) {
    match read_found(scene, asked, reply) {
        Some((is_owner, named)) => lookup.add(is_owner.then_some(asked), named),
        // If it was only unlucky, repair brings it back.
        None => scene.order(Errand::LoseSight(asked)),
    }
    scene.order(Errand::LookUp(lookup));
}

pub fn conclude_neighbour(scene: &mut Scene, ring: u8, asked: Peer, reply: Option<Response>) {
    match read_found(scene, asked, reply) {
        Some((true, mut theirs)) => {
            scene.order(Errand::Note(Sighting::Leaves(ring, asked, theirs.clone())));
            let side = |peer| bearing(scene.store, ring, peer).0;
            theirs.retain(|&peer| side(peer) == side(asked));
            scene.order(Errand::Consider(ring, theirs));
        }
        Some((false, _)) => scene.probe(asked, None, Silence::Nothing),
        None => scene.order(Errand::Bury(asked)),
    }
}

/// Probes those of `peers` that would be new leaves. Taking them on hearsay would let neighbours
/// hand a dead one back and forth.
pub fn consider_leaves(scene: &mut Scene, ring: u8, peers: &[Peer]) {
    for side in Side::BOTH {
        let leaves = |more| scene.atlas.contacts().leaves_on(scene.store, ring, side, more);
        let (present, possible) = (leaves(&[]), leaves(peers));
        for leaf in possible.into_iter().filter(|leaf| !present.contains(leaf)) {
            scene.probe(leaf, None, Silence::Nothing);
        }
    }
    peers.iter().for_each(|&peer| scene.probe_if_missing(peer));
}

/// Whether `asked` is an owner, and whom it names. An answer under another ID counts as silence.
fn read_found(
    scene: &mut Scene,
    asked: Peer,
    reply: Option<Response>,
) -> Option<(bool, Vec<Peer>)> {
    let (is_owner, mut named) = match reply? {
        Response::Found(by, named) if by.0 == asked.id => (true, named),
        Response::Referred(named) => (false, named),
        _ => return None,
    };
    named.truncate(2 * LEAVES_PER_SIDE);
    named.retain(is_sound);
    named.iter().for_each(|&peer| scene.order(Errand::Note(Sighting::Running(peer))));
    if !is_owner {
        scene.order(Errand::Note(Sighting::Useless(asked)));
    }
    Some((is_owner, named))
}

fn check_finger(scene: &mut Scene, ring: u8, bit: u32) {
    if bit < scene.store.bits() {
        scene.look_up(ring, scene.home(ring).flip_bit(bit), Goal::Finger(bit));
    } else if let Some(leaf) = scene.random_leaf().filter(|_| ring > 0) {
        // From afar, which knits a rotated ring together if it has come apart.
        let lookup = Lookup::new(scene.atlas, ring, scene.home(ring), Goal::Place);
        scene.order(Errand::LookUp(lookup.starting_at(leaf)));
    }
}

fn check_neighbour(scene: &mut Scene, ring: u8, side: Side) {
    let (me, home) = (scene.atlas.member().map(|me| me.peer), scene.home(ring));
    let leaves = scene.atlas.contacts().leaves_on(scene.store, ring, side, &[]);
    let Some(&first) = leaves.first() else { return scene.look_up(ring, home, Goal::Place) };
    let inside = leaves.iter().filter(|leaf| scene.store.ring_covers(ring, leaf.id)).count();
    let count = if inside == LEAVES_PER_SIDE { 0 } else { LEAVES_PER_SIDE as u8 };
    let query = Query::Find { ring, target: Point(home), count, neighbour: me };
    scene.ask(first, query, Purpose::Neighbour(ring));
}
