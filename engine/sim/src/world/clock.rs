//! Clocks that start anywhere and run a little fast or slow.

use std::time::Duration;

use ringway_proto::Time;

/// The rate error that the lease rules tolerate, in parts per million.
pub const CLOCK_ERROR_PPM_MAX: i32 = 10_000;

/// One host's monotonic clock, as a function of true time.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    origin_nanos: u64,
    /// Its nanoseconds for each true one, in 32.32 fixed point.
    rate: u64,
}

impl Clock {
    /// A clock that reads `origin` at true time zero and gains `error_ppm`.
    pub fn new(origin: Duration, error_ppm: i32) -> Clock {
        let error = (i64::from(error_ppm) << 32) / 1_000_000;
        Clock { origin_nanos: origin.as_nanos() as u64, rate: ((1 << 32) + error) as u64 }
    }

    /// A clock within the tolerated error. Half of them are at its very edge.
    pub fn random(rng: &mut fastrand::Rng) -> Clock {
        let error_ppm = match rng.u8(..4) {
            0 => -CLOCK_ERROR_PPM_MAX,
            1 => CLOCK_ERROR_PPM_MAX,
            _ => rng.i32(-CLOCK_ERROR_PPM_MAX..=CLOCK_ERROR_PPM_MAX),
        };
        let origin = if rng.bool() { rng.u64(..1000) } else { rng.u64(..1 << 36) };
        Clock::new(Duration::from_millis(origin), error_ppm)
    }

    /// The reading at true time `at`.
    pub fn read(self, at: Duration) -> Time {
        Time::from_nanos(self.origin_nanos + ((at.as_nanos() * u128::from(self.rate)) >> 32) as u64)
    }

    /// The first true time at which the clock reads `reading` or more.
    pub fn when(self, reading: Time) -> Duration {
        let elapsed = u128::from(reading.as_nanos().saturating_sub(self.origin_nanos));
        let nanos = (elapsed << 32).div_ceil(u128::from(self.rate));
        Duration::from_nanos(nanos.min(u128::from(u64::MAX / 2)) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn when_is_the_first_instant_of_a_reading() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let clock = Clock::random(&mut rng);
            let reading = clock.read(Duration::from_nanos(rng.u64(10..1 << 50)));
            let at = clock.when(reading);
            assert!(clock.read(at) >= reading);
            assert!(clock.read(at - Duration::from_nanos(1)) < reading);
        }
    }
}
