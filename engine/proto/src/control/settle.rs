//! Carrying each layer's news to the others after every input.

use super::{Event, Fatal, Headcount, Init, Node, Rival, release::Terms};
use crate::{
    Consistency, Epoch, Range, Served, Time, Unready,
    control::{
        lease::Fence,
        ring::{RingEvent, Standing},
        tables::{Condition, MemberEvent, Tables},
    },
    limits::{
        lease::{LEASE, MOVE_TOGETHER, MOVE_TOGETHER_UNLEASED},
        ring::{EVENTS_MAX, GUIDES_MAX},
    },
};

impl Node {
    pub(super) fn settle(&mut self, now: Time) {
        self.shards.advance(now);
        loop {
            let changes = self.ring.changes();
            self.follow_health(now);
            self.follow_charter(now);
            while let Some(event) = self.ring.poll_event() {
                self.handle_ring_event(now, event);
            }
            self.follow_founding(now);
            self.follow_fence(now);
            self.release_drained(now);
            if self.ring.changes() == changes {
                break;
            }
        }
        self.follow_tables(now);
        self.update_guides(now);
        self.update_served(now);
        while let Some((address, reason)) = self.link.poll_refusal() {
            self.emit(Event::Refused { address, reason: reason.to_string() });
        }
        if self.ring.has_left()
            && self.release.finishing().is_none()
            && self.tables.is_flushed()
            && self.fence.as_ref().is_none_or(|fence| fence.may_exit(now))
        {
            self.exit.get_or_insert(Ok(()));
        }
        self.flush(now);
    }

    pub(super) fn emit(&mut self, event: Event) {
        if self.events.len() == EVENTS_MAX {
            self.events.pop_front();
        }
        self.events.push_back(event);
    }

    /// Starts leasing once the cluster turns out to be exclusive, and notes what must be stored.
    fn follow_charter(&mut self, now: Time) {
        let Some(charter) = self.ring.charter() else { return };
        if charter.consistency == Consistency::Exclusive && self.fence.is_none() {
            let config = &self.config;
            let mut fence =
                Fence::new(now, config.incarnation, config.address, None, self.fence_seed);
            if self.leaving {
                fence.set_leaving(now);
            }
            self.fence = Some(fence);
        }
        let identity = Some((charter.founder_address, self.ring.has_id()));
        self.unstored |= std::mem::replace(&mut self.stored_identity, identity) != identity;
    }

    fn handle_ring_event(&mut self, now: Time, event: RingEvent) {
        match event {
            RingEvent::Founded(cluster) => {
                self.follow_charter(now);
                if let Some(fence) = &mut self.fence {
                    fence.found(now);
                }
                if !self.founding.is_ordered() {
                    self.origin.found_unasked();
                }
                self.founding.finish(Init::Founded(cluster));
                self.emit(Event::Founded(cluster));
            }
            RingEvent::Entered { via } => {
                self.join_tables(now, via);
                self.emit(Event::Joined(self.ring.me().id));
            }
            RingEvent::Routing { via } => self.start_routing(now, Some(via)),
            RingEvent::Merged { via } => self.join_tables(now, Some(via)),
            RingEvent::Left(reason) => {
                self.ring.suggest_heirs(&self.tables.owners());
                match reason.is_some() && reason == self.health.inability() {
                    true => self.start_routing(now, None),
                    false => self.tables.leave(now),
                }
                if let Some(reason) = reason.filter(|&reason| reason != Unready::NoHandler) {
                    self.emit(Event::Withdrew(reason));
                }
            }
            RingEvent::Crashed(peer) => {
                self.tables.set_isolated(self.ring.is_isolated(now));
                self.tables.announce_gone(now, peer);
            }
            RingEvent::Stranger(address, cluster) => {
                if self.rivals.meet(now, Rival { address, cluster }) {
                    let own = self.cluster().map(|own| own.to_string()).unwrap_or_default();
                    let reason = format!(
                        "it belongs to cluster {cluster} and this node to {own}, which were founded apart and never merge"
                    );
                    self.emit(Event::Refused { address, reason });
                }
            }
            RingEvent::Twin(address) => self.exit = Some(Err(Fatal::DuplicateId(address))),
        }
    }

