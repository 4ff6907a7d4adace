//! The control plane of one node: membership, leases and routing tables behind one interface.
//!
//! After each `handle_*` call, or a batch of them, the driver does this, in this order:
//!
//! 1. syncs whatever [`Node::poll_store`] returns;
//! 2. publishes whatever [`Node::poll_snapshot`] returns to the shards;
//! 3. sends whatever [`Node::poll_transmit`] returns;
//! 4. takes [`Node::poll_event`], checks [`Node::exit`], and sleeps until [`Node::poll_timeout`].

mod census;
mod config;
mod directory;
mod founding;
mod handover;
mod health;
mod inspect;
pub mod lease;
mod liveness;
mod messages;
mod origin;
mod placement;
mod release;
mod report;
pub mod ring;
mod rivals;
mod settle;
mod shards;
mod stored;
pub mod tables;

use std::{collections::VecDeque, net::SocketAddr};

pub use config::NodeConfig;
pub use founding::{Init, InitRefusal};
pub use report::{Event, Fatal, Status};
pub use rivals::Rival;

use self::{
    directory::{RoutesCache, TableDirectory},
    founding::Founding,
    health::{Headcount, Health},
    origin::Origin,
    release::Release,
    rivals::Rivals,
    shards::Shards,
    stored::{File, Hints, State},
};
use crate::{
    ClusterId, Consistency, Id, Keys, Peer, Range, Route, Served, Time, Vitals,
    control::{
        lease::Fence,
        ring::{Ring, RingConfig},
        tables::{Spread, Tables},
    },
    seal::{Keyring, Link, LinkConfig, Transmit},
    snapshot::Snapshot,
};

/// The control plane of one node.
pub struct Node {
    config: NodeConfig,
    link: Link,
    ring: Ring,
    /// Present once the node belongs to an exclusive cluster.
    fence: Option<Fence>,
    tables: Tables,
    founding: Founding,
    origin: Origin,
    rivals: Rivals,
    release: Release,
    shards: Shards,
    health: Health,
    /// With the serial of the tables that it was taken from.
    headcount: Option<(u64, Headcount)>,
    routes: RoutesCache,
    fence_seed: u64,
    start_count: u32,
    leaving: bool,
    exit: Option<Result<(), Fatal>>,

    /// The fence's leases, as far as the ring admits their keys.
    served: Vec<Served>,
    /// The same for the keys whose calls may only end.
    finishing: Vec<Served>,
    served_changes: u64,
    /// What the last snapshot was made from, and the end of the last lease in any.
    published: Option<[u64; 4]>,
    published_until: Time,

    // What each part was last told or last did, to tell when it needs to hear more.
    served_basis: (Option<Range>, u64),
    fence_intent: Keys,
    tables_told: u64,
    guides_told: Option<(u64, u64)>,
    stored_identity: Option<(SocketAddr, bool)>,
    unstored: bool,

    seek_due: Time,
    balance_due: Time,
    events: VecDeque<Event>,
    trace: Option<VecDeque<String>>,
    encoded: Vec<u8>,
}

impl Node {
    /// Starts a node from the last bytes of [`Node::poll_store`] and [`Node::save_hints`].
    pub fn new(
        now: Time,
        config: NodeConfig,
        state: Option<&[u8]>,
        hints: Option<&[u8]>,
    ) -> Result<Node, Fatal> {
        let state = state.map(State::decode).transpose()?;
        if let Some(stored) = state
            .as_ref()
            .map(|state| &state.cluster_name)
            .filter(|&name| *name != config.cluster_name)
        {
            return Err(Fatal::OtherCluster { stored: stored.clone(), given: config.cluster_name });
        }
        let charter = state.as_ref().map(|state| state.charter.clone());
        let hints = hints
            .and_then(|hints| Hints::decode(hints).ok())
            .filter(|hints| {
                charter.as_ref().is_some_and(|charter| Some(charter.id) == hints.cluster)
            })
            .unwrap_or_default();
        let mut rng = fastrand::Rng::with_seed(config.seed);
        let (session, id) =
            (config.incarnation.session(), state.as_ref().and_then(|state| state.id));
        let me = Peer {
            id: id.unwrap_or_else(|| Id::random(&mut rng)),
            session,
            address: config.address,
            shards: config.shards,
        };
        let mut ring = Ring::new(
            now,
            RingConfig {
                me,
                has_id: id.is_some(),
                name: config.name.clone(),
                charter,
                wish: hints.range,
                seed: rng.u64(..),
            },
        );
        hints.neighbours.into_iter().for_each(|address| ring.add_contact(address));
        let saved_tables = Some(&hints.tables[..]).filter(|saved| !saved.is_empty());
        let fence_seed = rng.u64(..);
        let mut node = Node {
            link: Link::new(LinkConfig {
                session,
                port: config.address.port(),
                cluster_name: config.cluster_name.clone(),
                keys: config.keys.clone(),
                datagram_bytes: config.datagram_bytes,
                versions: config.versions,
            }),
            ring,
            founding: Founding::new(config.init),
            origin: Origin::new(state.as_ref().map(|state| state.past).unwrap_or_default()),
            rivals: Rivals::default(),
            start_count: state.as_ref().map_or(1, |state| state.start_count.saturating_add(1)),
            fence: state.and_then(|state| state.fence).map(|stored| {
                Fence::new(now, config.incarnation, config.address, Some(stored), fence_seed)
            }),
            tables: Tables::new(now, config.tables.clone(), rng.u64(..), saved_tables),
            shards: Shards::new(now, config.shards),
            health: Health::new(now, config.has_handler),
            headcount: None,
            config,
            release: Release::default(),
            routes: RoutesCache::default(),
            fence_seed,
            leaving: false,
            exit: None,
            served: Vec::new(),
            finishing: Vec::new(),
            served_changes: 0,
            published: None,
            published_until: Time::ZERO,
            served_basis: (None, 0),
            fence_intent: Keys::default(),
            tables_told: 0,
            guides_told: None,
            stored_identity: None,
            unstored: false,
            seek_due: now,
            balance_due: now,
            events: VecDeque::new(),
            trace: None,
            encoded: Vec::new(),
        };
        node.add_standing_contacts();
        node.settle(now);
        Ok(node)
    }

