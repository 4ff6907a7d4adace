//! Filling a region: page by page, or by a filter over the saved table (F1, F3).

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{Tables, lookup::Goal, requests::Purpose};
use crate::{
    Id, Peer, Point, Range, Time,
    limits::route::{COPY_RETRY_INTERVAL, EVENT_BYTES_MAX, REPORT_INTERVAL, TRIES},
    route::{
        Entry, Event, Region, Reply, Request, Scope,
        filter::{Filter, fingerprint},
        message::encoded_bytes,
        store,
    },
};

/// The entries behind each digest that comes with a filter: about one page.
const ENTRIES_A_DIGEST: usize = 16;
/// The saved entries that one request asks about. Their places in it fit a byte.
const OFFERED_MAX: usize = 64;
/// A source stops when its bucket is down to this share, and another takes over.
const RESERVE: f64 = 0.4;
/// It keeps up to this much more while a storm's waves could still come all at once.
const STORM_RESERVE: f64 = 0.2;
/// Tries in a row without progress, after which repair is left to do the rest.
const FAILURES_MAX: u8 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// Asking how wide the regions should be.
    Shape,
    Recall,
    Fetch,
}

/// The state of one region's copy.
#[derive(Debug)]
pub(super) struct Copy {
    step: Step,
    /// The parts still to fetch, the last one first.
    parts: Vec<Region>,
    /// How far the last part has come.
    cursor: Id,
    /// By position, the saved entries in those parts that the filter calls online.
    unconfirmed: BTreeMap<Id, Arc<Entry>>,
    /// Whether the source is the nearest node to the cursor that a lookup could find.
    source_is_nearest: bool,
    failures: u8,
    /// When to start again, should nothing be heard until then.
    retry_at: Time,
    /// Until then it is getting on, or waits only for a source's budget.
    hopeful_until: Time,
}

impl Copy {
    fn new(step: Step, region: Region) -> Copy {
        let (parts, cursor) = (vec![region], region.range().start);
        Copy {
            step,
            parts,
            cursor,
            unconfirmed: BTreeMap::new(),
            source_is_nearest: false,
            failures: 0,
            retry_at: Time::ZERO,
            hopeful_until: Time::ZERO,
        }
    }

    /// Short at first, since a source that refuses is most often a joiner itself.
    fn backoff(&self) -> Duration {
        REPORT_INTERVAL * (1 << self.failures.min(FAILURES_MAX))
    }

    /// The saved entries that the next request asks about.
    fn offered(&self) -> impl Iterator<Item = &Arc<Entry>> {
        let is_inside = |position| self.parts.last().is_some_and(|part| part.contains(position));
        let ahead = self.unconfirmed.range(self.cursor..).take(OFFERED_MAX);
        ahead.take_while(move |&(&position, _)| is_inside(position)).map(|(_, entry)| entry)
    }

    /// Goes on at `next`, or with the next part if that is not ahead in this one.
    fn advance(&mut self, next: Option<Id>) {
        (self.failures, self.source_is_nearest) = (0, false);
        match next.filter(|&next| {
            next > self.cursor && self.parts.last().is_some_and(|part| part.contains(next))
        }) {
            Some(next) => self.cursor = next,
            None => {
                self.parts.pop();
                self.cursor = self.parts.last().map_or(Id::ZERO, |part| part.range().start);
            }
        }
    }
}

impl Tables {
    pub(super) fn begin_copies(&mut self, via: Option<Peer>) {
        self.requests.cancel_copies_and_lookups();
        self.lanes.iter_mut().for_each(|lane| lane.copy = None);
        match via {
            Some(via) => {
                self.lane(0).copy = Some(Copy::new(Step::Shape, Region::WHOLE));
                self.ask_source(0, via);
            }
            None => self.saved = Vec::new(),
        }
    }

    /// Fills every region, the base ring's from `via` if given.
    pub(super) fn copy_regions(&mut self, via: Option<Peer>) {
        for ring in self.store.rings() {
            let scope = self.store.scope(ring);
            let step = if self.saved_in(scope).len() > ENTRIES_A_DIGEST {
                Step::Recall
            } else {
                Step::Fetch
            };
            self.lane(ring).copy = Some(Copy::new(step, scope.region));
        }
        if let Some(via) = via {
            self.ask_source(0, via);
        }
    }

    fn saved_in(&self, scope: Scope) -> Vec<(Id, Arc<Entry>)> {
        let placed = self
            .saved
            .iter()
            .map(|entry| (self.config.position(scope.ring, entry.peer.id), entry.clone()));
        placed.filter(|&(position, _)| scope.region.contains(position)).collect()
    }

