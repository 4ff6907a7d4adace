//! Taking events in, and making this node's own (E1).

use std::{collections::VecDeque, mem, sync::Arc};

use super::{Change, Contacts, Sighting, Store, leaves::Leaves, view};
use crate::{
    Id, Member, Peer, Point, Time,
    control::tables::protocol::*,
    limits::route::{MEMBER_EVENTS_MAX, OFFLINE_AGE_MAX},
};

/// A change to the member list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MemberEvent {
    /// A node, possibly this one, came online.
    Joined(Member),
    /// A node left or crashed.
    Left(Member),
}

/// What must follow from a change to the atlas.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// All who hold this node must hear this of it.
    Announce(Id, News),
    /// This leaf must be asked whether it is really gone.
    Verify(Peer, News),
    /// The table has changed, perhaps where the leaf set has something to say.
    Changed { is_near: bool },
    /// A node has gone from the table.
    Departed,
}

/// This node's own entry, and all that it knows of others.
#[derive(Debug, Default)]
pub struct Atlas {
    store: Store,
    leaves: Leaves,
    contacts: Contacts,
    /// This node's latest entry, which it keeps after it has left.
    me: Option<Arc<Listing>>,
    is_member: bool,
    /// Whether news of this life has yet to go out to all. A move would mean nothing to them.
    is_unannounced: bool,
    is_isolated: bool,
    is_changed: bool,
    /// What its next entry says.
    role: Role,
    effects: VecDeque<Effect>,
    events: VecDeque<MemberEvent>,
}

