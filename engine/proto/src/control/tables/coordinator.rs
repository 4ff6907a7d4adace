//! The coordinator: it hands each input to the part that it concerns, and carries out the errands.

use std::{collections::VecDeque, net::SocketAddr};

use super::{
    atlas::{Atlas, Effect, MemberEvent, Sighting, saved::SavedTable, view},
    exchange::*,
    protocol::*,
    spread::{self, Flood, RELAY_RESERVE, Tree, Waves},
    upkeep::{explore::Explorer, *},
};
use crate::{
    Contact, Id, Member, Name, Occupancy, Peer, Point, Range, Route, Time,
    limits::{ring::LEAVES_PER_SIDE, route::*},
    snapshot::{Chart, Routes},
};

/// The [`Scene`] for one call of a duty. A method would borrow the duty too.
macro_rules! scene {
    ($tables:ident) => {
        &mut Scene {
            now: $tables.now,
            atlas: &$tables.atlas,
            store: $tables.atlas.store(),
            budget: $tables.courier.budget(),
            is_copying: $tables.downloads.under_way(),
            via: $tables.via,
            rng: &mut $tables.rng,
            errands: &mut $tables.errands,
        }
    };
}

/// One node's routing tables.
#[derive(Debug)]
pub struct Tables {
    now: Time,
    due: Time,
    rng: fastrand::Rng,
    via: Option<Peer>,
    errands: VecDeque<Errand>,
    atlas: Atlas,
    courier: Courier,
    flood: Flood,
    waves: Waves,
    tree: Tree,
    downloads: Downloads,
    size: TableSize,
    repair: Repair,
    review: Review,
    explorer: Explorer,
    watch: Watch,
    edition: Edition,
}

#[expect(clippy::unnecessary_mut_passed, reason = "one macro serves duties that only read too")]
impl Tables {
    /// Starts from the bytes of [`Tables::save`], which are ignored if damaged.
    pub fn new(now: Time, config: TableConfig, seed: u64, saved: Option<&[u8]>) -> Tables {
        Tables {
            now,
            due: Time::NEVER,
            rng: fastrand::Rng::with_seed(seed),
            via: None,
            errands: VecDeque::new(),
            courier: Courier::new(Budget::new(config.budget)),
            flood: Flood::new(config.budget, config.spread),
            waves: Waves::new(config.budget),
            tree: Tree::default(),
            downloads: Downloads::new(saved),
            size: TableSize::new(now, config.table_size()),
            repair: Repair::new(),
            review: Review::default(),
            explorer: Explorer::default(),
            watch: Watch::default(),
            edition: Edition::default(),
            atlas: Atlas::new(config),
        }
    }

    /// Has this node's entry show its `--weight`.
    pub fn with_weight(mut self, weight: u16) -> Tables {
        self.atlas.set_weight(weight);
        self
    }

    /// Announces this node, and fetches or reconciles its table through `via`. A founder has no
    /// `via`. It may be called again, after [`Tables::leave`] or to take in another ring. A router
    /// turns into an owner.
    pub fn join(&mut self, now: Time, me: Member, start_count: u32, via: Option<Peer>) {
        self.enter(now, me, start_count, via, false);
        self.settle(now);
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
        self.via = via.or(self.atlas.leaves().peers().first().copied()).or(self.via);
        let member = Member { peer: me, name, range: Range::new(me.id, me.id + Id::ONE) };
        if self.atlas.member().is_some_and(|old| old.is_owner() && old.peer == me) {
            self.give_up_keys(|atlas| atlas.enter(now, member, start_count, true));
        } else {
            self.enter(now, member, start_count, via, true);
        }
        self.via.into_iter().for_each(|via| self.watch.meet(via));
        self.watch.note_watched(scene!(self));
        self.settle(now);
    }

