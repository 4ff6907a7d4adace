//! [`Fence`], which hands each input to the part whose job it is.

use std::{cmp::Ordering, collections::VecDeque, net::SocketAddr};

use super::{
    Arbiter, Dice, FenceMessage, FenceState, Grant, Identity, LeaseBody, LeaseMessage, Presence,
    RecoverError, Renewal, Roster, RosterNumber, Seat, Stance, Tempo, Ticket,
    council::Council,
    grantor::Grantor,
    holder::Holder,
    office::Office,
    plan,
    recovery::{Progress, Recovery},
    relay::Relay,
    roster::Tally,
};
use crate::{
    Contact, Epoch, Gain, Keys, Occupancy, Served, Session, Time, Timing,
    limits::{lease::*, ring::LEAVES_MAX},
};

/// What the seats have told a node about another, for its ring layer to look into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hint {
    /// The node there holds keys that this one wants. Each refusal names it anew.
    Rival(SocketAddr),
    /// That process has stopped renewing.
    Overdue(Session),
}

/// One node's part in the fence layer: always a holder of leases, and at times an arbiter.
///
/// It never waits for the disk: it holds back just those answers that need a write. Safety rests on
/// two duties of the caller. It reports a write as done only once that is synced, and it reads the
/// `now` for a message after that message has arrived.
#[derive(Clone, Debug, Hash)]
pub struct Fence {
    office: Office,
    holder: Holder,
    grantor: Grantor,
    relay: Relay,
    council: Council,
    recovery: Option<Recovery>,
    recovered: Option<Result<(), RecoverError>>,
    /// The end of its silence after a restart, until that has come.
    wakes: Option<Time>,
    seated_since: Time,
    leaving_since: Option<Time>,
    hints: VecDeque<Hint>,
    dice: Dice,
}

/// Inputs.
impl Fence {
    /// Starts from the last state stored. `now` must be read once no earlier process can run on
    /// that state.
    pub fn new(now: Time, me: Identity, stored: Option<FenceState>, seed: u64) -> Fence {
        let office = Office::new(now, me, stored);
        let grantor = Grantor::new(now, &office);
        Fence {
            holder: Holder::new(now, &office),
            relay: Relay::new(office.me.incarnation.session()),
            council: Council::new(now, &office, grantor.silent_until(), !seed),
            recovery: None,
            recovered: None,
            wakes: Some(grantor.silent_until()).filter(|&wakes| wakes > now),
            seated_since: now,
            leaving_since: None,
            hints: VecDeque::new(),
            dice: Dice::new(seed),
            office,
            grantor,
        }
    }

    /// Tells whoever takes this node's keys how many event loops have their state.
    pub fn with_shards(mut self, shards: u8) -> Fence {
        self.holder.set_shards(shards);
        self
    }

    /// Makes this node the only seat of a new cluster. Does nothing if it has a roster.
    pub fn found(&mut self, now: Time) {
        if self.roster().is_none() {
            self.input(now, |fence| {
                let timing = fence.office.me.seating.lease.unwrap_or(Timing::DEFAULT);
                let seats = vec![fence.office.arbiter()];
                fence.install(now, Roster::new(RosterNumber::first(0), seats, timing));
                fence.council.open_at_once(now);
            });
        }
    }

    /// Takes a roster that another node of the cluster has, if it is newer.
    pub fn adopt(&mut self, now: Time, roster: Roster) {
        self.input(now, |fence| fence.install(now, roster));
    }

    /// Sets the keys to lease. Others may serve the rest as soon as the next messages arrive, so
    /// no handler may be running for them, or start later.
    pub fn set_intent(&mut self, now: Time, intent: impl Into<Keys>) {
        self.input(now, |fence| fence.holder.set_intent(now, intent.into()));
    }

    /// Moves every key whose epoch is `spent` or lower to a new one, with no break in its lease.
    pub fn retire_epoch(&mut self, now: Time, spent: Epoch) {
        self.input(now, |fence| fence.holder.retire_epoch(now, spent));
    }

