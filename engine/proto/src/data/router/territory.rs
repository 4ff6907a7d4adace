//! A snapshot's ranges, in the form that is quickest to test a key against.

use crate::{Id, Range, Time, data::message::Lease, snapshot::Snapshot};

/// The keys of a range. A key's ID has only 128 bits, so two words decide.
#[derive(Clone, Copy)]
pub(in crate::data) struct KeySpan {
    first: u128,
    /// The last key, counted from the first.
    reach: u128,
}

impl KeySpan {
    /// `None` if the range lies between two keys.
    fn new(range: Range) -> Option<KeySpan> {
        let first = range.start.next_key();
        let reach = match range.is_whole() {
            true => u128::MAX,
            false => range.last().upper().wrapping_sub(first),
        };
        range.contains(Id::from_parts(first, 0)).then_some(KeySpan { first, reach })
    }

    #[inline(always)]
    pub fn contains(self, key: Id) -> bool {
        key.upper().wrapping_sub(self.first) <= self.reach
    }
}

#[derive(Default)]
pub(in crate::data) struct Territory {
    served: Vec<(KeySpan, Lease)>,
    /// All that is served or held.
    spans: Vec<KeySpan>,
}

impl Territory {
    pub fn follow(&mut self, snapshot: &Snapshot) {
        let Snapshot { served, held, .. } = snapshot;
        self.served.clear();
        self.served.extend(
            served.iter().filter_map(|s| Some((KeySpan::new(s.range)?, (s.epoch, s.until)))),
        );
        let extra =
            served.iter().map(|s| s.range).filter(|&s| !held.iter().any(|held| held.covers(s)));
        self.spans.clear();
        self.spans.extend(held.iter().copied().chain(extra).filter_map(KeySpan::new));
    }

    /// The lease on `key`, unless it has ended by `now` (N6).
    #[inline(always)]
    pub fn live_lease(&self, key: Id, now: Time) -> Option<Lease> {
        let &(_, lease) = self.served.iter().find(|(span, _)| span.contains(key))?;
        (now < lease.1).then_some(lease)
    }

    /// Whether `key` is served or held.
    #[inline]
    pub fn contains(&self, key: Id) -> bool {
        self.spans.iter().any(|span| span.contains(key))
    }

    /// One span with all that is served or held; exactly that, unless ranges are changing hands.
    #[inline]
    pub fn hull(&self) -> KeySpan {
        match self.spans[..] {
            [only] => only,
            _ => KeySpan { first: 0, reach: u128::MAX },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_holds_exactly_the_keys_of_its_range() {
        let uppers = [0, 1, 2, 1 << 127, u128::MAX - 1, u128::MAX];
        let ends = || {
            uppers.iter().flat_map(|&upper| [0, 1, u32::MAX].map(|low| Id::from_parts(upper, low)))
        };
        for range in ends().flat_map(|start| ends().map(move |end| Range::new(start, end))) {
            for key in uppers.map(|upper| Id::from_parts(upper, 0)) {
                let found = KeySpan::new(range).is_some_and(|span| span.contains(key));
                assert_eq!(found, range.contains(key), "{} {} {key}", range.start, range.end);
            }
        }
    }
}
