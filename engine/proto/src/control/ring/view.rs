//! What the rest of the node reads from the ring layer.

use super::{Charter, Leaving, Phase, Ring, Side};
use crate::{
    Member, Occupancy, Peer, Range, Route,
    limits::ring::{
        CONTACTS_MAX, DEPARTED_MAX, GUIDES_MAX, LEAVES_MAX, LOST_MAX, REQUESTS_MAX,
        RESERVATIONS_MAX, SPARES_MAX,
    },
    snapshot::Relay,
};

impl Ring {
    /// This node.
    pub fn me(&self) -> Peer {
        self.me
    }

    /// Whether the node has joined under its ID, which is then its own for good.
    pub fn has_id(&self) -> bool {
        self.has_id
    }

    /// The cluster, once known.
    pub fn charter(&self) -> Option<&Charter> {
        self.charter.as_ref()
    }

    /// The keys that this node intends to own, while it is in the ring.
    pub fn intent(&self) -> Option<Range> {
        self.intent
    }

    /// The range to ask for after a restart.
    pub fn wish(&self) -> Option<Range> {
        self.intent.or(self.wish)
    }

    /// This node, while it is in the ring.
    pub fn member(&self) -> Option<Member> {
        self.intent.map(|range| Member { peer: self.me, name: self.name.clone(), range })
    }

    /// The leaf set, clockwise from this node.
    pub fn leaves(&self) -> Vec<Member> {
        self.leaves.members()
    }

    /// Rises whenever the intent, the leaf set, or what follows from them changes.
    pub fn changes(&self) -> u64 {
        self.changes + self.leaves.changes()
    }

    /// The intent, less what the node is about to give away (M1).
    pub fn admitted(&self) -> Option<Range> {
        match &self.handover {
            Some(handover) if self.is_draining_handover() => Some(handover.keep),
            None if self.is_departing() => None,
            _ => self.intent,
        }
    }

    /// Whether the ring waits for [`Ring::handle_drained`].
    pub fn awaits_drain(&self) -> bool {
        self.admitted() != self.intent
    }

    /// The keys whose messages wait here unless they are served.
    pub fn held(&self) -> Vec<Range> {
        let mut held = Vec::from_iter(self.intent);
        held.extend(self.handover.as_ref().map(|handover| handover.give));
        held.extend(Side::BOTH.into_iter().filter_map(|side| self.unsettled(side)));
        if let Phase::Leaving(Leaving::Telling { range }) = self.phase {
            held.push(range);
        }
        held
    }

    /// The one node that takes over all of `range`, if this node knows of one.
    pub fn heir_of(&self, range: Range) -> Option<Peer> {
        let taker = self.handover.as_ref().filter(|handover| handover.give.covers(range));
        let heir = match self.leaves.all() {
            [only] => Some(only),
            leaves => leaves.iter().find(|leaf| leaf.member.range.covers(range)),
        };
        taker.map(|handover| handover.taker).or(heir
            .filter(|_| self.admitted().is_none_or(|own| !own.overlaps(range)))
            .map(|leaf| leaf.peer()))
    }

    /// The ranges of this node and its leaves, the more trusted first.
    pub fn near(&self) -> Vec<Route> {
        if self.intent.is_none() {
            return Vec::new();
        }
        let mut leaves: Vec<_> = self.leaves.all().iter().collect();
        leaves.sort_by_key(|leaf| !self.leaves.is_adjacent(leaf.peer().session));
        let own = self.intent.map(|range| Route { range, peer: self.me });
        own.into_iter().chain(leaves.iter().map(|leaf| leaf.member.route())).collect()
    }

    /// Where a node that has left sends every message, if it knows of a member.
    pub fn heir_routes(&self) -> Vec<Route> {
        self.heirs.routes()
    }

    /// The members with which to try the data port. Neighbours pick one another.
    pub fn witnesses(&self) -> Vec<Peer> {
        let mut witnesses = self.leaves.peers();
        if witnesses.len() > GUIDES_MAX {
            witnesses.drain(GUIDES_MAX / 2..witnesses.len() - GUIDES_MAX / 2);
        }
        if self.intent.is_some() { witnesses } else { self.guides.clone() }
    }

    /// The leaves that are reached through another node.
    pub fn relays(&self) -> Vec<Relay> {
        let leaves = self.leaves.all().iter();
        leaves
            .filter_map(|leaf| Some(Relay { target: leaf.peer().session, via: leaf.via? }))
            .collect()
    }

    /// Every queue and table with its bound.
    pub fn occupancy(&self) -> Vec<Occupancy> {
        [
            ("leaves", self.leaves.all().len(), LEAVES_MAX),
            ("spares", self.spares.len(), SPARES_MAX),
            ("lost_nodes", self.lost.len(), LOST_MAX),
            ("departed_nodes", self.departed.0.len(), DEPARTED_MAX),
            ("ring_requests", self.requests.len(), REQUESTS_MAX),
            ("join_contacts", self.contacts.len(), CONTACTS_MAX),
            ("reserved_ids", self.reservations.len(), RESERVATIONS_MAX),
        ]
        .map(|(name, len, bound)| Occupancy { name, len, bound })
        .into()
    }
}
