//! Deciding the next roster (C1, C3, C4).

use std::time::Duration;

use super::{Ballot, Fence, LeaseBody, Promise, Roster, Seat, panel::Step, roster::majority};
use crate::{
    Contact, Epoch, Time,
    limits::lease::{PROPOSAL, RETRY, REVIEW_MILLIS},
};

/// This node's attempt to get a roster decided.
#[derive(Clone, Debug, Hash)]
pub(super) struct Proposal {
    ballot: Ballot,
    deadline: Time,
    /// Who has answered in the present phase.
    backers: Vec<Seat>,
    phase: Phase,
}

#[derive(Clone, Debug, Hash)]
enum Phase {
    Preparing { step: Step, accepted: Option<(Ballot, Roster)>, floor: Epoch },
    Accepting(Roster),
}

impl Fence {
    /// Starts, repeats or abandons a proposal.
    pub(super) fn review_roster(&mut self, now: Time) {
        self.holds.sweep(now);
        if !self.is_arbiter() {
            self.next_review = if self.holds.len() == 0 { Time::NEVER } else { now + PROPOSAL };
            return;
        }
        self.next_review = now + self.review_delay();
        if self.proposal.take_if(|proposal| now >= proposal.deadline).is_some() {
            return;
        }
        if self.proposal.is_none() && self.may_vote(now) && !self.holder.is_deaf() {
            self.proposal = self.open_proposal(now);
        }
        self.canvass(now);
    }

    pub(super) fn review_delay(&mut self) -> Duration {
        Duration::from_millis(self.rng.0.u64(REVIEW_MILLIS))
    }

    fn may_vote(&self, now: Time) -> bool {
        now >= self.silent_until.max(self.votes_from)
    }

    fn open_proposal(&mut self, now: Time) -> Option<Proposal> {
        let state = self.ledger.state();
        // A proposal left half way is finished now, while it still fits the cluster.
        let unfinished = state.accepted.as_ref().map(|(_, roster)| Step {
            seats: roster.seats.clone(),
            newcomer: None,
            suspect: None,
        });
        let step = self.panel.plan(now, &self.holds, &mut self.rng.0).or(unfinished)?;
        let promised = state.promised.map_or(0, |ballot| ballot.round);
        self.round = self.round.max(promised).saturating_add(1);
        Some(Proposal {
            ballot: Ballot { round: self.round, proposer: self.incarnation },
            deadline: now + PROPOSAL,
            backers: Vec::new(),
            phase: Phase::Preparing { step, accepted: None, floor: Epoch(0) },
        })
    }

    /// Sends the present phase's request to all that have not answered it.
    fn canvass(&mut self, now: Time) {
        let Some(Proposal { ballot, backers, phase, .. }) = &self.proposal else { return };
        let (body, newcomer) = match phase {
            Phase::Preparing { step, .. } => (LeaseBody::Prepare(*ballot), step.newcomer),
            Phase::Accepting(roster) => (LeaseBody::Accept(*ballot, roster.clone()), None),
        };
        let voters = self.panel.0.iter().map(|watched| self.route(now, watched)).chain(newcomer);
        let waiting = voters.filter(|to| backers.iter().all(|seat| seat.address != to.address));
        for to in waiting.collect::<Vec<_>>() {
            self.send(to, body.clone());
        }
        self.next_review = now + RETRY;
    }

    pub(super) fn handle_prepare(&mut self, now: Time, from: Contact, ballot: Ballot) {
        if self.is_arbiter() {
            if !self.vote(now, from, ballot, None) {
                return;
            }
        } else if self.is_eligible(now) {
            self.nominated_until = now + PROPOSAL;
        } else {
            return;
        }
        let accepted = self.ledger.state().accepted.clone();
        let (high, heard) = (self.ledger.high(), self.panel.heard(now));
        self.send(from, LeaseBody::Promise(Promise { ballot, accepted, high, heard }));
    }

    pub(super) fn handle_accept(&mut self, now: Time, from: Contact, ballot: Ballot, next: Roster) {
        if self.is_arbiter() && self.may_follow(&next) && self.vote(now, from, ballot, Some(next)) {
            self.send(from, LeaseBody::Accepted(ballot));
        }
    }

