//! The nodes that are gone, and the lives in which they went (E7).

use crate::{
    Id, Time, control::tables::protocol::Life, limits::route::OFFLINE_AGE_MAX, support::Sorted,
};

/// A full list forgets this part of its records at once, which spares it an index by age.
const FORGOTTEN_PART: usize = 64;

#[derive(Clone, Debug)]
struct Record {
    id: Id,
    life: Life,
    /// Zero unless the node was ever online here.
    fingerprint: u64,
    since: Time,
}

#[derive(Debug, Default)]
pub struct Offline {
    by_id: Sorted<Record>,
    /// No record is older.
    oldest: Time,
}

impl Offline {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    /// The last life of `id` that is known to have ended.
    pub fn life(&self, id: Id) -> Option<Life> {
        let record = self.by_id.get(self.by_id.place(|record| record.id < id))?;
        (record.id == id).then_some(record.life)
    }

    pub fn fingerprints(&self) -> impl Iterator<Item = (Id, u64)> {
        let known = self.by_id.iter().filter(|record| record.fingerprint != 0);
        known.map(|record| (record.id, record.fingerprint))
    }

    /// Notes the end of a life, and keeps no more than `bound` records.
    pub fn remember(
        &mut self,
        now: Time,
        (id, life): (Id, Life),
        print: Option<u64>,
        bound: usize,
    ) {
        let fingerprint = print.or(self.forget(id)).unwrap_or(0);
        if self.len() >= bound {
            let mut times: Vec<Time> = self.by_id.iter().map(|record| record.since).collect();
            let (older, &mut cut, _) = times.select_nth_unstable((bound - 1) / FORGOTTEN_PART);
            // Many may have gone at the same moment.
            let mut ties = 1 + older.iter().filter(|&&since| since == cut).count();
            self.by_id.retain(|record| {
                let is_tie = record.since == cut && ties > 0;
                ties -= usize::from(is_tie);
                record.since >= cut && !is_tie
            });
        }
        self.oldest = self.oldest.min(now);
        let place = self.by_id.place(|record| record.id < id);
        self.by_id.insert(place, Record { id, life, fingerprint, since: now });
    }

    /// Returns the fingerprint of the record, if there was one.
    pub fn forget(&mut self, id: Id) -> Option<u64> {
        let place = self.by_id.place(|record| record.id < id);
        self.by_id.get(place).filter(|record| record.id == id)?;
        Some(self.by_id.remove(place).fingerprint)
    }

    /// Forgets what is a day old by `now`.
    pub fn expire(&mut self, now: Time) {
        if now - self.oldest >= OFFLINE_AGE_MAX {
            self.by_id.retain(|record| now - record.since < OFFLINE_AGE_MAX);
            self.oldest = self.by_id.iter().map(|record| record.since).min().unwrap_or(Time::NEVER);
        }
    }
}
