//! R2 from the joiner's side: finding the ring, an ID and a range.

use std::{net::SocketAddr, time::Duration};

use super::{
    Body, Charter, Locate, Message, Phase, Refusal, Ring, RingEvent, Side, Transfer,
    boundary::Edge, leaves::Leaf, send::Topic,
};
use crate::{
    Id, Peer, Range, Time,
    limits::ring::{
        CONTACTS_MAX, CONTACTS_PER_ROUND, GUIDES_MAX, INIT_LISTEN, JOIN_ROUND_MAX, LEAVES_MAX,
        MONITOR_TTL, RESEND, ROUTER_PATIENCE,
    },
};

/// A node's search for its place. Each round starts afresh from a probe, so nothing lost or
/// refused can stall it.
#[derive(Debug)]
pub struct Join {
    /// Since when no member has answered.
    pub quiet_since: Time,
    round: u32,
    round_due: Time,
    /// Every third of them avoids the tables, in case those lead to a dead node.
    unanswered_locates: u64,
    /// The member through which this round goes.
    entry: Option<Peer>,
    /// The owner last asked for a range, and when.
    asked: Option<(Peer, Time)>,
    /// How far the chosen ID should lie from others; `None` while there is no ID to try.
    clearance: Option<Id>,
    /// Since when this node has had reason to start the ring itself.
    pub entitled_since: Option<Time>,
    /// When another node of the cluster last said that it also looks for a ring.
    pub company: Option<Time>,
    /// The lowest such node, if it is lower than this one, and when it was heard.
    lower: Option<(Peer, Time)>,
    /// A node of an existing cluster has answered or called, so `--init` must not found one.
    pub cluster_exists: bool,
    /// An address was learnt since the last round, and may hide a node with a better claim.
    pub unprobed: bool,
}

impl Join {
    pub fn new(now: Time, has_id: bool) -> Join {
        Join {
            quiet_since: now,
            round: 0,
            round_due: now,
            unanswered_locates: 0,
            entry: None,
            asked: None,
            clearance: has_id.then_some(Id::ZERO),
            entitled_since: None,
            company: None,
            lower: None,
            cluster_exists: false,
            unprobed: false,
        }
    }

    /// The node looks for something else from now on.
    pub fn start_afresh(&mut self, now: Time) {
        (self.round, self.round_due, self.entry) = (0, now, None);
    }

    pub fn lower(&self, now: Time) -> Option<Peer> {
        self.lower.filter(|&(_, heard)| now - heard < INIT_LISTEN).map(|(peer, _)| peer)
    }
}

impl Ring {
    fn join(&mut self) -> Option<&mut Join> {
        match &mut self.phase {
            Phase::Joining(join) => Some(join),
            _ => None,
        }
    }

    /// Forgets the ring, keeping only addresses by which to find it again.
    pub(super) fn start_joining(&mut self, now: Time) {
        for address in self.known_addresses() {
            self.add_contact(address);
        }
        self.leaves.reset(self.me.id);
        self.heirs = Default::default();
        self.spares.clear();
        self.departed.0.clear();
        self.requests.clear();
        self.edges = Default::default();
        self.phase = Phase::Joining(Box::new(Join::new(now, self.has_id)));
    }

    /// Where this node would look for the ring after a restart.
    pub fn known_addresses(&self) -> Vec<SocketAddr> {
        let leaves = self.leaves.all().iter().map(|leaf| leaf.peer().address);
        let spares = self.spares.iter().map(|spare| spare.peer.address);
        let lost = self.lost.iter().map(|lost| lost.address);
        leaves
            .chain(spares)
            .chain(lost)
            .chain(self.contacts.iter().copied())
            .take(CONTACTS_MAX)
            .collect()
    }

