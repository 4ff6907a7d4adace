//! Which keys a node holds and serves, and under which epochs (N2-N4, N10).

use std::time::Duration;

use super::{
    Grant, Holding, Past, RosterNumber, Term,
    lineage::predecessor,
    roster::{Quorum, Tally},
};
use crate::{
    Epoch, Gain, Id, Keys, Predecessor, Served, Session, Span, Time,
    limits::lease::{CLOCK_ERROR_PPM, EPOCHS_MAX, GAINS_MAX, SPANS_MAX, TENURES_MAX},
};

/// One seat's answer to a claim.
#[derive(Clone, Debug, Hash)]
pub(super) struct Answer {
    pub places: Tally,
    pub only: Option<Keys>,
    pub has_stored: bool,
    high: Epoch,
    recorded: Epoch,
    /// The seat's word on how long it has kept the keys, by this node's clock and at the least.
    kept_for: Duration,
    arrived: Time,
    pasts: Vec<Past>,
}

impl Answer {
    pub fn new(now: Time, places: Tally, grant: Grant) -> Answer {
        let Grant { only, has_stored, high, recorded, kept_millis, pasts, .. } = grant;
        let kept_for = Duration::from_millis(kept_millis) / (1_000_000 + CLOCK_ERROR_PPM) as u32
            * (1_000_000 - CLOCK_ERROR_PPM) as u32;
        Answer { places, only, has_stored, high, recorded, kept_for, arrived: now, pasts }
    }

    fn covers(&self, id: Id) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(id))
    }

    /// The seat's record of a key, which the claim has `listed` as held under that epoch, if any.
    fn past_of(&self, key: Id, me: Session, listed: Option<Epoch>) -> (Epoch, Predecessor) {
        match (self.pasts.iter().find(|past| past.range.contains(key)), listed) {
            (Some(past), _) => (past.epoch, past.predecessor(me)),
            (None, Some(epoch)) => (epoch, Predecessor::Itself(epoch)),
            (None, None) => (self.high, Predecessor::Unknown),
        }
    }

    /// Whether the seat has given `id` to no other process since this node's lease ended.
    fn proves(&self, id: Id, ended: Time) -> bool {
        self.covers(id) && ended + self.kept_for >= self.arrived
    }
}

/// A hold on some keys that no other process has broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Tenure {
    until: Time,
    /// The epoch picked, which a quorum may not have recorded yet.
    picked: Epoch,
    /// The epoch last confirmed.
    serving: Option<Epoch>,
    /// Its last lease came from the present roster, whose seats can therefore speak of any rival.
    may_resume: bool,
    /// The roster of that lease.
    under: RosterNumber,
    /// What comes before the next epoch to be confirmed.
    after: Predecessor,
}

#[derive(Clone, Debug, Hash)]
pub(super) struct Tenures {
    me: Session,
    /// Ascending and disjoint.
    pieces: Vec<(Span, Tenure)>,
    top: Epoch,
    /// Every epoch picked is above this.
    floor: Epoch,
    /// Until then a lease that has ended is kept, unserved, for the seats to prove it unbroken.
    grace: Time,
    served: Vec<Served>,
    /// The epochs that have ended, until a quorum has heard under which roster.
    ended: Vec<Term>,
    gains: Vec<Gain>,
    changes: u64,
}

impl Tenures {
    pub fn new(me: Session) -> Tenures {
        let (pieces, top, floor, grace, served, ended, gains) = Default::default();
        Tenures { me, pieces, top, floor, grace, served, ended, gains, changes: 0 }
    }

    /// Takes the answers so far to a claim of `keys` whose lease would end at `until`.
    pub fn apply(
        &mut self,
        now: Time,
        (keys, holding): (&Keys, &Holding),
        answers: &[Answer],
        quorum: Quorum,
        (until, under): (Time, RosterNumber),
    ) {
        self.ended.retain(|term| !holding.terms.contains(term));
        let partial = answers.iter().filter_map(|answer| answer.only.as_ref());
        let spans = partial.chain([keys]).flat_map(Keys::spans).copied();
        let spans = spans.chain(self.pieces.iter().map(|piece| piece.0));
        let mut starts: Vec<Id> = spans.flat_map(|s| [s.first, s.last + Id::ONE]).collect();
        let pasts = answers.iter().flat_map(|answer| &answer.pasts).map(|past| past.range);
        let told = pasts.chain(holding.terms.iter().map(|term| term.range));
        starts.extend(told.flat_map(|range| [range.start, range.end]));
        starts.sort_unstable();
        starts.dedup();
        let those = |test: &dyn Fn(&Answer) -> bool| {
            answers.iter().filter(|it| test(it)).fold(Tally::default(), |all, it| all | it.places)
        };
        let unanswered = Tally::at_home(quorum.all() & !those(&|_| true).present);

        // Between two neighbouring starts, all keys fare alike.
        let before = self.top;
        let (mut pieces, mut gains) = (Vec::with_capacity(self.pieces.len()), Vec::new());
        for (index, &first) in starts.iter().enumerate() {
            let last = starts.get(index + 1).map_or(Id::MAX, |&next| next - Id::ONE);
            let mut tenure = self.pieces.iter().find(|p| p.0.contains(first)).map(|p| p.1);
            let mut is_won = keys.contains(first) && quorum.is_met([those(&|it| it.covers(first))]);
            if let Some(lapsed) = tenure.filter(|it| it.until <= now && keys.contains(first)) {
                let proof = those(&|answer| answer.proves(first, lapsed.until));
                if !lapsed.may_resume || !quorum.is_met([proof, unanswered]) {
                    tenure = None;
                } else if !quorum.is_met([proof]) {
                    is_won = false;
                }
            }
            if is_won {
                let listed = holding.epoch_of(first);
                let tenure = tenure.get_or_insert_with(|| {
                    let covering = answers.iter().filter(|answer| answer.covers(first));
                    let high = covering.clone().map(|a| a.high).fold(before, Epoch::max);
                    let picked = Epoch(high.0.saturating_add(1));
                    self.top = self.top.max(picked);
                    let after = predecessor(covering.map(|it| it.past_of(first, self.me, listed)));
                    Tenure { until, picked, serving: None, may_resume: true, under, after }
                });
                tenure.prolong(until, under);
                let picked = tenure.picked;
                if tenure.serving != Some(picked)
                    && listed == Some(picked)
                    && quorum.is_met([those(&|it| it.covers(first) && it.recorded >= picked)])
                {
                    gains.push((Span { first, last }, picked, tenure.after));
                    (tenure.serving, tenure.after) = (Some(picked), Predecessor::Itself(picked));
                }
            }
            pieces.extend(tenure.map(|tenure| (Span { first, last }, tenure)));
        }
        self.pieces = pieces;
        self.note_gains(gains);
        if self.top > before {
            self.merge_epochs();
        }
        self.publish();
    }

