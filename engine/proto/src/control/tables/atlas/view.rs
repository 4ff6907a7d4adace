//! The ranges that follow from the entries of the base region.

use std::sync::Arc;

use super::Store;
use crate::{Id, Member, Range, control::tables::protocol::Listing};

/// The owners in ID order, each with the range that the table gives it.
pub fn ranges(store: &Store) -> impl Iterator<Item = (&Listing, Range)> {
    let owners: Vec<&Listing> = store.owners_from(0, Id::ZERO).collect();
    let count = owners.len();
    (0..count).map(move |at| {
        let [before, entry, after] = [count - 1, 0, 1].map(|step| owners[(at + step) % count]);
        (entry, range_between(store, before, entry, after))
    })
}

/// Those of them that may own some of `keys`. No range reaches past the next owner.
pub fn ranges_over(store: &Store, keys: Range) -> Vec<(Range, &Arc<Listing>)> {
    let owners = |range| store.within(0, range).map(|(_, it)| it).filter(|it| it.is_owner());
    let round = |at| owners(Range::new(at, at));
    let mut run: Vec<_> = round(keys.start).rev().take(2).collect();
    run.reverse();
    run.extend(owners(keys).chain(round(keys.end).take(2)));
    let region = store.scope(0).region.range();
    let ranges = run.array_windows().map(|&[before, entry, after]| {
        let range = range_between(store, before, entry, after);
        // Nothing else bounds what the first of a region says of its start.
        let is_past =
            store.bits() > 0 && range.start > entry.peer.id && region.contains(range.start);
        (if is_past { Range::new(region.start, range.end) } else { range }, entry)
    });
    ranges.collect()
}

pub fn owner_of(store: &Store, key: Id) -> Option<&Listing> {
    let mut owners = store.owners_from(0, key);
    let after = owners.next()?;
    let before = owners.next_back().unwrap_or(after);
    let is_afters = after.peer.id - key <= after.peer.id - boundary(before, after);
    Some(if is_afters { after } else { before })
}

/// `entry` with the range that it has, or would have, in the table.
pub fn as_member(store: &Store, entry: &Listing) -> Member {
    let id = entry.peer.id;
    if !entry.is_owner() {
        return member((entry, Range::new(id, id + Id::ONE)));
    }
    let mut others = store.owners_from(0, id).filter(|other| other.peer.id != id);
    let after = others.next().unwrap_or(entry);
    let before = others.next_back().unwrap_or(after);
    member((entry, range_between(store, before, entry, after)))
}

pub fn member((entry, range): (&Listing, Range)) -> Member {
    Member { peer: entry.peer, name: entry.name.to_name(), range }
}

fn range_between(store: &Store, before: &Listing, entry: &Listing, after: &Listing) -> Range {
    // In a region, the first and the last entry are not neighbours.
    let is_first = store.bits() > 0 && before.peer.id >= entry.peer.id;
    let is_last = store.bits() > 0 && after.peer.id <= entry.peer.id;
    Range::new(
        if is_first { entry.start.0 } else { boundary(before, entry) },
        if is_last { store.scope(0).region.range().end } else { boundary(entry, after) },
    )
}

/// Where the range of `next` starts. If a node has joined before it and its own move is still on
/// the way, the two have most likely split the gap.
fn boundary(previous: &Listing, next: &Listing) -> Id {
    let gap = Range::new(previous.peer.id + Id::ONE, next.peer.id + Id::ONE);
    if gap.contains(next.start.0) { next.start.0 } else { previous.peer.id.boundary(next.peer.id) }
}
