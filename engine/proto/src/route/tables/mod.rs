//! The machine that keeps one node's routing tables. Each submodule adds one of its duties.

mod collect;
mod copy;
mod doubt;
mod flood;
mod learn;
mod lookup;
mod overlay;
mod probe;
mod repair;
mod requests;
mod size;
mod tree;
mod view;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use super::{
    Condition, Entry, Event, Life, Message, Reply, Request, Role, Spread, TableConfig,
    budget::Bucket, burst_bytes, queue::Queue, saved, store::Store, watch::Watch,
};
use crate::{
    Contact, Id, Member, Name, Peer, Point, Range, Time,
    limits::route::{ANNOUNCE_DELAY_MAX, BATCH_INTERVAL, HEADER_BYTES, OUTBOX_MAX, WATCH_INTERVAL},
};
use probe::Silence;
use requests::Purpose;

/// The share of the budget for watching a router and being watched.
const WATCH_SHARE: f64 = 0.1;
/// A watcher probes one suspect at a time while its bucket holds less than this share.
const WATCH_RESERVE: f64 = 0.5;

/// A change to the member list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MemberEvent {
    /// A node, possibly this one, came online.
    Joined(Member),
    /// A node left or crashed.
    Left(Member),
}

/// What a node keeps for one ring, besides its entries.
#[derive(Debug, Default)]
struct Lane {
    /// Events that start here.
    announcements: Queue,
    flood: flood::Flood,
    collector: collect::Collector,
    recent: tree::Recent,
    copy: Option<copy::Copy>,
    overlay: overlay::Overlay,
}

/// One node's routing tables.
#[derive(Debug)]
pub struct Tables {
    config: TableConfig,
    rng: fastrand::Rng,
    now: Time,
    /// This node's latest entry, which it keeps after it has left.
    me: Option<Arc<Entry>>,
    is_member: bool,
    condition: Condition,
    /// Through whom this node last joined as a router.
    via: Option<Peer>,
    watch: Watch,
    /// Whether news of this life has yet to go out to all. A move would mean nothing to them.
    is_unannounced: bool,
    /// The leaf set of the base ring.
    leaves: Vec<Peer>,
    /// The lives of leaves that others have called ended.
    rumours: BTreeMap<Id, Life>,
    is_isolated: bool,
    store: Store,
    lanes: Vec<Lane>,
    /// Entries from an earlier stay, until a member has said which are still online.
    saved: Vec<Arc<Entry>>,
    bucket: Bucket,
    /// What floods have cost lately, or would have.
    flood_load: Bucket,
    /// What waves have cost the average node lately.
    wave_load: Bucket,
    /// Until then, announcements wait for the table copy.
    announce_by: Time,
    requests: requests::Requests,
    repair: repair::Repair,
    size: size::Size,
    doubt: doubt::Doubt,
    review_at: Time,
    redirect_at: Time,
    slow_probe: overlay::SlowProbe,
    serial: u64,
    is_changed: bool,
    batch_ends: Time,
    due: Time,
    outbox: VecDeque<(Contact, Message)>,
    events: VecDeque<MemberEvent>,
}

impl Tables {
    /// Starts from the bytes of [`Tables::save`], which are ignored if damaged.
    pub fn new(now: Time, config: TableConfig, seed: u64, saved: Option<&[u8]>) -> Tables {
        Tables {
            rng: fastrand::Rng::with_seed(seed),
            now,
            me: None,
            is_member: false,
            condition: Condition::Able,
            via: None,
            watch: Watch::default(),
            is_unannounced: false,
            leaves: Vec::new(),
            rumours: BTreeMap::new(),
            is_isolated: false,
            store: Store::new(config.clone()),
            lanes: (0..config.ring_count()).map(|_| Lane::default()).collect(),
            saved: saved.and_then(saved::decode).unwrap_or_default(),
            bucket: Bucket::new(config.budget.into()),
            flood_load: Bucket::new(f64::from(config.budget) * flood::BUDGET_SHARE),
            wave_load: Bucket::new(f64::from(config.budget) * collect::BUDGET_SHARE),
            announce_by: now,
            requests: requests::Requests::default(),
            repair: repair::Repair::new(),
            size: size::Size::new(now, &config),
            doubt: doubt::Doubt::default(),
            review_at: Time::NEVER,
            redirect_at: now,
            slow_probe: overlay::SlowProbe::default(),
            serial: 0,
            is_changed: false,
            batch_ends: now,
            due: Time::NEVER,
            outbox: VecDeque::new(),
            events: VecDeque::new(),
            config,
        }
    }

