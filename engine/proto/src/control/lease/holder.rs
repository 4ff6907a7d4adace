//! When a node claims which keys, and what it makes of the answers (N1, N2, N5, N7, N8).

use std::{collections::VecDeque, time::Duration};

use super::{
    Claim, Grant,
    roster::majority,
    tenures::{Answer, Tenures},
};
use crate::{
    Epoch, Incarnation, Keys, Time,
    limits::lease::{
        FLIGHTS_MAX, HEARD_LATELY, LEASE, RENEW, RETRY, RETRY_FIRST, SPANS_MAX, TIE_BREAK_MILLIS,
    },
};

/// A claim that may still win something.
#[derive(Clone, Debug, Hash)]
struct Flight {
    seq: u64,
    sent: Time,
    keys: Keys,
    answers: Vec<Answer>,
}

/// Keys over which the seats disagree (N8).
#[derive(Clone, Debug, Hash)]
enum Tie {
    /// A minority granted them; they are given up at `until` unless they are won first.
    Watched { keys: Keys, until: Time },
    /// They are left out of claims, so that a rival can win them.
    Yielded { keys: Keys, until: Time },
}

#[derive(Clone, Debug, Hash)]
pub(super) struct Holder {
    incarnation: Incarnation,
    intent: Keys,
    /// The intent, less what N7 and N8 leave out.
    wanted: Keys,
    tie: Option<Tie>,
    tenures: Tenures,
    flights: VecDeque<Flight>,
    seq: u64,
    /// The last claim that a majority answered.
    answered_seq: u64,
    /// The first claim that tells the seats how things stand now.
    current_seq: u64,
    quorum_until: Time,
    deaf_at: Time,
    deaf: bool,
    next_claim: Time,
    refusal_retry: Duration,
}

impl Holder {
    pub fn new(now: Time, incarnation: Incarnation) -> Holder {
        Holder {
            incarnation,
            intent: Keys::default(),
            wanted: Keys::default(),
            tie: None,
            tenures: Tenures::default(),
            flights: VecDeque::new(),
            seq: 0,
            answered_seq: 0,
            current_seq: 1,
            quorum_until: now,
            deaf_at: now + LEASE,
            deaf: false,
            next_claim: now,
            refusal_retry: RETRY,
        }
    }

    pub fn set_intent(&mut self, now: Time, intent: Keys) {
        if intent != self.intent {
            self.intent = intent;
            self.refusal_retry = RETRY_FIRST;
            self.reconsider(now);
        }
    }

    pub fn retire_epoch(&mut self, now: Time, spent: Epoch) {
        if self.tenures.retire_epoch(spent) {
            self.announce(now);
        }
    }

    /// Answers are counted by place in the roster, so claims under the old one are dropped.
    pub fn change_roster(&mut self, now: Time, first: bool) {
        self.flights.clear();
        if first {
            self.deaf = false;
            self.deaf_at = now + LEASE;
            self.reconsider(now);
        }
        self.announce(now);
    }

    /// Moves every key to an epoch above `floor`. Returns whether that is news.
    pub fn lift(&mut self, now: Time, floor: Epoch) -> bool {
        let is_news = floor > self.tenures.floor();
        if is_news {
            self.tenures.lift(floor);
            self.announce(now);
        }
        is_news
    }

    /// Claims at once, because the seats must hear of a change.
    pub fn announce(&mut self, now: Time) {
        self.current_seq = self.seq + 1;
        self.next_claim = now;
    }

    /// Works out what to claim, and lets go of the rest before any seat hears of it (N5).
    fn reconsider(&mut self, now: Time) {
        let wanted = match &self.tie {
            _ if self.deaf => Keys::default(),
            Some(Tie::Yielded { keys, .. }) => self.intent.without(keys),
            _ => self.intent.clone(),
        };
        let wanted = wanted.coarsened(SPANS_MAX);
        if wanted == self.wanted {
            return;
        }
        self.tenures.keep(&wanted);
        for flight in &mut self.flights {
            flight.keys = flight.keys.intersection(&wanted);
        }
        self.wanted = wanted;
        self.announce(now);
    }

    /// Ends whatever has run out. Must come before all else that happens at `now`.
    pub fn advance(&mut self, now: Time, rng: &mut fastrand::Rng) {
        self.tenures.expire(now);
        while self.flights.front().is_some_and(|flight| flight.sent + LEASE <= now) {
            self.flights.pop_front();
        }
        if !self.deaf && now >= self.deaf_at {
            self.deaf = true;
            self.reconsider(now);
        }
        if now >= self.tie_deadline() {
            self.tie = match self.tie.take() {
                Some(Tie::Watched { keys, .. }) => {
                    let until = now + Duration::from_millis(rng.u64(TIE_BREAK_MILLIS));
                    Some(Tie::Yielded { keys, until })
                }
                _ => None,
            };
            self.reconsider(now);
        }
    }

