//! Entries in ring order, which a routing table shares with its snapshots.

use std::sync::Arc;

use super::{Digest, Listing};
use crate::{
    Id, Range, Session,
    support::{Place, Sorted},
};

/// An entry with its position in some ring.
pub type Placed<'a> = (Id, &'a Arc<Listing>);

/// Enough beside the entry that a search or a scan need not read that.
#[derive(Clone, Debug)]
struct Item {
    /// The top of its position.
    prefix: u64,
    digest: Digest,
    /// The low half of its session.
    session: u32,
    listing: Arc<Listing>,
}

/// Entries by their positions in one ring. A copy costs one reference for about 200 of them.
#[derive(Clone, Debug, Default)]
pub struct Listings {
    ring: u8,
    /// A position is an ID rotated right by this many bits.
    rotation: u32,
    items: Sorted<Item>,
    digest: Digest,
}

impl Listings {
    /// None yet. The default is for the base ring.
    pub fn new(ring: u8, rotation: u32) -> Listings {
        Listings { ring, rotation, ..Listings::default() }
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// The digest of them all.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn get(&self, id: Id) -> Option<&Arc<Listing>> {
        let item = self.items.get(self.place(self.position(id)))?;
        (item.listing.peer.id == id).then_some(&item.listing)
    }

    /// Takes a scan.
    pub fn with_session(&self, session: Session) -> impl Iterator<Item = &Arc<Listing>> {
        let alike = self.items.iter().filter(move |item| item.session == session.0 as u32);
        alike.map(|item| &item.listing).filter(move |listing| listing.peer.session == session)
    }

    /// Sets or removes the entry of `id`, and returns the one before.
    pub fn set(&mut self, id: Id, listing: Option<Arc<Listing>>) -> Option<Arc<Listing>> {
        let position = self.position(id);
        let new = listing.map(|listing| Item {
            prefix: position.prefix(),
            digest: listing.digest(self.ring),
            session: listing.peer.session.0 as u32,
            listing,
        });
        self.digest.0 ^= new.as_ref().map_or(0, |new| new.digest.0);
        let place = self.place(position);
        let is_there = self.items.get(place).is_some_and(|item| item.listing.peer.id == id);
        let old = match (new, is_there) {
            (Some(new), true) => self.items.replace(place, new),
            (None, true) => self.items.remove(place),
            (new, false) => {
                new.into_iter().for_each(|new| self.items.insert(place, new));
                return None;
            }
        };
        self.digest.0 ^= old.digest.0;
        Some(old.listing)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Arc<Listing>> {
        self.items.iter().map(|item| &item.listing)
    }

    /// Those within `range`, clockwise from its start.
    pub fn within(&self, range: Range) -> impl DoubleEndedIterator<Item = Placed<'_>> {
        self.items_within(range).map(|item| (self.position(item.listing.peer.id), &item.listing))
    }

    /// The same, but only the top of each position and the entry's digest.
    pub fn digests(&self, range: Range) -> impl Iterator<Item = (Id, Digest)> {
        self.items_within(range).map(|item| (Id::from_prefix(item.prefix), item.digest))
    }

    /// The nodes whose entries differ from those in an `earlier` copy.
    pub fn changed_since<'a>(&'a self, earlier: &'a Listings) -> impl Iterator<Item = Id> {
        let key = |item: &Item| (item.prefix, Arc::as_ptr(&item.listing));
        let changed = self.items.differences(&earlier.items, |a, b| key(a).cmp(&key(b)));
        changed.into_iter().map(|item| item.listing.peer.id)
    }

    fn items_within(&self, range: Range) -> impl DoubleEndedIterator<Item = &Item> {
        let (start, first) = (self.place(range.start), Place::default());
        let end = if range.is_whole() { start } else { self.place(range.end) };
        let (end, wrapped_end) =
            if range.start < range.end { (end, first) } else { (self.items.end(), end) };
        self.items.between(start, end).chain(self.items.between(first, wrapped_end))
    }

    fn position(&self, id: Id) -> Id {
        if self.rotation == 0 { id } else { id.rotate_right(self.rotation) }
    }

    fn place(&self, position: Id) -> Place {
        self.items.place(|item| match item.prefix == position.prefix() {
            true => self.position(item.listing.peer.id) < position,
            false => item.prefix < position.prefix(),
        })
    }
}
