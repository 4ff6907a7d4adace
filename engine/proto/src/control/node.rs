//! The wiring of the control plane: each input goes to its part, and each part's news to the others.

use std::{collections::VecDeque, net::SocketAddr};

use super::{
    balance::{Balancer, Lent, Wish},
    census::Census,
    chores::Chores,
    config::NodeConfig,
    directory::{TableDirectory, Views},
    drain::{Drain, DrainRefusal},
    founding::{Founding, Init, InitRefusal},
    gauge::Gauge,
    givers::Givers,
    health::Health,
    keeper::{Facts, Keeper},
    lease::{Fence, FenceMessage, Hint, Roster},
    messages::ControlMessage,
    origin::Origin,
    outage::Outage,
    ready::Actions,
    report::{Event, Fatal},
    ring::{self, Ring, RingConfig, RingEvent, Standing},
    rivals::{Rival, Rivals},
    serving::Serving,
    shards::Shards,
    status::Status,
    stored::{self, File, Hints, HintsFile, StateFile},
    survey::{Checkup, Finding, Survey},
    tables::{Condition, MemberEvent, Role, Spread, Tables},
};
use crate::{
    ClusterId, Consistency, Contact, DropCounts, DropReason, Epoch, Gain, Id, Member, Occupancy,
    Peer, Range, Route, Time, Unready, Vitals,
    limits::ring::EVENTS_MAX,
    seal::{Keyring, Link, LinkConfig},
    snapshot::Snapshot,
    wire::form::decode,
};

/// The control plane of one node. After each input, or a batch of them, take [`Node::ready`].
pub struct Node {
    config: NodeConfig,
    link: Link,
    ring: Ring,
    /// Present once the node belongs to an exclusive cluster.
    fence: Option<Fence>,
    tables: Tables,

    balancer: Balancer,
    census: Census,
    survey: Survey,
    founding: Founding,
    origin: Origin,
    rivals: Rivals,
    health: Health,
    serving: Serving,
    givers: Givers,
    shards: Shards,
    gauge: Gauge,
    views: Views,
    chores: Chores,
    keeper: Keeper,
    outage: Outage,
    pending: Actions,

    fence_seed: u64,
    start_count: u32,
    is_leaving: bool,
    is_drained: bool,
    /// A node with the better claim to this one's ID, for which it goes once its seat has moved.
    twin: Option<SocketAddr>,
    seek_due: Time,
    trace: Option<VecDeque<String>>,
}

/// Inputs.
impl Node {
    /// Starts a node from the files that it last asked for, if any.
    pub fn new(
        now: Time,
        config: NodeConfig,
        state: Option<&[u8]>,
        hints: Option<&[u8]>,
    ) -> Result<Node, Fatal> {
        let (state, hints) = stored::open(&config.cluster_name, state, hints)?;
        let NodeConfig { address, shards, incarnation, .. } = config;
        let mut rng = fastrand::Rng::with_seed(config.seed);
        let (session, id) = (incarnation.session(), state.as_ref().and_then(|state| state.id));
        let me = Peer { id: id.unwrap_or_else(|| Id::random(&mut rng)), session, address, shards };
        let ring = RingConfig {
            me,
            has_id: id.is_some(),
            name: config.name.clone(),
            charter: state.as_ref().map(|state| state.charter.clone()),
            wish: hints.range,
            seed: rng.u64(..),
        };
        let saved_tables = Some(&hints.tables[..]).filter(|saved| !saved.is_empty());
        let fence_seed = rng.u64(..);
        let mut node = Node {
            link: Link::new(LinkConfig {
                session,
                port: address.port(),
                cluster_name: config.cluster_name.clone(),
                keys: config.keys.clone(),
                datagram_bytes: config.datagram_bytes,
                versions: config.versions,
            })
            .with_cipher(config.cipher),
            ring: Ring::new(now, ring),
            tables: Tables::new(now, config.tables.clone(), rng.u64(..), saved_tables)
                .with_weight(config.weight),
            balancer: Balancer::new(!fence_seed),
            census: Census::default(),
            survey: Survey::new(),
            founding: Founding::new(config.init.filter(|&kind| config.may_found(kind))),
            origin: Origin::new(state.as_ref().map(|state| state.past).unwrap_or_default()),
            rivals: Rivals::default(),
            health: Health::new(now, config.has_handler),
            serving: Serving::default(),
            givers: Givers::default(),
            shards: Shards::new(now, shards),
            gauge: Gauge::new(shards),
            views: Views::default(),
            chores: Chores::new(now),
            keeper: Keeper::new(state.as_ref().map(|state| state.past)),
            outage: Outage::default(),
            pending: Actions::default(),
            start_count: state.as_ref().map_or(1, |state| state.start_count.saturating_add(1)),
            is_drained: state.as_ref().is_some_and(|state| state.is_drained),
            fence: (state.and_then(|state| state.fence))
                .map(|stored| config.fence(now, Some(stored), fence_seed)),
            config,
            fence_seed,
            is_leaving: false,
            twin: None,
            seek_due: now,
            trace: None,
        };
        hints.neighbours.into_iter().for_each(|address| node.ring.add_contact(address));
        node.add_standing_contacts();
        node.settle(now);
        Ok(node)
    }

