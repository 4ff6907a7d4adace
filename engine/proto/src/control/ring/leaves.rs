//! The leaf set: the nearest nodes on each side, and the state of the link to each.

use std::net::SocketAddr;

use super::message::*;
use super::{Gap, Pace, Pulse, Side, Standing};
use crate::{Id, Member, Peer, Range, Session, Time, limits::ring::*};

/// One member of the leaf set, which lends it out only to be read.
#[derive(Debug)]
pub struct Leaf {
    pub member: Member,
    pub pulse: Pulse,
    /// The newest message from it; zero while it is known only by hearsay.
    pub seq: u64,
    /// The node that relays for it while the direct link is down.
    pub via: Option<Peer>,
    pub has_quorum: bool,
    pub is_able: bool,
    /// The digest of its leaf set, as last received in full.
    their_digest: u32,
    /// The digest of this node's leaf set that it last confirmed.
    confirmed_digest: u32,
    /// When it last got this node's leaf set in full.
    listed: Time,
}

impl Leaf {
    pub fn peer(&self) -> Peer {
        self.member.peer
    }

    pub fn hears(&self, now: Time, pace: &Pace) -> Hears {
        match self.pulse.is_heard(now, pace.relay_after) {
            true if self.pulse.is_heard_directly(now, pace.relay_after) => Hears::Direct,
            true => Hears::Relayed,
            false => Hears::Nothing,
        }
    }
}

/// The leaves in clockwise order from `centre`, which is not among them.
#[derive(Debug, Default)]
pub struct LeafSet {
    centre: Id,
    leaves: Vec<Leaf>,
    digest: u32,
    changes: u64,
    pace: Pace,
    /// The ring's count of changes, and since when it has been that.
    still: (u64, Time),
}

impl std::ops::Deref for LeafSet {
    type Target = [Leaf];
    fn deref(&self) -> &[Leaf] {
        &self.leaves
    }
}

impl LeafSet {
    /// Empties the set and moves it to `centre`.
    pub fn reset(&mut self, centre: Id) {
        let LeafSet { changes, pace, .. } = *self;
        *self = LeafSet { centre, changes: changes + 1, pace, ..LeafSet::default() };
    }

    /// Moves the set to a `centre` between the same two adjacent nodes.
    pub fn slide(&mut self, centre: Id) {
        self.centre = centre;
        self.changes += 1;
        debug_assert!(self.is_sorted_by_key(|leaf| leaf.peer().id - centre));
    }

    pub fn pace(&self) -> &Pace {
        &self.pace
    }

    /// Leaves the watching to the arbiters while they answer and the ring's `changes` have ceased.
    pub fn set_pace(&mut self, now: Time, standing: Standing, changes: u64) {
        if self.still.0 != changes || self.iter().any(|leaf| leaf.via.is_some()) {
            self.still = (changes, now);
        }
        let is_calm = standing.has_quorum && now - self.still.1 >= CALM_AFTER;
        let pace = standing.timing.map_or(Pace::default(), |it| Pace::leased(it, is_calm));
        match (std::mem::replace(&mut self.pace, pace).is_calm, pace.is_calm) {
            (false, true) => self.pulses().for_each(Pulse::relax),
            (true, false) => self.pulses().for_each(|pulse| pulse.hurry(now + PROBE_INTERVAL / 2)),
            _ => {}
        }
    }

