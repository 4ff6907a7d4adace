//! How closely a node watches its leaves.

use std::time::Duration;

use crate::{Timing, limits::ring::*};

/// The intervals of R1 and R4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    /// The arbiters watch every node and warn of a silent one, so there are no heartbeats.
    pub is_calm: bool,
    pub heartbeat: Duration,
    pub overdue: Duration,
    pub relay_after: Duration,
    pub ttl: Duration,
    pub resend: Duration,
    pub stall: Duration,
    /// How long a node has been silent by the time that the arbiters warn of it.
    pub warned_after: Duration,
}

impl Default for Pace {
    /// That of a cluster without leases.
    fn default() -> Pace {
        Pace {
            is_calm: false,
            heartbeat: HEARTBEAT,
            overdue: HEARTBEAT_OVERDUE,
            relay_after: RELAY_AFTER,
            ttl: MONITOR_TTL,
            resend: RESEND,
            stall: STALL,
            warned_after: Duration::ZERO,
        }
    }
}

impl Pace {
    /// A verdict comes just before the dead node's hold ends.
    pub fn leased(timing: Timing, is_calm: bool) -> Pace {
        Pace {
            is_calm,
            heartbeat: timing.percent(25),
            overdue: timing.percent(35),
            relay_after: timing.percent(50),
            ttl: timing.percent(80),
            resend: timing.retry(),
            stall: timing.percent(25),
            warned_after: timing.overdue(),
        }
    }

    /// How long one of so many `leaves` is left alone after it has answered.
    pub fn period(&self, is_adjacent: bool, leaves: usize) -> Duration {
        match (self.is_calm, is_adjacent) {
            (false, true) => self.heartbeat,
            (false, false) => PROBE_INTERVAL,
            (true, true) => CALM_PROBE_INTERVAL,
            (true, false) => CALM_PROBE_INTERVAL.max(CALM_PROBE_SPACING * leaves as u32),
        }
    }
}
