//! Passing a wave down a tree (E4), whose inner nodes are picked at random to spread the work.

use std::collections::VecDeque;

use super::{Tables, requests::Purpose};
use crate::{
    Id, Peer, Point, Range,
    limits::route::{HEADER_BYTES, LEAVES_A_SIDE, RECENT_WAVES_MAX, TAKE_OVERS_MAX, TREE_FAN_OUT},
    route::{Message, Reply, Request, Wave, message::encoded_bytes},
};

/// A node has fewer children than it might, if one wave would take over this part of its bucket.
const WAVES_A_BUCKET: usize = 48;

/// The latest waves, each with the span that was taken on, since a wave may come twice.
#[derive(Debug, Default)]
pub(super) struct Recent(VecDeque<(u16, Option<Range>)>);

impl Recent {
    /// Returns whether it is new.
    fn insert(&mut self, turn: u16, span: Option<Range>) -> bool {
        let is_new = !self.0.contains(&(turn, span));
        if is_new {
            self.0.truncate(RECENT_WAVES_MAX - 1);
            self.0.push_front((turn, span));
        }
        is_new
    }
}

impl Tables {
    /// Starts `wave` on its way to the whole region.
    pub(super) fn send_down(&mut self, wave: &Wave) {
        self.lane(wave.ring).recent.insert(wave.turn, None);
        self.pass_to_newcomer(wave);
        let span = self.store.scope(wave.ring).region.range();
        self.split(wave, span, self.my_id(), TREE_FAN_OUT, 0);
    }

    pub(super) fn handle_wave(&mut self, wave: &Wave) {
        let mut is_news = false;
        for event in wave.events.iter() {
            if self.learn(event).is_some() {
                self.size.count(event);
                is_news = true;
            }
        }
        // Only news, or waves could circle among newcomers.
        if is_news {
            self.pass_to_newcomer(wave);
        }
        if self.store.rings().contains(&wave.ring)
            && self.lane(wave.ring).recent.insert(wave.turn, None)
        {
            self.follow_turn(wave);
        }
    }

    /// The leaves that are in no tree yet, because they have not been announced.
    fn newcomers(&self, ring: u8) -> impl Iterator<Item = Peer> {
        self.leaves.iter().copied().filter(move |leaf| {
            ring == 0 && self.store.ring_covers(0, leaf.id) && self.store.state(leaf.id).is_none()
        })
    }

    /// The tips of a small wave get no span in which they would find their new neighbours.
    fn pass_to_newcomer(&mut self, wave: &Wave) {
        if let Some([_, next]) = self.adjacent_leaves()
            && !wave.is_of_a_storm
            && self.newcomers(wave.ring).any(|leaf| leaf == next)
        {
            self.send(next.contact(), Message::Wave(wave.clone()));
        }
    }

    pub(super) fn handle_span(&mut self, wave: &Wave, span: Range) -> Reply {
        self.handle_wave(wave);
        let leaves = self.leaves.iter().filter(|leaf| span.contains(leaf.id));
        let is_among_leaves =
            wave.ring == 0 && leaves.count() < LEAVES_A_SIDE && self.store.routers(0) == 0;
        let knows_all = self.lane(wave.ring).copy.is_none() || is_among_leaves;
        if !knows_all || !self.store.scope(wave.ring).region.range().covers(span) {
            return Reply::Refused;
        }
        if self.lane(wave.ring).recent.insert(wave.turn, Some(span)) {
            self.split(wave, span, self.my_id(), TREE_FAN_OUT, 0);
        }
        Reply::Accepted
    }

    /// `child` has not taken `span` on, so the nodes on both sides of it do.
    pub(super) fn take_over(&mut self, wave: &Wave, span: Range, child: Peer, failures: usize) {
        if failures < TAKE_OVERS_MAX && self.has_budget(0.0) {
            self.split(wave, span, child.id, 2, failures + 1);
        }
    }

    /// The other nodes in `span` with their positions, clockwise.
    fn span_members(&self, ring: u8, span: Range) -> Vec<(Id, Peer)> {
        let entries = self.store.within(ring, span).map(|(at, entry)| (at, entry.peer));
        let newcomers = self.newcomers(ring).filter(|leaf| span.contains(leaf.id));
        let mut members: Vec<_> = entries.chain(newcomers.map(|leaf| (leaf.id, leaf))).collect();
        members.retain(|(_, peer)| peer.id != self.my_id());
        members.sort_by_key(|&(at, _)| at - span.start);
        members
    }

    /// Passes `wave` to all nodes in `span` but `pivot`, through about `children` of them. No
    /// child's span holds the pivot, which would get the wave a second time.
    fn split(&mut self, wave: &Wave, span: Range, pivot: Id, children: usize, failures: usize) {
        let at = self.config.position(wave.ring, pivot);
        let sides = span.without(Range::new(at, at + Id::ONE));
        let sides: Vec<_> = sides.map(|side| (side, self.span_members(wave.ring, side))).collect();
        let count: usize = sides.iter().map(|(_, members)| members.len()).sum();
        let affordable = self.burst_bytes() / WAVES_A_BUCKET / (HEADER_BYTES + encoded_bytes(wave));
        let fan_out = affordable.clamp(2, TREE_FAN_OUT);
        // Repair is cheaper than an answer from every tip, unless it has a storm's wave to mend.
        if count <= fan_out && !wave.is_of_a_storm {
            for (_, peer) in sides.into_iter().flat_map(|(_, members)| members) {
                self.send(peer.contact(), Message::Wave(wave.clone()));
            }
            return;
        }
        // As few parts as keep the tree shallow, since only inner nodes cost an answer.
        let parts = count.div_ceil(fan_out + 1).clamp(2, children.min(fan_out));
        for (side, members) in sides.into_iter().filter(|(_, members)| !members.is_empty()) {
            let parts = (parts * members.len() / count).clamp(1, members.len());
            for (child, span) in self.pick_children(side, &members, parts) {
                let request = Request::Span(wave.clone(), Point(span.start), Point(span.end));
                self.request(child, request, Purpose::Span { wave: wave.clone(), span, failures });
            }
        }
    }

    /// Cuts `span` into `parts` with about as many of its `members` each, and picks one in each.
    fn pick_children(
        &mut self,
        span: Range,
        members: &[(Id, Peer)],
        parts: usize,
    ) -> Vec<(Peer, Range)> {
        let mut start = span.start;
        let pick = |part: usize| {
            let (first, past) = (members.len() * part / parts, members.len() * (part + 1) / parts);
            // The shortest position that parts two nodes.
            let between = |&(next, _): &(Id, Peer)| {
                next.truncate(next.shared_prefix(members[past - 1].0) + 1)
            };
            let end = members.get(past).map_or(span.end, between);
            let mut child = members[self.rng.usize(first..past)].1;
            if self.store.get(child.id).is_none() {
                // A newcomer knows only its leaves, and no router is among those.
                let mut peers = members[first..past].iter().map(|&(_, peer)| peer);
                child = peers.find(|peer| self.store.is_router(peer)).unwrap_or(child);
            }
            (child, Range::new(std::mem::replace(&mut start, end), end))
        };
        (0..parts).map(pick).collect()
    }
}
