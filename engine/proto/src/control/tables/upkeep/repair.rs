//! Finding and mending differences between two tables (E6).
//!
//! Neither side keeps state. Each answers digests that differ from its own with finer ones, until
//! a part is small enough to list.

use std::{sync::Arc, time::Duration};

use crate::{
    Contact, Id, Peer, Time,
    control::tables::{exchange::*, protocol::*},
    limits::route::*,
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
/// In a region of up to this many, any node may be a partner.
const RANDOM_PARTNERS_MAX: usize = 2048;
/// The golden ratio, whose multiples cover a region evenly.
const SWEEP_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Debug, Default)]
pub struct Repair {
    due: Time,
    interval: Duration,
    /// Whom to compare with next, in place of a random member.
    partner: Option<Peer>,
    /// Until then, this node's regions count as wider than its neighbours'.
    wide_until: Time,
    /// Until then, tables differ by the waves of a storm that are still to come.
    paused_until: Time,
    /// How far into the region the last partner was looked for, in 2^64ths.
    sweep: u64,
    /// Comparisons so far with a random member.
    rounds: usize,
}

impl Repair {
    pub fn new() -> Repair {
        Repair { due: Time::NEVER, interval: REPAIR_INTERVAL_MIN, ..Repair::default() }
    }

    pub fn is_wide(&self, now: Time) -> bool {
        now < self.wide_until
    }

    pub fn prefer(&mut self, partner: Option<Peer>) {
        self.partner = partner;
    }

    pub fn pause(&mut self, until: Time) {
        self.paused_until = until;
    }

    /// A change is when a table is most likely to have missed something.
    pub fn after_change(&mut self, scene: &Scene) {
        self.within(scene, floor(scene));
    }

    /// There is reason to think the table wrong. On a short budget events are slow, and the wait
    /// grows with it, so as not to chase those that are on their way.
    pub fn after_mismatch(&mut self, scene: &Scene) {
        self.within(scene, (floor(scene) / 4).max(REPAIR_INTERVAL_MIN));
    }

    /// Sends this node's digest to one member, when it is time.
    pub fn poll(&mut self, scene: &mut Scene) -> Time {
        let (store, is_wide) = (scene.store, self.is_wide(scene.now));
        if scene.now < self.due {
            return self.due;
        }
        let longest = if is_wide { REPAIR_INTERVAL_WIDE } else { REPAIR_INTERVAL_MAX };
        self.interval = (2 * self.interval).min(longest).max(floor(scene));
        self.due = scene.now + self.interval.mul_f64(1.0 - 0.1 * scene.rng.f64());
        // In case the last review's probes were all lost, or its suspects have died since.
        scene.order(Errand::Review);
        if scene.has_budget(RESERVE) {
            scene.leaves().iter().for_each(|&leaf| scene.probe_if_missing(leaf));
        }

        if let Some(partner) = self.partner.take()
            && let Some(ring) = store.rings_of(partner.id).next()
        {
            self.compare_with(scene, ring, partner);
            return self.due;
        }
        // In turn, so that none waits long. The base ring matters most: its entries name owners.
        self.rounds += 1;
        let (rounds, rotated) = (self.rounds, store.rings().len() - 1);
        let ring = if rounds % 2 == 0 || rotated == 0 { 0 } else { 1 + rounds / 2 % rotated } as u8;
        let region = store.scope(ring).region;
        if is_wide && self.may_repair(scene, ring) {
            // The table may know nobody, or only the dead, in a part from which no events come.
            self.sweep = self.sweep.wrapping_add(SWEEP_STEP);
            scene.look_up(ring, region.at(self.sweep), Goal::Partner);
        } else {
            let mut members = store.round_from(ring, partner_position(scene, ring));
            if let Some(other) = members.find(|entry| entry.peer.id != store.my_id()) {
                self.compare_with(scene, ring, other.peer);
                // Equal digests get no answer either, so a dead partner would use up turn after
                // turn. In the base ring its neighbours find it first.
                if ring > 0 && self.may_repair(scene, ring) {
                    scene.probe(other.peer, None, Silence::Lost);
                }
            }
        }
        self.due
    }

