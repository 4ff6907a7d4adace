//! Keeps a key's order when it comes to this shard just after a message for it was sent back. The
//! later messages that were under way by then go back too, so none overtakes that one.

use std::collections::BTreeMap;

use crate::{
    Id, Time,
    data::message::Message,
    limits::{flow::RETURNS_MAX, shard::ANSWER_TIME_MAX},
};

/// The calls of one flow and key that were sent back.
struct Returned {
    oldest: u64,
    newest: u64,
    last_at: Time,
}

#[derive(Default)]
pub(in crate::data) struct Returns(BTreeMap<(u64, Id), Returned>);

impl Returns {
    pub fn note(&mut self, now: Time, name: (u64, Id), call: u64) {
        if let Some(known) = self.0.get_mut(&name) {
            let (oldest, newest) = (known.oldest.min(call), known.newest.max(call));
            *known = Returned { oldest, newest, last_at: now };
        } else if self.0.len() < RETURNS_MAX {
            self.0.insert(name, Returned { oldest: call, newest: call, last_at: now });
        }
    }

    /// A client counts its calls up and keeps a call's ID, and sends none again before all of its
    /// key have come back. So a known ID starts the key afresh, whatever becomes of that call.
    #[inline]
    pub fn note_arrival(&mut self, message: &Message) {
        if !self.0.is_empty()
            && let (Some(ticket), Some(call)) = (message.from.ticket(), message.request())
            && self.0.get(&(ticket, message.id)).is_some_and(|known| call.id <= known.newest)
        {
            self.0.remove(&(ticket, message.id));
        }
    }

    #[inline]
    pub fn has_any(&self, ticket: u64) -> bool {
        !self.0.is_empty() && self.0.range((ticket, Id::ZERO)..=(ticket, Id::MAX)).next().is_some()
    }

    /// Whether `call` must go back as well.
    #[inline]
    pub fn bars(&self, name: (u64, Id), call: u64) -> bool {
        self.0.get(&name).is_some_and(|known| call > known.oldest)
    }

    pub(super) fn forget_old(&mut self, now: Time) {
        self.0.retain(|_, known| now - known.last_at < ANSWER_TIME_MAX);
    }
}
