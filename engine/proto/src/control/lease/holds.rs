//! An arbiter's table of who holds which keys (A4, A5).

use std::{collections::BTreeMap, net::SocketAddr};

use super::{Claim, Seat};
use crate::{
    Id, Incarnation, Keys, Session, Span, Time,
    limits::lease::{HINTS_MAX, HOLD, HOLDERS_MAX, RIVALS_EXAMINED_MAX, SPANS_MAX},
};

/// A process that has claimed lately.
#[derive(Clone, Debug, Hash)]
pub(super) struct Claimant {
    pub incarnation: Incarnation,
    pub seat: Seat,
    pub heard: Time,
    pub eligible: bool,
    pub leaving: bool,
    seq: u64,
    keys: Keys,
}

impl Claimant {
    fn has_lapsed(&self, now: Time) -> bool {
        now >= self.heard + HOLD
    }
}

/// What came of a claim.
#[derive(Default)]
pub(super) struct Verdict {
    pub only: Option<Keys>,
    pub rivals: Vec<(SocketAddr, Session)>,
}

#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Holds {
    claimants: BTreeMap<Incarnation, Claimant>,
    /// Every held span by its last ID, with its first ID and its holder.
    spans: BTreeMap<Id, (Id, Incarnation)>,
    next_sweep: Time,
}

impl Holds {
    /// Applies a claim, or returns `None` and changes no hold.
    pub fn claim(&mut self, now: Time, seat: Seat, claim: &Claim) -> Option<Verdict> {
        self.sweep(now);
        let Claim { incarnation, seq, eligible, leaving, .. } = *claim;
        let record =
            |keys| Claimant { incarnation, seat, heard: now, eligible, leaving, seq, keys };

        let full = self.claimants.len() >= HOLDERS_MAX;
        let kept = match self.claimants.get_mut(&incarnation) {
            Some(last) if seq <= last.seq => {
                return None;
            }
            Some(last) if last.keys == claim.keys => {
                *last = record(std::mem::take(&mut last.keys));
                return Some(Verdict::default());
            }
            Some(last) => last.keys.intersection(&claim.keys),
            None if full => return None,
            None => Keys::default(),
        };
        // A lease may rest on any kept key, so the set cannot be trimmed to fit.
        if kept.spans().len() > SPANS_MAX {
            return None;
        }

        self.forget(incarnation);
        let (mut keys, mut rivals) = (kept, Vec::new());
        for &wanted in claim.keys.without(&keys).spans() {
            for free in self.free_parts(now, wanted, &mut rivals) {
                let grown = keys.union(&Keys::of([free]));
                if grown.spans().len() <= SPANS_MAX {
                    keys = grown;
                }
            }
        }
        self.spans.extend(keys.spans().iter().map(|span| (span.last, (span.first, incarnation))));
        let only = (keys != claim.keys).then(|| keys.clone());
        self.claimants.insert(incarnation, record(keys));
        Some(Verdict { only, rivals })
    }

    /// The parts of `wanted` that nobody holds, as far as a bounded search gets.
    fn free_parts(
        &mut self,
        now: Time,
        wanted: Span,
        rivals: &mut Vec<(SocketAddr, Session)>,
    ) -> Vec<Span> {
        let (mut free, mut first, mut examined) = (Vec::new(), wanted.first, 0);
        while examined < RIVALS_EXAMINED_MAX {
            let next = self.spans.range(first..).next().filter(|(_, held)| held.0 <= wanted.last);
            let Some((&held_last, &(held_first, holder))) = next else {
                free.push(Span { first, last: wanted.last });
                break;
            };
            let rival = &self.claimants[&holder];
            if rival.has_lapsed(now) {
                self.forget(holder);
                continue;
            }
            examined += 1;
            let hint = (rival.seat.address, rival.incarnation.session());
            if rivals.len() < HINTS_MAX && !rivals.contains(&hint) {
                rivals.push(hint);
            }
            if first < held_first {
                free.push(Span { first, last: held_first - Id::ONE });
            }
            if held_last >= wanted.last {
                break;
            }
            first = held_last + Id::ONE;
        }
        free
    }

    fn forget(&mut self, holder: Incarnation) {
        for span in self.claimants.remove(&holder).iter().flat_map(|gone| gone.keys.spans()) {
            self.spans.remove(&span.last);
        }
    }

    /// Frees the memory of lapsed holds, in one pass for each hold period.
    pub fn sweep(&mut self, now: Time) {
        if now >= self.next_sweep {
            self.next_sweep = now + HOLD;
            let lapsed = self.claimants.iter().filter(|(_, claimant)| claimant.has_lapsed(now));
            for holder in lapsed.map(|(&holder, _)| holder).collect::<Vec<_>>() {
                self.forget(holder);
            }
        }
    }

    /// The processes whose last claim still stands.
    pub fn claimants(&self, now: Time) -> impl Iterator<Item = &Claimant> {
        self.claimants.values().filter(move |claimant| !claimant.has_lapsed(now))
    }

    pub fn len(&self) -> usize {
        self.claimants.len()
    }
}