    fn note_gains(&mut self, mut gains: Vec<(Span, Epoch, Predecessor)>) {
        gains.dedup_by(|next, kept| {
            let joins = kept.0.touches(next.0) && (kept.1, kept.2) == (next.1, next.2);
            if joins {
                kept.0.last = next.0.last;
            }
            joins
        });
        for (span, epoch, from) in gains {
            let number = self.gains.last().map_or(1, |last| last.number + 1);
            self.gains.push(Gain { number, range: span.range(), epoch, from });
        }
        self.gains.drain(..self.gains.len().saturating_sub(GAINS_MAX));
    }

    /// Prolongs the running leases on `keys`, which a quorum has renewed. That wins no key back.
    pub fn extend(&mut self, now: Time, keys: &Keys, (until, under): (Time, RosterNumber)) {
        for (span, tenure) in self.pieces.iter_mut().filter(|piece| now < piece.1.until) {
            if keys.spans().iter().any(|renewed| renewed.overlap(*span) == Some(*span)) {
                tenure.prolong(until, under);
            }
        }
        self.publish();
    }

    /// Keeps leases that end before `grace` until then.
    pub fn await_proof(&mut self, grace: Time) {
        self.grace = grace;
    }

    pub fn forbid_resuming(&mut self) {
        self.pieces.iter_mut().for_each(|piece| piece.1.may_resume = false);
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
        self.shrink_to(self.pieces.iter().flat_map(parts).collect());
    }

    /// Ends what has run out, and says whether anything has.
    pub fn expire(&mut self, now: Time) -> bool {
        let is_due = now >= self.next_expiry();
        if is_due {
            let running = self.pieces.iter().filter(|(_, tenure)| now < tenure.end(self.grace));
            self.shrink_to(running.copied().collect());
        }
        is_due
    }

    fn shrink_to(&mut self, pieces: Vec<(Span, Tenure)>) {
        let before = std::mem::replace(&mut self.pieces, pieces);
        let kept = self.held();
        for (span, tenure) in before {
            let gone = Keys::of([span]).without(&kept);
            self.ended.extend(gone.spans().iter().map(|&span| tenure.term(span, false)));
        }
        self.ended.drain(..self.ended.len().saturating_sub(SPANS_MAX));
        self.publish();
    }

    /// When the last lease ends.
    pub fn last_end(&self) -> Time {
        self.pieces.iter().map(|piece| piece.1.until).max().unwrap_or(Time::ZERO)
    }

    pub fn next_expiry(&self) -> Time {
        self.pieces.iter().map(|piece| piece.1.end(self.grace)).min().unwrap_or(Time::NEVER)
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
            tenure.serving.map(|epoch| Served { range: span.range(), epoch, until: tenure.until })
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

    /// What a claim lists (L1).
    pub fn terms(&self, now: Time) -> Vec<Term> {
        let present = self.pieces.iter().map(|&(span, it)| it.term(span, now < it.until));
        self.ended.iter().copied().chain(present).collect()
    }

    /// The keys whose picked epoch no quorum is known to have recorded.
    pub fn unconfirmed(&self) -> Keys {
        Keys::of(self.pieces.iter().filter(|it| it.1.serving != Some(it.1.picked)).map(|it| it.0))
    }

    pub fn gains(&self) -> &[Gain] {
        &self.gains
    }

    /// Whether all of `keys` are served under their newest epoch, at least to `until`.
    pub fn serve(&self, keys: &Keys, until: Time) -> bool {
        let settled = |(_, tenure): &&(Span, Tenure)| {
            tenure.serving == Some(tenure.picked) && tenure.until >= until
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
    fn prolong(&mut self, until: Time, under: RosterNumber) {
        (self.until, self.under, self.may_resume) = (self.until.max(until), under, true);
    }

    fn term(&self, span: Span, is_held: bool) -> Term {
        Term { range: span.range(), epoch: self.picked, under: self.under, is_held }
    }

    /// When it is given up.
    fn end(&self, grace: Time) -> Time {
        if self.may_resume { self.until.max(grace) } else { self.until }
    }
}
