//! Noticing that a router has crashed, since no leaf set holds it (R3, R4).
//!
//! Each router is asked once a second by the entry after it, so no node watches more than one. A
//! router also watches an owner before it, in case that is the last owner of all.

use std::{collections::VecDeque, mem, sync::Arc, time::Duration};

use crate::{
    Id, Peer, Range, Time,
    control::tables::{atlas::Atlas, exchange::*, protocol::*},
    limits::route::*,
};

/// The share of the budget for watching a router and being watched.
const BUDGET_SHARE: f64 = 0.1;
/// A watcher probes one suspect at a time while its bucket holds less than this share.
const RESERVE: f64 = 0.5;
/// The suspects of a first silence, and by how much they grow with each further one.
const SUSPECTS_MIN: usize = 4;
const SUSPECTS_GROWTH: usize = 8;
/// The owners, and the routers, that are asked whether this node is the one that is cut off.
const WITNESSES_A_ROLE: usize = 2;

#[derive(Debug, Default)]
pub struct Watch {
    /// Who was asked in the last round, and when.
    ward: Option<Peer>,
    asked_at: Time,
    /// The router whose turn it was.
    swept: Option<Id>,
    /// The suspects of the last silence, unless the ward has answered since.
    width: usize,
    /// The nodes to probe one last time, once the witnesses have been heard.
    suspects: Vec<Arc<Listing>>,
    witnesses: Vec<Peer>,
    /// Whether some other node answers, so that the suspects' silence may be announced.
    is_witnessed: bool,
    /// Until then, this node's own watcher is known to have it online.
    watched_until: Time,
    /// Through whom a router may find the others again, the most promising first.
    acquaintances: VecDeque<Peer>,
}

impl Watch {
    /// Whether this is a router that may have been buried, and so gets no news.
    pub fn is_unwatched(&self, now: Time, atlas: &Atlas) -> bool {
        atlas.is_router() && now >= self.watched_until
    }

    /// This node's watcher has asked, or is about to.
    pub fn note_watched(&mut self, scene: &Scene) {
        self.watched_until = scene.now + interval(scene) + WATCH_GRACE;
    }

    pub fn note_answer(&mut self) {
        self.width = 0;
    }

    pub fn meet(&mut self, peer: Peer) {
        self.acquaintances.retain(|other| other.address != peer.address);
        self.acquaintances.truncate(ACQUAINTANCES_MAX - 1);
        self.acquaintances.push_front(peer);
    }

    /// Asks the ward, when it is time. A new one is asked early, since its last watcher has stopped.
    pub fn poll(&mut self, scene: &mut Scene) -> Time {
        let (now, store, interval) = (scene.now, scene.store, interval(scene));
        if store.rings().all(|ring| store.routers(ring) == 0) {
            return Time::NEVER;
        }
        let ward = store.round_from(0, scene.me()).next_back();
        let ward = ward.filter(|entry| store.routers(0) > 0 && is_watchable(scene, entry));
        let is_new = ward.map(|ward| ward.peer) != self.ward;
        let mut due =
            self.asked_at + if is_new { (interval / 5).max(RESEND_INTERVAL) } else { interval };
        if now >= due {
            (self.ward, self.asked_at, due) = (ward.map(|ward| ward.peer), now, now + interval);
            // Past one table each router in the table also has its turn, since the rotated rings
            // and the wider regions hear nothing from its watcher.
            let past = self.swept.unwrap_or(scene.me()) + Id::ONE;
            let round = store.by_id().within(Range::new(past, past)).map(|(_, entry)| entry);
            let mut others =
                round.take_while(|_| store.bits() > 0).filter(|it| it.peer.id != scene.me());
            let next = others.find(|entry| !entry.is_owner());
            self.swept = next.map(|router| router.peer.id);
            for entry in ward.into_iter().chain(next.filter(|&next| Some(next) != ward)) {
                scene.ask(entry.peer, Query::Watch(entry.tag()), Purpose::Watch);
            }
            self.seek_others(scene);
        }
        let is_watched = scene.atlas.is_router() && now < self.watched_until;
        if is_watched { due.min(self.watched_until) } else { due }
    }

