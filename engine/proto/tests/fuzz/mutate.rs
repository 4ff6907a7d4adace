//! Damages good input in the ways that parsers get wrong.

use fastrand::Rng;

const SAMPLES_MAX: usize = 512;

/// Good inputs seen so far, to copy pieces from.
#[derive(Default)]
pub struct Corpus(Vec<Vec<u8>>);

impl Corpus {
    pub fn add(&mut self, rng: &mut Rng, sample: &[u8]) {
        if self.0.len() == SAMPLES_MAX {
            self.0.swap_remove(rng.usize(..SAMPLES_MAX));
        }
        self.0.push(sample.to_vec());
    }

    pub fn pick(&self, rng: &mut Rng) -> &[u8] {
        rng.choice(&self.0).map_or(&[], Vec::as_slice)
    }

    /// `good`, with one to a few changes.
    pub fn mutate(&self, rng: &mut Rng, good: &[u8]) -> Vec<u8> {
        let mut bytes = good.to_vec();
        loop {
            self.change(rng, &mut bytes);
            if rng.u8(..3) > 0 {
                return bytes;
            }
        }
    }

    fn change(&self, rng: &mut Rng, bytes: &mut Vec<u8>) {
        if bytes.is_empty() {
            return *bytes = noise(rng, 64);
        }
        let at = rng.usize(..bytes.len());
        let span = at..bytes.len().min(at + rng.choice([1, 2, 4, 8, 20, 40]).unwrap());
        match rng.u8(..16) {
            0 | 1 => bytes[at] ^= 1 << rng.u8(..8),
            2 | 3 => bytes[at] = rng.u8(..12),
            4 => bytes[at] = bytes[at].wrapping_add(rng.choice([1, 255]).unwrap()),
            5 => bytes[span].fill(rng.choice([0, 0x7f, 0x80, 0xff]).unwrap()),
            // A number or a length of the files and of the control messages, at its extremes.
            6..=9 => {
                let end = bytes[at..].iter().position(|&byte| byte < 0x80).map_or(at, |n| at + n);
                let bits = rng.choice([8, 16, 31, 32, 48, 63, 64]).unwrap();
                let number = (u64::MAX >> (64 - bits)) - rng.u64(..2);
                bytes.splice(at..=end, postcard::to_stdvec(&number).unwrap());
            }
            10 => bytes.truncate(at),
            11 => drop(bytes.drain(span)),
            12 => drop(bytes.splice(at..at, bytes[span].repeat(rng.usize(1..50)))),
            // The same field of another input, or some other field of it.
            13 | 14 => {
                let other = self.pick(rng);
                let from = if rng.bool() { at } else { rng.usize(..=other.len()) };
                let piece = other.iter().skip(from);
                bytes[span].iter_mut().zip(piece).for_each(|(byte, &new)| *byte = new);
            }
            _ => {
                let other = self.pick(rng);
                bytes.splice(at.., other[rng.usize(..=other.len())..].iter().copied());
            }
        }
    }
}

/// Up to `most` random bytes, and usually few.
pub fn noise(rng: &mut Rng, most: usize) -> Vec<u8> {
    let most = most >> rng.u32(..=most.ilog2());
    let mut bytes = vec![0; rng.usize(..=most)];
    rng.fill(&mut bytes);
    bytes
}
