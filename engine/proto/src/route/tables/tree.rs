//! Spreading events by tree (E4).
//!
//! Headers cost more than events do, so the announcers of a region share their trees. They hand
//! their events to one root, which sends them as a wave once the budget has made up for the last.
//! Each wave names the next root at random, and picks its inner nodes so, to spread the work.

use std::{mem, sync::Arc, time::Duration};

use super::{Tables, requests::Purpose};
use crate::{
    Id, Peer, Range, Time,
    limits::route::{
        EVENT_BYTES_MAX, HEADER_BYTES, LEAVES_A_SIDE, REPORT_INTERVAL, TAKE_OVERS_MAX, TREE_FAN_OUT,
    },
    route::{
        Event, Message, Point, Reply, Request, Wave,
        message::encoded_bytes,
        queue::{Duty, Queue},
    },
};

/// The share of the budget for waves. The rest pays for repair and table copies.
pub(super) const BUDGET_SHARE: f64 = 0.75;
/// A wave is received once and sent once a node, and about one message in ten is acknowledged.
pub(super) const COST_FACTOR: f64 = 2.2;
/// The share of the bucket that the waves of a storm may take.
const STORM_SHARE: f64 = 0.6;
/// A node has fewer children than it might, if one wave would take over 1/16 of its bucket.
const WAVES_A_BUCKET: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Tree {
    /// What this node has taken on as the root of the next wave.
    pub collected: Queue,
    /// The turn of the last wave.
    pub turn: u16,
    /// The last span taken on, in case its sender missed the answer.
    last_span: Option<(u16, Range)>,
    last_wave_at: Time,
    /// When the budget will have made up for the waves so far.
    paid_at: Time,
    /// A root waits until then, since a join or a leave is soon followed by its neighbour's move.
    gathered_at: Time,
}

/// What a wave of `bytes` costs each node, on average.
fn wave_cost(bytes: usize) -> usize {
    ((HEADER_BYTES + bytes) as f64 * COST_FACTOR) as usize
}

impl Tables {
    /// Hands `events` to the next root, passing over the nodes that have `failed` to take them.
    pub(super) fn offer(&mut self, ring: u8, events: Arc<[Event]>, failed: Vec<Id>) {
        if !self.store.rings().contains(&ring) {
            return;
        }
        match self.root(ring, &failed) {
            Some(root) if root.id != self.my_id() && failed.len() < TAKE_OVERS_MAX => {
                let request = Request::Collect(ring, events.clone());
                self.request(root, request, Purpose::Offer { ring, events, failed });
            }
            _ if self.is_member => self.collect(ring, &events),
            _ => self.start_wave(ring, events),
        }
    }

    fn root(&self, ring: u8, failed: &[Id]) -> Option<Peer> {
        let turn = self.lanes[usize::from(ring)].tree.turn;
        let point = self.store.scope(ring).region.at(u64::from(turn) << 48);
        let mut peers = self.store.round_from(ring, point).map(|(_, entry)| entry.peer);
        peers.find(|peer| !failed.contains(&peer.id))
    }

    pub(super) fn handle_collect(&mut self, ring: u8, events: &[Event]) -> Reply {
        // A whole table has no rotated rings of its own.
        if !self.store.rings().contains(&ring) || self.lane(ring).copy.is_some() {
            return Reply::Refused;
        }
        self.collect(ring, events);
        Reply::Accepted
    }

    fn collect(&mut self, ring: u8, events: &[Event]) {
        let (now, bound) = (self.now, self.queue_bound());
        if self.lane(ring).tree.collected.is_empty() {
            // At random, so that of two nodes that both think it their turn, one goes first.
            let wait = self.wave_time(0).mul_f64(0.1 + 0.1 * self.rng.f64());
            let tree = &mut self.lane(ring).tree;
            tree.gathered_at = tree.paid_at.max(now) + wait;
        }
        for event in events {
            self.learn(event);
            if let Some(id) = self.store.subject(event) {
                self.lane(ring).tree.collected.push(now, id, event.clone(), Duty::Announce, bound);
            }
        }
    }

    /// How long the budget takes to pay for a wave with `bytes` of events.
    pub(super) fn wave_time(&self, bytes: usize) -> Duration {
        self.wave_load.time_for(wave_cost(bytes), 1.0 / self.store.rings().len() as f64)
    }

    /// Sends what this node has collected, when it is time.
    pub(super) fn send_wave(&mut self, ring: u8) -> Time {
        let (now, tree) = (self.now, &self.lanes[usize::from(ring)].tree);
        if tree.collected.is_empty() {
            return Time::NEVER;
        }
        let allowed_at =
            now + self.wave_load.wait(now, (self.burst_bytes() as f64 * STORM_SHARE) as usize);
        let due = tree.gathered_at.max(allowed_at).max(tree.last_wave_at + REPORT_INTERVAL);
        if now < due {
            return due;
        }
        let events = self.lane(ring).tree.collected.take(now);
        self.start_wave(ring, events);
        self.pass_collected_on(ring);
        self.send_wave(ring)
    }

    fn start_wave(&mut self, ring: u8, events: Arc<[Event]>) {
        let turn = self.lane(ring).tree.turn.wrapping_add(self.rng.u16(1..));
        let wave = Wave { ring, turn, events };
        self.count_wave(&wave);
        self.pass_to_newcomers(&wave);
        self.split(&wave, self.store.scope(ring).region.range(), TREE_FAN_OUT);
    }

