//! Bringing a region's events together into waves (E4).
//!
//! Headers cost more than events do, so the announcers of a region share their trees. They hand
//! their events to one root, which sends them as a wave once the budget has made up for the last.
//! Each wave names the next root at random, to spread the work. In a storm a message from every
//! announcer would swamp the root, so the events go by way of a gatherer near each announcer.

use std::{mem, sync::Arc, time::Duration};

use super::backlog::{Backlog, Ground};
use crate::{
    Id, Peer, Time,
    control::tables::{exchange::*, protocol::*},
    limits::route::{EVENT_BYTES_MAX, HEADER_BYTES, REPORT_INTERVAL, TAKE_OVERS_MAX},
};

/// The share of the budget for waves. The rest pays for repair and table copies.
pub const WAVE_SHARE: f64 = 0.75;
/// A wave is received once and sent once a node, and some messages are acknowledged.
pub const WAVE_COST_FACTOR: f64 = 2.2;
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
struct Collector {
    /// What this node has taken on as a gatherer, and when it goes to the root.
    gathered: (Backlog, Time),
    /// What it has taken on as the root, and when it may leave.
    collected: (Backlog, Time),
    /// The turn of the last wave.
    turn: u16,
    last_wave_at: Time,
    /// When the budget will have made up for the waves so far.
    paid_at: Time,
}

#[derive(Debug)]
pub struct Waves {
    rings: PerRing<Collector>,
    /// What waves have cost the average node lately.
    load: TokenBucket,
}

impl Waves {
    pub fn new(budget: u32) -> Waves {
        Waves { rings: PerRing::default(), load: TokenBucket::new(f64::from(budget) * WAVE_SHARE) }
    }

    pub fn set_budget(&mut self, budget: u32) {
        self.load = Waves::new(budget).load;
    }

    pub fn keep_rings(&mut self, rings: usize) {
        self.rings.keep(rings);
    }

    pub fn len(&self) -> usize {
        self.rings.0.iter().map(|ring| ring.gathered.0.len() + ring.collected.0.len()).sum()
    }

    /// The base ring's turn, and the debt from waves, for a joiner.
    pub fn pace(&self, now: Time) -> (u16, u32) {
        (self.rings[0].turn, self.load.debt(now).try_into().unwrap_or(u32::MAX))
    }

    pub fn adopt_pace(&mut self, scene: &Scene, turn: u16, debt: u32) {
        self.rings[0].turn = turn;
        let unseen = (debt as usize).saturating_sub(self.load.debt(scene.now));
        self.load.spend(scene.now, unseen, scene.budget.burst_bytes());
    }

    /// How long the budget takes to pay for a wave with `bytes` of events.
    pub fn time_for(&self, scene: &Scene, bytes: usize) -> Duration {
        self.load.time_for(wave_cost(bytes), 1.0 / scene.store.rings().len() as f64)
    }

    /// The share of the bucket that waves could still take at once.
    pub fn storm_share_left(&self, scene: &Scene) -> f64 {
        let left = storm_bytes(scene).saturating_sub(self.load.debt(scene.now));
        left as f64 / scene.budget.burst_bytes() as f64
    }

    /// Hands `events` to the node that has the duty of `stage`.
    pub fn offer(&mut self, scene: &mut Scene, ring: u8, stage: Stage, events: Arc<[News]>) {
        self.place(scene, Offer { ring, stage, events, failed: Vec::new() });
    }

    /// `peer` has not taken `offer`, so it goes to the next.
    pub fn pass_over(&mut self, scene: &mut Scene, mut offer: Offer, peer: Peer) {
        offer.failed.push(peer.id);
        if scene.store.rings().contains(&offer.ring) {
            self.place(scene, offer);
        }
    }

    /// Gives what is left here to whoever is the root now.
    pub fn pass_collected_on(&mut self, scene: &mut Scene, ring: u8) {
        for events in mem::take(&mut self.rings[ring].collected.0).batches(scene.now) {
            self.offer(scene, ring, Stage::Root, events);
        }
    }

    /// Gives the root what this node has gathered, when it is time.
    pub fn send_gathered(&mut self, scene: &mut Scene, ring: u8) -> Time {
        let (gathered, due) = &mut self.rings[ring].gathered;
        if !gathered.is_empty() && scene.atlas.member().is_some() && scene.now < *due {
            return *due;
        }
        for events in mem::take(gathered).batches(scene.now) {
            self.offer(scene, ring, Stage::Root, events);
        }
        Time::NEVER
    }

    /// Sends what this node has collected, when it is time.
    pub fn send_collected(&mut self, scene: &mut Scene, ring: u8) -> Time {
        let Collector { collected: (collected, earliest), last_wave_at, .. } =
            &mut self.rings[ring];
        if collected.is_empty() {
            return Time::NEVER;
        }
        let allowed_at = scene.now + self.load.wait(scene.now, storm_bytes(scene));
        let due = allowed_at.max(scene.budget.refilled_at(scene.now, RESERVE));
        let due = due.max(*earliest).max(*last_wave_at + REPORT_INTERVAL);
        if scene.now < due {
            return due;
        }
        let events = collected.take(scene.now, wave_bytes_max(scene));
        self.start(scene, ring, events);
        self.send_collected(scene, ring)
    }

