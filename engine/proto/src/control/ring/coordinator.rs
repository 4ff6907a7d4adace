//! [`Ring`], which hands each input to the part whose job it is.

use std::net::SocketAddr;

use super::{
    join::{JoinRound, JoinStep, Joiner},
    leave::{Leaver, Withdrawal},
    neighbours::LeafNews,
    *,
};
use crate::{
    ClusterId, Consistency, Contact, DropReason, Id, Member, Occupancy, Peer, Range, Route,
    Session, Time, Unready, limits::ring::*, snapshot::Relay,
};

/// Lends the desk. A method could not, since it would borrow the parts too.
macro_rules! desk {
    ($ring:ident, $now:ident) => {
        &mut Desk {
            now: $now,
            me: &$ring.me,
            intent: $ring.bounds.intent(),
            leaves: &mut $ring.leaves,
            post: &mut $ring.post,
            rng: &mut $ring.rng,
        }
    };
}

/// One node's part of the ring. It is a member while it has an intent, and else joins or leaves.
#[derive(Debug)]
pub struct Ring {
    me: Profile,
    leaves: LeafSet,
    post: Post,
    rng: fastrand::Rng,
    joiner: Joiner,
    leaver: Option<Leaver>,
    bounds: Boundaries,
    neighbours: Neighbours,
    leads: Leads,
    withdrawal: Withdrawal,
    ids: IdChooser,
    wake: Time,
}

impl Ring {
    /// A node that starts to look for its ring.
    pub fn new(now: Time, config: RingConfig) -> Ring {
        let mut joiner = Joiner::default();
        joiner.restart(now, config.has_id);
        Ring {
            rng: fastrand::Rng::with_seed(config.seed),
            me: Profile::new(config),
            leaves: LeafSet::default(),
            post: Post::default(),
            joiner,
            leaver: None,
            bounds: Boundaries::default(),
            neighbours: Neighbours::new(now),
            leads: Leads::default(),
            withdrawal: Withdrawal::default(),
            ids: IdChooser::default(),
            wake: now,
        }
    }

    /// Takes a message.
    pub fn handle(
        &mut self,
        now: Time,
        message: RingMessage,
        tables: &dyn Directory,
    ) -> Result<(), DropReason> {
        if message.from.session == self.me.peer.session {
            return Ok(());
        }
        self.leads.check_cluster(desk!(self, now), &message)?;
        if let RingPath::Toward(target) = message.path {
            desk!(self, now).pass(target, RingPath::Through(self.me.peer), message);
            return Ok(());
        }
        self.forgive_stall(now);
        match (&mut self.leaver, self.bounds.intent()) {
            (Some(leaver), _) => leaver.handle(desk!(self, now), &message),
            (None, Some(_)) => self.handle_as_member(now, &message, tables),
            (None, None) => self.handle_as_joiner(now, &message),
        }
        self.advance(now);
        Ok(())
    }

    fn handle_as_joiner(&mut self, now: Time, message: &RingMessage) {
        match self.joiner.handle(desk!(self, now), message) {
            Some(JoinStep::Chosen(id)) => {
                self.me.peer.id = id;
                self.joiner.locate(desk!(self, now), message.from);
            }
            Some(JoinStep::Found(charter)) => {
                self.me.charter.get_or_insert_with(|| charter.clone());
                self.joiner.approach(desk!(self, now), message.from);
            }
            Some(JoinStep::Given(giver, transfer)) => {
                self.enter(now, transfer.range, Some(giver.peer));
                let desk = desk!(self, now);
                self.neighbours.insert(desk, giver, now);
                self.neighbours.insert_hearsay(desk, &transfer.leaves, message.from);
                self.bounds.pair(desk);
                self.neighbours.hear(desk, message);
                transfers::take_first(desk, &mut self.bounds, message, transfer);
            }
            None => {}
        }
    }

