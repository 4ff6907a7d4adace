//! The settings of the routing tables, and the shape that follows from them.

use super::Region;
use crate::{
    Id,
    limits::route::{
        ENTRY_MEMORY_BYTES, RINGS_MAX, TABLE_ENTRIES_MAX, TABLE_ENTRIES_MIN, TABLE_SLACK_DIVISOR,
    },
};

/// How events reach the nodes of a region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spread {
    /// By flood while the budget allows, otherwise by tree.
    #[default]
    Auto,
    /// Always by flood (E3).
    Flood,
    /// Always by tree (E4).
    Tree,
}

/// How large the routing tables may grow, and what they may spend.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableConfig {
    /// Bytes a second, sent plus received, IP and UDP headers included.
    pub budget: u32,
    /// Bytes that the entries may take, online and offline.
    pub memory: usize,
    /// How many bits of a key each rotated ring resolves. The same on every node.
    pub block_bits: u32,
    /// The most nodes that a region should hold. By default only memory and budget limit it.
    pub region_size: usize,
    /// The base ring and the rotated ones, from 1 to 4. The same on every node.
    pub rings: u8,
    /// How events travel.
    pub spread: Spread,
}

impl Default for TableConfig {
    fn default() -> TableConfig {
        TableConfig {
            budget: 16_384,
            memory: 32 << 20,
            block_bits: 10,
            region_size: TABLE_ENTRIES_MAX,
            rings: RINGS_MAX,
            spread: Spread::Auto,
        }
    }
}

impl TableConfig {
    /// The number of rings, within its limits.
    pub fn ring_count(&self) -> u8 {
        self.rings.clamp(1, RINGS_MAX)
    }

    /// The size of the table when the budget is no obstacle.
    pub fn table_size(&self) -> usize {
        let wanted = self.region_size.saturating_mul(self.ring_count().into());
        wanted.min(self.memory / ENTRY_MEMORY_BYTES).clamp(TABLE_ENTRIES_MIN, TABLE_ENTRIES_MAX)
    }

    /// The prefix length of the regions of a table of `size` entries among `nodes` nodes (T2).
    /// Zero means that one table holds the whole ring, and there are no rotated rings.
    pub fn region_bits(&self, size: usize, nodes: f64) -> u32 {
        if nodes <= (size + size / TABLE_SLACK_DIVISOR) as f64 {
            return 0;
        }
        let regions = nodes * f64::from(self.ring_count()) / size as f64;
        (regions.log2().round() as u32).clamp(1, Region::BITS_MAX)
    }

    /// Where the node `id` stands in ring `ring` (T3). Ring 0 is the base ring.
    pub fn position(&self, ring: u8, id: Id) -> Id {
        if ring == 0 { id } else { id.rotate_right(self.rotation(ring)) }
    }

    /// By how many bits that is rotated.
    pub(crate) fn rotation(&self, ring: u8) -> u32 {
        self.block_bits % Id::BITS * u32::from(ring)
    }

    /// The ID of the node at `position` in ring `ring`.
    pub fn id_at(&self, ring: u8, position: Id) -> Id {
        position.rotate_left(self.rotation(ring))
    }
}
