//! Arcs of the ring.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Id;

/// The IDs from `start` clockwise to just before `end`. It may wrap and is never empty:
/// `start == end` is the whole ring.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Range {
    /// The first ID inside.
    pub start: Id,
    /// The first ID past the range.
    pub end: Id,
}

impl Range {
    /// Every ID.
    pub const WHOLE: Range = Range::new(Id::ZERO, Id::ZERO);

    /// The range from `start` to just before `end`.
    #[inline]
    pub const fn new(start: Id, end: Id) -> Range {
        Range { start, end }
    }

    /// Whether this is the whole ring.
    #[inline]
    pub fn is_whole(self) -> bool {
        self.start == self.end
    }

    /// The last ID inside.
    #[inline]
    pub fn last(self) -> Id {
        self.end - Id::ONE
    }

    /// Whether `id` is inside.
    #[inline]
    pub fn contains(self, id: Id) -> bool {
        id - self.start <= self.last() - self.start
    }

    /// Whether all of `other` is inside.
    pub fn covers(self, other: Range) -> bool {
        self.is_whole()
            || (other.start - self.start <= other.last() - self.start
                && self.contains(other.last()))
    }

    /// Whether any ID is in both.
    pub fn overlaps(self, other: Range) -> bool {
        self.contains(other.start) || other.contains(self.start)
    }

    /// The IDs in both, as at most two ranges.
    pub fn intersection(self, other: Range) -> impl Iterator<Item = Range> {
        let from = |inner: Range, outer: Range| {
            let reach = (inner.last() - inner.start).min(outer.last() - inner.start);
            outer
                .contains(inner.start)
                .then(|| Range::new(inner.start, inner.start + reach + Id::ONE))
        };
        let parts = if other.is_whole() {
            [Some(self), None]
        } else if self.is_whole() {
            [Some(other), None]
        } else {
            [from(self, other), from(other, self).filter(|_| self.start != other.start)]
        };
        parts.into_iter().flatten()
    }

    /// The IDs in this range and not in `other`, as at most two ranges.
    pub fn without(self, other: Range) -> impl Iterator<Item = Range> {
        let outside = (!other.is_whole()).then_some(Range::new(other.end, other.start));
        outside.into_iter().flat_map(move |outside| self.intersection(outside))
    }

    /// The range as a share of the ring, from 0 to 1.
    pub fn share(self) -> f64 {
        if self.is_whole() { 1.0 } else { (self.end - self.start).fraction() }
    }
}

impl fmt::Debug for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}..{:?}", self.start, self.end)
    }
}
