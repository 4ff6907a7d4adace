//! Every bound and protocol interval, with its reason.

pub mod client;
pub mod flow;
pub mod lease;
pub mod load;
pub mod placement;
pub mod ring;
pub mod route;
pub mod seal;
pub mod shard;
pub mod state;

/// A key's length travels in one byte.
pub const KEY_BYTES_MAX: usize = 255;

/// The longest DNS label, so that any host name fits.
pub const NAME_BYTES_MAX: usize = 63;

/// Shards a node. Bounds the queues between them, which grow with its square.
pub const SHARDS_MAX: u8 = 64;

/// The UDP payload between nodes by default. It fits the 1,280 bytes that IPv6 promises.
pub const DATAGRAM_BYTES_DEFAULT: usize = 1200;
