//! Taking events in, and making this node's own (E1).

use std::sync::Arc;

use super::{MemberEvent, Tables, probe::Silence};
use crate::{
    Id, Peer, Point, Time,
    limits::route::TABLE_ENTRIES_MAX,
    route::{Entry, Event, Life, Stage, queue::Duty, store::Change},
};

impl Tables {
    /// Takes an event from elsewhere. Returns its subject and effect, if it was news.
    ///
    /// The ring layer watches the leaves itself, so word that one is gone waits until that layer
    /// agrees or a probe has failed.
    pub(super) fn learn(&mut self, event: &Event) -> Option<(Id, Change)> {
        let &Event::Gone { id, life } = event else { return self.accept(event) };
        let entry = self.store.get(id).filter(|entry| life >= entry.life);
        let Some(leaf) = entry.map(|entry| entry.peer).filter(|peer| self.leaves.contains(peer))
        else {
            return self.accept(event);
        };
        if self.rumours.get(&id).is_some_and(|&heard| heard >= life) {
            return None;
        }
        self.rumours.insert(id, life);
        self.probe(leaf, Some(event.clone()), Silence::Gone);
        Some((id, Change::Updated))
    }

    /// Believes what was said of the nodes that are leaves no longer, unless they have refuted it.
    pub(super) fn accept_rumours(&mut self) {
        let is_no_leaf = |id: &Id, _: &mut Life| self.leaves.iter().all(|leaf| leaf.id != *id);
        for (id, life) in self.rumours.extract_if(.., is_no_leaf).collect::<Vec<_>>() {
            self.accept(&Event::Gone { id, life });
        }
    }

    /// Applies an event that needs no more proof.
    pub(super) fn accept(&mut self, event: &Event) -> Option<(Id, Change)> {
        let id = self.store.subject(event)?;
        // A report may be about a finger that is outside every region.
        match event {
            Event::Online(entry)
                if !entry.is_owner()
                    && self.store.get(id).is_none_or(|known| known.life <= entry.life) =>
            {
                self.drop_contacts(|contact| {
                    contact.id == id || contact.address == entry.peer.address
                })
            }
            Event::Online(entry) => self.drop_predecessors_of(entry.peer),
            Event::Gone { .. } if !self.store.covers(id) => {
                self.drop_contacts(|contact| contact.id == id)
            }
            _ => {}
        }
        if id == self.my_id() {
            self.refute(event);
            return None;
        }
        Some((id, self.apply(id, event)?))
    }

    /// Answers false news of this node with a later life.
    fn refute(&mut self, event: &Event) {
        let Some(me) = self.member() else { return };
        let life = match event {
            Event::Gone { life, .. } => *life,
            Event::Online(other) if other.peer != me.peer || other.life > me.life => other.life,
            _ => return,
        };
        if let Some(life) = life.next().filter(|&next| next > me.life) {
            self.announce_self(Entry { life, moves: 0, ..Entry::clone(&me) });
        }
    }

    fn apply(&mut self, id: Id, event: &Event) -> Option<Change> {
        let change = self.store.apply(self.now, id, event)?;
        self.note(id, &change);
        Some(change)
    }

    /// Tells everything that depends on the entry of `id`.
    fn note(&mut self, id: Id, change: &Change) {
        let (left, joined) = match change {
            Change::Joined(replaced) => (replaced.as_ref(), self.store.get(id).cloned()),
            Change::Left(old) => (Some(old), None),
            Change::Updated => (None, None),
        };
        if let Some(old) = left {
            self.drop_contact(old.peer);
        }
        if self.store.ring_covers(0, id) {
            let left = left.map(|old| MemberEvent::Left(self.as_member(old)));
            let joined = joined.map(|new| MemberEvent::Joined(self.as_member(&new)));
            self.events.extend(left.into_iter().chain(joined));
            self.events.drain(..self.events.len().saturating_sub(TABLE_ENTRIES_MAX));
        }
        if !matches!(change, Change::Updated) && self.is_near(id) {
            self.review_soon();
        }
        self.repair_after_change();
        self.is_changed = true;
    }