    /// Takes a datagram from the control socket.
    pub fn handle_datagram(&mut self, now: Time, from: SocketAddr, datagram: &mut [u8]) {
        if let Ok(Some((from, bytes))) = self.link.handle_datagram(now, from, datagram) {
            let message = decode(&bytes).ok_or(DropReason::Malformed);
            let is_for_fence =
                matches!(message, Ok(ControlMessage::Lease(..) | ControlMessage::Renewal(..)));
            let news = |node: &Node| node.fence.as_ref().map(|fence| fence.news(now));
            let before = news(self);
            if let Err(reason) = message.and_then(|message| self.dispatch(now, from, message)) {
                self.link.drops_mut().add(reason, 1);
            }
            // Nearly all that an arbiter hears is of no concern to the rest of its node.
            if is_for_fence && !self.is_leaving && news(self) == before {
                return self.flush(now);
            }
        }
        self.settle(now);
    }

    /// Does what is due, if anything is.
    pub fn handle_timeout(&mut self, now: Time) {
        if now < self.due() {
            return;
        }
        self.link.handle_timeout(now);
        if let Some(fence) = self.fence.as_mut().filter(|fence| now >= fence.poll_timeout()) {
            fence.handle_timeout(now);
        }
        self.ring.handle_timeout(now);
        if now >= self.tables.poll_timeout() {
            self.tables.handle_timeout(now);
        }
        let directory = TableDirectory { tables: &self.tables, routes: None };
        if now >= self.seek_due {
            self.seek_due = self.ring.seek_founder(now, &directory);
            self.add_standing_contacts();
            self.seek_seats(now);
        }
        self.settle(now);
    }

    /// The write that [`Actions::state`] asked for has been synced, or has failed. After a failure
    /// the node goes on without voting, and asks again.
    pub fn handle_stored(&mut self, now: Time, has_succeeded: bool) {
        self.keeper.end_write(now, has_succeeded);
        if let Some(fence) = &mut self.fence {
            fence.end_store(now, has_succeeded);
        }
        self.settle(now);
    }

    /// Takes what a shard says about itself.
    pub fn handle_vitals(&mut self, now: Time, shard: u8, mut vitals: Vitals) {
        if let Some(load) = self.gauge.take(shard, vitals.load.take()) {
            self.balancer.handle_load(now, &load);
        }
        // The time until now must not count against the shard's next call.
        self.shards.advance(now);
        let last = self.shards.report(shard, vitals.clone());
        if vitals.spent_epoch != last.spent_epoch {
            self.health.note_new_application();
        }
        let Vitals { serial, forwarded, .. } = vitals;
        if forwarded != last.forwarded {
            self.ring.note_forwarding(now);
        }
        if self.is_draining() || vitals != (Vitals { serial, forwarded, ..last }) {
            self.settle(now);
        }
    }

    /// A shard was told that it used a stale route.
    pub fn handle_redirect(&mut self, now: Time, route: Route) {
        self.tables.handle_redirect(now, route);
        self.settle(now);
    }

    /// The attached application of one shard has come up or gone down.
    pub fn handle_application(&mut self, now: Time, shard: u8, up: bool) {
        if let Some(all_up) = self.shards.report_application(shard, up) {
            self.set_application_up(now, all_up);
        }
    }

    /// Whether every shard has an attached application. While it is down, the node owns no keys.
    pub fn set_application_up(&mut self, now: Time, up: bool) {
        self.health.set_application_up(up);
        self.settle(now);
    }

    /// The addresses that the `--join` names resolve to now.
    pub fn set_seeds(&mut self, now: Time, seeds: Vec<SocketAddr>) {
        self.ring.set_seeds(now, &seeds);
        self.census.set_peers(seeds.into_iter().filter(|&seed| seed != self.config.address));
        self.settle(now);
    }

    /// The `--join` names that have no address. They count as silent peers, so a driver that has
    /// found a name's addresses calls [`Node::set_seeds`] first.
    pub fn set_unresolved(&mut self, now: Time, names: Vec<String>) {
        self.census.set_unresolved(names);
        self.settle(now);
    }

    /// The kernel has dropped that many more datagrams at the node's sockets.
    pub fn note_kernel_drops(&mut self, count: u64) {
        self.gauge.note_kernel_drops(count);
    }

