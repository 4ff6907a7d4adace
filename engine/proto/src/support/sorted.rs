//! A sorted list whose copies share all that has not changed since.

use std::{cmp::Ordering, iter::Peekable, sync::Arc};

/// A change copies one run, and a copy of the list counts one reference for each.
const RUN_MAX: usize = 256;
/// A run grows by this many items, so that it has little room to spare.
const RUN_GROWTH: usize = 8;

/// A place between two items.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    run: usize,
    index: usize,
}

/// Its user keeps the order, by changing it only at a [`Sorted::place`].
#[derive(Clone, Debug)]
pub(crate) struct Sorted<T> {
    /// None is empty.
    runs: Vec<Arc<Vec<T>>>,
    len: usize,
}

impl<T> Default for Sorted<T> {
    fn default() -> Sorted<T> {
        Sorted { runs: Vec::new(), len: 0 }
    }
}

impl<T: Clone> Sorted<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The place past all items that are `before` it.
    pub fn place(&self, before: impl Fn(&T) -> bool) -> Place {
        let run = self.runs.partition_point(|run| before(&run[run.len() - 1]));
        Place { run, index: self.runs.get(run).map_or(0, |run| run.partition_point(before)) }
    }

    pub fn end(&self) -> Place {
        Place { run: self.runs.len(), index: 0 }
    }

    /// The item after `place`.
    pub fn get(&self, place: Place) -> Option<&T> {
        self.runs.get(place.run).map(|run| &run[place.index])
    }

    pub fn between(&self, from: Place, to: Place) -> impl DoubleEndedIterator<Item = &T> {
        (from.run..self.runs.len().min(to.run + 1)).flat_map(move |at| {
            let run = &self.runs[at];
            let start = if at == from.run { from.index } else { 0 };
            &run[start..if at == to.run { to.index.max(start) } else { run.len() }]
        })
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.runs.iter().flat_map(|run| run.iter())
    }

    pub fn insert(&mut self, place: Place, item: T) {
        if self.runs.is_empty() {
            self.runs.push(Arc::default());
        }
        let at = place.run.min(self.runs.len() - 1);
        let run = Arc::make_mut(&mut self.runs[at]);
        run.reserve_exact(if run.len() == run.capacity() { RUN_GROWTH } else { 0 });
        run.insert(if at == place.run { place.index } else { run.len() }, item);
        if run.len() > RUN_MAX {
            let upper = run.split_off(RUN_MAX / 2);
            run.shrink_to_fit();
            self.runs.insert(at + 1, Arc::new(upper));
        }
        self.len += 1;
    }

    pub fn replace(&mut self, place: Place, item: T) -> T {
        std::mem::replace(&mut Arc::make_mut(&mut self.runs[place.run])[place.index], item)
    }

    pub fn remove(&mut self, place: Place) -> T {
        let item = Arc::make_mut(&mut self.runs[place.run]).remove(place.index);
        self.len -= 1;
        self.tidy(place.run);
        item
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        for at in (0..self.runs.len()).rev() {
            Arc::make_mut(&mut self.runs[at]).retain(&mut keep);
            self.tidy(at);
        }
        self.len = self.runs.iter().map(|run| run.len()).sum();
    }

    /// The items that are in only one of two lists. `compare` gives their order, and is equal only
    /// for the very same item. It takes time only for the runs that the lists do not share.
    pub fn differences<'a>(
        &'a self,
        other: &'a Sorted<T>,
        compare: impl Fn(&T, &T) -> Ordering,
    ) -> Vec<&'a T> {
        let runs = |a: &Arc<Vec<T>>, b: &Arc<Vec<T>>| match Arc::ptr_eq(a, b) {
            true => Ordering::Equal,
            false => compare(&a[0], &b[0]).then(Ordering::Less),
        };
        let unshared = unmatched([self, other].map(|list| list.runs.iter().peekable()), runs);
        let items = unshared.map(|runs| runs.into_iter().flat_map(|run| run.iter()).peekable());
        unmatched(items, compare).concat()
    }

    /// Gives back the room of a run that has shrunk.
    fn tidy(&mut self, at: usize) {
        let len = self.runs[at].len();
        if len == 0 {
            self.runs.remove(at);
        } else if self.runs.get(at + 1).is_some_and(|next| len + next.len() <= RUN_MAX / 2) {
            let next = self.runs.remove(at + 1);
            self.runs[at] = Arc::new([&self.runs[at][..], &next[..]].concat());
        } else if self.runs[at].capacity() > len + 2 * RUN_GROWTH {
            Arc::make_mut(&mut self.runs[at]).shrink_to(len + RUN_GROWTH);
        }
    }
}

/// What each of two sorted sequences has and the other lacks.
fn unmatched<'a, T>(
    mut sides: [Peekable<impl Iterator<Item = &'a T>>; 2],
    compare: impl Fn(&T, &T) -> Ordering,
) -> [Vec<&'a T>; 2] {
    let mut only = [Vec::new(), Vec::new()];
    loop {
        let order = match sides.each_mut().map(|side| side.peek().copied()) {
            [None, None] => return only,
            [Some(a), Some(b)] => compare(a, b),
            [a, b] => a.is_none().cmp(&b.is_none()),
        };
        match order {
            Ordering::Equal => sides.iter_mut().for_each(|side| _ = side.next()),
            Ordering::Less => only[0].extend(sides[0].next()),
            Ordering::Greater => only[1].extend(sides[1].next()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_set_as_it_grows_and_shrinks_and_its_copies_stay_as_they_were() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut list, mut set) = (Sorted::default(), BTreeSet::new());
        for round in 0..200 {
            let (old_list, old_set) = (list.clone(), set.clone());
            for value in (0..rng.u32(..200)).map(|_| rng.u32(..3000)) {
                let place = list.place(|&item| item < value);
                if round < 100 && set.insert(value) {
                    list.insert(place, value);
                } else if (round >= 100 || value % 4 == 0) && set.remove(&value) {
                    assert_eq!(list.remove(place), value);
                }
            }
            if round % 50 == 49 {
                list.retain(|item| item % 1000 > 400);
                set.retain(|item| item % 1000 > 400);
            }
            assert!(list.len() == set.len() && old_list.iter().eq(&old_set));
            let (from, to) = (rng.u32(..1500), rng.u32(1500..3100));
            let [start, end] = [from, to].map(|edge| list.place(|&item| item < edge));
            assert!(list.between(start, end).rev().eq(set.range(from..to).rev()));
            let mut changed = list.differences(&old_list, u32::cmp);
            changed.sort();
            assert!(changed.into_iter().eq(set.symmetric_difference(&old_set)));
        }
    }
}
