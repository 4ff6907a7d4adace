//! Finding and mending differences between two tables (E6).
//!
//! Neither side keeps state. Each answers digests that differ from its own with finer ones, until
//! a part is small enough to send whole.

use std::{sync::Arc, time::Duration};

use super::{Tables, probe::Silence};
use crate::{
    Contact, Id, Peer, Time,
    limits::route::{HEADER_BYTES, REPAIR_INTERVAL_MAX, REPAIR_INTERVAL_MIN},
    route::{Entry, Event, Message, Region, Scope},
};

/// The share of the budget for comparing digests that turn out equal.
const BUDGET_SHARE: f64 = 0.04;
/// Repair stops while the bucket holds less than this share, which is kept for events.
const RESERVE: f64 = 0.25;
/// Each round cuts a part into 2^4.
const CUT_BITS: u32 = 4;
/// A part with no more entries than this is sent whole. They fit a datagram with any names.
const BUCKET_ENTRIES_MAX: usize = 8;
/// Differing parts followed up from one message, so that very unlike tables cause no burst.
const FOLLOWED_MAX: usize = 8;

#[derive(Debug)]
pub(super) struct Repair {
    due: Time,
    interval: Duration,
    /// Whom to compare with next, in place of a random member.
    pub partner: Option<Peer>,
}

impl Repair {
    pub fn new() -> Repair {
        Repair { due: Time::NEVER, interval: REPAIR_INTERVAL_MIN, partner: None }
    }
}

impl Tables {
    /// The shortest interval that the budget can keep up.
    fn repair_floor(&self) -> Duration {
        let floor = self.bucket.time_for(2 * (HEADER_BYTES + 8), BUDGET_SHARE);
        floor.clamp(REPAIR_INTERVAL_MIN, REPAIR_INTERVAL_MAX)
    }

    /// A change is when a table is most likely to have missed something.
    pub(super) fn repair_after_change(&mut self) {
        self.repair.interval = self.repair_floor();
        self.repair.due = self.repair.due.min(self.now + self.repair.interval);
    }

    /// There is reason to think the table wrong. On a short budget events are slow, and the wait
    /// grows with it, so as not to chase those that are on their way.
    pub(super) fn repair_after_mismatch(&mut self) {
        self.repair.interval = (self.repair_floor() / 4).max(REPAIR_INTERVAL_MIN);
        self.repair.due = self.repair.due.min(self.now + self.repair.interval);
    }

    /// Sends this node's digest to one member, when it is time.
    pub(super) fn compare_digests(&mut self) -> Time {
        if self.now < self.repair.due {
            return self.repair.due;
        }
        let longer = (2 * self.repair.interval).clamp(self.repair_floor(), REPAIR_INTERVAL_MAX);
        self.repair.interval = longer;
        self.repair.due = self.now + longer.mul_f64(1.0 - 0.1 * self.rng.f64());
        // In case the last review's probes were all lost, or its suspects have died since.
        self.review_at = self.now;
        self.review();

        let chosen = self.repair.partner.take().and_then(|partner| {
            let ring = self.store.rings().find(|&ring| self.store.ring_covers(ring, partner.id))?;
            Some((ring, partner))
        });
        if let Some((ring, partner)) = chosen.or_else(|| self.random_member())
            && self.may_repair(ring)
        {
            self.send_digests(partner.contact(), self.store.scope(ring), 0);
        }
        self.repair.due
    }

    fn random_member(&mut self) -> Option<(u8, Peer)> {
        let ring = self.rng.u8(self.store.rings());
        let point = self.store.scope(ring).region.at(self.rng.u64(..));
        let mut peers = self.store.round_from(ring, point).map(|(_, entry)| entry.peer);
        Some((ring, peers.find(|peer| peer.id != self.my_id())?))
    }

    fn may_repair(&self, ring: u8) -> bool {
        self.lanes.get(usize::from(ring)).is_some_and(|lane| lane.copy.is_none())
            && self.has_budget(RESERVE)
    }

    fn send_digests(&mut self, to: Contact, scope: Scope, bits: u32) {
        self.send(to, Message::Digests { scope, digests: self.store.digests(scope, bits) });
    }