    /// Announces this node, and fetches or reconciles its table through `via`. A founder has no
    /// `via`. It may be called again, after [`Tables::leave`] or to take in another ring. A router
    /// turns into an owner.
    pub fn join(&mut self, now: Time, me: Member, start_count: u32, via: Option<Peer>) {
        self.now = now;
        self.enter(self.next_entry(me, start_count, false), via);
    }

    /// As [`Tables::join`], for a node that routes and owns nothing. An owner with the same ID turns
    /// into a router, and keeps its table.
    pub fn join_as_router(
        &mut self,
        now: Time,
        me: Peer,
        name: Name,
        start_count: u32,
        via: Option<Peer>,
    ) {
        self.now = now;
        let was_owner = self.member().is_some_and(|old| old.is_owner() && old.peer == me);
        let range = Range::new(me.id, me.id + Id::ONE);
        let entry = self.next_entry(Member { peer: me, name, range }, start_count, true);
        self.via = via.or(self.leaves.first().copied()).or(self.via);
        self.via.into_iter().for_each(|via| self.watch.meet(via));
        self.watch.note_watched(now, self.watch_interval());
        self.leaves.clear();
        self.accept_rumours();
        if !was_owner {
            return self.enter(entry, via);
        }
        // As with a leave, the news waits for nothing.
        self.announce_by = now;
        self.lanes.iter_mut().for_each(|lane| lane.flood.next_at = now);
        self.announce_self(entry.clone());
        self.tell_holders(Event::Online(Arc::new(entry)));
        self.settle();
    }

    /// Labels this node's entry, now or when it joins.
    pub fn set_condition(&mut self, now: Time, condition: Condition) {
        (self.now, self.condition) = (now, condition);
        if let Some(me) = self.member().filter(|me| me.role.condition != condition) {
            let (life, role) = (me.life.next().unwrap_or(me.life), Role { condition, ..me.role });
            self.announce_self(Entry { life, moves: 0, role, ..Entry::clone(&me) });
            self.settle();
        }
    }

    fn next_entry(&self, me: Member, start_count: u32, is_router: bool) -> Entry {
        let first = Life { starts: start_count, returns: 0 };
        let life =
            self.me.as_ref().and_then(|old| old.life.next()).map_or(first, |next| next.max(first));
        let role = Role { is_router, condition: self.condition };
        Entry { peer: me.peer, name: me.name, start: Point(me.range.start), life, moves: 0, role }
    }

    fn enter(&mut self, me: Entry, via: Option<Peer>) {
        let now = self.now;
        if self.is_member && self.my_id() != me.peer.id {
            self.leave(now);
        }
        if self.me.is_some() {
            self.saved = self.store.entries().cloned().collect();
        }
        if !self.is_member {
            // Whom a node buried before it withdrew says more about it than about them.
            self.store.forget_all_offline();
            self.rumours.clear();
            self.store.reshape(me.peer.id, self.store.bits());
        }
        self.is_member = true;
        self.announce_by = now + ANNOUNCE_DELAY_MAX;
        self.announce_self(me);
        self.begin_copies(via);
        self.review_soon();
        self.settle();
    }

    /// This node's intent has changed.
    pub fn set_range(&mut self, now: Time, range: Range) {
        self.now = now;
        if let Some(me) = self.member().filter(|me| me.is_owner() && me.start.0 != range.start) {
            self.announce_move(&me, Point(range.start));
            self.settle();
        }
    }

    /// Takes the leaf set of the base ring, in any order.
    pub fn set_leaves(&mut self, now: Time, leaves: &[Member]) {
        self.now = now;
        let peers = leaves.iter().map(|leaf| leaf.peer);
        if !peers.clone().eq(self.leaves.iter().copied()) {
            self.leaves = peers.clone().collect();
            peers.for_each(|leaf| self.drop_predecessors_of(leaf));
            self.accept_rumours();
            self.review_soon();
            self.repair_after_change();
            self.settle();
        }
    }

    /// Says whether all other nodes have fallen silent. The fault is then most likely this node's,
    /// so it drops those that it cannot reach, but tells nobody.
    pub fn set_isolated(&mut self, is_isolated: bool) {
        self.is_isolated = is_isolated;
    }

    /// This node has found `peer` dead.
    pub fn announce_gone(&mut self, now: Time, peer: Peer) {
        self.now = now;
        match self.store.is_router(&peer) {
            // It may only have fallen silent in the ring that it has left.
            true => self.probe(peer, None, Silence::Announce),
            false => self.bury(peer),
        }
        self.settle();
    }

