//! The requests that wait for their replies.

use hashbrown::HashTable;

use crate::{
    Time,
    limits::{client::CALLS_MAX, shard::QUEUE_TIME_MAX},
    wire::client::Command,
};

/// Whoever waits for the reply to one attempt.
pub trait Requester {
    /// No handler may start on the request after this.
    fn start_by(&self) -> Time;

    /// Whether it waits no longer, so that it can be forgotten.
    fn has_given_up(&self, now: Time) -> bool;
}

/// The callers that wait, by request ID.
pub struct Calls<C> {
    callers: HashTable<(u64, C)>,
    last_id: u64,
    /// Insertions until those who have given up are next swept out.
    until_sweep: usize,
}

/// This side chooses the IDs, so a multiplication is enough.
fn hash(id: u64) -> u64 {
    id.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl<C: Requester> Calls<C> {
    /// IDs count on from `random`, since replies to an earlier client or node at this address may
    /// still be under way.
    pub fn new(random: u64) -> Calls<C> {
        Calls { callers: HashTable::new(), last_id: random, until_sweep: 0 }
    }

    /// How many callers are kept, of at most [`CALLS_MAX`].
    pub fn waiting(&self) -> usize {
        self.callers.len()
    }

    /// The commands that make a request. If too many wait already, or it is too late to start, the
    /// caller comes back, to be told `Busy`.
    pub fn request<'a>(
        &mut self,
        now: Time,
        caller: C,
        key: &'a [u8],
        payload: &'a [u8],
    ) -> Result<[Option<Command<'a>>; 2], C> {
        self.sweep(now);
        let left = caller.start_by() - now;
        if left.is_zero() || self.callers.len() == CALLS_MAX {
            return Err(caller);
        }
        let id = self.last_id.wrapping_add(1);
        self.last_id = id;
        self.callers.insert_unique(hash(id), (id, caller), |&(id, _)| hash(id));
        let within = Command::Within { millis: left.as_millis() as u32 };
        let request = Command::Request { id, key, payload, named: true };
        Ok([(left < QUEUE_TIME_MAX).then_some(within), Some(request)])
    }

    fn sweep(&mut self, now: Time) {
        if self.until_sweep == 0 {
            self.callers.retain(|(_, caller)| !caller.has_given_up(now));
            // A sweep visits every bucket, so this keeps its cost to a few for each insertion.
            self.until_sweep = (self.callers.capacity() / 16).max(64);
        }
        self.until_sweep -= 1;
    }

    /// Whoever waits for the reply or the failure with this ID.
    pub fn remove(&mut self, id: u64) -> Option<C> {
        let ((_, caller), _) =
            self.callers.find_entry(hash(id), |entry| entry.0 == id).ok()?.remove();
        Some(caller)
    }
}
