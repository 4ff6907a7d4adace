//! Finding and mending differences between two tables (E6).
//!
//! Neither side keeps state. Each answers digests that differ from its own with finer ones, until
//! a part is small enough to list.

use std::{sync::Arc, time::Duration};

use super::{Tables, lookup::Goal, probe::Silence};
use crate::{
    Contact, Peer, Time,
    limits::route::{
        EVENT_BYTES_MAX, HEADER_BYTES, REPAIR_INTERVAL_MAX, REPAIR_INTERVAL_MIN,
        REPAIR_INTERVAL_WIDE,
    },
    route::{Entry, Event, Message, Region, Scope, message::encoded_bytes},
};

/// The share of the budget for comparing digests that turn out equal.
const BUDGET_SHARE: f64 = 0.04;
/// Repair stops while the bucket holds less than this share, which is kept for events.
const RESERVE: f64 = 0.25;
/// Each round cuts a part into 2^4.
const CUT_BITS: u32 = 4;
/// A part with no more entries than this is listed, which is cheaper than another round.
const BUCKET_ENTRIES_MAX: usize = 32;
/// Differing parts followed up from one message, so that very unlike tables cause no burst.
const FOLLOWED_MAX: usize = 8;
/// For how many comparisons a node remembers that it met a narrower region than its own.
const WIDE_ROUNDS: u32 = 20;
/// The golden ratio, whose multiples cover a region evenly.
const SWEEP_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Debug)]
pub(super) struct Repair {
    due: Time,
    interval: Duration,
    /// Whom to compare with next, in place of a random member.
    pub partner: Option<Peer>,
    /// Until then, this node's regions count as wider than its neighbours'.
    pub wide_until: Time,
    /// Until then, tables differ by the waves of a storm that are still to come.
    pub paused_until: Time,
    /// How far into the region the last partner was looked for, in 2^64ths.
    sweep: u64,
    /// Comparisons so far with a random member.
    rounds: usize,
}

impl Repair {
    pub fn new() -> Repair {
        Repair {
            due: Time::NEVER,
            interval: REPAIR_INTERVAL_MIN,
            partner: None,
            wide_until: Time::ZERO,
            paused_until: Time::ZERO,
            sweep: 0,
            rounds: 0,
        }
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
        self.repair_within(self.repair_floor());
    }

    /// There is reason to think the table wrong. On a short budget events are slow, and the wait
    /// grows with it, so as not to chase those that are on their way.
    pub(super) fn repair_after_mismatch(&mut self) {
        self.repair_within((self.repair_floor() / 4).max(REPAIR_INTERVAL_MIN));
    }

    fn repair_within(&mut self, interval: Duration) {
        self.repair.interval = self.repair.interval.min(interval / 2);
        self.repair.due = self.repair.due.min(self.now + interval);
    }

    /// Sends this node's digest to one member, when it is time.
    pub(super) fn compare_digests(&mut self) -> Time {
        if self.now < self.repair.due {
            return self.repair.due;
        }
        let is_wide = self.now < self.repair.wide_until;
        let longest = if is_wide { REPAIR_INTERVAL_WIDE } else { REPAIR_INTERVAL_MAX };
        let longer = (2 * self.repair.interval).min(longest).max(self.repair_floor());
        self.repair.interval = longer;
        self.repair.due = self.now + longer.mul_f64(1.0 - 0.1 * self.rng.f64());
        // In case the last review's probes were all lost, or its suspects have died since.
        self.review_at = self.now;
        self.review();
        if self.has_budget(RESERVE) {
            self.leaves.clone().into_iter().for_each(|leaf| self.probe_if_missing(leaf));
        }

        let chosen = self.repair.partner.take().and_then(|partner| {
            let ring = self.store.rings().find(|&ring| self.store.ring_covers(ring, partner.id))?;
            Some((ring, partner))
        });
        // In turn, so that none waits long. The base ring matters most: its entries name owners.
        self.repair.rounds += usize::from(chosen.is_none());
        let (rounds, rotated) = (self.repair.rounds, self.store.rings().len() - 1);
        let ring = if rounds % 2 == 0 || rotated == 0 { 0 } else { 1 + rounds / 2 % rotated } as u8;
        if is_wide && chosen.is_none() && self.may_repair(ring) {
            // The table may know nobody, or only the dead, in a part from which no events come.
            self.repair.sweep = self.repair.sweep.wrapping_add(SWEEP_STEP);
            self.look_up(ring, self.store.scope(ring).region.at(self.repair.sweep), Goal::Partner);
        } else if let Some((ring, partner)) = chosen.or_else(|| self.random_member(ring)) {
            self.compare_with(ring, partner);
        }
        self.repair.due
    }

    pub(super) fn compare_with(&mut self, ring: u8, partner: Peer) {
        if self.may_repair(ring) {
            self.send_digests(partner.contact(), self.store.scope(ring), 0);
        }
    }

