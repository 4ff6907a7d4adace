//! Bounds of flows.

use std::time::Duration;

/// The largest frame in a flow: a payload, and room for a key and the fields around it.
pub const FRAME_BYTES_MAX: usize = super::shard::PAYLOAD_BYTES_MAX + 1024;

/// A frame with a longer body travels in parts of this size.
pub const PART_BYTES: usize = super::shard::LOOSE_PAYLOAD_BYTES_MAX + 1024;

/// The most bytes in one packet, which only loopback and the queues inside a process carry. Two fit
/// a datagram.
pub const SEGMENT_BYTES_MAX: usize = 32_000;

/// Unconfirmed bytes in a new flow. Linux's default socket buffer takes a dozen such.
pub const WINDOW_BYTES_FIRST: usize = 32 * 1024;

/// Loss shrinks a window no further, so that a lossy link still shows its losses by later packets.
pub const WINDOW_BYTES_MIN: usize = 6 * 1024;

/// The largest window: 20 Gbit/s at a round trip of 100 µs.
pub const WINDOW_BYTES_MAX: usize = 256 * 1024;

/// What a window that has met loss gains in each round trip.
pub const WINDOW_STEP_BYTES: usize = 2400;

/// A corked stream sends once it has this much, which is enough to pay for a wake-up.
pub const CORK_BYTES: u64 = 8 * 1024;

/// Gaps in what has arrived that a receiver keeps track of, and names in one packet.
pub const HOLES_MAX: usize = 32;

/// The least silence after which a sender asks what has arrived. Asking is cheap, and resends nothing.
pub const PROBE_PAUSE_MIN: Duration = Duration::from_millis(2);

/// The same when all has arrived, and only the other side's answer is missing.
pub const PROBE_PAUSE_IDLE: Duration = Duration::from_millis(10);

/// The pauses double up to this.
pub const PROBE_PAUSE_MAX: Duration = Duration::from_millis(100);

/// Flows that one shard keeps. An idle one takes under 1 KiB.
pub const FLOWS_MAX: usize = 1 << 16;

/// A shard forgets a flow that has been silent for this long, or at most twice as long.
pub const FLOW_IDLE: Duration = Duration::from_secs(10);

/// With this many bytes of replies unconfirmed, a flow's messages wait until half have gone.
pub const FLOW_BACKLOG_BYTES: usize = 4 << 20;

/// Once a shard's flows hold this much together, one part is backlog enough for each.
pub const FLOWS_BYTES_CROWDED: usize = 64 << 20;

/// Past this, a flow that takes yet more is closed.
pub const FLOWS_BYTES_MAX: usize = 256 << 20;

/// A node that stops stays this long after its last reply, which may have to be sent again.
pub const REPAIR_LINGER: Duration = Duration::from_millis(250);

/// Keys whose messages a shard remembers having sent back, over all its flows.
pub const RETURNS_MAX: usize = 1 << 16;

/// Nodes to which a shard passes its clients' packets on: all of the largest table.
pub const TUNNELS_MAX: usize = super::shard::CHECKS_MAX;

/// Routes in one answer to a client. They fit the smallest datagram, on IPv6 and through a node.
pub const ROUTES_A_PAGE: usize = 4;