    fn handle_as_member(&mut self, now: Time, message: &RingMessage, tables: &dyn Directory) {
        let (desk, from) = (desk!(self, now), message.from);
        let (bounds, neighbours) = (&mut self.bounds, &mut self.neighbours);
        if message.range.is_some() {
            if from.id == desk.id() {
                return merge::meet_twin(desk, message);
            } else if neighbours.departed.intercept(desk, message) {
                return;
            }
            self.leads.follow(desk, message);
        }
        let is_newest = neighbours.hear(desk, message);
        bounds.pair(desk);
        match &message.body {
            RingBody::Probe => desk.answer(message, RingBody::ProbeAck { seq: message.seq }),
            RingBody::Locate(_) => locate::handle(desk, &mut self.ids, tables, message),
            RingBody::View { key, leaves, .. } => merge::meet_ring(desk, from, *key, leaves),
            RingBody::TokenRequest { .. } => transfers::admit(desk, &mut bounds.handover, message),
            RingBody::TokenTransfer(given) if is_newest => {
                transfers::take(desk, bounds, message, given)
            }
            &RingBody::TokenAck { number } if bounds.handover.awaits(from.session, number) => {
                desk.post.settle(from.session, Topic::Transfer);
            }
            RingBody::Establish { monitor, .. } | RingBody::EstablishGrant(monitor) => {
                neighbours.overhear(desk, monitor.leaves.as_deref().unwrap_or(&[]), Some(from));
                monitor::handle(desk, bounds, message, is_newest);
            }
            RingBody::Introduce { .. } => transfers::welcome(desk, &mut bounds.handover, message),
            RingBody::IntroduceAck => desk.post.settle(from.session, Topic::Introduce),
            &RingBody::Terminate { between } => {
                neighbours.overhear(desk, &[between], Some(from));
                desk.answer(message, RingBody::TerminateAck);
            }
            RingBody::TerminateAck => desk.post.settle(from.session, Topic::Terminate),
            RingBody::Leave(_) => neighbours.handle_leave(desk, bounds, message),
            RingBody::LeaveAck { who, missed } => {
                desk.post.settle(from.session, Topic::Leave(*who));
                neighbours.insert_hearsay(desk, missed, from);
            }
            RingBody::Nak { .. } => neighbours.handle_nak(desk, bounds, message),
            RingBody::TokenTransfer(_) | RingBody::TokenAck { .. } => {}
            RingBody::ProbeAck { .. }
            | RingBody::Chosen { .. }
            | RingBody::Seek { .. }
            | RingBody::WrongCluster => {}
        }
    }

    /// Does what is due. Calling it early is harmless.
    pub fn handle_timeout(&mut self, now: Time) {
        if now >= self.wake {
            self.advance(now);
        }
    }

    /// No handler runs outside [`Ring::admitted`], and no lease is claimed there.
    pub fn handle_drained(&mut self, now: Time) {
        let desk = desk!(self, now);
        match self.bounds.handover.drained(desk.post.seq()) {
            Some(all) if all.keep.is_none() => {
                self.bounds.reset(desk, None);
                let leaver = self.leaver.insert(Leaver::new(desk, all.give));
                leaver.heirs.suggest(self.neighbours.spares.peers().rev());
                self.me.wish = Some(all.give);
            }
            Some(part) => transfers::send(desk, &mut self.bounds, &mut self.neighbours, part),
            None => {}
        }
        self.advance(now);
    }

    /// Requests that went unanswered while this node was itself paused prove nothing.
    fn forgive_stall(&mut self, now: Time) {
        if now - self.wake >= self.leaves.pace().stall {
            self.leaves.pulses().for_each(Pulse::forgive);
        }
    }

    /// Draws the consequences of the last input, and does what is due.
    fn advance(&mut self, now: Time) {
        self.forgive_stall(now);
        self.leaves.set_pace(now, self.me.standing, self.changes());
        let desk = desk!(self, now);
        desk.resend_requests();
        let due = if let Some(leaver) = &mut self.leaver {
            let due = leaver.advance(desk, &mut self.bounds.handover);
            if leaver.is_done() && !self.me.quitting { self.start_joining(now) } else { due }
        } else if desk.intent.is_some() {
            self.advance_member(now)
        } else {
            match self.joiner.advance(desk, &self.leads) {
                JoinRound::Next(due) => due,
                JoinRound::StartRing => self.start_ring(now),
                JoinRound::Quit => {
                    let until = (!self.joiner.guides().is_empty()).then_some(now + ROUTER_LINGER);
                    self.leaver = Some(Leaver::keyless(until));
                    until.unwrap_or(Time::NEVER)
                }
            }
        };
        self.wake = due.min(self.post.due());
    }