    /// Has every key of the cluster move to an epoch above `floor`. The seats pass that on.
    pub fn lift_epochs(&mut self, now: Time, floor: Epoch) {
        if floor > self.holder.tenures().floor() {
            self.input(now, |fence| fence.lift(now, floor));
        }
    }

    /// Starts handing over the node's seat, if it has one. The intent is left as it is.
    pub fn set_leaving(&mut self, now: Time) {
        self.input(now, |fence| _ = fence.leaving_since.get_or_insert(now));
    }

    /// Changes whether the node would have a seat. One that has a seat keeps it until it is replaced.
    pub fn set_willing(&mut self, now: Time, is_willing: bool) {
        if std::mem::replace(&mut self.office.me.seating.is_willing, is_willing) != is_willing {
            self.input(now, |fence| fence.holder.announce(now));
        }
    }

    /// Whether another node is known that would keep or take a seat.
    pub fn has_successor(&self, now: Time) -> bool {
        plan::anyone_stays(now, &self.office.panel, self.grantor.holds())
    }

    /// Tells some of `nodes` where this seat is now, and asks them for the others.
    pub fn introduce(&mut self, now: Time, nodes: impl IntoIterator<Item = Contact>) {
        let some = self.dice.0.choose_multiple(nodes, INTRODUCTIONS_MAX);
        self.input(now, |Fence { office, .. }| {
            for node in office.seats(now).into_iter().chain(some) {
                office.send(node, LeaseBody::Moved);
            }
        });
    }

    /// Makes this node the only seat of a new generation; [`Fence::poll_recovered`] tells the end.
    ///
    /// Every node that is still running must be among `members`, the seats or the recent
    /// claimants, and must be reachable. `generation` is the last one, in case no survivor knows it.
    pub fn recover(&mut self, now: Time, members: &[Contact], generation: Option<u16>) {
        self.input(now, |fence| {
            let claimants =
                fence.grantor.holds().claimants(now).map(|it| it.contact().address.into());
            let nodes = claimants.chain(members.iter().copied());
            fence.recovery =
                Some(Recovery::new(now, &fence.office, nodes, generation.unwrap_or(0)));
            fence.recovered = None;
            if !fence.office.me.seating.is_willing {
                fence.end_recovery(Err(RecoverError::Unwilling));
            }
        });
    }

    /// Takes a message from another node of the cluster.
    pub fn handle(&mut self, now: Time, from: Contact, message: FenceMessage) {
        self.input(now, |fence| match &message {
            // An earlier process at this address has nothing to say to this one.
            FenceMessage::Lease(it) if it.sender.address == fence.office.me.address => {}
            _ => fence.dispatch(now, from, message),
        });
    }

    /// Does what is due. Calling it early is harmless.
    pub fn handle_timeout(&mut self, now: Time) {
        self.input(now, |_| ());
    }

    /// The state to write now. No other write may be under way.
    pub fn begin_store(&mut self) -> FenceState {
        self.office.ledger.begin_store()
    }

    /// That write has been synced, or has failed.
    pub fn end_store(&mut self, now: Time, has_succeeded: bool) {
        self.input(now, |fence| {
            fence.office.ledger.end_store(has_succeeded);
            fence.council.tell_vote(now, &mut fence.office);
            if has_succeeded && fence.office.is_seated() {
                fence.holder.hurry(now);
            }
        });
    }
}

