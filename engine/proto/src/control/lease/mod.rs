//! Who may serve which range, and until when.
//!
//! Each node leases the keys that it intends to own from a majority of arbiters, which run inside
//! ordinary nodes and replace one another. `docs/guarantees.md` states the rules cited here.

mod dispatch;
mod holder;
mod holds;
mod message;
mod panel;
mod paxos;
mod recovery;
mod roster;
mod state;
mod tenures;

use std::{
    collections::VecDeque,
    hash::{Hash, Hasher},
    net::SocketAddr,
};

pub use message::{Claim, Grant, LeaseBody, LeaseMessage, Promise};
pub use recovery::RecoverError;
pub use roster::{Ballot, Roster, RosterNumber, Seat};
pub use state::FenceState;

use self::{
    holder::Holder, holds::Holds, panel::Panel, paxos::Proposal, recovery::Recovery, state::Ledger,
};
use crate::{
    Contact, Epoch, Incarnation, Keys, Occupancy, Served, Time,
    limits::lease::{
        FLIGHTS_MAX, HEARD_LATELY, HINTS_MAX, HOLD, HOLDERS_MAX, LEASE, LEAVE_MAX, LEAVE_STALL,
        OUTBOX_MAX, TENURES_MAX,
    },
};

/// One node's part in the fence layer: always a holder of leases, and at times an arbiter.
///
/// Safety rests on two duties of the caller. After any call that takes `now`, it syncs
/// [`Fence::poll_store`] before it publishes [`Fence::served`] or sends [`Fence::poll_transmit`].
/// And it reads the `now` for a message after that message has arrived.
#[derive(Clone, Debug, Hash)]
pub struct Fence {
    incarnation: Incarnation,
    ledger: Ledger,
    holder: Holder,
    holds: Holds,
    panel: Panel,
    /// Until then an earlier process's holds may still count (A2).
    silent_until: Time,
    /// The same moment, until it has come.
    wakes: Option<Time>,
    /// By then every lease won under the previous roster has ended (C3).
    votes_from: Time,
    roster_since: Time,
    seated_since: Time,
    next_review: Time,
    proposal: Option<Proposal>,
    /// The highest round seen in the vote on the next roster.
    round: u64,
    /// A proposer that has just asked this node to take a seat is counting on it.
    nominated_until: Time,
    leaving_since: Option<Time>,
    recovery: Option<Recovery>,
    recovered: Option<Result<(), RecoverError>>,
    hints: VecDeque<Contact>,
    loopback: VecDeque<LeaseMessage>,
    outbox: VecDeque<(Contact, LeaseMessage)>,
    rng: Dice,
}

/// Hashable, so that a model checker can tell states apart.
#[derive(Clone, Debug)]
struct Dice(fastrand::Rng);

impl Hash for Dice {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.get_seed().hash(hasher);
    }
}

impl Fence {
    /// Starts from the last state stored. `now` must be read once no earlier process can run on
    /// that state, and `address` is the advertised one.
    pub fn new(
        now: Time,
        incarnation: Incarnation,
        address: SocketAddr,
        stored: Option<FenceState>,
        seed: u64,
    ) -> Fence {
        let stored_seat = stored.as_ref().map(|state| state.seat);
        let ledger = Ledger::open(stored, address, incarnation);
        let inherited = stored_seat.is_some_and(|seat| ledger.state().seat.is(seat));
        let wakes = inherited.then_some(now + HOLD);
        let mut panel = Panel::default();
        if let Some(roster) = &ledger.state().roster {
            panel.follow(now, roster);
        }
        Fence {
            incarnation,
            ledger,
            holder: Holder::new(now, incarnation),
            holds: Holds::default(),
            panel,
            silent_until: wakes.unwrap_or(now),
            wakes,
            votes_from: now + HOLD,
            roster_since: now,
            seated_since: now,
            next_review: now + HOLD,
            proposal: None,
            round: 0,
            nominated_until: now,
            leaving_since: None,
            recovery: None,
            recovered: None,
            hints: VecDeque::new(),
            loopback: VecDeque::new(),
            outbox: VecDeque::new(),
            rng: Dice(fastrand::Rng::with_seed(seed)),
        }
    }

    /// Makes this node the only seat of a new cluster. Does nothing if it has a roster.
    pub fn found(&mut self, now: Time) {
        if self.roster().is_none() {
            self.advance(now);
            let seats = vec![self.seat()];
            self.install(now, Roster { number: RosterNumber::first(0), seats, floor: Epoch(0) });
            // There are no earlier leases to wait for.
            (self.silent_until, self.votes_from, self.next_review) = (now, now, now);
            self.settle(now);
        }
    }

    /// Takes a roster that another node of the cluster has stored, if it is newer.
    pub fn adopt(&mut self, now: Time, roster: Roster) {
        self.advance(now);
        self.install(now, roster);
        self.settle(now);
    }

    /// Sets the keys to lease. Others may serve the rest as soon as the next messages arrive, so
    /// no handler may be running for them, or start later.
    pub fn set_intent(&mut self, now: Time, intent: impl Into<Keys>) {
        self.advance(now);
        self.holder.set_intent(now, intent.into());
        self.settle(now);
    }

