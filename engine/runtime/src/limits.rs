//! The runtime's bounds and intervals, each with its reason.

use std::time::Duration;

/// Unread events for each subscriber: a whole routing table of joins.
pub(crate) const EVENTS_MAX: usize = 4096;

/// At 60,000 datagrams a second this gathers 60, which makes the cost of waking small, and fills
/// a fifth of the smallest default receive buffer.
pub(crate) const GATEWAY_NAP_DEFAULT: Duration = Duration::from_millis(1);
