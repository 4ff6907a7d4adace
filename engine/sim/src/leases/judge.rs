//! The invariants of the fence layer.

use std::collections::{BTreeMap, btree_map::Entry};

use ringway_proto::{
    Epoch, Id, Incarnation,
    control::lease::{Roster, RosterNumber},
};

/// The ring is cut into this many slots, and intents start and end between them.
pub(super) const SLOTS: usize = 8;

pub(super) fn slot_start(slot: usize) -> Id {
    Id::from_prefix(((slot % SLOTS) as u64) << (64 - SLOTS.ilog2()))
}

/// The right to serve one slot.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lease {
    pub host: usize,
    pub process: Incarnation,
    pub epoch: Epoch,
    /// In true time.
    pub until: u64,
}

#[derive(Default)]
pub(super) struct Judge {
    /// The last lease on each slot.
    pub leases: [Option<Lease>; SLOTS],
    pub rosters: BTreeMap<RosterNumber, Roster>,
}

impl Judge {
    /// Records that `slot` is served under `new`, and returns whether its owner or epoch changed.
    pub fn serve(&mut self, now: u64, slot: usize, new: Lease) -> Result<bool, String> {
        let Some(last) = self.leases[slot].replace(new) else { return Ok(true) };
        let same = last.process == new.process;
        if !same && last.until > now {
            return Err(format!("hosts {} and {} both serve slot {slot}", last.host, new.host));
        }
        if new.epoch < last.epoch || (!same && new.epoch == last.epoch) {
            return Err(format!(
                "host {} serves slot {slot} under epoch {}, after host {} under {}",
                new.host, new.epoch, last.host, last.epoch
            ));
        }
        Ok(new.epoch != last.epoch)
    }

    /// Records that `host` does not serve `slot`.
    pub fn release(&mut self, slot: usize, host: usize) {
        if let Some(lease) = self.leases[slot].as_mut().filter(|lease| lease.host == host) {
            lease.until = 0;
        }
    }

    /// Records a decided roster, and returns whether it is news.
    pub fn decide(&mut self, roster: &Roster) -> Result<bool, String> {
        match self.rosters.entry(roster.number) {
            Entry::Vacant(entry) => {
                entry.insert(roster.clone());
                Ok(true)
            }
            Entry::Occupied(known) if known.get() == roster => Ok(false),
            Entry::Occupied(known) => {
                Err(format!("both {:?} and {roster:?} were decided", known.get()))
            }
        }
    }
}
