//! Every decision that ringway makes, with no socket, clock, thread or global randomness.
//!
//! [`node::Node`] is the control plane: membership, leases and routing tables. It publishes a
//! [`Snapshot`], by which each [`shard`] delivers, forwards or drops messages. The daemon and the
//! simulator drive both alike. To embed a node, depend on the `ringway` crate instead.
#![forbid(unsafe_code)]

pub mod drop;
pub mod gateway;
mod id;
pub mod lease;
pub mod limits;
pub mod member;
pub mod node;
mod peer;
mod point;
mod range;
pub mod route;
pub mod shard;
mod snapshot;
mod time;
mod vitals;
pub mod wire;

pub use drop::DropReason;
pub use id::{Id, ParseIdError};
pub use peer::{ClusterId, Contact, Incarnation, Member, Name, NameError, Peer, Route, Session};
pub use point::Point;
pub use range::Range;
pub use snapshot::{Epoch, Relay, Served, Snapshot};
pub use time::Time;
pub use vitals::{Sickness, Vitals};
