//! One level: a Bloom filter in which all of an entry's bits fall in one cache line.
//!
//! A block is two rows of eight 32-bit lanes. An entry picks a row and a first lane, and sets one bit
//! in each of `probes` neighbouring lanes, so one 256-bit operation tests them all.

use bitvec::{order::Lsb0, vec::BitVec, view::BitView};
use fearless_simd::{Level, dispatch, prelude::*, u8x64, u32x8};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute_mut, transmute_ref};

/// The size of a block: one cache line.
pub const BLOCK_BYTES: usize = 64;
/// The most bits that an entry sets: one in each lane.
pub const PROBES_MAX: u8 = LANES as u8;

/// Hashes probed together: one for each bit of a word of results.
const BATCH: usize = 64;
const ROWS: usize = 2;
const LANES: usize = 8;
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
    let product = (value ^ value >> 32).wrapping_mul(GOLDEN_RATIO);
    product ^ product >> 32
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(64))]
struct Block([Row; ROWS]);

type Row = [u32; LANES];

/// Where an entry's bits are.
struct Spot {
    /// Counted over all blocks.
    row: u32,
    /// Lane `i` is used if `(i + turn) % LANES < probes`.
    turn: u32,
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
            self.rows_mut()[spot.row as usize].view_bits_mut::<Lsb0>().set(bit, true);
        }
    }

    /// Whether an entry may have been added, tested bit by bit.
    pub fn contains(&self, hash: u64) -> bool {
        let spot = self.spot(hash);
        spot.bits(self.probes).all(|bit| self.rows()[spot.row as usize].view_bits::<Lsb0>()[bit])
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
        let salts = u32x8::from_slice(simd, &SALTS);
        let used: [u32x8<S>; LANES] = std::array::from_fn(|turn| {
            u32x8::from_fn(simd, |lane| u32::from((lane + turn) % LANES < self.probes.into()))
        });
        let (zero, all_rows) = (u32x8::splat(simd, 0), self.rows());
        let (batches, rest) = hashes.as_chunks::<BATCH>();
        let mut padded = [0; BATCH];
        padded[..rest.len()].copy_from_slice(rest);
        // Separate loops, so that the compiler can place many hashes at once in the first.
        for (hashes, word) in batches.iter().chain([&padded]).zip(words) {
            let [mut rows, mut turns, mut lane_hashes] = [[0; BATCH]; 3];
            for at in 0..BATCH {
                Spot { row: rows[at], turn: turns[at], hash: lane_hashes[at] } =
                    self.spot(hashes[at]);
            }
            let mut lanes_set = [0; BATCH];
            for at in 0..BATCH {
                let row = u32x8::from_slice(simd, &all_rows[rows[at] as usize]);
                let bits = (salts * lane_hashes[at]) >> BIT_SHIFT;
                let wanted = used[turns[at] as usize % LANES] << bits;
                lanes_set[at] = (wanted & !row).simd_eq(zero).to_bitmask() as u8;
            }
            let all_set = u8x64::from_slice(simd, &lanes_set).simd_eq(u8x64::splat(simd, u8::MAX));
            *word = all_set.to_bitmask() as usize;
        }
    }

    #[inline(always)]
    fn rows(&self) -> &[Row] {
        transmute_ref!(&self.blocks[..])
    }

    fn rows_mut(&mut self) -> &mut [Row] {
        transmute_mut!(&mut self.blocks[..])
    }

    #[inline(always)]
    fn spot(&self, hash: u64) -> Spot {
        let mixed = mix(hash ^ self.seed);
        let high = mixed >> 32;
        Spot {
            row: ((high * u64::from((self.blocks.len() * ROWS) as u32)) >> 32) as u32,
            turn: high as u32 % LANES as u32,
            hash: mixed as u32,
        }
    }

    pub(super) fn write_blocks(&self, bytes: &mut Vec<u8>) {
        bytes.extend(self.rows().as_flattened().iter().flat_map(|lane| lane.to_le_bytes()));
    }

    pub(super) fn read_blocks(bytes: &[u8], probes: u8, seed: u64) -> Bloom {
        let mut bloom = Bloom::new(bytes.len() / BLOCK_BYTES, probes, seed);
        let lanes = bloom.rows_mut().as_flattened_mut().iter_mut();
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
            let lane = (probe + LANES - turn as usize) % LANES;
            lane * LANE_BITS + (SALTS[lane].wrapping_mul(hash) >> BIT_SHIFT) as usize
        })
    }
}
