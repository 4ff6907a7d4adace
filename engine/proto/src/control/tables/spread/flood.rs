//! Spreading events by flood (E2, E3), while the budget allows that.

use std::{mem, sync::Arc};

use super::backlog::{Backlog, Ground};
use crate::{
    Contact, Id, Peer, Time,
    control::tables::{atlas::Change, exchange::*, protocol::*},
    limits::route::REPORT_INTERVAL,
    snapshot::nearer,
};

/// The share of the budget that floods may take before the tree takes over.
const BUDGET_SHARE: f64 = 0.5;
/// For how many seconds floods may run at the whole budget.
const BURST_SECONDS: usize = 10;
/// Relays wait while the bucket holds less than this share. Others flood the same events, and a
/// node that is the finger of many receives far more than it sends.
pub const RELAY_RESERVE: f64 = 0.65;

#[derive(Debug, Default)]
struct Reports {
    /// Events that start here.
    announcements: Backlog,
    relays: Backlog,
    /// Who sent all the relays, if it was one node. It need not hear them back.
    source: Option<Contact>,
    /// The end of the report interval.
    next_at: Time,
    /// Until then, a further move of this node waits, and is folded into the next.
    moves_at: Time,
}

#[derive(Debug)]
pub struct Flood {
    rings: PerRing<Reports>,
    spread: Spread,
    /// What floods have cost lately, or would have.
    load: TokenBucket,
}

impl Flood {
    pub fn new(budget: u32, spread: Spread) -> Flood {
        let load = TokenBucket::new(f64::from(budget) * BUDGET_SHARE);
        Flood { rings: PerRing::default(), spread, load }
    }

    pub fn set_budget(&mut self, budget: u32, spread: Spread) {
        (self.load, self.spread) = (Flood::new(budget, spread).load, spread);
    }

    pub fn keep_rings(&mut self, rings: usize) {
        self.rings.keep(rings);
    }

    pub fn len(&self) -> usize {
        self.rings.0.iter().map(|ring| ring.announcements.len() + ring.relays.len()).sum()
    }

    pub fn is_flushed(&self) -> bool {
        self.rings.0.iter().all(|ring| ring.announcements.is_empty())
    }

    /// Ends the report interval, for news that must not wait.
    pub fn hurry(&mut self) {
        self.rings.0.iter_mut().for_each(|ring| ring.next_at = Time::ZERO);
    }

    /// Queues an event that starts here, for the rings from `first_ring` on.
    pub fn announce(&mut self, scene: &Scene, id: Id, event: &News, first_ring: u8) {
        for ring in scene.store.rings_for(id, event).filter(|&ring| ring >= first_ring) {
            self.rings[ring].announcements.push(scene, id, event.clone(), Ground::Announce);
        }
    }

    /// Queues an event from a report, which has made `change` to the entry of `id`.
    pub fn relay(
        &mut self,
        scene: &Scene,
        from: Contact,
        event: &News,
        (id, change): (Id, Change),
    ) {
        let is_join = matches!(change, Change::Joined(None));
        let ground = if is_join { Ground::RelayJoin } else { Ground::Relay };
        for ring in scene.store.rings_for(id, event) {
            let Reports { relays, source, .. } = &mut self.rings[ring];
            *source = (relays.is_empty() || *source == Some(from)).then_some(from);
            relays.push(scene, id, event.clone(), ground);
        }
    }

    /// Starts this node's own events on their way, by flood or by tree. Whom to tell, and how,
    /// depends on the table, so they wait for its copy until `announce_by`.
    pub fn send_announcements(&mut self, scene: &mut Scene, ring: u8, announce_by: Time) -> Time {
        let reports = &mut self.rings[ring];
        if reports.announcements.is_empty() {
            return Time::NEVER;
        } else if scene.is_copying[ring] && scene.now < announce_by {
            return announce_by;
        } else if scene.atlas.member().is_some() && scene.now < reports.next_at {
            return reports.next_at;
        } else if scene.now < reports.moves_at && reports.announcements.holds_only_moves() {
            return reports.moves_at;
        }
        reports.next_at = scene.now + REPORT_INTERVAL;
        for events in mem::take(&mut reports.announcements).batches(scene.now) {
            if self.affords(scene, ring, &events) {
                self.flood(scene, ring, events, None);
                continue;
            }
            if events.iter().any(News::is_move) {
                // A gatherer cannot refuse them. It receives, answers and passes on each.
                let announcers = scene.store.ring_len(ring).isqrt();
                let bytes = 4 * announcers * datagram_bytes(&events);
                self.rings[ring].moves_at = scene.now + scene.budget.time_for(bytes, 1.0);
            }
            scene.order(Errand::Gather(ring, events));
        }
        Time::NEVER
    }

