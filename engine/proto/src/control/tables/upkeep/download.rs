//! Filling a region: page by page, or by a filter over the saved table (F1, F3, F5).

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    tally::Tally,
    upload::{OFFERED_MAX, print_of},
};
use crate::{
    Id, Peer, Point, Time,
    control::tables::{
        atlas::{self, Store, saved},
        exchange::*,
        filter::Filter,
        protocol::*,
    },
    limits::route::{
        ANNOUNCE_DELAY_MAX, COPY_RETRY_INTERVAL, REPORT_INTERVAL, RESTORED_AT_ONCE, TRIES,
    },
    support::Backoff,
};

/// A source stops when its bucket is down to this share, and another takes over.
const RESERVE: f64 = 0.4;
/// It keeps up to this much more while a storm's waves could still come all at once.
const STORM_RESERVE: f64 = 0.2;
/// Tries in a row without progress, after which repair is left to do the rest.
const FAILURES_MAX: u8 = 10;
/// Short at first, since a source that refuses is most often a joiner itself.
const BACKOFF: Backoff =
    Backoff { first: REPORT_INTERVAL, most: REPORT_INTERVAL.saturating_mul(1 << FAILURES_MAX) };

/// Between two lots of saved entries, for other work.
const RESTORE_PAUSE: Duration = Duration::from_millis(1);

type ByPosition = BTreeMap<Id, Arc<Listing>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum CopyStep {
    /// Asking how wide the regions should be.
    #[default]
    Shape,
    Recall,
    Fetch,
}

/// The state of one region's copy.
#[derive(Debug, Default)]
struct Download {
    step: CopyStep,
    /// The parts still to fetch, the last one first.
    parts: Vec<Region>,
    /// How far the last part has come.
    cursor: Id,
    /// The saved entries, while plain pages have yet to show that they are worth a filter.
    saved: ByPosition,
    tally: Tally,
    /// Saved entries that are current and have yet to be taken in, and the source to go on with.
    current: Vec<Arc<Listing>>,
    paused_source: Option<Peer>,
    /// By position, the saved entries in those parts that the filter calls online.
    unconfirmed: ByPosition,
    /// Whether the source is the nearest node to the cursor that a lookup could find.
    source_is_nearest: bool,
    failures: u8,
    /// When to start again, should nothing be heard until then.
    retry_at: Time,
    /// Until then it is getting on, or waits only for a source's budget.
    hopeful_until: Time,
}

impl Download {
    fn new(step: CopyStep, region: Region) -> Download {
        Download { step, parts: vec![region], cursor: region.range().start, ..Download::default() }
    }

    fn backoff(&self) -> Duration {
        BACKOFF.wait(u32::from(self.failures) + 1)
    }

    fn is_in_part(&self, position: Id) -> bool {
        self.parts.last().is_some_and(|part| part.contains(position))
    }

    /// The saved entries that the next request asks about.
    fn offered(&self) -> impl Iterator<Item = &Arc<Listing>> {
        let ahead = self.unconfirmed.range(self.cursor..).take(OFFERED_MAX);
        ahead.take_while(|&(&position, _)| self.is_in_part(position)).map(|(_, entry)| entry)
    }

    /// Goes on at `next`, or with the next part if that is not ahead in this one.
    fn advance(&mut self, next: Option<Id>) {
        (self.failures, self.source_is_nearest) = (0, false);
        self.cursor =
            next.filter(|&at| at > self.cursor && self.is_in_part(at)).unwrap_or_else(|| {
                self.parts.pop();
                self.parts.last().map_or(Id::ZERO, |part| part.range().start)
            });
    }

    /// Holds a plain page, which reaches to `next`, against the saved entries that it replaces.
    fn sample(&mut self, ring: u8, page: &[Arc<Listing>], next: Option<Id>) {
        let Some(next) = next.filter(|_| !self.saved.is_empty()) else { return self.saved.clear() };
        let passed = self.saved.extract_if(..next, |_, _| true).map(|(_, it)| it.digest(ring));
        self.tally.count(&passed.collect::<Vec<_>>(), page, ring);
        if self.tally.favours_filter(self.saved.len()) {
            self.step = CopyStep::Recall;
        }
    }

