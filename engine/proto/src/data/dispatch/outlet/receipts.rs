//! Counts what goes to the server as delivered only once no refusal has come for it.

use std::mem;

use crate::{
    DropReason, Time,
    data::Counters,
    limits::shard::{HOPS_MAX, REFUSAL_PATIENCE, REFUSAL_TRIP},
};

/// A refusal names no datagram, so it is taken to be for the latest sends.
pub(in crate::data) struct Receipts {
    /// Messages that are not counted yet, sent or unsent, by the hops that they took.
    open: [u64; HOPS_MAX as usize + 1],
    /// How many of those left from `latest_since` on, and how many just before.
    latest: u64,
    earlier: u64,
    latest_since: Time,
    last_send: Time,
}

impl Receipts {
    pub fn new() -> Receipts {
        let (latest_since, last_send) = (Time::ZERO, Time::ZERO);
        Receipts { open: [0; _], latest: 0, earlier: 0, latest_since, last_send }
    }

    /// Messages have joined a batch for the server.
    #[inline]
    pub fn open(&mut self, hops: u8, count: u32) {
        self.open[usize::from(hops.min(HOPS_MAX))] += u64::from(count);
    }

    /// A batch leaves.
    pub fn note_sent(&mut self, now: Time, count: usize, counters: &mut Counters) {
        if now - self.last_send >= REFUSAL_TRIP {
            self.confirm(counters);
        }
        if now - self.latest_since >= REFUSAL_TRIP {
            let older = mem::replace(&mut self.earlier, mem::take(&mut self.latest));
            self.close(older, |hops, count| counters.hops[hops] += count);
            self.latest_since = now;
        }
        self.latest += count as u64;
        self.last_send = now;
    }

    /// Counts all that has left as delivered.
    pub fn confirm(&mut self, counters: &mut Counters) {
        let sent = mem::take(&mut self.earlier) + mem::take(&mut self.latest);
        self.close(sent, |hops, count| counters.hops[hops] += count);
    }

    /// Counts the latest sends as refused.
    pub fn refuse(&mut self, counters: &mut Counters) {
        let sent = mem::take(&mut self.earlier) + mem::take(&mut self.latest);
        self.close(sent, |_, count| counters.drops.add(DropReason::ServerRefused, count));
    }

    fn close(&mut self, mut left: u64, mut count: impl FnMut(usize, u64)) {
        for (hops, open) in self.open.iter_mut().enumerate() {
            if left == 0 {
                return;
            }
            let part = left.min(*open);
            (*open, left) = (*open - part, left - part);
            count(hops, part);
        }
    }

    /// When to [`Receipts::confirm`].
    #[inline]
    pub fn due(&self) -> Time {
        if self.earlier + self.latest == 0 {
            Time::NEVER
        } else {
            self.last_send + REFUSAL_PATIENCE
        }
    }
}
