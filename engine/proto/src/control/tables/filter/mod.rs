//! The iterative Bloom filter that tells a returning node which of its saved entries are online.
//!
//! The first level packs the smaller of the online and offline sets. Each later level packs the
//! entries of the other set that matched falsely, until none does. The level at which an entry
//! first misses gives its state, exactly, for every entry that the builder knew.

mod bloom;
mod sizing;

use std::net::{IpAddr, SocketAddr};

use bitvec::vec::BitVec;
pub use bloom::{BLOCK_BYTES, Bloom, PROBES_MAX};

use crate::Id;

/// The most levels in a filter. Every two levels halve both sets, so a full filter needs about 30.
pub const LEVELS_MAX: usize = 64;
/// The most blocks in a filter, which is room for over 500,000 entries at any share online.
pub const BLOCKS_MAX: usize = 4096;

const PACKS_ONLINE: u8 = 0x80;
const LEVEL_HEADER_BYTES: usize = 3;

/// The one hash of a table entry, from which every level takes its bits.
pub fn fingerprint(id: Id, address: SocketAddr) -> u64 {
    let ip = match address.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    let mut bytes = [0; Id::BYTES + 18];
    bytes[..Id::BYTES].copy_from_slice(&id.to_bytes());
    bytes[Id::BYTES..][..16].copy_from_slice(&ip.octets());
    bytes[Id::BYTES + 16..].copy_from_slice(&address.port().to_le_bytes());
    xxhash_rust::xxh3::xxh3_64(&bytes)
}

/// Which entries of a table are online.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    /// Whether the first level holds the online set.
    packs_online: bool,
    levels: Vec<Bloom>,
}

/// Why some bytes are not a [`Filter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    /// It claims this many levels.
    #[error("a filter has at most {LEVELS_MAX} levels, not {0}")]
    TooDeep(usize),
    /// It claims this many blocks.
    #[error("a filter has at most {BLOCKS_MAX} blocks, not {0}")]
    TooLarge(usize),
    /// A level has no blocks, no probes or too many probes.
    #[error("a filter level needs a block, and 1 to {PROBES_MAX} probes")]
    BadLevel,
    /// The bytes are more or fewer than the header says.
    #[error("a filter's length does not match its header")]
    Length,
}

impl Filter {
    /// Packs two sets of [`fingerprint`]s. One that is in both counts as online.
    ///
    /// Sets too large for [`BLOCKS_MAX`] give a filter that ends early and is no longer exact.
    pub fn build(online: &[u64], offline: &[u64]) -> Filter {
        let mut online = online.to_vec();
        online.sort_unstable();
        let offline: Vec<u64> =
            offline.iter().copied().filter(|entry| online.binary_search(entry).is_err()).collect();
        let packs_online = online.len() <= offline.len();
        let (mut packed, mut others) =
            if packs_online { (online, offline) } else { (offline, online) };

        let mut levels = Vec::new();
        let mut room = BLOCKS_MAX;
        while !packed.is_empty() && levels.len() < LEVELS_MAX && room > 0 {
            let (blocks, probes) = sizing::choose(packed.len(), others.len());
            let mut level = Bloom::new(blocks.min(room), probes, levels.len() as u64);
            packed.iter().for_each(|&entry| level.insert(entry));
            let false_matches = level.matches(&others).iter_ones().map(|at| others[at]).collect();
            others = std::mem::replace(&mut packed, false_matches);
            room -= level.blocks();
            levels.push(level);
        }
        Filter { packs_online, levels }
    }

    /// One bit for each fingerprint, set if it is online. The bit of an entry that the builder did
    /// not know is arbitrary.
    pub fn online(&self, fingerprints: &[u64]) -> BitVec {
        let mut online = BitVec::repeat(!self.packs_online, fingerprints.len());
        let mut places: Vec<usize> = (0..fingerprints.len()).collect();
        let mut undecided = fingerprints.to_vec();
        let mut level_is_online = self.packs_online;
        for level in &self.levels {
            (places, undecided) =
                level.matches(&undecided).iter_ones().map(|at| (places[at], undecided[at])).unzip();
            places.iter().for_each(|&place| online.set(place, level_is_online));
            level_is_online = !level_is_online;
        }
        online
    }

    /// How many levels it has.
    pub fn depth(&self) -> usize {
        self.levels.len()
    }

    /// The wire form: a byte with the depth and, in its top bit, whether the first level is the
    /// online set; for each level its probes (one byte) and blocks (two, little-endian); then
    /// every level's blocks.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![self.depth() as u8 | if self.packs_online { PACKS_ONLINE } else { 0 }];
        for level in &self.levels {
            bytes.push(level.probes());
            bytes.extend((level.blocks() as u16).to_le_bytes());
        }
        self.levels.iter().for_each(|level| level.write_blocks(&mut bytes));
        bytes
    }

    /// Reads the wire form. Nothing is allocated until depth, size and length have been checked.
    pub fn decode(bytes: &[u8]) -> Result<Filter, FilterError> {
        let (&first, rest) = bytes.split_first().ok_or(FilterError::Length)?;
        let depth = usize::from(first & !PACKS_ONLINE);
        if depth > LEVELS_MAX {
            return Err(FilterError::TooDeep(depth));
        }
        let (headers, mut body) =
            rest.split_at_checked(depth * LEVEL_HEADER_BYTES).ok_or(FilterError::Length)?;
        let shapes = headers.as_chunks::<LEVEL_HEADER_BYTES>().0.iter();
        let shapes = shapes
            .map(|&[probes, low, high]| (usize::from(u16::from_le_bytes([low, high])), probes));
        if shapes.clone().any(|(blocks, probes)| blocks == 0 || !(1..=PROBES_MAX).contains(&probes))
        {
            return Err(FilterError::BadLevel);
        }
        let total: usize = shapes.clone().map(|(blocks, _)| blocks).sum();
        if total > BLOCKS_MAX {
            return Err(FilterError::TooLarge(total));
        }
        if total * BLOCK_BYTES != body.len() {
            return Err(FilterError::Length);
        }
        let levels = shapes.zip(0..).map(|((blocks, probes), seed)| {
            let own;
            (own, body) = body.split_at(blocks * BLOCK_BYTES);
            Bloom::read_blocks(own, probes, seed)
        });
        Ok(Filter { packs_online: first & PACKS_ONLINE != 0, levels: levels.collect() })
    }
}

#[cfg(test)]
mod tests;
