//! The counters and keys under which one endpoint sends.

use super::{
    cipher::{Cipher, Path},
    header::{COUNTER_START_MAX, Header},
    keyring::ClusterKey,
};
use crate::{Endpoint, limits::seal::READY_KEYS_MAX, support::Table};

struct Receiver {
    /// The last counter used. It runs on across cluster keys, so one that returns repeats nothing.
    counter: u64,
    cipher: Option<Cipher>,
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

    /// Seals under the path's next counter, which it puts into `header`.
    #[inline]
    pub fn seal(&mut self, key: &ClusterKey, path: Path, mut header: Header, datagram: &mut [u8]) {
        let receiver = match self.receivers.get(path.to) {
            Some(receiver) => receiver,
            None => self.add(path.to),
        };
        receiver.counter += 1;
        let counter = receiver.counter;
        header.counter.copy_from_slice(&counter.to_le_bytes()[..7]);
        let cipher = match &mut receiver.cipher {
            Some(cipher) if cipher.id() == key.id && cipher.covers(counter) => cipher,
            stale => stale.insert(Cipher::derive(key, path, counter)),
        };
        cipher.seal(&header, datagram);
    }

    #[cold]
    fn add(&mut self, to: Endpoint) -> &mut Receiver {
        let receiver = Receiver { counter: self.start, cipher: None };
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
        self.receivers.values_mut().for_each(|receiver| receiver.cipher = None);
    }
}