    /// What the members say of themselves, once they have answered. They are asked unless they
    /// just were, so call it until it returns something.
    pub fn poll_survey(&mut self, now: Time) -> Option<Vec<Finding>> {
        if self.survey.is_idle() {
            let (peer, name) = (self.ring.me(), self.config.name.clone());
            let member = Member { peer, name, range: Range::WHOLE };
            let condition = if self.is_drained { Condition::Drained } else { Condition::Able };
            let role = Role { condition, weight: self.config.weight, ..Role::default() };
            let own = Finding { member, role, checkup: Some(self.checkup(now)) };
            self.survey.begin(now, own, self.members().into_iter().zip(self.roles()));
            self.flush(now);
        }
        self.survey.findings()
    }

    /// Replaces the cluster keys.
    pub fn set_keys(&mut self, keys: Keyring) {
        self.link.set_keys(&keys);
        self.config.keys = keys;
        self.shards.outdate_snapshot();
    }

    /// Changes the budget of the routing tables, and how events travel within it.
    pub fn set_table_budget(&mut self, now: Time, budget: u32, spread: Spread) {
        self.config.tables.budget = budget;
        self.tables.set_budget(now, budget, spread);
        self.settle(now);
    }

    /// Orders the node to found a cluster, unless it has or finds one; [`Node::init_outcome`] tells
    /// the end. A named peer that is silent stops it too, unless it is to go on `despite_silence`.
    pub fn init(&mut self, now: Time, consistency: Consistency, despite_silence: bool) {
        if self.cluster().is_none() && !self.config.may_found(consistency) {
            return self.founding.refuse(InitRefusal::Unwilling);
        }
        self.founding.order(now, consistency, despite_silence);
        self.ring.listen_afresh(now);
        self.settle(now);
    }

    /// Hands the node's keys and seat over, and then asks for the process to end.
    pub fn leave(&mut self, now: Time) {
        if std::mem::replace(&mut self.is_leaving, true) {
            return;
        }
        // These are its last: a leaver's view only shrinks.
        self.pending.hints = Some(self.hints());
        if let Some(fence) = &mut self.fence {
            fence.set_leaving(now);
        }
        self.settle(now);
    }

    /// Hands the node's keys and seat over until [`Node::undrain`], be it restarted meanwhile or
    /// not. [`Status::drain`] says when that is done.
    pub fn drain(&mut self, now: Time) -> Result<(), DrainRefusal> {
        self.cluster().ok_or(DrainRefusal::NoCluster)?;
        let others = self.views.headcount(&self.tables, &self.ring);
        if !self.is_drained && self.admitted().is_some() && !others.is_some_and(|it| it.has_able())
        {
            return Err(DrainRefusal::LastOwner);
        }
        self.is_drained = true;
        self.settle(now);
        Ok(())
    }

    /// Lets a drained node take keys and a seat again.
    pub fn undrain(&mut self, now: Time) {
        self.is_drained = false;
        self.settle(now);
    }

    /// Makes this node the only arbiter of a new generation. It ends with [`Event::Recovered`]
    /// or [`Event::RecoveryFailed`].
    pub fn recover(&mut self, now: Time, generation: Option<u16>) {
        let members = self.members().into_iter().chain(self.ring.leaves());
        let mut others: Vec<_> = members.map(|member| member.peer.contact()).collect();
        others.extend(self.ring.known_addresses().into_iter().map(Contact::from));
        others.retain(|other| other.address != self.config.address);
        others.sort_by_key(|other| (other.address, other.session.is_none()));
        others.dedup_by_key(|other| other.address);
        self.origin.confirm();
        match &mut self.fence {
            Some(fence) => fence.recover(now, &others, generation),
            None => self.pending.emit([Event::RecoveryFailed(
                "this node belongs to no cluster that has arbiters".into(),
            )]),
        }
        self.settle(now);
    }
}

/// The output.
impl Node {
    /// What the inputs so far ask of the driver.
    pub fn ready(&mut self, now: Time) -> Actions {
        if self.renew_snapshot() {
            self.pending.snapshot = Some(self.snapshot());
        }
        if now >= self.chores.due() {
            let due = self.chores.poll(now, &self.status(now), self.tables.len());
            self.pending.look_up_seeds |= due.look_up_seeds;
            if due.save_hints && !self.is_leaving {
                self.pending.hints = Some(self.hints());
            }
        }
        self.gather(now, self.chores.due())
    }

    /// The same for a simulation of thousands of nodes that have no shards. It leaves out what costs
    /// as much as a routing table: snapshots, and all hints but a leaver's.
    pub fn ready_without_shards(&mut self, now: Time) -> Actions {
        while self.renew_snapshot() {
            self.views.drop_routes();
            let (serial, is_movable) = (self.shards.serial(), self.shards.is_movable());
            let vitals = Vitals { serial, is_movable, ..Vitals::default() };
            (0..self.config.shards)
                .for_each(|shard| self.handle_vitals(now, shard, vitals.clone()));
        }
        self.gather(now, Time::NEVER)
    }

