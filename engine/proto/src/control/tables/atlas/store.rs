//! The entries of a node's regions, online and offline.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{Excluded, Included, Unbounded},
    sync::Arc,
};

use crate::{
    Id, Peer, Range, Time,
    control::tables::{filter::fingerprint, protocol::*},
    limits::route::{OFFLINE_AGE_MAX, TABLE_OVERFILL},
};

/// How many owners past a moved start are searched for the node that moved. All but the last are
/// nodes whose leave is still on its way.
const MOVE_SEARCH: usize = 16;

/// An entry with its position in some ring.
pub type Placed<'a> = (Id, &'a Arc<Listing>);

/// What an event did.
#[derive(Debug)]
pub enum Change {
    /// The subject came online, perhaps in place of an earlier process.
    Joined(Option<Arc<Listing>>),
    /// The subject stays online.
    Updated,
    /// This entry went offline.
    Left(Arc<Listing>),
}

#[derive(Debug)]
struct Offline {
    life: Life,
    /// Known if the node was ever online here.
    fingerprint: Option<u64>,
    since: Time,
}

/// The online entries of one ring's region, by position.
#[derive(Debug)]
struct Slice {
    region: Region,
    entries: BTreeMap<Id, Arc<Listing>>,
    digest: Digest,
    routers: usize,
}

/// One slice while the table holds the whole ring, otherwise one for each ring.
#[derive(Debug, Default)]
pub struct Store {
    config: TableConfig,
    /// The node whose regions these are.
    me: Id,
    slices: Vec<Slice>,
    online: usize,
    offline: BTreeMap<Id, Offline>,
    offline_by_age: BTreeSet<(Time, Id)>,
}

impl Store {
    pub fn new(config: TableConfig) -> Store {
        let mut store = Store { config, ..Store::default() };
        store.reshape(Id::ZERO, 0);
        store
    }

    /// Keeps only the regions of `bits` bits around `me`.
    pub fn reshape(&mut self, me: Id, bits: u32) {
        let entries: Vec<_> = self.entries().cloned().collect();
        let rings = if bits == 0 { 1 } else { self.config.ring_count() };
        let region = |ring| Region::around(self.config.position(ring, me), bits);
        let empty = |ring| Slice {
            region: region(ring),
            entries: BTreeMap::new(),
            digest: Digest(0),
            routers: 0,
        };
        self.slices = (0..rings).map(empty).collect();
        (self.me, self.online) = (me, 0);
        for entry in entries {
            self.replace(entry.peer.id, Some(entry));
        }
    }

    pub fn config(&self) -> &TableConfig {
        &self.config
    }

    pub fn my_id(&self) -> Id {
        self.me
    }

    pub fn position(&self, ring: u8, id: Id) -> Id {
        self.config.position(ring, id)
    }

    /// The prefix length of the regions.
    pub fn bits(&self) -> u32 {
        self.slices[0].region.bits()
    }

    /// The rings in which this node keeps a region.
    pub fn rings(&self) -> std::ops::Range<u8> {
        0..self.slices.len() as u8
    }

    /// The part of `ring` that the table holds. A whole table holds all of every ring.
    pub fn scope(&self, ring: u8) -> Scope {
        let region = self.slices.get(usize::from(ring)).map_or(Region::WHOLE, |own| own.region);
        Scope { ring, region }
    }

    /// Whether `id` falls in the region that this node keeps in `ring`.
    pub fn ring_covers(&self, ring: u8, id: Id) -> bool {
        let slice = self.slices.get(usize::from(ring));
        slice.is_some_and(|slice| slice.region.contains(self.position(ring, id)))
    }

    /// The rings in whose regions `id` falls.
    pub fn rings_of(&self, id: Id) -> impl Iterator<Item = u8> {
        self.rings().filter(move |&ring| self.ring_covers(ring, id))
    }

    /// The rings in which `event`, about `id`, is news.
    pub fn rings_for(&self, id: Id, event: &News) -> impl Iterator<Item = u8> {
        self.rings_of(id).filter(move |&ring| ring == 0 || !event.is_move())
    }

    pub fn covers(&self, id: Id) -> bool {
        self.rings_of(id).next().is_some()
    }

    pub fn online_len(&self) -> usize {
        self.online
    }

