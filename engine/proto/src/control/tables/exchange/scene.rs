//! The input of every duty.

use std::collections::VecDeque;

use super::{Budget, Errand, Goal, Lookup, Purpose, Silence};
use crate::{
    Contact, Id, Peer, Time,
    control::tables::{
        atlas::{Atlas, Store},
        protocol::*,
    },
};

/// What a duty may read, and where its errands go. They take effect once it has returned.
pub struct Scene<'a> {
    pub now: Time,
    pub atlas: &'a Atlas,
    pub store: &'a Store,
    pub budget: &'a Budget,
    /// Which regions still lack entries.
    pub is_copying: PerRing<bool>,
    /// Through whom this node last joined as a router.
    pub via: Option<Peer>,
    pub rng: &'a mut fastrand::Rng,
    pub errands: &'a mut VecDeque<Errand>,
}

impl<'a> Scene<'a> {
    pub fn me(&self) -> Id {
        self.store.my_id()
    }

    /// Where this node stands in `ring`.
    pub fn home(&self, ring: u8) -> Id {
        self.store.position(ring, self.me())
    }

    pub fn leaves(&self) -> &'a [Peer] {
        self.atlas.leaves().peers()
    }

    pub fn random_leaf(&mut self) -> Option<Peer> {
        self.rng.choice(self.leaves()).copied()
    }

    /// For a router, which has no leaves: a node that may know what it does not.
    pub fn guide(&mut self) -> Option<Peer> {
        let choices = self.atlas.is_router().then(|| self.store.online_len().max(1))?;
        let others = self.store.others().map(|entry| entry.peer).chain(self.via);
        others.take(1 + self.rng.usize(..choices)).last()
    }

    /// Whether the bucket holds at least this share of its tokens.
    pub fn has_budget(&self, share: f64) -> bool {
        self.budget.refilled_at(self.now, share) <= self.now
    }

    pub fn order(&mut self, errand: Errand) {
        self.errands.push_back(errand);
    }

    pub fn send(&mut self, to: Contact, message: TableMessage) {
        self.order(Errand::Send(to, message));
    }

    /// Tells another table one thing that it seems not to know.
    pub fn correct(&mut self, to: Contact, event: News) {
        let (scope, events, wanted) = (self.store.scope(0), vec![event], Vec::new());
        self.send(to, TableMessage::Corrections { scope, events, wanted });
    }

    pub fn ask(&mut self, peer: Peer, query: Query, purpose: Purpose) {
        self.order(Errand::Ask(peer, query, purpose));
    }

    /// Asks `peer` for its state, telling it the `rumour` that it may have to refute.
    pub fn probe(&mut self, peer: Peer, rumour: Option<News>, silence: Silence) {
        if peer.id != self.me() {
            self.ask(peer, Query::Probe(rumour), Purpose::Probe(silence));
        }
    }

    /// Probes a node that is said to be an owner, if the table should have it as one and does not.
    pub fn probe_if_missing(&mut self, peer: Peer) {
        let is_known = self.store.entry_of(&peer).is_some_and(|entry| entry.is_owner());
        if !is_known && self.store.covers(peer.id) {
            self.probe(peer, self.store.state(peer.id), Silence::Nothing);
        }
    }

    pub fn look_up(&mut self, ring: u8, target: Id, goal: Goal) {
        let lookup = Lookup::new(self.atlas, ring, target, goal);
        let guide = if lookup.is_lost() { self.guide() } else { None };
        self.order(Errand::LookUp(match guide {
            Some(guide) => lookup.starting_at(guide),
            None => lookup,
        }));
    }
}
