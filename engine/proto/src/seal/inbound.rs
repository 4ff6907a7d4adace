//! The replay windows and keys of those who send to one endpoint.
//!
//! What is known of a sender shrinks in two steps, and neither lets a replay in. An idle sender's
//! window becomes its highest counter. When too many of those are kept, the oldest become a floor,
//! which every unknown sender must be above. Each client key has a floor of its own.

use super::{
    cipher::{Path, PathKey, Suite},
    guest::{Holder, Ticket},
    keyring::{Key, KeyId},
    window::Window,
};
use crate::{
    DropReason, Endpoint, Session,
    limits::seal::{CLIENT_KEY_FLOORS_MAX, READY_KEYS_MAX, RETIRED_SENDERS_MAX},
    support::Table,
};

/// What the clear start of a datagram says, before anything has been verified.
pub(super) struct Claim<'a> {
    pub suite: Suite,
    pub path: Path,
    pub counter: u64,
    pub ticket: Option<&'a Ticket>,
    /// The associated data.
    pub head: &'a [u8],
}

struct Sender {
    window: Window,
    /// That of its newest datagram.
    suite: Suite,
    key: Option<PathKey>,
}

pub(super) enum Rejected {
    Dropped(DropReason),
    /// The sender is unknown, and its counter is one that a forgotten sender may have used.
    BelowFloor,
}

impl From<DropReason> for Rejected {
    fn from(reason: DropReason) -> Rejected {
        Rejected::Dropped(reason)
    }
}

pub(super) struct Inbound {
    senders: Table<Box<Sender>>,
    retired: Retired,
}

struct Retired {
    /// The highest counter of each, and how it sealed.
    senders: Table<(u64, Suite)>,
    floors: Floors,
}

impl Retired {
    fn add(&mut self, endpoint: Endpoint, sender: &Sender) {
        let last = (sender.window.highest(), sender.suite);
        self.senders.insert(endpoint, last, |_, (old, suite)| self.floors.raise(suite.holder, old));
    }
}

struct Floors {
    common: u64,
    /// Kept apart, or one guest's high counter would lock out the others.
    holders: Table<u64>,
}

impl Floors {
    fn row(holder: Holder) -> Endpoint {
        Endpoint { session: Session(u64::from_le_bytes(holder)), shard: 0 }
    }

    fn of(&self, holder: Option<Holder>) -> u64 {
        let own = holder.and_then(|holder| self.holders.peek(Floors::row(holder)));
        self.common.max(own.copied().unwrap_or(0))
    }

    fn raise(&mut self, holder: Option<Holder>, counter: u64) {
        let Some(row) = holder.map(Floors::row) else {
            self.common = self.common.max(counter);
            return;
        };
        let floor = self.holders.remove(row).unwrap_or(0).max(counter);
        self.holders.insert(row, floor, |_, old| self.common = self.common.max(old));
    }
}

impl Inbound {
    pub fn new() -> Inbound {
        let floors = Floors { common: 0, holders: Table::new(CLIENT_KEY_FLOORS_MAX) };
        Inbound {
            senders: Table::new(READY_KEYS_MAX),
            retired: Retired { senders: Table::new(RETIRED_SENDERS_MAX), floors },
        }
    }

    /// How many senders are ready and how many retired.
    pub fn lens(&self) -> (usize, usize) {
        (self.senders.len(), self.retired.senders.len())
    }

    /// The counter that an unknown sender must be above.
    pub fn floor(&self, holder: Option<Holder>) -> u64 {
        self.retired.floors.of(holder)
    }

    /// How the newest datagram from `sender` was sealed.
    #[inline]
    pub fn suite_of(&self, sender: Endpoint) -> Option<Suite> {
        let ready = self.senders.peek(sender).map(|sender| sender.suite);
        ready.or_else(|| Some(self.retired.senders.peek(sender)?.1))
    }

    #[inline]
    pub fn open<'a>(
        &mut self,
        key: &Key,
        claim: &Claim,
        rest: &'a mut [u8],
    ) -> Result<&'a mut [u8], Rejected> {
        let &Claim { suite, path, counter, head, .. } = claim;
        let Some(sender) = self.senders.get(path.from) else {
            return self.open_first(key, claim, rest);
        };
        let body = match &sender.key {
            Some(ready) if ready.fits(suite, counter) => ready.open(head, rest)?,
            _ if suite.holder != sender.suite.holder => return Err(DropReason::BadSeal.into()),
            _ => {
                let derived = PathKey::derive(key, suite, path, counter);
                let body = derived.open(head, rest)?;
                if counter > sender.window.highest() {
                    (sender.suite, sender.key) = (suite, Some(derived));
                }
                body
            }
        };
        if sender.window.admit(counter) { Ok(body) } else { Err(DropReason::Replayed.into()) }
    }

    #[cold]
    fn open_first<'a>(
        &mut self,
        key: &Key,
        &Claim { suite, path, counter, ticket, head }: &Claim,
        rest: &'a mut [u8],
    ) -> Result<&'a mut [u8], Rejected> {
        let last = self.retired.senders.peek(path.from).copied();
        if ticket.is_some_and(|ticket| ticket.endpoint() != path.from)
            || last.is_some_and(|(_, last)| last.holder != suite.holder)
        {
            return Err(DropReason::BadSeal.into());
        }
        let derived = PathKey::derive(key, suite, path, counter);
        let body = derived.open(head, rest)?;
        let mut window = Window::after(last.map_or(self.floor(suite.holder), |(last, _)| last));
        if !window.admit(counter) {
            return Err(last.map_or(Rejected::BelowFloor, |_| DropReason::Replayed.into()));
        }
        self.retired.senders.remove(path.from);
        let sender = Box::new(Sender { window, suite, key: Some(derived) });
        self.senders.insert(path.from, sender, |from, old| self.retired.add(from, &old));
        Ok(body)
    }

    pub fn retire_idle(&mut self) {
        self.senders.sweep(|from, old| self.retired.add(from, &old));
    }

    /// Forgets the keys that came from a cluster key for which `kept` is false.
    pub fn retain_keys(&mut self, kept: impl Fn(KeyId) -> bool) {
        for sender in self.senders.values_mut().filter(|sender| !kept(sender.suite.key)) {
            sender.key = None;
        }
    }
}
