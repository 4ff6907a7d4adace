//! The entries of a node's regions, online and offline.

use std::sync::{Arc, OnceLock};

use super::offline::Offline;
use crate::{
    Id, Peer, Range, Time,
    control::tables::{filter::fingerprint, protocol::*},
    limits::route::{OFFLINE_ENTRIES_MAX, TABLE_OVERFILL},
    snapshot::{Listings, Placed},
};

/// How many owners past a moved start are searched for the node that moved. All but the last are
/// nodes whose leave is still on its way.
const MOVE_SEARCH: usize = 16;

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

/// The online entries of one ring's region.
#[derive(Debug)]
struct Slice {
    region: Region,
    entries: Listings,
    routers: usize,
}

/// One slice while the table holds the whole ring, otherwise one for each ring.
#[derive(Debug, Default)]
pub struct Store {
    config: TableConfig,
    /// The node whose regions these are.
    me: Id,
    slices: Vec<Slice>,
    /// The entries of all slices, if there are several.
    all: Option<Listings>,
    /// A whole table in the order of a rotated ring, once a node with a smaller one has asked.
    rotated: PerRing<OnceLock<Listings>>,
    /// The base region's nodes that are ailing or sick, and how many are able.
    unwell: Listings,
    able: usize,
    offline: Offline,
}

impl Store {
    pub fn new(config: TableConfig) -> Store {
        let mut store = Store { config, ..Store::default() };
        store.reshape(Id::ZERO, 0);
        store
    }

    /// Keeps only the regions of `bits` bits around `me`.
    pub fn reshape(&mut self, me: Id, bits: u32) {
        let rings = if bits == 0 { 1 } else { self.config.ring_count() };
        let region = |ring| Region::around(self.config.position(ring, me), bits);
        self.me = me;
        if self.slices.iter().map(|slice| slice.region).eq((0..rings).map(region)) {
            return;
        }
        let entries =
            if self.slices.is_empty() { Listings::default() } else { self.by_id().clone() };
        let empty = |ring| Slice { region: region(ring), entries: self.listings(ring), routers: 0 };
        self.slices = (0..rings).map(empty).collect();
        self.all = (rings > 1).then(Listings::default);
        (self.rotated, self.unwell, self.able) = Default::default();
        for entry in entries.iter() {
            self.replace(entry.peer.id, Some(entry.clone()));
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
        self.by_id().len()
    }

    pub fn ring_len(&self, ring: u8) -> usize {
        self.slices.get(usize::from(ring)).map_or(self.online_len(), |slice| slice.entries.len())
    }

    /// The routers in one of this node's [rings](Store::rings).
    pub fn routers(&self, ring: u8) -> usize {
        self.slices[usize::from(ring)].routers
    }

    /// The base region's nodes that are ailing or sick.
    pub fn unwell(&self) -> impl Iterator<Item = &Arc<Listing>> {
        self.unwell.iter()
    }

    /// How many of its other nodes are able.
    pub fn others_able(&self) -> usize {
        self.able - usize::from(self.get(self.me).is_some_and(|me| is_able(me)))
    }

    pub fn is_router(&self, peer: &Peer) -> bool {
        self.entry_of(peer).is_some_and(|entry| !entry.is_owner())
    }

    pub fn offline_len(&self) -> usize {
        self.offline.len()
    }

    pub fn offline_bound(&self) -> usize {
        self.config.table_size().min(OFFLINE_ENTRIES_MAX)
    }

    pub fn online_bound(&self) -> usize {
        self.config.table_size() * TABLE_OVERFILL
    }

    pub fn get(&self, id: Id) -> Option<&Arc<Listing>> {
        self.by_id().get(id)
    }

    /// Every online entry.
    pub fn by_id(&self) -> &Listings {
        self.all.as_ref().unwrap_or(&self.slices[0].entries)
    }

    /// The entry of that very process.
    pub fn entry_of(&self, peer: &Peer) -> Option<&Arc<Listing>> {
        self.get(peer.id).filter(|entry| entry.peer.session == peer.session)
    }

    /// The last word on `id`.
    pub fn state(&self, id: Id) -> Option<News> {
        let gone = || self.offline.life(id).map(|life| News::Gone { id, life });
        self.get(id).cloned().map(News::Online).or_else(gone)
    }

    /// Every online entry, once.
    pub fn entries(&self) -> impl Iterator<Item = &Arc<Listing>> {
        self.by_id().iter()
    }

    /// Every online node but this one.
    pub fn others(&self) -> impl Iterator<Item = &Arc<Listing>> {
        self.entries().filter(|entry| entry.peer.id != self.me)
    }

    /// The online entries of `ring` within `range`, clockwise from its start.
    pub fn within(&self, ring: u8, range: Range) -> impl DoubleEndedIterator<Item = Placed<'_>> {
        self.in_ring(ring).within(range)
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
        let entries = self.in_ring(scope.ring);
        match bits == 0 && self.scope(scope.ring) == scope {
            true => vec![entries.digest()],
            false => digests(scope.region, bits, entries.digests(scope.region.range())),
        }
    }

