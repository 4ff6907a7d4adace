//! Asking a node itself, when the table and some other witness disagree about it.
//!
//! Every dead entry lies between two live neighbours, and every live node is in someone's leaf
//! set. So checking the table against the leaf set finds each fault that events have left behind.

use super::{Tables, requests::Purpose};
use crate::{
    Contact, Id, Peer, Range, Route, Time,
    limits::route::{HEADER_BYTES, LEAVES_A_SIDE, REPORT_INTERVAL, REVIEW_DELAY},
    route::{Event, Life, Message, Reply, Request},
};

/// The share of the budget for following up redirects.
const REDIRECT_SHARE: f64 = 0.05;

/// What to conclude if a probed node does not answer, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Silence {
    Nothing,
    /// Another leaf is asked. An answer shows that this node is not cut off, and may judge others.
    Witness,
    /// The node that called this life online should ask too.
    Tell(Contact, Life),
    /// This node cannot reach it, which may be this node's fault.
    Lost,
    /// It is gone, as others already believe.
    Gone,
    /// It is gone, and the region must be told.
    Announce,
}

impl Tables {
    /// Asks `peer` for its state, telling it the `rumour` that it may have to refute.
    pub(super) fn probe(&mut self, peer: Peer, rumour: Option<Event>, silence: Silence) {
        if let Some((request, earlier)) = self.requests.probe_of(peer) {
            *earlier = silence.max(*earlier);
            if rumour.is_some() {
                *request = Request::Probe(rumour);
            }
        } else if peer.id != self.my_id() {
            self.request(peer, Request::Probe(rumour), Purpose::Probe(silence));
        }
    }

    /// Probes a node that is said to be an owner, if the table should have it as one and does not.
    pub(super) fn probe_if_missing(&mut self, peer: Peer) {
        let is_known = self
            .store
            .get(peer.id)
            .is_some_and(|entry| entry.peer.session == peer.session && entry.is_owner());
        if !is_known && self.store.covers(peer.id) {
            self.probe(peer, self.store.state(peer.id), Silence::Nothing);
        }
    }

    pub(super) fn handle_probe(&mut self, rumour: Option<Event>) -> Reply {
        if let Some(rumour) =
            rumour.filter(|rumour| self.store.subject(rumour) == Some(self.my_id()))
        {
            self.learn(&rumour);
        }
        match &self.me {
            Some(me) if self.is_member => Reply::State(Event::Online(me.clone())),
            Some(me) => Reply::State(me.gone()),
            None => Reply::Refused,
        }
    }

    pub(super) fn conclude_probe(&mut self, peer: Peer, silence: Silence, reply: Option<Reply>) {
        if let Some(Reply::State(state)) = reply {
            if silence == Silence::Witness {
                self.probe_suspects(Silence::Announce);
            }
            if silence == Silence::Announce && matches!(state, Event::Gone { .. }) {
                self.bury(peer);
            }
            if self.accept(&state).is_some() && matches!(state, Event::Online(_)) {
                // It may know of more that this node has missed.
                self.repair.partner = Some(peer);
            }
            if matches!(&state, Event::Online(entry) if entry.peer == peer && entry.is_owner()) {
                self.store.rings().for_each(|ring| self.merge_leaves(ring, &[peer]));
            }
            // A process that came back under another ID has answered, but not for this entry.
            if self.store.subject(&state) == Some(peer.id) {
                return;
            }
        }
        let entry = self.store.get(peer.id).filter(|entry| entry.peer == peer);
        match (silence, entry.map(|entry| entry.gone())) {
            (Silence::Announce, _) => self.bury(peer),
            (Silence::Witness, _) => self.review_soon(),
            (Silence::Tell(holder, life), None) if !self.is_isolated => {
                let (scope, events) =
                    (self.store.scope(0), vec![Event::Gone { id: peer.id, life }]);
                self.send(holder, Message::Corrections { scope, events, wanted: Vec::new() });
            }
            (Silence::Gone, Some(gone)) if !self.is_isolated => drop(self.accept(&gone)),
            (Silence::Gone | Silence::Lost, _) => self.lose_sight_of(peer),
            _ => {}
        }
    }

