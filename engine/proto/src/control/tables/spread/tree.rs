//! Passing a wave down a tree (E4), whose inner nodes are picked at random to spread the work.

use std::{collections::VecDeque, mem};

use crate::{
    Id, Peer, Point, Range,
    control::tables::{exchange::*, protocol::*},
    limits::{
        ring::LEAVES_PER_SIDE,
        route::{RECENT_WAVES_MAX, TAKE_OVERS_MAX, TREE_FAN_OUT},
    },
};

/// A node has fewer children than it might, if one wave would take over this part of its bucket.
const WAVES_A_BUCKET: usize = 48;

/// The latest waves, each with the span that was taken on, since a wave may come twice.
#[derive(Debug, Default)]
pub struct Tree(PerRing<VecDeque<(u16, Option<Range>)>>);

impl Tree {
    pub fn keep_rings(&mut self, rings: usize) {
        self.0.keep(rings);
    }

    /// Remembers `wave`, and returns whether it is new.
    pub fn note(&mut self, wave: &Wave, span: Option<Range>) -> bool {
        let recent = &mut self.0[wave.ring];
        let is_new = !recent.contains(&(wave.turn, span));
        if is_new {
            recent.truncate(RECENT_WAVES_MAX - 1);
            recent.push_front((wave.turn, span));
        }
        is_new
    }

    /// Starts `wave` on its way to the whole region.
    pub fn send_down(&mut self, scene: &mut Scene, wave: Wave) {
        self.note(&wave, None);
        pass_to_newcomer(scene, &wave);
        let span = scene.store.scope(wave.ring).region.range();
        split(scene, Branch { wave, span, failures: 0 }, scene.me(), TREE_FAN_OUT);
    }

    pub fn answer_span(&mut self, scene: &mut Scene, wave: Wave, span: Range) -> Response {
        let leaves = scene.leaves().iter().filter(|leaf| span.contains(leaf.id)).count();
        let is_among_leaves =
            wave.ring == 0 && leaves < LEAVES_PER_SIDE && scene.store.routers(0) == 0;
        let knows_all = !scene.is_copying[wave.ring] || is_among_leaves;
        if !knows_all || !scene.store.scope(wave.ring).region.range().covers(span) {
            return Response::Refused;
        }
        if self.note(&wave, Some(span)) {
            split(scene, Branch { wave, span, failures: 0 }, scene.me(), TREE_FAN_OUT);
        }
        Response::Accepted
    }
}

/// `child` has not taken `branch` on, so the nodes on both sides of it do.
pub fn take_over(scene: &mut Scene, branch: Branch, child: Peer) {
    if branch.failures < TAKE_OVERS_MAX && scene.has_budget(0.0) {
        split(scene, Branch { failures: branch.failures + 1, ..branch }, child.id, 2);
    }
}

/// The tips of a small wave get no span in which they would find their new neighbours.
pub fn pass_to_newcomer(scene: &mut Scene, wave: &Wave) {
    if let Some([_, next]) = scene.atlas.leaves().adjacent(scene.me())
        && !wave.is_of_a_storm
        && is_newcomer(scene, wave.ring, next)
    {
        scene.send(next.contact(), TableMessage::Wave(wave.clone()));
    }
}

/// Whether `leaf` is in no tree yet, because it has not been announced.
fn is_newcomer(scene: &Scene, ring: u8, leaf: Peer) -> bool {
    ring == 0 && scene.store.ring_covers(0, leaf.id) && scene.store.state(leaf.id).is_none()
}

/// The other nodes in `span`, clockwise. A root has a whole table of them.
fn span_members<'a>(scene: &Scene<'a>, ring: u8, span: Range) -> Vec<&'a Peer> {
    let entries = scene.store.within(ring, span).map(|(_, entry)| &entry.peer);
    let mut members: Vec<_> = entries.filter(|peer| peer.id != scene.me()).collect();
    let is_new = |leaf: &&Peer| {
        leaf.id != scene.me() && span.contains(leaf.id) && is_newcomer(scene, ring, **leaf)
    };
    for leaf in scene.leaves().iter().filter(is_new) {
        let place = members.partition_point(|it| it.id - span.start <= leaf.id - span.start);
        members.insert(place, leaf);
    }
    members
}

/// Passes a wave to all nodes in its span but `pivot`, through about `children` of them. No
/// child's span holds the pivot, which would get the wave a second time.
fn split(scene: &mut Scene, Branch { wave, span, failures }: Branch, pivot: Id, children: usize) {
    let (store, ring) = (scene.store, wave.ring);
    let (at, position) = (store.position(ring, pivot), |peer: &Peer| store.position(ring, peer.id));
    let sides = span.without(Range::new(at, at + Id::ONE));
    let sides: Vec<_> = sides.map(|side| (side, span_members(scene, wave.ring, side))).collect();
    let count: usize = sides.iter().map(|(_, members)| members.len()).sum();
    let affordable = scene.budget.burst_bytes() / WAVES_A_BUCKET / datagram_bytes(&wave);
    let fan_out = affordable.clamp(2, TREE_FAN_OUT);
    // Repair is cheaper than an answer from every tip, unless it has a storm's wave to mend.
    if count <= fan_out && !wave.is_of_a_storm {
        for peer in sides.into_iter().flat_map(|(_, members)| members) {
            scene.send(peer.contact(), TableMessage::Wave(wave.clone()));
        }
        return;
    }
    // As few parts as keep the tree shallow, since only inner nodes cost an answer.
    let parts = count.div_ceil(fan_out + 1).clamp(2, children.min(fan_out));
    for (side, members) in sides.into_iter().filter(|(_, members)| !members.is_empty()) {
        let parts = (parts * members.len() / count).clamp(1, members.len());
        let mut start = side.start;
        // Each part has about as many members.
        for part in 0..parts {
            let (first, past) = (members.len() * part / parts, members.len() * (part + 1) / parts);
            // The shortest position that parts two nodes.
            let between =
                |next: Id| next.truncate(next.shared_prefix(position(members[past - 1])) + 1);
            let end = members.get(past).map_or(side.end, |next| between(position(next)));
            let span = Range::new(mem::replace(&mut start, end), end);
            let child = pick_child(scene, &members[first..past]);
            let query = Query::Span(wave.clone(), Point(span.start), Point(span.end));
            scene.ask(child, query, Purpose::Span(Branch { wave: wave.clone(), span, failures }));
        }
    }
}

/// Any of `members`, but no newcomer over a router: it knows only its leaves.
fn pick_child(scene: &mut Scene, members: &[&Peer]) -> Peer {
    let child = *members[scene.rng.usize(..members.len())];
    let mut routers = members.iter().map(|&&peer| peer).filter(|peer| scene.store.is_router(peer));
    if scene.store.get(child.id).is_none() { routers.next().unwrap_or(child) } else { child }
}