    fn advance_member(&mut self, now: Time) -> Time {
        let (desk, bounds) = (desk!(self, now), &mut self.bounds);
        bounds.pair(desk);
        while let Some(peer) = monitor::poll_crashed(desk, bounds) {
            self.neighbours.declare_crashed(desk, bounds, peer);
        }
        bounds.pair(desk);
        for news in self.neighbours.drain_news() {
            match news {
                LeafNews::Came(peer) => _ = self.leads.find(peer.address),
                LeafNews::Crashed(peer) => self.leads.lose(now, peer.address),
            }
        }
        transfers::finish(desk, &mut bounds.handover);
        self.neighbours.spares.probe(desk);
        self.ids.expire(now);
        let due = self.leads.probe(desk).min(self.neighbours.spares.due());
        let stay = self.withdrawal.check(desk, self.neighbours.last_granted());
        self.me.destination.take_if(|_| self.leaves.is_empty());
        match stay {
            Ok(_) => self.follow_absence(),
            Err(reason) => self.withdraw(reason),
        }
        self.leaves.set_pace(now, self.me.standing, self.changes());
        due.min(monitor::due(&self.leaves)).min(stay.unwrap_or(Time::NEVER))
    }

    /// Drains the whole range for as long as the node has reason to go.
    fn follow_absence(&mut self) {
        self.bounds.handover.set_leaving(self.intent().filter(|_| self.absence().is_some()));
    }

    /// Forgets the ring, keeping only addresses by which to find it again. More is due at once.
    fn start_joining(&mut self, now: Time) -> Time {
        self.known_addresses().into_iter().for_each(|address| self.add_contact(address));
        if let Some(keys) = self.me.destination {
            (self.me.peer.id, self.me.wish) = (self.id_within(keys), Some(keys));
        }
        self.leaves.reset(self.me.peer.id);
        (self.leaver, self.neighbours) = Default::default();
        self.bounds.handover.release();
        self.post.cancel(|_| true);
        self.joiner.restart(now, self.me.has_id);
        now
    }

    /// Takes the whole ring, in a new cluster if the node has none. More is due at once.
    fn start_ring(&mut self, now: Time) -> Time {
        if let (None, Some(consistency)) = (&self.me.charter, self.me.init) {
            let (founder, founder_address) = (self.me.name.clone(), self.me.peer.address);
            let id = ClusterId(self.rng.u64(..));
            self.me.charter = Some(Charter { id, consistency, founder, founder_address });
            self.me.peer.id = Id::random(&mut self.rng);
            self.post.emit(RingEvent::Founded(id));
        }
        // They may be up and only out of reach.
        self.joiner.contacts().iter().for_each(|&address| self.leads.lose(now, address));
        self.enter(now, Range::WHOLE, None);
        now
    }

    fn enter(&mut self, now: Time, range: Range, via: Option<Peer>) {
        self.bounds.reset(desk!(self, now), Some(range));
        // A node that only keeps the ring for others must not keep its gap from them.
        self.me.has_id |= self.me.inability.is_none();
        (self.joiner, self.withdrawal, self.me.withdrawal) = Default::default();
        (self.me.destination, self.me.cut) = (None, None);
        self.neighbours = Neighbours::new(now);
        self.leaves.reset(self.me.peer.id);
        self.leads.restart_seeds(now);
        self.post.emit(RingEvent::Entered { via });
    }

    /// Starts to give the adjacent node on `side` the keys beyond `point`. Returns whether it can.
    pub(crate) fn shift(&mut self, now: Time, side: Side, point: Id) -> bool {
        let (desk, handover) = (desk!(self, now), &mut self.bounds.handover);
        !transfers::is_busy(desk, handover) && transfers::begin_shift(desk, handover, side, point)
    }

    /// Takes an ID among `keys`, which are its own, and moves no key. Returns whether it can.
    pub fn slide(&mut self, now: Time, keys: Range) -> bool {
        let id = self.id_within(keys);
        let is_own = self.intent().is_some_and(|intent| intent.covers(keys)) && keys.contains(id);
        let is_taken = |leaf: &Leaf| keys.contains(leaf.peer().id);
        if !is_own || self.is_busy() || self.leaves.iter().any(is_taken) {
            return false;
        }
        self.me.peer.id = id;
        self.leaves.slide(id);
        self.leaves.pulses().for_each(|pulse| pulse.ask_afresh(now));
        self.post.emit(RingEvent::Slid);
        self.advance(now);
        true
    }

    /// Leaves its keys to the adjacent nodes, which meet at `cut`, and joins again for `keys`.
    pub fn relocate(&mut self, now: Time, cut: Id, keys: Range) {
        (self.me.cut, self.me.destination) = (Some(cut), Some(keys));
        self.post.note_change();
        self.advance(now);
    }