    /// A shard was told that it used a stale route. The hint has no version, so its subject is
    /// asked for one.
    pub fn handle_redirect(&mut self, now: Time, route: Route) {
        self.now = now;
        let Route { peer, range } = route;
        let entry = self.store.get(peer.id).filter(|entry| entry.peer == peer);
        let is_news = entry.is_none_or(|entry| !entry.is_owner() || entry.start.0 != range.start);
        if self.is_member && now >= self.redirect_at && self.store.ring_covers(0, peer.id) {
            let pause = self.bucket.time_for(6 * HEADER_BYTES, REDIRECT_SHARE);
            self.redirect_at = now + pause.max(REPORT_INTERVAL);
            if is_news {
                self.probe(peer, self.store.state(peer.id), Silence::Nothing);
            } else {
                // Then it is the end of its range that the table has wrong.
                self.repair.partner = Some(peer);
                self.repair_after_change();
            }
            self.settle();
        }
    }

    /// The predecessor and the successor, by the leaf set.
    pub(super) fn adjacent_leaves(&self) -> Option<[Peer; 2]> {
        let me = self.my_id();
        let others = || self.leaves.iter().copied().filter(|leaf| leaf.id != me);
        Some([others().min_by_key(|leaf| me - leaf.id)?, others().min_by_key(|leaf| leaf.id - me)?])
    }

    /// The arcs on both sides of this node in which the leaf set has nobody.
    fn empty_arcs(&self) -> [Range; 2] {
        let me = self.my_id();
        let [before, after] =
            self.adjacent_leaves().map_or([me; 2], |leaves| leaves.map(|leaf| leaf.id));
        [Range::new(before, me), Range::new(me, after)]
    }

    /// Whether the leaf set has anything to say about `id`.
    pub(super) fn is_near(&self, id: Id) -> bool {
        self.leaves.iter().any(|leaf| leaf.id == id)
            || self.empty_arcs().iter().any(|arc| arc.contains(id))
    }

    pub(super) fn review_soon(&mut self) {
        self.review_at = self.review_at.min(self.now + REVIEW_DELAY);
    }

    /// Probes the leaves that the table calls gone, and the entries that the leaf set should have.
    pub(super) fn review(&mut self) -> Time {
        if self.now < self.review_at {
            return self.review_at;
        }
        self.review_at = Time::NEVER;
        if self.am_router() {
            return Time::NEVER;
        }
        for leaf in self.leaves.clone() {
            if matches!(self.store.state(leaf.id), Some(Event::Gone { .. })) {
                self.probe_if_missing(leaf);
            }
        }
        match self.rng.choice(&self.leaves).copied() {
            // This node may be the one that is cut off, so it keeps its findings to itself.
            None => self.probe_suspects(Silence::Lost),
            Some(leaf) if !self.suspects().is_empty() => self.probe(leaf, None, Silence::Witness),
            Some(_) => {}
        }
        self.review_at
    }

    fn probe_suspects(&mut self, silence: Silence) {
        if !self.am_router() {
            self.suspects().into_iter().for_each(|suspect| self.probe(suspect, None, silence));
        }
    }

    /// The nearest owners that lie between this node and its neighbours.
    fn suspects(&self) -> Vec<Peer> {
        let [before, after] = self.empty_arcs();
        let owners = |arc| self.store.within(0, arc).filter(|(_, entry)| entry.is_owner());
        let before = owners(before).rev().take(2 * LEAVES_A_SIDE);
        let after = owners(after).take(2 * LEAVES_A_SIDE);
        let is_suspect = |id| id != self.my_id() && self.leaves.iter().all(|leaf| leaf.id != id);
        before
            .chain(after)
            .map(|(_, entry)| entry.peer)
            .filter(|peer| is_suspect(peer.id))
            .collect()
    }
}
