//! Bringing a region's events together into waves (E4).
//!
//! Headers cost more than events do, so the announcers of a region share their trees. They hand
//! their events to one root, which sends them as a wave once the budget has made up for the last.
//! Each wave names the next root at random, to spread the work. In a storm a message from every
//! announcer would swamp the root, so the events go by way of a gatherer near each announcer.

use std::{mem, sync::Arc, time::Duration};

use super::{Tables, requests::Purpose};
use crate::{
    Id, Peer, Time,
    limits::route::{EVENT_BYTES_MAX, HEADER_BYTES, REPORT_INTERVAL, TAKE_OVERS_MAX},
    route::{
        Event, Region, Reply, Request, Stage, Wave,
        message::encoded_bytes,
        queue::{Duty, Queue},
    },
};

/// The share of the budget for waves. The rest pays for repair and table copies.
pub(super) const BUDGET_SHARE: f64 = 0.75;
/// A wave is received once and sent once a node, and some messages are acknowledged.
pub(super) const COST_FACTOR: f64 = 2.2;
/// What a span and its answer add, which in a storm every node has.
const SPAN_BYTES: usize = HEADER_BYTES + 2 * Id::BYTES;
/// The share of the bucket that the waves of a storm may take.
const STORM_SHARE: f64 = 0.35;
/// A wave is kept to this part of the bucket, where that leaves room for a few events.
const WAVES_A_BUCKET: usize = 40;
const WAVE_BYTES_MIN: usize = 300;
/// A root, which has paid for the collecting too, waits while its bucket holds less than this.
const RESERVE: f64 = 0.15;

#[derive(Debug, Default)]
pub(super) struct Collector {
    /// What this node has taken on as a gatherer, and when it goes to the root.
    gathered: Queue,
    gathered_at: Time,
    /// What it has taken on as the root, and when it may leave.
    collected: Queue,
    collected_at: Time,
    /// The turn of the last wave.
    pub turn: u16,
    last_wave_at: Time,
    /// When the budget will have made up for the waves so far.
    paid_at: Time,
}

impl Collector {
    pub fn len(&self) -> usize {
        self.gathered.len() + self.collected.len()
    }
}

/// What a wave of `bytes` costs each node, on average.
fn wave_cost(bytes: usize) -> usize {
    ((HEADER_BYTES + bytes) as f64 * COST_FACTOR) as usize
}

impl Tables {
    /// Hands `events` to the node that has the duty of `stage`, passing over those that have
    /// `failed` to take them.
    pub(super) fn offer(&mut self, ring: u8, stage: Stage, events: Arc<[Event]>, failed: Vec<Id>) {
        if !self.store.rings().contains(&ring) {
            return;
        }
        match self.on_duty(ring, stage, &failed) {
            Some(peer) if peer.id != self.my_id() && failed.len() < TAKE_OVERS_MAX => {
                let request = Request::Collect(ring, stage, events.clone());
                self.request(peer, request, Purpose::Offer { ring, stage, events, failed });
            }
            _ if self.is_member => self.collect(ring, stage, &events),
            _ if stage == Stage::Gatherer => self.offer(ring, Stage::Root, events, Vec::new()),
            _ => self.start_wave(ring, events),
        }
    }

    fn on_duty(&self, ring: u8, stage: Stage, failed: &[Id]) -> Option<Peer> {
        let region = self.store.scope(ring).region;
        let point = match stage {
            Stage::Root => region.at(u64::from(self.lanes[usize::from(ring)].collector.turn) << 48),
            // About as many gatherers as each has announcers.
            Stage::Gatherer => {
                let bits = region.bits() + self.store.ring_len(ring).max(1).ilog2() / 2;
                Region::around(self.config.position(ring, self.my_id()), bits).range().start
            }
        };
        let mut peers = self.store.round_from(ring, point).map(|(_, entry)| entry.peer);
        peers.find(|peer| !failed.contains(&peer.id))
    }

    pub(super) fn handle_collect(&mut self, ring: u8, stage: Stage, events: &[Event]) -> Reply {
        // A whole table has no rotated rings of its own.
        if !self.store.rings().contains(&ring) || self.lane(ring).copy.is_some() {
            return Reply::Refused;
        }
        self.collect(ring, stage, events);
        Reply::Accepted
    }

    fn collect(&mut self, ring: u8, stage: Stage, events: &[Event]) {
        let (now, bound) = (self.now, self.queue_bound());
        // A join or a leave is soon followed by its neighbour's move. The wait is random, so that
        // of two nodes that both think it their turn, one goes first.
        let wait = self.wave_time(0).mul_f64(0.1 + 0.1 * self.rng.f64());
        for event in events {
            self.learn(event);
            let Some(id) = self.store.subject(event) else { continue };
            let collector = &mut self.lane(ring).collector;
            let (queue, due, earliest) = match stage {
                Stage::Gatherer => {
                    (&mut collector.gathered, &mut collector.gathered_at, now + wait)
                }
                Stage::Root => {
                    (&mut collector.collected, &mut collector.collected_at, collector.paid_at)
                }
            };
            if queue.is_empty() {
                *due = earliest.max(now) + wait;
            }
            queue.push(now, id, event.clone(), Duty::Announce, bound);
        }
    }

