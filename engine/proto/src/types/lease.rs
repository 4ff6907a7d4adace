//! The right to serve some keys.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    Range, Time,
    limits::lease::{CLOCK_ERROR_PPM, LEASE_MILLIS, LEASE_MILLIS_DEFAULT, SEAT_SILENCE},
};

/// A fencing token: a key's epoch rises whenever its owner changes. It is a 16-bit generation
/// above a 48-bit counter, and always zero in a cluster that chose availability.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Epoch(pub u64);

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Permission to handle the keys of `range` while the clock reads less than `until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Served {
    /// The keys.
    pub range: Range,
    /// Their epoch.
    pub epoch: Epoch,
    /// When the lease ends.
    pub until: Time,
}

/// The length of a cluster's leases, and every interval that follows from it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timing(u16);

/// A lease that no cluster can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a lease lasts from {} ms to {} s", LEASE_MILLIS.start(), LEASE_MILLIS.end() / 1000)]
pub struct TimingError;

impl Timing {
    /// That of a cluster that names no lease.
    pub const DEFAULT: Timing = Timing(LEASE_MILLIS_DEFAULT);

    /// The timing of `lease`, rounded down to milliseconds.
    pub fn new(lease: Duration) -> Result<Timing, TimingError> {
        let millis = u16::try_from(lease.as_millis()).ok();
        millis.filter(|millis| LEASE_MILLIS.contains(millis)).map(Timing).ok_or(TimingError)
    }

    /// How long a lease lasts, from the moment that it was asked for.
    pub const fn lease(self) -> Duration {
        self.percent(100)
    }

    /// How long a seat reserves a key. On the fastest clock it outlasts a lease on the slowest.
    pub const fn hold(self) -> Duration {
        let fast = self.0 as u64 * 1000 * (1_000_000 + CLOCK_ERROR_PPM);
        Duration::from_micros(fast.div_ceil(1_000_000 - CLOCK_ERROR_PPM))
    }

    /// The time between renewals.
    pub const fn renew(self) -> Duration {
        self.percent(40)
    }

    /// How long a relaying seat waits for more renewals, and then for the slowest seats.
    pub const fn gather(self) -> Duration {
        self.percent(2)
    }

    /// How long a node waits for a relayed renewal before it claims from every seat itself.
    pub const fn fallback(self) -> Duration {
        self.percent(10)
    }

    /// The time between claims while a key is unserved or no quorum has answered.
    pub const fn retry(self) -> Duration {
        self.percent(5)
    }

    /// After this much silence from a node, the seats warn its neighbours. It has missed a renewal,
    /// and the first claim after it.
    pub const fn overdue(self) -> Duration {
        self.percent(55)
    }

    /// A node that was heard this recently is taken to be up: it spans one lost renewal.
    pub const fn lately(self) -> Duration {
        self.percent(95)
    }

    /// A seat that has not answered for this long is replaced.
    pub fn seat_silence(self) -> Duration {
        self.percent(250).max(SEAT_SILENCE)
    }

    /// That part of a lease.
    pub const fn percent(self, percent: u64) -> Duration {
        Duration::from_micros(self.0 as u64 * 10 * percent)
    }
}

impl fmt::Debug for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lease().fmt(f)
    }
}
