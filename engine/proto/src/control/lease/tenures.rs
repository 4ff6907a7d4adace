//! Which keys a node holds and serves, and under which epochs (N2-N4).

use crate::{
    Epoch, Id, Keys, Served, Span, Time,
    limits::lease::{EPOCHS_MAX, TENURES_MAX},
};

/// One seat's answer to a claim.
#[derive(Clone, Debug, Hash)]
pub(super) struct Answer {
    pub seat: usize,
    pub only: Option<Keys>,
    pub high: Epoch,
}

impl Answer {
    fn covers(&self, id: Id) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(id))
    }
}

/// An unbroken hold on some keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Tenure {
    held_until: Time,
    /// The epoch picked, which a majority may not have recorded yet.
    picked: Epoch,
    /// The epoch last confirmed, and the end of its lease.
    serving: Option<(Epoch, Time)>,
}

#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Tenures {
    /// Ascending and disjoint.
    pieces: Vec<(Span, Tenure)>,
    top: Epoch,
    /// Every epoch picked is above this.
    floor: Epoch,
    served: Vec<Served>,
    changes: u64,
}

impl Tenures {
    /// Takes the answers so far to a claim of `keys` whose lease would end at `until`.
    pub fn apply(&mut self, keys: &Keys, answers: &[Answer], quorum: usize, until: Time) {
        let partial = answers.iter().filter_map(|answer| answer.only.as_ref());
        let spans = partial.chain([keys]).flat_map(Keys::spans).copied();
        let spans = spans.chain(self.pieces.iter().map(|piece| piece.0));
        let mut starts: Vec<Id> = spans.flat_map(|s| [s.first, s.last + Id::ONE]).collect();
        starts.sort_unstable();
        starts.dedup();

        // Between two neighbouring starts, all keys fare alike.
        let before = self.top;
        let mut pieces = Vec::with_capacity(self.pieces.len());
        for (index, &first) in starts.iter().enumerate() {
            let last = starts.get(index + 1).map_or(Id::MAX, |&next| next - Id::ONE);
            let mut tenure = self.pieces.iter().find(|p| p.0.contains(first)).map(|p| p.1);
            let covering = || answers.iter().filter(|answer| answer.covers(first));
            if keys.contains(first) && covering().count() >= quorum {
                let tenure = tenure.get_or_insert_with(|| {
                    let high = covering().map(|a| a.high).fold(before, Epoch::max);
                    let picked = Epoch(high.0.saturating_add(1));
                    self.top = self.top.max(picked);
                    Tenure { held_until: until, picked, serving: None }
                });
                tenure.held_until = tenure.held_until.max(until);
            }
            if let Some(tenure) = tenure.as_mut().filter(|_| keys.contains(first)) {
                tenure.confirm(until, |epoch| {
                    covering().filter(|answer| answer.high >= epoch).count() >= quorum
                });
            }
            pieces.extend(tenure.map(|tenure| (Span { first, last }, tenure)));
        }
        self.pieces = pieces;
        if self.top > before {
            self.merge_epochs();
        }
        self.publish();
    }

    /// Moves all keys to the newest epoch if there are too many. Each keeps its old epoch until
    /// the new one is confirmed, so nothing pauses.
    fn merge_epochs(&mut self) {
        let mut epochs: Vec<Epoch> = self.pieces.iter().map(|piece| piece.1.picked).collect();
        epochs.dedup();
        let split_at_zero = epochs.len() > 1 && epochs.first() == epochs.last();
        if epochs.len() - usize::from(split_at_zero) > EPOCHS_MAX {
            self.pieces.iter_mut().for_each(|piece| piece.1.picked = self.top);
        }
    }

    /// Picks an epoch above `floor` for the keys that have none. As in a merge, nothing pauses.
    pub fn lift(&mut self, floor: Epoch) {
        self.floor = floor;
        self.top = Epoch(self.top.max(floor).0.saturating_add(1));
        for (_, tenure) in self.pieces.iter_mut().filter(|piece| piece.1.picked <= floor) {
            tenure.picked = self.top;
        }
    }

