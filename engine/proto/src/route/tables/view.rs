//! What the tables show to the rest of the node.

use super::{Lane, Tables, requests::Purpose};
use crate::{
    Id, Member, Peer, Range, Route,
    limits::route::{HOLDERS_MAX, LEAVES_A_SIDE, OUTBOX_MAX, REQUESTS_MAX, TABLE_ENTRIES_MAX},
    node::Occupancy,
    route::{Condition, Entry, Region, Routes},
};

impl Tables {
    /// The snapshot for the shards of node `me`. The routes in `near` override the tables.
    pub fn routes(&self, me: Peer, near: &[Route]) -> Routes {
        // With entries still missing, the others would seem to own the gaps.
        let owners = if self.lanes[0].copy.is_none() { self.ranges() } else { Vec::new() };
        let owners = owners.into_iter().map(|(entry, range)| Route { range, peer: entry.peer });
        let is_owner = |id| self.lanes[0].copy.is_none() && self.store.ring_covers(0, id);
        let others = self.store.entries().filter(|entry| entry.is_owner()).map(|entry| entry.peer);
        let others = others.filter(|peer| !is_owner(peer.id));
        // Whoever the table has at this address is this node, or an earlier process of it.
        let is_elsewhere = |peer: &Peer| peer.address != me.address;
        let routes = near.iter().copied().chain(owners.filter(|route| is_elsewhere(&route.peer)));
        let routes = Routes::new(me, routes, others.chain(self.contacts()).filter(is_elsewhere));
        match self.doubt.is_shown {
            true => routes.doubting(|peer| near.iter().any(|leaf| leaf.peer == *peer)),
            false => routes,
        }
    }

    /// The owner of `key` by a table that covers the whole ring, without building a snapshot.
    pub fn owner_of(&self, key: Id) -> Option<Peer> {
        let mut entries = self.store.owners_from(0, key);
        let after = entries.next()?;
        let before = entries.next_back().unwrap_or(after);
        let is_afters = after.peer.id - key <= after.peer.id - boundary(before, after);
        Some(if is_afters { after.peer } else { before.peer })
    }

    /// The online nodes of the base region, this one included, in ID order.
    /// A router has the range that holds only its ID.
    pub fn members(&self) -> Vec<Member> {
        let routers = self.store.round_from(0, Id::ZERO).filter(|(_, entry)| !entry.is_owner());
        let mut members = self.owners();
        members.extend(routers.map(|(_, entry)| self.as_member(entry)));
        members.sort_by_key(|member| member.peer.id);
        members
    }

    /// Those of [`Tables::members`] that are not routers.
    pub fn owners(&self) -> Vec<Member> {
        self.ranges().into_iter().map(|(entry, range)| member(entry, range)).collect()
    }

    /// How many [`Tables::owners`] there are.
    pub fn owner_count(&self) -> usize {
        self.store.ring_len(0) - self.store.routers(0)
    }

    /// Whether the tables have that very process online as a router.
    pub fn is_router(&self, peer: &Peer) -> bool {
        self.store.is_router(peer)
    }

    /// What each of [`Tables::members`] says of itself.
    pub fn conditions(&self) -> impl Iterator<Item = (Peer, Condition)> {
        self.store.round_from(0, Id::ZERO).map(|(_, entry)| (entry.peer, entry.role.condition))
    }

    /// How many nodes are online in the tables.
    pub fn len(&self) -> usize {
        self.store.online_len()
    }

    /// Whether no node is.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The part of the ring that [`Tables::members`] covers.
    pub fn region(&self) -> Region {
        self.store.scope(0).region
    }

    /// Whether the table is complete and covers the whole ring.
    pub fn is_whole_ring(&self) -> bool {
        self.is_member && self.store.bits() == 0 && self.lanes[0].copy.is_none()
    }

    /// Every queue and table with its bound.
    pub fn occupancy(&self) -> Vec<Occupancy> {
        let rings = self.lanes.len();
        let queued =
            |lane: &Lane| lane.announcements.len() + lane.flood.relays.len() + lane.collector.len();
        let contacts_max = rings * (Region::BITS_MAX as usize + 2 * LEAVES_A_SIDE);
        [
            // This node's own entry gets in even when the table is full.
            ("table_online", self.store.online_len(), self.store.online_bound() + 1),
            ("table_offline", self.store.offline_len(), self.config.table_size()),
            ("table_contacts", self.contacts().count(), contacts_max),
            ("table_holders", self.slow_probe.holders.len(), HOLDERS_MAX),
            ("table_events", self.lanes.iter().map(queued).sum(), 4 * rings * self.queue_bound()),
            ("table_requests", self.requests.len(), Purpose::KINDS * REQUESTS_MAX),
            ("table_outbox", self.outbox.len(), OUTBOX_MAX),
            ("table_member_events", self.events.len(), TABLE_ENTRIES_MAX),
        ]
        .map(|(name, len, bound)| Occupancy { name, len, bound })
        .into()
    }

    /// The owners of the base region, each with the range that the table gives it.
    fn ranges(&self) -> Vec<(&Entry, Range)> {
        let entries: Vec<&Entry> = self.store.owners_from(0, Id::ZERO).collect();
        let count = entries.len();
        let range = |at: usize| {
            self.range_between(
                entries[(at + count - 1) % count],
                entries[at],
                entries[(at + 1) % count],
            )
        };
        (0..count).map(|at| (entries[at], range(at))).collect()
    }

    /// `entry` with the range that it has, or would have, in the table.
    pub(super) fn as_member(&self, entry: &Entry) -> Member {
        let id = entry.peer.id;
        if !entry.is_owner() {
            return member(entry, Range::new(id, id + Id::ONE));
        }
        let mut others = self.store.owners_from(0, id).filter(|other| other.peer.id != id);
        let after = others.next().unwrap_or(entry);
        let before = others.next_back().unwrap_or(after);
        member(entry, self.range_between(before, entry, after))
    }

    fn range_between(&self, before: &Entry, entry: &Entry, after: &Entry) -> Range {
        // In a region, the first and the last entry are not neighbours.
        let is_slice = self.store.bits() > 0;
        let is_first = is_slice && before.peer.id >= entry.peer.id;
        let is_last = is_slice && after.peer.id <= entry.peer.id;
        Range::new(
            if is_first { entry.start.0 } else { boundary(before, entry) },
            if is_last { self.region().range().end } else { boundary(entry, after) },
        )
    }
}

/// Where the range of `next` starts. If a node has joined before it and its own move is still on
/// the way, the two have most likely split the gap.
fn boundary(previous: &Entry, next: &Entry) -> Id {
    let gap = Range::new(previous.peer.id + Id::ONE, next.peer.id + Id::ONE);
    if gap.contains(next.start.0) { next.start.0 } else { previous.peer.id.boundary(next.peer.id) }
}

fn member(entry: &Entry, range: Range) -> Member {
    Member { peer: entry.peer, name: entry.name.clone(), range }
}