    fn may_follow(&self, next: &Roster) -> bool {
        next.number == self.roster_number().next() && next.is_well_formed()
    }

    fn vote(&mut self, now: Time, from: Contact, ballot: Ballot, next: Option<Roster>) -> bool {
        if !self.may_vote(now) {
            return false;
        }
        let new = self.ledger.state().promised != Some(ballot);
        if let Err(promised) = self.ledger.vote(ballot, next) {
            self.send(from, LeaseBody::Outbid(promised));
            return false;
        }
        if new && ballot.proposer != self.incarnation {
            self.stand_back(now);
        }
        true
    }

    pub(super) fn handle_outbid(&mut self, now: Time, ballot: Ballot) {
        self.round = self.round.max(ballot.round);
        if self.proposal.as_ref().is_some_and(|proposal| proposal.ballot < ballot) {
            self.stand_back(now);
        }
    }

    fn stand_back(&mut self, now: Time) {
        self.proposal = None;
        self.next_review = now + PROPOSAL + self.review_delay();
    }

    pub(super) fn handle_promise(&mut self, now: Time, sender: Seat, promise: Promise) {
        if promise.accepted.as_ref().is_some_and(|(_, next)| !self.may_follow(next))
            || !self.roster_number().admits(promise.high)
        {
            return;
        }
        let Some(Proposal { ballot, backers, phase, .. }) = &mut self.proposal else { return };
        let Phase::Preparing { step, accepted, floor } = phase else { return };
        let seated = |seat: &Seat| self.panel.position(*seat).is_some();
        let asked = seated(&sender) || step.seats.contains(&sender);
        if promise.ballot != *ballot || !asked || backers.contains(&sender) {
            return;
        }
        backers.push(sender);
        if seated(&sender) {
            *floor = promise.high.max(*floor);
            let known = accepted.take().into_iter().chain(promise.accepted);
            *accepted = known.max_by_key(|(ballot, _)| *ballot);
        }
        let promised = backers.iter().filter(|seat| seated(seat)).count();
        let ready = |seat: &&Seat| backers.contains(seat);
        let workable = step.seats.iter().filter(ready).count() >= majority(step.seats.len())
            && step.newcomer.is_none_or(|to| backers.iter().any(|seat| seat.address == to.address));

        if let Some(suspect) = step.suspect.filter(|place| promise.heard >> place & 1 == 1) {
            // The seat is up, and only this node's link to it is down.
            self.panel.0[suspect].silent_since = now;
            self.proposal = None;
            return;
        }
        if promised < majority(self.panel.0.len()) {
            return;
        }
        let next = match accepted.take() {
            Some((_, roster)) => roster,
            // A roster whose majority is not there to answer could never be changed again.
            None if !workable => return,
            None => Roster {
                number: self.ledger.number().next(),
                seats: step.seats.clone(),
                floor: *floor,
            },
        };
        backers.clear();
        *phase = Phase::Accepting(next);
        self.canvass(now);
    }

    pub(super) fn handle_accepted(&mut self, now: Time, sender: Seat, accepted: Ballot) {
        let Some(Proposal { ballot, backers, phase: Phase::Accepting(next), .. }) =
            &mut self.proposal
        else {
            return;
        };
        let seated = self.panel.position(sender).is_some();
        if accepted != *ballot || !seated || backers.contains(&sender) {
            return;
        }
        backers.push(sender);
        if backers.len() >= majority(self.panel.0.len()) {
            let decided = next.clone();
            self.proclaim(now, decided);
        }
    }

    /// Adopts a roster that this node brought about, and tells the old seats and the new.
    pub(super) fn proclaim(&mut self, now: Time, roster: Roster) {
        let mut told: Vec<Contact> = self.panel.0.iter().map(|seat| seat.contact(now)).collect();
        let seated = roster.seats.iter().filter(|&&seat| self.panel.position(seat).is_none());
        told.extend(seated.map(|seat| Contact::from(seat.address)));
        self.install(now, roster.clone());
        for to in told {
            self.send(to, LeaseBody::Roster(roster.clone()));
        }
    }
}
