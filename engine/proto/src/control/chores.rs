//! When to save the hints, and when to look the `--join` names up.

use std::time::Duration;

use super::status::Status;
use crate::{
    Time,
    limits::{
        ring::{CHORE_INTERVAL, REFRESH_INTERVAL},
        route::SAVED_ENTRIES_A_SECOND,
    },
    support::{Backoff, Retry},
};

pub struct Chores {
    round: Retry,
    refresh: Retry,
    members_changed: bool,
    /// A large table is not saved again before then.
    save_at: Time,
}

/// What one round finds to do.
#[derive(Default)]
pub struct ChoresDue {
    pub look_up_seeds: bool,
    pub save_hints: bool,
}

impl Chores {
    pub fn new(now: Time) -> Chores {
        let every = |interval| Retry::new(now, Backoff::steady(interval));
        let (round, refresh) = (every(CHORE_INTERVAL), every(REFRESH_INTERVAL));
        Chores { round, refresh, members_changed: false, save_at: now }
    }

    pub fn note_member_change(&mut self) {
        self.members_changed = true;
    }

    pub fn due(&self) -> Time {
        self.round.due()
    }

    pub fn poll(&mut self, now: Time, status: &Status, entries: usize) -> ChoresDue {
        if !self.round.poll(now) {
            return ChoresDue::default();
        }
        let refresh = self.refresh.poll(now);
        // Outside the ring a node knows less than it last saved.
        let save_hints = status.intent.is_some()
            && now >= self.save_at
            && (std::mem::take(&mut self.members_changed) || refresh);
        if save_hints {
            self.save_at = now + Duration::from_secs((entries / SAVED_ENTRIES_A_SECOND) as u64);
        }
        ChoresDue {
            // A node that is alone may be one of several that have yet to find each other.
            look_up_seeds: refresh || status.unready.is_some() || status.leaves.is_empty(),
            save_hints,
        }
    }
}