    /// An address at which a member of this cluster has run.
    pub fn add_contact(&mut self, address: SocketAddr) {
        if self.intent.is_none() && address != self.me.address && !self.contacts.contains(&address)
        {
            if self.contacts.len() == CONTACTS_MAX {
                // A crowd takes turns in the last place, so to wait for each would never end.
                self.contacts.pop();
            } else if let Some(join) = self.join() {
                join.unprobed = true;
            }
            self.contacts.push(address);
        }
    }

    /// The members that the tables name. A router that has some has no need to look for the ring.
    pub fn set_guides(&mut self, now: Time, guides: Vec<Peer>) {
        if self.guides != guides {
            if let (true, Some(join)) = (self.inability.is_some(), self.join()) {
                join.quiet_since = now;
            }
            self.guides = guides;
            self.advance(now);
        }
    }

    fn is_routing(&self) -> bool {
        self.inability.is_some() && !self.guides.is_empty()
    }

    /// The same, as last told.
    pub fn guides(&self) -> &[Peer] {
        &self.guides
    }

    /// Starts the next round if it is due, and returns when the one after is.
    pub(super) fn continue_joining(&mut self, now: Time) -> Time {
        // A router without arbiters goes on probing, since members answer with their roster.
        let is_leased = self.charter.as_ref().is_some_and(Charter::is_leased);
        let is_settled = self.is_routing() && (self.standing.has_quorum || !is_leased);
        let quitting = self.quitting;
        let has_no_cluster = self.charter.is_none();
        let Some(join) = self.join() else { return Time::NEVER };
        if quitting {
            // A range may be on its way, and is better handed back than left to a timeout.
            let expected = join.asked.map_or(now, |(_, at)| at + MONITOR_TTL / 4);
            if now < expected {
                return expected;
            }
            self.phase = Phase::Leaving(super::Leaving::Done);
            return Time::NEVER;
        }
        if is_settled {
            join.quiet_since = now;
            return Time::NEVER;
        }
        if now < join.round_due {
            return join.round_due;
        }
        join.entry = None;
        join.round = join.round.wrapping_add(1);
        let round = join.round as usize;
        // Word of the lowest would-be founder spreads a step a round, and must outrun INIT_LISTEN.
        let is_electing = has_no_cluster && !join.cluster_exists && join.company.is_some();
        let wait =
            if is_electing { RESEND } else { (RESEND * (1 << round.min(4))).min(JOIN_ROUND_MAX) };
        let due = now + self.jitter(wait);
        if self.should_start_ring(now) {
            self.start_ring(now);
            return now;
        }
        let seeds: Vec<_> = self.seeds.iter().map(|seed| seed.address).collect();
        let mut addresses: Vec<_> = self.guides.iter().map(|guide| guide.address).collect();
        for list in [&seeds, &self.contacts] {
            let turn =
                list.iter().cycle().skip((round - 1) * CONTACTS_PER_ROUND % list.len().max(1));
            addresses.extend(turn.take(CONTACTS_PER_ROUND.min(list.len())));
        }
        addresses.extend(self.join().and_then(|join| join.lower(now)).map(|peer| peer.address));
        addresses.sort_unstable();
        addresses.dedup();
        for address in addresses {
            self.send_to_address(now, address, Body::Probe);
        }
        self.join().map_or(now, |join| {
            (join.round_due, join.unprobed) = (due, false);
            due
        })
    }

    /// Between three quarters of `span` and all of it, so that nodes do not act in step.
    pub(super) fn jitter(&mut self, span: Duration) -> Duration {
        span - span / 1024 * self.rng.u32(..256)
    }

    pub(super) fn enter(&mut self, now: Time, range: Range, via: Option<Peer>) {
        self.phase = Phase::Member;
        self.intent = Some(range);
        // A node that only keeps the ring for others must not keep its gap from them.
        self.has_id |= self.inability.is_none();
        self.guides.clear();
        (self.withdrawal, self.outcast_since, self.other_holder_seen) = (None, None, None);
        self.last_granted = now;
        self.contacts.clear();
        self.leaves.reset(self.me.id);
        self.changes += 1;
        self.hold_balance_after_join(now, self.me.id);
        self.reset_seed_probes(now);
        self.events.push_back(RingEvent::Entered { via });
    }

