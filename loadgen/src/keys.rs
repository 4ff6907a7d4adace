//! Drawing keys in constant time.

use fastrand::Rng;

use crate::Distribution;

const KEY_BYTES: usize = 12;

/// The key with this number: `key-` and eight hex digits.
#[inline]
pub fn key(number: u32) -> [u8; KEY_BYTES] {
    // Spreads the eight nibbles over eight bytes, then turns all into digits at once.
    let mut nibbles = u64::from(number);
    nibbles = (nibbles | nibbles << 16) & 0x0000_ffff_0000_ffff;
    nibbles = (nibbles | nibbles << 8) & 0x00ff_00ff_00ff_00ff;
    nibbles = (nibbles | nibbles << 4) & 0x0f0f_0f0f_0f0f_0f0f;
    const EACH: u64 = 0x0101_0101_0101_0101;
    let letters = (nibbles + 6 * EACH) >> 4 & EACH;
    let digits = nibbles + u64::from(b'0') * EACH + letters * u64::from(b'a' - b'0' - 10);
    let mut key = *b"key-00000000";
    key[4..].copy_from_slice(&digits.to_be_bytes());
    key
}

/// A column of Walker's alias table: its own key below `keep`, and another above.
#[derive(Clone, Copy)]
struct Column {
    keep: u32,
    alias: u32,
}

pub(crate) struct Keys {
    count: u32,
    /// Empty if all keys are alike.
    columns: Vec<Column>,
}

impl Keys {
    pub fn new(count: u32, distribution: Distribution) -> Keys {
        let Distribution::Zipf(exponent) = distribution else {
            return Keys { count, columns: Vec::new() };
        };
        let mut heights: Vec<f64> = (1..=count).map(|r| f64::from(r).powf(-exponent)).collect();
        let mean = heights.iter().sum::<f64>() / f64::from(count);
        heights.iter_mut().for_each(|height| *height /= mean);
        let mut columns: Vec<_> = (0..count).map(|alias| Column { keep: 0, alias }).collect();
        let (mut short, mut tall): (Vec<_>, Vec<_>) =
            (0..heights.len()).partition(|&key| heights[key] < 1.0);
        while let (Some(low), Some(high)) = (short.pop(), tall.pop()) {
            let keep = (heights[low] * f64::from(u32::MAX)) as u32;
            columns[low] = Column { keep, alias: high as u32 };
            heights[high] -= 1.0 - heights[low];
            if heights[high] < 1.0 { &mut short } else { &mut tall }.push(high);
        }
        Keys { count, columns }
    }

    #[inline]
    pub fn draw(&self, rng: &mut Rng) -> u32 {
        let bits = rng.u64(..);
        let number = (((bits >> 32) * u64::from(self.count)) >> 32) as u32;
        match self.columns.get(number as usize) {
            Some(column) if bits as u32 >= column.keep => column.alias,
            _ => number,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_hex() {
        for number in [0, 9, 10, 0x0123_4567, 0x89ab_cdef, u32::MAX] {
            assert_eq!(key(number), format!("key-{number:08x}").as_bytes());
        }
    }

    #[test]
    fn draws_follow_the_distribution() {
        const DRAWS: u32 = 200_000;
        for exponent in [0.0, 1.0, 2.0] {
            let zipf = Distribution::Zipf(exponent);
            let keys = Keys::new(20, if exponent == 0.0 { Distribution::Uniform } else { zipf });
            let mut counts = [0.0; 20];
            let mut rng = Rng::with_seed(1);
            (0..DRAWS).for_each(|_| counts[keys.draw(&mut rng) as usize] += 1.0);
            let weights = (1..=20).map(|rank| f64::from(rank).powf(-exponent));
            let total: f64 = weights.clone().sum();
            for (count, weight) in counts.into_iter().zip(weights) {
                let expected = f64::from(DRAWS) * weight / total;
                assert!((count - expected).abs() < 5.0 * expected.sqrt(), "{count} {expected}");
            }
        }
    }
}
