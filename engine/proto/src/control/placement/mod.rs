//! Who should own how much of the ring: IDs, the gaps between them, and shifts of keys.

mod gap;
mod ids;
mod shifts;

use std::net::SocketAddr;

pub use gap::{Gap, Side};
pub use ids::IdChooser;
pub use shifts::{Balancer, Shift};

use crate::{Id, Member, Name, Peer};

/// What the ring layer asks of the routing tables.
pub trait Directory {
    /// A node nearer to the owner of `key`.
    fn next_hop(&self, key: Id) -> Option<Peer>;
    /// The live nodes of this node's region that are in the ring, in ID order.
    fn members(&self) -> Vec<Member>;
    /// Where the member or router at `address` is, or else one with this `name`.
    fn whereabouts(&self, address: SocketAddr, name: &Name) -> Option<SocketAddr>;
    /// How many [`Directory::members`] there are.
    fn member_count(&self) -> usize;
    /// Rises whenever the members change.
    fn serial(&self) -> u64;
    /// Whether that region is the whole ring.
    fn is_whole_ring(&self) -> bool;
    /// The tables' budget, in bytes a second.
    fn budget(&self) -> u64;
}