    /// Tells the ring whether it may found a cluster, or must give up the one that it founded.
    fn follow_founding(&mut self, now: Time) {
        if let Some(caller) = self.origin.caller().filter(|_| !self.leaving) {
            self.ring.withdraw(Unready::GivingWay);
            if self.ring.intent().is_some() || !self.release.claimed().is_empty() {
                return;
            }
            self.origin.gave_way(self.fence.take().map_or(Epoch(0), |fence| fence.high()));
            self.ring.forget_cluster(now, caller);
            self.tables = Tables::new(now, self.config.tables.clone(), self.fence_seed, None);
            (self.rivals, self.stored_identity) = Default::default();
        }
        match self.cluster() {
            Some(cluster) => self.founding.finish(Init::AlreadyIn(cluster)),
            None => self.ring.set_init(now, self.founding.permit(now, self.ring.is_called())),
        }
    }

    /// Tells the ring whether the node may own keys, and the other members how it is.
    fn follow_health(&mut self, now: Time) {
        let (symptom, was_sick) = (self.shards.symptom(), self.health.sickness().is_some());
        let others = self.health.needs_headcount(symptom).then(|| self.headcount()).flatten();
        self.health.update(now, symptom, others, self.ring.intent().is_some());
        match (was_sick, self.health.sickness()) {
            (false, Some(why)) => self.emit(Event::FellSick(why)),
            (true, None) => self.emit(Event::Healed),
            _ => {}
        }
        self.tables.set_condition(now, self.health.condition());
        self.ring.set_inability(now, self.health.inability());
    }

    fn headcount(&mut self) -> Option<Headcount> {
        let serial = self.tables.serial();
        self.headcount.take_if(|(counted, _)| *counted != serial);
        let count = || (serial, Headcount::of(self.ring.me(), self.tables.conditions()));
        let headcount = self.headcount.get_or_insert_with(count).1;
        // One region says nothing of whether any node at all has a handler.
        let is_telling = self.tables.is_whole_ring() || headcount.with_handlers() > 0;
        is_telling.then_some(headcount)
    }

    /// The silence of a neighbour that is sick itself proves nothing against a healthy node.
    pub(super) fn witnesses(&mut self) -> Vec<crate::Peer> {
        let mut witnesses = self.ring.witnesses();
        if self.health.sickness().is_none() && self.headcount().is_some_and(|n| n.has_ailing()) {
            for (peer, _) in self.tables.conditions().filter(|&(_, is)| is == Condition::Ailing) {
                witnesses.retain(|&witness| witness != peer);
            }
        }
        witnesses
    }

    fn start_routing(&mut self, now: Time, via: Option<crate::Peer>) {
        let (me, name) = (self.ring.me(), self.config.name.clone());
        self.tables.join_as_router(now, me, name, self.start_count, via);
    }

    /// Gives a router the owners that follow its ID in its table.
    fn update_guides(&mut self, now: Time) {
        let serials = Some((self.tables.serial(), self.ring.changes()));
        if self.ring.intent().is_some()
            || std::mem::replace(&mut self.guides_told, serials) == serials
        {
            return;
        }
        let (me, routes) = (self.ring.me(), self.routes.get(&self.tables, &self.ring));
        let owners = if self.tables.is_router(&me) { routes.peers() } else { &[] };
        let (before, after) = owners.split_at(owners.partition_point(|peer| peer.id < me.id));
        self.ring.set_guides(now, after.iter().chain(before).take(GUIDES_MAX).copied().collect());
    }

    /// The keys for which calls may start.
    fn admitted(&self) -> Option<Range> {
        self.ring.admitted().filter(|_| self.health.inability().is_none())
    }

    fn join_tables(&mut self, now: Time, via: Option<crate::Peer>) {
        if let Some(me) = self.ring.member() {
            self.tables.set_leaves(now, &self.ring.leaves());
            self.tables.join(now, me, self.start_count, via);
        }
    }

    fn follow_fence(&mut self, now: Time) {
        let Some(fence) = &mut self.fence else { return };
        fence.lift_epochs(now, self.origin.floor());
        let standing = Standing {
            has_quorum: fence.has_quorum(now),
            is_deaf: fence.is_deaf(),
            is_arbiter: fence.is_arbiter(),
        };
        self.ring.set_standing(now, standing);
        while let Some(holder) = fence.poll_holder_hint() {
            self.ring.note_other_holder(now, holder.address);
        }
        match fence.poll_recovered() {
            Some(Ok(())) => self.emit(Event::Recovered),
            Some(Err(error)) => self.emit(Event::RecoveryFailed(error.to_string())),
            None => {}
        }
    }

