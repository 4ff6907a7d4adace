//! The tables that a node of a population would hold.

use std::net::{Ipv4Addr, SocketAddr};

use ringway_proto::{
    Id, Peer, Range, Route, Session,
    control::tables::{Region, TableConfig},
    snapshot::Routes,
};

use super::population::Population;
use crate::check::coverage::LEAVES_PER_SIDE;

/// Rings are searched in slices of at least this many nodes on average.
const NODES_PER_CELL: u64 = 4;

/// A finger lies within 2^3 cells of its target: that all 16 are empty has a chance below e^-64.
const FINGER_REACH_BITS: u32 = 3;

fn peer(id: Id) -> Peer {
    let session = Session(id.prefix() ^ id.rotate_right(64).prefix());
    Peer { id, session, address: SocketAddr::from((Ipv4Addr::LOCALHOST, 0)), shards: 1 }
}

/// The routes of all but the first and last of a run of neighbours.
fn routes(run: &[Id]) -> impl Iterator<Item = Route> {
    run.array_windows().map(|&[before, id, after]| Route {
        range: Range::new(before.boundary(id), id.boundary(after)),
        peer: peer(id),
    })
}

/// A population, and the shape of its tables.
pub(super) struct Rings<'a, P> {
    pub population: P,
    tables: &'a TableConfig,
    region_bits: u32,
    cell_bits: u32,
}