    pub fn ring_len(&self, ring: u8) -> usize {
        self.slices.get(usize::from(ring)).map_or(self.online, |slice| slice.entries.len())
    }

    /// The routers in one of this node's [rings](Store::rings).
    pub fn routers(&self, ring: u8) -> usize {
        self.slices[usize::from(ring)].routers
    }

    pub fn is_router(&self, peer: &Peer) -> bool {
        self.entry_of(peer).is_some_and(|entry| !entry.is_owner())
    }

    pub fn offline_len(&self) -> usize {
        self.offline.len()
    }

    pub fn online_bound(&self) -> usize {
        self.config.table_size() * TABLE_OVERFILL
    }

    pub fn get(&self, id: Id) -> Option<&Arc<Listing>> {
        let ring = self.rings_of(id).next()?;
        self.slices[usize::from(ring)].entries.get(&self.position(ring, id))
    }

    /// The entry of that very process.
    pub fn entry_of(&self, peer: &Peer) -> Option<&Arc<Listing>> {
        self.get(peer.id).filter(|entry| entry.peer.session == peer.session)
    }

    /// The last word on `id`.
    pub fn state(&self, id: Id) -> Option<News> {
        let gone = || self.offline.get(&id).map(|offline| News::Gone { id, life: offline.life });
        self.get(id).cloned().map(News::Online).or_else(gone)
    }

    /// Every online entry, once.
    pub fn entries(&self) -> impl Iterator<Item = &Arc<Listing>> {
        self.rings().zip(&self.slices).flat_map(move |(ring, slice)| {
            let is_first = move |id| self.rings_of(id).next() == Some(ring);
            slice.entries.values().filter(move |entry| is_first(entry.peer.id))
        })
    }

    /// Every online node but this one.
    pub fn others(&self) -> impl Iterator<Item = &Arc<Listing>> {
        self.entries().filter(|entry| entry.peer.id != self.me)
    }

    /// The online entries of `ring` within `range`, clockwise from its start.
    pub fn within(
        &self,
        ring: u8,
        range: Range,
    ) -> Box<dyn DoubleEndedIterator<Item = Placed<'_>> + '_> {
        let Some(slice) = self.slices.get(usize::from(ring)) else {
            // Only a node with a smaller table asks a whole one about a rotated ring.
            let placed =
                self.entries().map(|entry| (self.config.position(ring, entry.peer.id), entry));
            let mut placed: Vec<_> = placed.filter(|&(at, _)| range.contains(at)).collect();
            placed.sort_unstable_by_key(|&(at, _)| at - range.start);
            return Box::new(placed.into_iter());
        };
        let (end, wrapped_end) = if range.start < range.end {
            (Excluded(range.end), Id::ZERO)
        } else {
            (Unbounded, range.end)
        };
        let head = slice.entries.range((Included(range.start), end));
        Box::new(head.chain(slice.entries.range(..wrapped_end)).map(|(&at, entry)| (at, entry)))
    }

    /// The online entries of `ring`, once round from `at`.
    pub fn round_from(&self, ring: u8, at: Id) -> impl DoubleEndedIterator<Item = &Arc<Listing>> {
        self.within(ring, Range::new(at, at)).map(|(_, entry)| entry)
    }

    /// The owners of `ring`, once round from `position`.
    pub fn owners_from(&self, ring: u8, position: Id) -> impl DoubleEndedIterator<Item = &Listing> {
        self.round_from(ring, position).map(Arc::as_ref).filter(|entry| entry.is_owner())
    }

    /// The digests of the 2^`bits` equal parts of `scope`.
    pub fn digests(&self, scope: Scope, bits: u32) -> Vec<Digest> {
        match self.slices.get(usize::from(scope.ring)) {
            Some(slice) if bits == 0 && slice.region == scope.region => vec![slice.digest],
            _ => digests(scope, bits, self.within(scope.ring, scope.region.range())),
        }
    }

    /// The fingerprints of the offline entries in `scope`.
    pub fn offline_fingerprints(&self, scope: Scope) -> Vec<u64> {
        let inside = |id| scope.region.contains(self.config.position(scope.ring, id));
        let offline = self.offline.iter().filter(|&(&id, _)| inside(id));
        offline.filter_map(|(_, offline)| offline.fingerprint).collect()
    }

