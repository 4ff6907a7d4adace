//! Who served each key last (L1-L3), so that its state is taken from nobody else.

use std::collections::BTreeMap;

use super::RosterNumber;
use crate::{
    Epoch, Giver, Id, Keys, Predecessor, Range, Session,
    limits::lease::{PASTS_MAX, RECORDS_MAX, TERMS_MAX},
    wire::form::{Wire, fields},
};

/// What a claimant has to say of its epochs (L1).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Holding {
    /// Those that it holds, and those that it has just stopped holding.
    pub terms: Vec<Term>,
    /// How many event loops it runs.
    pub shards: u8,
    /// The process that it knows to have the seat.
    pub seat: Option<Session>,
}

/// One epoch of some keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    /// The keys. The range does not wrap.
    pub range: Range,
    /// The epoch picked for them.
    pub epoch: Epoch,
    /// The roster of their last lease. No later holder has had one from an earlier roster.
    pub under: RosterNumber,
    /// Whether that lease still ran when the claim was made.
    pub is_held: bool,
}

impl Holding {
    /// The epoch under which a key is held.
    pub(super) fn epoch_of(&self, key: Id) -> Option<Epoch> {
        self.terms.iter().find(|it| it.is_held && it.range.contains(key)).map(|it| it.epoch)
    }

    fn holds(&self, range: Range, epoch: Epoch) -> bool {
        self.terms.iter().any(|it| it.is_held && it.epoch == epoch && it.range.covers(range))
    }
}

/// The highest epoch that a seat knows some keys to have had (L3).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Past {
    /// The keys.
    pub range: Range,
    /// The epoch.
    pub epoch: Epoch,
    /// Its holder, if the seat can vouch for that, and still hears from it.
    pub holder: Option<Giver>,
}

fields! { Wire, Open:
    Giver { session, address, shards }
    Holding { terms, shards, seat }
    Term { range, epoch, under, is_held }
    Past { range, epoch, holder }
}

impl Past {
    pub(super) fn predecessor(&self, me: Session) -> Predecessor {
        match self.holder {
            Some(holder) if holder.session == me => Predecessor::Itself(self.epoch),
            Some(holder) => Predecessor::Other(holder, self.epoch),
            None if self.epoch == Epoch(0) => Predecessor::Nobody,
            None => Predecessor::Unknown,
        }
    }
}

/// The predecessor that a quorum shows, given what each seat says of a key (L3).
pub(super) fn predecessor(pasts: impl Iterator<Item = (Epoch, Predecessor)>) -> Predecessor {
    let latest = pasts.max_by_key(|&(epoch, who)| (epoch, who != Predecessor::Unknown));
    latest.map_or(Predecessor::Unknown, |(_, who)| who)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Record {
    Held(Epoch, Giver, RosterNumber),
    /// Nobody is named, and only a higher epoch takes its place.
    Floor(Epoch),
    /// The seat has restarted, and an earlier process may have recorded any epoch up to this.
    Forgotten(Epoch),
}

/// A seat's record of the highest epoch that each key has had (L2).
#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Records {
    /// Each reaches from its ID to the next one's. Empty until the seat first answers.
    from: BTreeMap<Id, Record>,
}

impl Records {
    /// For a seat that has restarted with this `ceiling`.
    pub fn forgotten(ceiling: Epoch) -> Records {
        Records { from: [(Id::ZERO, Record::Forgotten(ceiling))].into() }
    }

    /// Records what `holder` says. `high` is the seat's highest epoch before that. Returns false if
    /// the holder should say it again, now that it will know this process.
    pub fn note(&mut self, me: Session, high: Epoch, holder: Giver, holding: &Holding) -> bool {
        if self.from.is_empty() {
            // A new seat has seen nothing, but only the first ones know that there was nothing.
            self.from.insert(Id::ZERO, Record::Floor(high.min(Epoch(1))));
        } else if self.from.len() >= RECORDS_MAX {
            self.from = [(Id::ZERO, Record::Floor(high))].into();
        }
        // A claim that names this process was made after all that an earlier one recorded.
        let (is_recent, mut is_complete) = (holding.seat == Some(me), true);
        for &Term { range, epoch, under, is_held } in holding.terms.iter().take(TERMS_MAX) {
            let (first, last) = (range.start, range.last());
            if first > last {
                continue;
            }
            for edge in [first, range.end] {
                self.from.insert(edge, self.at(edge));
            }
            let new = Record::Held(epoch, holder, under);
            for (_, record) in self.from.range_mut(first..=last) {
                let gives_way = match *record {
                    Record::Held(known, _, before) => (known, before) <= (epoch, under),
                    Record::Floor(known) => known <= epoch,
                    Record::Forgotten(ceiling) => {
                        is_complete &= is_recent || !is_held || ceiling < epoch;
                        is_recent && is_held || ceiling < epoch
                    }
                };
                if gives_way {
                    *record = new;
                }
            }
            self.join(first, range.end);
        }
        is_complete
    }

    fn at(&self, key: Id) -> Record {
        *self.from.range(..=key).next_back().expect("one record starts at zero").1
    }

    /// Removes the edges from `first` to `end` that have the same record on both sides.
    fn join(&mut self, first: Id, end: Id) {
        let last = if end == Id::ZERO { Id::MAX } else { end };
        let edges: Vec<Id> = self.from.range(first..=last).map(|(&edge, _)| edge).collect();
        for edge in edges {
            if edge != Id::ZERO && self.at(edge - Id::ONE) == self.at(edge) {
                self.from.remove(&edge);
            }
        }
    }

    /// What came before for those of `granted` whose record is not what the claimant has just said.
    /// `high` is the seat's highest epoch.
    pub fn pasts(
        &self,
        (claimant, holding): (Giver, &Holding),
        granted: &Keys,
        (roster, high): (RosterNumber, Epoch),
        is_live: impl Fn(Session) -> bool,
    ) -> Vec<Past> {
        let mut pasts = Vec::new();
        for span in granted.spans() {
            let edges = self.from.range(span.first..=span.last).map(|(&edge, _)| edge);
            let mut edges = edges.skip_while(|&edge| edge == span.first);
            let mut next = Some(span.first);
            while let Some(first) = next {
                if pasts.len() + 1 == PASTS_MAX {
                    pasts.push(Past {
                        range: Range::new(first, Id::ZERO),
                        epoch: high,
                        holder: None,
                    });
                    return pasts;
                }
                next = edges.next();
                let range = Range::new(first, next.unwrap_or(span.last + Id::ONE));
                let (epoch, holder) = match self.at(first) {
                    Record::Held(epoch, holder, _)
                        if holder == claimant && holding.holds(range, epoch) =>
                    {
                        continue;
                    }
                    // Only quorums of two rosters in a row are sure to share a seat (C2).
                    Record::Held(epoch, holder, under) => {
                        let is_sure = under == roster || under.next() == roster;
                        (epoch, (is_sure && is_live(holder.session)).then_some(holder))
                    }
                    Record::Floor(epoch) | Record::Forgotten(epoch) => (epoch, None),
                };
                pasts.push(Past { range, epoch, holder });
            }
        }
        pasts
    }

    pub fn len(&self) -> usize {
        self.from.len()
    }
}
