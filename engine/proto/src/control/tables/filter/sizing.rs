//! How large to make a level so that the whole filter comes out smallest.

use std::f64::consts::LOG2_E;

use super::{BLOCK_BYTES, PROBES_MAX};

const BLOCK_BITS: f64 = (BLOCK_BYTES * 8) as f64;

/// The blocks and probes for a level that packs `packed` entries and is tried with `others`.
pub(super) fn choose(packed: usize, others: usize) -> (usize, u8) {
    let (packed, others) = (packed as f64, others as f64);
    let shapes = (1..=PROBES_MAX).flat_map(|probes| {
        // These probes work best when they fill half the bits; try the sizes on both sides.
        let half_full = (packed * f64::from(probes) * LOG2_E / BLOCK_BITS) as usize;
        [half_full.max(1), half_full + 1].map(|blocks| (blocks, probes))
    });
    let total_bits = |&(blocks, probes): &(usize, u8)| {
        let bits = blocks as f64 * BLOCK_BITS;
        let filled = 1.0 - (-packed * f64::from(probes) / bits).exp();
        bits + bits_to_finish(others * filled.powi(probes.into()), packed)
    };
    shapes.min_by(|a, b| total_bits(a).total_cmp(&total_bits(b))).unwrap_or((1, 1))
}

/// About what all later levels cost, if `packed` false matches are expected.
fn bits_to_finish(packed: f64, others: f64) -> f64 {
    if packed <= 0.0 {
        return 0.0;
    }
    // A Bloom filter spends log2(e) bits for each bit of information.
    let all = packed + others;
    let information = packed * (all / packed).log2() + others * (all / others).log2();
    // Any false match at all costs a level, and the last one wastes about half a block.
    information * LOG2_E + (1.0 - (-packed).exp()) * BLOCK_BITS / 2.0
}
