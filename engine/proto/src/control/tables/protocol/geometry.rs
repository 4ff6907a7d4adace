//! Where a node's tables lie on the ring.

use crate::{Id, Range};

/// An aligned slice of a ring: the positions that share a prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    prefix: u64,
    bits: u32,
}

impl Region {
    /// The longest prefix. Regions this narrow would need 2^56 nodes to fill.
    pub const BITS_MAX: u32 = 56;
    /// A region is cut into at most 256 parts at once, whose digests fill a datagram.
    pub(crate) const CUT_BITS_MAX: u32 = 8;
    /// The whole ring.
    pub const WHOLE: Region = Region { prefix: 0, bits: 0 };

    /// The positions that share their first `bits` bits with `position`.
    pub fn around(position: Id, bits: u32) -> Region {
        let bits = bits.min(Region::BITS_MAX);
        Region { prefix: position.prefix() & !(u64::MAX >> bits), bits }
    }

    /// The length of the prefix.
    pub fn bits(self) -> u32 {
        self.bits
    }

    /// Whether `position` is inside.
    pub fn contains(self, position: Id) -> bool {
        position.prefix() & !(u64::MAX >> self.bits) == self.prefix
    }

    /// The region as an arc.
    pub fn range(self) -> Range {
        let end = (self.prefix | u64::MAX >> self.bits).wrapping_add(1);
        Range::new(Id::from_prefix(self.prefix), Id::from_prefix(end))
    }

    /// Whether all of `other` is inside.
    pub(crate) fn covers(self, other: Region) -> bool {
        self.bits <= other.bits && self.contains(other.range().start)
    }

    /// The position that lies `fraction` 2^64ths into the region.
    pub(crate) fn at(self, fraction: u64) -> Id {
        Id::from_prefix(self.prefix | fraction >> self.bits)
    }

    /// How many more bits tell `parts` equal parts apart, if the region can be cut so.
    pub(crate) fn bits_for(self, parts: usize) -> Option<u32> {
        let bits = parts.is_power_of_two().then(|| parts.ilog2())?;
        (bits <= Region::CUT_BITS_MAX && self.bits + bits <= Region::BITS_MAX).then_some(bits)
    }

    /// One of the region's 2^`bits` equal parts.
    pub(crate) fn part(self, index: usize, bits: u32) -> Region {
        Region::around(self.at((index as u64).unbounded_shl(u64::BITS - bits)), self.bits + bits)
    }

    /// Which of the region's 2^`bits` equal parts holds `position`.
    pub(crate) fn part_of(self, position: Id, bits: u32) -> usize {
        (position.prefix() << self.bits).unbounded_shr(u64::BITS - bits) as usize
    }
}
