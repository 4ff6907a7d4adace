//! Every decision that ringway makes, with no socket, clock, thread or global randomness. The
//! daemon and the simulator drive it alike. To embed a node, depend on the `ringway` crate instead.
//!
//! Each folder uses only those above it:
//!
//! | Folder | Holds |
//! |---|---|
//! | [`limits`], `types` | every bound, and the values that all layers speak of |
//! | [`support`] | what has no protocol in it |
//! | [`wire`] | the bytes inside datagrams |
//! | [`seal`] | the envelope around them |
//! | [`flow`] | a reliable stream of frames over datagrams |
//! | [`snapshot`] | what the control plane tells the shards |
//! | [`control`] | one node's membership, leases and routing tables |
//! | [`data`] | one shard, which delivers, forwards or drops messages by its snapshot |
//! | [`client`] | every decision of a client: routes, packing, repair, deadlines and retries |
#![forbid(unsafe_code)]

pub mod client;
pub mod control;
pub mod data;
pub mod flow;
pub mod limits;
pub mod seal;
pub mod snapshot;
pub mod support;
mod types;
pub mod wire;

pub use types::*;