    fn gather(&mut self, now: Time, wake_by: Time) -> Actions {
        let state = self.state_to_store(now).map(|state| state.encode());
        let next = Actions { exit: self.pending.exit.clone(), ..Actions::default() };
        let mut actions = Actions { state, ..std::mem::replace(&mut self.pending, next) };
        if self.keeper.is_holding_back() && actions.exit.is_none() {
            std::mem::swap(&mut self.pending.events, &mut actions.events);
        } else {
            actions.transmits.extend(std::iter::from_fn(|| self.link.poll_transmit()));
        }
        let retry = self.cluster().map_or(Time::NEVER, |_| self.keeper.due());
        let due = self.due().min(wake_by).min(retry);
        Actions { wake_at: if actions.exit.is_some() { Time::ZERO } else { due }, ..actions }
    }

    fn state_to_store(&mut self, now: Time) -> Option<StateFile> {
        let (charter, past) = (self.ring.charter()?, self.origin.past());
        let (id, is_drained) = (self.ring.has_id().then_some(self.ring.me().id), self.is_drained);
        let founder_address = charter.founder_address;
        let facts = Facts { cluster: charter.id, founder_address, id, is_drained, past };
        let has_fence_changed = self.fence.as_ref().is_some_and(Fence::needs_store);
        self.keeper.poll(now, facts, has_fence_changed).then(|| StateFile {
            cluster_name: self.config.cluster_name.clone(),
            charter: charter.clone(),
            id,
            start_count: self.start_count,
            fence: self.fence.as_mut().map(Fence::begin_store),
            past,
            is_drained,
        })
    }

    fn renew_snapshot(&mut self) -> bool {
        let is_unattended = self.health.is_unattended().into();
        let served = self.serving.changes() + self.gains().last().map_or(0, |gain| gain.number);
        let basis = [self.ring.changes(), self.tables.serial(), served, is_unattended];
        let is_new = self.shards.renew_snapshot(basis);
        if is_new {
            self.serving.note_published();
        }
        is_new
    }

    fn due(&self) -> Time {
        let fence = self.fence.as_ref().map_or(Time::NEVER, Fence::poll_timeout);
        let layers =
            [self.link.poll_timeout(), self.ring.poll_timeout(), self.tables.poll_timeout()];
        let parts = [
            self.founding.due(),
            self.serving.due(),
            self.health.due(),
            self.balancer.due(),
            self.seek_due,
        ];
        layers.into_iter().chain(parts).fold(fence.min(self.survey.due()), Time::min)
    }
}

/// Inspection.
impl Node {
    /// The node's state at `now`.
    pub fn status(&self, now: Time) -> Status {
        let awaits_peers = self.founding.awaits_peers(now, &self.census);
        let Node { ring, fence, tables, health, serving, .. } = self;
        let status = Status::of(now, ring, fence.as_ref(), tables, health, serving, awaits_peers);
        let unready = match status.unready {
            // It may keep its keys for a while, but must get no more callers.
            _ if self.is_leaving => Some(Unready::Leaving),
            Some(Unready::Joining | Unready::NoLease) if self.balancer.has_just_relocated(now) => {
                None
            }
            unready => unready,
        };
        Status {
            unready,
            rivals: self.rivals.list(now),
            is_movable: self.shards.is_movable(),
            is_store_failing: self.keeper.is_failing(),
            moves: self.balancer.moves(),
            weight: self.config.weight,
            drain: self.is_drained.then(|| self.drain_stage(now)),
            ..status
        }
    }

    /// The current state as a snapshot. Shards take only those of [`Node::ready`].
    pub fn snapshot(&mut self) -> Snapshot {
        let (ring, tables) = (&self.ring, &self.tables);
        Snapshot {
            serial: self.shards.serial(),
            me: ring.me(),
            name: self.config.name.clone(),
            cluster: self.cluster(),
            keys: self.config.keys.clone(),
            served: self.serving.served().to_vec(),
            finishing: self.serving.finishing().to_vec(),
            gains: self.gains().into(),
            held: ring.held(),
            routes: self.views.routes(tables, ring),
            relays: ring.relays(),
            witnesses: self.views.witnesses(tables, ring, self.health.sickness().is_none()),
            is_unattended: self.health.is_unattended(),
        }
    }

    /// The hints file as it would be saved now: the routing table and the neighbours.
    pub fn save_hints(&self) -> Vec<u8> {
        self.hints().to_bytes()
    }

    fn hints(&self) -> Hints {
        let (neighbours, range) = (self.ring.known_addresses(), self.ring.wish());
        let file = HintsFile { cluster: self.cluster(), neighbours, range, tables: Vec::new() };
        Hints { file, table: self.tables.save() }
    }

    /// How the last [`Node::init`] ended, once it has.
    pub fn init_outcome(&self) -> Option<Result<Init, InitRefusal>> {
        self.founding.outcome().filter(|_| !self.keeper.is_holding_back())
    }