    /// Whom `event` is about. A move means nothing unless its subject is online here.
    pub fn subject(&self, event: &News) -> Option<Id> {
        match *event {
            News::Gone { id, .. } => Some(id),
            News::Online(ref entry) => is_sound(&entry.peer).then_some(entry.peer.id),
            News::Moved { tag, start, .. } => {
                let mut after = self.owners_from(0, start.0).take(MOVE_SEARCH);
                after.find(|entry| entry.tag() == tag).map(|entry| entry.peer.id)
            }
        }
    }

    /// Records `event`, which is about `id`, if it is newer than what is known (E1).
    pub fn apply(&mut self, now: Time, id: Id, event: &News) -> Option<Change> {
        if !self.covers(id) {
            return None;
        }
        let current = self.get(id).cloned();
        let has_ended = |life| self.offline.get(&id).is_some_and(|offline| offline.life >= life);
        match (event, current) {
            (&News::Gone { life, .. }, Some(old)) if life >= old.life => {
                self.replace(id, None);
                let fingerprint = Some(fingerprint(id, old.peer.address));
                self.remember(id, Offline { life, fingerprint, since: now });
                Some(Change::Left(old))
            }
            (&News::Gone { life, .. }, None) if !has_ended(life) => {
                let fingerprint = self.forget(id).and_then(|offline| offline.fingerprint);
                self.remember(id, Offline { life, fingerprint, since: now });
                None
            }
            (News::Online(new), None)
                if !has_ended(new.life) && self.online < self.online_bound() =>
            {
                self.forget(id);
                self.replace(id, Some(new.clone()));
                Some(Change::Joined(None))
            }
            (News::Online(new), Some(old)) if (new.life, new.moves) > (old.life, old.moves) => {
                self.replace(id, Some(new.clone()));
                Some(if new.peer == old.peer { Change::Updated } else { Change::Joined(Some(old)) })
            }
            (&News::Moved { start, moves, .. }, Some(old)) if moves > old.moves => {
                self.replace(id, Some(old.moved(start, moves)));
                Some(Change::Updated)
            }
            _ => None,
        }
    }

    /// Sets or removes the online entry of `id`, whatever its version.
    pub fn replace(&mut self, id: Id, entry: Option<Arc<Listing>>) {
        let (mut was_online, mut is_online) = (false, false);
        for (ring, slice) in (0..).zip(&mut self.slices) {
            let position = self.config.position(ring, id);
            if !slice.region.contains(position) {
                continue;
            }
            let old = match &entry {
                Some(entry) => slice.entries.insert(position, entry.clone()),
                None => slice.entries.remove(&position),
            };
            (was_online, is_online) = (old.is_some(), entry.is_some());
            slice.routers += entry.iter().filter(|new| !new.is_owner()).count();
            slice.routers -= old.iter().filter(|old| !old.is_owner()).count();
            old.iter().chain(&entry).for_each(|changed| slice.digest.0 ^= changed.digest(ring).0);
        }
        self.online = self.online + usize::from(is_online) - usize::from(was_online);
    }

    /// Forgets the offline entries that are a day old by `now` (E7).
    pub fn expire(&mut self, now: Time) {
        while let Some(&(since, id)) = self.offline_by_age.first()
            && now - since >= OFFLINE_AGE_MAX
        {
            self.forget(id);
        }
    }

    fn remember(&mut self, id: Id, offline: Offline) {
        if self.offline.len() >= self.config.table_size()
            && let Some(&(_, oldest)) = self.offline_by_age.first()
        {
            self.forget(oldest);
        }
        self.forget(id);
        self.offline_by_age.insert((offline.since, id));
        self.offline.insert(id, offline);
        debug_assert!(self.get(id).is_none() && self.offline.len() == self.offline_by_age.len());
    }

    fn forget(&mut self, id: Id) -> Option<Offline> {
        let offline = self.offline.remove(&id)?;
        self.offline_by_age.remove(&(offline.since, id));
        Some(offline)
    }
}

/// The digests of the 2^`bits` equal parts of `scope`, in which all of `entries` lie.
pub fn digests<'a>(
    scope: Scope,
    bits: u32,
    entries: impl Iterator<Item = Placed<'a>>,
) -> Vec<Digest> {
    let mut digests = vec![Digest(0); 1 << bits];
    for (position, entry) in entries {
        digests[scope.region.part_of(position, bits)].0 ^= entry.digest(scope.ring).0;
    }
    digests
}
