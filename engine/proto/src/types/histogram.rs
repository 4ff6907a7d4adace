//! Durations, counted in fixed buckets.

use std::time::Duration;

/// The buckets' upper bounds. A last bucket has none.
const BOUNDS_MICROS: [u64; 20] = [
    10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000,
    500_000, 1_000_000, 2_500_000, 5_000_000, 10_000_000, 60_000_000,
];

/// How many things took how long, from 10 µs to a minute.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    counts: [u64; BOUNDS_MICROS.len() + 1],
    sum_nanos: u64,
}

impl Histogram {
    /// Counts `count` things that took `nanos` together, as if each took as long as the others.
    #[doc(hidden)]
    #[inline]
    pub fn add(&mut self, count: u64, nanos: u64) {
        let bucket = BOUNDS_MICROS.iter().position(|bound| nanos <= bound * 1000 * count);
        self.counts[bucket.unwrap_or(BOUNDS_MICROS.len())] += count;
        self.sum_nanos = self.sum_nanos.wrapping_add(nanos);
    }

    /// Adds all that `other` has counted.
    pub fn merge(&mut self, other: &Histogram) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum_nanos = self.sum_nanos.wrapping_add(other.sum_nanos);
    }

    /// Each bound, with how many took at most that long.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        BOUNDS_MICROS.into_iter().zip(self.counts).scan(0, |total, (bound, count)| {
            *total += count;
            Some((Duration::from_micros(bound), *total))
        })
    }

    /// How many there were.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// How long they took together.
    pub fn sum(&self) -> Duration {
        Duration::from_nanos(self.sum_nanos)
    }
}
