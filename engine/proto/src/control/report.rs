//! What a node tells its driver.

use std::net::SocketAddr;

use crate::{ClusterId, Epoch, Id, Member, Name, Peer, Range, Sickness, Unready};

/// A change that applications and logs may care about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// This node founded a cluster.
    Founded(ClusterId),
    /// This node entered the ring.
    Joined(Id),
    /// This node left the ring for now, and will try to join again.
    Withdrew(Unready),
    /// This node cannot do its keys' work. It gives them up, unless too many nodes have.
    FellSick(Sickness),
    /// This node is no longer sick, or tries whether it is.
    Healed,
    /// A node, possibly this one, came online.
    MemberJoined(Member),
    /// A node left or crashed.
    MemberLeft(Member),
    /// This node serves `range` under `epoch`. The range may already be served, under a lower one.
    RangeGained {
        /// The keys.
        range: Range,
        /// Their epoch from now on.
        epoch: Epoch,
    },
    /// This node no longer serves `range`.
    RangeLost {
        /// The keys.
        range: Range,
        /// Who takes over, if known.
        to: Option<Peer>,
    },
    /// A node that this one cannot work with. Reported at most once in a while for each address.
    Refused {
        /// Where it runs.
        address: SocketAddr,
        /// What is wrong, for people.
        reason: String,
    },
    /// No quorum of the arbiters answers, and these are the ones that do not.
    ArbitersMissing(Vec<String>),
    /// A recovery has ended: this node is now the only arbiter.
    Recovered,
    /// A recovery has failed, for this reason.
    RecoveryFailed(String),
}

/// Why a node cannot start or go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fatal {
    /// The stored state is not what was written.
    #[error("the state file is damaged; empty the data directory to join as a new node")]
    DamagedState,
    /// A later release wrote the stored state.
    #[error("the state file has format {0}, which this release cannot read; upgrade ringway")]
    NewerFormat(u32),
    /// The stored state belongs to a cluster of another name.
    #[error("the data directory belongs to cluster {stored}, not {given}")]
    OtherCluster {
        /// The name on disk.
        stored: Name,
        /// The name in the settings.
        given: Name,
    },
    /// Another live process has this node's ID.
    #[error(
        "the node at {0} has the same ID, so this data directory is a copy of its; empty it to join as a new node"
    )]
    DuplicateId(SocketAddr),
}
