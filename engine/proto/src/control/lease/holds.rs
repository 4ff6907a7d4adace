//! An arbiter's table of who holds which keys (A4, A5, A7, A8).

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use super::{Arbiter, Claim, Seat, Stance, Ticket};
use crate::{
    Contact, Id, Keys, Session, Span, Time, Timing,
    limits::{
        lease::{HINTS_MAX, HOLDERS_MAX, LAPSED_HOLD_LIFE, RIVALS_EXAMINED_MAX, SPANS_MAX},
        ring::LEAVES_PER_SIDE,
    },
};

/// A process that has claimed lately.
#[derive(Clone, Debug, Hash)]
pub(super) struct Claimant {
    pub arbiter: Arbiter,
    pub stance: Stance,
    pub is_willing: bool,
    /// Its uptime when it last claimed in full, and when that was.
    uptime: (Duration, Time),
    wished_lease: Option<Timing>,
    /// Its last claim or renewal, and when that came.
    ticket: Ticket,
    heard: Time,
    timing: Timing,
    /// All of that claim was granted, and nothing has happened since that it must be told.
    is_renewable: bool,
    keys: Keys,
    until: Time,
    /// Since when no other process has been granted any of the keys.
    kept_since: Time,
    silence: Silence,
}

/// How much has been made of a claimant's silence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Silence {
    None,
    Overdue,
    /// It is to be forgotten at that time.
    Lapsed(Time),
}

impl Claimant {
    pub fn contact(&self) -> Contact {
        Contact { address: self.arbiter.seat.address, session: Some(self.ticket.holder) }
    }

    pub fn is_eligible(&self, now: Time) -> bool {
        self.is_willing
            && self.stance == Stance::Eligible
            && now < self.heard + self.timing.lately()
    }

    pub fn uptime(&self, now: Time) -> Duration {
        self.uptime.0 + (now - self.uptime.1)
    }

    fn has_lapsed(&self, now: Time) -> bool {
        now >= self.until
    }

    /// A hold never shrinks, since a lease under an earlier, longer timing may rest on it.
    fn prolong(&mut self, now: Time, ticket: Ticket) {
        self.until = self.until.max(now + self.timing.hold());
        (self.ticket, self.heard, self.silence) = (ticket, now, Silence::None);
    }

    fn due(&self) -> Time {
        match self.silence {
            Silence::None => self.heard + self.timing.overdue(),
            Silence::Overdue => self.until,
            Silence::Lapsed(until) => until,
        }
    }
}

/// What came of a claim.
pub(super) struct Verdict {
    pub only: Option<Keys>,
    pub rivals: Vec<SocketAddr>,
    pub kept_for: Duration,
}

#[derive(Clone, Debug, Hash)]
pub(super) struct Holds {
    claimants: BTreeMap<Session, Claimant>,
    /// Every held span by its last ID, with its first ID and its holder.
    spans: BTreeMap<Id, (Id, Session)>,
    /// How many claimants were not overdue at the last review.
    punctual: usize,
    next_review: Time,
}

impl Default for Holds {
    fn default() -> Holds {
        let (claimants, spans) = Default::default();
        Holds { claimants, spans, punctual: 0, next_review: Time::NEVER }
    }
}

impl Holds {
    /// Applies a claim, or returns `None` and changes no hold. Unless `is_final`, the claim cannot
    /// be renewed.
    pub fn claim(
        &mut self,
        now: Time,
        seat: Seat,
        claim: &Claim,
        is_final: bool,
    ) -> Option<Verdict> {
        let ticket @ Ticket { holder, .. } = claim.ticket;
        let (kept, kept_since, until) = match self.claimants.get(&holder) {
            Some(last) if ticket.seq <= last.ticket.seq => return None,
            Some(last) => (last.keys.intersection(&claim.keys), last.kept_since, last.until),
            None if self.claimants.len() >= HOLDERS_MAX => return None,
            None => (Keys::default(), now, now),
        };
        // A lease may rest on any kept key, so the set cannot be trimmed to fit.
        if kept.spans().len() > SPANS_MAX {
            return None;
        }

        let (mut keys, mut rivals) = (kept.clone(), Vec::new());
        for &wanted in claim.keys.without(&kept).spans() {
            for free in self.free_parts(now, wanted, &mut rivals) {
                let grown = keys.union(&Keys::of([free]));
                if grown.spans().len() <= SPANS_MAX {
                    keys = grown;
                }
            }
        }
        let kept_since = if keys == kept { kept_since } else { now };
        let only = (keys != claim.keys).then(|| keys.clone());
        let (name, zone) = (Some(claim.name.clone()), claim.seating.zone.clone());
        let mut claimant = Claimant {
            arbiter: Arbiter { seat, name, zone },
            stance: claim.stance,
            is_willing: claim.seating.is_willing,
            uptime: (Duration::from_secs(claim.uptime.into()), now),
            wished_lease: claim.seating.lease,
            ticket,
            heard: now,
            timing: claim.timing,
            is_renewable: is_final && only.is_none(),
            keys,
            until,
            kept_since,
            silence: Silence::None,
        };
        claimant.prolong(now, ticket);
        self.next_review = self.next_review.min(claimant.due());
        self.record(claimant);
        Some(Verdict { only, rivals, kept_for: now - kept_since })
    }

