//! Keeps slow calls of an in-process handler from starving other keys, and the sockets.

use std::time::Duration;

use crate::{
    Id,
    data::queue::Lanes,
    limits::shard::{BLOCKING_CALL, HANDLER_SLICE, QUICK_CALL, SLOW_CALL},
};

#[derive(Default)]
pub(in crate::data) struct Slowness {
    /// Lanes whose last call was slow.
    lanes: Lanes,
    /// Time spent in slow calls since the shard was last level with its input.
    time: Duration,
    was_blocked: bool,
    is_behind: bool,
}

impl Slowness {
    /// One slow call may be a preemption; only those that follow another count.
    #[inline]
    pub fn note_call(&mut self, key: Id, time: Duration) {
        let is_slow = time >= SLOW_CALL;
        self.was_blocked |= time >= BLOCKING_CALL;
        if is_slow && self.lanes.has(key) {
            self.time += time;
        }
        self.lanes.set(key, is_slow);
    }

    /// Calls for `keys`, none of them known to be slow, have taken `time` together.
    #[inline]
    pub fn note_run(&mut self, keys: impl Iterator<Item = Id>, count: u32, time: Duration) {
        if time >= SLOW_CALL + QUICK_CALL * (count - 1) {
            self.was_blocked |= time >= BLOCKING_CALL;
            keys.for_each(|key| self.lanes.set(key, true));
        }
    }

    /// Whether calls for `key` must be timed one by one.
    #[inline]
    pub fn is_slow(&self, key: Id) -> bool {
        self.lanes.has(key)
    }

    /// Keys whose calls are slow take turns once they have had their slice.
    #[inline]
    pub fn must_queue(&self, key: Id) -> bool {
        self.was_blocked || (self.time >= HANDLER_SLICE && self.lanes.has(key))
    }

    /// Whether a call has blocked this turn for long.
    pub fn was_blocked(&self) -> bool {
        self.was_blocked
    }

    /// This turn leaves input unread. Returns whether there have been slow calls.
    pub fn note_backlog(&mut self) -> bool {
        self.is_behind = true;
        !self.time.is_zero()
    }

    pub fn end_turn(&mut self) {
        self.was_blocked = false;
        if !std::mem::take(&mut self.is_behind) {
            self.time = Duration::ZERO;
        }
    }
}
