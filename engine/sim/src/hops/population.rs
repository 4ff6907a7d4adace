//! Populations of node IDs: stored, or drawn as they are looked at.

use ringway_proto::{
    Id,
    control::tables::{Region, TableConfig},
};

/// A set of nodes that answers questions about slices of the rings.
pub(super) trait Population {
    /// A node picked uniformly. It must be the first question.
    fn any(&mut self, rng: &mut fastrand::Rng) -> Id;

    /// The nodes that stand in `slice` of ring `ring` and whose IDs lie in `prefix`.
    fn within(&mut self, ring: u8, slice: Region, prefix: Region) -> Vec<Id>;
}

/// Every node, drawn beforehand.
pub(super) struct Stored {
    tables: TableConfig,
    /// For each ring, the positions in order.
    rings: Vec<Vec<Id>>,
}

impl Stored {
    pub fn new(nodes: u64, tables: &TableConfig, seed: u64) -> Stored {
        let mut rng = fastrand::Rng::with_seed(seed);
        let ids: Vec<Id> = (0..nodes).map(|_| Id::random(&mut rng)).collect();
        let rings = (0..tables.ring_count()).map(|ring| {
            let mut positions: Vec<Id> = ids.iter().map(|&id| tables.position(ring, id)).collect();
            positions.sort_unstable();
            positions
        });
        Stored { rings: rings.collect(), tables: tables.clone() }
    }
}

impl Population for &Stored {
    fn any(&mut self, rng: &mut fastrand::Rng) -> Id {
        self.rings[0][rng.usize(..self.rings[0].len())]
    }

    fn within(&mut self, ring: u8, slice: Region, prefix: Region) -> Vec<Id> {
        let (positions, start) = (&self.rings[usize::from(ring)], slice.range().start);
        positions[positions.partition_point(|&position| position < start)..]
            .iter()
            .take_while(|&&position| slice.contains(position))
            .map(|&position| self.tables.id_at(ring, position))
            .filter(|&id| prefix.contains(id))
            .collect()
    }
}

/// The first and the last 64 bits of an ID. No ring's position starts with the 32 between them.
fn squeeze(id: Id) -> u128 {
    u128::from(id.prefix()) << 64 | u128::from(id.rotate_right(64).prefix())
}

fn unsqueeze(bits: u128) -> Id {
    Id::from_prefix((bits >> 64) as u64)
        ^ Id::from_parts(u128::from(bits as u64 >> 32), bits as u32)
}

/// The IDs that agree with `value` in the bits of `mask`.
#[derive(Clone, Copy)]
struct Cube {
    mask: u128,
    value: u128,
}

impl Cube {
    fn contains(self, point: u128) -> bool {
        point & self.mask == self.value
    }

    fn meets(self, other: Cube) -> bool {
        (self.value ^ other.value) & self.mask & other.mask == 0
    }
}

/// A Poisson process that decides each part of the ID space when it is first asked about, and
/// remembers. Slices of different rings cross, so a node drawn for one shows up in the others.
pub(super) struct Lazy<'a> {
    nodes: f64,
    tables: &'a TableConfig,
    rng: fastrand::Rng,
    decided: Vec<Cube>,
    /// For each decided cube, where the points first drawn for it start; then their end.
    starts: Vec<usize>,
    points: Vec<u128>,
}

impl Lazy<'_> {
    pub fn new(nodes: u64, tables: &TableConfig, rng: fastrand::Rng) -> Lazy<'_> {
        let nodes = nodes as f64;
        Lazy { nodes, tables, rng, decided: Vec::new(), starts: vec![0], points: Vec::new() }
    }

    fn cube(&self, ring: u8, slice: Region) -> Cube {
        let bits = |position| squeeze(self.tables.id_at(ring, position));
        Cube { mask: bits(Id::MAX.truncate(slice.bits())), value: bits(slice.range().start) }
    }

    fn decide(&mut self, cube: Cube) {
        self.decided.push(cube);
        self.starts.push(self.points.len());
    }
}

impl Population for Lazy<'_> {
    // Seen from one of its points, a Poisson process is itself plus that point.
    fn any(&mut self, rng: &mut fastrand::Rng) -> Id {
        let value = rng.u128(..);
        self.points.push(value);
        self.decide(Cube { mask: u128::MAX, value });
        unsqueeze(value)
    }

    fn within(&mut self, ring: u8, slice: Region, prefix: Region) -> Vec<Id> {
        let (a, b) = (self.cube(ring, slice), self.cube(0, prefix));
        if !a.meets(b) {
            return Vec::new();
        }
        let cube = Cube { mask: a.mask | b.mask, value: a.value | b.value };
        let mut fresh = Vec::new();
        let mut mass = self.nodes * 0.5f64.powi(cube.mask.count_ones() as i32);
        loop {
            mass += (1.0 - self.rng.f64()).ln();
            if mass < 0.0 {
                break;
            }
            fresh.push(self.rng.u128(..) & !cube.mask | cube.value);
        }
        // Where an earlier cube overlaps this one, its points stand and the new ones do not.
        let mut found = Vec::with_capacity(fresh.len());
        for (index, earlier) in self.decided.iter().enumerate().filter(|(_, c)| c.meets(cube)) {
            fresh.retain(|&point| !earlier.contains(point));
            let theirs = &self.points[self.starts[index]..self.starts[index + 1]];
            found.extend(theirs.iter().copied().filter(|&point| cube.contains(point)));
        }
        self.points.extend(&fresh);
        self.decide(cube);
        found.into_iter().chain(fresh).map(unsqueeze).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_ring_of_a_lazy_population_holds_the_same_nodes() {
        let tables = TableConfig { block_bits: 3, ..TableConfig::default() };
        let mut rng = fastrand::Rng::with_seed(1);
        let mut lazy = Lazy::new(4000, &tables, rng.fork());
        let mut seen = vec![lazy.any(&mut rng)];
        for ring in (0..4).cycle().take(40) {
            let slice = Region::around(Id::random(&mut rng), 5);
            seen.extend(lazy.within(ring, slice, Region::around(Id::random(&mut rng), 1)));
        }
        let [base, rotated] = [0, 3].map(|ring| {
            let mut all = lazy.within(ring, Region::WHOLE, Region::WHOLE);
            all.sort();
            all
        });
        assert_eq!(base, rotated);
        assert!(base.is_sorted_by(|a, b| a < b));
        assert!(seen.iter().all(|id| base.binary_search(id).is_ok()));
        assert!((3750..4250).contains(&base.len()), "{}", base.len());
    }
}
