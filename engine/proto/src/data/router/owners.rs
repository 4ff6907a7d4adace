//! The owners of the keys that have entered here lately, where the table names none (T7).
//!
//! Each message that goes the long way is counted out here, and counted in when its owner tells of
//! it. A key changes over only once none is on that way, so its messages keep their order.

use crate::{
    Id, Occupancy, Peer, Route, Time,
    limits::{
        route::{REMEMBERED_KEYS_MAX, REMEMBERED_KEYS_MIN},
        shard::CHECK_PATIENCE,
    },
};

/// The places that one key may have.
const WAYS: usize = 8;

#[derive(Clone, Copy, Default)]
struct Remembered {
    /// The top of the key's ID. Keys that share it share an owner, or cost each other a hop.
    prefix: u64,
    owner: Option<Peer>,
    /// The messages on the long way, and when to take those for lost.
    unheard: u32,
    lost_at: Time,
    used_at: Time,
}

impl Remembered {
    fn is_awaited(&self, now: Time) -> bool {
        self.unheard > 0 && now < self.lost_at
    }
}

#[derive(Clone, Default)]
struct Set {
    keys: [Remembered; WAYS],
    /// Until then, messages may be on the long way that found no place to be counted in.
    blind_until: Time,
}

pub(super) enum Recalled {
    Nobody,
    /// Its earlier messages have yet to arrive.
    Soon,
    /// Some never did, and later ones may still be waiting for them.
    AtLast,
    Owner(Peer),
}

#[derive(Default)]
pub(in crate::data) struct Owners {
    /// None while one table holds the ring.
    sets: Vec<Set>,
}

impl Owners {
    /// Makes room that suits a table of so many `entries`, or gives it back. This alone allocates.
    pub fn fit(&mut self, now: Time, entries: Option<usize>) {
        let keys = |entries: usize| entries.clamp(REMEMBERED_KEYS_MIN, REMEMBERED_KEYS_MAX);
        let sets = entries.map_or(0, |entries| keys(entries).next_power_of_two() / WAYS);
        if sets == 0 || sets > self.sets.len() {
            self.sets = vec![Set { blind_until: now + CHECK_PATIENCE, ..Set::default() }; sets];
        }
    }

    /// `is_new` says that the message has not waited here.
    pub(super) fn recall(&mut self, now: Time, key: Id, is_new: bool) -> Recalled {
        let Some(known) = self.find(key) else { return Recalled::Nobody };
        known.used_at = now;
        match known.owner {
            None => Recalled::Nobody,
            Some(_) if known.is_awaited(now) => Recalled::Soon,
            Some(_) if is_new && std::mem::take(&mut known.unheard) > 0 => Recalled::AtLast,
            Some(owner) => Recalled::Owner(owner),
        }
    }

    /// A message for `key` goes the long way.
    pub fn count_out(&mut self, now: Time, key: Id) {
        let (prefix, lost_at) = (key.prefix(), now + CHECK_PATIENCE);
        let Some(Set { keys, blind_until }) = self.set_of(key) else { return };
        if let Some(known) = keys.iter_mut().find(|known| known.prefix == prefix) {
            let earlier = if known.is_awaited(now) { known.unheard } else { 0 };
            (known.unheard, known.lost_at) = (earlier.saturating_add(1), lost_at);
            return;
        }
        let free = keys.iter_mut().filter(|known| !known.is_awaited(now));
        let Some(place) = free.min_by_key(|known| known.used_at) else {
            return *blind_until = lost_at;
        };
        // With no count to go by, it takes the whole wait.
        let unheard = if now < *blind_until { u32::MAX } else { 1 };
        *place = Remembered { prefix, owner: None, unheard, lost_at, used_at: now };
    }

    /// Such a message has reached `owner`. Returns whether it was the last.
    pub fn count_in(&mut self, key: Id, owner: Peer) -> bool {
        self.find(key).is_some_and(|known| {
            (known.owner, known.unheard) = (Some(owner), known.unheard.saturating_sub(1));
            known.unheard == 0
        })
    }

    /// Its owner does not answer.
    pub fn forget(&mut self, key: Id) {
        self.find(key).into_iter().for_each(|known| known.owner = None);
    }

    /// Takes a redirect. One that names this node makes it forget those keys.
    pub fn correct(&mut self, Route { range, peer }: Route, me: &Peer) {
        for known in self.sets.iter_mut().flat_map(|set| &mut set.keys) {
            if known.owner.is_some() && range.contains(Id::from_prefix(known.prefix)) {
                known.owner = Some(peer).filter(|peer| peer.address != me.address);
            }
        }
    }

    pub fn occupancy(&self) -> Occupancy {
        Occupancy {
            name: "remembered_owners",
            len: self.sets.len() * WAYS,
            bound: REMEMBERED_KEYS_MAX,
        }
    }

    fn set_of(&mut self, key: Id) -> Option<&mut Set> {
        let mask = self.sets.len().checked_sub(1)?;
        self.sets.get_mut(key.prefix() as usize & mask)
    }

    fn find(&mut self, key: Id) -> Option<&mut Remembered> {
        self.set_of(key)?.keys.iter_mut().find(|known| known.prefix == key.prefix())
    }
}
