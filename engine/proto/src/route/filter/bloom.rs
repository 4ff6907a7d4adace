//! One level: a Bloom filter in which all of an entry's bits fall in one cache line.
//!
//! A block is 16 lanes of 32 bits. An entry sets one bit in each of `probes` neighbouring lanes,
//! from a lane that its hash picks, so one vector operation tests them all, however many they are.

use bitvec::{array::BitArray, order::Lsb0, vec::BitVec};
use fearless_simd::{Level, dispatch, prelude::*, u32x16};

/// The size of a block: one cache line.
pub const BLOCK_BYTES: usize = 64;
/// The most bits that an entry sets: one in each lane.
pub const PROBES_MAX: u8 = LANES as u8;

const LANES: usize = 16;
const LANE_BITS: usize = 32;
/// Leaves the top five bits of a lane's hash, which name one of its bits.
const BIT_SHIFT: u32 = 27;
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// An odd multiplier for each lane.
const SALTS: [u32; LANES] = {
    let mut salts = [0; LANES];
    let mut lane = 0;
    while lane < LANES {
        salts[lane] = mix(mix(lane as u64 + 1)) as u32 | 1;
        lane += 1;
    }
    salts
};

#[inline(always)]
const fn mix(value: u64) -> u64 {
    let product = value as u128 * GOLDEN_RATIO as u128;
    product as u64 ^ (product >> 64) as u64
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(align(64))]
struct Block(BitArray<[u32; LANES], Lsb0>);

/// Where an entry's bits are.
struct Spot {
    block: usize,
    /// Lane `i` is used if `(i + turn) % LANES < probes`.
    turn: usize,
    hash: u32,
}

/// A blocked Bloom filter over 64-bit hashes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bloom {
    blocks: Vec<Block>,
    probes: u8,
    seed: u64,
}

impl Bloom {
    /// An empty filter of at least one block, in which an entry sets `probes` bits, 1 to
    /// [`PROBES_MAX`]. Filters with different seeds make independent mistakes.
    pub fn new(blocks: usize, probes: u8, seed: u64) -> Bloom {
        Bloom {
            blocks: vec![Block::default(); blocks.max(1)],
            probes: probes.clamp(1, PROBES_MAX),
            seed: mix(mix(seed ^ GOLDEN_RATIO)),
        }
    }

    /// How many blocks it has.
    pub fn blocks(&self) -> usize {
        self.blocks.len()
    }

    /// How many bits an entry sets.
    pub fn probes(&self) -> u8 {
        self.probes
    }

    /// Adds an entry.
    pub fn insert(&mut self, hash: u64) {
        let spot = self.spot(hash);
        for bit in spot.bits(self.probes) {
            self.blocks[spot.block].0.set(bit, true);
        }
    }

    /// Whether an entry may have been added, tested bit by bit.
    pub fn contains(&self, hash: u64) -> bool {
        let spot = self.spot(hash);
        spot.bits(self.probes).all(|bit| self.blocks[spot.block].0[bit])
    }

    /// [`contains`](Self::contains) for each hash, with the widest vectors that this CPU has.
    pub fn matches(&self, hashes: &[u64]) -> BitVec {
        self.matches_at(Level::new(), hashes)
    }

    pub(super) fn matches_at(&self, level: Level, hashes: &[u64]) -> BitVec {
        let mut words = vec![0; hashes.len().div_ceil(usize::BITS as usize)];
        dispatch!(level, simd => self.probe(simd, hashes, &mut words));
        let mut matches = BitVec::from_vec(words);
        matches.truncate(hashes.len());
        matches
    }

    #[inline(always)]
    fn probe<S: Simd>(&self, simd: S, hashes: &[u64], words: &mut [usize]) {
        let salts = u32x16::from_slice(simd, &SALTS);
        let used: [u32x16<S>; LANES] = std::array::from_fn(|turn| {
            u32x16::from_fn(simd, |lane| u32::from((lane + turn) % LANES < self.probes.into()))
        });
        let zero = u32x16::splat(simd, 0);
        for (hashes, word) in hashes.chunks(usize::BITS as usize).zip(words) {
            let mut found = 0;
            for &hash in hashes.iter().rev() {
                let spot = self.spot(hash);
                let block = u32x16::from_slice(simd, &self.blocks[spot.block].0.data);
                let wanted = used[spot.turn] << ((salts * spot.hash) >> BIT_SHIFT);
                found = found * 2 + usize::from((wanted & !block).simd_eq(zero).all_true());
            }
            *word = found;
        }
    }

    #[inline(always)]
    fn spot(&self, hash: u64) -> Spot {
        let mixed = mix(hash ^ self.seed);
        let high = mixed >> 32;
        Spot {
            block: ((high * self.blocks.len() as u64) >> 32) as usize,
            turn: high as usize % LANES,
            hash: mixed as u32,
        }
    }

    pub(super) fn write_blocks(&self, bytes: &mut Vec<u8>) {
        bytes.extend(self.blocks.iter().flat_map(|block| block.0.data).flat_map(u32::to_le_bytes));
    }

    pub(super) fn read_blocks(bytes: &[u8], probes: u8, seed: u64) -> Bloom {
        let mut bloom = Bloom::new(bytes.len() / BLOCK_BYTES, probes, seed);
        let lanes = bloom.blocks.iter_mut().flat_map(|block| &mut block.0.data);
        for (lane, &bytes) in lanes.zip(bytes.as_chunks().0) {
            *lane = u32::from_le_bytes(bytes);
        }
        bloom
    }
}

impl Spot {
    fn bits(&self, probes: u8) -> impl Iterator<Item = usize> + use<> {
        let Spot { turn, hash, .. } = *self;
        (0..usize::from(probes)).map(move |probe| {
            let lane = (probe + LANES - turn) % LANES;
            lane * LANE_BITS + (SALTS[lane].wrapping_mul(hash) >> BIT_SHIFT) as usize
        })
    }
}