    /// Announces that this node is gone. Its tables go on routing, but are no longer kept fresh.
    pub fn leave(&mut self, now: Time) {
        if self.atlas.member().is_some() {
            self.now = now;
            self.give_up_keys(|atlas| atlas.leave(now));
            self.courier.cancel(|purpose| !purpose.carries_events());
            self.downloads.keep_rings(0);
            self.watch = Watch::default();
            self.rings().for_each(|ring| self.waves.pass_collected_on(scene!(self), ring));
            self.settle(now);
        }
    }

    /// Labels this node's entry, now or when it joins.
    pub fn set_condition(&mut self, now: Time, condition: Condition) {
        self.atlas.set_condition(now, condition);
        self.settle_if_changed(now);
    }

    /// This node's intent has changed.
    pub fn set_range(&mut self, now: Time, range: Range) {
        self.atlas.set_start(now, Point(range.start));
        self.settle_if_changed(now);
    }

    /// Takes the leaf set of the base ring, in any order.
    pub fn set_leaves(&mut self, now: Time, leaves: &[Member]) {
        self.atlas.set_leaves(now, leaves.iter().map(|leaf| leaf.peer).collect());
        self.settle_if_changed(now);
    }

    /// Says whether all other nodes have fallen silent. The fault is then most likely this node's,
    /// so it drops those that it cannot reach, but tells nobody.
    pub fn set_isolated(&mut self, is_isolated: bool) {
        self.atlas.set_isolated(is_isolated);
    }

    /// Changes the budget, and how events travel within it, and fills the bucket.
    pub fn set_budget(&mut self, now: Time, budget: u32, spread: Spread) {
        *self.courier.budget_mut() = Budget::new(budget);
        self.flood.set_budget(budget, spread);
        self.waves.set_budget(budget);
        self.settle(now);
    }

    /// This node has found `peer` dead.
    pub fn announce_gone(&mut self, now: Time, peer: Peer) {
        match self.is_router(&peer) {
            // It may only have fallen silent in the ring that it has left.
            true => scene!(self).probe(peer, None, Silence::Announce),
            false => self.atlas.bury(now, peer),
        }
        self.settle(now);
    }

    /// A shard was told that it used a stale route.
    pub fn handle_redirect(&mut self, now: Time, route: Route) {
        self.now = now;
        if self.atlas.member().is_some() && self.review.follow(scene!(self), route) {
            self.repair.prefer(Some(route.peer));
            self.repair.after_change(scene!(self));
        }
        self.settle(now);
    }

    /// Takes a message.
    pub fn handle(&mut self, now: Time, from: Contact, message: TableMessage) {
        self.now = now;
        self.courier.budget_mut().spend(now, message.wire_bytes());
        match message {
            TableMessage::Request(ticket, query) => {
                let reply = TableMessage::Reply(ticket, self.answer(from, query));
                self.errands.push_back(Errand::Send(from, reply));
            }
            TableMessage::Reply(ticket, reply) => {
                let concluded = self.courier.take_reply(from, ticket, reply);
                concluded.into_iter().for_each(|concluded| self.conclude(concluded));
            }
            _ if self.atlas.member().is_none() => {}
            TableMessage::Report(events) => {
                for event in events.iter() {
                    let Some(effect) = self.atlas.learn(now, event) else { continue };
                    self.size.count(event);
                    self.flood.relay(scene!(self), from, event, effect);
                }
            }
            TableMessage::Wave(wave) => self.handle_wave(&wave),
            comparison @ (TableMessage::Digests { .. }
            | TableMessage::Bucket { .. }
            | TableMessage::Corrections { .. }) => {
                self.repair.handle(scene!(self), from, comparison)
            }
        }
        self.settle(now);
    }

    /// Does what is due.
    pub fn handle_timeout(&mut self, now: Time) {
        if now >= self.due {
            self.settle(now);
        }
    }

