//! Every decision of a client. Its driver brings a socket and a clock.
//!
//! | Part | One for each | Decides |
//! |---|---|---|
//! | [`Attempts`] | call | by when it must start, when it goes again, and when its caller gives up |
//! | [`Calls`] | way into the cluster | request IDs, and whose reply has come |
//! | [`Connection`] | client port | when to greet, whether the node is there, and the bytes |
//!
//! A client inside a node's process has no [`Connection`]: its shard keeps the [`Calls`].

mod attempts;
mod calls;
mod connection;

use std::net::SocketAddr;

pub use attempts::Attempts;
pub use calls::{Calls, Requester};
pub use connection::{Connection, ConnectionConfig, Socket};

use crate::{
    limits::{KEY_BYTES_MAX, shard::PAYLOAD_BYTES_MAX},
    wire::client::Failure,
};

/// Why an attempt, or a greeting, came to nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CallError {
    /// Nothing came by [`Attempts::give_up`].
    Timeout,
    /// The cluster said why.
    Failed(Failure),
    /// No node answers on this client port, for this likeliest cause. Nothing was sent.
    Unreachable(SocketAddr, String),
    /// The node on this client port does not fit the client, in this way.
    Refused(SocketAddr, String),
    /// The reply broke the protocol.
    Malformed,
    /// The node in the caller's process has stopped.
    Stopped,
}

impl CallError {
    /// Whether the message was not handled, and a moment later might be.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            CallError::Failed(Failure::Busy | Failure::Retry) | CallError::Unreachable(..)
        )
    }
}

impl From<Failure> for CallError {
    fn from(failure: Failure) -> CallError {
        CallError::Failed(failure)
    }
}

/// Refuses a message that no node would take.
pub fn check_size(key: &[u8], payload: &[u8]) -> Result<(), Failure> {
    let fits = key.len() <= KEY_BYTES_MAX && payload.len() <= PAYLOAD_BYTES_MAX;
    if fits { Ok(()) } else { Err(Failure::TooLarge) }
}