    pub fn compare_with(&self, scene: &mut Scene, ring: u8, partner: Peer) {
        if self.may_repair(scene, ring) {
            send_digests(scene, partner.contact(), scene.store.scope(ring), 0);
        }
    }

    /// Takes a step of a comparison.
    pub fn handle(&mut self, scene: &mut Scene, from: Contact, message: TableMessage) {
        match message {
            TableMessage::Digests { scope, digests } => self.narrow(scene, from, scope, &digests),
            TableMessage::Bucket { scope, digests } => self.list(scene, from, scope, digests),
            TableMessage::Corrections { scope, events, wanted } => {
                let answers = events.iter().filter_map(|event| consider(scene, from, event));
                let mut answers: Vec<News> = answers.collect();
                if !wanted.is_empty() && self.may_correct(scene, scope) {
                    let mine = small_bucket(scene, scope).into_iter().flatten();
                    let mine = mine.filter(|entry| wanted.contains(&entry.digest(scope.ring)));
                    answers.extend(mine.map(News::Online));
                }
                correct(scene, from, scope, answers, Vec::new());
            }
            other => unreachable!("{other:?} is no part of a comparison"),
        }
    }

    /// Answers each part whose digest differs with finer digests, or with a bucket.
    fn narrow(&mut self, scene: &mut Scene, from: Contact, scope: Scope, theirs: &[Digest]) {
        let bits = scope.region.bits_for(theirs.len());
        let Some(bits) = bits.filter(|_| self.may_repair(scene, scope.ring)) else { return };
        let own = scene.store.scope(scope.ring);
        if !own.region.covers(scope.region) {
            // The sender's region is wider, and this node can vouch only for a part of it.
            if scope.region.covers(own.region) {
                send_digests(scene, from, own, 0);
            }
            return;
        }
        if bits == 0 && scope != own {
            // No events come from the part of this node's region that its neighbours leave out.
            let interval = floor(scene).max(REPAIR_INTERVAL_WIDE);
            self.wide_until = scene.now + WIDE_ROUNDS * interval;
            self.within(scene, interval);
        }
        let mine = scene.store.digests(scope, bits);
        let mut differing: Vec<_> = (0..mine.len()).filter(|&at| mine[at] != theirs[at]).collect();
        scene.rng.shuffle(&mut differing);
        for &index in differing.iter().take(FOLLOWED_MAX) {
            let scope = Scope { region: scope.region.part(index, bits), ..scope };
            match small_bucket(scene, scope) {
                Some(entries) => {
                    let digests = entries.iter().map(|entry| entry.digest(scope.ring)).collect();
                    scene.send(from, TableMessage::Bucket { scope, digests });
                }
                None => send_digests(scene, from, scope, CUT_BITS),
            }
            self.after_mismatch(scene);
        }
    }

    /// Answers a bucket with the entries that it lacks, and asks for those that only it has.
    fn list(&mut self, scene: &mut Scene, from: Contact, scope: Scope, mut theirs: Vec<Digest>) {
        if !self.may_correct(scene, scope) || theirs.len() > BUCKET_ENTRIES_MAX + 1 {
            return;
        }
        let Some(mine) = small_bucket(scene, scope) else {
            return send_digests(scene, from, scope, CUT_BITS);
        };
        self.after_mismatch(scene);
        let unlisted = mine.iter().filter(|entry| !theirs.contains(&entry.digest(scope.ring)));
        let events = unlisted.cloned().map(News::Online).collect();
        theirs.retain(|&digest| mine.iter().all(|entry| entry.digest(scope.ring) != digest));
        correct(scene, from, scope, events, theirs);
    }

