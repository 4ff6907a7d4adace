//! What the control plane tells the shards.

mod listing;
mod listings;
mod page;
mod pages;
mod routes;

use std::sync::Arc;

pub(crate) use listing::is_sound;
pub use listing::{Condition, Digest, Life, ListedName, Listing, Role};
pub(crate) use listings::{Listings, Placed};
pub(crate) use routes::Chart;
pub use routes::{Hop, Routes, nearer};

use crate::{ClusterId, Gain, Id, Name, Peer, Range, Served, Session, seal::Keyring};

/// The direct link to a neighbour is down, so its traffic goes through another node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relay {
    /// The neighbour.
    pub target: Session,
    /// The node that reaches it.
    pub via: Peer,
}

/// An immutable view of the cluster, which shards read without locks.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// Rises with each snapshot. A shard reports it once no handler runs under an earlier one.
    pub serial: u64,
    /// This node. Its ID is meaningless until it has joined.
    pub me: Peer,
    /// This node's name.
    pub name: Name,
    /// The cluster, once known.
    pub cluster: Option<ClusterId>,
    /// The keys that seal and open datagrams.
    pub keys: Keyring,
    /// What this node may handle. The ranges do not overlap.
    pub served: Vec<Served>,
    /// Keys that are moving. No call for them may start, but those that have may end (M1).
    pub finishing: Vec<Served>,
    /// The latest starts of epochs, oldest first, whether or not the keys are still served.
    pub gains: Arc<[Gain]>,
    /// Keys that wait here whenever they are not served: those that the node intends to own, and
    /// those that it is handing over.
    pub held: Vec<Range>,
    /// Where every other key goes.
    pub routes: Arc<Routes>,
    /// Neighbours that are reached through another node.
    pub relays: Vec<Relay>,
    /// Nodes with which to try the data port now and then.
    pub witnesses: Vec<Peer>,
    /// No node of the cluster has a handler, so no message should wait for one.
    pub is_unattended: bool,
}

impl Snapshot {
    /// Whether the node hears of changes to the ring, as a member or a router does. One that has
    /// left knows only some way into it.
    pub fn follows_ring(&self) -> bool {
        !self.held.is_empty() || !self.witnesses.is_empty()
    }

    /// The lease on `key`, which may have ended: compare its `until` with a fresh clock reading.
    #[inline]
    pub fn lease(&self, key: Id) -> Option<&Served> {
        self.served.iter().find(|served| served.range.contains(key))
    }

    /// Whether a message for `key` waits here when it cannot be served.
    #[inline]
    pub fn holds(&self, key: Id) -> bool {
        self.held.iter().any(|range| range.contains(key))
    }
}