    /// The live members that this node knows, itself included, in ring order.
    pub fn members(&self) -> Vec<Member> {
        self.tables.members()
    }

    /// The weight and the condition of each of [`Node::members`], in the same order.
    pub fn roles(&self) -> Vec<Role> {
        self.tables.roles().map(|(_, role)| role).collect()
    }

    /// How many [`Node::members`] there are.
    pub fn member_count(&self) -> usize {
        self.tables.member_count()
    }

    /// Its part in the leases, once it belongs to an exclusive cluster.
    pub fn fence(&self) -> Option<&Fence> {
        self.fence.as_ref()
    }

    /// Whether it can do nothing before its state is stored, as when it has just founded a cluster.
    pub fn awaits_store(&self) -> bool {
        self.keeper.is_holding_back()
    }

    /// Whether the last [`Node::drain`] or [`Node::undrain`] would outlast a restart.
    pub fn has_stored_drain(&self) -> bool {
        self.keeper.has_stored_drain(self.is_drained)
    }

    /// Control datagrams dropped so far.
    pub fn drops(&self) -> &DropCounts {
        self.link.drops()
    }

    /// Every queue and table with its bound.
    pub fn occupancy(&self) -> Vec<Occupancy> {
        let len = self.pending.events.len();
        let events = vec![Occupancy { name: "node_events", len, bound: EVENTS_MAX }];
        let fence = self.fence.as_ref().map(Fence::occupancy).unwrap_or_default();
        [self.link.occupancy(), self.ring.occupancy(), fence, self.tables.occupancy(), events]
            .concat()
    }

    /// Starts or stops recording one line for each control message received.
    pub fn set_tracing(&mut self, on: bool) {
        self.trace = on.then(Default::default);
    }

    /// The next recorded line.
    pub fn poll_trace(&mut self) -> Option<String> {
        self.trace.as_mut()?.pop_front()
    }

    fn cluster(&self) -> Option<ClusterId> {
        self.ring.charter().map(|charter| charter.id)
    }

    fn checkup(&self, now: Time) -> Checkup {
        Checkup::of(&self.status(now), self.gauge.recent())
    }

    /// The keys for which calls may start.
    fn admitted(&self) -> Option<Range> {
        self.ring.admitted().filter(|_| self.health.inability().is_none())
    }

    fn gains(&self) -> &[Gain] {
        self.fence.as_ref().map_or(self.givers.gains(), Fence::gains)
    }

    fn drain_stage(&self, now: Time) -> Drain {
        let is_done = self.ring.intent().is_none()
            && !self.is_draining()
            && !self.shards.has_state_to_give()
            && self.has_stored_drain()
            && !self.fence.as_ref().is_some_and(|it| it.is_arbiter() && it.has_successor(now));
        if is_done { Drain::Done } else { Drain::UnderWay }
    }

    fn is_draining(&self) -> bool {
        self.serving.release().finishing().is_some()
    }
}

/// Messages, in and out.
impl Node {
    fn dispatch(
        &mut self,
        now: Time,
        from: Contact,
        message: ControlMessage,
    ) -> Result<(), DropReason> {
        if let Some(trace) = self.trace.as_mut().filter(|trace| trace.len() < EVENTS_MAX) {
            trace.push_back(message.describe(from.address));
        }
        let own = self.cluster();
        let fence = self.fence.as_mut().ok_or(DropReason::Malformed);
        match message {
            ControlMessage::Ring(their_roster, message) => {
                let (sender, cluster) = (message.from.contact(), message.cluster);
                self.dispatch_to_ring(now, message)?;
                if let Some(cluster) = cluster
                    && let Some(roster) = self.fence.as_ref().and_then(Fence::roster)
                    && roster.number > their_roster
                {
                    ControlMessage::Roster(cluster, roster.clone()).send(
                        now,
                        sender,
                        &mut self.link,
                    );
                }
            }
            ControlMessage::Roster(cluster, _)
            | ControlMessage::Lease(cluster, _)
            | ControlMessage::Balance(cluster, _)
                if Some(cluster) != own =>
            {
                return Err(DropReason::WrongCluster);
            }
            ControlMessage::Roster(_, roster) => fence?.adopt(now, roster),
            ControlMessage::Lease(_, message) => {
                fence?.handle(now, from, FenceMessage::Lease(message))
            }
            ControlMessage::Renewal(roster, renewal) => {
                fence?.handle(now, from, FenceMessage::Renewal(roster, renewal));
            }
            ControlMessage::Balance(_, message) => {
                let (balancer, lent) = self.lend();
                balancer.handle(now, from, message, &lent);
            }
            ControlMessage::Table(message) => self.tables.handle(now, from, message),
            ControlMessage::Survey => {
                ControlMessage::SurveyAnswer(self.checkup(now)).send(now, from, &mut self.link);
            }
            ControlMessage::SurveyAnswer(checkup) => self.survey.handle_answer(from, checkup),
            ControlMessage::Census(asked) => {
                ControlMessage::CensusAnswer(asked, own.is_some()).send(now, from, &mut self.link);
            }
            ControlMessage::CensusAnswer(asked, has) => self.census.handle_answer(now, asked, has),
        }
        Ok(())
    }