impl<P: Population> Rings<'_, P> {
    pub fn new(population: P, nodes: u64, tables: &TableConfig) -> Rings<'_, P> {
        let region_bits = tables.region_bits(tables.table_size(), nodes as f64);
        Rings {
            population,
            tables,
            region_bits,
            cell_bits: (nodes / NODES_PER_CELL).max(1).ilog2(),
        }
    }

    /// The node whose range holds `key`.
    pub fn owner(&mut self, key: Id) -> Id {
        let pair = self.around(0, key, 1);
        if key - pair[0] < pair[0].boundary(pair[1]) - pair[0] { pair[0] } else { pair[1] }
    }

    /// How many nodes a region holds, on average.
    pub fn region_nodes(&self, nodes: u64) -> u64 {
        nodes >> self.region_bits
    }

    /// Everything that `me` knows.
    pub fn whole_table(&mut self, me: Id) -> Routes {
        let (run, contacts) = self.regions_and_contacts(me);
        let leaves = self.leaves(me);
        Routes::new(peer(me), routes(&leaves).chain(routes(&run)), contacts.into_iter().map(peer))
    }

    /// How many nodes that is, with `me`.
    pub fn entries(&mut self, me: Id) -> usize {
        let ((run, mut known), leaves) = (self.regions_and_contacts(me), self.leaves(me));
        [run, leaves].iter().for_each(|run| known.extend(&run[1..run.len() - 1]));
        known.sort_unstable();
        known.dedup();
        known.len()
    }

    /// Whether `me` checks its route to `next` before it uses one that has been idle (T6).
    pub fn checks(&mut self, me: Id, next: Id) -> bool {
        self.region_bits > 0 && !routes(&self.leaves(me)).any(|leaf| leaf.peer.id == next)
    }

    /// The base region with one more node at each end, and the nodes known from other rings.
    fn regions_and_contacts(&mut self, me: Id) -> (Vec<Id>, Vec<Id>) {
        let base = self.region(0, me);
        let mut run = self.population.within(0, base, Region::WHOLE);
        run.sort_unstable();
        let before = self.around(0, run[0], 1)[0];
        let after = self.around(0, run[run.len() - 1] + Id::ONE, 1)[1];
        let mut contacts = self.fingers_and_rotated_leaves(me, Region::WHOLE);
        for ring in 1..self.ring_count() {
            contacts.extend(self.population.within(ring, self.region(ring, me), Region::WHOLE));
        }
        ([&[before], &run[..], &[after]].concat(), contacts)
    }

    /// The part of [`Rings::whole_table`] that can be the next hop to `key`: of each region, only
    /// the nodes that share the longest prefixes with it.
    pub fn table_for(&mut self, me: Id, key: Id) -> Routes {
        let base = self.region(0, me);
        let mut known: Vec<Route> = routes(&self.leaves(me)).collect();
        known.extend(routes(&self.around(0, key, 2)).filter(|route| base.contains(route.peer.id)));
        let mut contacts = Vec::new();
        if !known.iter().any(|route| route.range.contains(key)) {
            // Whole regions tie with `me`, so they are drawn only if nothing does better.
            let own = me.shared_prefix(key);
            contacts = self.contacts_sharing(me, key, own + 1);
            if contacts.iter().all(|id| id.shared_prefix(key) <= own) {
                contacts = self.contacts_sharing(me, key, own);
            }
        }
        Routes::new(peer(me), known, contacts.into_iter().map(peer))
    }

    /// Some entries, among them the one that shares most with `key` if that is `least` bits or more.
    fn contacts_sharing(&mut self, me: Id, key: Id, mut least: u32) -> Vec<Id> {
        let mut contacts = Vec::new();
        for ring in 0..self.ring_count() {
            let region = self.region(ring, me);
            let found = (least..=self.cell_bits.max(least))
                .rev()
                .filter(|bits| (bits - least).is_multiple_of(2))
                .map(|bits| self.population.within(ring, region, Region::around(key, bits)))
                .find(|found| !found.is_empty());
            contacts.extend(found.into_iter().flatten());
            least = contacts.iter().map(|id| id.shared_prefix(key)).fold(least, u32::max);
        }
        contacts.extend(self.fingers_and_rotated_leaves(me, Region::around(key, least)));
        contacts
    }

    fn ring_count(&self) -> u8 {
        if self.region_bits == 0 { 1 } else { self.tables.ring_count() }
    }

    fn region(&self, ring: u8, me: Id) -> Region {
        Region::around(self.tables.position(ring, me), self.region_bits)
    }

    /// `me` and its leaf set, with one more node at each end to bound their ranges.
    fn leaves(&mut self, me: Id) -> Vec<Id> {
        self.around(0, me, LEAVES_PER_SIDE + 2).split_off(1)
    }

    /// Leaves out fingers inside a region, which holds them, and those whose IDs cannot lie in
    /// `wanted`.
    fn fingers_and_rotated_leaves(&mut self, me: Id, wanted: Region) -> Vec<Id> {
        let mut found = Vec::new();
        let reach = Id::MAX >> self.cell_bits.saturating_sub(FINGER_REACH_BITS).max(2);
        for ring in 0..self.ring_count() {
            let here = self.tables.position(ring, me);
            for target in (0..self.region_bits).map(|bit| here.flip_bit(bit)) {
                let settled = Id::MAX.truncate((target - reach).shared_prefix(target + reach));
                let known_bits = self.tables.id_at(ring, settled).shared_prefix(Id::MAX);
                let prefix = Region::around(self.tables.id_at(ring, target), known_bits);
                if prefix.range().overlaps(wanted.range()) {
                    found.push(self.tables.id_at(ring, self.nearest(ring, target)));
                }
            }
            if ring > 0 {
                let leaves = self.around(ring, here, LEAVES_PER_SIDE + 1).into_iter().skip(1);
                found.extend(leaves.map(|position| self.tables.id_at(ring, position)));
            }
        }
        found
    }

    fn nearest(&mut self, ring: u8, target: Id) -> Id {
        let pair = self.around(ring, target, 1);
        if pair[0].distance(target) < pair[1].distance(target) { pair[0] } else { pair[1] }
    }

    /// In order, the `count` positions before `point` and the first `count` from it on. In a
    /// small ring they repeat.
    fn around(&mut self, ring: u8, point: Id, count: usize) -> Vec<Id> {
        let home = Region::around(point, self.cell_bits);
        let mut before = self.cell(ring, home);
        let mut after = before.split_off(before.partition_point(|&position| position < point));
        let (mut low, mut high) = (home, home);
        while before.len() < count {
            low = Region::around(low.range().start - Id::ONE, self.cell_bits);
            before.splice(..0, self.cell(ring, low));
        }
        while after.len() < count {
            high = Region::around(high.range().end, self.cell_bits);
            after.extend(self.cell(ring, high));
        }
        [&before[before.len() - count..], &after[..count]].concat()
    }

    fn cell(&mut self, ring: u8, cell: Region) -> Vec<Id> {
        let mut positions = self.population.within(ring, cell, Region::WHOLE);
        positions.iter_mut().for_each(|id| *id = self.tables.position(ring, *id));
        positions.sort_unstable();
        positions
    }
}

#[cfg(test)]
mod tests {
    use super::{super::population::Lazy, *};

    #[test]
    fn the_part_of_a_table_picks_the_same_hop_as_the_whole() {
        let tables = TableConfig { block_bits: 5, region_size: 32, ..TableConfig::default() };
        let mut rng = fastrand::Rng::with_seed(2);
        for nodes in [1 << 10, 1 << 14, 1 << 22].into_iter().cycle().take(90) {
            let mut rings = Rings::new(Lazy::new(nodes, &tables, rng.fork()), nodes, &tables);
            let (mut at, key) = (Some(rings.population.any(&mut rng)), Id::random(&mut rng));
            while let Some(me) = at {
                let [part, whole] = [rings.table_for(me, key), rings.whole_table(me)]
                    .map(|table| table.next_hop(key).map(|hop| hop.peer().id));
                assert_eq!(part, whole);
                at = part;
            }
        }
    }
}
