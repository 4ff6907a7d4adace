//! The clock that leases are measured on.

use nix::{
    sys::time::TimeSpec,
    time::{ClockId, clock_gettime},
};
use ringway_proto::Time;

/// Reads `CLOCK_BOOTTIME`. Unlike `Instant` it counts through a suspend, so a node that wakes
/// knows that its lease is over; and no step of the wall clock moves it.
#[inline]
pub fn now() -> Time {
    let time = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has CLOCK_BOOTTIME");
    Time::from_nanos(time.tv_sec() as u64 * 1_000_000_000 + time.tv_nsec() as u64)
}

/// A reading that changes with each of the kernel's ticks, at a fraction of the cost of [`now`].
#[inline]
pub(crate) fn tick() -> TimeSpec {
    clock_gettime(ClockId::CLOCK_MONOTONIC_COARSE).expect("Linux has CLOCK_MONOTONIC_COARSE")
}
