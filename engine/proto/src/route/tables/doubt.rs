//! Whether news of every leave reaches this table before the leaver's process ends (T6).

use super::{Tables, flood};
use crate::{
    Time,
    limits::route::{DOUBT_AFTERMATH, EVENT_BYTES_MAX, PROMPT_WAVE_TIME_MAX},
};

#[derive(Debug, Default)]
pub(super) struct Doubt {
    until: Time,
    /// Whether snapshots have the shards check their routes.
    pub is_shown: bool,
}

impl Tables {
    /// Events are late, or do not come at all.
    pub(super) fn fall_behind(&mut self) {
        self.doubt.until = self.now + DOUBT_AFTERMATH;
    }

    /// Starts or ends the doubt, and returns when it may end.
    pub(super) fn weigh_doubt(&mut self) -> Time {
        let is_prompt = self.is_whole_ring()
            && !self.is_unwatched()
            && self.now >= self.repair.wide_until
            && self.wave_time(EVENT_BYTES_MAX) <= PROMPT_WAVE_TIME_MAX
            && self.has_budget(flood::RESERVE);
        if !is_prompt {
            self.fall_behind();
        }
        let is_shown = self.now < self.doubt.until;
        self.is_changed |= std::mem::replace(&mut self.doubt.is_shown, is_shown) != is_shown;
        if is_shown && is_prompt { self.doubt.until } else { Time::NEVER }
    }
}