    /// `ward` is silent, and those before it may have gone with it. Witnesses are asked first.
    pub fn note_silence(&mut self, scene: &mut Scene, ward: Peer) {
        let store = scene.store;
        let ring = store.rings_of(ward.id).next();
        let Some(ring) = ring.filter(|_| self.witnesses.is_empty()) else { return };
        self.width = (self.width * SUSPECTS_GROWTH).clamp(SUSPECTS_MIN, SUSPECTS_MAX);
        let before = store.round_from(ring, store.position(ring, ward.id) + Id::ONE).rev();
        let width = if scene.has_budget(RESERVE) { self.width } else { 1 };
        self.suspects =
            before.take_while(|it| is_watchable(scene, it)).take(width).cloned().collect();
        for is_owner in [true, false] {
            // A suspect may be a witness too: there may be nobody else.
            let others = store.others().filter(|&entry| self.suspects.first() != Some(entry));
            let others =
                others.filter(|entry| entry.is_owner() == is_owner).map(|entry| entry.peer);
            self.witnesses.extend(scene.rng.choose_multiple(others, WITNESSES_A_ROLE));
        }
        self.witnesses
            .iter()
            .for_each(|&peer| scene.ask(peer, Query::Probe(None), Purpose::Witness));
        self.is_witnessed = false;
        self.probe_suspects(scene);
    }

    pub fn hear_witness(&mut self, scene: &mut Scene, witness: Peer, reply: Option<Response>) {
        self.witnesses.retain(|&other| other != witness);
        if let Some(Response::State(News::Online(entry))) = reply {
            self.is_witnessed = true;
            if entry.is_owner() {
                // While one owner lives, the ring knows better which others do.
                self.suspects.retain(|suspect| !suspect.is_owner());
                self.witnesses.clear();
            }
        }
        self.probe_suspects(scene);
    }

    fn probe_suspects(&mut self, scene: &mut Scene) {
        if !self.witnesses.is_empty() {
            return;
        }
        let silence = if self.is_witnessed { Silence::Announce } else { Silence::Lost };
        for suspect in mem::take(&mut self.suspects) {
            scene.probe(suspect.peer, None, silence);
            if suspect.is_owner() || self.acquaintances.len() < ACQUAINTANCES_MAX {
                self.meet(suspect.peer);
            }
        }
    }

    /// A router that is unwatched, or knows no owner, shows its entry to its watcher and to a node
    /// that it has lost. Whoever has buried it says so, and it then begins a new life.
    fn seek_others(&mut self, scene: &mut Scene) {
        let (store, is_unwatched) = (scene.store, self.is_unwatched(scene.now, scene.atlas));
        let is_adrift = is_unwatched || store.ring_len(0) == store.routers(0);
        let Some(me) = scene.atlas.member().filter(|_| is_adrift) else { return };
        let after = store.round_from(0, me.peer.id + Id::ONE).next().map(|entry| entry.peer);
        let watcher = after.filter(|&peer| peer != me.peer && is_unwatched);
        let next = self.acquaintances.pop_front();
        self.acquaintances.extend(next);
        let lost = next.filter(|peer| store.covers(peer.id) && store.get(peer.id).is_none());
        lost.into_iter().for_each(|peer| scene.probe_if_missing(peer));
        for peer in watcher.into_iter().chain(lost) {
            scene.correct(peer.contact(), News::Online(me.clone()));
        }
    }
}

fn interval(scene: &Scene) -> Duration {
    scene.budget.time_for(4 * (HEADER_BYTES + 8), BUDGET_SHARE).max(WATCH_INTERVAL)
}

fn is_watchable(scene: &Scene, entry: &Listing) -> bool {
    entry.peer.id != scene.me() && (!entry.is_owner() || scene.atlas.is_router())
}