    fn within(&mut self, scene: &Scene, interval: Duration) {
        self.interval = self.interval.min(interval / 2);
        self.due = self.due.min(scene.now + interval);
    }

    fn may_repair(&self, scene: &Scene, ring: u8) -> bool {
        let is_complete = ring < scene.store.config().ring_count() && !scene.is_copying[ring];
        is_complete && scene.now >= self.paused_until && scene.has_budget(RESERVE)
    }

    fn may_correct(&self, scene: &Scene, Scope { ring, region }: Scope) -> bool {
        self.may_repair(scene, ring) && scene.store.scope(ring).region.covers(region)
    }
}

/// Anywhere in a small region. In a large one at a finger: each sender leaves its last counter
/// with the receiver, and tens of thousands of those would take megabytes.
fn partner_position(scene: &mut Scene, ring: u8) -> Id {
    let (region, entries) = (scene.store.scope(ring).region, scene.store.ring_len(ring));
    match entries {
        ..=RANDOM_PARTNERS_MAX => region.at(scene.rng.u64(..)),
        _ => scene.home(ring).flip_bit(region.bits() + scene.rng.u32(..entries.ilog2())),
    }
}

/// The shortest interval that the budget can keep up.
fn floor(scene: &Scene) -> Duration {
    let floor = scene.budget.time_for(2 * (HEADER_BYTES + 8), BUDGET_SHARE);
    floor.clamp(REPAIR_INTERVAL_MIN, REPAIR_INTERVAL_MAX)
}

fn send_digests(scene: &mut Scene, to: Contact, scope: Scope, bits: u32) {
    scene.send(to, TableMessage::Digests { scope, digests: scene.store.digests(scope, bits) });
}

/// The entries of `scope`, unless it takes finer digests first.
fn small_bucket(scene: &Scene, Scope { ring, region }: Scope) -> Option<Vec<Arc<Listing>>> {
    let entries = scene.store.within(ring, region.range()).take(BUCKET_ENTRIES_MAX + 1);
    let entries: Vec<_> = entries.map(|(_, entry)| entry.clone()).collect();
    let can_cut = region.bits() + CUT_BITS <= Region::BITS_MAX;
    (entries.len() <= BUCKET_ENTRIES_MAX || !can_cut).then_some(entries)
}

/// Sends as many of `events` as fit a message. The next round brings the rest.
fn correct(
    scene: &mut Scene,
    to: Contact,
    scope: Scope,
    mut events: Vec<News>,
    wanted: Vec<Digest>,
) {
    scene.rng.shuffle(&mut events);
    let mut bytes = encoded_bytes(&wanted);
    events.retain(|event| {
        bytes += encoded_bytes(event);
        bytes <= EVENT_BYTES_MAX
    });
    if !events.is_empty() || !wanted.is_empty() {
        scene.send(to, TableMessage::Corrections { scope, events, wanted });
    }
}

/// Takes another table's word, but asks the subject before calling it online or gone. That table
/// may be far behind, or may have been on the other side of a partition. Returns what that table
/// should be told.
fn consider(scene: &mut Scene, from: Contact, event: &News) -> Option<News> {
    use News::{Gone, Online};
    let id = scene.store.subject(event).filter(|&id| scene.store.covers(id));
    let id = id.filter(|_| scene.has_budget(RESERVE / 2.0))?;
    match (event, scene.store.state(id)) {
        (Online(entry), Some(gone @ Gone { life, .. })) if life >= entry.life => return Some(gone),
        (Online(entry), None | Some(Gone { .. })) if from.session != Some(entry.peer.session) => {
            scene.probe(entry.peer, None, Silence::Tell(from, entry.life));
        }
        (Gone { life, .. }, Some(Online(entry))) if *life >= entry.life && id != scene.me() => {
            scene.probe(entry.peer, Some(event.clone()), Silence::Gone);
        }
        _ => scene.order(Errand::Learn(event.clone())),
    }
    None
}