impl Atlas {
    pub fn new(config: TableConfig) -> Atlas {
        Atlas { store: Store::new(config), ..Atlas::default() }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn leaves(&self) -> &Leaves {
        &self.leaves
    }

    pub fn contacts(&self) -> &Contacts {
        &self.contacts
    }

    /// This node's entry, while it is in the tables.
    pub fn member(&self) -> Option<&Arc<Listing>> {
        self.me.as_ref().filter(|_| self.is_member)
    }

    pub fn is_router(&self) -> bool {
        self.me.as_ref().is_some_and(|me| !me.is_owner())
    }

    pub fn is_isolated(&self) -> bool {
        self.is_isolated
    }

    /// What this node says of itself, if it has ever joined.
    pub fn state(&self) -> Option<News> {
        self.me.clone().map(|me| if self.is_member { News::Online(me) } else { News::end_of(&me) })
    }

    pub fn events_len(&self) -> usize {
        self.events.len()
    }

    pub fn poll_event(&mut self) -> Option<MemberEvent> {
        self.events.pop_front()
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// Whether an entry or a contact has changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        mem::take(&mut self.is_changed) | self.contacts.take_changed()
    }

    /// Begins a new life. Under a new ID, the old one must have [left](Atlas::leave).
    pub fn enter(&mut self, now: Time, me: Member, starts: u32, is_router: bool) {
        assert!(!self.is_member || self.store.my_id() == me.peer.id);
        if !mem::replace(&mut self.is_member, true) {
            // Whom a node buried before it withdrew says more about it than about them.
            self.store.expire(now + OFFLINE_AGE_MAX);
            self.leaves.forget_rumours();
            self.store.reshape(me.peer.id, self.store.bits());
        }
        if is_router {
            self.set_leaves(now, Vec::new());
            self.contacts.forget_leaves();
        }
        let first = Life { starts, returns: 0 };
        let life = self.me.as_ref().and_then(|old| old.life.next()).unwrap_or(first).max(first);
        let (start, role) = (Point(me.range.start), Role { is_router, ..self.role });
        self.announce_self(
            now,
            Listing { peer: me.peer, name: me.name.into(), start, life, moves: 0, role },
        );
    }

    pub fn leave(&mut self, now: Time) {
        if let Some(gone) = self.member().map(|me| News::end_of(me)) {
            self.is_member = false;
            self.announce(now, self.store.my_id(), gone);
        }
    }

    pub fn set_weight(&mut self, weight: u16) {
        self.role.weight = weight;
    }

    pub fn set_condition(&mut self, now: Time, condition: Condition) {
        self.role.condition = condition;
        if let Some(me) = self.member().filter(|me| me.role.condition != condition) {
            let (life, role) = (me.life.next().unwrap_or(me.life), Role { condition, ..me.role });
            self.announce_self(now, Listing { life, moves: 0, role, ..Listing::clone(me) });
        }
    }

    pub fn set_start(&mut self, now: Time, start: Point) {
        let Some(me) = self.member().filter(|me| me.is_owner() && me.start != start) else {
            return;
        };
        let (tag, moves) = (me.tag(), me.moves.saturating_add(1));
        let me = self.me.insert(me.moved(start, moves)).clone();
        let event =
            if self.is_unannounced { News::Online(me) } else { News::Moved { tag, start, moves } };
        self.announce(now, self.store.my_id(), event);
    }

    /// Believes what was said of the nodes that are leaves no longer, unless they have refuted it.
    pub fn set_leaves(&mut self, now: Time, peers: Vec<Peer>) {
        if peers != self.leaves.peers() {
            peers.iter().for_each(|&leaf| self.note(Sighting::Running(leaf)));
            self.leaves.replace(peers).iter().for_each(|gone| drop(self.accept(now, gone)));
            self.effects.push_back(Effect::Changed { is_near: true });
        }
    }

    pub fn set_isolated(&mut self, is_isolated: bool) {
        self.is_isolated = is_isolated;
    }

    /// Keeps only the regions of `bits` bits, and picks contacts from what falls outside.
    pub fn reshape(&mut self, bits: u32) {
        let (entries, contacts) = (self.store.by_id().clone(), Vec::from_iter(self.contacts.all()));
        let owners = entries.iter().filter(|entry| entry.is_owner()).map(|entry| &entry.peer);
        let known: Vec<&Peer> = owners.chain(&contacts).chain(self.leaves.peers()).collect();
        self.store.reshape(self.store.my_id(), bits);
        self.contacts.rebuild(&self.store, &known, self.is_router());
    }

    pub fn expire(&mut self, by: Time) {
        self.store.expire(by);
    }

    pub fn note(&mut self, sighting: Sighting) {
        if !(self.is_router() && matches!(sighting, Sighting::Neighbour(..))) {
            self.contacts.note(&self.store, sighting);
        }
    }

    /// `events` are on their way to all nodes, and may tell them of this one.
    pub fn note_spread(&mut self, events: &[News]) {
        if let Some(tag) = self.me.as_ref().filter(|_| self.is_unannounced).map(|me| me.tag()) {
            let is_me = |event: &News| matches!(event, News::Online(entry) if entry.tag() == tag);
            self.is_unannounced = !events.iter().any(is_me);
        }
    }

    /// Takes an event from elsewhere. Returns its subject and effect, if it was news.
    ///
    /// The ring layer watches the leaves itself, so word that one is gone waits until that layer
    /// agrees or a probe has failed.
    pub fn learn(&mut self, now: Time, event: &News) -> Option<(Id, Change)> {
        if let &News::Gone { id, life } = event
            && let Some(entry) = self.store.get(id).filter(|entry| life >= entry.life)
            && self.leaves.peers().contains(&entry.peer)
        {
            self.leaves.add_rumour(id, life).then_some(())?;
            self.effects.push_back(Effect::Verify(entry.peer, event.clone()));
            return Some((id, Change::Updated));
        }
        self.accept(now, event)
    }

    /// Applies an event that needs no more proof.
    pub fn accept(&mut self, now: Time, event: &News) -> Option<(Id, Change)> {
        let id = self.store.subject(event)?;
        // A report may be about a finger that is outside every region.
        match event {
            News::Online(entry) => {
                self.note(Sighting::Running(entry.peer));
                if !entry.is_owner() && self.store.get(id).is_none_or(|old| old.life <= entry.life)
                {
                    self.note(Sighting::Useless(entry.peer));
                }
            }
            News::Gone { .. } if !self.store.covers(id) => {
                self.contacts.remove(|peer| peer.id == id)
            }
            _ => {}
        }
        if id == self.store.my_id() {
            self.refute(now, event);
            return None;
        }
        let change = self.store.apply(now, id, event)?;
        self.report(id, &change);
        Some((id, change))
    }

    /// Announces that `peer` is gone, if the table has that very process online.
    pub fn bury(&mut self, now: Time, peer: Peer) {
        if self.is_isolated {
            return self.lose_sight_of(peer);
        }
        self.note(Sighting::Useless(peer));
        if let Some(entry) = self.other_entry(peer).filter(|_| self.is_member) {
            self.announce(now, peer.id, News::end_of(&entry));
        }
    }

    /// Drops `peer` with no version, so that nothing of it can reach another table.
    pub fn lose_sight_of(&mut self, peer: Peer) {
        self.note(Sighting::Useless(peer));
        if let Some(entry) = self.other_entry(peer) {
            self.store.replace(peer.id, None);
            self.report(peer.id, &Change::Left(entry));
        }
    }

    fn other_entry(&self, peer: Peer) -> Option<Arc<Listing>> {
        self.store.entry_of(&peer).filter(|_| peer.id != self.store.my_id()).cloned()
    }

    /// Answers false news of this node with a later life.
    fn refute(&mut self, now: Time, event: &News) {
        let Some(me) = self.member() else { return };
        let life = match event {
            News::Gone { life, .. } => *life,
            News::Online(other) if other.peer != me.peer || other.life > me.life => other.life,
            _ => return,
        };
        if let Some(life) = life.next().filter(|&next| next > me.life) {
            self.announce_self(now, Listing { life, moves: 0, ..Listing::clone(me) });
        }
    }

    fn announce_self(&mut self, now: Time, entry: Listing) {
        let me = self.me.insert(Arc::new(entry)).clone();
        self.is_unannounced = true;
        self.announce(now, me.peer.id, News::Online(me.clone()));
        // Even a table that is full, or holds a twin, must list its own node.
        self.store.replace(me.peer.id, Some(me));
        debug_assert!(self.store.online_len() <= self.store.online_bound() + 1);
    }

    fn announce(&mut self, now: Time, id: Id, event: News) {
        if let Some(change) = self.store.apply(now, id, &event) {
            self.report(id, &change);
        }
        self.effects.push_back(Effect::Announce(id, event));
    }

    /// Tells everything that depends on the entry of `id`.
    fn report(&mut self, id: Id, change: &Change) {
        let (left, joined) = match change {
            Change::Joined(replaced) => (replaced.as_ref(), self.store.get(id)),
            Change::Left(old) => (Some(old), None),
            Change::Updated => (None, None),
        };
        self.contacts.remove(|contact| left.is_some_and(|old| old.peer == *contact));
        if self.store.ring_covers(0, id) {
            let left = left.map(|old| MemberEvent::Left(view::as_member(&self.store, old)));
            let joined = joined.map(|new| MemberEvent::Joined(view::as_member(&self.store, new)));
            self.events.extend(left.into_iter().chain(joined));
            self.events.drain(..self.events.len().saturating_sub(MEMBER_EVENTS_MAX));
        }
        let arcs = self.leaves.empty_arcs(self.store.my_id());
        let is_near = left.or(joined).is_some()
            && (self.leaves.has(id) || arcs.iter().any(|arc| arc.contains(id)));
        self.effects.push_back(Effect::Changed { is_near });
        self.effects.extend(left.map(|_| Effect::Departed));
        self.is_changed = true;
    }
}
