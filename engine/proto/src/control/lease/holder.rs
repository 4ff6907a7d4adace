//! When a node claims or renews which keys, and what it makes of the answers (N1, N2, N5, N7-N10).

use std::{collections::VecDeque, net::SocketAddr, time::Duration};

use super::{
    Claim, Grant, Holding, LeaseBody, Renewal, Renewed, Stance, Ticket,
    beat::Beat,
    office::Office,
    roster::Tally,
    tenures::{Answer, Tenures},
};
use crate::{
    Contact, Epoch, Keys, Time, Timing,
    limits::lease::{FLIGHTS_MAX, RETRY_FIRST, SPANS_MAX, TIE_BREAK_MILLIS},
};

/// A claim or renewal that may still win something.
#[derive(Clone, Debug, Hash)]
struct Flight {
    seq: u64,
    sent: Time,
    keys: Keys,
    holding: Holding,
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

/// What the node sends next.
#[derive(Clone, Copy, Debug, Hash)]
enum Next {
    Claim,
    /// A renewal in this round, since all that it claims is served.
    Renewal(usize),
    /// A claim, unless this seat answers the renewal first.
    Fallback(SocketAddr, usize),
}

#[derive(Clone, Debug, Hash)]
pub(super) struct Holder {
    started: Time,
    timing: Timing,
    stance: Stance,
    shards: u8,
    intent: Keys,
    /// The intent, less what N7 and N8 leave out.
    wanted: Keys,
    tie: Option<Tie>,
    tenures: Tenures,
    flights: VecDeque<Flight>,
    seq: u64,
    /// The last claim that a quorum answered, with the roster on some disk.
    answered_seq: u64,
    /// The first claim that tells the seats how things stand now.
    current_seq: u64,
    quorum_until: Time,
    deaf_at: Time,
    deaf: bool,
    /// Whether it has been excused for a pause since a quorum last answered.
    has_slept: bool,
    next: (Next, Time),
    refusal_retry: Duration,
    beat: Beat,
}

impl Holder {
    pub fn new(now: Time, office: &Office) -> Holder {
        let timing = office.timing();
        Holder {
            started: now,
            timing,
            stance: Stance::Unready,
            shards: 1,
            intent: Keys::default(),
            wanted: Keys::default(),
            tie: None,
            tenures: Tenures::new(office.me.incarnation.session()),
            flights: VecDeque::new(),
            seq: 0,
            answered_seq: 0,
            current_seq: 1,
            quorum_until: now,
            // Seats that have started with this node are silent for a hold.
            deaf_at: now + timing.hold() + timing.lease(),
            deaf: false,
            has_slept: false,
            next: (Next::Claim, now),
            refusal_retry: timing.retry(),
            beat: Beat::new(now, office.me.incarnation.session()),
        }
    }

    pub fn set_shards(&mut self, shards: u8) {
        self.shards = shards;
    }

    pub fn set_intent(&mut self, now: Time, intent: Keys) {
        if intent != self.intent {
            self.intent = intent;
            self.refusal_retry = RETRY_FIRST;
            self.reconsider(now);
        }
    }

    pub fn set_stance(&mut self, now: Time, stance: Stance) {
        if std::mem::replace(&mut self.stance, stance) != stance {
            self.announce(now);
        }
    }

    pub fn retire_epoch(&mut self, now: Time, spent: Epoch) {
        if self.tenures.retire_epoch(spent) {
            self.announce(now);
        }
    }

    /// Answers are counted by place in the roster, so what was asked under the old one is dropped.
    pub fn change_roster(&mut self, now: Time, timing: Timing, is_first: bool) {
        self.flights.clear();
        self.tenures.forbid_resuming();
        if is_first {
            self.deaf = false;
            self.deaf_at = now + timing.lease();
            self.reconsider(now);
        }
        let is_same = std::mem::replace(&mut self.timing, timing) == timing;
        match self.next.0 {
            // The seats that stay know the claim, and a new one will ask for it.
            Next::Renewal(round) | Next::Fallback(_, round)
                if is_same && self.stance != Stance::Leaving =>
            {
                self.next = (Next::Renewal(round), now);
            }
            _ => self.announce(now),
        }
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
        self.next = (Next::Claim, now);
    }

    /// Repeats at once a claim that may have waited for this node's own seat.
    pub fn hurry(&mut self, now: Time) {
        if let (Next::Claim, due) = &mut self.next {
            *due = now;
        }
    }

