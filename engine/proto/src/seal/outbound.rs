//! The counters and keys under which one endpoint sends.

use super::{
    cipher::{Path, PathKey, Suite},
    header::COUNTER_START_MAX,
    keyring::Key,
};
use crate::{Endpoint, limits::seal::READY_KEYS_MAX, support::Table};

struct Receiver {
    /// The last counter used. It runs on across cluster keys, so one that returns repeats nothing.
    counter: u64,
    key: Option<PathKey>,
}

pub(super) struct Outbound {
    receivers: Table<Receiver>,
    /// No forgotten receiver got a counter above this, so a new entry counts on from here.
    start: u64,
}

impl Outbound {
    pub fn new() -> Outbound {
        Outbound { receivers: Table::new(READY_KEYS_MAX), start: 0 }
    }

    pub fn len(&self) -> usize {
        self.receivers.len()
    }

    /// Gives `seal` the path's next counter, and the key that covers it.
    #[inline]
    pub fn next(&mut self, key: &Key, suite: Suite, path: Path, seal: impl FnOnce(u64, &PathKey)) {
        let receiver = match self.receivers.get(path.to) {
            Some(receiver) => receiver,
            None => self.add(path.to),
        };
        receiver.counter += 1;
        let counter = receiver.counter;
        let key = match &mut receiver.key {
            Some(ready) if ready.fits(suite, counter) => ready,
            stale => stale.insert(PathKey::derive(key, suite, path, counter)),
        };
        seal(counter, key);
    }

    #[cold]
    fn add(&mut self, to: Endpoint) -> &mut Receiver {
        let receiver = Receiver { counter: self.start, key: None };
        self.receivers.insert(to, receiver, |_, old| self.start = self.start.max(old.counter));
        self.receivers.get(to).expect("it was just added")
    }

    /// Makes later counters for `to`, and for every new receiver, higher than `counter`.
    pub fn skip_past(&mut self, to: Endpoint, counter: u64) {
        let counter = counter.min(COUNTER_START_MAX);
        self.start = self.start.max(counter);
        if let Some(receiver) = self.receivers.get(to) {
            receiver.counter = receiver.counter.max(counter);
        }
    }

    pub fn retire_idle(&mut self) {
        self.receivers.sweep(|_, old| self.start = self.start.max(old.counter));
    }

    pub fn forget_keys(&mut self) {
        self.receivers.values_mut().for_each(|receiver| receiver.key = None);
    }
}
