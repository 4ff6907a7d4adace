//! What the ring layer asks of the routing tables.

use std::net::SocketAddr;

use crate::{Id, Name, Peer};

/// The routing tables, lent for one call.
pub trait Directory {
    /// A node nearer to the owner of `key`.
    fn next_hop(&self, key: Id) -> Option<Peer>;
    /// The live nodes of this node's region that are in the ring.
    fn owners(&self) -> Vec<Peer>;
    /// Where the member or router at `address` is, or else one with this `name`.
    fn whereabouts(&self, address: SocketAddr, name: &Name) -> Option<SocketAddr>;
    /// Whether that region is the whole ring.
    fn is_whole_ring(&self) -> bool;
}
