//! Carrying a `Locate` to the owner of its key, which answers it.

use super::{Desk, Directory, IdChooser, Leaf, id_with_prefix, message::*};
use crate::{
    Id, Peer,
    limits::ring::{LEAVES_MAX, ROUTED_HOPS_MAX},
};

/// The smallest step back from a key is 2 to minus this of the ring, under any node's usual share.
const SHORT_OF_KEY_BITS: u32 = 20;

pub fn handle(desk: &mut Desk, ids: &mut IdChooser, tables: &dyn Directory, message: &RingMessage) {
    let RingBody::Locate(locate @ Locate { key, origin, choose, by_leaves, hops }) = message.body
    else {
        return;
    };
    let (me, Some(intent), Some(charter)) = (desk.me.peer, desk.intent, &desk.me.charter) else {
        return;
    };
    if origin.session == me.session || hops == ROUTED_HOPS_MAX {
        return;
    }
    // Where one table holds the ring, the owner of zero chooses every ID, and so knows of those
    // that no table shows yet. If it cannot be reached, any member will do.
    let chooses_for_all = choose && tables.is_whole_ring();
    let key = if chooses_for_all { Id::ZERO } else { key };
    let answers_itself = intent.contains(key) || (chooses_for_all && by_leaves);
    // A stale entry for the origin's former self would swallow the request.
    let is_onward =
        |peer: &Peer| [origin, me, message.from].iter().all(|p| p.address != peer.address);
    let owns = |leaf: &&Leaf| leaf.member.range.contains(key) && leaf.peer() != message.from;
    let listed = |key| tables.next_hop(key).filter(|peer| !by_leaves && is_onward(peer));
    // Whoever is listed just short of the key is nearer than any leaf, in a large ring.
    let short_of_key = (1..=SHORT_OF_KEY_BITS).rev().map(|bits| key - (Id::MAX >> bits));
    let nearest = || {
        let known =
            desk.leaves.iter().map(Leaf::peer).chain(short_of_key.filter_map(listed).take(1));
        let nearest = known.min_by_key(|peer| peer.id.distance(key));
        nearest.filter(|peer| peer.id.distance(key) < me.id.distance(key))
    };
    let next =
        || (desk.leaves.iter().find(owns).map(Leaf::peer)).or_else(|| listed(key)).or_else(nearest);
    let answer = match (!answers_itself).then(next).flatten() {
        // Two copies of a routed request would double at every hop.
        Some(next) => {
            let onward = RingBody::Locate(Locate { key, hops: hops + 1, ..locate });
            return desk.send_once(next, desk.leaves.via(next), onward);
        }
        // It has just joined, and is still copying its table.
        None if choose && key == Id::ZERO && !chooses_for_all && !by_leaves => return,
        None if choose => {
            let listed = tables.owners().into_iter();
            let known: Vec<_> = listed.chain(desk.leaves.peers()).chain([me]).collect();
            let is_ring = tables.is_whole_ring() || desk.leaves.len() < LEAVES_MAX;
            let (prefix, clearance) = ids.choose(desk.now, origin, &known, is_ring);
            RingBody::Chosen { id: id_with_prefix(prefix, desk.rng), clearance }
        }
        None if key != me.id || origin.id != key => {
            RingBody::View { key, charter: charter.clone(), leaves: desk.leaves.members() }
        }
        None if desk.absence().is_some() => return,
        None => RingBody::Nak { reason: RingRefusal::DuplicateId, leaves: Vec::new() },
    };
    desk.send(origin, answer);
}
