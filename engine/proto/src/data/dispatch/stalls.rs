//! Notices a handler that answers nothing.

use crate::{
    Id, Time,
    limits::shard::{ANSWER_TIME_MAX, STALLED_KEYS_MIN},
};

/// The keys whose calls have come to nothing since the handler's last answer.
#[derive(Default)]
pub(super) struct Stalls {
    /// The first delivery after that answer.
    since: Option<Time>,
    /// When the last of those calls ended.
    latest: Time,
    keys: [Option<Id>; STALLED_KEYS_MIN],
    answered: Option<Time>,
}

impl Stalls {
    #[inline]
    pub fn note_delivery(&mut self, now: Time) {
        self.since.get_or_insert(now);
    }

    pub fn note_unanswered(&mut self, now: Time, key: Id) {
        if self.is_stale(now) {
            self.keys = Default::default();
        }
        self.latest = now;
        let place = self.keys.iter_mut().find(|known| known.is_none_or(|known| known == key));
        if let Some(place) = place.filter(|_| self.since.is_some()) {
            *place = Some(key);
        }
    }

    /// Even an answer that comes too late shows that the handler works.
    #[inline]
    pub fn note_answer(&mut self, now: Time) {
        self.clear();
        self.answered = Some(now);
    }

    /// What is known of the handler no longer counts.
    #[inline]
    pub fn clear(&mut self) {
        if self.since.is_some() {
            *self = Stalls::default();
        }
    }

    pub fn is_answering(&self, now: Time) -> bool {
        self.answered.is_some_and(|answered| now - answered < ANSWER_TIME_MAX)
    }

    /// How many keys have stalled, once no answer has come for as long as one may take.
    pub fn keys(&self, now: Time) -> usize {
        let is_overdue = self.since.is_some_and(|since| now - since >= ANSWER_TIME_MAX);
        if is_overdue && !self.is_stale(now) { self.keys.iter().flatten().count() } else { 0 }
    }

    /// A node that is not ready may get no calls, and so could never show that it has healed.
    fn is_stale(&self, now: Time) -> bool {
        now - self.latest >= 2 * ANSWER_TIME_MAX
    }
}
