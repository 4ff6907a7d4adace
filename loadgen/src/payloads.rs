//! Payloads that differ from request to request, and cost nothing to make.

use fastrand::Rng;

/// Each is a stretch of the same random bytes, one byte further on than the last.
pub(crate) struct Payloads {
    noise: Vec<u8>,
    size: usize,
}

impl Payloads {
    /// More than a thread has in flight at the highest rate.
    pub const VARIANTS: u32 = 1 << 15;

    pub fn new(size: usize, seed: u64) -> Payloads {
        let mut noise = vec![0; size + Payloads::VARIANTS as usize];
        Rng::with_seed(seed).fill(&mut noise);
        Payloads { noise, size }
    }

    #[inline]
    pub fn get(&self, variant: u32) -> &[u8] {
        &self.noise[variant as usize..][..self.size]
    }
}