/// Outputs.
impl Fence {
    /// When [`Fence::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Time {
        let recovery = self.recovery.as_ref().map(Recovery::poll_timeout);
        let seat = [self.grantor.holds().poll_timeout(), self.relay.poll_timeout()];
        let parts = seat.into_iter().chain([self.council.poll_timeout()]);
        parts.chain(recovery).chain(self.wakes).fold(self.holder.poll_timeout(), Time::min)
    }

    /// Whether the state has changed since the last write began, and that has ended.
    pub fn needs_store(&self) -> bool {
        self.office.ledger.needs_store()
    }

    /// The next message to send.
    pub fn poll_transmit(&mut self) -> Option<(Contact, FenceMessage)> {
        self.office.poll_transmit()
    }

    /// How many messages have found the outbox full since the last call.
    pub fn take_overflow(&mut self) -> u64 {
        self.office.take_overflow()
    }

    /// The next hint.
    pub fn poll_hint(&mut self) -> Option<Hint> {
        self.hints.pop_front()
    }

    /// How the last recovery ended, once.
    pub fn poll_recovered(&mut self) -> Option<Result<(), RecoverError>> {
        self.recovered.take()
    }

    /// What this node may serve, each range until its own time. The ranges do not overlap. After a
    /// pause, one whose time has passed stays listed for a moment, since it may resume (N10).
    pub fn served(&self) -> &[Served] {
        self.holder.tenures().served()
    }

    /// Rises whenever [`Fence::served`] changes, which includes each renewal.
    pub fn served_changes(&self) -> u64 {
        self.holder.tenures().changes()
    }

    /// The latest starts of epochs, oldest first (L4).
    pub fn gains(&self) -> &[Gain] {
        self.holder.tenures().gains()
    }

    /// Differs whenever anything has changed that the rest of the node follows, but for leaving.
    pub fn news(&self, now: Time) -> impl PartialEq + use<> {
        let waiting = (self.hints.len(), self.recovered.is_some());
        (self.served_changes(), self.roster_number(), self.has_quorum(now), self.is_deaf(), waiting)
    }

    /// Whether a leaving node can exit without harm, or has waited as long as it should.
    /// [`Fence::poll_timeout`] comes often enough to ask again.
    pub fn may_exit(&self, now: Time) -> bool {
        let Some(since) = self.leaving_since else { return false };
        let (Office { ledger, panel, .. }, timing) = (&self.office, self.timing());
        let progress = since.max(self.council.last_progress());
        if now >= (progress + timing.hold() + LEAVE_STALL).min(since + LEAVE_MAX) {
            true
        } else if self.roster().is_some() && ledger.stored().is_none() && !ledger.is_failing() {
            // Its roster may be the only pointer to the last seats.
            false
        } else if self.is_arbiter() || self.is_needed_elsewhere(now) {
            // The last nodes of a cluster keep their seats, once they are sure that they are the last.
            now >= self.seated_since.max(self.grantor.silent_until()) + timing.lately()
                && !plan::anyone_stays(now, panel, self.grantor.holds())
        } else {
            let is_unheard = panel.places().is_empty()
                || self.is_deaf() && now >= self.council.last_progress() + timing.lease();
            !self.council.is_nominated(now) && (self.holder.is_acknowledged() || is_unheard)
        }
    }

    /// The state as it is in memory.
    pub fn state(&self) -> &FenceState {
        self.office.ledger.state()
    }

    /// The highest epoch that this node may have recorded as a seat.
    pub fn high(&self) -> Epoch {
        self.office.ledger.high()
    }

    /// The newest roster known.
    pub fn roster(&self) -> Option<&Roster> {
        self.office.roster()
    }

    /// The number of that roster, or the default if there is none.
    pub fn roster_number(&self) -> RosterNumber {
        self.office.number()
    }

    /// The lease of that roster, or the default if there is none.
    pub fn timing(&self) -> Timing {
        self.office.timing()
    }

    /// Whether no quorum has answered for a whole lease (N7).
    pub fn is_deaf(&self) -> bool {
        self.holder.is_deaf()
    }

    /// Whether a quorum has answered lately.
    pub fn has_quorum(&self, now: Time) -> bool {
        self.holder.has_quorum(now)
    }

    /// Whether this node has a seat at its present address.
    pub fn is_arbiter(&self) -> bool {
        self.office.places().at_home != 0
    }

    /// Whether it has one at another address, and needs [`Fence::introduce`] to find a quorum.
    pub fn is_astray(&self, now: Time) -> bool {
        self.office.is_seated() && !self.has_quorum(now) && {
            let places = self.office.places();
            places.present != places.at_home
        }
    }

    /// The arbiters that have not answered lately from their addresses.
    pub fn missing(&self, now: Time) -> Vec<Arbiter> {
        let (answering, mut missing) = (self.office.panel.answering(now), Vec::new());
        for (place, arbiter) in self.roster().into_iter().flat_map(Roster::places).enumerate() {
            if answering >> place & 1 == 0 && !missing.contains(arbiter) {
                missing.push(arbiter.clone());
            }
        }
        missing
    }

    /// How many of the seats that answer now could fail without stopping leases.
    pub fn failures_tolerated(&self, now: Time) -> usize {
        self.office.quorum().spare(self.office.panel.answering(now))
    }

    /// Every queue and table with its bound.
    pub fn occupancy(&self) -> Vec<Occupancy> {
        let entry = |name, len, bound| Occupancy { name, len, bound };
        vec![
            entry("lease_holders", self.grantor.holds().len(), HOLDERS_MAX),
            entry("lease_records", self.grantor.records(), RECORDS_MAX + 2 * TERMS_MAX),
            entry("lease_claims", self.holder.flights(), FLIGHTS_MAX),
            entry("lease_tenures", self.holder.tenures().len(), TENURES_MAX),
            entry("lease_batches", self.relay.len(), BATCHES_MAX),
            entry("lease_hints", self.hints.len(), LEAVES_MAX),
            entry("lease_outbox", self.office.unsent(), OUTBOX_MAX),
        ]
    }
}

