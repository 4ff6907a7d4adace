//! Deciding the next roster (C1-C4).

use std::time::Duration;

use super::{
    Ballot, Dice, LeaseBody, Promise, Roster, Seat,
    holds::Holds,
    office::Office,
    plan::{self, Step},
    roster::majority,
};
use crate::{
    Contact, Epoch, Time,
    limits::lease::{CANVASS, PROPOSAL, PROPOSAL_MAX, REVIEW_MILLIS},
};

/// A review reads every claimant, so a seat makes them rarer by one interval for each so many.
const CLAIMANTS_PER_REVIEW: usize = 4096;

/// This node's attempt to get a roster decided.
#[derive(Clone, Debug, Hash)]
struct Proposal {
    ballot: Ballot,
    opened: Time,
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

/// A vote that has been cast, and is not told until it is on disk.
#[derive(Clone, Copy, Debug, Hash)]
struct Vote {
    to: Contact,
    ballot: Ballot,
    is_acceptance: bool,
}

/// A seat as proposer and as voter.
#[derive(Clone, Debug, Hash)]
pub(super) struct Council {
    /// By then every lease won under the previous roster has ended (C3).
    votes_from: Time,
    next_review: Time,
    /// By then a seat that has started knows its claimants, and may plan.
    plans_from: Time,
    proposal: Option<Proposal>,
    untold: Option<Vote>,
    /// The highest round seen in the vote on the next roster.
    round: u64,
    /// When the roster last changed, or a change last waited for a disk.
    last_progress: Time,
    /// A proposer that has just asked this node to take a seat is counting on it.
    nominated_until: Time,
    dice: Dice,
}

impl Council {
    /// `silent_until` is when the node may first grant, and so get to know its claimants.
    pub fn new(now: Time, office: &Office, silent_until: Time, seed: u64) -> Council {
        let plans_from = silent_until + office.timing().lately();
        // What it accepted before a restart may be decided, so the cluster should learn of it soon.
        let is_half_way = office.ledger.state().accepted.is_some();
        Council {
            votes_from: silent_until,
            next_review: if is_half_way { silent_until } else { plans_from },
            plans_from,
            proposal: None,
            untold: None,
            round: 0,
            last_progress: now,
            nominated_until: now,
            dice: Dice::new(seed),
        }
    }

    pub fn change_roster(&mut self, now: Time, roster: &Roster, silent_until: Time) {
        self.votes_from = silent_until.max(now + roster.earlier.hold());
        let knows_claimants = silent_until.max(now) + roster.timing.lately();
        self.next_review = self.votes_from.max(knows_claimants) + self.review_delay();
        (self.proposal, self.untold, self.round, self.last_progress) = (None, None, 0, now);
    }

    /// The roster is a cluster's first, so there are no earlier leases to wait for.
    pub fn open_at_once(&mut self, now: Time) {
        (self.votes_from, self.next_review, self.plans_from) = (now, now, now);
    }

    fn review_delay(&mut self) -> Duration {
        Duration::from_millis(self.dice.0.u64(REVIEW_MILLIS))
    }

    /// Starts, repeats or abandons a proposal, if that is due.
    pub fn advance(&mut self, now: Time, office: &mut Office, holds: &Holds, is_deaf: bool) {
        if now < self.next_review {
            return;
        } else if !office.is_seated() {
            self.next_review = Time::NEVER;
            return;
        }
        self.next_review =
            now + self.review_delay() * (1 + holds.len() / CLAIMANTS_PER_REVIEW) as u32;
        if self.proposal.as_ref().is_some_and(|proposal| now >= proposal.deadline) {
            // Those that stood back for it get the next try.
            return self.stand_back(now + PROPOSAL);
        }
        if self.proposal.is_none() && !is_deaf {
            self.proposal = self.open_proposal(now, office, holds);
        }
        self.canvass(now, office);
    }

