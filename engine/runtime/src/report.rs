//! What a node says about itself.

use std::{net::SocketAddr, time::Duration};

use ringway_proto::{self as proto, control::tables};

use crate::{
    ClusterId, Consistency, DropCounts, Epoch, Histogram, Id, Io, Name, Range, Sickness,
    mirror::mirror,
};

/// Where a node listens, with every port 0 replaced by the port that it got.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Addresses {
    /// The control socket. Data arrives one port up.
    pub listen: SocketAddr,
    /// What peers use, and what [`Builder::join`](crate::Builder::join) takes.
    pub advertised: SocketAddr,
    /// The client port, if there is one.
    pub client: Option<SocketAddr>,
    /// The gateways, in the order that they were added.
    pub gateways: Vec<SocketAddr>,
}

/// The state of a node at one instant.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The node's name.
    pub name: Name,
    /// Its position on the ring, which is meaningless until it has joined.
    pub id: Id,
    /// Its advertised address.
    pub address: SocketAddr,
    /// The back end in use; never [`Io::Auto`].
    pub io: Io,
    /// The number of event loops.
    pub shards: usize,
    /// The cluster's name.
    pub cluster_name: Name,
    /// The cluster and its kind, once known.
    pub cluster: Option<(ClusterId, Consistency)>,
    /// Why the node is not ready, if it is not. One that has never had a handler is ready once it
    /// can route, and any other while it serves its keys and is not sick.
    pub unready: Option<Unready>,
    /// Why it does not serve the keys at its own ID, if it does not.
    pub keyless: Option<Unready>,
    /// Why it cannot do its keys' work, whether or not it has given them up.
    pub sickness: Option<Sickness>,
    /// The keys that it intends to own.
    pub intent: Option<Range>,
    /// The keys that it may serve at this instant, with their epochs.
    pub ranges: Vec<(Range, Epoch)>,
    /// The time left on the first of those leases to end. `None` if no lease limits it.
    pub lease_left: Option<Duration>,
    /// Its nearest nodes on both sides, clockwise from itself.
    pub leaves: Vec<Member>,
    /// Whether it is an arbiter.
    pub arbiter: bool,
    /// The address of every arbiter.
    pub arbiters: Vec<SocketAddr>,
    /// How many more arbiters may fail before leases stop.
    pub failures_tolerated: usize,
    /// While too few arbiters answer, those that do not, each by name and address.
    pub missing_arbiters: Vec<String>,
    /// The cluster's lease, or the longer of the two while it changes. An available cluster has none.
    pub lease: Option<Duration>,
    /// Whether its last write to the data directory failed. It then serves on, but has no vote.
    pub is_store_failing: bool,
    /// The nodes that it has met lately of other clusters with the same name and key. Those serve
    /// the same keys as this node's cluster.
    pub rivals: Vec<Rival>,
    /// Its [weight](crate::Builder::weight).
    pub weight: u16,
    /// Whether it has been ordered to [drain](crate::Node::drain).
    pub is_drained: bool,
    /// Whether its keys may be [moved for balance](crate::Builder::rebalance).
    pub is_movable: bool,
    /// How often it has given some keys to a neighbour, for balance.
    pub shifts: u64,
    /// How often it has given up all its keys for another place on the ring.
    pub relocations: u64,
}

mirror! {
    /// Why a node is not ready, or does not serve the keys at its own ID.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Unready: proto::Unready {
        /// It has not reached the ring yet.
        Joining,
        /// It has `--init`, and a named peer may have a cluster for all that it knows.
        SilentPeers,
        /// It founded a cluster on an empty disk, and its old cluster has turned out to exist.
        GivingWay,
        /// It is a member, and waits for a lease.
        NoLease,
        /// It is cut off from the arbiters, or most of them are down.
        NoQuorum,
        /// It is cut off from its neighbours.
        Isolated,
        /// Its application has stopped sending heartbeats.
        ApplicationDown,
        /// It has had no handler since it started. It is ready all the same once it can route.
        NoHandler,
        /// Its weight is 0. It is ready all the same once it can route.
        Weightless,
        /// It is drained. It is ready all the same once it can route.
        Drained,
        /// It is between two places on the ring. It stays ready, since it can route.
        Moving,
        /// It cannot do its keys' work.
        Sick(why: Sickness),
        /// It is handing its keys over before it exits.
        Leaving,
    }
}

impl Unready {
    /// Whether a node that has no keys for this reason is as it should be.
    pub fn is_intended(self) -> bool {
        matches!(self, Self::NoHandler | Self::Weightless | Self::Drained | Self::Moving)
    }
}

/// One running node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Peer {
    /// Its position on the ring.
    pub id: Id,
    /// Its advertised address.
    pub address: SocketAddr,
    /// How many event loops it runs.
    pub shards: u8,
}

impl Peer {
    pub(crate) fn new(proto::Peer { id, address, shards, .. }: proto::Peer) -> Peer {
        Peer { id, address, shards }
    }
}

/// A live node of the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Member {
    /// Who and where it is.
    pub peer: Peer,
    /// Its name.
    pub name: Name,
    /// The keys that it is believed to own.
    pub range: Range,
    /// Its part in the cluster. Only [`Node::members`](crate::Node::members) and
    /// [`Node::owner`](crate::Node::owner) tell it.
    pub role: Option<Role>,
}