    /// Announces that this node is gone. Its tables go on routing, but are no longer kept fresh.
    pub fn leave(&mut self, now: Time) {
        self.now = now;
        let Some(me) = self.member() else { return };
        self.is_member = false;
        self.announce(me.gone());
        self.tell_holders(me.gone());
        self.requests.keep_only_events();
        self.watch = Watch::default();
        self.lanes.iter_mut().for_each(|lane| lane.copy = None);
        self.store.rings().for_each(|ring| self.pass_collected_on(ring));
        self.settle();
    }

    /// Whether every event that depends on this node has left it.
    pub fn is_flushed(&self) -> bool {
        let is_idle = |lane: &Lane| lane.announcements.is_empty() && lane.collector.len() == 0;
        self.lanes.iter().all(is_idle) && !self.requests.carries_events()
    }

    /// Changes the budget, and how events travel within it, and fills the bucket.
    pub fn set_budget(&mut self, now: Time, budget: u32, spread: Spread) {
        self.now = now;
        (self.config.budget, self.config.spread) = (budget, spread);
        self.bucket = Bucket::new(budget.into());
        self.wave_load = Bucket::new(f64::from(budget) * collect::BUDGET_SHARE);
        self.flood_load = Bucket::new(f64::from(budget) * flood::BUDGET_SHARE);
        self.settle();
    }

    /// Takes a message.
    pub fn handle(&mut self, now: Time, from: Contact, message: Message) {
        self.now = now;
        self.spend(&message);
        match message {
            Message::Request(ticket, request) => {
                let reply = self.answer(from, request);
                self.send(from, Message::Reply(ticket, reply));
            }
            Message::Reply(ticket, reply) => self.handle_reply(from, ticket, reply),
            _ if !self.is_member => {}
            Message::Report(events) => self.handle_report(from, &events),
            Message::Wave(wave) => self.handle_wave(&wave),
            Message::Digests { scope, digests } => self.handle_digests(from, scope, &digests),
            Message::Bucket { scope, digests } => self.handle_bucket(from, scope, &digests),
            Message::Corrections { scope, events, wanted } => {
                self.handle_corrections(from, scope, &events, &wanted)
            }
        }
        self.settle();
    }

    /// Does what is due.
    pub fn handle_timeout(&mut self, now: Time) {
        self.now = now;
        if now >= self.due {
            self.settle();
        }
    }

