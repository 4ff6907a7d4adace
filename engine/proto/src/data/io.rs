//! What passes between a shard and its driver.

use std::net::{IpAddr, SocketAddr};

use super::StateCounters;
use crate::{
    DropCounts, Route,
    limits::shard::{HOPS_MAX, PARCELS_MAX},
};

/// One of a shard's sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Port {
    /// Between nodes. Byte 1 of a datagram names its shard.
    Data,
    /// For applications. Byte 1 of a datagram names its shard.
    Client,
    /// The gateway at this index of the configuration.
    Gateway(u8),
    /// Where StatsD lines and probes leave. Only refusals matter of what comes back.
    Forward,
    /// Where one sender's datagrams from a `bytes` gateway leave, and its replies arrive. The driver
    /// opens the socket when a transmit first names it, and closes it on [`ShardEvent::SessionEnded`].
    Session(u16),
}

/// Where some datagrams came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// The socket.
    pub port: Port,
    /// The sender.
    pub from: SocketAddr,
    /// The address that it sent to, if the socket has several.
    pub local: Option<IpAddr>,
}

/// One send: at most 64 datagrams and 65,507 bytes, sealed if the port asks for that.
#[derive(Clone, Debug)]
pub struct Transmit {
    /// The socket.
    pub port: Port,
    /// The receiver.
    pub to: SocketAddr,
    /// The address to send from, if it matters.
    pub local: Option<IpAddr>,
    /// The datagrams, end to end. A probe of the server is one empty datagram.
    pub bytes: Vec<u8>,
    /// The size of each but the last, which may be shorter. For a lone datagram, its size.
    pub segment_bytes: usize,
    /// How many messages, replies and lines are lost if the send fails.
    pub messages: usize,
    /// How many of them are gateway traffic between nodes, either way.
    pub from_gateways: usize,
    /// For the server: how often these have left a ring before. The driver sends them with the
    /// [`hop_limit`](crate::data::gateway::passes::hop_limit) for that.
    pub passes: u8,
}

impl Transmit {
    /// The datagrams, one by one.
    pub fn datagrams(&self) -> std::slice::Chunks<'_, u8> {
        self.bytes.chunks(self.segment_bytes)
    }
}

/// Messages for another shard of the same node, or their buffer on its way home.
#[derive(Debug)]
pub struct Parcel {
    pub(super) from: u8,
    pub(super) to: u8,
    /// The sender holds more back until this buffer returns.
    pub(super) awaited: bool,
    pub(super) bytes: Vec<u8>,
}

impl Parcel {
    /// A queue of this size into a shard never fills, since shards count the parcels they send.
    pub const fn queue_capacity(shards: u8) -> usize {
        2 * PARCELS_MAX * shards as usize
    }

    /// The shard whose [`Shard::handle_parcel`](super::Shard::handle_parcel) takes it.
    pub fn to(&self) -> u8 {
        self.to
    }

    /// Whether that shard must be woken. If not, the parcel can wait for its next turn.
    pub fn is_urgent(&self) -> bool {
        self.awaited || !self.bytes.is_empty()
    }
}

/// Something that the driver must act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShardEvent {
    /// For [`Node::handle_redirect`](crate::control::Node::handle_redirect).
    Redirect(Route),
    /// This shard's application has attached or come back (`true`), or has detached or fallen
    /// silent (`false`). The node's application is up unless some shard last said `false`.
    Application(bool),
    /// Close the socket of this [`Port::Session`], and give the shard nothing more that it read.
    SessionEnded(u16),
    /// The server behind `--forward-to` has begun to refuse this shard's datagrams.
    ServerRefuses,
}

/// What a shard has done since it started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counters {
    /// Datagrams read, on any port.
    pub datagrams_in: u64,
    /// Datagrams prepared for sending, on any port.
    pub datagrams_out: u64,
    /// Messages that entered the ring here: from clients, gateways and the process itself. Those
    /// in a flow enter at their owner.
    pub entered: u64,
    /// Messages that came from another node.
    pub received: u64,
    /// Messages sent on to another node or sent back for it, and packets of flows passed on.
    pub forwarded: u64,
    /// Messages passed to another shard.
    pub strays: u64,
    /// Messages put into a queue.
    pub queued: u64,
    /// Deliveries that the application returned unstarted.
    pub handed_back: u64,
    /// Datagrams that the kernel gave to this shard although they named another.
    pub missteered: u64,
    /// Questions to nodes whose routes were doubted, each of which costs a round trip.
    pub route_checks: u64,
    /// Messages handled here, by the hops that they took.
    pub hops: [u64; HOPS_MAX as usize + 1],
    /// The state that it has moved.
    pub state: StateCounters,
    /// Datagrams, messages and replies that went no further.
    pub drops: DropCounts,
}

impl Counters {
    /// Messages given to the handler, or to `--forward-to` and not refused.
    pub fn handled(&self) -> u64 {
        self.hops.iter().sum()
    }
}

impl Default for Counters {
    fn default() -> Counters {
        Counters {
            datagrams_in: 0,
            datagrams_out: 0,
            entered: 0,
            received: 0,
            forwarded: 0,
            strays: 0,
            queued: 0,
            handed_back: 0,
            missteered: 0,
            route_checks: 0,
            hops: [0; _],
            state: StateCounters::default(),
            drops: DropCounts::default(),
        }
    }
}