    /// Takes the saved entries that the filter calls online for current, wherever the digests then
    /// agree. The other parts hold entries that only one side knows, or that have changed.
    fn reconcile(
        &mut self,
        store: &Store,
        scope: Scope,
        filter: &[u8],
        theirs: &[Digest],
    ) -> Option<()> {
        let (Scope { ring, region }, mut saved) = (scope, std::mem::take(&mut self.saved));
        let (filter, bits) = (Filter::decode(filter).ok()?, region.bits_for(theirs.len())?);
        let prints: Vec<u64> = saved.values().map(|entry| print_of(entry)).collect();
        let mut is_online = filter.online(&prints).into_iter();
        saved.retain(|_, _| is_online.next() == Some(true));
        let copied = store.within(ring, region.range()).take_while(|&(at, _)| at < self.cursor);
        let known = copied.chain(saved.iter().map(|(&at, entry)| (at, entry)));
        let mine = atlas::digests(region, bits, known.map(|(at, entry)| (at, entry.digest(ring))));
        let ahead = region.part_of(self.cursor, bits)..mine.len();
        let differs = |part: usize| mine[part] != theirs[part];
        let differing = ahead.clone().rev().filter(|&part| differs(part));
        let parts: Vec<Region> = differing.map(|part| region.part(part, bits)).collect();
        // Each part takes a request of its own, which pays only while most can be left out.
        if 2 * parts.len() <= ahead.len() {
            let current = saved.extract_if(.., |&at, _| !differs(region.part_of(at, bits)));
            (self.current, self.parts) = (current.map(|(_, entry)| entry).collect(), parts);
            self.cursor =
                self.parts.last().map_or(Id::ZERO, |it| it.range().start.max(self.cursor));
        }
        self.unconfirmed = saved;
        Some(())
    }
}

/// The copies of all regions.
#[derive(Debug, Default)]
pub struct Downloads {
    rings: PerRing<Option<Download>>,
    /// Entries from an earlier stay, until a member has said which are still online.
    saved: Vec<Arc<Listing>>,
    announce_by: Time,
}

impl Downloads {
    pub fn new(saved: Option<&[u8]>) -> Downloads {
        Downloads {
            saved: saved.and_then(saved::decode).unwrap_or_default(),
            ..Downloads::default()
        }
    }

    /// Until the old table has been used, it is worth more than the new one.
    pub fn save(&self, store: &Store) -> saved::SavedTable {
        match self.saved.is_empty() {
            true => saved::SavedTable::of(store.entries()),
            false => saved::SavedTable::of(self.saved.iter()),
        }
    }

    /// Takes the present table for the saved one.
    pub fn start_from(&mut self, store: &Store) {
        self.saved = store.entries().cloned().collect();
    }

    pub fn under_way(&self) -> PerRing<bool> {
        PerRing(self.rings.0.each_ref().map(Option::is_some))
    }

    pub fn keep_rings(&mut self, rings: usize) {
        self.rings.keep(rings);
    }

    /// Until then, a joiner's announcements wait for its copy.
    pub fn announce_by(&self) -> Time {
        self.announce_by
    }

    /// Has them wait no longer.
    pub fn hurry(&mut self) {
        self.announce_by = Time::ZERO;
    }

    /// Starts afresh, by asking `via` how wide the regions should be.
    pub fn begin(&mut self, scene: &mut Scene, via: Option<Peer>) {
        self.rings.keep(0);
        self.announce_by = scene.now + ANNOUNCE_DELAY_MAX;
        let Some(via) = via else { return self.saved = Vec::new() };
        self.rings[0] = Some(Download::new(CopyStep::Shape, Region::WHOLE));
        self.ask(scene, 0, via);
    }

    pub fn awaits_shape(&self) -> bool {
        self.rings[0].as_ref().is_some_and(|copy| copy.step == CopyStep::Shape)
    }

    /// Fills every region, the base ring's from `via` if given.
    pub fn fill(&mut self, scene: &mut Scene, via: Option<Peer>) {
        for scope in scene.store.rings().map(|ring| scene.store.scope(ring)) {
            let saved = saved_in(scene.store, &self.saved, scope);
            self.rings[scope.ring] =
                Some(Download { saved, ..Download::new(CopyStep::Fetch, scope.region) });
        }
        via.into_iter().for_each(|via| self.ask(scene, 0, via));
    }

    /// Looks for a source, if the copy has none.
    pub fn resume(&mut self, scene: &mut Scene, ring: u8) -> Time {
        let mut due = self.rings[ring].as_mut().filter(|copy| copy.retry_at <= scene.now);
        if let Some(source) = due.as_mut().and_then(|copy| copy.paused_source.take()) {
            self.ask(scene, ring, source);
        } else if let Some(copy) = due {
            copy.retry_at = scene.now + COPY_RETRY_INTERVAL + copy.backoff();
            copy.failures += 1;
            let is_alone = scene.leaves().is_empty() && !scene.atlas.is_router();
            if copy.failures > if is_alone { TRIES } else { FAILURES_MAX } {
                self.end(scene, ring, None);
            } else if let Some(source) = random_source(scene, ring, copy.failures) {
                self.ask(scene, ring, source);
            } else {
                scene.look_up(ring, copy.cursor, Goal::Source);
            }
        }
        self.rings[ring].as_ref().map_or(Time::NEVER, |copy| copy.retry_at)
    }

    /// A lookup has found the node nearest to the cursor.
    pub fn found_source(&mut self, scene: &mut Scene, ring: u8, cursor: Id, source: Peer) {
        if let Some(copy) = self.rings[ring].as_mut().filter(|copy| copy.cursor == cursor) {
            copy.source_is_nearest = true;
            self.ask(scene, ring, source);
        }
    }

