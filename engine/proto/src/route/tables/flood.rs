//! Spreading events by flood (E2, E3).

use std::sync::Arc;

use super::Tables;
use crate::{
    Contact, Id, Peer, Time,
    limits::route::{HEADER_BYTES, REPORT_INTERVAL},
    route::{
        Event, Message, Spread,
        message::encoded_bytes,
        nearer,
        queue::{Duty, Queue},
        store::Change,
    },
};

/// The share of the budget that floods may take before the tree takes over.
pub(super) const BUDGET_SHARE: f64 = 0.5;
/// For how many seconds floods may run at the whole budget.
const BURST_SECONDS: usize = 10;
/// Relays wait while the bucket holds less than this share. Others flood the same events, and a
/// node that is the finger of many receives far more than it sends.
pub(super) const RESERVE: f64 = 0.65;

#[derive(Debug, Default)]
pub(super) struct Flood {
    pub relays: Queue,
    /// The end of the report interval.
    pub next_at: Time,
    /// Who sent all that is queued, if it was one node. It need not hear it back.
    source: Option<Contact>,
}

impl Tables {
    pub(super) fn handle_report(&mut self, from: Contact, events: &[Event]) {
        let (now, bound) = (self.now, self.queue_bound());
        for event in events {
            let Some((id, change)) = self.learn(event) else { continue };
            self.size.count(event);
            let is_join = matches!(change, Change::Joined(None));
            let duty = if is_join { Duty::RelayJoin } else { Duty::Relay };
            for ring in self.rings_for(id, event) {
                let flood = &mut self.lane(ring).flood;
                flood.source =
                    (flood.relays.is_empty() || flood.source == Some(from)).then_some(from);
                flood.relays.push(now, id, event.clone(), duty, bound);
            }
        }
    }

    /// Passes on what others have flooded, as the interval and the budget allow.
    pub(super) fn send_report(&mut self, ring: u8) -> Time {
        let now = self.now;
        if self.lane(ring).flood.relays.is_empty() {
            return Time::NEVER;
        }
        let due = self.budget_at(RESERVE).max(self.lane(ring).flood.next_at);
        if now < due {
            return due;
        }
        let flood = &mut self.lane(ring).flood;
        let (events, source) = (flood.relays.take(now), flood.source);
        if !events.is_empty() {
            self.flood(ring, events, source);
        }
        self.end_report_interval(ring);
        self.send_report(ring)
    }

    pub(super) fn end_report_interval(&mut self, ring: u8) {
        self.lane(ring).flood.next_at = self.now + REPORT_INTERVAL;
    }

    pub(super) fn flood(&mut self, ring: u8, events: Arc<[Event]>, source: Option<Contact>) {
        self.count_flood(ring, &events);
        self.note_spread(&events);
        for peer in self.flood_targets(ring) {
            if source.is_none_or(|source| source.session != Some(peer.session)) {
                self.send(peer.contact(), Message::Report(events.clone()));
            }
        }
    }

    /// The fingers within the region, and the two neighbours.
    fn flood_targets(&self, ring: u8) -> Vec<Peer> {
        let me = self.config.position(ring, self.my_id());
        let around = |position: Id| {
            let others = || self.store.round_from(ring, position).filter(|&(at, _)| at != me);
            others().next().into_iter().chain(others().next_back())
        };
        let deepest = around(me).map(|(at, _)| at.shared_prefix(me)).max().unwrap_or(0);
        let fingers = (self.store.bits()..=deepest).filter_map(|bit| {
            let target = me.flip_bit(bit);
            nearer(None, target, around(target))
        });
        let known = fingers.chain(around(me).map(|(_, entry)| entry));
        let mut targets: Vec<Peer> = known.map(|entry| entry.peer).collect();
        if ring == 0 {
            // The table may not have them yet, or may wrongly call them gone.
            targets.extend(self.adjacent_leaves().into_iter().flatten());
        }
        targets.sort_unstable_by_key(|peer| (peer.id, peer.session));
        targets.dedup();
        targets
    }

    /// Whether each node of the region could afford to flood `events`, on top of recent ones.
    pub(super) fn affords_flood(&self, ring: u8, events: &[Event]) -> bool {
        match self.config.spread {
            Spread::Flood => true,
            Spread::Tree => false,
            // A budget that a few floods would use up is better kept for waves.
            Spread::Auto => {
                self.flood_cost(ring, events) <= self.config.budget as usize
                    && self.flood_load.wait(self.now, self.flood_burst()).is_zero()
            }
        }
    }

    /// Events count however they came, so that a node on the tree knows when a flood would do.
    pub(super) fn count_flood(&mut self, ring: u8, events: &[Event]) {
        self.flood_load.spend(self.now, self.flood_cost(ring, events), 2 * self.flood_burst());
    }

    fn flood_burst(&self) -> usize {
        (self.config.budget as usize).saturating_mul(BURST_SECONDS)
    }

    /// A node sends to all of its targets, and hears from as many.
    fn flood_cost(&self, ring: u8, events: &[Event]) -> usize {
        let targets = self.store.ring_len(ring).max(1).ilog2() as usize + 1;
        2 * targets * (HEADER_BYTES + encoded_bytes(events))
    }
}
