//! How a node stands, in the words that every layer shares.

use serde::{Deserialize, Serialize};

use crate::Sickness;

/// What a cluster does when its nodes disagree about who is alive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Consistency {
    /// A key never has two owners; a minority stops serving.
    #[default]
    Exclusive,
    /// Every side of a partition keeps serving; there are no epochs.
    Available,
}

/// Why a node is not ready, or does not serve the keys at its own ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unready {
    /// It has not reached the ring yet.
    #[error("the node has not joined a cluster yet")]
    Joining,
    /// It has `--init`, and a named peer may have a cluster for all that it knows.
    #[error("the node founds no cluster while a peer that it was told to join is silent")]
    SilentPeers,
    /// It founded a cluster on an empty disk, and its old cluster has turned out to exist.
    #[error(
        "the node's old cluster has called, so it drops the one that it founded and joins that"
    )]
    GivingWay,
    /// It is a member, and waits for a lease.
    #[error("the node is waiting for a lease")]
    NoLease,
    /// It is cut off from the arbiters, or most of them are down.
    #[error("no majority of the arbiters answers")]
    NoQuorum,
    /// It is cut off from its neighbours.
    #[error("no neighbour answers")]
    Isolated,
    /// Its application has stopped sending heartbeats.
    #[error("the attached application is not responding")]
    ApplicationDown,
    /// It has had no handler since it started. It is ready all the same once it can route.
    #[error("the node has no handler, so it only routes")]
    NoHandler,
    /// Its weight is 0. It is ready all the same once it can route.
    #[error("the node has weight 0, so it only routes")]
    Weightless,
    /// An operator has drained it. It is ready all the same once it can route.
    #[error("the node is drained, so it only routes")]
    Drained,
    /// It is between two places on the ring. It stays ready, since it can route.
    #[error("the node is moving to another place on the ring")]
    Moving,
    /// It cannot do its keys' work.
    #[error("the node is sick: {0}")]
    Sick(Sickness),
    /// It is handing its keys over before it exits.
    #[error("the node is leaving")]
    Leaving,
}

impl Unready {
    /// Whether a node that has no keys for this reason is as it should be.
    pub fn is_intended(self) -> bool {
        use Unready::{Drained, Moving, NoHandler, Weightless};
        matches!(self, NoHandler | Weightless | Drained | Moving)
    }
}

/// The size of one queue or table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Occupancy {
    /// A metric label.
    pub name: &'static str,
    /// How much it holds.
    pub len: usize,
    /// How much it may hold.
    pub bound: usize,
}
