//! What happens next, in order of time and then of scheduling.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

/// A queue of tasks by true time. Tasks due at the same instant keep their order.
pub(crate) struct Agenda<T> {
    // The heap holds only small keys, since sifting whole tasks dominated large runs.
    keys: BinaryHeap<Reverse<u128>>,
    slots: Vec<Option<T>>,
    free: Vec<usize>,
    pushed: u64,
}

const SLOT_BITS: u32 = 26;

impl<T> Agenda<T> {
    pub fn new() -> Agenda<T> {
        Agenda { keys: BinaryHeap::new(), slots: Vec::new(), free: Vec::new(), pushed: 0 }
    }

    pub fn push(&mut self, at: Duration, task: T) {
        let slot = self.free.pop().unwrap_or_else(|| {
            assert!(self.slots.len() < 1 << SLOT_BITS, "the agenda grows without bound");
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(task);
        self.pushed += 1;
        let order = self.pushed << SLOT_BITS | slot as u64;
        self.keys.push(Reverse(at.as_nanos() << 64 | u128::from(order)));
    }

    /// The earliest task, unless it is due after `limit`.
    pub fn pop(&mut self, limit: Duration) -> Option<(Duration, T)> {
        let &Reverse(key) = self.keys.peek().filter(|key| key.0 >> 64 <= limit.as_nanos())?;
        self.keys.pop();
        let slot = key as usize & ((1 << SLOT_BITS) - 1);
        self.free.push(slot);
        Some((Duration::from_nanos((key >> 64) as u64), self.slots[slot].take()?))
    }
}