    /// Works out what to claim, and lets go of the rest before any seat hears of it (N5).
    fn reconsider(&mut self, now: Time) {
        let wanted = match &self.tie {
            _ if self.deaf => Keys::default(),
            Some(Tie::Yielded { keys, .. }) => self.intent.without(keys),
            _ => self.intent.clone(),
        };
        // The next holder may be sent to an epoch that is picked, so that must come to be (L4).
        let unconfirmed = if self.deaf { Keys::default() } else { self.tenures.unconfirmed() };
        let wanted = wanted.union(&unconfirmed).coarsened(SPANS_MAX);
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
        if now >= self.next.1 + self.timing.percent(25) && !self.has_slept && !self.deaf {
            // The process was paused, so the silence may have been nobody's but its own (N10).
            let grace = now + self.timing.percent(50);
            (self.has_slept, self.deaf_at) = (true, self.deaf_at.max(grace));
            self.tenures.await_proof(grace);
            self.flights.clear();
            self.next = (Next::Claim, now);
        }
        if self.tenures.expire(now) {
            self.reconsider(now);
        }
        let lease = self.timing.lease();
        while self.flights.pop_front_if(|flight| flight.sent + lease <= now).is_some() {}
        if now >= self.deaf_deadline() {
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

    /// Giving keys up (N7) must not cut a lease short, which the shards may use to its end. One
    /// from before a change of the lease may outlast the silence allowed.
    fn deaf_deadline(&self) -> Time {
        if self.deaf { Time::NEVER } else { self.deaf_at.max(self.tenures.last_end()) }
    }

    fn tie_deadline(&self) -> Time {
        match self.tie {
            Some(Tie::Watched { until, .. } | Tie::Yielded { until, .. }) => until,
            None => Time::NEVER,
        }
    }

    /// Sends the claim or the renewal that is due, and says whether one was (N1, N9).
    pub fn poll_request(&mut self, now: Time, office: &mut Office) -> bool {
        if now < self.next.1 {
            return false;
        }
        self.seq += 1;
        if self.flights.len() == FLIGHTS_MAX {
            self.flights.pop_front();
        }
        let (seq, keys) = (self.seq, self.wanted.clone());
        let holding = self.holding(now);
        self.flights.push_back(Flight { seq, sent: now, keys, holding, answers: Vec::new() });
        match self.next.0 {
            Next::Renewal(round) => {
                let turn = self.beat.turn(round, office.places().at_home);
                if let Some(relay) = office.panel.relay(now, turn) {
                    office.send_renewal(relay, Renewal::Ask { claim: self.current_seq, seq });
                    let patience = self.timing.fallback();
                    self.next = (Next::Fallback(relay.address, round), now + patience);
                    return true;
                }
            }
            Next::Fallback(relay, _) => office.panel.shun(relay),
            Next::Claim => {}
        }
        let wait = if self.deaf { self.timing.renew() } else { self.timing.retry() };
        self.next = (Next::Claim, now + wait.max(self.beat.spacing()));
        for seat in office.seats(now) {
            office.send(seat, LeaseBody::Claim(self.claim(now, office, seat)));
        }
        true
    }

    fn holding(&self, now: Time) -> Holding {
        Holding { terms: self.tenures.terms(now), shards: self.shards, seat: None }
    }

    fn claim(&self, now: Time, office: &Office, to: Contact) -> Claim {
        let holder = office.me.incarnation.session();
        let seat = if to.address == office.me.address { Some(holder) } else { to.session };
        Claim {
            ticket: Ticket { holder, claim: self.current_seq, seq: self.seq },
            timing: self.timing,
            keys: self.wanted.clone(),
            top: self.tenures.top(),
            floor: self.tenures.floor(),
            stance: self.stance,
            name: office.me.name.clone(),
            seating: office.me.seating.clone(),
            uptime: u32::try_from((now - self.started).as_secs()).unwrap_or(u32::MAX),
            holding: Holding { seat, ..self.holding(now) },
        }
    }

    /// Takes a grant from the seat that speaks for `places` (N2). Returns whether it makes a quorum.
    pub fn handle_grant(
        &mut self,
        now: Time,
        office: &Office,
        places: Tally,
        grant: Grant,
    ) -> bool {
        self.beat.follow(now, grant.tempo, office.is_seated());
        let Some(index) = self.flights.iter().position(|it| it.seq == grant.ticket.seq) else {
            return false;
        };
        let (flight, quorum) = (&mut self.flights[index], office.quorum());
        if flight.answers.iter().any(|answer| answer.places == places) {
            return false;
        }
        let had_quorum = quorum.is_met(flight.answers.iter().map(|answer| answer.places));
        flight.answers.push(Answer::new(now, places, grant));
        if !quorum.is_met(flight.answers.iter().map(|answer| answer.places)) {
            return false;
        }

        let (sent, top) = (flight.sent, self.tenures.top());
        let until = sent + self.timing.lease();
        let claimed = (&flight.keys, &flight.holding);
        self.tenures.apply(now, claimed, &flight.answers, quorum, (until, office.number()));
        let is_served = self.tenures.serve(&flight.keys, until);
        let is_latest = flight.seq == self.seq && self.seq >= self.current_seq;
        if flight.answers.iter().any(|answer| answer.has_stored) {
            self.answered_seq = self.answered_seq.max(flight.seq);
        }
        self.watch_for_tie(now, index);

        let is_settled = is_served && (self.stance != Stance::Leaving || self.is_acknowledged());
        if is_settled {
            self.flights.drain(..=index);
        }
        if self.tenures.top() > top {
            self.refusal_retry = RETRY_FIRST;
            self.announce(now);
        } else if is_latest && is_settled {
            self.rest(now, sent);
        } else if is_latest && !had_quorum {
            // Seats that answer are not swamped, and only nodes that lack keys ask this often.
            self.next.1 = self.next.1.min(now + self.refusal_retry);
            self.refusal_retry = self.timing.retry().min(self.refusal_retry * 2);
        }
        self.note_quorum(now);
        true
    }

    /// Takes what the seats made of a renewal (N9).
    pub fn handle_renewed(&mut self, now: Time, office: &mut Office, renewed: Renewed) {
        self.beat.follow(now, renewed.tempo, office.is_seated());
        let Some(index) = self.flights.iter().position(|it| it.seq == renewed.seq) else { return };
        let is_awaited = renewed.seq == self.seq && matches!(self.next.0, Next::Fallback(..));
        let mut is_served = false;
        let Flight { sent, ref keys, .. } = self.flights[index];
        if office.quorum().is_met([Tally::at_home(renewed.granted)]) {
            let until = sent + self.timing.lease();
            self.tenures.extend(now, keys, (until, office.number()));
            is_served = self.tenures.serve(keys, until);
            self.flights.drain(..=index);
            self.note_quorum(now);
        }
        if is_awaited && is_served {
            self.rest(now, sent);
            for seat in office.panel.homes(now, renewed.refused) {
                office.send(seat, LeaseBody::Claim(self.claim(now, office, seat)));
            }
        } else if is_awaited {
            self.next = (Next::Claim, now);
        }
    }

    /// All is served by what was `sent` then, so the next round brings a renewal.
    fn rest(&mut self, now: Time, sent: Time) {
        let (round, start) = self.beat.next(now, self.timing);
        self.next = (Next::Renewal(round), start.min(sent + self.timing.percent(45)));
    }

    fn note_quorum(&mut self, now: Time) {
        (self.quorum_until, self.deaf_at) = (now + self.timing.lately(), now + self.timing.lease());
        (self.has_slept, self.deaf) = (false, false);
        self.reconsider(now);
    }

    fn watch_for_tie(&mut self, now: Time, flight: usize) {
        let Flight { keys: claimed, answers, .. } = &self.flights[flight];
        let (keys, until) = match &self.tie {
            Some(Tie::Watched { keys, until }) => (keys.clone(), *until),
            None if answers.iter().any(|a| a.only.is_some()) => {
                let granted =
                    answers.iter().flat_map(|a| a.only.as_ref().unwrap_or(claimed).spans());
                // A dead rival's holds end sooner, so a failover never waits for this rule.
                let until = now + self.timing.hold() + self.timing.fallback();
                (Keys::of(granted.copied()).intersection(claimed), until)
            }
            _ => return,
        };
        // Each span left out splits the claim, which must stay within its bound.
        let split = keys.without(&self.tenures.held());
        let keys = Keys::of(split.spans().iter().copied().take(SPANS_MAX / 2));
        self.tie = (!keys.is_empty()).then_some(Tie::Watched { keys, until });
    }

    pub fn poll_timeout(&self) -> Time {
        self.next
            .1
            .min(self.deaf_deadline())
            .min(self.tie_deadline())
            .min(self.tenures.next_expiry())
    }

    pub fn has_quorum(&self, now: Time) -> bool {
        now < self.quorum_until
    }

    pub fn is_deaf(&self) -> bool {
        self.deaf
    }

    /// Whether a quorum of the present roster has heard of every change.
    pub fn is_acknowledged(&self) -> bool {
        self.answered_seq >= self.current_seq
    }

    pub fn tenures(&self) -> &Tenures {
        &self.tenures
    }

    pub fn beat(&self) -> &Beat {
        &self.beat
    }

    pub fn flights(&self) -> usize {
        self.flights.len()
    }
}