    fn open_proposal(&mut self, now: Time, office: &Office, holds: &Holds) -> Option<Proposal> {
        let (state, roster) = (office.ledger.state(), office.roster()?);
        // A proposal left half way is settled now, while it still fits the cluster.
        let unfinished = || state.accepted.as_ref().map(|_| Step::keeping(roster));
        let planned = || plan::next_step(now, roster, &office.panel, holds);
        let step = (now >= self.plans_from).then(planned).flatten().or_else(unfinished)?;
        let promised = state.promised.map_or(0, |ballot| ballot.round);
        self.round = self.round.max(promised).saturating_add(1);
        Some(Proposal {
            ballot: Ballot { round: self.round, proposer: office.me.incarnation },
            opened: now,
            deadline: now + PROPOSAL,
            backers: Vec::new(),
            phase: Phase::Preparing { step, accepted: None, floor: Epoch(0) },
        })
    }

    /// Sends the present phase's request. Those that have answered get it too, so that they go on
    /// standing back.
    fn canvass(&mut self, now: Time, office: &mut Office) {
        let Some(Proposal { ballot, phase, .. }) = &self.proposal else { return };
        let (body, newcomers) = match phase {
            Phase::Preparing { step, .. } => (LeaseBody::Prepare(*ballot), &step.newcomers[..]),
            Phase::Accepting(roster) => (LeaseBody::Accept(*ballot, roster.clone()), &[][..]),
        };
        for to in office.seats(now).iter().chain(newcomers) {
            office.send(*to, body.clone());
        }
        self.next_review = now + CANVASS;
    }

    /// Answers a proposer that wants to seat this node.
    pub fn accept_nomination(
        &mut self,
        now: Time,
        office: &mut Office,
        to: Contact,
        ballot: Ballot,
    ) {
        self.nominated_until = now + PROPOSAL;
        let promise = Promise { ballot, accepted: None, high: Epoch(0), heard: 0 };
        office.send(to, LeaseBody::Promise(promise));
    }

    /// Promises `ballot`, and accepts `next` if that is given.
    pub fn vote(
        &mut self,
        now: Time,
        office: &mut Office,
        (to, ballot): (Contact, Ballot),
        next: Option<Roster>,
    ) {
        if now < self.votes_from || next.as_ref().is_some_and(|next| !may_follow(office, next)) {
            return;
        }
        let is_acceptance = next.is_some();
        if let Err(promised) = office.ledger.vote(ballot, next) {
            return office.send(to, LeaseBody::Outbid(promised));
        }
        if ballot.proposer != office.me.incarnation {
            self.stand_back(now);
        }
        if office.places().at_home == 0 {
            // The proposal may well move its seat here.
            self.nominated_until = now + PROPOSAL;
        }
        self.untold = Some(Vote { to, ballot, is_acceptance });
        self.tell_vote(now, office);
        if self.untold.is_some() && !office.ledger.is_failing() {
            self.last_progress = now;
            office.send(to, LeaseBody::Storing(ballot));
        }
    }

    /// Tells the last vote, if it is on disk by now.
    pub fn tell_vote(&mut self, now: Time, office: &mut Office) {
        let is_stored = |vote: &mut Vote| {
            office.ledger.stored().is_some_and(|stored| match vote.is_acceptance {
                true => stored.accepted.as_ref().is_some_and(|(ballot, _)| *ballot == vote.ballot),
                false => stored.promised == Some(vote.ballot),
            })
        };
        let Some(Vote { to, ballot, is_acceptance }) = self.untold.take_if(is_stored) else {
            return;
        };
        let accepted = office.ledger.state().accepted.clone();
        let (high, heard) = (office.ledger.high(), office.panel.heard(now));
        let promise = LeaseBody::Promise(Promise { ballot, accepted, high, heard });
        office.send(to, if is_acceptance { LeaseBody::Accepted(ballot) } else { promise });
    }

    pub fn handle_storing(&mut self, now: Time, ballot: Ballot) {
        if let Some(proposal) = self.proposal.as_mut().filter(|it| it.ballot == ballot) {
            proposal.deadline = (now + PROPOSAL).min(proposal.opened + PROPOSAL_MAX);
            self.last_progress = now;
        }
    }

