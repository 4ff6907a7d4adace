//! Sets of keys.

use std::fmt;

use crate::{Id, Range};

/// The IDs from `first` to `last`, both included. It never wraps.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    pub first: Id,
    pub last: Id,
}

impl Span {
    pub fn contains(self, id: Id) -> bool {
        self.first <= id && id <= self.last
    }

    /// Whether `next` starts right after this span.
    pub fn touches(self, next: Span) -> bool {
        self.last != Id::MAX && self.last + Id::ONE == next.first
    }

    pub fn overlap(self, other: Span) -> Option<Span> {
        let (first, last) = (self.first.max(other.first), self.last.min(other.last));
        (first <= last).then_some(Span { first, last })
    }

    pub fn range(self) -> Range {
        Range::new(self.first, self.last + Id::ONE)
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.range().fmt(f)
    }
}

/// Any set of IDs, as ascending spans with gaps between them. Equal sets compare equal.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Keys(Vec<Span>);

impl Keys {
    /// Whether there is no key in the set.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `id` is in the set.
    pub fn contains(&self, id: Id) -> bool {
        self.0.iter().any(|span| span.contains(id))
    }

    /// The keys in both sets.
    pub fn intersection(&self, other: &Keys) -> Keys {
        let overlaps = |&ours: &Span| other.0.iter().filter_map(move |span| span.overlap(ours));
        Keys(self.0.iter().flat_map(overlaps).collect())
    }

    /// The keys in either set.
    pub fn union(&self, other: &Keys) -> Keys {
        Keys::of(self.0.iter().chain(&other.0).copied())
    }

    /// The keys of this set that are not in `other`.
    pub fn without(&self, other: &Keys) -> Keys {
        if self.is_empty() || other.is_empty() {
            return self.clone();
        } else if self == other {
            return Keys::default();
        }
        let mut outside = Vec::with_capacity(other.0.len() + 1);
        let mut next = Some(Id::ZERO);
        for span in &other.0 {
            let gap = next.filter(|&first| first < span.first);
            outside.extend(gap.map(|first| Span { first, last: span.first - Id::ONE }));
            next = (span.last != Id::MAX).then(|| span.last + Id::ONE);
        }
        outside.extend(next.map(|first| Span { first, last: Id::MAX }));
        self.intersection(&Keys(outside))
    }

    /// The smallest set of at most `spans` spans that covers this one.
    pub fn coarsened(self, spans: usize) -> Keys {
        if self.0.len() <= spans {
            return self;
        }
        let gap = |pair: &[Span]| Span { first: pair[0].last, last: pair[1].first };
        let mut gaps: Vec<Span> = self.0.windows(2).map(gap).collect();
        gaps.sort_by_key(|gap| gap.last - gap.first);
        gaps.truncate(self.0.len().saturating_sub(spans.max(1)));
        Keys::of(self.0.into_iter().chain(gaps))
    }

    /// The set as ascending ranges.
    pub fn ranges(&self) -> impl Iterator<Item = Range> {
        self.0.iter().map(|span| span.range())
    }

    /// The parts of `range` that are not in the set. One that wraps stays in one piece.
    pub fn gaps_in(&self, range: Range) -> Vec<Range> {
        if self.is_empty() {
            return vec![range];
        }
        let mut gaps: Vec<_> = Keys::from(range).without(self).ranges().collect();
        if let [first, .., last] = gaps[..]
            && last.end == first.start
        {
            gaps[0].start = last.start;
            gaps.pop();
        }
        gaps
    }

    pub(crate) fn of(spans: impl IntoIterator<Item = Span>) -> Keys {
        let mut spans: Vec<Span> = spans.into_iter().collect();
        spans.sort_unstable_by_key(|span| span.first);
        spans.dedup_by(|next, kept| {
            let joins = next.first <= kept.last || kept.touches(*next);
            if joins {
                kept.last = kept.last.max(next.last);
            }
            joins
        });
        Keys(spans)
    }

    pub(crate) fn spans(&self) -> &[Span] {
        &self.0
    }
}

impl From<Range> for Keys {
    fn from(range: Range) -> Keys {
        let (first, last) = (range.start, range.last());
        if first <= last {
            Keys(vec![Span { first, last }])
        } else {
            Keys::of([Span { first: Id::ZERO, last }, Span { first, last: Id::MAX }])
        }
    }
}

impl From<Option<Range>> for Keys {
    fn from(range: Option<Range>) -> Keys {
        range.map(Keys::from).unwrap_or_default()
    }
}

impl FromIterator<Range> for Keys {
    fn from_iter<I: IntoIterator<Item = Range>>(ranges: I) -> Keys {
        Keys::of(ranges.into_iter().flat_map(|range| Keys::from(range).0))
    }
}

impl FromIterator<Id> for Keys {
    fn from_iter<I: IntoIterator<Item = Id>>(ids: I) -> Keys {
        Keys::of(ids.into_iter().map(|id| Span { first: id, last: id }))
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