    fn tie_deadline(&self) -> Time {
        match self.tie {
            Some(Tie::Watched { until, .. } | Tie::Yielded { until, .. }) => until,
            None => Time::NEVER,
        }
    }

    /// The claim for all seats, if one is due (N1).
    pub fn poll_claim(&mut self, now: Time, eligible: bool, leaving: bool) -> Option<Claim> {
        if now < self.next_claim {
            return None;
        }
        self.next_claim = now + if self.deaf { RENEW } else { RETRY };
        self.seq += 1;
        if self.flights.len() == FLIGHTS_MAX {
            self.flights.pop_front();
        }
        let (seq, keys, top) = (self.seq, self.wanted.clone(), self.tenures.top());
        self.flights.push_back(Flight { seq, sent: now, keys: keys.clone(), answers: Vec::new() });
        let eligible = eligible && !self.deaf;
        let floor = self.tenures.floor();
        Some(Claim { incarnation: self.incarnation, seq, keys, top, floor, eligible, leaving })
    }

    /// Takes a grant from the seat at place `seat` in a roster of `seats` (N2).
    pub fn handle_grant(&mut self, now: Time, seat: usize, seats: usize, grant: Grant) {
        let Some(index) = self.flights.iter().position(|flight| flight.seq == grant.seq) else {
            return;
        };
        let flight = &mut self.flights[index];
        if flight.answers.iter().any(|answer| answer.seat == seat) {
            return;
        }
        flight.answers.push(Answer { seat, only: grant.only, high: grant.high });
        let quorum = majority(seats);
        if flight.answers.len() < quorum {
            return;
        }

        let until = flight.sent + LEASE;
        let top = self.tenures.top();
        self.tenures.apply(&flight.keys, &flight.answers, quorum, until);
        let settled = self.tenures.serve(&flight.keys, until);
        let (sent, first_majority) = (flight.sent, flight.answers.len() == quorum);
        let latest = flight.seq == self.seq && self.seq >= self.current_seq;
        self.answered_seq = self.answered_seq.max(flight.seq);
        (self.quorum_until, self.deaf_at) = (now + HEARD_LATELY, now + LEASE);
        self.watch_for_tie(now, index);

        if settled {
            self.flights.drain(..=index);
        }
        if self.tenures.top() > top {
            self.announce(now);
        } else if latest && settled {
            self.next_claim = sent + RENEW;
        } else if latest && first_majority {
            self.next_claim = self.next_claim.min(now + self.refusal_retry);
            self.refusal_retry = RETRY.min(self.refusal_retry * 2);
        }
        if std::mem::take(&mut self.deaf) {
            self.reconsider(now);
        }
    }

    fn watch_for_tie(&mut self, now: Time, flight: usize) {
        let Flight { keys: claimed, answers, .. } = &self.flights[flight];
        let (keys, until) = match &self.tie {
            Some(Tie::Watched { keys, until }) => (keys.clone(), *until),
            None if answers.iter().any(|a| a.only.is_some()) => {
                let granted =
                    answers.iter().flat_map(|a| a.only.as_ref().unwrap_or(claimed).spans());
                (Keys::of(granted.copied()).intersection(claimed), now + RENEW)
            }
            _ => return,
        };
        // Each span left out splits the claim, which must stay within its bound.
        let split = keys.without(&self.tenures.held());
        let keys = Keys::of(split.spans().iter().copied().take(SPANS_MAX / 2));
        self.tie = (!keys.is_empty()).then_some(Tie::Watched { keys, until });
    }

    pub fn poll_timeout(&self) -> Time {
        let deaf_at = if self.deaf { Time::NEVER } else { self.deaf_at };
        self.next_claim.min(deaf_at).min(self.tie_deadline()).min(self.tenures.next_expiry())
    }

    pub fn has_quorum(&self, now: Time) -> bool {
        now < self.quorum_until
    }

    pub fn is_deaf(&self) -> bool {
        self.deaf
    }

    /// Whether a majority of the present roster has heard of every change.
    pub fn is_acknowledged(&self) -> bool {
        self.answered_seq >= self.current_seq
    }

    pub fn tenures(&self) -> &Tenures {
        &self.tenures
    }

    pub fn flights(&self) -> usize {
        self.flights.len()
    }
}