    fn dispatch_to_ring(
        &mut self,
        now: Time,
        message: ring::RingMessage,
    ) -> Result<(), DropReason> {
        if let Some(own) = self.cluster().filter(|_| message.from.session != self.ring.me().session)
        {
            if message.cluster == Some(own) {
                self.rivals.forget(message.from.address);
            }
            self.origin.weigh(&message, own, &self.config.name)?;
        }
        if self.fence.is_none() {
            self.givers.hear(now, &message);
        }
        let Node { ring, tables, views, .. } = self;
        let is_routed = matches!(message.body, ring::RingBody::Locate(_));
        let routes = (is_routed && !tables.is_whole_ring()).then(|| views.routes(tables, ring));
        ring.handle(now, message, &TableDirectory { tables, routes })
    }

    /// Seals what the layers have to say. Leases go first, so that a release reaches the
    /// arbiters ahead of the claim that the hand-over sets off.
    fn flush(&mut self, now: Time) {
        while let Some((cluster, (to, message))) =
            self.cluster().zip(self.fence.as_mut().and_then(Fence::poll_transmit))
        {
            ControlMessage::of_fence(cluster, message).send(now, to, &mut self.link);
        }
        let roster = self.fence.as_ref().map(Fence::roster_number).unwrap_or_default();
        while let Some((to, message)) = self.ring.poll_transmit() {
            ControlMessage::Ring(roster, message).send(now, to, &mut self.link);
        }
        while let Some((to, message)) = self.tables.poll_transmit() {
            ControlMessage::Table(message).send(now, to, &mut self.link);
        }
        for member in self.survey.poll_questions(now) {
            ControlMessage::Survey.send(now, member, &mut self.link);
        }
        while let Some((cluster, (to, message))) = self.cluster().zip(self.balancer.poll_transmit())
        {
            ControlMessage::Balance(cluster, message).send(now, to, &mut self.link);
        }
        while let Some(address) = self.census.poll_question() {
            ControlMessage::Census(address).send(now, address.into(), &mut self.link);
        }
        let overflow = self.fence.as_mut().map_or(0, Fence::take_overflow);
        let overflow = overflow + self.tables.take_overflow();
        self.link.drops_mut().add(DropReason::ControlQueueFull, overflow);
    }
}

/// After every input, each part hears the others' news.
impl Node {
    fn settle(&mut self, now: Time) {
        self.shards.advance(now);
        let mut settled = None;
        while settled.replace(self.ring.changes()) != Some(self.ring.changes()) {
            self.follow_balance(now);
            self.follow_health(now);
            self.follow_charter(now);
            while let Some(event) = self.ring.poll_event() {
                self.follow_ring(now, event);
            }
            self.follow_founding(now);
            self.follow_fence(now);
            self.follow_shards(now);
        }
        self.follow_tables(now);
        self.follow_givers(now);
        let heir_of = |range| self.ring.heir_of(range);
        self.pending.emit(self.serving.update(now, self.admitted(), self.fence.as_ref(), heir_of));
        while let Some((address, reason)) = self.link.poll_refusal() {
            self.pending.emit([Event::Refused { address, reason: reason.to_string() }]);
        }
        if let Some(at) = self.twin
            && self.fence.as_ref().is_none_or(|fence| fence.may_exit(now))
        {
            self.pending.exit = Some(Err(Fatal::DuplicateId(at)));
        }
        if self.ring.has_left()
            && !self.is_draining()
            && !self.shards.has_state_to_give()
            && self.tables.is_flushed()
            && self.fence.as_ref().is_none_or(|fence| fence.may_exit(now))
        {
            self.pending.exit.get_or_insert(Ok(()));
        }
        self.flush(now);
    }

    /// Lets the balancer move keys, and the ring give all up once a leaver's heirs have room.
    fn follow_balance(&mut self, now: Time) {
        let (balancer, mut lent) = self.lend();
        balancer.advance(now, &mut lent);
        self.ring.set_cut(self.balancer.cut());
        if self.is_leaving
            && self.balancer.lets_go()
            && self.ring.absence() != Some(Unready::Leaving)
        {
            if self.ring.intent().is_none() {
                // Only a router with guides stays for its callers, and it is ready a moment sooner.
                if self.ring.guides().is_empty() && self.tables.is_whole_ring() {
                    let owner = self.tables.owner_of(self.ring.me().id);
                    self.ring.set_guides(now, owner.into_iter().collect());
                }
                self.tables.leave(now);
            }
            self.ring.leave(now);
        }
    }