    fn cluster(&self) -> Option<ClusterId> {
        self.ring.charter().map(|charter| charter.id)
    }

    /// The seats are members too, and their addresses are on disk.
    fn add_standing_contacts(&mut self) {
        for seat in self.fence.iter().filter_map(Fence::roster).flat_map(|roster| &roster.seats) {
            self.ring.add_contact(seat.address);
        }
        if let Some(founder) = self.ring.charter().map(|charter| charter.founder_address) {
            self.ring.add_contact(founder);
        }
    }

    /// Does what is due. Calling it early is harmless.
    pub fn handle_timeout(&mut self, now: Time) {
        self.link.handle_timeout(now);
        if let Some(fence) = self.fence.as_mut().filter(|fence| now >= fence.poll_timeout()) {
            fence.handle_timeout(now);
        }
        self.ring.handle_timeout(now);
        if now >= self.tables.poll_timeout() {
            self.tables.handle_timeout(now);
        }
        let directory = TableDirectory {
            tables: &self.tables,
            routes: None,
            budget: self.config.tables.budget,
        };
        // No timer of its own: the search for the founder wakes the node often enough.
        if now >= self.balance_due {
            self.balance_due = self.ring.balance(now, &directory);
        }
        if now >= self.seek_due {
            self.seek_due = self.ring.seek_founder(now, &directory);
            self.add_standing_contacts();
        }
        self.settle(now);
    }