    /// Where the heirs are to meet if this node leaves now, unless it is relocating.
    pub fn set_cut(&mut self, cut: Option<Id>) {
        if !self.is_relocating() {
            self.me.cut = cut;
        }
    }

    fn id_within(&mut self, keys: Range) -> Id {
        id_with_prefix(keys.start.midpoint(keys.end).prefix(), &mut self.rng)
    }

    /// Calls for an absent founder, and returns when to do so again.
    pub fn seek_founder(&mut self, now: Time, tables: &dyn Directory) -> Time {
        let is_guided = !self.guides().is_empty();
        let found = founding::seek_founder(desk!(self, now), is_guided, tables);
        if let Some((address, charter)) = found.zip(self.me.charter.as_mut()) {
            charter.founder_address = address;
        }
        now + SEEK_INTERVAL
    }

    /// Updates how the node stands with the arbiters.
    pub fn set_standing(&mut self, now: Time, standing: Standing) {
        if std::mem::replace(&mut self.me.standing, standing) != standing {
            self.advance(now);
        }
    }

    /// A node that must own no keys stays outside the ring, unless the ring would end without it.
    pub fn set_inability(&mut self, now: Time, inability: Option<Unready>) {
        if std::mem::replace(&mut self.me.inability, inability).is_some() != inability.is_some() {
            self.me.has_id |= self.intent().is_some() && inability.is_none();
            self.post.note_change();
            self.leaves.pulses().for_each(|pulse| pulse.ask_afresh(now));
            self.joiner.guides().to_vec().iter().for_each(|guide| self.add_contact(guide.address));
            self.joiner.start_afresh(now);
            self.advance(now);
        }
    }

    /// The addresses that the `--join` names resolve to now.
    pub fn set_seeds(&mut self, now: Time, addresses: &[SocketAddr]) {
        let desk = desk!(self, now);
        self.leads.set_seeds(desk, addresses);
        self.joiner.hurry(now);
        self.advance(now);
    }

    /// The members that the tables name. A router that has some has no need to look for the ring.
    pub fn set_guides(&mut self, now: Time, guides: Vec<Peer>) {
        if self.guides() != guides {
            self.joiner.set_guides(now, &self.me, guides);
            self.advance(now);
        }
    }

    /// An address at which a member of this cluster has run.
    pub fn add_contact(&mut self, address: SocketAddr) {
        if self.intent().is_none() {
            self.joiner.add_contact(&self.me, address);
        }
    }

    /// The kind of cluster to found if the node has none and, listening from now, finds none.
    pub fn set_init(&mut self, now: Time, init: Option<Consistency>) {
        if std::mem::replace(&mut self.me.init, init) != init {
            self.joiner.election.listen_from(now);
        }
    }

    /// Forgets past calls: the cluster that made them may be gone.
    pub fn listen_afresh(&mut self, now: Time) {
        if self.me.charter.is_none() {
            self.joiner.election.set_called(false);
            self.joiner.election.listen_from(now);
        }
    }

    /// A node that is outside the ring becomes one that has never had a cluster, and looks for that
    /// of `caller`.
    pub fn forget_cluster(&mut self, now: Time, caller: SocketAddr) {
        debug_assert!(self.intent().is_none());
        let me = &mut self.me;
        (me.charter, me.init, me.wish, me.has_id, me.standing) = Default::default();
        self.start_joining(now);
        self.add_contact(caller);
        self.advance(now);
    }

    /// Takes note of a node that `informant`, or else the routing table, says is alive.
    pub fn overhear(&mut self, now: Time, peer: Peer, informant: Option<Peer>) {
        let desk = desk!(self, now);
        if desk.intent.is_some() {
            self.neighbours.overhear(desk, &[peer], informant);
            self.wake = self.wake.min(self.neighbours.spares.due());
        } else if self.leaver.as_ref().is_some_and(|leaver| leaver.heirs.leave_room_for(peer)) {
            desk.send(peer, RingBody::Probe);
        }
    }

    /// An arbiter says that the node at `address` holds keys that this one wants.
    pub fn note_other_holder(&mut self, now: Time, address: SocketAddr) {
        self.withdrawal.note_other_holder(now);
        // A leaver's release may simply not have reached that arbiter yet.
        let has_left = self.neighbours.departed.has_left(now, address);
        let is_known = has_left || self.leaves.has_address(address) || address == self.me().address;
        if self.intent().is_some() && !is_known {
            self.leads.suspect(now, address);
            self.advance(now);
        }
    }