    /// When [`Tables::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Time {
        self.due
    }

    /// The next message to send.
    pub fn poll_transmit(&mut self) -> Option<(Contact, TableMessage)> {
        self.courier.poll_transmit()
    }

    /// How many messages have found the outbox full since the last call.
    pub fn take_overflow(&mut self) -> u64 {
        self.courier.take_overflow()
    }

    /// The next change to the member list.
    pub fn poll_event(&mut self) -> Option<MemberEvent> {
        self.atlas.poll_event()
    }

    /// Whether every event that depends on this node has left it.
    pub fn is_flushed(&self) -> bool {
        let is_unanswered = self.courier.unanswered().any(Purpose::carries_events);
        self.flood.is_flushed() && self.waves.len() == 0 && !is_unanswered
    }

    /// Rises when [`Tables::routes`] would give something new, once for a batch of changes.
    pub fn serial(&self) -> u64 {
        self.edition.serial()
    }

    /// The table as it is now, whose bytes are for [`Tables::new`].
    pub fn save(&self) -> SavedTable {
        self.downloads.save(self.atlas.store())
    }

    /// The snapshot for the shards of node `me`. The routes in `near` override the tables. It shares
    /// with the `last` one all that has not changed.
    pub fn routes(&self, me: Peer, near: &[Route], last: Option<&Routes>) -> Routes {
        // With entries still missing, the others would seem to own the gaps.
        let (store, is_complete) = (self.atlas.store(), !self.downloads.under_way()[0]);
        let chart = Chart {
            listings: store.by_id(),
            region: self.region().range(),
            owners: if is_complete { self.owner_count() } else { 0 },
            ranges_over: &|keys| if is_complete { view::ranges_over(store, keys) } else { vec![] },
        };
        let routes = Routes::charted(me, near, self.atlas.contacts().all(), chart, last);
        let is_watched = |peer: &Peer| near.iter().any(|leaf| leaf.peer == *peer);
        if self.edition.is_doubted() { routes.doubting(is_watched) } else { routes }
    }

    /// The owner of `key` by a table that covers the whole ring, without building a snapshot.
    pub fn owner_of(&self, key: Id) -> Option<Peer> {
        view::owner_of(self.atlas.store(), key).map(|entry| entry.peer)
    }

    /// The online nodes of the base region, this one included, in ID order. A router has the range
    /// that holds only its ID.
    pub fn members(&self) -> Vec<Member> {
        let (store, mut members) = (self.atlas.store(), self.owners());
        let routers = store.round_from(0, Id::ZERO).filter(|entry| !entry.is_owner());
        members.extend(routers.map(|entry| view::as_member(store, entry)));
        members.sort_by_key(|member| member.peer.id);
        members
    }

    /// Those of [`Tables::members`] that are not routers.
    pub fn owners(&self) -> Vec<Member> {
        view::ranges(self.atlas.store()).map(view::member).collect()
    }

    /// How many [`Tables::members`] there are.
    pub fn member_count(&self) -> usize {
        self.atlas.store().ring_len(0)
    }

    /// How many [`Tables::owners`] there are.
    pub fn owner_count(&self) -> usize {
        self.member_count() - self.atlas.store().routers(0)
    }

    /// Whether the tables have that very process online as a router.
    pub fn is_router(&self, peer: &Peer) -> bool {
        self.atlas.store().is_router(peer)
    }

    /// The members that are ailing or sick. It takes no walk over the table.
    pub fn unwell(&self) -> impl Iterator<Item = (Peer, Condition)> {
        self.atlas.store().unwell().map(|entry| (entry.peer, entry.role.condition))
    }

    /// How many of the other members are able.
    pub fn others_able(&self) -> usize {
        self.atlas.store().others_able()
    }

    /// Where the member at `address` is, or else one with this `name`.
    pub fn whereabouts(&self, address: SocketAddr, name: &Name) -> Option<SocketAddr> {
        let members = || self.atlas.store().round_from(0, Id::ZERO);
        let found = members().find(|entry| entry.peer.address == address);
        found
            .or_else(|| members().find(|entry| entry.name.is(name)))
            .map(|entry| entry.peer.address)
    }

    /// The role of each of [`Tables::members`], in the same order.
    pub fn roles(&self) -> impl Iterator<Item = (Peer, Role)> {
        self.atlas.store().round_from(0, Id::ZERO).map(|entry| (entry.peer, entry.role))
    }

    /// The weight of each of [`Tables::owners`], in the same order.
    pub(crate) fn weights(&self) -> impl Iterator<Item = (Peer, u16)> {
        self.atlas.store().owners_from(0, Id::ZERO).map(|entry| (entry.peer, entry.role.weight))
    }

    /// How many nodes are online in the tables.
    pub fn len(&self) -> usize {
        self.atlas.store().online_len()
    }

    /// Whether no node is.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The part of the ring that [`Tables::members`] covers.
    pub fn region(&self) -> Region {
        self.atlas.store().scope(0).region
    }

    /// Whether the table is complete and covers the whole ring.
    pub fn is_whole_ring(&self) -> bool {
        let is_complete = self.atlas.member().is_some() && !self.downloads.under_way()[0];
        is_complete && self.region() == Region::WHOLE
    }

    /// Every queue and table with its bound.
    pub fn occupancy(&self) -> Vec<Occupancy> {
        let store = self.atlas.store();
        let (rings, size) = (usize::from(store.config().ring_count()), store.config().table_size());
        let contacts_max = rings * (Region::BITS_MAX as usize + 2 * LEAVES_PER_SIDE);
        [
            // This node's own entry gets in even when the table is full.
            ("table_online", store.online_len(), store.online_bound() + 1),
            ("table_offline", store.offline_len(), store.offline_bound()),
            ("table_contacts", self.atlas.contacts().all().count(), contacts_max),
            ("table_holders", self.explorer.holders_len(), HOLDERS_MAX),
            ("table_events", self.flood.len() + self.waves.len(), 4 * rings * size),
            ("table_requests", self.courier.unanswered().count(), Purpose::KINDS * REQUESTS_MAX),
            ("table_outbox", self.courier.outbox_len(), OUTBOX_MAX),
            ("table_member_events", self.atlas.events_len(), MEMBER_EVENTS_MAX),
        ]
        .map(|(name, len, bound)| Occupancy { name, len, bound })
        .into()
    }

    fn rings(&self) -> std::ops::Range<u8> {
        self.atlas.store().rings()
    }

    fn enter(&mut self, now: Time, me: Member, starts: u32, via: Option<Peer>, is_router: bool) {
        self.now = now;
        if self.atlas.store().my_id() != me.peer.id {
            self.leave(now);
        }
        if self.atlas.state().is_some() {
            self.downloads.start_from(self.atlas.store());
        }
        self.atlas.enter(now, me, starts, is_router);
        self.courier.cancel(Purpose::needs_regions);
        self.downloads.begin(scene!(self), via);
        self.review.schedule(now + REVIEW_DELAY);
    }

    /// Makes the `change` after which this node owns nothing. News of that waits for nothing.
    fn give_up_keys(&mut self, change: impl FnOnce(&mut Atlas)) {
        let holders = self.explorer.take_holders(scene!(self));
        change(&mut self.atlas);
        self.downloads.hurry();
        self.flood.hurry();
        let report = TableMessage::Report(self.atlas.state().into_iter().collect());
        self.errands.extend(holders.into_iter().map(|holder| Errand::Send(holder, report.clone())));
    }

    fn handle_wave(&mut self, wave: &Wave) {
        let news = wave.events.iter().filter(|event| self.atlas.learn(self.now, event).is_some());
        // Only news, or waves could circle among newcomers.
        if news.inspect(|event| self.size.count(event)).count() > 0 {
            spread::pass_to_newcomer(scene!(self), wave);
        }
        if self.rings().contains(&wave.ring) && self.tree.note(wave, None) {
            self.waves.follow(scene!(self), wave);
        }
    }

    fn answer(&mut self, from: Contact, query: Query) -> Response {
        let (store, me) = (self.atlas.store(), self.atlas.member());
        let is_open = me.is_some() && query.ring() < store.config().ring_count();
        if let (true, Query::Recall(scope) | Query::Fetch(scope, ..)) = (is_open, &query) {
            let storm_share = self.waves.storm_share_left(scene!(self));
            if let Some(excuse) = self.downloads.excuse(scene!(self), scope.ring, storm_share) {
                return excuse;
            }
        }
        match query {
            Query::Probe(rumour) => {
                let rumour = rumour.filter(|rumour| store.subject(rumour) == Some(store.my_id()));
                rumour.and_then(|rumour| self.atlas.learn(self.now, &rumour));
                self.atlas.state().map_or(Response::Refused, Response::State)
            }
            Query::Watch(tag) => {
                self.watch.note_watched(scene!(self));
                let is_current = me.is_some_and(|me| me.tag() == tag);
                if is_current { Response::Accepted } else { self.answer(from, Query::Probe(None)) }
            }
            _ if !is_open => Response::Refused,
            // A whole table has no rotated rings of its own.
            Query::Collect(ring, ..) if !store.rings().contains(&ring) => Response::Refused,
            Query::Collect(ring, ..) if self.downloads.under_way()[ring] => Response::Refused,
            Query::Collect(ring, stage, events) => {
                events.iter().for_each(|event| drop(self.atlas.learn(self.now, event)));
                self.waves.collect(scene!(self), ring, stage, &events);
                Response::Accepted
            }
            Query::Span(wave, start, end) => {
                self.handle_wave(&wave);
                self.tree.answer_span(scene!(self), wave, Range::new(start.0, end.0))
            }
            Query::Shape => {
                let (nodes, (turn, wave_debt)) =
                    (self.size.nodes(&self.atlas) as u64, self.waves.pace(self.now));
                Response::Shape { nodes, churn: self.size.churn(), turn, wave_debt }
            }
            Query::Recall(scope) => upload::answer_recall(store, scope),
            Query::Fetch(scope, start, saved) => {
                upload::answer_fetch(store, scope, start.0, &saved)
            }
            Query::Find { ring, target, count, neighbour } => {
                self.explorer.note_holder(from);
                explore::answer_find(scene!(self), ring, target.0, count, neighbour)
            }
        }
    }

    fn conclude(&mut self, (peer, purpose, reply): Concluded) {
        let scene = scene!(self);
        match (purpose, reply) {
            (Purpose::Copy(0), Some(Response::Shape { nodes, churn, turn, wave_debt }))
                if self.downloads.awaits_shape() =>
            {
                let bits = self.size.adopt(scene, nodes, churn);
                self.reshape(bits);
                self.waves.adopt_pace(scene!(self), turn, wave_debt);
                self.downloads.fill(scene!(self), Some(peer));
            }
            (Purpose::Copy(ring), reply) => self.downloads.conclude(scene, ring, peer, reply),
            (Purpose::Probe(silence), reply) => self.review.conclude(scene, peer, silence, reply),
            (Purpose::Lookup(lookup), reply) => {
                explore::continue_lookup(scene, lookup, peer, reply)
            }
            (Purpose::Neighbour(ring), reply) => {
                explore::conclude_neighbour(scene, ring, peer, reply)
            }
            (Purpose::Witness, reply) => self.watch.hear_witness(scene, peer, reply),
            (Purpose::Watch, None) => self.watch.note_silence(scene, peer),
            (Purpose::Watch, Some(Response::Accepted)) => self.watch.note_answer(),
            (Purpose::Watch, reply) => self.review.conclude(scene, peer, Silence::Announce, reply),
            (_, Some(Response::Accepted)) => {}
            (Purpose::Offer(offer), _) => self.waves.pass_over(scene, offer, peer),
            (Purpose::Span(branch), _) => spread::take_over(scene, branch, peer),
        }
    }

    fn use_finding(&mut self, Finding { ring, target, goal, nearest, named }: Finding) {
        match goal {
            Goal::Source => self.downloads.found_source(scene!(self), ring, target, nearest),
            Goal::Partner => self.repair.compare_with(scene!(self), ring, nearest),
            Goal::Finger(bit) => self.atlas.note(Sighting::Finger(ring, bit, nearest)),
            Goal::Place => explore::consider_leaves(scene!(self), ring, &named),
        }
    }

    fn settle_if_changed(&mut self, now: Time) {
        self.now = now;
        if self.carry_out_all() {
            self.settle(now);
        }
    }

    /// Runs after every input. Each duty does what is due, and says when it is due next. Its errands
    /// may give work to another, so all go round until none has any.
    fn settle(&mut self, now: Time) {
        self.now = now;
        self.carry_out_all();
        while let Some(unanswered) = self.courier.resend(now) {
            self.conclude(unanswered);
            self.carry_out_all();
        }
        while self.poll_duties() {}
        let wave_time = self.waves.time_for(scene!(self), EVENT_BYTES_MAX);
        let is_prompt = self.is_whole_ring()
            && !self.watch.is_unwatched(now, &self.atlas)
            && !self.repair.is_wide(now)
            && wave_time <= PROMPT_WAVE_TIME_MAX
            && scene!(self).has_budget(RELAY_RESERVE);
        debug_assert!(self.errands.is_empty());
        self.edition.note_change(self.atlas.take_changed());
        self.due = self.due.min(self.edition.poll(now, is_prompt)).min(self.courier.due());
    }

    /// Returns whether any duty gave an errand.
    fn poll_duties(&mut self) -> bool {
        let (mut due, mut is_busy) = (Time::NEVER, false);
        let mut poll = |tables: &mut Tables, duty: &dyn Fn(&mut Tables) -> Time| {
            due = due.min(duty(tables));
            is_busy |= tables.carry_out_all();
        };
        if self.atlas.member().is_some() {
            poll(self, &Tables::resize);
            for ring in self.rings() {
                poll(self, &|it| it.downloads.resume(scene!(it), ring));
            }
            poll(self, &|it| it.review.poll(scene!(it)));
            poll(self, &|it| it.explorer.poll(scene!(it)));
            poll(self, &|it| it.repair.poll(scene!(it)));
            poll(self, &|it| it.watch.poll(scene!(it)));
        }
        let announce_by = self.downloads.announce_by();
        for ring in self.rings() {
            poll(self, &|it| it.flood.send_announcements(scene!(it), ring, announce_by));
            poll(self, &|it| it.waves.send_gathered(scene!(it), ring));
            poll(self, &|it| it.flood.send_relays(scene!(it), ring));
            poll(self, &|it| it.waves.send_collected(scene!(it), ring));
        }
        self.due = due;
        is_busy
    }

    /// Follows the budget once a minute, and the cluster's size at once.
    fn resize(&mut self) -> Time {
        let due = self.size.poll(scene!(self));
        self.atlas.expire(due);
        if !self.downloads.under_way().0.contains(&true)
            && let Some(bits) = self.size.wanted_bits(&self.atlas)
        {
            let wider_count = (bits > self.region().bits()).then(|| self.size.nodes(&self.atlas));
            self.reshape(bits);
            self.size.correct(&self.atlas, wider_count);
            match wider_count {
                Some(_) => self.rings().for_each(|ring| explore::find_contacts(scene!(self), ring)),
                None => self.downloads.fill(scene!(self), None),
            }
        }
        due
    }

    fn reshape(&mut self, bits: u32) {
        let had_rings = self.rings().end;
        if bits != self.region().bits() {
            self.atlas.reshape(bits);
            self.courier.cancel(Purpose::needs_regions);
            let rings = self.rings().len();
            self.flood.keep_rings(rings);
            self.waves.keep_rings(rings);
            self.tree.keep_rings(rings);
            self.downloads.keep_rings(rings);
        }
        // A joiner's announcement must also reach the rings that it has only now entered.
        if let Some(me) = self.atlas.member().filter(|_| self.downloads.under_way()[0]) {
            self.flood.announce(scene!(self), me.peer.id, &News::Online(me.clone()), had_rings);
        }
        self.fit_budget();
    }

    fn fit_budget(&mut self) {
        let entries = self.size.recent_entries().max(self.len());
        self.courier.budget_mut().fit(entries);
    }

    /// Carries out the atlas's effects and the duties' errands, and returns whether there were any.
    fn carry_out_all(&mut self) -> bool {
        let mut count = 0;
        loop {
            if let Some(effect) = self.atlas.poll_effect() {
                self.follow(effect);
            } else if let Some(errand) = self.errands.pop_front() {
                self.carry_out(errand);
            } else {
                self.fit_budget();
                return count > 0;
            }
            count += 1;
        }
    }

    fn follow(&mut self, effect: Effect) {
        let scene = scene!(self);
        match effect {
            Effect::Announce(id, event) => self.flood.announce(scene, id, &event, 0),
            Effect::Verify(leaf, rumour) => scene.probe(leaf, Some(rumour), Silence::Gone),
            Effect::Departed => {
                self.edition.note_departure(scene.now, self.atlas.store().online_len())
            }
            Effect::Changed { is_near } => {
                self.repair.after_change(scene);
                self.review.schedule(if is_near { scene.now + REVIEW_DELAY } else { Time::NEVER });
            }
        }
    }

    fn carry_out(&mut self, errand: Errand) {
        let (now, scene) = (self.now, scene!(self));
        match errand {
            Errand::Send(to, message) => self.courier.send(now, to, message),
            Errand::Ask(peer, query, purpose) => self.courier.ask(now, peer, query, purpose),
            Errand::LookUp(mut lookup) => match lookup.step(scene.atlas) {
                Some((next, query)) => scene.ask(next, query, Purpose::Lookup(lookup)),
                None => lookup.finish().into_iter().for_each(|finding| self.use_finding(finding)),
            },
            Errand::Learn(event) => drop(self.atlas.learn(now, &event)),
            Errand::Accept(event, source) => {
                if self.atlas.accept(now, &event).is_some() && matches!(event, News::Online(_)) {
                    // It may know of more that this node has missed.
                    self.repair.prefer(source);
                }
            }
            Errand::Bury(peer) => self.atlas.bury(now, peer),
            Errand::LoseSight(peer) => self.atlas.lose_sight_of(peer),
            Errand::Note(sighting) => self.atlas.note(sighting),
            Errand::Consider(ring, peers) => explore::consider_leaves(scene, ring, &peers),
            Errand::Gather(ring, events) => self.waves.offer(scene, ring, Stage::Gatherer, events),
            Errand::SendDown(wave) => self.tree.send_down(scene, wave),
            Errand::Flooding(events) => self.atlas.note_spread(&events),
            Errand::Passing(wave, storm_ends) => {
                self.flood.count(scene, wave.ring, &wave.events);
                self.atlas.note_spread(&wave.events);
                if wave.is_of_a_storm {
                    self.edition.fall_behind(now);
                    self.repair.pause(storm_ends);
                }
            }
            Errand::Copied(ring, source) => {
                self.edition.note_change(true);
                self.repair.prefer(source);
                self.repair.after_mismatch(scene);
                explore::find_contacts(scene, ring);
            }
            Errand::Review => self.review.schedule(now),
        }
    }
}