    /// Takes a message while outside the ring and looking for it.
    pub(super) fn handle_while_joining(&mut self, now: Time, message: &Message) {
        let (me, has_id, is_deaf, from) =
            (self.me, self.has_id, self.standing.is_deaf, message.from);
        let is_ours = self.charter.is_some() && message.cluster.is_some();
        let (may_join, is_able) = (!self.quitting, self.inability.is_none());
        let is_routing = self.is_routing();
        let Phase::Joining(join) = &mut self.phase else { return };
        match &message.body {
            Body::ProbeAck if may_join => {
                join.quiet_since = now;
                join.cluster_exists = true;
                if join.entry.is_none() && !is_routing {
                    join.entry = Some(from);
                    self.locate_own_place(now, from);
                }
            }
            &Body::Chosen { id, clearance } if join.clearance.is_none() => {
                (join.clearance, join.unanswered_locates) = (Some(clearance), 0);
                self.me.id = id;
                self.locate_own_place(now, from);
            }
            Body::View { key, charter, .. }
                if *key == me.id && may_join && Some(charter.id) == message.cluster =>
            {
                if !is_able {
                    (join.round_due, join.unanswered_locates) = (now + ROUTER_PATIENCE, 0);
                    self.charter.get_or_insert_with(|| charter.clone());
                    self.add_contact(from.address);
                    self.send(now, from, Body::Probe);
                    return self.events.push_back(RingEvent::Routing { via: from });
                }
                // R9: it would only take keys that it cannot lease.
                let Some(clearance) = join.clearance.filter(|_| !(is_deaf && message.has_quorum))
                else {
                    return;
                };
                (join.asked, join.unanswered_locates) = (Some((from, now)), 0);
                self.charter.get_or_insert_with(|| charter.clone());
                self.add_contact(from.address);
                self.send(now, from, Body::TokenRequest { clearance, wish: self.wish });
            }
            Body::TokenTransfer(transfer)
                if is_ours && transfer.to == me.id && join.asked.is_some() =>
            {
                self.accept_first_range(now, message, transfer);
            }
            // A router shows the way to the ring.
            Body::Nak { reason: Refusal::NotMember, leaves } if !leaves.is_empty() => {
                join.cluster_exists = true;
                leaves.iter().take(GUIDES_MAX).for_each(|guide| self.add_contact(guide.address));
            }
            &Body::Nak { reason, .. } => match reason {
                Refusal::DuplicateId if has_id && from.id == me.id => {
                    self.events.push_back(RingEvent::Twin(from.address));
                }
                Refusal::DuplicateId | Refusal::GapTaken | Refusal::Busy | Refusal::WrongOwner => {
                    if matches!(reason, Refusal::DuplicateId | Refusal::GapTaken) && !has_id {
                        join.clearance = None;
                    }
                    join.round_due = join.round_due.min(now + RESEND / 16 * self.rng.u32(1..16));
                }
                Refusal::Founding { lowest } if self.charter.is_none() => {
                    self.note_waiting(now, from);
                    self.add_contact(lowest);
                }
                Refusal::Waiting { lowest } => {
                    join.cluster_exists = true;
                    if is_ours {
                        self.note_waiting(now, from);
                        self.add_contact(lowest);
                    }
                }
                _ => {}
            },
            Body::Seek { founder } if *founder == self.name => {
                join.cluster_exists = true;
                self.add_contact(from.address);
            }
            // The owner that was asked may already take this node for a member, and rightly.
            Body::Establish { .. } | Body::Probe
                if message.range.is_some()
                    && join
                        .asked
                        .is_some_and(|(owner, at)| owner == from && now - at < MONITOR_TTL) => {}
            Body::Probe if message.range.is_none() => {
                let Peer { address: lowest, session, .. } = join.lower(now).unwrap_or(me);
                let reason = match (&self.charter, self.init) {
                    (Some(_), _) if is_routing => Refusal::NotMember,
                    (Some(_), _) if (has_id || !is_able) && may_join => Refusal::Waiting { lowest },
                    (None, Some(_)) if !join.cluster_exists => Refusal::Founding { lowest },
                    _ => Refusal::NotMember,
                };
                // The prober may be about to found too, and only it may name the other in `--join`.
                if is_ours
                    || (message.cluster.is_none() && matches!(reason, Refusal::Founding { .. }))
                {
                    self.add_contact(from.address);
                    // In a crowd its turn may never come.
                    if self.contacts.len() == CONTACTS_MAX && from.session < session {
                        self.send(now, from, Body::Probe);
                    }
                }
                self.refuse(now, message, reason);
            }
            Body::Probe | Body::Establish { .. } | Body::Introduce { .. } => {
                if is_ours {
                    self.add_contact(from.address);
                }
                self.refuse(now, message, Refusal::NotMember);
            }
            _ => {}
        }
    }