/// The wiring.
impl Fence {
    /// Ends what has run out by `now`, takes the input, and does all that follows from it.
    fn input(&mut self, now: Time, input: impl FnOnce(&mut Fence)) {
        self.holder.advance(now, &mut self.dice.0);
        if self.wakes.take_if(|wakes| now >= *wakes).is_some() {
            self.holder.hurry(now);
        }
        input(self);
        loop {
            while let Some(message) = self.office.poll_loopback() {
                self.dispatch(now, self.office.contact(), message);
            }
            self.holder.set_stance(now, self.stance(now));
            if self.holder.poll_request(now, &mut self.office) {
                continue;
            } else if now < self.poll_timeout() {
                return;
            }
            self.holder.advance(now, &mut self.dice.0);
            self.advance_recovery(now);
            let tempo = self.tempo(now);
            self.relay.advance(now, &mut self.office, tempo);
            self.grantor.advance(now, &mut self.office);
            self.council.advance(
                now,
                &mut self.office,
                self.grantor.holds(),
                self.holder.is_deaf(),
            );
        }
    }

    /// Whether it has a seat at another address, and either the seats at theirs make no quorum or
    /// the next roster may have this one.
    fn is_needed_elsewhere(&self, now: Time) -> bool {
        let Office { panel, ledger, .. } = &self.office;
        let mut next = ledger.state().accepted.iter().flat_map(|(_, next)| next.places());
        self.office.is_seated()
            && (!self.office.quorum().is_met([Tally::at_home(panel.answering(now))])
                || next.any(|arbiter| arbiter.seat == self.office.seat()))
    }

    fn stance(&self, now: Time) -> Stance {
        let is_able = self.grantor.may_grant(now, &self.office) && !self.office.ledger.is_failing();
        match self.leaving_since {
            Some(_) => Stance::Leaving,
            None if is_able && !self.is_deaf() => Stance::Eligible,
            None => Stance::Unready,
        }
    }

    fn tempo(&self, now: Time) -> Tempo {
        self.holder.beat().tempo(now, self.grantor.holds().len())
    }