    /// Drops `peer` with no version, so that nothing of it can reach another table.
    pub(super) fn lose_sight_of(&mut self, peer: Peer) {
        self.drop_contact(peer);
        let entry = self.store.get(peer.id).filter(|entry| entry.peer.session == peer.session);
        if let Some(entry) = entry.cloned().filter(|_| peer.id != self.my_id()) {
            self.store.replace(peer.id, None);
            self.note(peer.id, &Change::Left(entry));
        }
    }

    pub(super) fn announce_self(&mut self, entry: Entry) {
        let entry = Arc::new(entry);
        self.me = Some(entry.clone());
        self.is_unannounced = true;
        self.announce(Event::Online(entry.clone()));
        // Even a table that is full, or holds a twin, must list its own node.
        self.store.replace(entry.peer.id, Some(entry));
    }

    pub(super) fn announce_move(&mut self, me: &Entry, start: Point) {
        let moves = me.moves.saturating_add(1);
        let moved = self.me.insert(Arc::new(Entry { start, moves, ..me.clone() })).clone();
        let event = match self.is_unannounced {
            true => Event::Online(moved),
            false => Event::Moved { tag: me.tag(), start, moves },
        };
        self.announce_about(me.peer.id, event);
    }

    /// `events` are on their way to all nodes, and may tell them of this one.
    pub(super) fn note_spread(&mut self, events: &[Event]) {
        let Some(tag) = self.me.as_ref().filter(|_| self.is_unannounced).map(|me| me.tag()) else {
            return;
        };
        self.is_unannounced =
            !events.iter().any(|event| matches!(event, Event::Online(entry) if entry.tag() == tag));
    }

    /// Announces that `peer` is gone, if the table has that very process online.
    pub(super) fn bury(&mut self, peer: Peer) {
        if self.is_isolated {
            return self.lose_sight_of(peer);
        }
        self.drop_contact(peer);
        let entry = self.store.get(peer.id).filter(|entry| entry.peer.session == peer.session);
        if let Some(gone) = entry.map(|entry| entry.gone())
            && self.is_member
            && peer.id != self.my_id()
        {
            self.announce(gone);
        }
    }

    pub(super) fn announce(&mut self, event: Event) {
        if let Some(id) = self.store.subject(&event) {
            self.announce_about(id, event);
        }
    }

    fn announce_about(&mut self, id: Id, event: Event) {
        self.apply(id, &event);
        let (now, bound) = (self.now, self.queue_bound());
        for ring in self.rings_for(id, &event) {
            self.lane(ring).announcements.push(now, id, event.clone(), Duty::Announce, bound);
        }
    }

    /// The rings in which `event`, about `id`, is news.
    pub(super) fn rings_for(&self, id: Id, event: &Event) -> Vec<u8> {
        let rings = if matches!(event, Event::Moved { .. }) { 0..1 } else { self.store.rings() };
        rings.filter(|&ring| self.store.ring_covers(ring, id)).collect()
    }

    /// A queue holds one event a node, so it need be no longer than the table.
    pub(super) fn queue_bound(&self) -> usize {
        self.config.table_size()
    }

    /// Starts this node's own events on their way, by flood or by tree.
    pub(super) fn send_announcements(&mut self, ring: u8) -> Time {
        let lane = &self.lanes[usize::from(ring)];
        if lane.announcements.is_empty() {
            return Time::NEVER;
        }
        // Whom to tell, and how, depends on the table.
        if lane.copy.is_some() && self.now < self.announce_by {
            return self.announce_by;
        }
        if self.is_member && self.now < lane.flood.next_at {
            return lane.flood.next_at;
        }
        while !self.lane(ring).announcements.is_empty() {
            let now = self.now;
            let events = self.lane(ring).announcements.take(now);
            if self.affords_flood(ring, &events) {
                self.flood(ring, events, None);
            } else {
                self.offer(ring, Stage::Gatherer, events, Vec::new());
            }
        }
        self.end_report_interval(ring);
        Time::NEVER
    }
}
