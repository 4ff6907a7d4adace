//! Picks calls with a chance in proportion to their work. Each pick stands for all work since the
//! one before, so the sum is exact however few are picked.

use std::{mem, time::Duration};

use super::MESSAGE_NANOS;
use crate::{
    Spot,
    limits::load::{FORGIVEN_SHARE, HOT_SAMPLES_MIN, SAMPLES_MAX, SLOW_CALL, STRAY_PART},
};

#[derive(Clone, Copy)]
struct Sample {
    position: u64,
    /// The nanoseconds of work that it stands for.
    weight: u64,
    /// How many messages make a nanosecond of that work.
    density: f64,
}

impl Sample {
    fn messages(&self) -> f64 {
        self.weight as f64 * self.density
    }
}

pub(super) struct Sampler {
    /// Work that may yet pass before the next pick, out of `gap`.
    left: u64,
    gap: u64,
    /// The mean gap. Gaps vary, or keys that come in a cycle could hide between them.
    stride: u64,
    samples: Vec<Sample>,
    rng: fastrand::Rng,
}

impl Sampler {
    pub fn new(seed: u64) -> Sampler {
        let (samples, rng) = (Vec::with_capacity(SAMPLES_MAX), fastrand::Rng::with_seed(seed));
        Sampler { left: 1, gap: 1, stride: MESSAGE_NANOS, samples, rng }
    }

    /// Lets this much work pass, unless a pick falls within it.
    #[inline]
    pub fn skips(&mut self, work: u64) -> bool {
        let skips = work < self.left;
        self.left -= if skips { work } else { 0 };
        skips
    }

    /// Picks work that was not skipped, and returns how much it stands for. A late answer's work
    /// is not a message, since its delivery was.
    #[cold]
    pub fn take(&mut self, position: u64, work: u64, is_message: bool) -> u64 {
        if self.samples.len() == SAMPLES_MAX {
            self.halve();
        }
        let weight = self.gap - self.left + work;
        let density = if is_message { 1.0 / work as f64 } else { 0.0 };
        self.samples.push(Sample { position, weight, density });
        self.draw_gap();
        weight
    }

    fn draw_gap(&mut self) {
        self.gap = self.rng.u64(1..=2 * self.stride - MESSAGE_NANOS);
        self.left = self.gap;
    }

    /// Keeps one of each two, which then stands for both.
    fn halve(&mut self) {
        for at in 0..SAMPLES_MAX / 2 {
            let (first, second) = (self.samples[2 * at], self.samples[2 * at + 1]);
            let weight = first.weight + second.weight;
            let kept = if self.rng.u64(..weight) < first.weight { first } else { second };
            self.samples[at] = Sample { weight, ..kept };
        }
        self.samples.truncate(SAMPLES_MAX / 2);
        self.stride *= 2;
    }

    /// Shows `visit` each position of the last `span` in rising order, and whether its figures are
    /// more than chance. Then it starts afresh, at a stride that suits as much work.
    pub fn drain(&mut self, span: Duration, mut visit: impl FnMut(Spot, bool)) {
        let (seconds, nanos) = (span.as_secs_f64(), span.as_nanos() as f64);
        let least_of = |messages: f64| messages * MESSAGE_NANOS as f64;
        // All work, the messages, and the time beyond their least that may have been a stray's.
        let sums = |samples: &[Sample]| {
            let weight = |sample: &Sample| sample.weight as f64;
            let in_calls: f64 = samples.iter().filter(|it| it.density > 0.0).map(weight).sum();
            let messages: f64 = samples.iter().map(Sample::messages).sum();
            (samples.iter().map(weight).sum::<f64>(), messages, in_calls - least_of(messages))
        };
        let (total, messages, beyond) = sums(&self.samples);
        let is_slow = |sample: &&Sample| sample.density * (SLOW_CALL.as_nanos() as f64) < 1.0;
        let slow: f64 = self.samples.iter().filter(is_slow).map(Sample::messages).sum();
        let forgiven = FORGIVEN_SHARE * (1.0 - slow / (STRAY_PART * messages.max(1.0))).max(0.0);
        let uncounted = (forgiven * nanos / beyond.max(1.0)).min(1.0);
        let stride = (total / seconds) as u64 / (SAMPLES_MAX as u64 * 3 / 4);
        let took_all = mem::replace(&mut self.stride, stride.max(MESSAGE_NANOS)) == MESSAGE_NANOS;

        self.samples.sort_unstable_by_key(|sample| sample.position);
        for same in self.samples.chunk_by(|a, b| a.position == b.position) {
            let (work, messages, beyond) = sums(same);
            let (work, messages) = ((work - beyond * uncounted) / nanos, messages / seconds);
            let spot = Spot { position: same[0].position, work, messages };
            visit(spot, took_all || same.len() >= HOT_SAMPLES_MIN);
        }
        self.samples.clear();
        self.draw_gap();
    }
}