    fn dispatch(&mut self, now: Time, from: Contact, message: FenceMessage) {
        match message {
            FenceMessage::Lease(message) => self.dispatch_lease(now, from, message),
            FenceMessage::Renewal(theirs, renewal) => {
                let Some(session) = from.session else { return };
                let from = self.grantor.holds().contact(session).unwrap_or(from);
                if self.compare_rosters(from, theirs, true) {
                    self.dispatch_renewal(now, (from, session), renewal);
                }
            }
        }
    }

    /// Has whichever is ahead send its roster. Returns whether both have the same (A3).
    fn compare_rosters(&mut self, with: Contact, theirs: RosterNumber, may_ask: bool) -> bool {
        let order = theirs.cmp(&self.roster_number());
        match (order, self.roster()) {
            (Ordering::Less, Some(ours)) => self.office.send(with, LeaseBody::Roster(ours.clone())),
            (Ordering::Greater, _) if may_ask => self.office.send(with, LeaseBody::Behind),
            _ => {}
        }
        order.is_eq()
    }

    fn dispatch_renewal(&mut self, now: Time, (from, holder): (Contact, Session), it: Renewal) {
        let office = &mut self.office;
        match it {
            Renewal::Ask { claim, seq } if office.is_seated() => {
                let expected = self.grantor.holds().punctual();
                self.relay.ask(now, office, (from, Ticket { holder, claim, seq }), expected);
            }
            Renewal::Batch { id, tickets } => {
                self.grantor.answer_batch(now, office, from, (id, &tickets));
            }
            Renewal::Vouch { id, places, refused } => {
                office.panel.note_session(now, places, holder);
                self.relay.vouch(now, office, id, places, &refused);
            }
            Renewal::Answer(renewed) if Some(renewed.holder) == office.contact().session => {
                office.panel.note_answer(now, renewed.granted | renewed.refused);
                self.holder.handle_renewed(now, office, renewed);
            }
            Renewal::Ask { .. } | Renewal::Answer(_) => {}
        }
    }

    fn dispatch_lease(&mut self, now: Time, from: Contact, message: LeaseMessage) {
        let LeaseMessage { sender, roster: theirs, body } = message;
        let from = Contact { address: sender.address, ..from };
        if let LeaseBody::Roster(roster) = &body {
            self.install(now, roster.clone());
        }
        self.office.panel.note_sender(now, sender, from.session);
        // Two nodes must not trade these two for ever.
        let may_ask = !matches!(body, LeaseBody::Roster(_) | LeaseBody::Behind);
        let is_same = self.compare_rosters(from, theirs, may_ask);
        let (is_seated, is_eligible) =
            (self.office.is_seated(), self.stance(now) == Stance::Eligible);
        let Fence { office, council, .. } = self;
        match body {
            LeaseBody::RollCall => {
                let presence = Presence {
                    is_recovering: self.recovery.is_some(),
                    has_stored: office.ledger.stored().is_some(),
                    longest: office.roster().map_or(Timing::DEFAULT, Roster::longest),
                };
                office.send(from, LeaseBody::Present(presence));
            }
            LeaseBody::Present(presence) => {
                if let Some(recovery) = &mut self.recovery
                    && let Err(error) = recovery.handle_present(now, from.address, theirs, presence)
                {
                    self.end_recovery(Err(error));
                }
            }
            LeaseBody::Moved => {
                office.send(from, LeaseBody::Whereabouts(office.panel.whereabouts(now)));
            }
            LeaseBody::Whereabouts(seats) => {
                seats.into_iter().for_each(|seat| office.panel.note_sender(now, seat, None));
            }
            LeaseBody::Overdue(holder) => self.hint(Hint::Overdue(holder)),
            _ if !is_same => {}
            LeaseBody::Lift(floor) => self.lift(now, floor),
            LeaseBody::Claim(claim) if is_seated => {
                self.lift(now, claim.floor);
                let terms = (self.holder.tenures().floor(), self.tempo(now));
                self.grantor.answer_claim(now, &mut self.office, (from, sender), claim, terms);
            }
            LeaseBody::Grant(grant) => self.handle_grant(now, sender, grant),
            LeaseBody::Prepare(ballot) if is_seated => {
                council.vote(now, office, (from, ballot), None)
            }
            LeaseBody::Prepare(ballot) if is_eligible && office.me.seating.is_willing => {
                council.accept_nomination(now, office, from, ballot);
            }
            LeaseBody::Accept(ballot, next) if is_seated => {
                council.vote(now, office, (from, ballot), Some(next));
            }
            LeaseBody::Promise(promise) => council.handle_promise(now, office, sender, promise),
            LeaseBody::Accepted(ballot) => {
                if let Some(decided) = council.handle_accepted(office, sender, ballot) {
                    let told = office.seats(now);
                    self.proclaim(now, decided, told);
                }
            }
            LeaseBody::Storing(ballot) => council.handle_storing(now, ballot),
            LeaseBody::Outbid(ballot) => council.handle_outbid(now, ballot),
            LeaseBody::Claim(_) | LeaseBody::Prepare(_) | LeaseBody::Accept(..) => {}
            LeaseBody::Roster(_) | LeaseBody::Behind => {}
        }
    }