    fn lend(&mut self) -> (&mut Balancer, Lent<'_>) {
        let (is_movable, has_keys) =
            (self.shards.is_movable(), self.ring.absence().is_none() && self.admitted().is_some());
        let Node { balancer, ring, tables, views, health, config, .. } = self;
        let mut has_heirs = || views.headcount(tables, ring).is_some_and(|it| it.has_able());
        let wish = match (self.is_leaving, self.is_drained) {
            (false, false) => Wish::Stay,
            _ if !has_keys => Wish::GoAtOnce,
            (true, _) if !is_movable || ring.leaves().is_empty() || !has_heirs() => Wish::GoAtOnce,
            (false, _) if !has_heirs() => Wish::Drain,
            _ => Wish::Go,
        };
        let lent = Lent {
            ring,
            tables,
            table_budget: config.tables.budget,
            weight: config.weight,
            is_movable,
            is_sick: health.sickness().is_some() || health.inability().is_some(),
            is_quitting: self.is_leaving,
            wish,
        };
        (balancer, lent)
    }

    /// Tells the ring whether the node may own keys, and the other members how it is.
    fn follow_health(&mut self, now: Time) {
        let (symptom, is_drained, lets_go) =
            (self.shards.symptom(), self.is_drained, self.balancer.lets_go());
        let Node { ring, tables, views, health, config, .. } = self;
        let weightless = (config.weight == 0).then_some(Unready::Weightless);
        health.set_abstention((is_drained && lets_go).then_some(Unready::Drained).or(weightless));
        let others =
            health.needs_headcount(symptom).then(|| views.headcount(tables, ring)).flatten();
        let change = health.update(now, symptom, others, ring.intent().is_some());
        tables.set_condition(now, if is_drained { Condition::Drained } else { health.condition() });
        ring.set_inability(now, health.inability());
        self.pending.emit(change);
    }

    /// Starts leasing once the cluster turns out to be exclusive.
    fn follow_charter(&mut self, now: Time) {
        if self.fence.is_none() && self.ring.charter().is_some_and(|charter| charter.is_leased()) {
            let fence = self.fence.insert(self.config.fence(now, None, self.fence_seed));
            if self.is_leaving {
                fence.set_leaving(now);
            }
        }
    }

    fn follow_ring(&mut self, now: Time, event: RingEvent) {
        match event {
            RingEvent::Founded(cluster) => {
                self.follow_charter(now);
                if let Some(fence) = &mut self.fence {
                    fence.found(now);
                }
                if !self.founding.is_ordered() {
                    self.origin.found_unasked();
                }
                self.keeper.note_founding();
                self.givers.note_founding();
                self.founding.finish(Init::Founded(cluster));
                self.pending.emit([Event::Founded(cluster)]);
            }
            RingEvent::Entered { via } => {
                self.join_tables(now, via);
                self.pending.emit([Event::Joined(self.ring.me().id)]);
            }
            RingEvent::Slid => {
                // A whole table is the same for every ID. Regions are not, and are copied afresh.
                let source = self.ring.leaves().first().map(|leaf| leaf.peer);
                self.join_tables(now, source.filter(|_| !self.tables.is_whole_ring()));
            }
            RingEvent::Routing { via } => self.start_routing(now, Some(via)),
            RingEvent::Merged { via } => self.join_tables(now, Some(via)),
            RingEvent::Left(reason) => {
                self.ring.suggest_heirs(&self.tables.owners());
                match reason
                    .is_some_and(|why| why == Unready::Moving || reason == self.health.inability())
                {
                    true => self.start_routing(now, None),
                    false => self.tables.leave(now),
                }
                self.pending.emit(reason.filter(|why| !why.is_intended()).map(Event::Withdrew));
            }
            RingEvent::Crashed(peer) => {
                self.tables.set_isolated(self.ring.is_isolated(now));
                self.tables.announce_gone(now, peer);
            }
            RingEvent::Stranger(address, cluster) => {
                self.pending.emit(self.rivals.meet(
                    now,
                    Rival { address, cluster },
                    self.cluster(),
                ));
            }
            RingEvent::Twin(at) => {
                // A change of seats may need both twins, which could then never run together.
                self.twin = Some(at);
                // The other may leave meanwhile, and any keys here would be lost at the exit.
                self.ring.leave(now);
                self.fence.iter_mut().for_each(|fence| fence.set_leaving(now));
            }
        }
    }

