//! Keeps a key's order when it comes to this shard just after a message for it was sent back. The
//! later messages that were under way by then go back too, so none overtakes that one.

use std::collections::BTreeMap;

use crate::{
    Id, Time,
    limits::{flow::RETURNS_MAX, shard::ANSWER_TIME_MAX},
};

/// For each flow and key, the newest call that was sent back, and when.
#[derive(Default)]
pub(in crate::data) struct Returns(BTreeMap<(u64, Id), (u64, Time)>);

impl Returns {
    pub fn note(&mut self, now: Time, (ticket, key): (u64, Id), call: u64) {
        if self.0.len() < RETURNS_MAX {
            let newest = self.0.entry((ticket, key)).or_insert((call, now));
            *newest = (newest.0.max(call), now);
        }
    }

    #[inline]
    pub fn has_any(&self, ticket: u64) -> bool {
        !self.0.is_empty() && self.0.range((ticket, Id::ZERO)..=(ticket, Id::MAX)).next().is_some()
    }

    /// Whether `call` must go back as well. A client counts its calls up and keeps a call's ID, and
    /// sends none again before all of its key have come back. So a known ID starts the key afresh.
    #[inline]
    pub fn bars(&mut self, name: (u64, Id), call: u64) -> bool {
        let Some(&(newest, _)) = self.0.get(&name) else { return false };
        if call <= newest {
            self.0.remove(&name);
        }
        call > newest
    }

    pub(super) fn forget_old(&mut self, now: Time) {
        self.0.retain(|_, &mut (_, at)| now - at < ANSWER_TIME_MAX);
    }
}
