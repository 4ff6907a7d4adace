//! The messages inside a datagram between shards.
