//! The replay windows and keys of those who send to one endpoint.
//!
//! What is known of a sender shrinks in two steps, and neither lets a replay in. An idle sender's
//! window becomes its highest counter. When too many of those are kept, the oldest become one
//! floor, which every unknown sender must be above.

use super::{
    cipher::{Cipher, Path},
    header::Header,
    keyring::{ClusterKey, KeyId},
    window::Window,
};
use crate::{
    DropReason, Endpoint,
    limits::seal::{READY_KEYS_MAX, RETIRED_SENDERS_MAX},
    support::Table,
};

struct Sender {
    window: Window,
    cipher: Option<Cipher>,
}

pub(super) enum Rejected {
    Dropped(DropReason),
    /// The sender is unknown, and its counter is one that a forgotten sender may have used.
    BelowFloor,
}

pub(super) struct Inbound {
    senders: Table<Box<Sender>>,
    retired: Retired,
}

struct Retired {
    counters: Table<u64>,
    floor: u64,
}

impl Retired {
    fn add(&mut self, sender: Endpoint, highest: u64) {
        self.counters.insert(sender, highest, |_, old| self.floor = self.floor.max(old));
    }
}

impl Inbound {
    pub fn new() -> Inbound {
        Inbound {
            senders: Table::new(READY_KEYS_MAX),
            retired: Retired { counters: Table::new(RETIRED_SENDERS_MAX), floor: 0 },
        }
    }

    /// How many senders are ready and how many retired.
    pub fn lens(&self) -> (usize, usize) {
        (self.senders.len(), self.retired.counters.len())
    }

    pub fn floor(&self) -> u64 {
        self.retired.floor
    }

    /// The cluster key of the newest datagram from `sender`.
    pub fn key_of(&self, sender: Endpoint) -> Option<KeyId> {
        self.senders.peek(sender)?.cipher.as_ref().map(Cipher::id)
    }

    #[inline]
    pub fn open<'a>(
        &mut self,
        key: &ClusterKey,
        path: Path,
        header: &Header,
        rest: &'a mut [u8],
    ) -> Result<&'a mut [u8], Rejected> {
        let counter = header.counter();
        let Some(sender) = self.senders.get(path.from) else {
            return self.open_first(key, path, header, rest);
        };
        let body = match &sender.cipher {
            Some(cipher) if cipher.id() == key.id && cipher.covers(counter) => {
                cipher.open(header, rest).map_err(Rejected::Dropped)?
            }
            _ => {
                let cipher = Cipher::derive(key, path, counter);
                let body = cipher.open(header, rest).map_err(Rejected::Dropped)?;
                if counter > sender.window.highest() {
                    sender.cipher = Some(cipher);
                }
                body
            }
        };
        if sender.window.admit(counter) {
            Ok(body)
        } else {
            Err(Rejected::Dropped(DropReason::Replayed))
        }
    }

    #[cold]
    fn open_first<'a>(
        &mut self,
        key: &ClusterKey,
        path: Path,
        header: &Header,
        rest: &'a mut [u8],
    ) -> Result<&'a mut [u8], Rejected> {
        let counter = header.counter();
        let cipher = Cipher::derive(key, path, counter);
        let body = cipher.open(header, rest).map_err(Rejected::Dropped)?;
        let last = self.retired.counters.peek(path.from).copied();
        let mut window = Window::after(last.unwrap_or(self.retired.floor));
        if !window.admit(counter) {
            return Err(
                last.map_or(Rejected::BelowFloor, |_| Rejected::Dropped(DropReason::Replayed))
            );
        }
        self.retired.counters.remove(path.from);
        let sender = Box::new(Sender { window, cipher: Some(cipher) });
        self.senders.insert(path.from, sender, |from, old| {
            self.retired.add(from, old.window.highest());
        });
        Ok(body)
    }

    pub fn retire_idle(&mut self) {
        self.senders.sweep(|from, old| self.retired.add(from, old.window.highest()));
    }

    /// Forgets the keys that came from a cluster key for which `kept` is false.
    pub fn retain_keys(&mut self, kept: impl Fn(KeyId) -> bool) {
        for sender in self.senders.values_mut() {
            sender.cipher.take_if(|cipher| !kept(cipher.id()));
        }
    }
}
