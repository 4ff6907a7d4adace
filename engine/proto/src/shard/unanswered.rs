//! Messages that a handler has taken and not yet answered.

use super::{Token, message::Request};
use crate::{
    Epoch, Id, Snapshot, Time,
    limits::shard::{ANSWER_TIME_MAX, DRAIN_TIME_MAX, SWEEP_INTERVAL, UNANSWERED_MAX},
    node::Occupancy,
    wire::{Endpoint, frame::Context},
};

/// A token is a running number above a 16-bit slot above the 8-bit shard.
const NUMBER_SHIFT: u32 = 24;
const _: () = assert!(UNANSWERED_MAX <= 1 << 16);

/// What is needed to send an answer on.
pub(super) struct Call {
    pub context: Context,
    pub request: Option<Request>,
    pub key: Id,
    pub epoch: Epoch,
    /// The end of the lease under which it was delivered, as far as that has been renewed.
    pub until: Time,
    /// What it takes from an attached application's window.
    pub cost: usize,
}

struct Entry {
    call: Call,
    token: Token,
    expiry: Time,
    /// Its lease is no longer in the snapshot, and the node waits for it before it lets go (M1).
    draining: bool,
}

pub(super) struct Unanswered {
    entries: Vec<Option<Entry>>,
    free: Vec<u16>,
    bound: usize,
    shard: u8,
    number: u64,
    draining: usize,
    cost: usize,
    next_sweep: Time,
    swept: usize,
}

impl Unanswered {
    pub fn new(me: Endpoint, bound: usize) -> Unanswered {
        Unanswered {
            entries: Vec::new(),
            free: Vec::new(),
            bound: bound.min(UNANSWERED_MAX),
            shard: me.shard,
            // An application may outlive its node, and answer tokens of the process before.
            number: me.session.0 >> NUMBER_SHIFT,
            draining: 0,
            cost: 0,
            next_sweep: Time::NEVER,
            swept: 0,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len() - self.free.len()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len() >= self.bound
    }

    pub fn is_draining(&self) -> bool {
        self.draining > 0
    }

    pub fn cost(&self) -> usize {
        self.cost
    }

    /// A new token for the next [`Unanswered::insert`], which need not happen.
    #[inline]
    pub fn next_token(&mut self) -> Token {
        let slot = self.free.last().copied().unwrap_or(self.entries.len() as u16);
        self.number += 1;
        Token(self.number << NUMBER_SHIFT | u64::from(slot) << 8 | u64::from(self.shard))
    }

    pub fn insert(&mut self, now: Time, token: Token, call: Call) {
        self.cost += call.cost;
        self.next_sweep = self.next_sweep.min(now + SWEEP_INTERVAL);
        let entry = Some(Entry { call, token, expiry: now + ANSWER_TIME_MAX, draining: false });
        match self.free.pop() {
            Some(slot) => self.entries[usize::from(slot)] = entry,
            None => self.entries.push(entry),
        }
    }

    pub fn remove(&mut self, token: Token) -> Option<Call> {
        let slot = (token.0 >> 8) as u16;
        let entry =
            self.entries.get_mut(usize::from(slot))?.take_if(|entry| entry.token == token)?;
        self.free.push(slot);
        self.draining -= usize::from(entry.draining);
        self.cost -= entry.call.cost;
        Some(entry.call)
    }

    /// Extends the leases that `snapshot` renews, and starts to drain the others.
    pub fn follow(&mut self, now: Time, snapshot: &Snapshot) {
        for entry in self.entries.iter_mut().flatten().filter(|entry| !entry.draining) {
            match snapshot.lease(entry.call.key).filter(|lease| lease.epoch == entry.call.epoch) {
                Some(lease) => entry.call.until = lease.until,
                None => {
                    entry.draining = true;
                    entry.expiry = entry.expiry.min(entry.call.until).min(now + DRAIN_TIME_MAX);
                    self.draining += 1;
                }
            }
        }
    }

    /// Frees the window for an application that takes another's place.
    pub fn forgive_costs(&mut self) {
        self.entries.iter_mut().flatten().for_each(|entry| entry.call.cost = 0);
        self.cost = 0;
    }

    /// The next call that has run out of time, and whether that is because its lease has gone.
    pub fn pop_expired(&mut self, now: Time) -> Option<(Call, bool)> {
        if now < self.next_sweep {
            return None;
        }
        while let Some(entry) = self.entries.get(self.swept) {
            self.swept += 1;
            if let Some(Entry { token, expiry, draining, .. }) = *entry
                && expiry <= now
            {
                return self.remove(token).map(|call| (call, draining));
            }
        }
        (self.swept, self.next_sweep) = (0, now + SWEEP_INTERVAL);
        if self.len() == 0 {
            self.entries.clear();
            self.free.clear();
            self.next_sweep = Time::NEVER;
        }
        None
    }

    pub fn due(&self) -> Time {
        self.next_sweep
    }

    pub fn occupancy(&self) -> Occupancy {
        Occupancy { name: "unanswered", len: self.len(), bound: self.bound }
    }
}