    pub(super) fn handle_digests(&mut self, from: Contact, scope: Scope, theirs: &[[u8; 4]]) {
        let Some(bits) =
            scope.region.bits_for(theirs.len()).filter(|_| self.may_repair(scope.ring))
        else {
            return;
        };
        let own = self.store.scope(scope.ring);
        if !own.region.covers(scope.region) {
            // The sender's region is wider, and this node can vouch only for a part of it.
            if scope.region.covers(own.region) {
                self.send_digests(from, own, 0);
            }
            return;
        }
        let mine = self.store.digests(scope, bits);
        let mut differing: Vec<usize> =
            (0..mine.len()).filter(|&at| mine[at] != theirs[at]).collect();
        self.rng.shuffle(&mut differing);
        for &index in differing.iter().take(FOLLOWED_MAX) {
            self.narrow(from, Scope { region: scope.region.part(index, bits), ..scope });
            self.repair_after_mismatch();
        }
    }

    /// The entries of `scope`, unless it takes finer digests first.
    fn small_bucket(&self, scope: Scope) -> Option<Vec<Arc<Entry>>> {
        let entries = self.store.within(scope.ring, scope.region.range());
        let can_cut = scope.region.bits() + CUT_BITS <= Region::BITS_MAX;
        let limit = if can_cut { BUCKET_ENTRIES_MAX + 1 } else { 32 * BUCKET_ENTRIES_MAX };
        let entries: Vec<_> = entries.take(limit).map(|(_, entry)| entry.clone()).collect();
        (entries.len() <= BUCKET_ENTRIES_MAX || !can_cut).then_some(entries)
    }

    fn narrow(&mut self, to: Contact, scope: Scope) {
        match self.small_bucket(scope) {
            Some(entries) => self.send(to, Message::Bucket { scope, entries }),
            None => self.send_digests(to, scope, CUT_BITS),
        }
    }

    pub(super) fn handle_bucket(&mut self, from: Contact, scope: Scope, theirs: &[Arc<Entry>]) {
        if !self.may_repair(scope.ring) || !self.store.scope(scope.ring).region.covers(scope.region)
        {
            return;
        }
        let Some(mine) = self.small_bucket(scope) else {
            return self.send_digests(from, scope, CUT_BITS);
        };
        self.repair_after_mismatch();
        let is_listed = |entry: &Entry| {
            theirs.iter().any(|other| {
                other.peer == entry.peer && (other.life, other.moves) >= (entry.life, entry.moves)
            })
        };
        let unlisted = mine.into_iter().filter(|entry| !is_listed(entry));
        let (mut events, mut doubted): (Vec<_>, Vec<_>) =
            (unlisted.map(Event::Online).collect(), Vec::new());
        for entry in theirs.iter().take(32 * BUCKET_ENTRIES_MAX) {
            self.consider(from, &Event::Online(entry.clone()));
            match self.store.state(entry.peer.id) {
                Some(Event::Online(_)) => {}
                Some(gone @ Event::Gone { life, .. }) if life >= entry.life => events.push(gone),
                _ => doubted.push(entry.peer.id),
            }
        }
        if !events.is_empty() || !doubted.is_empty() {
            self.send(from, Message::Corrections { events, doubted });
        }
    }

    pub(super) fn handle_corrections(&mut self, from: Contact, events: Vec<Event>, doubted: &[Id]) {
        events.iter().for_each(|event| self.consider(from, event));
        for &id in doubted {
            if let Some(entry) = self.store.get(id) {
                self.probe(entry.peer, None, Silence::Gone);
            }
        }
    }

    /// Takes another table's word, but asks the subject before calling it online or gone. That
    /// table may be far behind, or may have been on the other side of a partition.
    fn consider(&mut self, from: Contact, event: &Event) {
        let Some(id) = self.store.subject(event) else { return };
        match (event, self.store.get(id).cloned()) {
            (Event::Online(entry), None) if from.session != Some(entry.peer.session) => {
                self.probe_if_missing(entry.peer);
            }
            (Event::Gone { life, .. }, Some(entry))
                if *life >= entry.life && id != self.my_id() =>
            {
                self.probe(entry.peer, Some(event.clone()), Silence::Gone);
            }
            _ => drop(self.learn(event)),
        }
    }
}