    /// Passes on what others have flooded, as the interval and the budget allow.
    pub fn send_relays(&mut self, scene: &mut Scene, ring: u8) -> Time {
        let Reports { relays, source, next_at, .. } = &mut self.rings[ring];
        if relays.is_empty() {
            return Time::NEVER;
        }
        let due = scene.budget.refilled_at(scene.now, RELAY_RESERVE).max(*next_at);
        if scene.now < due {
            return due;
        }
        *next_at = scene.now + REPORT_INTERVAL;
        let (events, source) = (relays.batches(scene.now).next(), *source);
        events.into_iter().for_each(|events| self.flood(scene, ring, events, source));
        self.send_relays(scene, ring)
    }

    /// Events count however they came, so that a node on the tree knows when a flood would do.
    pub fn count(&mut self, scene: &Scene, ring: u8, events: &Arc<[News]>) {
        self.load.spend(scene.now, cost(scene, ring, events), 2 * burst(scene));
    }

    fn flood(&mut self, scene: &mut Scene, ring: u8, events: Arc<[News]>, source: Option<Contact>) {
        self.count(scene, ring, &events);
        for peer in targets(scene, ring) {
            if source.is_none_or(|source| source.session != Some(peer.session)) {
                scene.send(peer.contact(), TableMessage::Report(events.clone()));
            }
        }
        scene.order(Errand::Flooding(events));
    }

    /// Whether each node of the region could afford to flood `events`, on top of recent ones.
    fn affords(&self, scene: &Scene, ring: u8, events: &Arc<[News]>) -> bool {
        // A budget that a few floods would use up is better kept for waves.
        let is_cheap = cost(scene, ring, events) <= scene.budget.rate() as usize
            && self.load.wait(scene.now, burst(scene)).is_zero();
        self.spread == Spread::Flood || (self.spread == Spread::Auto && is_cheap)
    }
}

fn burst(scene: &Scene) -> usize {
    (scene.budget.rate() as usize).saturating_mul(BURST_SECONDS)
}

/// A node sends to all of its targets, and hears from as many.
fn cost(scene: &Scene, ring: u8, events: &Arc<[News]>) -> usize {
    2 * (scene.store.ring_len(ring).max(1).ilog2() as usize + 1) * datagram_bytes(events)
}

/// The fingers within the region, and the two neighbours.
fn targets(scene: &Scene, ring: u8) -> Vec<Peer> {
    let (store, me) = (scene.store, scene.home(ring));
    let around = |at: Id| {
        let others = || store.round_from(ring, at).filter(|entry| entry.peer.id != scene.me());
        let ends = others().next().into_iter().chain(others().next_back());
        ends.map(|entry| (store.position(ring, entry.peer.id), entry.peer))
    };
    let deepest = around(me).map(|(at, _)| at.shared_prefix(me)).max().unwrap_or(0);
    let marks = (store.bits()..=deepest).map(|bit| me.flip_bit(bit));
    let fingers = marks.filter_map(|mark| nearer(None, mark, around(mark)));
    let mut targets: Vec<Peer> = fingers.chain(around(me).map(|(_, peer)| peer)).collect();
    if ring == 0 {
        // The table may not have them yet, or may wrongly call them gone.
        targets.extend(scene.atlas.leaves().adjacent(me).into_iter().flatten());
    }
    targets.sort_unstable_by_key(|peer| (peer.id, peer.session));
    targets.dedup();
    targets
}
