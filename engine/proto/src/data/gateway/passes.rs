//! How often a datagram has left a ring, which ends loops of gateways of any size.
//!
//! Payloads leave unchanged, so the count travels in the IP header's hop limit. Systems start that
//! at 64, 128 or 255. A node uses a band between the last two, in steps that leave room for the
//! routers on each leg.

/// Traffic that has left a ring this often enters no more.
pub const PASSES_MAX: u8 = 4;

const FIRST: u8 = 224;
const STEP: u8 = 16;

/// The hop limit for traffic that has left a ring `passes` times before.
pub const fn hop_limit(passes: u8) -> u8 {
    FIRST - STEP * if passes < PASSES_MAX { passes } else { PASSES_MAX - 1 }
}

/// How often a datagram that arrives with `hop_limit` has left a ring.
#[inline]
pub fn of_hop_limit(hop_limit: u8) -> u8 {
    let passes = FIRST.checked_sub(hop_limit).map_or(0, |spent| spent / STEP + 1);
    if passes <= PASSES_MAX { passes } else { 0 }
}