    /// Rises whenever a leaf comes, goes, or changes its range or relay.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn members(&self) -> Vec<Member> {
        self.iter().map(|leaf| leaf.member.clone()).collect()
    }

    pub fn peers(&self) -> Vec<Peer> {
        self.iter().map(Leaf::peer).collect()
    }

    pub fn get(&self, session: Session) -> Option<&Leaf> {
        self.iter().find(|leaf| leaf.peer().session == session)
    }

    fn get_mut(&mut self, session: Session) -> Option<&mut Leaf> {
        self.leaves.iter_mut().find(|leaf| leaf.peer().session == session)
    }

    pub fn pulse(&mut self, of: Peer) -> Option<&mut Pulse> {
        self.get_mut(of.session).map(|leaf| &mut leaf.pulse)
    }

    pub fn pulses(&mut self) -> impl Iterator<Item = &mut Pulse> {
        self.leaves.iter_mut().map(|leaf| &mut leaf.pulse)
    }

    pub fn via(&self, to: Peer) -> Option<Peer> {
        self.get(to.session)?.via
    }

    pub fn has_address(&self, address: SocketAddr) -> bool {
        self.iter().any(|leaf| leaf.peer().address == address)
    }

    pub fn adjacent(&self, side: Side) -> Option<&Leaf> {
        if side == Side::Before { self.last() } else { self.first() }
    }

    /// The stretch between this node and the adjacent one on `side`.
    pub fn gap(&self, side: Side) -> Option<Gap> {
        self.adjacent(side).map(|leaf| Gap::on(side, self.centre, leaf.peer().id))
    }

    pub fn is_adjacent_on(&self, side: Side, session: Session) -> bool {
        self.adjacent(side).is_some_and(|leaf| leaf.peer().session == session)
    }

    pub fn is_adjacent(&self, session: Session) -> bool {
        Side::BOTH.into_iter().any(|side| self.is_adjacent_on(side, session))
    }

    /// Whether `session` is adjacent on every side on which it takes this node to be.
    pub fn is_paired(&self, session: Session, stamps: Stamps) -> bool {
        Side::BOTH.into_iter().all(|side| {
            stamps[side.opposite() as usize].is_none() || self.is_adjacent_on(side, session)
        })
    }

    /// Where `peer` would go, unless it is too far, its ID is taken or it is there already.
    fn slot(&self, peer: &Peer) -> Option<usize> {
        let offset = |id: Id| id - self.centre;
        let slot =
            self.binary_search_by_key(&offset(peer.id), |leaf| offset(leaf.peer().id)).err()?;
        let too_far = slot == LEAVES_PER_SIDE && self.len() == LEAVES_MAX;
        (peer.id != self.centre && !too_far && self.get(peer.session).is_none()).then_some(slot)
    }

    /// Whether `peer` is missing from the set.
    pub fn wants(&self, peer: &Peer) -> bool {
        self.slot(peer).is_some()
    }

    /// Adds a leaf if the set wants it, to be asked at `due`. Returns the peer that it displaces.
    pub fn insert(&mut self, now: Time, member: Member, due: Time) -> Option<Peer> {
        let slot = self.slot(&member.peer)?;
        self.toggle(member.peer);
        let leaf = Leaf {
            member,
            pulse: Pulse::new(now, due),
            seq: 0,
            via: None,
            has_quorum: false,
            is_able: true,
            their_digest: 0,
            confirmed_digest: 0,
            listed: now,
        };
        self.leaves.insert(slot, leaf);
        debug_assert!(self.is_sorted_by_key(|leaf| leaf.peer().id - self.centre));
        let farthest = (self.len() > LEAVES_MAX).then(|| self[LEAVES_PER_SIDE].peer())?;
        self.remove(farthest).map(|member| member.peer)
    }

    pub fn remove(&mut self, peer: Peer) -> Option<Member> {
        let index = self.iter().position(|leaf| leaf.peer() == peer)?;
        self.toggle(peer);
        Some(self.leaves.remove(index).member)
    }

    fn toggle(&mut self, peer: Peer) {
        self.digest ^= peer.session.0 as u32;
        self.changes += 1;
    }

    /// Takes in what any message says of its sender. Returns whether it is the newest from a leaf.
    pub fn hear(&mut self, now: Time, me: Session, message: &RingMessage) -> bool {
        let (adjacent, pace) = (self.is_adjacent(message.from.session), self.pace);
        let (period, is_probed) = (pace.period(adjacent, self.len()), !adjacent || pace.is_calm);
        let leaf = self.leaves.iter_mut().find(|leaf| leaf.peer() == message.from);
        let (Some(leaf), Some(range)) = (leaf, message.range) else { return false };
        // One exchange serves both ends, so the higher session probes only if the lower fails to.
        let defers = is_probed && me > message.from.session;
        let period = if defers { period + HEARTBEAT } else { period };
        leaf.pulse.hear(now, message.path == RingPath::Direct);
        if message.hears != Hears::Nothing {
            leaf.pulse.grant(now, period, &pace);
        }
        // Only a probe of this node's own shows whether its relay still works, or is still needed.
        let is_at_ease = is_probed && leaf.pulse.owed(now).is_none() && leaf.via.is_none();
        if is_at_ease
            && matches!(message.body, RingBody::Probe | RingBody::Establish { ask: true, .. })
        {
            leaf.pulse.rest(now + period);
        }
        let (before, is_newest) = ((leaf.member.range, leaf.via), message.seq > leaf.seq);
        if is_newest {
            (leaf.seq, leaf.member.range) = (message.seq, range);
            (leaf.has_quorum, leaf.is_able) = (message.has_quorum, message.is_able);
        }
        if message.hears == Hears::Direct && leaf.hears(now, &pace) == Hears::Direct {
            leaf.via = None;
        } else if let RingPath::Through(relay) = message.path
            // A late message names a relay that may by now go through this node.
            && message.seq == leaf.seq
        {
            leaf.via = Some(relay);
        }
        self.changes += u64::from(before != (leaf.member.range, leaf.via));
        is_newest
    }

    /// A heartbeat for `to`, which lists the set unless `to` has it.
    pub fn monitor_for(&mut self, now: Time, to: Peer, stamps: Stamps) -> Monitor {
        let mut monitor = Monitor { stamps, digest: self.digest, seen: 0, leaves: None };
        let interval = if self.pace.is_calm { CALM_LEAF_LIST_INTERVAL } else { LEAF_LIST_INTERVAL };
        if let Some(leaf) = self.get_mut(to.session) {
            monitor.seen = leaf.their_digest;
            if leaf.confirmed_digest != monitor.digest || now - leaf.listed >= interval {
                leaf.listed = now;
                monitor.leaves = Some(self.peers());
            }
        }
        monitor
    }

    /// Notes what the newest heartbeat of `from` says of the two leaf sets.
    pub fn note_digests(&mut self, from: Peer, monitor: &Monitor) {
        let Some(leaf) = self.get_mut(from.session) else { return };
        leaf.confirmed_digest = monitor.seen;
        if monitor.leaves.is_some() {
            leaf.their_digest = monitor.digest;
        }
    }

    /// Stops relaying through `relay`.
    pub fn drop_relay(&mut self, relay: Peer) {
        for leaf in self.leaves.iter_mut().filter(|leaf| leaf.via == Some(relay)) {
            leaf.via = None;
            self.changes += 1;
        }
    }

    /// Presumes that the two leaves that bordered on `range` have split it at `cut`, until they
    /// have said so themselves.
    pub fn divide(&mut self, now: Time, range: Range, cut: Id) {
        for leaf in &mut self.leaves {
            let before = leaf.member.range;
            for side in Side::BOTH {
                if side.edge(before) == side.opposite().edge(range) {
                    leaf.member.range = side.with_edge(leaf.member.range, cut);
                    leaf.pulse.hurry(now + RESEND);
                }
            }
        }
        self.changes += 1;
    }
}