    pub fn floor(&self) -> Epoch {
        self.floor
    }

    /// Picks a new epoch for all keys if any has `spent` or a lower one, and says whether it did.
    pub fn retire_epoch(&mut self, spent: Epoch) -> bool {
        let is_due = self.pieces.iter().any(|piece| piece.1.picked <= spent);
        if is_due {
            self.top = Epoch(self.top.max(spent).0.saturating_add(1));
            self.pieces.iter_mut().for_each(|piece| piece.1.picked = self.top);
        }
        is_due
    }

    /// Ends the tenure of every key outside `keys` (N5).
    pub fn keep(&mut self, keys: &Keys) {
        let parts = |&(span, tenure): &(Span, Tenure)| {
            keys.spans().iter().filter_map(move |kept| Some((kept.overlap(span)?, tenure)))
        };
        self.pieces = self.pieces.iter().flat_map(parts).collect();
        self.publish();
    }

    /// Ends what has run out.
    pub fn expire(&mut self, now: Time) {
        if now < self.next_expiry() {
            return;
        }
        self.pieces.retain_mut(|(_, tenure)| {
            tenure.serving.take_if(|&mut (_, until)| until <= now);
            now < tenure.held_until
        });
        self.publish();
    }

    pub fn next_expiry(&self) -> Time {
        let end = |tenure: &Tenure| tenure.serving.map_or(tenure.held_until, |(_, until)| until);
        self.pieces.iter().map(|piece| end(&piece.1)).min().unwrap_or(Time::NEVER)
    }

    fn publish(&mut self) {
        self.pieces.dedup_by(|next, kept| {
            let joins = kept.0.touches(next.0) && kept.1 == next.1;
            if joins {
                kept.0.last = next.0.last;
            }
            joins
        });
        self.pieces.truncate(TENURES_MAX);

        let lease = |&(span, tenure): &(Span, Tenure)| {
            tenure.serving.map(|(epoch, until)| Served { range: span.range(), epoch, until })
        };
        let continues = |left: &Served, right: &Served| {
            (left.range.end, left.epoch, left.until)
                == (right.range.start, right.epoch, right.until)
        };
        let mut served: Vec<Served> = self.pieces.iter().filter_map(lease).collect();
        served.dedup_by(|next, kept| {
            let joins = continues(kept, next);
            if joins {
                kept.range.end = next.range.end;
            }
            joins
        });
        if let [first, .., last] = &mut served[..]
            && continues(last, first)
        {
            first.range.start = last.range.start;
            served.pop();
        }
        if served != self.served {
            self.served = served;
            self.changes += 1;
        }
    }

    pub fn held(&self) -> Keys {
        Keys::of(self.pieces.iter().map(|piece| piece.0))
    }

    /// Whether all of `keys` are served under their newest epoch, at least to `until`.
    pub fn serve(&self, keys: &Keys, until: Time) -> bool {
        let settled = |(_, tenure): &&(Span, Tenure)| {
            tenure.serving.is_some_and(|(epoch, end)| epoch == tenure.picked && end >= until)
        };
        keys.without(&Keys::of(self.pieces.iter().filter(settled).map(|piece| piece.0))).is_empty()
    }

    /// The highest epoch ever picked.
    pub fn top(&self) -> Epoch {
        self.top
    }

    pub fn served(&self) -> &[Served] {
        &self.served
    }

    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn len(&self) -> usize {
        self.pieces.len()
    }
}

impl Tenure {
    /// Serves the newest epoch that a majority has `recorded` (N4).
    fn confirm(&mut self, until: Time, recorded: impl Fn(Epoch) -> bool) {
        let candidates = [Some(self.picked), self.serving.map(|(epoch, _)| epoch)];
        if let Some(epoch) = candidates.into_iter().flatten().find(|&epoch| recorded(epoch)) {
            let so_far = self.serving.filter(|&(serving, _)| serving == epoch);
            self.serving = Some((epoch, so_far.map_or(until, |(_, end)| end.max(until))));
        }
    }
}
