//! M1: a lease outlasts every call that may run under it.

use std::time::Duration;

use crate::{
    Keys, Range, Time, Vitals,
    limits::{
        lease::FINISHING_SPANS_MAX,
        shard::{ANSWER_TIME_MAX, SWEEP_INTERVAL},
    },
};

/// Keeps keys claimed from when the node stops admitting them until their last call has ended.
#[derive(Debug, Default)]
pub struct Release {
    admitted: Option<Range>,
    /// The keys that are claimed only for the sake of their calls.
    finishing: Keys,
    drain: Option<Drain>,
}

#[derive(Clone, Copy, Debug)]
struct Drain {
    /// The first snapshot without the keys.
    serial: u64,
    /// No snapshot lets a call of theirs go on past this, so a stuck shard is not waited for longer.
    deadline: Time,
    /// What the deadline becomes once every shard has that snapshot.
    extension: Time,
    /// Until then the keys move together, so that quick calls do not split the range.
    together_until: Option<Time>,
    has_all_shards: bool,
}

/// How a drain that starts now would run.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// The next snapshot.
    pub serial: u64,
    /// When no earlier snapshot serves anything any more.
    pub leases_end: Time,
    /// How long all keys wait for the last call, before the others go without its key.
    pub together: Duration,
    /// Whether calls are likely to end if they are given their time.
    pub is_patient: bool,
}

impl Release {
    /// The keys to lease.
    pub fn claimed(&self) -> Keys {
        self.finishing.union(&self.admitted.into())
    }

    /// The keys whose calls may go on, and until when at the latest.
    pub fn finishing(&self) -> Option<(&Keys, Time)> {
        self.drain.map(|drain| (&self.finishing, drain.deadline))
    }

    /// Whether the ring must not give the keys to another node yet.
    pub fn holds_ring_back(&self) -> bool {
        self.drain.is_some_and(|drain| drain.together_until.is_some())
    }

    pub fn due(&self) -> Time {
        self.drain.map_or(Time::NEVER, |drain| {
            let together = drain.together_until.filter(|_| drain.has_all_shards);
            together.unwrap_or(Time::NEVER).min(drain.deadline)
        })
    }

    /// From the next snapshot on, the node admits only `admitted`.
    pub fn admit(&mut self, now: Time, admitted: Option<Range>, terms: Terms) {
        let before = std::mem::replace(&mut self.admitted, admitted);
        if before == admitted {
            return;
        }
        let [before, admitted] = [before, admitted].map(Keys::from);
        self.finishing = self.finishing.union(&before).without(&admitted);
        if !before.without(&admitted).is_empty() {
            let last_answer = now + ANSWER_TIME_MAX + 2 * SWEEP_INTERVAL;
            self.drain = Some(Drain {
                serial: terms.serial,
                deadline: terms.leases_end,
                extension: if terms.is_patient { last_answer } else { Time::ZERO },
                together_until: Some(now + terms.together),
                has_all_shards: false,
            });
        }
    }

    /// Lets go of what the shards and the clock allow.
    pub fn follow(&mut self, now: Time, shards: &[Vitals]) {
        let Some(drain) = &mut self.drain else { return };
        if now < drain.deadline && shards.iter().all(|shard| shard.serial >= drain.serial) {
            drain.has_all_shards = true;
            drain.deadline = drain.deadline.max(drain.extension);
            let busy = shards.iter().fold(Keys::default(), |all, one| all.union(&one.finishing));
            let busy = self.finishing.intersection(&busy.coarsened(FINISHING_SPANS_MAX));
            drain.together_until.take_if(|until| now >= *until || busy.is_empty());
            if drain.together_until.is_none() {
                self.finishing = busy;
            }
        }
        if now >= drain.deadline || self.finishing.is_empty() {
            (self.finishing, self.drain) = (Keys::default(), None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Id;

    fn range(start: u64, end: u64) -> Range {
        Range::new(Id::from_prefix(start), Id::from_prefix(end))
    }

    fn at(millis: u64) -> Time {
        Time::ZERO + Duration::from_millis(millis)
    }

    fn shard(serial: u64, busy: &[u64]) -> Vitals {
        let finishing = busy.iter().map(|&key| Id::from_prefix(key)).collect();
        Vitals { serial, finishing, ..Vitals::default() }
    }

    /// Gives up 40..45 and gains 60..70 in snapshot 2, with leases that end at 2 s.
    fn shifted(is_patient: bool) -> Release {
        let together = Duration::from_millis(100);
        let terms = Terms { serial: 2, leases_end: at(2000), together, is_patient };
        let mut release = Release::default();
        release.admit(at(0), Some(range(40, 60)), terms);
        release.admit(at(0), Some(range(45, 70)), terms);
        release
    }

    #[test]
    fn keys_stay_claimed_until_every_shard_or_the_clock_lets_go() {
        for (time, second_shard) in [(1999, 2), (2000, 1)] {
            let mut release = shifted(true);
            release.follow(at(1999), &[shard(2, &[]), shard(1, &[])]);
            assert_eq!(release.claimed(), range(40, 70).into());
            assert!(release.holds_ring_back());
            release.follow(at(time), &[shard(2, &[]), shard(second_shard, &[])]);
            assert_eq!(release.claimed(), range(45, 70).into());
            assert!(!release.holds_ring_back());
        }
    }

    #[test]
    fn a_long_call_keeps_only_its_own_key_and_only_for_its_time() {
        for (is_patient, end) in [(true, 5100), (false, 2000)] {
            let (mut release, shards) = (shifted(is_patient), [shard(2, &[42])]);
            release.follow(at(99), &shards);
            assert_eq!((release.claimed(), release.due()), (range(40, 70).into(), at(100)));
            release.follow(at(100), &shards);
            assert!(!release.holds_ring_back());
            release.follow(at(end - 1), &shards);
            assert_eq!(release.finishing(), Some((&shards[0].finishing, at(end))));
            release.follow(at(end), &shards);
            assert_eq!(release.claimed(), range(45, 70).into());
        }
    }
}