    pub fn conclude(&mut self, scene: &mut Scene, ring: u8, source: Peer, reply: Option<Response>) {
        let (now, scope, mut learnt) = (scene.now, scene.store.scope(ring), Vec::new());
        let Some(copy) = &mut self.rings[ring] else { return };
        if matches!(reply, Some(Response::Page { .. } | Response::Busy)) {
            copy.hopeful_until = now + COPY_RETRY_INTERVAL + 8 * copy.backoff();
        }
        match (copy.step, reply) {
            (CopyStep::Recall, Some(Response::Recalled { filter, digests })) => {
                copy.step = CopyStep::Fetch;
                copy.reconcile(scene.store, scope, &filter, &digests);
            }
            // The source's region is narrower, or the filter too large to arrive.
            (CopyStep::Recall, None | Some(Response::Refused)) => {
                (copy.step, copy.saved) = (CopyStep::Fetch, ByPosition::new());
                return copy.retry_at = now;
            }
            (CopyStep::Fetch, Some(Response::Page { entries, confirmed, next })) => {
                let current = copy.offered().zip(0..).filter(|(_, at)| confirmed.contains(at));
                learnt.extend(entries.into_iter().chain(current.map(|(entry, _)| entry.clone())));
                if !learnt.is_empty() || next != Some(Point(copy.cursor)) {
                    copy.sample(ring, &learnt, next.map(|next| next.0));
                    copy.advance(next.map(|next| next.0));
                } else if copy.source_is_nearest {
                    // Nobody shares a longer prefix with the cursor, so nobody is there to copy.
                    let shared = copy.cursor.shared_prefix(scene.store.position(ring, source.id));
                    copy.advance(Some(Region::around(copy.cursor, shared + 1).range().end));
                } else {
                    // The source's region does not hold the cursor.
                    return copy.retry_at = now;
                }
            }
            (_, None) => return copy.retry_at = now,
            (_, Some(_)) => {
                // Sources get their budget back, and repair would cost several times as much.
                copy.failures = copy.failures.min(FAILURES_MAX - 1);
                return copy.retry_at = now + copy.backoff();
            }
        }
        learnt.into_iter().for_each(|entry| scene.order(Errand::Learn(News::Online(entry))));
        self.ask(scene, ring, source);
    }

    /// Why this node can give no copy, if so, while waves could still take `storm_share` of its
    /// bucket. One whose own copy has stalled gives what it has, or nodes that copy from each other
    /// would wait for good.
    pub fn excuse(&self, scene: &Scene, ring: u8, storm_share: f64) -> Option<Response> {
        let busy_until =
            self.rings[ring].as_ref().map(|copy| copy.hopeful_until.max(self.announce_by));
        if busy_until.is_some_and(|until| scene.now < until) {
            return Some(Response::Refused);
        }
        (!scene.has_budget(RESERVE + storm_share.min(STORM_RESERVE))).then_some(Response::Busy)
    }

    fn ask(&mut self, scene: &mut Scene, ring: u8, source: Peer) {
        let Some(copy) = &mut self.rings[ring] else { return };
        let current = copy.current.drain(copy.current.len().saturating_sub(RESTORED_AT_ONCE)..);
        current.for_each(|entry| scene.order(Errand::Learn(News::Online(entry))));
        if !copy.current.is_empty() {
            (copy.paused_source, copy.retry_at) = (Some(source), scene.now + RESTORE_PAUSE);
            return;
        }
        let Some(&region) = copy.parts.last() else { return self.end(scene, ring, Some(source)) };
        copy.retry_at = scene.now + COPY_RETRY_INTERVAL;
        let offered = copy.offered().map(|entry| entry.digest(ring)).collect();
        let query = match copy.step {
            CopyStep::Shape => Query::Shape,
            CopyStep::Recall => Query::Recall(Scope { ring, region }),
            CopyStep::Fetch => Query::Fetch(Scope { ring, region }, Point(copy.cursor), offered),
        };
        scene.ask(source, query, Purpose::Copy(ring));
    }

    fn end(&mut self, scene: &mut Scene, ring: u8, source: Option<Peer>) {
        self.rings[ring] = None;
        if self.rings.0.iter().all(Option::is_none) {
            self.saved = Vec::new();
        }
        scene.order(Errand::Copied(ring, source));
    }
}

fn saved_in(store: &Store, saved: &[Arc<Listing>], scope: Scope) -> ByPosition {
    let placed =
        saved.iter().map(|entry| (store.position(scope.ring, entry.peer.id), entry.clone()));
    placed.filter(|&(position, _)| scope.region.contains(position)).collect()
}

/// A node that is likely to hold the base region, to try in place of a lookup.
fn random_source(scene: &mut Scene, ring: u8, failures: u8) -> Option<Peer> {
    let leaf = scene.random_leaf().or_else(|| scene.guide()).filter(|_| ring == 0)?;
    match scene.store.bits() {
        // Where many join, their leaves are joiners too, or have given all that they can.
        0 if failures > 1 && scene.rng.bool() => {
            let place = scene.rng.usize(..scene.store.online_len().max(1));
            scene.store.others().nth(place).map(|entry| entry.peer).or(Some(leaf))
        }
        bits => (bits == 0 || failures.is_multiple_of(2)).then_some(leaf),
    }
}