    /// An arbiter says that the process `holder` has stopped renewing.
    pub fn note_overdue(&mut self, now: Time, holder: Session) {
        let peer = self.leaves.get(holder).map(Leaf::peer).filter(|_| self.intent().is_some());
        let pace = *self.leaves.pace();
        if let Some(pulse) = peer.and_then(|peer| self.leaves.pulse(peer)) {
            pulse.suspect(now, pace);
            self.advance(now);
        }
    }

    /// Messages cross the links to the leaves, so a cut one must be found soon, even at rest.
    pub fn note_forwarding(&mut self, now: Time) {
        self.leaves.pulses().for_each(|pulse| pulse.hurry(now + PROBE_INTERVAL));
        self.wake = self.wake.min(now + PROBE_INTERVAL);
    }

    /// Hands the range over for good; [`Ring::has_left`] says when that is done.
    pub fn leave(&mut self, now: Time) {
        self.me.quitting = true;
        self.post.note_change();
        self.advance(now);
    }

    /// Gives the range up, and then looks for a ring again.
    pub fn withdraw(&mut self, reason: Unready) {
        if self.me.withdrawal.replace(reason).is_none() {
            self.post.note_change();
        }
        self.follow_absence();
    }

    /// Names members from all over the ring, in case the neighbours are leaving too.
    pub fn suggest_heirs(&mut self, members: &[Member]) {
        let others = members.iter().map(|member| member.peer).filter(|&peer| peer != self.me.peer);
        let mut sample = self.rng.choose_multiple(others, HEIR_CANDIDATES_MAX / 2);
        self.rng.shuffle(&mut sample);
        if let Some(leaver) = &mut self.leaver {
            leaver.heirs.suggest(sample);
        }
    }