    /// Looks for a source for each copy that has none.
    pub(super) fn resume_copies(&mut self) -> Time {
        let mut due = Time::NEVER;
        for ring in self.store.rings() {
            let now = self.now;
            if let Some(copy) = self.lane(ring).copy.as_mut().filter(|copy| copy.retry_at <= now) {
                copy.retry_at = now + COPY_RETRY_INTERVAL + copy.backoff();
                copy.failures += 1;
                let (cursor, failures) = (copy.cursor, copy.failures);
                let is_alone = self.leaves.is_empty() && !self.am_router();
                if failures > if is_alone { TRIES } else { FAILURES_MAX } {
                    self.end_copy(ring, None);
                } else if let Some(source) = self.random_source(ring, failures) {
                    self.ask_source(ring, source);
                } else {
                    self.look_up(ring, cursor, Goal::Source);
                }
            }
            due = self.lane(ring).copy.as_ref().map_or(due, |copy| due.min(copy.retry_at));
        }
        due
    }

    /// A node that is likely to hold the base region, to try in place of a lookup.
    fn random_source(&mut self, ring: u8, failures: u8) -> Option<Peer> {
        let leaf = self
            .rng
            .choice(&self.leaves)
            .copied()
            .or_else(|| self.guide())
            .filter(|_| ring == 0)?;
        match self.store.bits() {
            // Where many join, their leaves are joiners too, or have given all that they can.
            0 if failures > 1 && self.rng.bool() => {
                let others = self.store.entries().map(|entry| entry.peer);
                let others: Vec<Peer> = others.filter(|peer| peer.id != self.my_id()).collect();
                self.rng.choice(others).or(Some(leaf))
            }
            0 => Some(leaf),
            _ => failures.is_multiple_of(2).then_some(leaf),
        }
    }

    /// A lookup has found the node nearest to the cursor.
    pub(super) fn found_source(&mut self, ring: u8, cursor: Id, source: Peer) {
        if let Some(copy) = self.lane(ring).copy.as_mut().filter(|copy| copy.cursor == cursor) {
            copy.source_is_nearest = true;
            self.ask_source(ring, source);
        }
    }

    fn ask_source(&mut self, ring: u8, source: Peer) {
        let retry_at = self.now + COPY_RETRY_INTERVAL;
        let Some(copy) = &mut self.lane(ring).copy else { return };
        let Some(&region) = copy.parts.last() else { return self.end_copy(ring, Some(source)) };
        copy.retry_at = retry_at;
        let request = match copy.step {
            Step::Shape => Request::Shape,
            Step::Recall => Request::Recall(Scope { ring, region }),
            Step::Fetch => {
                let saved = copy.offered().map(|entry| entry.digest(ring).to_le_bytes()).collect();
                Request::Fetch(Scope { ring, region }, Point(copy.cursor), saved)
            }
        };
        // One at a time, so that an answer is always to the copy's present state.
        self.requests.cancel_copy(ring);
        self.request(source, request, Purpose::Copy { ring });
    }

    pub(super) fn continue_copy(&mut self, ring: u8, source: Peer, reply: Option<Reply>) {
        let (now, source_position) = (self.now, self.config.position(ring, source.id));
        let Some(copy) = &mut self.lane(ring).copy else { return };
        if matches!(reply, Some(Reply::Page { .. } | Reply::Busy)) {
            copy.hopeful_until = now + COPY_RETRY_INTERVAL + 8 * copy.backoff();
        }
        match (copy.step, reply) {
            (Step::Shape, Some(Reply::Shape { nodes, churn, turn, wave_debt })) => {
                self.lane(0).collector.turn = turn;
                self.adopt_shape(nodes, churn);
                let unseen = (wave_debt as usize).saturating_sub(self.wave_load.debt(now));
                self.wave_load.spend(now, unseen, self.burst_bytes());
                return self.copy_regions(Some(source));
            }
            (Step::Recall, Some(reply)) => {
                copy.step = Step::Fetch;
                if let Reply::Recalled { filter, digests } = reply {
                    self.reconcile(ring, &filter, &digests);
                }
            }
            (Step::Fetch, Some(Reply::Page { mut entries, confirmed, next })) => {
                let current =
                    copy.offered().zip(0..).filter(|(_, place)| confirmed.contains(place));
                entries.extend(current.map(|(entry, _)| entry.clone()));
                if entries.is_empty() && next == Some(Point(copy.cursor)) {
                    // The source's region does not hold the cursor.
                    if !copy.source_is_nearest {
                        copy.retry_at = now;
                        return;
                    }
                    // Nobody shares a longer prefix with the cursor, so nobody is there to copy.
                    let empty =
                        Region::around(copy.cursor, copy.cursor.shared_prefix(source_position) + 1);
                    copy.advance(Some(empty.range().end));
                } else {
                    copy.advance(next.map(|next| next.0));
                }
                entries.into_iter().for_each(|entry| drop(self.learn(&Event::Online(entry))));
            }
            (_, None) => return copy.retry_at = now,
            (_, Some(_)) => {
                // Sources get their budget back, and repair would cost several times as much.
                copy.failures = copy.failures.min(FAILURES_MAX - 1);
                return copy.retry_at = now + copy.backoff();
            }
        }
        self.ask_source(ring, source);
    }

