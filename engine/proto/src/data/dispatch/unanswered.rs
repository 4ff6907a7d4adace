//! Messages that a handler has taken and not yet answered.

use std::collections::BTreeMap;

use crate::{
    Epoch, Id, Keys, Occupancy, Time,
    data::{
        Token,
        message::Request,
        queue::{LaneTotals, Lanes},
    },
    limits::{
        lease::FINISHING_SPANS_MAX,
        shard::{ANSWER_TIME_MAX, SWEEP_INTERVAL, UNANSWERED_MAX},
    },
    snapshot::Snapshot,
    wire::frame::Context,
};

/// A token is a 40-bit number above a 16-bit slot above the 8-bit shard.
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
    /// When it reached this shard, in case it is handed back.
    pub arrived: Time,
    /// When the handler got it.
    pub started: Time,
    /// What it takes from an attached application's window.
    pub cost: usize,
}

/// How a call stands with the node's lease on its key.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Footing {
    Served,
    /// The key is moving, and stays leased for the call's sake (M1).
    Moving,
    /// The lease is no longer renewed.
    Lapsing,
}

struct Slot {
    call: Call,
    token: Token,
    expiry: Time,
    /// The epoch of the lease as last seen, which rises if a new application takes over.
    lease_epoch: Epoch,
    footing: Footing,
    /// Its round has ended, so newer messages for its key wait until it has.
    is_finishing: bool,
    /// The application that has it, counted from the shard's start.
    attachment: u32,
}

/// A call that has left the table.
pub(super) struct Ended {
    pub call: Call,
    pub was_finishing: bool,
    pub lost_its_lease: bool,
}

pub(super) struct Unanswered {
    slots: Vec<Option<Slot>>,
    free: Vec<u16>,
    bound: usize,
    shard: u8,
    attachment: u32,
    costs: LaneTotals,
    /// How many calls of ended rounds each key has.
    finishing: BTreeMap<Id, u32>,
    /// How many calls have keys that are no longer served, and a cover of those keys.
    unserved: usize,
    unserved_keys: Keys,
    next_sweep: Time,
    swept: usize,
}