    /// When [`Ring::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Time {
        self.wake
    }

    /// The next message to send.
    pub fn poll_transmit(&mut self) -> Option<(Contact, RingMessage)> {
        self.post.poll_transmit()
    }

    /// The next event.
    pub fn poll_event(&mut self) -> Option<RingEvent> {
        self.post.poll_event()
    }

    /// This node.
    pub fn me(&self) -> Peer {
        self.me.peer
    }

    /// Whether the node has joined under its ID, which it then keeps across a restart.
    pub fn has_id(&self) -> bool {
        self.me.has_id
    }

    /// The cluster, once known.
    pub fn charter(&self) -> Option<&Charter> {
        self.me.charter.as_ref()
    }

    /// The keys that this node intends to own, while it is in the ring.
    pub fn intent(&self) -> Option<Range> {
        self.bounds.intent()
    }

    /// The range to ask for after a restart.
    pub fn wish(&self) -> Option<Range> {
        self.intent().or(self.me.wish)
    }

    /// This node, while it is in the ring.
    pub fn member(&self) -> Option<Member> {
        self.intent().map(|range| self.me.with_range(range))
    }

    /// The leaf set, clockwise from this node.
    pub fn leaves(&self) -> Vec<Member> {
        self.leaves.members()
    }

    /// The nearest node on `side`, while this one is in the ring.
    pub(crate) fn adjacent(&self, side: Side) -> Option<Peer> {
        self.intent().and(self.leaves.adjacent(side)).map(Leaf::peer)
    }

    /// Whether the node can start no hand-over now.
    pub fn is_busy(&self) -> bool {
        self.bounds.handover.taker().is_some() || self.absence().is_some()
    }

    /// Whether it is on its way to another place.
    pub fn is_relocating(&self) -> bool {
        self.me.destination.is_some()
    }

    /// What [`Ring::set_guides`] last said, while this node is outside the ring.
    pub fn guides(&self) -> &[Peer] {
        self.joiner.guides()
    }

    /// Where this node would look for the ring after a restart.
    pub fn known_addresses(&self) -> Vec<SocketAddr> {
        let near = self.leaves.iter().map(Leaf::peer).chain(self.neighbours.spares.peers());
        let others = self.leads.lost().chain(self.joiner.contacts().iter().copied());
        near.map(|peer| peer.address).chain(others).take(CONTACTS_MAX).collect()
    }

    /// The addresses that the `--join` names resolve to.
    pub fn seeds(&self) -> impl Iterator<Item = SocketAddr> {
        self.leads.seeds()
    }

    /// Whether a node of some cluster has answered or called this one, which is not in it yet.
    pub fn is_called(&self) -> bool {
        self.leaver.is_none() && self.joiner.election.is_called()
    }

    /// Whether no member has answered lately, so that the node's verdicts are worth little.
    pub fn is_isolated(&self, now: Time) -> bool {
        // Outside the ring there are no heartbeats to miss.
        self.intent().is_some() && self.neighbours.is_isolated(now, &self.leaves)
    }

    /// Why the node is out of the ring or on its way out, if it is.
    pub fn absence(&self) -> Option<Unready> {
        self.me.absence(self.intent().is_some(), &self.leaves)
    }

    /// Whether the node has left and forwarded its last latecomer.
    pub fn has_left(&self) -> bool {
        self.me.quitting && self.leaver.as_ref().is_some_and(Leaver::is_done)
    }

    /// Rises whenever the intent, the leaf set, or what follows from them changes.
    pub fn changes(&self) -> u64 {
        self.post.changes() + self.leaves.changes() + self.bounds.handover.changes()
    }

    /// The intent, less what the node is about to give away (M1).
    pub fn admitted(&self) -> Option<Range> {
        self.bounds.handover.draining().map_or(self.intent(), |draining| draining.keep)
    }

    /// Whether the ring waits for [`Ring::handle_drained`].
    pub fn awaits_drain(&self) -> bool {
        self.bounds.handover.draining().is_some()
    }

    /// The keys whose messages wait here unless they are served.
    pub fn held(&self) -> Vec<Range> {
        self.bounds.held(&self.leaves)
    }

    /// The one node that takes over all of `range`, if this node knows of one.
    pub fn heir_of(&self, range: Range) -> Option<Peer> {
        let moving = self.bounds.handover.current().filter(|moving| moving.give.covers(range));
        let covers = |leaf: &&Leaf| self.leaves.len() == 1 || leaf.member.range.covers(range);
        let is_gone = self.admitted().is_none_or(|own| !own.overlaps(range));
        let heir = self.leaves.iter().find(covers).filter(|_| is_gone).map(Leaf::peer);
        moving.and(self.bounds.handover.taker()).or(heir)
    }

    /// The ranges of this node and its leaves, the more trusted first.
    pub fn near(&self) -> Vec<Route> {
        let Some(range) = self.intent() else { return Vec::new() };
        let mut near: Vec<_> = self.leaves.iter().map(|leaf| leaf.member.route()).collect();
        near.sort_by_key(|route| !self.leaves.is_adjacent(route.peer.session));
        near.insert(0, Route { range, peer: self.me.peer });
        near
    }

    /// Where a node that has left sends every message, if it knows of a member.
    pub fn heir_routes(&self) -> Vec<Route> {
        self.leaver.as_ref().map_or(Vec::new(), |leaver| leaver.heirs.routes())
    }

    /// The members with which to try the data port. Neighbours pick one another.
    pub fn witnesses(&self) -> Vec<Peer> {
        let mut witnesses = self.leaves.peers();
        if witnesses.len() > GUIDES_MAX {
            witnesses.drain(GUIDES_MAX / 2..witnesses.len() - GUIDES_MAX / 2);
        }
        if self.intent().is_some() { witnesses } else { self.guides().to_vec() }
    }

    /// The leaves that are reached through another node.
    pub fn relays(&self) -> Vec<Relay> {
        let relay = |leaf: &Leaf| Some(Relay { target: leaf.peer().session, via: leaf.via? });
        self.leaves.iter().filter_map(relay).collect()
    }

    /// Every queue and table with its bound.
    pub fn occupancy(&self) -> Vec<Occupancy> {
        let tables = [
            ("leaves", self.leaves.len(), LEAVES_MAX),
            ("spares", self.neighbours.spares.peers().count(), SPARES_MAX),
            ("lost_nodes", self.leads.lost().count(), LOST_MAX),
            ("departed_nodes", self.neighbours.departed.len(), DEPARTED_MAX),
            ("ring_requests", self.post.open_requests(), REQUESTS_MAX),
            ("join_contacts", self.joiner.contacts().len(), CONTACTS_MAX),
            ("reserved_ids", self.ids.len(), RESERVATIONS_MAX),
        ];
        tables.map(|(name, len, bound)| Occupancy { name, len, bound }).into()
    }
}