    /// Gives what is left here to whoever is the root now.
    pub(super) fn pass_collected_on(&mut self, ring: u8) {
        let mut collected = mem::take(&mut self.lane(ring).tree.collected);
        while !collected.is_empty() {
            self.offer(ring, collected.take(self.now), Vec::new());
        }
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
            self.pass_to_newcomers(wave);
        }
        if self.store.rings().contains(&wave.ring) && self.lane(wave.ring).tree.turn != wave.turn {
            self.count_wave(wave);
            self.pass_collected_on(wave.ring);
        }
    }

    /// A joiner is in no tree until it has been announced, and must not miss the waves until then.
    fn pass_to_newcomers(&mut self, wave: &Wave) {
        let me = self.my_id();
        let is_new =
            |leaf: &Peer| self.store.ring_covers(0, leaf.id) && self.store.state(leaf.id).is_none();
        if wave.ring == 0 && self.adjacent_leaves().is_some_and(|[_, after]| is_new(&after)) {
            let mut following = self.leaves.clone();
            following.sort_unstable_by_key(|leaf| leaf.id - me);
            let newcomers: Vec<Peer> =
                following.into_iter().take(LEAVES_A_SIDE).take_while(is_new).collect();
            for newcomer in newcomers {
                self.send(newcomer.contact(), Message::Wave(wave.clone()));
            }
        }
    }

    /// Every node sees every wave, so whichever is the next root knows how long to wait.
    fn count_wave(&mut self, wave: &Wave) {
        self.count_flood(wave.ring, &wave.events);
        let bytes = encoded_bytes(wave);
        let is_storm = bytes >= EVENT_BYTES_MAX / 2;
        if is_storm {
            self.fall_behind();
        }
        // Waiting would not make the waves of a storm much cheaper, and the bucket is there for them.
        let (now, cost) = (self.now, self.wave_time(if is_storm { 0 } else { bytes }));
        self.wave_load.spend(now, wave_cost(bytes), self.burst_bytes());
        let tree = &mut self.lane(wave.ring).tree;
        tree.turn = wave.turn;
        tree.last_wave_at = now;
        tree.paid_at = tree.paid_at.clamp(now, now + cost) + cost;
    }

    pub(super) fn handle_span(&mut self, wave: &Wave, span: Range) -> Reply {
        self.handle_wave(wave);
        if self.lane(wave.ring).copy.is_some()
            || !self.store.scope(wave.ring).region.range().covers(span)
        {
            return Reply::Refused;
        }
        let this = Some((wave.turn, span));
        if mem::replace(&mut self.lane(wave.ring).tree.last_span, this) != this {
            self.split(wave, span, TREE_FAN_OUT);
        }
        Reply::Accepted
    }

    /// The other nodes in `span`, with their positions.
    fn span_members(&self, ring: u8, span: Range, without: &[Id]) -> Vec<(Id, Peer)> {
        let members = self.store.within(ring, span).map(|(at, entry)| (at, entry.peer));
        members.filter(|(_, peer)| peer.id != self.my_id() && !without.contains(&peer.id)).collect()
    }

    /// Passes `wave` to all other nodes in `span`, through at most `children` of them.
    pub(super) fn split(&mut self, wave: &Wave, span: Range, children: usize) {
        let members = self.span_members(wave.ring, span, &[]);
        let affordable = self.burst_bytes() / WAVES_A_BUCKET / (HEADER_BYTES + encoded_bytes(wave));
        let fan_out = affordable.clamp(2, TREE_FAN_OUT);
        if members.len() <= fan_out {
            for (_, peer) in members {
                self.send(peer.contact(), Message::Wave(wave.clone()));
            }
            return;
        }
        // As few parts as keep the tree shallow, since only inner nodes cost an answer.
        let parts = members.len().div_ceil(fan_out + 1).clamp(2, children.min(fan_out));
        let mut start = span.start;
        for part in 0..parts {
            let (first, past) = (members.len() * part / parts, members.len() * (part + 1) / parts);
            // The shortest position that parts two nodes.
            let between = |&(next, _): &(Id, Peer)| {
                next.truncate(next.shared_prefix(members[past - 1].0) + 1)
            };
            let end = members.get(past).map_or(span.end, between);
            let child = members[self.rng.usize(first..past)].1;
            self.delegate(child, wave.clone(), Range::new(start, end), Vec::new());
            start = end;
        }
    }

    /// Another node takes `span` over from those that have `failed` to answer.
    pub(super) fn take_over(&mut self, wave: Wave, span: Range, failed: Vec<Id>) {
        let members = self.span_members(wave.ring, span, &failed);
        if let Some((_, child)) = self.rng.choice(members).filter(|_| failed.len() < TAKE_OVERS_MAX)
        {
            self.delegate(child, wave, span, failed);
        }
    }

    fn delegate(&mut self, child: Peer, wave: Wave, span: Range, failed: Vec<Id>) {
        let request = Request::Span(wave.clone(), Point(span.start), Point(span.end));
        self.request(child, request, Purpose::Span { wave, span, failed });
    }
}
