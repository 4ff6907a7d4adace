//! The routing tables as the ring layer and the shards see them.

use std::{net::SocketAddr, sync::Arc};

use super::{
    health::Headcount,
    ring::{Directory, Ring},
    tables::{Condition, Tables},
};
use crate::{Id, Name, Peer, Range, limits::ring::GUIDES_MAX, snapshot::Routes};

/// Among this many able nodes, an earlier process of this one may count as another.
const HEADCOUNT_ROUGH_FROM: usize = 256;

/// What is worked out from the tables and the ring, anew only when those have changed.
#[derive(Default)]
pub struct Views {
    routes: Option<((u64, u64), Arc<Routes>)>,
    headcount: Option<(u64, Headcount)>,
    guides_polled: Option<(u64, u64)>,
    intent_polled: u64,
}

impl Views {
    /// The flat table.
    pub fn routes(&mut self, tables: &Tables, ring: &Ring) -> Arc<Routes> {
        let serials = (tables.serial(), ring.changes());
        let last = self.routes.take_if(|(built, _)| *built != serials).map(|(_, last)| last);
        let build = || match ring.heir_routes() {
            heirs if heirs.is_empty() => tables.routes(ring.me(), &ring.near(), last.as_deref()),
            heirs => Routes::new(ring.me(), heirs, []),
        };
        self.routes.get_or_insert_with(|| (serials, Arc::new(build()))).1.clone()
    }

    pub fn drop_routes(&mut self) {
        self.routes = None;
    }

    /// How the other members are, if the node can tell.
    pub fn headcount(&mut self, tables: &Tables, ring: &Ring) -> Option<Headcount> {
        self.headcount.take_if(|(counted, _)| *counted != tables.serial());
        // A drained node that has kept its keys still has a handler for them.
        let conditions = tables.roles().map(|(peer, role)| match role.condition {
            Condition::Drained if role.is_router => (peer, Condition::Idle),
            condition => (peer, condition),
        });
        let count = || match tables.others_able() {
            ..HEADCOUNT_ROUGH_FROM => Headcount::of(ring.me(), conditions),
            able => Headcount::of(ring.me(), tables.unwell()).with_able(able),
        };
        let headcount = self.headcount.get_or_insert_with(|| (tables.serial(), count())).1;
        // One region says nothing of whether any node at all has a handler.
        (tables.is_whole_ring() || headcount.with_handlers() > 0).then_some(headcount)
    }

    /// The silence of a neighbour that is sick itself proves nothing against a healthy node.
    pub fn witnesses(&mut self, tables: &Tables, ring: &Ring, is_healthy: bool) -> Vec<Peer> {
        let mut witnesses = ring.witnesses();
        if is_healthy && self.headcount(tables, ring).is_some_and(|others| others.has_ailing()) {
            for (peer, _) in tables.unwell().filter(|&(_, is)| is == Condition::Ailing) {
                witnesses.retain(|&witness| witness != peer);
            }
        }
        witnesses
    }

    /// The node's intent, if it has one and the ring has changed since the last call.
    pub fn poll_intent(&mut self, ring: &Ring) -> Option<Range> {
        let polled = std::mem::replace(&mut self.intent_polled, ring.changes());
        ring.intent().filter(|_| polled != ring.changes())
    }

    /// The owners that follow a router's ID in its table, if those may have changed.
    pub fn poll_guides(&mut self, tables: &Tables, ring: &Ring) -> Option<Vec<Peer>> {
        let serials = (tables.serial(), ring.changes());
        if ring.intent().is_some() || self.guides_polled.replace(serials) == Some(serials) {
            return None;
        }
        let (me, routes) = (ring.me(), self.routes(tables, ring));
        let count = if tables.is_router(&me) { GUIDES_MAX } else { 0 };
        Some(routes.peers_from(me.id).take(count).copied().collect())
    }
}

/// Lends the tables to the ring for one call.
pub struct TableDirectory<'a> {
    pub tables: &'a Tables,
    /// Present when the call routes a request that one table cannot.
    pub routes: Option<Arc<Routes>>,
}

impl Directory for TableDirectory<'_> {
    fn next_hop(&self, key: Id) -> Option<Peer> {
        let Some(routes) = &self.routes else { return self.tables.owner_of(key) };
        routes.next_hop(key).map(|hop| *hop.peer())
    }

    fn owners(&self) -> Vec<Peer> {
        self.tables.weights().map(|(peer, _)| peer).collect()
    }

    fn whereabouts(&self, address: SocketAddr, name: &Name) -> Option<SocketAddr> {
        self.tables.whereabouts(address, name)
    }

    fn is_whole_ring(&self) -> bool {
        self.tables.is_whole_ring()
    }
}