    /// Tells the ring whether it may found a cluster, or must give up the one that it founded.
    fn follow_founding(&mut self, now: Time) {
        if let Some(caller) = self.origin.caller().filter(|_| !self.is_leaving) {
            self.ring.withdraw(Unready::GivingWay);
            if self.ring.intent().is_some() || !self.serving.release().claimed().is_empty() {
                return;
            }
            self.origin.gave_way(self.fence.take().map_or(Epoch(0), |fence| fence.high()));
            self.ring.forget_cluster(now, caller);
            self.tables = Tables::new(now, self.config.tables.clone(), self.fence_seed, None)
                .with_weight(self.config.weight);
            self.rivals = Rivals::default();
        }
        match self.cluster() {
            Some(cluster) => self.founding.finish(Init::AlreadyIn(cluster)),
            None => {
                let permit = self.founding.permit(now, &mut self.census, self.ring.is_called());
                self.ring.set_init(now, permit);
            }
        }
    }

    fn follow_fence(&mut self, now: Time) {
        let Some(fence) = &mut self.fence else { return };
        fence.set_willing(now, self.config.seating.is_willing && !self.is_drained);
        fence.lift_epochs(now, self.origin.past().floor);
        let standing = Standing {
            has_quorum: fence.has_quorum(now),
            is_deaf: fence.is_deaf(),
            is_arbiter: fence.is_arbiter(),
            timing: Some(fence.timing()),
        };
        self.ring.set_standing(now, standing);
        while let Some(hint) = fence.poll_hint() {
            match hint {
                Hint::Rival(address) => self.ring.note_other_holder(now, address),
                Hint::Overdue(holder) => self.ring.note_overdue(now, holder),
            }
        }
        self.pending.emit(self.outage.poll(now, fence));
        self.pending.emit(fence.poll_recovered().map(|outcome| match outcome {
            Ok(()) => Event::Recovered,
            Err(error) => Event::RecoveryFailed(error.to_string()),
        }));
    }

    /// Claims what the ring admits, and lets it give keys away once the shards are done with them.
    fn follow_shards(&mut self, now: Time) {
        let is_patient = self.health.sickness().is_none();
        self.serving.claim(now, self.admitted(), &self.shards, is_patient, self.fence.as_mut());
        if self.ring.awaits_drain() && !self.serving.release().holds_ring_back() {
            // Keys that have only just come pass through here, and so must their state.
            self.follow_givers(now);
            self.ring.handle_drained(now);
        }
    }

    fn follow_givers(&mut self, now: Time) {
        if self.fence.is_none() {
            let keys = [self.admitted(), self.ring.intent()];
            self.givers.follow(now, keys, self.ring.awaits_drain());
        }
    }

    fn follow_tables(&mut self, now: Time) {
        let Node { ring, tables, views, .. } = self;
        tables.set_isolated(ring.is_isolated(now));
        if let Some(intent) = views.poll_intent(ring) {
            tables.set_leaves(now, &ring.leaves());
            tables.set_range(now, intent);
        }
        while let Some(event) = tables.poll_event() {
            self.chores.note_member_change();
            self.pending.emit([match event {
                MemberEvent::Joined(member) => {
                    if !tables.is_router(&member.peer) {
                        ring.overhear(now, member.peer, None);
                    }
                    self.rivals.forget(member.peer.address);
                    // A table that is still being copied overstates this node's range.
                    let me = ring.member().filter(|me| me.peer == member.peer);
                    Event::MemberJoined(me.unwrap_or(member))
                }
                MemberEvent::Left(member) => {
                    if ring.charter().is_some_and(|its| its.founder_address == member.peer.address)
                    {
                        self.seek_due = now;
                    }
                    Event::MemberLeft(member)
                }
            }]);
        }
        if let Some(guides) = views.poll_guides(tables, ring) {
            ring.set_guides(now, guides);
        }
    }

    fn join_tables(&mut self, now: Time, via: Option<Peer>) {
        if let Some(me) = self.ring.member() {
            self.tables.set_leaves(now, &self.ring.leaves());
            self.tables.join(now, me, self.start_count, via);
        }
    }

    fn start_routing(&mut self, now: Time, via: Option<Peer>) {
        let (me, name) = (self.ring.me(), self.config.name.clone());
        self.tables.join_as_router(now, me, name, self.start_count, via);
    }

    /// A seat that has moved looks for the others wherever a node of its cluster may be.
    fn seek_seats(&mut self, now: Time) {
        if let Some(fence) = self.fence.as_mut().filter(|fence| fence.is_astray(now)) {
            let known = self.ring.seeds().chain(self.ring.known_addresses()).map(Contact::from);
            let members = self.tables.members().into_iter().map(|member| member.peer.contact());
            fence.introduce(now, known.chain(members));
        }
    }

    /// The seats are members too, and their addresses are on disk.
    fn add_standing_contacts(&mut self) {
        let seats = self.fence.iter().filter_map(Fence::roster).flat_map(Roster::places);
        let founder = self.ring.charter().map(|charter| charter.founder_address);
        seats.map(|it| it.seat.address).chain(founder).for_each(|at| self.ring.add_contact(at));
    }
}
