//! Gateways, which take keys from plain datagrams.

pub mod passes;
pub mod statsd;
pub(crate) mod tally;

/// How a gateway finds keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gateway {
    /// Each line is routed by its metric.
    Statsd,
    /// Each datagram is routed by some of its bytes, and replies go back to its sender.
    Bytes {
        /// Where the key starts.
        offset: usize,
        /// The key's length.
        len: u8,
    },
}
