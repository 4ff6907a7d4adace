//! How many entries the table should hold, and so how wide its regions are (T2, T5).

use super::{Tables, collect};
use crate::{
    Peer, Time,
    limits::route::{CHURN_SAMPLES, LEAVES_A_SIDE, RESIZE_INTERVAL, TABLE_ENTRIES_MIN},
    route::{Event, Reply, TableConfig, message::encoded_bytes, queue::Duty},
};

/// The regions change only if they would also change for a cluster this much nearer to what
/// they are now for.
const HYSTERESIS: f64 = 1.2;
/// The share of a wave's bytes that may be events. Any more, and waves become too rare.
const EVENT_SHARE: f64 = 0.8;

#[derive(Debug)]
pub(super) struct Size {
    /// How many entries the table should hold.
    pub entries: usize,
    /// How many it has held lately, or is about to. The bucket follows this, or it would shrink
    /// just when a storm has drawn on it.
    pub recent_entries: usize,
    /// Bytes of events for each entry, in millionths a second, over the latest intervals.
    churn: [u32; CHURN_SAMPLES],
    event_bytes: usize,
    sampled_at: Time,
    /// How far the regions were off when a wider table last counted the nodes better.
    correction: f64,
}

impl Size {
    pub fn new(now: Time, config: &TableConfig) -> Size {
        let churn = [0; CHURN_SAMPLES];
        Size {
            entries: config.table_size(),
            recent_entries: 0,
            churn,
            event_bytes: 0,
            sampled_at: now,
            correction: 1.0,
        }
    }

    /// Counts an event that was news.
    pub fn count(&mut self, event: &Event) {
        self.event_bytes = self.event_bytes.saturating_add(encoded_bytes(event));
    }

    fn churn(&self) -> u32 {
        let mut sorted = self.churn;
        sorted.sort_unstable();
        sorted[CHURN_SAMPLES / 2]
    }

    fn fit(&mut self, config: &TableConfig) {
        let for_events = f64::from(config.budget) * collect::BUDGET_SHARE * EVENT_SHARE;
        let an_entry = f64::from(self.churn().max(1)) / 1e6 * collect::COST_FACTOR;
        self.entries =
            ((for_events / an_entry) as usize).clamp(TABLE_ENTRIES_MIN, config.table_size());
    }
}

impl Tables {
    /// An estimate of how many nodes the cluster has; exact while one table holds them all.
    pub fn cluster_size(&self) -> f64 {
        let bits = self.store.bits();
        if bits == 0 {
            return self.store.online_len() as f64;
        }
        let others: usize =
            self.store.rings().map(|ring| self.store.ring_len(ring).saturating_sub(1)).sum();
        let by_table = others as f64 / self.store.rings().len() as f64 * 2f64.powi(bits as i32);
        let by_leaves = self.size_by_leaves().filter(|_| others < LEAVES_A_SIDE);
        by_leaves.unwrap_or(by_table).max(1.0) * self.size.correction
    }

    /// The cluster's size, if all of it is as dense as the leaf set.
    fn size_by_leaves(&self) -> Option<f64> {
        let reach = self.leaves.iter().map(|leaf| leaf.id.distance(self.my_id())).max()?;
        Some(self.leaves.len() as f64 / (2.0 * reach.fraction()).max(f64::EPSILON))
    }

    pub(super) fn shape(&self) -> Reply {
        let (nodes, turn) = (self.cluster_size() as u64, self.lanes[0].collector.turn);
        let wave_debt = self.wave_load.debt(self.now).try_into().unwrap_or(u32::MAX);
        Reply::Shape { nodes, churn: self.size.churn(), turn, wave_debt }
    }

    /// A joiner starts from the churn that its neighbour has seen, and so from that node's size
    /// scaled by their budgets.
    pub(super) fn adopt_shape(&mut self, nodes: u64, churn: u32) {
        self.size.churn = [churn; CHURN_SAMPLES];
        self.size.fit(&self.config);
        self.size.correction = 1.0;
        self.size.recent_entries = self.size.entries.min(nodes as usize);
        self.reshape(self.config.region_bits(self.size.entries, nodes as f64));
    }

    /// Follows the budget once a minute, and the cluster's size at once.
    pub(super) fn resize(&mut self) -> Time {
        let elapsed = self.now - self.size.sampled_at;
        if elapsed >= RESIZE_INTERVAL {
            let entry_seconds = self.store.online_len().max(1) as f64 * elapsed.as_secs_f64();
            self.size.churn.rotate_right(1);
            self.size.churn[0] = (self.size.event_bytes as f64 * 1e6 / entry_seconds) as u32;
            (self.size.event_bytes, self.size.sampled_at) = (0, self.now);
            self.size.fit(&self.config);
            self.size.recent_entries -= self.size.recent_entries.div_ceil(CHURN_SAMPLES);
            self.store.expire(self.now + RESIZE_INTERVAL);
        }
        self.size.recent_entries = self.size.recent_entries.max(self.store.online_len());
        if self.lanes.iter().all(|lane| lane.copy.is_none()) {
            self.follow_cluster();
        }
        self.size.sampled_at + RESIZE_INTERVAL
    }

    fn follow_cluster(&mut self) {
        if self.store.online_len() >= self.store.online_bound() {
            // A full table counts no further, so an estimate that is too low would never rise.
            self.size.correction = self.size.correction.max(1.0);
        }
        let (nodes, bits) = (self.cluster_size(), self.store.bits());
        let bits_for = |nodes| self.config.region_bits(self.size.entries, nodes);
        // A whole table counts exactly, and must not outgrow its size.
        let narrower = bits_for(if bits == 0 { nodes } else { nodes / HYSTERESIS }) > bits;
        let wider = bits_for(nodes * HYSTERESIS) < bits;
        if !narrower && !wider {
            return;
        }
        // A step at a time: the wider table may show that the estimate was too low.
        let wanted = bits_for(nodes);
        self.reshape(if wider && wanted > 0 { bits - 1 } else { wanted });
        self.size.correction = 1.0;
        if narrower {
            self.size.correction = nodes / self.cluster_size();
            self.store.rings().for_each(|ring| self.find_contacts(ring));
        } else {
            self.copy_regions(None);
        }
    }

    fn reshape(&mut self, bits: u32) {
        if bits == self.store.bits() {
            return;
        }
        let entries = self.store.entries().filter(|entry| entry.is_owner()).map(|entry| entry.peer);
        let known: Vec<Peer> =
            entries.chain(self.contacts()).chain(self.leaves.iter().copied()).collect();
        let had_rings = self.store.rings().end;
        self.store.reshape(self.my_id(), bits);
        self.requests.cancel_copies_and_lookups();
        self.lanes[self.store.rings().len()..].fill_with(Default::default);
        self.rebuild_overlays(&known);
        self.is_changed = true;
        // A joiner's announcement must also reach the rings that it has only now entered.
        if let Some(me) = self.member().filter(|_| self.lanes[0].copy.is_some()) {
            let (now, bound) = (self.now, self.queue_bound());
            for ring in had_rings..self.store.rings().end {
                let online = Event::Online(me.clone());
                self.lane(ring).announcements.push(now, me.peer.id, online, Duty::Announce, bound);
            }
        }
    }
}
