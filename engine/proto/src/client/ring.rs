//! Who owns which keys, as far as a client has heard. A wrong entry costs a round trip.

use crate::{Range, Session, limits::client::SEGMENTS_KNOWN_MAX, wire::flow::Owner};

pub(super) struct KnownRing {
    /// The first key of each segment. The first segment starts at zero.
    starts: Vec<u128>,
    /// The upper half of each, which can be searched without a branch.
    prefixes: Vec<u64>,
    owners: Vec<Option<Owner>>,
}

impl KnownRing {
    pub fn new() -> KnownRing {
        KnownRing { starts: vec![0], prefixes: vec![0], owners: vec![None] }
    }

    pub fn is_empty(&self) -> bool {
        self.owners == [None]
    }

    #[inline]
    fn segment(&self, key: u128) -> usize {
        let prefix = (key >> 64) as u64;
        let segment = self.prefixes.partition_point(|&start| start <= prefix) - 1;
        if self.prefixes[segment] == prefix { self.search(key) } else { segment }
    }

    fn search(&self, key: u128) -> usize {
        self.starts.partition_point(|&start| start <= key) - 1
    }

    #[inline]
    pub fn owner(&self, key: u128) -> Option<&Owner> {
        self.owners[self.segment(key)].as_ref()
    }

    /// Where the segment of `key` ends, unless it is the last.
    pub fn end_after(&self, key: u128) -> Option<u128> {
        self.starts.get(self.segment(key) + 1).copied()
    }

    /// A key that `node` is believed to own.
    pub fn key_of(&self, node: Session) -> Option<u128> {
        let is_it = |owner: &Option<Owner>| owner.is_some_and(|owner| owner.session == node);
        Some(self.starts[self.owners.iter().position(is_it)?])
    }

    /// Each known owner in turn, as `turn` counts up.
    pub fn any_owner(&self, turn: usize) -> Option<&Owner> {
        let known = || self.owners.iter().flatten();
        known().nth(turn.checked_rem(known().count())?)
    }

    /// Gives `owner` the keys of `range`, those of other owners only if it `overrides` them.
    /// Returns whether that is news.
    pub fn learn(&mut self, range: Range, owner: Owner, overrides: bool) -> bool {
        if self.starts.len() + 2 > SEGMENTS_KNOWN_MAX {
            *self = KnownRing::new();
        }
        self.repaint(range, |old| if overrides { Some(owner) } else { old.or(Some(owner)) })
    }

    /// Takes from `node` whatever lies outside `range`. Returns whether there was anything.
    pub fn confine(&mut self, node: Session, range: Range) -> bool {
        let outside = Range::new(range.end, range.start);
        !range.is_whole() && self.repaint(outside, |old| old.filter(|old| old.session != node))
    }

    /// Forgets the segment of `key`, if it is still believed to be `node`'s.
    pub fn doubt(&mut self, key: u128, node: Session) -> bool {
        let segment = self.segment(key);
        self.owners[segment].take_if(|owner| owner.session == node).is_some()
    }

    fn repaint(&mut self, range: Range, new: impl Fn(Option<Owner>) -> Option<Owner>) -> bool {
        let (first, end) = (range.start.next_key(), range.end.next_key());
        if first == end && !range.is_whole() {
            return false;
        }
        self.cut(first);
        self.cut(end);
        let (first, end, count) = (self.search(first), self.search(end), self.starts.len());
        let mut has_changed = false;
        for segment in first..if end > first { end } else { end + count } {
            let owner = &mut self.owners[segment % count];
            has_changed |= std::mem::replace(owner, new(*owner)) != *owner;
        }
        self.join_equals();
        has_changed
    }

    fn cut(&mut self, at: u128) {
        let segment = self.search(at);
        if self.starts[segment] != at {
            self.starts.insert(segment + 1, at);
            self.owners.insert(segment + 1, self.owners[segment]);
        }
    }

    fn join_equals(&mut self) {
        let (owners, mut segments) = (&self.owners, 0..);
        self.starts
            .retain(|_| segments.next().is_some_and(|n| n == 0 || owners[n] != owners[n - 1]));
        self.owners.dedup();
        self.prefixes = self.starts.iter().map(|start| (start >> 64) as u64).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Id;

    #[test]
    fn agrees_with_an_owner_for_each_key() {
        let (mut rng, mut ring) = (fastrand::Rng::with_seed(1), KnownRing::new());
        let id = |place: usize| Id::from_prefix((place as u64) << 60);
        let mut model = [None; 16];
        for _ in 0..5000 {
            let (range, overrides) =
                (Range::new(id(rng.usize(..16)), id(rng.usize(..16))), rng.bool());
            let address = ([127, 0, 0, 1], 1).into();
            let owner = Owner { session: Session(rng.u64(..4)), shards: 1, address };
            let (before, confines) = (model, rng.u8(..3) == 0);
            for (place, known) in model.iter_mut().enumerate() {
                match (confines, range.contains(id(place))) {
                    (true, false) => _ = known.take_if(|known| *known == owner),
                    (false, true) if overrides || known.is_none() => *known = Some(owner),
                    _ => {}
                }
            }
            let is_news = match confines {
                true => ring.confine(owner.session, range),
                false => ring.learn(range, owner, overrides),
            };
            assert_eq!(is_news, model != before);
            assert_eq!(model, std::array::from_fn(|at| ring.owner(id(at).upper()).copied()));
            assert!(ring.starts.len() <= 16);
        }
    }
}
