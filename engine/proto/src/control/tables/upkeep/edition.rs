//! When the shards need a new snapshot (T1), and whether they must doubt it (T6).

use std::mem;

use crate::{
    Time,
    limits::{
        ring::LINGER,
        route::{BATCH_INTERVAL, DOUBT_AFTERMATH, EXODUS_DIVISOR, EXODUS_MIN},
    },
};

#[derive(Debug, Default)]
pub struct Edition {
    serial: u64,
    is_changed: bool,
    batch_ends: Time,
    doubt_until: Time,
    is_doubted: bool,
    /// Nodes that have gone since `count_ends` was set.
    departures: usize,
    count_ends: Time,
}

impl Edition {
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// Whether snapshots have the shards check their routes.
    pub fn is_doubted(&self) -> bool {
        self.is_doubted
    }

    pub fn note_change(&mut self, is_changed: bool) {
        self.is_changed |= is_changed;
    }

    /// Events are late, or do not come at all.
    pub fn fall_behind(&mut self, now: Time) {
        self.doubt_until = now + DOUBT_AFTERMATH;
    }

    /// Counts a node that has gone from a table of `entries`. Leavers pass no news on, so when many
    /// go together, word of some may die out.
    pub fn note_departure(&mut self, now: Time, entries: usize) {
        if now >= self.count_ends {
            (self.departures, self.count_ends) = (0, now + LINGER);
        }
        self.departures += 1;
        if self.departures >= EXODUS_MIN.max(entries / EXODUS_DIVISOR) {
            self.fall_behind(now);
        }
    }

    /// Starts or ends the doubt, and publishes a batch of changes. The table `is_prompt` if news of
    /// every leave reaches it before the leaver's process ends.
    pub fn poll(&mut self, now: Time, is_prompt: bool) -> Time {
        if !is_prompt {
            self.fall_behind(now);
        }
        let is_doubted = now < self.doubt_until;
        self.is_changed |= mem::replace(&mut self.is_doubted, is_doubted) != is_doubted;
        if self.is_changed && now >= self.batch_ends {
            self.serial += 1;
            (self.is_changed, self.batch_ends) = (false, now + BATCH_INTERVAL);
        }
        let doubt_ends = if is_doubted && is_prompt { self.doubt_until } else { Time::NEVER };
        if self.is_changed { doubt_ends.min(self.batch_ends) } else { doubt_ends }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubt_outlasts_its_cause_and_each_end_of_it_is_a_new_snapshot() {
        let mut edition = Edition::default();
        edition.poll(Time::ZERO, false);
        let ends = edition.poll(Time::ZERO + BATCH_INTERVAL, true);
        assert_eq!(ends, Time::ZERO + DOUBT_AFTERMATH);
        assert_eq!((edition.is_doubted(), edition.serial()), (true, 1));
        assert_eq!(edition.poll(ends, true), Time::NEVER);
        assert_eq!((edition.is_doubted(), edition.serial()), (false, 2));
    }
}