    /// When [`Tables::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Time {
        self.due
    }

    /// The next message to send.
    pub fn poll_transmit(&mut self) -> Option<(Contact, Message)> {
        self.outbox.pop_front()
    }

    /// The next change to the member list.
    pub fn poll_event(&mut self) -> Option<MemberEvent> {
        self.events.pop_front()
    }

    /// Rises when [`Tables::routes`] would give something new, once for a batch of changes.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// The table, for [`Tables::new`].
    pub fn save(&self) -> Vec<u8> {
        // Until the old table has been used, it is worth more than the new one.
        match self.saved.is_empty() {
            true => saved::encode(self.store.entries()),
            false => saved::encode(self.saved.iter()),
        }
    }

    /// Runs after every input. Each duty does what is due, and says when it is due next.
    fn settle(&mut self) {
        self.resend_requests();
        let mut due = Time::NEVER;
        if self.is_member {
            due = self.resize().min(self.resume_copies()).min(self.review());
            due = due.min(self.probe_slowly()).min(self.compare_digests()).min(self.keep_watch());
        }
        for ring in self.store.rings() {
            due = due.min(self.send_announcements(ring)).min(self.send_gathered(ring));
            due = due.min(self.send_report(ring)).min(self.send_wave(ring));
        }
        due = due.min(self.weigh_doubt());
        if self.is_changed && self.now >= self.batch_ends {
            self.serial += 1;
            self.is_changed = false;
            self.batch_ends = self.now + BATCH_INTERVAL;
        } else if self.is_changed {
            due = due.min(self.batch_ends);
        }
        self.due = due.min(self.requests.due());
    }

    fn watch_interval(&self) -> Duration {
        self.bucket.time_for(4 * (HEADER_BYTES + 8), WATCH_SHARE).max(WATCH_INTERVAL)
    }

    fn keep_watch(&mut self) -> Time {
        let Some(me) = self.member() else { return Time::NEVER };
        if let Some(charge) = self.watch.poll_charge() {
            let silence = if charge.is_witnessed { Silence::Announce } else { Silence::Lost };
            charge.suspects.into_iter().for_each(|suspect| self.probe(suspect, None, silence));
        }
        let (now, interval) = (self.now, self.watch_interval());
        if now >= self.watch.due(&self.store, &me, interval) {
            for ward in self.watch.round(now, &self.store, &me) {
                self.request(ward.peer, Request::Watch(ward.tag().to_le_bytes()), Purpose::Watch);
            }
            if self.is_unwatched() || (self.am_router() && self.owner_count() == 0) {
                self.seek_others(&me);
            }
        }
        let due = self.watch.due(&self.store, &me, interval);
        if self.am_router() && !self.is_unwatched() {
            due.min(self.watch.watched_until())
        } else {
            due
        }
    }

    /// Shows this router's entry to its watcher and to a node that it has lost. Whoever has buried
    /// it says so, and it then begins a new life.
    fn seek_others(&mut self, me: &Arc<Entry>) {
        let after = self.store.round_from(0, me.peer.id + Id::ONE).next();
        let watcher = after
            .map(|(_, entry)| entry.peer)
            .filter(|&peer| peer != me.peer && self.is_unwatched());
        let acquaintance = self
            .watch
            .next_acquaintance()
            .filter(|peer| self.store.covers(peer.id) && self.store.get(peer.id).is_none());
        acquaintance.into_iter().for_each(|peer| self.probe_if_missing(peer));
        for peer in watcher.into_iter().chain(acquaintance) {
            let (scope, events) = (self.store.scope(0), vec![Event::Online(me.clone())]);
            self.send(peer.contact(), Message::Corrections { scope, events, wanted: Vec::new() });
        }
    }

    fn handle_watch(&mut self, tag: [u8; 4]) -> Reply {
        self.watch.note_watched(self.now, self.watch_interval());
        match self.member() {
            Some(me) if me.tag().to_le_bytes() == tag => Reply::Accepted,
            _ => self.handle_probe(None),
        }
    }

    fn conclude_watch(&mut self, ward: Peer, reply: Option<Reply>) {
        let Some(me) = self.member() else { return };
        match reply {
            Some(Reply::Accepted) => self.watch.note_answer(),
            Some(_) => self.conclude_probe(ward, Silence::Announce, reply),
            None => {
                let mut rings = self.store.rings();
                let Some(ring) = rings.find(|&ring| self.store.ring_covers(ring, ward.id)) else {
                    return;
                };
                let (place, is_frugal) =
                    ((ring, self.config.position(ring, ward.id)), !self.has_budget(WATCH_RESERVE));
                let witnesses =
                    self.watch.open_inquiry(&self.store, &me, place, is_frugal, &mut self.rng);
                for witness in witnesses.into_iter().flatten() {
                    self.request(witness, Request::Probe(None), Purpose::Witness);
                }
            }
        }
    }

    fn am_router(&self) -> bool {
        self.me.as_ref().is_some_and(|me| !me.is_owner())
    }

    /// Whether this is a router that may have been buried, and so gets no news.
    fn is_unwatched(&self) -> bool {
        self.am_router() && self.now >= self.watch.watched_until()
    }

    /// For a router, which has no leaves: a node that may know what it does not.
    fn guide(&mut self) -> Option<Peer> {
        let (me, via) = (self.member().filter(|me| !me.is_owner())?, self.via);
        let others = self.store.entries().map(|entry| entry.peer).filter(|&peer| peer != me.peer);
        self.rng.choice(others.chain(via).collect::<Vec<_>>())
    }

    /// This node's entry, while it is in the ring.
    fn member(&self) -> Option<Arc<Entry>> {
        self.me.clone().filter(|_| self.is_member)
    }

    fn my_id(&self) -> Id {
        self.me.as_ref().map_or(Id::ZERO, |me| me.peer.id)
    }

    fn lane(&mut self, ring: u8) -> &mut Lane {
        &mut self.lanes[usize::from(ring)]
    }

    fn send(&mut self, to: Contact, message: Message) {
        if self.outbox.len() < OUTBOX_MAX {
            self.spend(&message);
            self.outbox.push_back((to, message));
        }
    }

    fn spend(&mut self, message: &Message) {
        self.bucket.spend(self.now, message.wire_bytes(), 2 * self.burst_bytes());
    }

    fn burst_bytes(&self) -> usize {
        burst_bytes(self.config.budget, self.store.online_len().max(self.size.recent_entries))
    }

    /// When the bucket will hold at least this share of its tokens.
    fn budget_at(&self, share: f64) -> Time {
        self.now + self.bucket.wait(self.now, (self.burst_bytes() as f64 * (1.0 - share)) as usize)
    }

    fn has_budget(&self, share: f64) -> bool {
        self.budget_at(share) <= self.now
    }
}