    pub fn handle_outbid(&mut self, now: Time, ballot: Ballot) {
        self.round = self.round.max(ballot.round);
        if self.proposal.as_ref().is_some_and(|proposal| proposal.ballot < ballot) {
            self.stand_back(now);
        }
    }

    fn stand_back(&mut self, from: Time) {
        self.proposal = None;
        self.next_review = self.next_review.max(from + PROPOSAL + self.review_delay());
    }

    pub fn handle_promise(
        &mut self,
        now: Time,
        office: &mut Office,
        sender: Seat,
        promise: Promise,
    ) {
        if promise.accepted.as_ref().is_some_and(|(_, next)| !may_follow(office, next))
            || !office.number().admits(promise.high)
        {
            return;
        }
        let Some(Proposal { ballot, backers, phase, deadline, .. }) = &mut self.proposal else {
            return;
        };
        let (Phase::Preparing { step, accepted, floor }, Some(roster)) =
            (&mut *phase, office.roster())
        else {
            return;
        };
        let is_voter = !roster.tally(sender).is_empty();
        let is_asked = is_voter || step.seats.iter().any(|arbiter| arbiter.seat == sender);
        if promise.ballot != *ballot || !is_asked || backers.contains(&sender) {
            return;
        }
        backers.push(sender);
        if is_voter {
            *floor = promise.high.max(*floor);
            let known = accepted.take().into_iter().chain(promise.accepted);
            *accepted = known.max_by_key(|(ballot, _)| *ballot);
        }
        if step.suspects & promise.heard != 0 {
            office.panel.excuse(now, step.suspects & promise.heard);
            self.proposal = None;
            return;
        }
        if !roster.is_quorum(backers.iter().copied()) {
            return;
        }
        let next = match accepted.take() {
            Some((_, roster)) => roster,
            // A roster whose majority is not there to answer could never be changed again.
            None if !is_workable(step, roster, backers) => return,
            None => successor(roster, step, *floor),
        };
        backers.clear();
        (*phase, *deadline) = (Phase::Accepting(next), now + PROPOSAL);
        self.canvass(now, office);
    }

    /// Returns the roster that is decided by this, if one is.
    pub fn handle_accepted(&mut self, office: &Office, sender: Seat, of: Ballot) -> Option<Roster> {
        let Proposal { ballot, backers, phase, .. } = self.proposal.as_mut()?;
        let Phase::Accepting(next) = phase else { return None };
        if of != *ballot || office.tally(sender).is_empty() || backers.contains(&sender) {
            return None;
        }
        backers.push(sender);
        office.roster()?.is_quorum(backers.iter().copied()).then(|| next.clone())
    }

    pub fn poll_timeout(&self) -> Time {
        self.next_review
    }

    pub fn last_progress(&self) -> Time {
        self.last_progress
    }

    pub fn is_nominated(&self, now: Time) -> bool {
        now < self.nominated_until
    }
}

fn may_follow(office: &Office, next: &Roster) -> bool {
    next.number == office.number().next() && next.is_well_formed()
}

/// Whether every newcomer has answered, and with them a majority of the seats to be.
fn is_workable(step: &Step, roster: &Roster, backers: &[Seat]) -> bool {
    let ready = step.seats.iter().filter(|arbiter| backers.contains(&arbiter.seat)).count();
    let has_answered = |to: &Contact| backers.iter().any(|seat| seat.address == to.address);
    keeps_seats(roster, step)
        || (ready >= majority(step.seats.len()) && step.newcomers.iter().all(has_answered))
}

fn keeps_seats(roster: &Roster, step: &Step) -> bool {
    step.seats.iter().map(|new| new.seat).eq(roster.seats.iter().map(|old| old.seat))
}

/// The roster after `roster`. Any quorum of one shares seats with any quorum of the other (C2).
fn successor(roster: &Roster, step: &Step, floor: Epoch) -> Roster {
    Roster {
        number: roster.number.next(),
        seats: step.seats.clone(),
        outgoing: if keeps_seats(roster, step) { Vec::new() } else { roster.seats.clone() },
        floor,
        timing: step.timing,
        earlier: roster.timing,
    }
}