    /// Moves every key whose epoch is `spent` or lower to a new one, with no break in its lease.
    pub fn retire_epoch(&mut self, now: Time, spent: Epoch) {
        self.advance(now);
        self.holder.retire_epoch(now, spent);
        self.settle(now);
    }

    /// Has every key of the cluster move to an epoch above `floor`. The seats pass that on.
    pub fn lift_epochs(&mut self, now: Time, floor: Epoch) {
        if floor > self.holder.tenures().floor() {
            self.advance(now);
            self.lift(now, floor);
            self.settle(now);
        }
    }

    /// The highest epoch that this node may have recorded as a seat.
    pub fn high(&self) -> Epoch {
        self.ledger.high()
    }

    /// Starts handing over the node's seat, if it has one. The intent is left as it is.
    pub fn set_leaving(&mut self, now: Time) {
        if self.leaving_since.is_none() {
            self.advance(now);
            self.leaving_since = Some(now);
            self.holder.announce(now);
            self.settle(now);
        }
    }

    /// Whether a leaving node can exit without harm, or has waited as long as it should.
    /// [`Fence::poll_timeout`] comes often enough to ask again.
    pub fn may_exit(&self, now: Time) -> bool {
        let Some(since) = self.leaving_since else { return false };
        if now >= (since.max(self.roster_since) + LEAVE_STALL).min(since + LEAVE_MAX) {
            true
        } else if self.is_arbiter() {
            // The last node of a cluster keeps its seat, once it is sure that it is the last.
            now >= self.seated_since + HEARD_LATELY && !self.panel.anyone_stays(now, &self.holds)
        } else {
            let unheard = self.panel.0.is_empty()
                || self.holder.is_deaf() && now >= self.roster_since + LEASE;
            now >= self.nominated_until && (self.holder.is_acknowledged() || unheard)
        }
    }

    /// Takes a message from another node of the cluster.
    pub fn handle(&mut self, now: Time, from: Contact, message: LeaseMessage) {
        self.advance(now);
        // An earlier process at this address has nothing to say to this one.
        if message.sender.address != self.seat().address {
            self.dispatch(now, from, message);
        }
        self.settle(now);
    }

    /// Does what is due. Calling it early is harmless.
    pub fn handle_timeout(&mut self, now: Time) {
        self.advance(now);
        self.settle(now);
    }

    /// When [`Fence::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Time {
        let recovery = self.recovery.as_ref().map_or(Time::NEVER, Recovery::poll_timeout);
        let wakes = self.wakes.unwrap_or(Time::NEVER);
        self.holder.poll_timeout().min(self.next_review).min(recovery).min(wakes)
    }

    /// State to sync before anything more is published or sent.
    pub fn poll_store(&mut self) -> Option<FenceState> {
        self.ledger.poll_store()
    }

    /// The state to store, for when the rest of the file changes.
    pub fn state(&self) -> &FenceState {
        self.ledger.state()
    }

    /// The next message to send.
    pub fn poll_transmit(&mut self) -> Option<(Contact, LeaseMessage)> {
        self.outbox.pop_front()
    }

    /// A node that holds keys which this one wants. Each refusal names it anew.
    pub fn poll_holder_hint(&mut self) -> Option<Contact> {
        self.hints.pop_front()
    }

    /// What this node may serve, each range until its own time. The ranges do not overlap.
    pub fn served(&self) -> &[Served] {
        self.holder.tenures().served()
    }

    /// Rises whenever [`Fence::served`] changes, which includes each renewal.
    pub fn served_changes(&self) -> u64 {
        self.holder.tenures().changes()
    }

    /// The newest roster known.
    pub fn roster(&self) -> Option<&Roster> {
        self.ledger.state().roster.as_ref()
    }

    /// The number of that roster, or the default if there is none.
    pub fn roster_number(&self) -> RosterNumber {
        self.ledger.number()
    }

    /// Whether no majority of the seats has answered for a whole lease (N7).
    pub fn is_deaf(&self) -> bool {
        self.holder.is_deaf()
    }

    /// Whether a majority of the seats has answered a claim in about the last second.
    pub fn has_quorum(&self, now: Time) -> bool {
        self.holder.has_quorum(now)
    }

    /// Whether this node has a seat.
    pub fn is_arbiter(&self) -> bool {
        self.panel.position(self.seat()).is_some()
    }

    /// How many of the seats that answer now could fail without stopping leases.
    pub fn failures_tolerated(&self, now: Time) -> usize {
        self.panel.failures_tolerated(now)
    }

    /// Every queue and table with its bound.
    pub fn occupancy(&self) -> Vec<Occupancy> {
        let entry = |name, len, bound| Occupancy { name, len, bound };
        vec![
            entry("lease_holders", self.holds.len(), HOLDERS_MAX),
            entry("lease_claims", self.holder.flights(), FLIGHTS_MAX),
            entry("lease_tenures", self.holder.tenures().len(), TENURES_MAX),
            entry("lease_hints", self.hints.len(), HINTS_MAX),
            entry("lease_outbox", self.outbox.len(), OUTBOX_MAX),
        ]
    }

    fn seat(&self) -> Seat {
        self.ledger.state().seat
    }

    fn is_eligible(&self, now: Time) -> bool {
        now >= self.silent_until && self.leaving_since.is_none()
    }
}