    /// Another node has sent `wave`, and named the next root.
    pub fn follow(&mut self, scene: &mut Scene, wave: &Wave) {
        self.count(scene, wave);
        let root = self.on_duty(scene, wave.ring, Stage::Root, &[]);
        let is_root = root.is_some_and(|root| root.id == scene.me());
        if !is_root && self.rings[wave.ring].collected.0.fits_one_message() {
            self.pass_collected_on(scene, wave.ring);
        }
    }

    fn place(&mut self, scene: &mut Scene, offer: Offer) {
        let Offer { ring, stage, .. } = offer;
        match self.on_duty(scene, ring, stage, &offer.failed) {
            Some(peer) if peer.id != scene.me() && offer.failed.len() < TAKE_OVERS_MAX => {
                let query = Query::Collect(ring, stage, offer.events.clone());
                scene.ask(peer, query, Purpose::Offer(offer));
            }
            _ if scene.atlas.member().is_some() => self.collect(scene, ring, stage, &offer.events),
            _ if stage == Stage::Gatherer => self.offer(scene, ring, Stage::Root, offer.events),
            _ => self.start(scene, ring, offer.events),
        }
    }

    fn on_duty(&self, scene: &Scene, ring: u8, stage: Stage, failed: &[Id]) -> Option<Peer> {
        let region = scene.store.scope(ring).region;
        // About as many gatherers as each has announcers.
        let bits = region.bits() + scene.store.ring_len(ring).max(1).ilog2() / 2;
        let point = match stage {
            Stage::Root => region.at(u64::from(self.rings[ring].turn) << 48),
            Stage::Gatherer => Region::around(scene.home(ring), bits).range().start,
        };
        let mut peers = scene.store.round_from(ring, point).map(|entry| entry.peer);
        peers.find(|peer| !failed.contains(&peer.id))
    }

    /// Takes on events that the table has already learnt, with the duty of `stage`.
    pub fn collect(&mut self, scene: &mut Scene, ring: u8, stage: Stage, events: &[News]) {
        // A join or a leave is soon followed by its neighbour's move. The wait is random, so that
        // of two nodes that both think it their turn, one goes first.
        let wait = self.time_for(scene, 0).mul_f64(0.1 + 0.1 * scene.rng.f64());
        let Collector { gathered, collected, paid_at, .. } = &mut self.rings[ring];
        let ((backlog, due), earliest) = match stage {
            Stage::Gatherer => (gathered, scene.now + wait),
            Stage::Root => (collected, scene.now.max(*paid_at)),
        };
        if backlog.is_empty() {
            *due = earliest + wait;
        }
        for event in events {
            let Some(id) = scene.store.subject(event) else { continue };
            backlog.push(scene, id, event.clone(), Ground::Announce);
        }
    }

    fn start(&mut self, scene: &mut Scene, ring: u8, events: Arc<[News]>) {
        // A root with a backlog keeps its turn, near enough: moving that would cost the next dearly.
        let Collector { collected, turn, .. } = &self.rings[ring];
        let turn = turn.wrapping_add(if collected.0.is_empty() { scene.rng.u16(1..) } else { 1 });
        debug_assert!(scene.store.rings().contains(&ring));
        let is_of_a_storm = encoded_bytes(&events) >= wave_bytes_max(scene) / 2;
        let wave = Wave { ring, turn, is_of_a_storm, events };
        self.count(scene, &wave);
        scene.order(Errand::SendDown(wave));
    }

    /// Every node sees every wave, so whichever is the next root knows how long to wait.
    fn count(&mut self, scene: &mut Scene, wave: &Wave) {
        let (now, bytes) = (scene.now, encoded_bytes(wave));
        let storm_ends = now + 2 * self.time_for(scene, wave_bytes_max(scene));
        scene.order(Errand::Passing(wave.clone(), storm_ends));
        // Waiting would not make the waves of a storm much cheaper, and the bucket is there for them.
        let (awaited, answers) = if wave.is_of_a_storm { (0, SPAN_BYTES) } else { (bytes, 0) };
        let cost = self.time_for(scene, awaited);
        self.load.spend(now, wave_cost(bytes + answers), scene.budget.burst_bytes());
        let Collector { turn, last_wave_at, paid_at, .. } = &mut self.rings[wave.ring];
        (*turn, *last_wave_at) = (wave.turn, now);
        *paid_at = (*paid_at).clamp(now, now + cost) + cost;
    }
}

/// What a wave of `bytes` costs each node, on average.
fn wave_cost(bytes: usize) -> usize {
    ((HEADER_BYTES + bytes) as f64 * WAVE_COST_FACTOR) as usize
}

fn wave_bytes_max(scene: &Scene) -> usize {
    (scene.budget.burst_bytes() / WAVES_A_BUCKET).clamp(WAVE_BYTES_MIN, EVENT_BYTES_MAX)
}

fn storm_bytes(scene: &Scene) -> usize {
    (scene.budget.burst_bytes() as f64 * STORM_SHARE) as usize
}