/// How much a member is meant to own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Role {
    /// Its [weight](crate::Builder::weight).
    pub weight: u16,
    /// Whether it has been ordered to [drain](crate::Node::drain).
    pub is_drained: bool,
}

impl Member {
    pub(crate) fn with_role((member, role): (proto::Member, tables::Role)) -> Member {
        let is_drained = role.condition == tables::Condition::Drained;
        Member { role: Some(Role { weight: role.weight, is_drained }), ..Member::new(member) }
    }

    pub(crate) fn new(member: proto::Member) -> Member {
        Member { peer: Peer::new(member.peer), name: member.name, range: member.range, role: None }
    }
}

/// A node of a cluster that was founded apart, and serves the same keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rival {
    /// Where it runs.
    pub address: SocketAddr,
    /// Its cluster.
    pub cluster: ClusterId,
}

/// The size of one queue or table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Occupancy {
    /// A metric label.
    pub name: &'static str,
    /// How much it holds.
    pub len: usize,
    /// How much it may hold.
    pub bound: usize,
}

#[doc(hidden)]
impl From<proto::Occupancy> for Occupancy {
    fn from(proto::Occupancy { name, len, bound }: proto::Occupancy) -> Occupancy {
        Occupancy { name, len, bound }
    }
}

/// Datagrams and their UDP payload bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Datagrams, as they are on the wire.
    pub datagrams: u64,
    /// Bytes of UDP payload.
    pub bytes: u64,
}

impl Traffic {
    #[inline]
    pub(crate) fn add(&mut self, datagrams: usize, bytes: usize) {
        self.datagrams += datagrams as u64;
        self.bytes += bytes as u64;
    }
}

/// What one shard has done since the node started.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ShardMetrics {
    /// Received on all its sockets.
    pub received: Traffic,
    /// Sent on all its sockets.
    pub sent: Traffic,
    /// The datagrams of `received` that came by AF_XDP.
    pub xdp_received: u64,
    /// The datagrams of `sent` that left by AF_XDP.
    pub xdp_sent: u64,
    /// Turns of its loop.
    pub turns: u64,
    /// Messages that entered the ring here, from clients, gateways and this process.
    pub entered: u64,
    /// Messages handled or passed to the application here.
    pub delivered: u64,
    /// Messages sent on to another node.
    pub forwarded: u64,
    /// Messages passed to another shard of this node.
    pub strays: u64,
    /// Messages that had to wait, for an owner or for the handler.
    pub queued: u64,
    /// Calls that the attached application returned without starting them.
    pub handed_back: u64,
    /// Datagrams that the kernel gave it in place of the shard that they name.
    pub missteered: u64,
    /// Questions to nodes whose routes were doubted, each of which costs a round trip.
    pub route_checks: u64,
    /// Delivered messages by the hops that they took, from 0.
    pub hops: Vec<u64>,
    /// From the start of each call to its answer. Quick calls in a row each count as their mean.
    pub handler_time: Histogram,
    /// How long each delivered message waited in this shard, which for most is not at all.
    pub queue_wait: Histogram,
    /// Times that segmentation offload failed and was switched off.
    pub gso_failures: u64,
    /// The state that it has moved.
    pub state: StateMetrics,
    /// Its queues and tables.
    pub queues: Vec<Occupancy>,
    /// The core that it is pinned to.
    pub core: Option<usize>,
}

/// What one shard has done with state since the node started.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct StateMetrics {
    /// Keys whose state it has given to other nodes.
    pub keys_given: u64,
    /// The bytes of that state.
    pub bytes_given: u64,
    /// Keys whose state it has taken, from other nodes or from an earlier application.
    pub keys_taken: u64,
    /// The bytes of that state.
    pub bytes_taken: u64,
    /// Keys that it has asked for ahead of the others, since a message waited.
    pub keys_fetched: u64,
    /// How often state was lost, of one key or of a range.
    pub losses: u64,
    /// The transfers that are under way now.
    pub transfers: u64,
}

impl StateMetrics {
    pub(crate) fn new(counters: proto::data::StateCounters) -> StateMetrics {
        let proto::data::StateCounters { given, taken, fetched, losses, transfers } = counters;
        StateMetrics {
            keys_given: given.keys,
            bytes_given: given.bytes,
            keys_taken: taken.keys,
            bytes_taken: taken.bytes,
            keys_fetched: fetched,
            losses,
            transfers,
        }
    }
}

/// What a node has done since it started.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Metrics {
    /// One entry a shard.
    pub shards: Vec<ShardMetrics>,
    /// Everything dropped by the shards, the control thread and the kernel.
    pub dropped: DropCounts,
    /// Received on the control socket.
    pub control_received: Traffic,
    /// Sent for membership and monitoring.
    pub ring_sent: Traffic,
    /// Sent for leases.
    pub lease_sent: Traffic,
    /// Sent for routing tables.
    pub table_sent: Traffic,
    /// How long a shard took to get all state of some keys that it had gained.
    pub hand_over_time: Histogram,
    /// The control plane's queues and tables.
    pub queues: Vec<Occupancy>,
}
