//! Hands each message to its rule, and answers claims (A1-A3, A6).

use std::cmp::Ordering;

use super::{
    Claim, Fence, Grant, LeaseBody, LeaseMessage, Roster, RosterNumber, Seat, panel::Watched,
};
use crate::{
    Contact, Epoch, Keys, Time,
    limits::lease::{HINTS_MAX, HOLD, OUTBOX_MAX},
};

impl Fence {
    /// Ends what has run out by `now`. Every input starts with this.
    pub(super) fn advance(&mut self, now: Time) {
        self.holder.advance(now, &mut self.rng.0);
        if self.wakes.take_if(|wakes| now >= *wakes).is_some() {
            self.holder.announce(now);
        }
    }

    /// Does what is due, and delivers what this node tells its own seat. Every input ends with this.
    ///
    /// Such a message is acted on before its cause is synced. That is safe because nothing that
    /// follows from it is published or sent before the sync.
    pub(super) fn settle(&mut self, now: Time) {
        self.drive_recovery(now);
        if now >= self.next_review {
            self.review_roster(now);
        }
        loop {
            while let Some(message) = self.loopback.pop_front() {
                self.dispatch(now, Contact::from(self.seat().address), message);
            }
            let (eligible, leaving) = (self.is_eligible(now), self.leaving_since.is_some());
            let Some(claim) = self.holder.poll_claim(now, eligible, leaving) else { return };
            for place in 0..self.panel.0.len() {
                self.send(self.route(now, &self.panel.0[place]), LeaseBody::Claim(claim.clone()));
            }
        }
    }

    /// Where messages for a seat go.
    pub(super) fn route(&self, now: Time, watched: &Watched) -> Contact {
        let me = self.seat();
        if me.is(watched.seat) { me.address.into() } else { watched.contact(now) }
    }

    pub(super) fn send(&mut self, to: Contact, body: LeaseBody) {
        self.send_under(self.roster_number(), to, body);
    }

    fn send_under(&mut self, roster: RosterNumber, to: Contact, body: LeaseBody) {
        let message = LeaseMessage { sender: self.seat(), roster, body };
        if to.address == message.sender.address {
            self.loopback.push_back(message);
        } else if self.outbox.len() < OUTBOX_MAX {
            self.outbox.push_back((to, message));
        }
    }

    pub(super) fn dispatch(&mut self, now: Time, from: Contact, message: LeaseMessage) {
        let LeaseMessage { sender, roster: theirs, body } = message;
        let from = Contact { address: sender.address, ..from };
        if let LeaseBody::Roster(roster) = &body {
            self.install(now, roster.clone());
        }
        if let (Some(place), Some(session)) = (self.panel.position(sender), from.session) {
            self.panel.0[place].session = Some((session, now));
        }
        let order = theirs.cmp(&self.roster_number());
        match (order, self.roster()) {
            (Ordering::Less, Some(ours)) => self.send(from, LeaseBody::Roster(ours.clone())),
            // Two nodes must not trade these two for ever.
            (Ordering::Greater, _) if !matches!(body, LeaseBody::Roster(_) | LeaseBody::Behind) => {
                self.send(from, LeaseBody::Behind);
            }
            _ => {}
        }

        match body {
            LeaseBody::RollCall => {
                self.send(from, LeaseBody::Present { recovering: self.recovery.is_some() });
            }
            LeaseBody::Present { recovering } => self.handle_present(now, from, theirs, recovering),
            _ if order.is_ne() => {}
            LeaseBody::Lift(floor) => self.lift(now, floor),
            LeaseBody::Claim(claim) if self.is_arbiter() => {
                self.answer_claim(now, from, sender, theirs, claim);
            }
            LeaseBody::Grant(grant) => self.handle_grant(now, sender, grant),
            LeaseBody::Prepare(ballot) => self.handle_prepare(now, from, ballot),
            LeaseBody::Promise(promise) => self.handle_promise(now, sender, promise),
            LeaseBody::Accept(ballot, next) => self.handle_accept(now, from, ballot, next),
            LeaseBody::Accepted(ballot) => self.handle_accepted(now, sender, ballot),
            LeaseBody::Outbid(ballot) => self.handle_outbid(now, ballot),
            LeaseBody::Claim(_) | LeaseBody::Roster(_) | LeaseBody::Behind => {}
        }
    }

    fn answer_claim(
        &mut self,
        now: Time,
        from: Contact,
        sender: Seat,
        roster: RosterNumber,
        mut claim: Claim,
    ) {
        if !roster.admits(claim.top) {
            return;
        }
        if claim.floor < self.holder.tenures().floor() {
            self.send(from, LeaseBody::Lift(self.holder.tenures().floor()));
        }
        self.lift(now, claim.floor);
        // A silent seat still takes note of who is there.
        let silent = now < self.silent_until;
        if silent {
            claim.keys = Keys::default();
        }
        let Some(verdict) = self.holds.claim(now, sender, &claim) else { return };
        if let Some(place) = self.panel.position(sender) {
            self.panel.0[place].leaving = claim.leaving;
        }
        if !silent {
            self.ledger.raise(claim.top);
            let grant = Grant {
                incarnation: claim.incarnation,
                seq: claim.seq,
                only: verdict.only,
                high: self.ledger.high(),
                rivals: verdict.rivals,
            };
            self.send_under(roster, from, LeaseBody::Grant(grant));
        }
    }

    /// Takes a floor for all epochs. A seat tells its claimants at once, and again whenever a claim
    /// shows a lower one.
    pub(super) fn lift(&mut self, now: Time, floor: Epoch) {
        let is_possible = self.roster_number().admits(Epoch(floor.0.saturating_add(1)));
        if is_possible && self.holder.lift(now, floor) {
            let claimants = self.holds.claimants(now).map(|claimant| Contact {
                address: claimant.seat.address,
                session: Some(claimant.incarnation.session()),
            });
            for to in claimants.collect::<Vec<_>>() {
                self.send(to, LeaseBody::Lift(floor));
            }
        }
    }

    fn handle_grant(&mut self, now: Time, sender: Seat, grant: Grant) {
        let Some(place) = self.panel.position(sender) else { return };
        let ours = grant.incarnation == self.incarnation;
        if !ours || !self.roster_number().admits(grant.high) {
            return;
        }
        let watched = &mut self.panel.0[place];
        (watched.answered, watched.silent_since) = (Some(now), now);
        for &(address, session) in &grant.rivals {
            let rival = Contact { address, session: Some(session) };
            let other = address != self.seat().address;
            if other && self.hints.len() < HINTS_MAX && !self.hints.contains(&rival) {
                self.hints.push_back(rival);
            }
        }
        self.holder.handle_grant(now, place, self.panel.0.len(), grant);
    }

    /// Moves to `roster` if it is newer.
    pub(super) fn install(&mut self, now: Time, roster: Roster) {
        if roster.number <= self.roster_number() || !roster.is_well_formed() {
            return;
        }
        if !self.is_arbiter() {
            self.seated_since = now;
        }
        self.panel.follow(now, &roster);
        self.holder.change_roster(now, self.roster().is_none());
        self.ledger.adopt(roster);
        self.roster_since = now;
        self.votes_from = now + HOLD;
        self.proposal = None;
        self.round = 0;
        self.next_review = self.votes_from + self.review_delay();
    }
}