    fn note_waiting(&mut self, now: Time, other: Peer) {
        let me = self.me;
        let Some(join) = self.join() else { return };
        join.company = Some(now);
        if other.session <= join.lower(now).unwrap_or(me).session {
            join.lower = Some((other, now));
        }
    }

    fn locate_own_place(&mut self, now: Time, entry: Peer) {
        let is_able = self.inability.is_none();
        let Some(join) = self.join() else { return };
        join.unanswered_locates += 1;
        let (choose, by_leaves) =
            (is_able && join.clearance.is_none(), join.unanswered_locates.is_multiple_of(3));
        let key = if choose { Id::random(&mut self.rng) } else { self.me.id };
        self.send(
            now,
            entry,
            Body::Locate(Locate { key, origin: self.me, choose, by_leaves, hops: 0 }),
        );
    }

    fn accept_first_range(&mut self, now: Time, message: &Message, transfer: &Transfer) {
        let Some(giver) = message.sender().filter(|giver| giver.peer.id != self.me.id) else {
            return;
        };
        if !transfer.range.contains(self.me.id) {
            return;
        }
        self.enter(now, transfer.range, Some(giver.peer));
        self.insert_leaf(Leaf::new(now, giver, now));
        self.insert_hearsay(
            now,
            &transfer.leaves[..transfer.leaves.len().min(LEAVES_MAX)],
            message.from,
        );
        self.pair_with_adjacent(now);
        self.hear(now, message);
        let mut expects = self.intent.unwrap_or(transfer.range);
        for side in Side::BOTH {
            let Edge { partner, stamp } = &mut self.edges[side as usize];
            match transfer.stamps[side.opposite() as usize] {
                Some(given) if *partner == Some(message.from) => *stamp = given,
                _ => {
                    let Some(gap) = self.gap(side) else { continue };
                    let wished =
                        self.wish.filter(|wish| !wish.is_whole()).map(|wish| side.edge(wish));
                    expects = side.with_edge(
                        expects,
                        wished.filter(|&point| gap.allows(point)).unwrap_or(gap.middle()),
                    );
                }
            }
        }
        self.answer(now, message, Body::TokenAck { number: transfer.number });
        for peer in self.leaves.peers() {
            self.request(now, peer, Topic::Introduce, Body::Introduce { expects });
        }
        // The introductions stand in for the first heartbeats and probes.
        for leaf in self.leaves.all_mut() {
            (leaf.asked, leaf.due) = (Some(now), now + RESEND);
        }
    }

    /// There are new addresses to try.
    pub(super) fn hurry_join(&mut self, now: Time) {
        if let Some(join) = self.join().filter(|join| join.entry.is_none()) {
            join.round_due = now;
        }
    }
}
