//! The routing tables as the ring layer and the shards see them.

use std::sync::Arc;

use crate::{
    Id, Member, Peer,
    control::{
        ring::{Directory, Ring},
        tables::Tables,
    },
    snapshot::Routes,
};

/// The flat table, rebuilt only when the tables or the leaf set have changed.
#[derive(Default)]
pub struct RoutesCache(Option<((u64, u64), Arc<Routes>)>);

impl RoutesCache {
    pub fn get(&mut self, tables: &Tables, ring: &Ring) -> Arc<Routes> {
        let serials = (tables.serial(), ring.changes());
        self.0.take_if(|(built, _)| *built != serials);
        let build = || match ring.heir_routes() {
            heirs if heirs.is_empty() => tables.routes(ring.me(), &ring.near()),
            heirs => Routes::new(ring.me(), heirs, []),
        };
        self.0.get_or_insert_with(|| (serials, Arc::new(build()))).1.clone()
    }
}

/// Lends the tables to the ring for one call.
pub struct TableDirectory<'a> {
    pub tables: &'a Tables,
    /// Present when the call routes a request that one table cannot.
    pub routes: Option<Arc<Routes>>,
    pub budget: u32,
}

impl Directory for TableDirectory<'_> {
    fn next_hop(&self, key: Id) -> Option<Peer> {
        let Some(routes) = &self.routes else { return self.tables.owner_of(key) };
        routes.peers().get(routes.next_hop(key)?.peer()).copied()
    }

    fn members(&self) -> Vec<Member> {
        self.tables.owners()
    }

    fn members_and_routers(&self) -> Vec<Member> {
        self.tables.members()
    }

    fn member_count(&self) -> usize {
        self.tables.owner_count()
    }

    fn serial(&self) -> u64 {
        self.tables.serial()
    }

    fn is_whole_ring(&self) -> bool {
        self.tables.is_whole_ring()
    }

    fn budget(&self) -> u64 {
        self.budget.into()
    }
}
