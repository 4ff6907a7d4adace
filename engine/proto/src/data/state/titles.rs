//! The keys whose state a shard answers for, by the epoch under which it last served them.

use super::export::Want;
use crate::{Epoch, Keys, Session, Time, limits::state::UNCLAIMED_TIME_MAX};

struct Title {
    epoch: Epoch,
    keys: Keys,
    /// Those of them that are of no use here and that nobody is taking, and since when.
    unclaimed: (Keys, Time),
    /// Takers of which some shards have all that they want, and how many.
    served_shards: Vec<(Session, Want, usize)>,
}

#[derive(Default)]
pub(super) struct Titles(Vec<Title>);

impl Titles {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn all(&self) -> Keys {
        self.0.iter().fold(Keys::default(), |all, title| all.union(&title.keys))
    }

    /// Those of `keys` that it has under `epoch`.
    pub fn among(&self, keys: &Keys, epoch: Epoch) -> Keys {
        let title = self.0.iter().find(|title| title.epoch == epoch);
        title.map(|title| title.keys.intersection(keys)).unwrap_or_default()
    }

    /// Those of `keys` that it has from before any that it `serves`, and the last of their epochs.
    /// This is all that a taker can ask for where there are no leases. It gets the oldest state that
    /// is not `promised` to an earlier taker.
    pub fn given_up(
        &self,
        keys: &Keys,
        served: &Keys,
        promised: &[(Keys, Epoch)],
    ) -> (Keys, Epoch) {
        let (mut found, mut last) = (Keys::default(), Epoch(0));
        for title in &self.0 {
            let later = self.0.iter().filter(|other| other.epoch > title.epoch);
            let current = later.fold(served.clone(), |current, it| current.without(&it.keys));
            let part = title.keys.intersection(keys).without(&current).without(&found);
            let promised = promised.iter().filter(|(_, epoch)| *epoch >= title.epoch);
            let part = promised.fold(part, |part, (keys, _)| part.without(keys));
            if !part.is_empty() {
                (found, last) = (found.union(&part), last.max(title.epoch));
            }
        }
        (found, last)
    }

    pub fn add(&mut self, keys: &Keys, epoch: Epoch) {
        match self.0.iter_mut().find(|title| title.epoch == epoch) {
            Some(title) => title.keys = title.keys.union(keys),
            None if keys.is_empty() => {}
            None => {
                let (keys, unclaimed) = (keys.clone(), (Keys::default(), Time::NEVER));
                self.0.push(Title { epoch, keys, unclaimed, served_shards: Vec::new() });
            }
        }
    }

    /// Takes `keys` out of the titles whose epoch is `chosen`, and returns those that were in one.
    pub fn remove(&mut self, keys: &Keys, chosen: impl Fn(Epoch) -> bool) -> Keys {
        let mut removed = Keys::default();
        self.0.retain_mut(|title| {
            if chosen(title.epoch) {
                removed = removed.union(&title.keys.intersection(keys));
                title.keys = title.keys.without(keys);
                title
                    .served_shards
                    .retain(|(_, want, _)| !title.keys.intersection(&want.range.into()).is_empty());
            }
            !title.keys.is_empty()
        });
        removed
    }

    /// One more shard of `taker` has all that it wants of `epoch`. Returns how many do.
    pub fn count_served(&mut self, epoch: Epoch, taker: Session, want: Want) -> usize {
        let Some(title) = self.0.iter_mut().find(|title| title.epoch == epoch) else { return 0 };
        let known = title.served_shards.iter().position(|it| (it.0, it.1) == (taker, want));
        let count = known.map_or(0, |place| title.served_shards.swap_remove(place).2) + 1;
        title.served_shards.push((taker, want, count));
        count
    }

    /// Keys that have been outside those `in_use` under their epoch for too long, and that epoch.
    pub fn poll_unclaimed(
        &mut self,
        now: Time,
        in_use: impl Fn(Epoch) -> Keys,
    ) -> Option<(Keys, Epoch)> {
        self.0.iter_mut().find_map(|title| {
            let (keys, (before, since)) =
                (title.keys.without(&in_use(title.epoch)), &title.unclaimed);
            let since = match keys.without(before).is_empty() {
                _ if keys.is_empty() => Time::NEVER,
                true => *since,
                false => now,
            };
            title.unclaimed = (keys, since);
            (now - since >= UNCLAIMED_TIME_MAX).then(|| (title.unclaimed.0.clone(), title.epoch))
        })
    }

    pub fn due(&self) -> Time {
        let since = self.0.iter().map(|title| title.unclaimed.1).min();
        since.map_or(Time::NEVER, |since| since + UNCLAIMED_TIME_MAX)
    }
}

#[test]
fn a_second_taker_of_keys_that_came_back_in_between_gets_their_second_state() {
    let (keys, none, mut titles) = (crate::Range::WHOLE.into(), Keys::default(), Titles::default());
    [3, 4].into_iter().for_each(|epoch| titles.add(&keys, Epoch(epoch)));
    let first = titles.given_up(&keys, &none, &[]);
    assert_eq!(first, (keys.clone(), Epoch(3)));
    assert_eq!(titles.given_up(&keys, &none, &[first]), (keys, Epoch(4)));
}