    /// How long the budget takes to pay for a wave with `bytes` of events.
    pub(super) fn wave_time(&self, bytes: usize) -> Duration {
        self.wave_load.time_for(wave_cost(bytes), 1.0 / self.store.rings().len() as f64)
    }

    /// Gives the root what this node has gathered, when it is time.
    pub(super) fn send_gathered(&mut self, ring: u8) -> Time {
        let (now, is_member) = (self.now, self.is_member);
        let collector = &mut self.lane(ring).collector;
        if !collector.gathered.is_empty() && is_member && now < collector.gathered_at {
            return collector.gathered_at;
        }
        let gathered = mem::take(&mut collector.gathered);
        self.offer_to_root(ring, gathered);
        Time::NEVER
    }

    /// Gives what is left here to whoever is the root now.
    pub(super) fn pass_collected_on(&mut self, ring: u8) {
        let collected = mem::take(&mut self.lane(ring).collector.collected);
        self.offer_to_root(ring, collected);
    }

    fn offer_to_root(&mut self, ring: u8, mut queue: Queue) {
        while !queue.is_empty() {
            self.offer(ring, Stage::Root, queue.take(self.now), Vec::new());
        }
    }

    /// Sends what this node has collected, when it is time.
    pub(super) fn send_wave(&mut self, ring: u8) -> Time {
        let (now, collector) = (self.now, &self.lanes[usize::from(ring)].collector);
        if collector.collected.is_empty() {
            return Time::NEVER;
        }
        let allowed_at = now + self.wave_load.wait(now, self.storm_bytes());
        let due = [allowed_at, self.budget_at(RESERVE), collector.last_wave_at + REPORT_INTERVAL];
        let due = due.into_iter().fold(collector.collected_at, Time::max);
        if now < due {
            return due;
        }
        let bytes_max = self.wave_bytes_max();
        let events = self.lane(ring).collector.collected.take_up_to(now, bytes_max);
        self.start_wave(ring, events);
        self.send_wave(ring)
    }

    fn wave_bytes_max(&self) -> usize {
        (self.burst_bytes() / WAVES_A_BUCKET).clamp(WAVE_BYTES_MIN, EVENT_BYTES_MAX)
    }

    fn storm_bytes(&self) -> usize {
        (self.burst_bytes() as f64 * STORM_SHARE) as usize
    }

    /// The share of the bucket that waves could still take at once.
    pub(super) fn storm_share_left(&self) -> f64 {
        let left = self.storm_bytes().saturating_sub(self.wave_load.debt(self.now));
        left as f64 / self.burst_bytes() as f64
    }

    fn start_wave(&mut self, ring: u8, events: Arc<[Event]>) {
        // A root with a backlog keeps its turn, near enough: moving that would cost the next dearly.
        let has_backlog = !self.lane(ring).collector.collected.is_empty();
        let step = if has_backlog { 1 } else { self.rng.u16(1..) };
        let turn = self.lane(ring).collector.turn.wrapping_add(step);
        let is_of_a_storm = encoded_bytes(&events) >= self.wave_bytes_max() / 2;
        let wave = Wave { ring, turn, is_of_a_storm, events };
        self.count_wave(&wave);
        self.send_down(&wave);
    }

    /// Another node has sent `wave`, and named the next root.
    pub(super) fn follow_turn(&mut self, wave: &Wave) {
        self.count_wave(wave);
        let is_root =
            self.on_duty(wave.ring, Stage::Root, &[]).is_some_and(|p| p.id == self.my_id());
        if !is_root && self.lane(wave.ring).collector.collected.fits_one_message() {
            self.pass_collected_on(wave.ring);
        }
    }

    /// Every node sees every wave, so whichever is the next root knows how long to wait.
    fn count_wave(&mut self, wave: &Wave) {
        self.count_flood(wave.ring, &wave.events);
        self.note_spread(&wave.events);
        let (now, bytes) = (self.now, encoded_bytes(wave));
        if wave.is_of_a_storm {
            self.fall_behind();
            self.repair.paused_until = now + 2 * self.wave_time(self.wave_bytes_max());
        }
        // Waiting would not make the waves of a storm much cheaper, and the bucket is there for them.
        let cost = self.wave_time(if wave.is_of_a_storm { 0 } else { bytes });
        let answers = if wave.is_of_a_storm { SPAN_BYTES } else { 0 };
        self.wave_load.spend(now, wave_cost(bytes + answers), self.burst_bytes());
        let collector = &mut self.lane(wave.ring).collector;
        collector.turn = wave.turn;
        collector.last_wave_at = now;
        collector.paid_at = collector.paid_at.clamp(now, now + cost) + cost;
    }
}
