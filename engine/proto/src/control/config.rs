//! What a node is told when it starts.

use std::net::SocketAddr;

use crate::{
    Consistency, Incarnation, Name, Time,
    control::{
        lease::{Fence, FenceState, Identity, Seating},
        tables::TableConfig,
    },
    seal::{Cipher, Keyring, Versions},
};

/// The settings of one process.
#[derive(Clone, Debug)]
pub struct NodeConfig {
    /// Nodes with different cluster names never mix.
    pub cluster_name: Name,
    /// Shown to people.
    pub name: Name,
    /// The advertised control address.
    pub address: SocketAddr,
    /// How many event loops the node runs.
    pub shards: u8,
    /// Whether it can handle messages from the start, with no application attached.
    pub has_handler: bool,
    /// Its share relative to the others'. With 0 it only routes.
    pub weight: u16,
    /// Found a cluster of this kind, unless the node belongs to one or finds one.
    pub init: Option<Consistency>,
    /// Its part in the leases.
    pub seating: Seating,
    /// The cluster keys.
    pub keys: Keyring,
    /// The largest UDP payload between nodes.
    pub datagram_bytes: usize,
    /// [`Versions::CURRENT`], except to stand in for another release.
    pub versions: Versions,
    /// What it seals with.
    pub cipher: Cipher,
    /// The size and budget of the routing tables.
    pub tables: TableConfig,
    /// Must come from the system's random generator: nonces and leases depend on it.
    pub incarnation: Incarnation,
    /// Seeds every other random choice.
    pub seed: u64,
}

impl NodeConfig {
    pub(super) fn fence(&self, now: Time, stored: Option<FenceState>, seed: u64) -> Fence {
        let NodeConfig { incarnation, address, .. } = *self;
        let me = Identity {
            incarnation,
            address,
            name: self.name.clone(),
            seating: self.seating.clone(),
        };
        Fence::new(now, me, stored, seed).with_shards(self.shards)
    }

    /// Whether it may found a cluster of this kind, whose first arbiter it would be.
    pub(super) fn may_found(&self, kind: Consistency) -> bool {
        self.seating.is_willing || kind == Consistency::Available
    }
}