    /// When [`Node::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Time {
        let fence = self.fence.as_ref().map_or(Time::NEVER, Fence::poll_timeout);
        [
            self.link.poll_timeout(),
            self.ring.poll_timeout(),
            fence,
            self.tables.poll_timeout(),
            self.founding.poll_timeout(),
            self.release.due(),
            self.health.due(),
            self.served_until(),
        ]
        .into_iter()
        .fold(self.seek_due, Time::min)
    }

    /// Takes what a shard says about itself.
    pub fn handle_vitals(&mut self, now: Time, shard: u8, vitals: Vitals) {
        let last = self.shards.report(shard, vitals.clone());
        if vitals.spent_epoch != last.spent_epoch {
            self.health.note_new_application();
        }
        if self.release.finishing().is_some()
            || vitals != (Vitals { serial: vitals.serial, ..last })
        {
            self.settle(now);
        }
    }

    /// A shard was told that it used a stale route.
    pub fn handle_redirect(&mut self, now: Time, route: Route) {
        self.tables.handle_redirect(now, route);
        self.settle(now);
    }

    /// The addresses that the `--join` names resolve to now.
    pub fn set_seeds(&mut self, now: Time, seeds: Vec<SocketAddr>) {
        self.ring.set_seeds(now, &seeds);
        let own = self.config.address;
        self.founding.census.set_peers(seeds.into_iter().filter(|&seed| seed != own));
        self.settle(now);
    }

    /// The `--join` names that have no address. They count as silent peers, so a driver that has
    /// found a name's addresses calls [`Node::set_seeds`] first.
    pub fn set_unresolved(&mut self, now: Time, names: Vec<String>) {
        self.founding.census.set_unresolved(names);
        self.settle(now);
    }

    /// Orders the node to found a cluster, unless it has or finds one; [`Node::init_outcome`] tells
    /// the end. A named peer that is silent stops it too, unless it is to go on `despite_silence`.
    pub fn init(&mut self, now: Time, consistency: Consistency, despite_silence: bool) {
        self.founding.order(now, consistency, despite_silence);
        self.ring.listen_afresh(now);
        self.settle(now);
    }

    /// How the last [`Node::init`] ended, once it has.
    pub fn init_outcome(&self) -> Option<Result<Init, InitRefusal>> {
        self.founding.outcome()
    }

    /// Replaces the cluster keys.
    pub fn set_keys(&mut self, keys: Keyring) {
        self.link.set_keys(&keys);
        self.config.keys = keys;
        self.published = None;
    }

    /// Changes the budget of the routing tables, and how events travel within it.
    pub fn set_table_budget(&mut self, now: Time, budget: u32, spread: Spread) {
        self.config.tables.budget = budget;
        self.tables.set_budget(now, budget, spread);
        self.settle(now);
    }

    /// Whether every shard has an attached application. While it is down, the node owns no keys.
    pub fn set_application_up(&mut self, now: Time, up: bool) {
        self.health.set_application_up(up);
        self.settle(now);
    }

    /// Hands the node's keys and seat over; [`Node::exit`] says when that is done.
    pub fn leave(&mut self, now: Time) {
        if !std::mem::replace(&mut self.leaving, true) {
            if self.ring.intent().is_none() {
                self.tables.leave(now);
            }
            self.ring.leave(now);
            if let Some(fence) = &mut self.fence {
                fence.set_leaving(now);
            }
            self.settle(now);
        }
    }

    /// Makes this node the only arbiter of a new generation. It ends with [`Event::Recovered`]
    /// or [`Event::RecoveryFailed`].
    pub fn recover(&mut self, now: Time, generation: Option<u16>) {
        let members = self.members().into_iter().chain(self.ring.leaves());
        let mut others: Vec<_> = members.map(|member| member.peer.contact()).collect();
        others.extend(self.ring.known_addresses().into_iter().map(crate::Contact::from));
        others.retain(|other| other.address != self.config.address);
        others.sort_by_key(|other| (other.address, other.session.is_none()));
        others.dedup_by_key(|other| other.address);
        self.origin.confirm();
        match &mut self.fence {
            Some(fence) => fence.recover(now, &others, generation),
            None => self.emit(Event::RecoveryFailed(
                "this node belongs to no cluster that has arbiters".into(),
            )),
        }
        self.settle(now);
    }

    /// State to sync to disk before anything more is published or sent.
    pub fn poll_store(&mut self) -> Option<Vec<u8>> {
        let fence_changed = self.fence.as_mut().and_then(Fence::poll_store).is_some();
        self.unstored |= self.origin.take_unstored();
        if !(std::mem::take(&mut self.unstored) || fence_changed) {
            return None;
        }
        let state = State {
            cluster_name: self.config.cluster_name.clone(),
            charter: self.ring.charter()?.clone(),
            id: self.ring.has_id().then_some(self.ring.me().id),
            start_count: self.start_count,
            fence: self.fence.as_ref().map(|fence| fence.state().clone()),
            past: self.origin.past(),
        };
        Some(state.encode())
    }

    /// The routing table and neighbours, to save now and then. Losing them is harmless.
    pub fn save_hints(&self) -> Vec<u8> {
        let (neighbours, tables) = (self.ring.known_addresses(), self.tables.save());
        Hints { cluster: self.cluster(), neighbours, range: self.ring.wish(), tables }.encode()
    }

    /// Moves on to the next serial if the last snapshot is out of date.
    fn renew_snapshot(&mut self) -> bool {
        let is_unattended = self.health.is_unattended().into();
        let basis =
            Some([self.ring.changes(), self.tables.serial(), self.served_changes, is_unattended]);
        if std::mem::replace(&mut self.published, basis) == basis && !self.shards.wants_snapshot() {
            return false;
        }
        self.shards.next_snapshot();
        let ends = self.served.iter().chain(&self.finishing).map(|lease| lease.until);
        self.published_until = ends.fold(self.published_until, Time::max);
        true
    }

    /// A new snapshot, if the last one is out of date. The first call always returns one.
    pub fn poll_snapshot(&mut self) -> Option<Snapshot> {
        self.renew_snapshot().then(|| self.snapshot())
    }

    /// For a driver without shards, in place of [`Node::poll_snapshot`] and
    /// [`Node::handle_vitals`]: builds no routing table.
    pub fn skip_snapshot(&mut self, now: Time) {
        while self.renew_snapshot() {
            self.routes = RoutesCache::default();
            for shard in 0..self.config.shards {
                self.shards
                    .report(shard, Vitals { serial: self.shards.serial(), ..Vitals::default() });
            }
            if self.release.finishing().is_some() {
                self.settle(now);
            }
        }
    }

    /// The current state as a snapshot, for inspection. Shards take only [`Node::poll_snapshot`].
    pub fn snapshot(&mut self) -> Snapshot {
        Snapshot {
            serial: self.shards.serial(),
            me: self.ring.me(),
            name: self.config.name.clone(),
            cluster: self.cluster(),
            keys: self.config.keys.clone(),
            served: self.served.clone(),
            finishing: self.finishing.clone(),
            held: self.ring.held(),
            routes: self.routes.get(&self.tables, &self.ring),
            relays: self.ring.relays(),
            witnesses: self.witnesses(),
            is_unattended: self.health.is_unattended(),
        }
    }

    /// The next datagram for the control socket.
    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        self.link.poll_transmit()
    }

    /// The next event.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Whether the process should end, and whether that is a failure.
    pub fn exit(&self) -> Option<Result<(), Fatal>> {
        self.exit.clone()
    }
}
