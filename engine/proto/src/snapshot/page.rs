//! A part of the ring, cut wherever its owner changes.

use std::sync::Arc;

use super::Listing;
use crate::{Id, Peer, Range, Span};

/// A page has 2^9 radix slots. With four for each segment, about one key in a hundred needs a
/// second step.
pub const SLOT_BITS: u32 = 9;
/// Boundaries in one slot that are stepped over before a binary search takes over.
const SCAN_MAX: usize = 4;

/// The one or two spans of `range`.
pub fn spans(range: Range) -> impl Iterator<Item = Span> {
    let (first, last) = (range.start, range.last());
    let wrapped = (last < first).then_some(Span { first: Id::ZERO, last });
    [Span { first, last: if last < first { Id::MAX } else { last } }].into_iter().chain(wrapped)
}

/// Who is believed to own some keys.
#[derive(Clone, Copy, Debug)]
pub enum Owner<'a> {
    Unknown,
    Me,
    Other(&'a Arc<Listing>),
}

impl PartialEq for Owner<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Owner::Other(a), Owner::Other(b)) => a.peer == b.peer,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

#[derive(Debug)]
struct Segment {
    /// The top 64 bits of the next one's start.
    end: u64,
    /// Its owner, if that is known and is another node.
    other: Option<Arc<Listing>>,
}

#[derive(Debug)]
pub struct Page {
    /// For each value of some bits of a key, a segment at or before the lowest such key.
    slots: [u8; 1 << SLOT_BITS],
    segments: Box<[Segment]>,
    /// The starts that are longer than 64 bits, by segment. Few are.
    long_starts: Box<[(usize, Id)]>,
    /// The segments of this node.
    mine: Box<[usize]>,
    span: Span,
}

impl Page {
    /// The routes may overlap, earlier ones winning. A slot spans 2^`shift` prefixes.
    pub fn new<'a>(
        span: Span,
        shift: u32,
        routes: impl Iterator<Item = (Range, Owner<'a>)>,
    ) -> Page {
        let cuts = paint(span, routes);
        let ends = cuts[1..].iter().map(|(start, _)| start.prefix()).chain([u64::MAX]);
        let segments = cuts.iter().zip(ends).map(|(&(_, owner), end)| match owner {
            Owner::Other(listing) => Segment { end, other: Some(listing.clone()) },
            _ => Segment { end, other: None },
        });
        let (mut slots, mut filled) = ([0; _], 0);
        for (index, (next, _)) in (0..u8::MAX).zip(&cuts[1..]) {
            let last_slot = (*next - Id::ONE - span.first).prefix() >> shift;
            let end = slots.len().min(last_slot as usize + 1);
            slots[filled..end].fill(index);
            filled = end;
        }
        slots[filled..].fill(u8::try_from(cuts.len() - 1).unwrap_or(u8::MAX));
        let starts = cuts.iter().map(|&(start, _)| start).enumerate();
        Page {
            slots,
            segments: segments.collect(),
            long_starts: starts.filter(|&(_, at)| at != Id::from_prefix(at.prefix())).collect(),
            mine: (0..cuts.len()).filter(|&index| cuts[index].1 == Owner::Me).collect(),
            span,
        }
    }

    pub fn holds(&self, key: Id) -> bool {
        self.span.contains(key)
    }

    /// The other node that owns the keys with this `prefix`, which falls in `slot`. `None` if there
    /// is none, or if it takes [`Page::search`] to tell: the slot is crowded, or a boundary ties.
    #[inline]
    pub fn glance(&self, slot: usize, prefix: u64) -> Option<&Peer> {
        let first = usize::from(self.slots[slot % (1 << SLOT_BITS)]);
        let mut index = first + usize::from(self.segments[first].end < prefix);
        while prefix >= self.segments[index].end {
            if prefix == self.segments[index].end || index > first + SCAN_MAX {
                return None;
            }
            index += 1;
        }
        self.segments[index].other.as_deref().map(|listing| &listing.peer)
    }

    /// The segment that holds `key`.
    pub fn search(&self, key: Id) -> (Span, Owner<'_>) {
        let last = self.segments.len() - 1;
        let first = self.segments.partition_point(|segment| segment.end < key.prefix());
        let index = (first..last).find(|&index| key < self.start(index + 1)).unwrap_or(last);
        let end = if index < last { self.start(index + 1) - Id::ONE } else { self.span.last };
        let owner = match &self.segments[index].other {
            Some(listing) => Owner::Other(listing),
            None if self.mine.contains(&index) => Owner::Me,
            None => Owner::Unknown,
        };
        (Span { first: self.start(index), last: end }, owner)
    }

    fn start(&self, index: usize) -> Id {
        match self.long_starts.binary_search_by_key(&index, |&(index, _)| index) {
            Ok(place) => self.long_starts[place].1,
            Err(_) if index == 0 => self.span.first,
            Err(_) => Id::from_prefix(self.segments[index - 1].end),
        }
    }
}

/// Where in `span` each owner starts.
fn paint<'a>(span: Span, routes: impl Iterator<Item = (Range, Owner<'a>)>) -> Vec<(Id, Owner<'a>)> {
    let mut pieces = Vec::with_capacity(routes.size_hint().0 + 1);
    for (range, owner) in routes {
        pieces.extend(spans(range).filter_map(|it| Some((it.overlap(span)?, owner))));
    }
    let mut cuts = Vec::with_capacity(2 * pieces.len() + 1);
    cuts.push(span.first);
    for &(Span { first, last }, _) in &pieces {
        cuts.extend([first, if last < span.last { last + Id::ONE } else { first }]);
    }
    cuts.sort();
    cuts.dedup();
    let mut painted: Vec<_> = cuts.iter().map(|&cut| (cut, Owner::Unknown)).collect();
    for &(Span { first, last }, owner) in pieces.iter().rev() {
        let covered = painted[cuts.partition_point(|&cut| cut < first)..].iter_mut();
        covered.take_while(|(cut, _)| *cut <= last).for_each(|cut| cut.1 = owner);
    }
    painted.dedup_by_key(|&mut (_, owner)| owner);
    painted
}