impl Unanswered {
    pub fn new(shard: u8, bound: usize) -> Unanswered {
        Unanswered {
            slots: Vec::new(),
            free: Vec::new(),
            bound: bound.min(UNANSWERED_MAX),
            shard,
            attachment: 0,
            costs: LaneTotals::default(),
            finishing: BTreeMap::new(),
            unserved: 0,
            unserved_keys: Keys::default(),
            next_sweep: Time::NEVER,
            swept: 0,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    #[inline]
    pub fn has_room_for(&self, count: usize) -> bool {
        self.len() + count <= self.bound
    }

    /// The lanes that may take another call. None fills over half of the `window`, so that a
    /// slow key leaves room for the others.
    #[inline]
    pub fn open_lanes(&self, window: Option<usize>) -> Lanes {
        match window {
            _ if self.len() >= self.bound => Lanes::default(),
            Some(window) if self.costs.sum() >= window => Lanes::default(),
            Some(window) if self.costs.sum() > window / 2 => self.costs.at_most(window / 2),
            _ => Lanes::ALL,
        }
    }

    /// Whether a call for `key` from an ended round still runs.
    #[inline]
    pub fn is_finishing(&self, key: Id) -> bool {
        !self.finishing.is_empty() && self.finishing.contains_key(&key)
    }

    /// The same for any key in these `lanes`.
    pub fn is_finishing_in(&self, lanes: Lanes) -> bool {
        self.finishing.keys().any(|&key| lanes.has(key))
    }

    /// Covers the keys that are no longer served and still have calls.
    pub fn unserved_keys(&self) -> &Keys {
        &self.unserved_keys
    }

    /// The token for the next [`Unanswered::insert`], which need not happen.
    #[inline]
    pub fn token(&self, number: u64) -> Token {
        let slot = self.free.last().copied().unwrap_or(self.slots.len() as u16);
        Token(number << NUMBER_SHIFT | u64::from(slot) << 8 | u64::from(self.shard))
    }

    pub fn insert(&mut self, now: Time, token: Token, call: Call) {
        self.costs.add(call.key, call.cost);
        self.next_sweep = self.next_sweep.min(now + SWEEP_INTERVAL);
        let slot = Some(Slot {
            token,
            expiry: now + ANSWER_TIME_MAX,
            lease_epoch: call.epoch,
            footing: Footing::Served,
            is_finishing: false,
            attachment: self.attachment,
            call,
        });
        match self.free.pop() {
            Some(index) => self.slots[usize::from(index)] = slot,
            None => self.slots.push(slot),
        }
    }

    pub fn get(&self, token: Token) -> Option<&Call> {
        let slot = self.slots.get(usize::from((token.0 >> 8) as u16))?.as_ref()?;
        (slot.token == token).then_some(&slot.call)
    }

    pub fn remove(&mut self, token: Token) -> Option<Ended> {
        let index = (token.0 >> 8) as u16;
        let Slot { call, footing, is_finishing, .. } =
            self.slots.get_mut(usize::from(index))?.take_if(|slot| slot.token == token)?;
        self.free.push(index);
        self.costs.subtract(call.key, call.cost);
        if footing != Footing::Served {
            self.unserved -= 1;
            if self.unserved == 0 {
                self.unserved_keys = Keys::default();
            }
        }
        if let Some(count) = self.finishing.get_mut(&call.key).filter(|_| is_finishing) {
            *count -= 1;
            if *count == 0 {
                self.finishing.remove(&call.key);
            }
        }
        let lost_its_lease = footing == Footing::Lapsing;
        Some(Ended { call, was_finishing: is_finishing, lost_its_lease })
    }

    /// Extends the leases that `snapshot` renews. Returns whether any call's key has just stopped
    /// being served.
    pub fn follow(&mut self, now: Time, snapshot: &Snapshot) -> bool {
        let mut has_news = false;
        self.unserved = 0;
        for slot in self.slots.iter_mut().flatten() {
            let key = slot.call.key;
            let served = snapshot.lease(key).map(|lease| (lease, Footing::Served));
            let moving = || snapshot.finishing.iter().find(|lease| lease.range.contains(key));
            // Under another epoch it is the same tenure only if the old lease has yet to end.
            let unbroken = served.or_else(|| moving().map(|lease| (lease, Footing::Moving)));
            let unbroken = unbroken.filter(|(lease, _)| {
                slot.footing != Footing::Lapsing
                    && (lease.epoch == slot.lease_epoch || now < slot.call.until)
            });
            let before = slot.footing;
            slot.footing = unbroken.map_or(Footing::Lapsing, |(_, footing)| footing);
            match unbroken {
                Some((lease, _)) => {
                    (slot.lease_epoch, slot.call.until) = (lease.epoch, lease.until)
                }
                None => slot.expiry = slot.expiry.min(slot.call.until),
            }
            has_news |= slot.footing != before && slot.footing != Footing::Served;
            self.unserved += usize::from(slot.footing != Footing::Served);
        }
        self.cover_unserved_keys();
        has_news
    }

    fn cover_unserved_keys(&mut self) {
        let unserved = self.slots.iter().flatten().filter(|slot| slot.footing != Footing::Served);
        let keys = unserved.take(self.unserved).map(|slot| slot.call.key);
        self.unserved_keys = Keys::from_iter(keys).coarsened(FINISHING_SPANS_MAX);
    }

    /// Has newer messages wait for the calls so far, key by key.
    pub fn end_round(&mut self) {
        for slot in self.slots.iter_mut().flatten().filter(|slot| !slot.is_finishing) {
            slot.is_finishing = true;
            *self.finishing.entry(slot.call.key).or_default() += 1;
        }
    }

    /// Frees the window for an application that takes another's place.
    pub fn change_application(&mut self) {
        self.end_round();
        self.slots.iter_mut().flatten().for_each(|slot| slot.call.cost = 0);
        self.costs = LaneTotals::default();
        self.attachment += 1;
    }

    /// Gives up at the next sweep on the calls of the application before the present one.
    pub fn abandon_displaced(&mut self, now: Time) {
        let displaced = self.attachment.wrapping_sub(1);
        for slot in self.slots.iter_mut().flatten().filter(|slot| slot.attachment == displaced) {
            slot.expiry = slot.expiry.min(now);
            self.next_sweep = now;
        }
    }

    /// The next call that has run out of time.
    pub fn pop_expired(&mut self, now: Time) -> Option<Ended> {
        if now < self.next_sweep {
            return None;
        }
        while let Some(slot) = self.slots.get(self.swept) {
            self.swept += 1;
            if let Some(Slot { token, expiry, .. }) = *slot
                && expiry <= now
            {
                return self.remove(token);
            }
        }
        (self.swept, self.next_sweep) = (0, now + SWEEP_INTERVAL);
        self.cover_unserved_keys();
        if self.len() == 0 {
            self.slots.clear();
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