    /// The fingerprints of the offline entries in `scope`.
    pub fn offline_fingerprints(&self, scope: Scope) -> Vec<u64> {
        let inside = |id| scope.region.contains(self.config.position(scope.ring, id));
        self.offline.fingerprints().filter(|&(id, _)| inside(id)).map(|(_, print)| print).collect()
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
        let has_ended = |life| self.offline.life(id).is_some_and(|ended| ended >= life);
        let size = self.offline_bound();
        match (event, current) {
            (&News::Gone { life, .. }, Some(old)) if life >= old.life => {
                self.replace(id, None);
                self.offline.remember(
                    now,
                    (id, life),
                    Some(fingerprint(id, old.peer.address)),
                    size,
                );
                Some(Change::Left(old))
            }
            (&News::Gone { life, .. }, None) if !has_ended(life) => {
                self.offline.remember(now, (id, life), None, size);
                None
            }
            (News::Online(new), None)
                if !has_ended(new.life) && self.online_len() < self.online_bound() =>
            {
                self.offline.forget(id);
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
        if !self.covers(id) {
            return;
        }
        let is_router = |it: &Option<Arc<Listing>>| it.iter().filter(|it| !it.is_owner()).count();
        for (ring, slice) in (0..).zip(&mut self.slices) {
            if !slice.region.contains(self.config.position(ring, id)) {
                continue;
            }
            let old = slice.entries.set(id, entry.clone());
            slice.routers = slice.routers + is_router(&entry) - is_router(&old);
            if ring == 0 {
                self.able += usize::from(entry.as_deref().is_some_and(is_able));
                self.able -= usize::from(old.as_deref().is_some_and(is_able));
                self.unwell.set(id, entry.clone().filter(|entry| is_unwell(entry)));
            }
        }
        let rotated = self.rotated.0.iter_mut().filter_map(OnceLock::get_mut);
        rotated.chain(&mut self.all).for_each(|entries| drop(entries.set(id, entry.clone())));
    }

    /// Forgets the offline entries that are a day old by `now` (E7).
    pub fn expire(&mut self, now: Time) {
        self.offline.expire(now);
    }

    fn in_ring(&self, ring: u8) -> &Listings {
        let rotate = || {
            let mut rotated = self.listings(ring);
            self.entries().for_each(|entry| drop(rotated.set(entry.peer.id, Some(entry.clone()))));
            rotated
        };
        let slice = self.slices.get(usize::from(ring));
        slice.map_or_else(|| self.rotated[ring].get_or_init(rotate), |slice| &slice.entries)
    }

    fn listings(&self, ring: u8) -> Listings {
        Listings::new(ring, self.config.rotation(ring))
    }
}

fn is_able(entry: &Listing) -> bool {
    entry.role.condition == Condition::Able
}

fn is_unwell(entry: &Listing) -> bool {
    matches!(entry.role.condition, Condition::Ailing | Condition::Sick)
}

/// The digests of the 2^`bits` equal parts of `region`, from those of the entries in it.
pub fn digests(
    region: Region,
    bits: u32,
    entries: impl Iterator<Item = (Id, Digest)>,
) -> Vec<Digest> {
    let mut digests = vec![Digest(0); 1 << bits];
    entries.for_each(|(position, digest)| digests[region.part_of(position, bits)].0 ^= digest.0);
    digests
}