    /// Takes back the saved entries that the filter calls online, wherever the digests then
    /// agree. The other parts hold entries that only one side knows, or that have changed.
    fn reconcile(&mut self, ring: u8, filter: &[u8], theirs: &[[u8; 4]]) {
        let scope = self.store.scope(ring);
        let (Ok(filter), Some(bits)) =
            (Filter::decode(filter), scope.region.bits_for(theirs.len()))
        else {
            return;
        };
        let saved = self.saved_in(scope);
        let prints: Vec<u64> =
            saved.iter().map(|(_, entry)| fingerprint(entry.peer.id, entry.peer.address)).collect();
        let online = filter.online(&prints);
        let online = || online.iter_ones().map(|at| (saved[at].0, &saved[at].1));
        let mine = store::digests(scope, bits, online());
        let agrees = |part: usize| mine[part] == theirs[part];
        let mut unconfirmed = BTreeMap::new();
        for (position, entry) in online() {
            if agrees(scope.region.part_of(position, bits)) {
                self.learn(&Event::Online(entry.clone()));
            } else {
                unconfirmed.insert(position, entry.clone());
            }
        }
        if let Some(copy) = &mut self.lane(ring).copy {
            copy.unconfirmed = unconfirmed;
            let differing = (0..mine.len()).filter(|&part| !agrees(part));
            copy.parts =
                differing.map(|part| scope.region.part(part, bits)).chain([scope.region]).collect();
            copy.advance(None);
        }
    }

    fn end_copy(&mut self, ring: u8, source: Option<Peer>) {
        self.lane(ring).copy = None;
        self.is_changed = true;
        self.repair.partner = source;
        self.repair_after_mismatch();
        if self.lanes.iter().all(|lane| lane.copy.is_none()) {
            self.saved = Vec::new();
        }
        self.find_contacts(ring);
    }

    /// Why this node can give no copy, if so. One whose own has stalled gives what it has, or
    /// nodes that copy from each other would wait for good.
    fn excuse(&self, ring: u8) -> Option<Reply> {
        let reserve = RESERVE + self.storm_share_left().min(STORM_RESERVE);
        match &self.lanes[usize::from(ring)].copy {
            Some(copy) if self.now < self.announce_by.max(copy.hopeful_until) => {
                Some(Reply::Refused)
            }
            _ => (!self.has_budget(reserve)).then_some(Reply::Busy),
        }
    }

    pub(super) fn handle_recall(&self, scope: Scope) -> Reply {
        if let Some(excuse) = self.excuse(scope.ring) {
            return excuse;
        }
        if !self.store.scope(scope.ring).region.covers(scope.region) {
            return Reply::Refused;
        }
        let entries = self.store.within(scope.ring, scope.region.range());
        let online: Vec<u64> =
            entries.map(|(_, entry)| fingerprint(entry.peer.id, entry.peer.address)).collect();
        let filter = Filter::build(&online, &self.store.offline_fingerprints(scope)).encode();
        let parts =
            (online.len() / ENTRIES_A_DIGEST).next_power_of_two().min(1 << Region::CUT_BITS_MAX);
        Reply::Recalled {
            filter,
            digests: self.store.digests(scope, scope.region.bits_for(parts).unwrap_or(0)),
        }
    }

    pub(super) fn handle_fetch(&self, scope: Scope, from: Id, saved: &[[u8; 4]]) -> Reply {
        let own = self.store.scope(scope.ring).region;
        if let Some(excuse) = self.excuse(scope.ring) {
            return excuse;
        }
        if !scope.region.contains(from) {
            return Reply::Refused;
        }
        if !own.contains(from) {
            return Reply::Page {
                entries: Vec::new(),
                confirmed: Vec::new(),
                next: Some(Point(from)),
            };
        }
        let end = if own.covers(scope.region) { scope.region } else { own }.range().end;
        let (mut entries, mut confirmed, mut bytes) = (Vec::new(), Vec::new(), 0);
        for (position, entry) in self.store.within(scope.ring, Range::new(from, end)) {
            let is_current = |digest: &[u8; 4]| *digest == entry.digest(scope.ring).to_le_bytes();
            let place = saved.iter().take(OFFERED_MAX).position(is_current);
            bytes += if place.is_some() { 1 } else { encoded_bytes(entry) };
            if bytes > EVENT_BYTES_MAX {
                return Reply::Page { entries, confirmed, next: Some(Point(position)) };
            }
            match place {
                Some(place) => confirmed.push(place as u8),
                None => entries.push(entry.clone()),
            }
        }
        Reply::Page {
            entries,
            confirmed,
            next: (end != scope.region.range().end).then_some(Point(end)),
        }
    }
}
