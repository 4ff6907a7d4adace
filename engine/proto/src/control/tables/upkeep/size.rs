//! How many entries the table should hold, and so how wide its regions are (T2, T5).

use crate::{
    Time,
    control::tables::{
        atlas::Atlas,
        exchange::Scene,
        protocol::*,
        spread::{WAVE_COST_FACTOR, WAVE_SHARE},
    },
    limits::{
        ring::LEAVES_PER_SIDE,
        route::{CHURN_SAMPLES, RESIZE_INTERVAL, TABLE_ENTRIES_MIN},
    },
};

/// The regions change only if they would also change for a cluster this much nearer to what
/// they are now for.
const HYSTERESIS: f64 = 1.2;
/// The share of a wave's bytes that may be events. Any more, and waves become too rare.
const EVENT_SHARE: f64 = 0.8;

#[derive(Debug, Default)]
pub struct TableSize {
    /// How many entries the table should hold.
    entries: usize,
    recent_entries: usize,
    /// Bytes of events for each entry, in millionths a second, over the latest intervals.
    churn: [u32; CHURN_SAMPLES],
    event_bytes: usize,
    sampled_at: Time,
    /// How far the regions were off when a wider table last counted the nodes better.
    correction: f64,
}

impl TableSize {
    pub fn new(now: Time, entries: usize) -> TableSize {
        TableSize { entries, sampled_at: now, correction: 1.0, ..TableSize::default() }
    }

    /// How many entries the table has held lately, or is about to. The bucket follows this, or it
    /// would shrink just when a storm has drawn on it.
    pub fn recent_entries(&self) -> usize {
        self.recent_entries
    }

    /// Counts an event that was news.
    pub fn count(&mut self, event: &News) {
        self.event_bytes = self.event_bytes.saturating_add(encoded_bytes(event));
    }

    pub fn churn(&self) -> u32 {
        let mut sorted = self.churn;
        sorted.sort_unstable();
        sorted[CHURN_SAMPLES / 2]
    }

    /// An estimate of how many nodes the cluster has; exact while one table holds them all.
    pub fn nodes(&self, atlas: &Atlas) -> f64 {
        let (store, leaves) = (atlas.store(), atlas.leaves().peers());
        if store.bits() == 0 {
            return store.online_len() as f64;
        }
        let others: usize = store.rings().map(|ring| store.ring_len(ring).saturating_sub(1)).sum();
        let by_table = others as f64 / store.rings().len() as f64 * 2f64.powi(store.bits() as i32);
        // Nearly empty regions say less than the density of the leaf set.
        let reach = leaves.iter().map(|leaf| leaf.id.distance(store.my_id())).max();
        let span = reach.filter(|_| others < LEAVES_PER_SIDE).map(|reach| 2.0 * reach.fraction());
        let estimate = span.map_or(by_table, |span| leaves.len() as f64 / span.max(f64::EPSILON));
        estimate.max(1.0) * self.correction
    }

    /// A joiner starts from the churn that its neighbour has seen, and so from that node's size
    /// scaled by their budgets. Returns the prefix length of its regions.
    pub fn adopt(&mut self, scene: &Scene, nodes: u64, churn: u32) -> u32 {
        (self.churn, self.correction) = ([churn; CHURN_SAMPLES], 1.0);
        self.fit(scene);
        self.recent_entries = self.entries.min(nodes as usize);
        scene.store.config().region_bits(self.entries, nodes as f64)
    }

    /// Follows the budget once a minute.
    pub fn poll(&mut self, scene: &Scene) -> Time {
        let (elapsed, online) = (scene.now - self.sampled_at, scene.store.online_len());
        if elapsed >= RESIZE_INTERVAL {
            let entry_seconds = online.max(1) as f64 * elapsed.as_secs_f64();
            self.churn.rotate_right(1);
            self.churn[0] = (self.event_bytes as f64 * 1e6 / entry_seconds) as u32;
            (self.event_bytes, self.sampled_at) = (0, scene.now);
            self.fit(scene);
            self.recent_entries -= self.recent_entries.div_ceil(CHURN_SAMPLES);
        }
        self.recent_entries = self.recent_entries.max(online);
        self.sampled_at + RESIZE_INTERVAL
    }

    /// The prefix length to change to, if the cluster has outgrown the regions or the reverse.
    pub fn wanted_bits(&mut self, atlas: &Atlas) -> Option<u32> {
        let store = atlas.store();
        if store.online_len() >= store.online_bound() {
            // A full table counts no further, so an estimate that is too low would never rise.
            self.correction = self.correction.max(1.0);
        }
        let (nodes, bits) = (self.nodes(atlas), store.bits());
        let bits_for = |nodes| store.config().region_bits(self.entries, nodes);
        // A whole table counts exactly, and must not outgrow its size.
        let narrower = bits_for(if bits == 0 { nodes } else { nodes / HYSTERESIS }) > bits;
        let wider = bits_for(nodes * HYSTERESIS) < bits;
        // A step at a time: the wider table may show that the estimate was too low.
        (narrower || wider)
            .then(|| if wider && bits_for(nodes) > 0 { bits - 1 } else { bits_for(nodes) })
    }

    /// The regions have changed. Narrower ones keep to the count of the wider ones before them.
    pub fn correct(&mut self, atlas: &Atlas, wider_count: Option<f64>) {
        self.correction = 1.0;
        self.correction = wider_count.map_or(1.0, |count| count / self.nodes(atlas));
    }

    fn fit(&mut self, scene: &Scene) {
        let for_events = f64::from(scene.budget.rate()) * WAVE_SHARE * EVENT_SHARE;
        let an_entry = f64::from(self.churn().max(1)) / 1e6 * WAVE_COST_FACTOR;
        let most = scene.store.config().table_size();
        self.entries = ((for_events / an_entry) as usize).clamp(TABLE_ENTRIES_MIN, most);
    }
}
