//! Asking a node itself, when the table and some other witness disagree about it.
//!
//! Every dead owner lies between two live neighbours, and every live one is in someone's leaf set.
//! So checking the table against the leaf set finds each fault that events have left behind.

use crate::{
    Peer, Route, Time,
    control::tables::{atlas::Sighting, exchange::*, protocol::*},
    limits::{
        ring::LEAVES_PER_SIDE,
        route::{HEADER_BYTES, REPORT_INTERVAL, REVIEW_DELAY},
    },
};

/// The share of the budget for following up redirects.
const REDIRECT_SHARE: f64 = 0.05;

#[derive(Debug, Default)]
pub struct Review {
    due: Option<Time>,
    redirect_at: Time,
}

impl Review {
    pub fn schedule(&mut self, at: Time) {
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
    }

    /// Probes the leaves that the table calls gone, and the entries that the leaf set should have.
    pub fn poll(&mut self, scene: &mut Scene) -> Time {
        if self.due.take_if(|due| *due <= scene.now).is_some() {
            for &leaf in scene.leaves() {
                if matches!(scene.store.state(leaf.id), Some(News::Gone { .. })) {
                    scene.probe_if_missing(leaf);
                }
            }
            match scene.random_leaf() {
                // This node may be the one that is cut off, so it keeps its findings to itself.
                None => probe_suspects(scene, Silence::Lost),
                Some(leaf) if !suspects(scene).is_empty() => {
                    scene.probe(leaf, None, Silence::Witness)
                }
                Some(_) => {}
            }
        }
        self.due.unwrap_or(Time::NEVER)
    }

    /// Follows up a redirect, which has no version, by asking its subject for one. Returns whether
    /// the table agrees with it so far, and so has the end of that range wrong.
    pub fn follow(&mut self, scene: &mut Scene, Route { peer, range }: Route) -> bool {
        if scene.now < self.redirect_at || !scene.store.ring_covers(0, peer.id) {
            return false;
        }
        let pause = scene.budget.time_for(6 * HEADER_BYTES, REDIRECT_SHARE);
        self.redirect_at = scene.now + pause.max(REPORT_INTERVAL);
        let entry = scene.store.entry_of(&peer).filter(|entry| entry.is_owner());
        let agrees = entry.is_some_and(|entry| entry.start.0 == range.start);
        if !agrees {
            scene.probe(peer, scene.store.state(peer.id), Silence::Nothing);
        }
        agrees
    }

    /// Takes the answer to a probe, or its silence.
    pub fn conclude(
        &mut self,
        scene: &mut Scene,
        peer: Peer,
        silence: Silence,
        reply: Option<Response>,
    ) {
        if let Some(Response::State(state)) = reply {
            match (silence, &state) {
                (Silence::Witness, _) => probe_suspects(scene, Silence::Announce),
                (Silence::Announce, News::Gone { .. }) => scene.order(Errand::Bury(peer)),
                _ => {}
            }
            scene.order(Errand::Accept(state.clone(), Some(peer)));
            if matches!(&state, News::Online(entry) if entry.peer == peer && entry.is_owner()) {
                for ring in scene.store.rings() {
                    scene.order(Errand::Note(Sighting::Neighbour(ring, peer)));
                }
            }
            // A process that came back under another ID has answered, but not for this entry.
            if scene.store.subject(&state) == Some(peer.id) {
                return;
            }
        }
        let may_judge = !scene.atlas.is_isolated();
        match (silence, scene.store.entry_of(&peer).map(|entry| News::end_of(entry))) {
            (Silence::Announce, _) => scene.order(Errand::Bury(peer)),
            (Silence::Witness, _) => self.schedule(scene.now + REVIEW_DELAY),
            (Silence::Tell(holder, life), None) if may_judge => {
                scene.correct(holder, News::Gone { id: peer.id, life })
            }
            (Silence::Gone, Some(gone)) if may_judge => scene.order(Errand::Accept(gone, None)),
            (Silence::Gone | Silence::Lost, _) => scene.order(Errand::LoseSight(peer)),
            _ => {}
        }
    }
}

fn probe_suspects(scene: &mut Scene, silence: Silence) {
    suspects(scene).into_iter().for_each(|suspect| scene.probe(suspect, None, silence));
}

/// The nearest owners that lie between this node and its neighbours. A router has none of those.
fn suspects(scene: &Scene) -> Vec<Peer> {
    let (me, leaves) = (scene.me(), scene.atlas.leaves());
    let owners = |arc| scene.store.within(0, arc).filter(|(_, entry)| entry.is_owner());
    let [before, after] = leaves.empty_arcs(me).map(owners);
    let near = before.rev().take(2 * LEAVES_PER_SIDE).chain(after.take(2 * LEAVES_PER_SIDE));
    let is_suspect = |id| id != me && !leaves.has(id) && !scene.atlas.is_router();
    near.filter(|&(id, _)| is_suspect(id)).map(|(_, entry)| entry.peer).collect()
}