    /// Claims what the ring admits, and lets it give keys away once the shards are done with them.
    fn release_drained(&mut self, now: Time) {
        let (leases_end, together) = match self.fence {
            Some(_) => (self.published_until, MOVE_TOGETHER),
            None => (now + LEASE, MOVE_TOGETHER_UNLEASED),
        };
        let (serial, is_patient) = (self.shards.serial() + 1, self.health.sickness().is_none());
        self.release.admit(
            now,
            self.admitted(),
            Terms { serial, leases_end, together, is_patient },
        );
        self.release.follow(now, self.shards.vitals());
        if let Some(fence) = &mut self.fence {
            let claimed = self.release.claimed();
            if self.fence_intent != claimed {
                self.fence_intent = claimed.clone();
                fence.set_intent(now, claimed);
            }
            let spent = self.shards.spent_epoch();
            if fence.served().iter().any(|lease| lease.epoch <= spent) {
                fence.retire_epoch(now, spent);
            }
        }
        if self.ring.awaits_drain() && !self.release.holds_ring_back() {
            self.ring.handle_drained(now);
        }
    }

    fn follow_tables(&mut self, now: Time) {
        self.tables.set_isolated(self.ring.is_isolated(now));
        if std::mem::replace(&mut self.tables_told, self.ring.changes()) != self.tables_told
            && let Some(intent) = self.ring.intent()
        {
            self.tables.set_leaves(now, &self.ring.leaves());
            self.tables.set_range(now, intent);
        }
        while let Some(event) = self.tables.poll_event() {
            match event {
                MemberEvent::Joined(member) => {
                    if !self.tables.is_router(&member.peer) {
                        self.ring.overhear(now, member.peer, None);
                    }
                    self.rivals.forget(member.peer.address);
                    // A table that is still being copied overstates this node's range.
                    let member =
                        self.ring.member().filter(|me| me.peer == member.peer).unwrap_or(member);
                    self.emit(Event::MemberJoined(member));
                }
                MemberEvent::Left(member) => {
                    if self
                        .ring
                        .charter()
                        .is_some_and(|charter| charter.founder_address == member.peer.address)
                    {
                        self.seek_due = now;
                    }
                    self.emit(Event::MemberLeft(member));
                }
            }
        }
    }

    /// Works out what may be served, and tells the application what it has gained and lost.
    fn update_served(&mut self, now: Time) {
        let admitted = self.admitted();
        let unfenced = [Served { range: Range::WHOLE, epoch: Epoch(0), until: Time::NEVER }];
        let leases = self.fence.as_ref().map_or(&unfenced[..], Fence::served);
        let finishing = self.release.finishing().map_or(Vec::new(), |(keys, deadline)| {
            let leases = leases_on(leases, keys.ranges(), now);
            leases.map(|lease| Served { until: lease.until.min(deadline), ..lease }).collect()
        });
        if self.finishing != finishing {
            self.finishing = finishing;
            self.served_changes += 1;
        }
        let basis = (admitted, self.fence.as_ref().map_or(0, Fence::served_changes));
        if std::mem::replace(&mut self.served_basis, basis) == basis && now < self.served_until() {
            return;
        }
        let served: Vec<_> = leases_on(leases, admitted, now).collect();
        if served == self.served {
            return;
        }
        let before = std::mem::replace(&mut self.served, served.clone());
        self.served_changes += 1;
        for old in &before {
            // A lapse is a loss, even if the keys are back by the time that this node notices.
            for range in remainder(
                old.range,
                served.iter().filter(|new| now < old.until || new.epoch == old.epoch),
            ) {
                let to = self.ring.heir_of(range);
                self.emit(Event::RangeLost { range, to });
            }
        }
        for new in &served {
            for range in remainder(new.range, before.iter().filter(|old| old.epoch == new.epoch)) {
                self.emit(Event::RangeGained { range, epoch: new.epoch });
            }
        }
    }

    /// When the first of the leases ends.
    pub(super) fn served_until(&self) -> Time {
        self.served.iter().map(|served| served.until).min().unwrap_or(Time::NEVER)
    }
}

/// The parts of `leases` that lie in `ranges` and have not ended.
fn leases_on(
    leases: &[Served],
    ranges: impl IntoIterator<Item = Range>,
    now: Time,
) -> impl Iterator<Item = Served> {
    ranges.into_iter().flat_map(move |range| {
        let live = leases.iter().filter(move |lease| now < lease.until);
        live.flat_map(move |&lease| {
            lease.range.intersection(range).map(move |range| Served { range, ..lease })
        })
    })
}

/// The parts of `range` that none of `others` covers.
fn remainder<'a>(range: Range, others: impl Iterator<Item = &'a Served>) -> Vec<Range> {
    others.fold(vec![range], |parts, other| {
        parts.iter().flat_map(|part| part.without(other.range)).collect()
    })
}