    fn random_member(&mut self, ring: u8) -> Option<(u8, Peer)> {
        let point = self.store.scope(ring).region.at(self.rng.u64(..));
        let mut peers = self.store.round_from(ring, point).map(|(_, entry)| entry.peer);
        Some((ring, peers.find(|peer| peer.id != self.my_id())?))
    }

    fn may_repair(&self, ring: u8) -> bool {
        self.lanes.get(usize::from(ring)).is_some_and(|lane| lane.copy.is_none())
            && self.now >= self.repair.paused_until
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
        if bits == 0 && scope != own {
            // No events come from the part of this node's region that its neighbours leave out.
            let interval = self.repair_floor().max(REPAIR_INTERVAL_WIDE);
            self.repair.wide_until = self.now + WIDE_ROUNDS * interval;
            self.repair_within(interval);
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

    /// The entries of `scope` with their digests, unless it takes finer digests first.
    fn small_bucket(&self, scope: Scope) -> Option<Vec<([u8; 4], Arc<Entry>)>> {
        let entries =
            self.store.within(scope.ring, scope.region.range()).take(BUCKET_ENTRIES_MAX + 1);
        let entries: Vec<_> = entries
            .map(|(_, entry)| (entry.digest(scope.ring).to_le_bytes(), entry.clone()))
            .collect();
        let can_cut = scope.region.bits() + CUT_BITS <= Region::BITS_MAX;
        (entries.len() <= BUCKET_ENTRIES_MAX || !can_cut).then_some(entries)
    }

    fn narrow(&mut self, to: Contact, scope: Scope) {
        match self.small_bucket(scope) {
            Some(entries) => {
                let digests = entries.into_iter().map(|(digest, _)| digest).collect();
                self.send(to, Message::Bucket { scope, digests });
            }
            None => self.send_digests(to, scope, CUT_BITS),
        }
    }

    fn may_correct(&self, scope: Scope) -> bool {
        self.may_repair(scope.ring) && self.store.scope(scope.ring).region.covers(scope.region)
    }

    pub(super) fn handle_bucket(&mut self, from: Contact, scope: Scope, theirs: &[[u8; 4]]) {
        if !self.may_correct(scope) || theirs.len() > BUCKET_ENTRIES_MAX + 1 {
            return;
        }
        let Some(mine) = self.small_bucket(scope) else {
            return self.send_digests(from, scope, CUT_BITS);
        };
        self.repair_after_mismatch();
        let wanted = theirs.iter().filter(|&digest| mine.iter().all(|(own, _)| own != digest));
        let wanted = wanted.copied().collect();
        let unlisted = mine.into_iter().filter(|(digest, _)| !theirs.contains(digest));
        self.correct(
            from,
            scope,
            unlisted.map(|(_, entry)| Event::Online(entry)).collect(),
            wanted,
        );
    }

    /// Sends as many of `events` as fit a message. The next round brings the rest.
    fn correct(&mut self, to: Contact, scope: Scope, mut events: Vec<Event>, wanted: Vec<[u8; 4]>) {
        self.rng.shuffle(&mut events);
        let mut bytes = encoded_bytes(&wanted);
        events.retain(|event| {
            bytes += encoded_bytes(event);
            bytes <= EVENT_BYTES_MAX
        });
        if !events.is_empty() || !wanted.is_empty() {
            self.send(to, Message::Corrections { scope, events, wanted });
        }
    }

    pub(super) fn handle_corrections(
        &mut self,
        from: Contact,
        scope: Scope,
        events: &[Event],
        wanted: &[[u8; 4]],
    ) {
        let mut answers: Vec<Event> =
            events.iter().filter_map(|event| self.consider(from, event)).collect();
        if !wanted.is_empty() && self.may_correct(scope) {
            let mine = self.small_bucket(scope).into_iter().flatten();
            let mine = mine.filter(|(digest, _)| wanted.contains(digest));
            answers.extend(mine.map(|(_, entry)| Event::Online(entry)));
        }
        self.correct(from, scope, answers, Vec::new());
    }

    /// Takes another table's word, but asks the subject before calling it online or gone. That
    /// table may be far behind, or may have been on the other side of a partition. Returns what
    /// that table should be told.
    fn consider(&mut self, from: Contact, event: &Event) -> Option<Event> {
        let id = self.store.subject(event).filter(|&id| self.store.covers(id))?;
        if !self.has_budget(RESERVE / 2.0) {
            return None;
        }
        match (event, self.store.state(id)) {
            (Event::Online(entry), Some(gone @ Event::Gone { life, .. })) if life >= entry.life => {
                return Some(gone);
            }
            (Event::Online(entry), None | Some(Event::Gone { .. }))
                if from.session != Some(entry.peer.session) =>
            {
                self.probe(entry.peer, None, Silence::Tell(from, entry.life));
            }
            (Event::Gone { life, .. }, Some(Event::Online(entry)))
                if *life >= entry.life && id != self.my_id() =>
            {
                self.probe(entry.peer, Some(event.clone()), Silence::Gone);
            }
            _ => drop(self.learn(event)),
        }
        None
    }
}