    fn handle_grant(&mut self, now: Time, sender: Seat, grant: Grant) {
        let (places, me) = (self.office.tally(sender), self.office.contact());
        let is_ours = Some(grant.ticket.holder) == me.session;
        if is_ours && !places.is_empty() && self.roster_number().admits(grant.high) {
            self.office.panel.note_answer(now, places.at_home);
            for &address in grant.rivals.iter().filter(|&&rival| rival != me.address) {
                self.hint(Hint::Rival(address));
            }
            if self.holder.handle_grant(now, &self.office, places, grant)
                && !self.office.is_seated()
            {
                self.grantor.start_afresh();
            }
        }
    }

    fn hint(&mut self, hint: Hint) {
        if self.hints.len() < LEAVES_MAX && !self.hints.contains(&hint) {
            self.hints.push_back(hint);
        }
    }

    /// Takes a floor for all epochs.
    fn lift(&mut self, now: Time, floor: Epoch) {
        let is_possible = self.roster_number().admits(Epoch(floor.0.saturating_add(1)));
        if is_possible && self.holder.lift(now, floor) {
            self.grantor.spread_floor(now, &mut self.office, floor);
        }
    }

    /// Moves to `roster` if it is newer.
    fn install(&mut self, now: Time, roster: Roster) {
        if roster.number <= self.roster_number() || !roster.is_well_formed() {
            return;
        }
        if !self.office.is_seated() {
            self.seated_since = now;
        }
        self.holder.change_roster(now, roster.timing, self.roster().is_none());
        self.relay.change_roster();
        self.council.change_roster(now, &roster, self.grantor.silent_until());
        self.office.panel.follow(now, &roster);
        self.office.ledger.adopt(roster);
    }

    /// Adopts a roster that this node brought about, and tells its seats and the `others`.
    fn proclaim(&mut self, now: Time, roster: Roster, others: Vec<Contact>) {
        self.install(now, roster.clone());
        let mut told = self.office.seats(now);
        told.retain(|seat| others.iter().all(|other| other.address != seat.address));
        for to in others.into_iter().chain(told) {
            self.office.send(to, LeaseBody::Roster(roster.clone()));
        }
    }

    fn advance_recovery(&mut self, now: Time) {
        match self.recovery.as_mut().map(|recovery| recovery.advance(now, &mut self.office)) {
            None | Some(Ok(Progress::Waiting)) => {}
            Some(Ok(Progress::Close(roster))) => self.install(now, roster),
            Some(Ok(Progress::Done(roster, present))) => {
                self.proclaim(now, roster, present);
                self.end_recovery(Ok(()));
            }
            Some(Err(error)) => self.end_recovery(Err(error)),
        }
    }

    fn end_recovery(&mut self, outcome: Result<(), RecoverError>) {
        (self.recovery, self.recovered) = (None, Some(outcome));
    }
}
