//! The senders whose datagrams leave the ring at this shard. Each has a socket of its own, so the
//! server's replies can be told apart without reading them.

use std::{
    hash::{Hash, Hasher},
    time::Duration,
};

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    DropReason, Id, Occupancy, Session, Time,
    limits::shard::{SESSION_IDLE_CROWDED, SESSION_IDLE_MAX},
    snapshot::Snapshot,
    wire::frame::{Caller, Context, Trail},
};

/// Sessions end up to this much late.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

struct GatewaySender {
    way_back: Context,
    hash: u64,
    active_at: Time,
    /// The key of its latest datagram, and the end of the last lease seen on that key.
    key: Id,
    until: Time,
}

pub(super) struct Sessions {
    senders: Vec<Option<GatewaySender>>,
    slots: HashTable<u16>,
    /// Slots whose sockets the driver has yet to close.
    ended: Vec<u16>,
    free: Vec<u16>,
    bound: usize,
    /// Keeps senders from choosing addresses that collide.
    seed: u64,
    crowded: bool,
    next_sweep: Time,
}

impl Sessions {
    pub fn new(me: Session, bound: usize) -> Sessions {
        Sessions {
            senders: Vec::new(),
            slots: HashTable::new(),
            ended: Vec::new(),
            free: Vec::new(),
            bound: bound.min(1 << u16::BITS),
            seed: me.0,
            crowded: false,
            next_sweep: Time::NEVER,
        }
    }

    /// The slot of the sender in `context`, who has sent a datagram for `key`.
    pub fn touch(
        &mut self,
        now: Time,
        context: Context,
        key: Id,
        until: Time,
    ) -> Result<u16, DropReason> {
        let Caller::Gateway(remote, _) = context.caller else { return Err(DropReason::Malformed) };
        let way_back = Context { trail: Trail::default(), ..context };
        let mut hasher = Chained(self.seed);
        remote.address.hash(&mut hasher);
        let hash = hasher.finish();
        let known =
            self.slots.find(hash, |&slot| self.get(slot).is_some_and(|s| s.way_back == way_back));
        let slot = match known {
            Some(&slot) => slot,
            None => self.open(now, hash)?,
        };
        self.senders[usize::from(slot)] =
            Some(GatewaySender { way_back, hash, active_at: now, key, until });
        Ok(slot)
    }

    fn get(&self, slot: u16) -> Option<&GatewaySender> {
        self.senders[usize::from(slot)].as_ref()
    }

    fn open(&mut self, now: Time, hash: u64) -> Result<u16, DropReason> {
        if self.free.is_empty() && self.senders.len() < self.bound {
            self.free.push(self.senders.len() as u16);
            self.senders.push(None);
        }
        self.crowded |= self.free.is_empty();
        let slot = self.free.pop().ok_or(DropReason::SessionTableFull)?;
        let senders = &self.senders;
        let rehash =
            |&slot: &u16| senders[usize::from(slot)].as_ref().map_or(0, |sender| sender.hash);
        self.slots.insert_unique(hash, slot, rehash);
        self.next_sweep = self.next_sweep.min(now + SWEEP_INTERVAL);
        Ok(slot)
    }

    /// Where a reply on the socket of `slot` goes.
    pub fn way_back(&mut self, now: Time, slot: u16) -> Result<Context, DropReason> {
        let sender = self.senders.get_mut(usize::from(slot)).and_then(Option::as_mut);
        let sender = sender.ok_or(DropReason::SessionExpired)?;
        if now >= sender.until {
            return Err(DropReason::LeaseEnded);
        }
        sender.active_at = now;
        Ok(sender.way_back)
    }

    /// Extends the leases that `snapshot` renews. The others run out, so the replies to datagrams
    /// from just before a hand-over still pass.
    pub fn follow(&mut self, snapshot: &Snapshot) {
        for sender in self.senders.iter_mut().flatten() {
            sender.until = snapshot.lease(sender.key).map_or(sender.until, |lease| lease.until);
        }
    }

    pub fn expire(&mut self, now: Time) {
        if now < self.next_sweep {
            return;
        }
        let crowded = std::mem::take(&mut self.crowded);
        let idle_max = if crowded { SESSION_IDLE_CROWDED } else { SESSION_IDLE_MAX };
        for (slot, sender) in self.senders.iter_mut().enumerate() {
            if sender.take_if(|sender| now - sender.active_at >= idle_max).is_some() {
                self.ended.push(slot as u16);
            }
        }
        self.slots.retain(|slot| self.senders[usize::from(*slot)].is_some());
        self.next_sweep = if self.slots.is_empty() { Time::NEVER } else { now + SWEEP_INTERVAL };
    }

    /// A slot whose socket must be closed before it is used again.
    pub fn poll_ended(&mut self) -> Option<u16> {
        self.ended.pop().inspect(|&slot| self.free.push(slot))
    }

    pub fn due(&self) -> Time {
        self.next_sweep
    }

    pub fn occupancy(&self) -> Occupancy {
        Occupancy { name: "gateway_sessions", len: self.slots.len(), bound: self.bound }
    }
}

/// Hashes each field with the hash so far as its seed.
struct Chained(u64);

impl Hasher for Chained {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxh3_64_with_seed(bytes, self.0);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