    fn record(&mut self, claimant: Claimant) {
        let holder = claimant.ticket.holder;
        if self.claimants.get(&holder).is_none_or(|last| last.keys != claimant.keys) {
            self.forget(holder);
            let spans = claimant.keys.spans().iter();
            self.spans.extend(spans.map(|span| (span.last, (span.first, holder))));
        }
        self.claimants.insert(holder, claimant);
    }

    /// Holds the keys of a claim for another while, if that claim still stands in full (A7).
    pub fn renew(&mut self, now: Time, ticket: Ticket, timing: Timing) -> bool {
        let Some(last) = self.claimants.get_mut(&ticket.holder) else { return false };
        let stands =
            last.is_renewable && last.ticket.claim == ticket.claim && last.timing == timing;
        let is_granted = stands && ticket.seq > last.ticket.seq;
        if is_granted {
            last.prolong(now, ticket);
            self.next_review = self.next_review.min(last.due());
        }
        is_granted
    }

    /// Has every claimant send its claim in full again.
    pub fn refuse_renewals(&mut self) {
        self.claimants.values_mut().for_each(|claimant| claimant.is_renewable = false);
    }

    /// The parts of `wanted` that nobody holds, as far as a bounded search gets.
    fn free_parts(&mut self, now: Time, wanted: Span, rivals: &mut Vec<SocketAddr>) -> Vec<Span> {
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
            let hint = rival.arbiter.seat.address;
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

    fn forget(&mut self, holder: Session) {
        for span in self.claimants.remove(&holder).iter().flat_map(|gone| gone.keys.spans()) {
            self.spans.remove(&span.last);
        }
    }

    /// Frees what has long lapsed. Returns whom to warn of which holder: once when that is overdue,
    /// and again when its hold ends (A8).
    pub fn review(&mut self, now: Time, timing: Timing) -> Vec<(Contact, Session)> {
        if now < self.next_review {
            return Vec::new();
        }
        let is_full = self.claimants.len() >= HOLDERS_MAX;
        let (mut missed, mut gone, mut next) = (Vec::new(), Vec::new(), Time::NEVER);
        self.punctual = 0;
        for (&holder, claimant) in &mut self.claimants {
            let is_spare = is_full || claimant.keys.is_empty();
            match claimant.silence {
                Silence::Lapsed(until) if is_spare || now >= until => gone.push(holder),
                _ if now < claimant.due() => {}
                silence => {
                    missed.push(holder);
                    let life = if is_spare { Duration::ZERO } else { LAPSED_HOLD_LIFE };
                    let is_first = silence == Silence::None;
                    claimant.silence =
                        if is_first { Silence::Overdue } else { Silence::Lapsed(now + life) };
                }
            }
            self.punctual += usize::from(claimant.silence == Silence::None);
            next = next.min(claimant.due());
        }
        gone.into_iter().for_each(|holder| self.forget(holder));
        self.next_review = next.max(now + timing.gather());
        let warn = |holder| self.neighbours(holder).map(move |neighbour| (neighbour, holder));
        missed.into_iter().flat_map(warn).collect()
    }

    /// The nearest punctual holder on each side of the keys of `holder`.
    fn neighbours(&self, holder: Session) -> impl Iterator<Item = Contact> {
        let punctual = |(_, (_, other)): (&Id, &(Id, Session))| {
            Some(&self.claimants[other]).filter(|other| other.silence == Silence::None)
        };
        let sides = self.claimants[&holder].keys.spans().first().map(|span| {
            let round = || self.spans.range(span.last..).chain(self.spans.range(..span.last));
            let after = round().take(LEAVES_PER_SIDE).find_map(punctual);
            [after, round().rev().take(LEAVES_PER_SIDE).find_map(punctual)]
        });
        sides.into_iter().flatten().flatten().map(Claimant::contact)
    }

    pub fn poll_timeout(&self) -> Time {
        self.next_review
    }

    /// The processes whose last claim still stands.
    pub fn claimants(&self, now: Time) -> impl Iterator<Item = &Claimant> {
        self.claimants.values().filter(move |claimant| !claimant.has_lapsed(now))
    }

    /// The lease that all of them ask for, if they agree.
    pub fn wished_lease(&self, now: Time) -> Option<Timing> {
        let mut wishes = self.claimants(now).map(|claimant| claimant.wished_lease);
        let first = wishes.next()??;
        wishes.all(|wish| wish == Some(first)).then_some(first)
    }

    /// Whether the last claim of that process still stands.
    pub fn is_live(&self, now: Time, holder: Session) -> bool {
        self.claimants.get(&holder).is_some_and(|claimant| !claimant.has_lapsed(now))
    }

    /// Has one claimant send its claim in full again.
    pub fn refuse_renewal(&mut self, holder: Session) {
        self.claimants.get_mut(&holder).into_iter().for_each(|it| it.is_renewable = false);
    }

    /// Where a process has said that it listens.
    pub fn contact(&self, holder: Session) -> Option<Contact> {
        self.claimants.get(&holder).map(Claimant::contact)
    }

    /// About how many processes renew.
    pub fn punctual(&self) -> usize {
        self.punctual
    }

    pub fn len(&self) -> usize {
        self.claimants.len()
    }
}
