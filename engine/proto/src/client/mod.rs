//! Every decision of a client. Its driver brings a socket and a clock.
//!
//! A call travels in a [flow](crate::flow) to the one shard that is believed to own its key, and
//! goes to another only once that shard has said that it did not handle it.
//!
//! | Part | Keeps |
//! |---|---|
//! | `homes` | the client ports, and which of them answers |
//! | `ring`, `guide` | who owns which keys, and the questions that find that out |
//! | `link`, `links` | a flow to each shard in use, the way that it takes, and whether it is alive |
//! | `calls`, `order` | the open calls, and which must wait for earlier ones of their key |
//! | `attempts`, `tour` | one call's deadlines and retries, and how far a broadcast has come |
//! | `packer` | the datagrams, sealed and ready to send |
//! | `porter` | moves each call between those, until it ends |
//! | `reader`, `warden` | hand on what arrives, and give up the links from which nothing does |

mod attempts;
mod calls;
mod connection;
mod guide;
mod homes;
mod link;
mod links;
mod order;
mod packer;
mod porter;
mod reader;
mod ring;
mod tour;
mod warden;

use std::{net::SocketAddr, time::Duration};

pub use connection::{Connection, ConnectionConfig, Statistics};
pub use homes::Home;
pub use packer::Sending;

use crate::{
    Epoch, Name,
    limits::{KEY_BYTES_MAX, shard::PAYLOAD_BYTES_MAX},
    wire::{client::Failure, frame::Frame},
};

/// What a call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// It ends with the handler's reply.
    Request,
    /// It ends once it has left, and is repaired and retried all the same.
    Send,
    /// Its key is a client's [handle](crate::wire::flow::Handle), and its payload the length of a
    /// key in one byte, that key, and the message. It ends once that client's flow has it.
    Push,
    /// It ends when every node's handler has had it.
    Broadcast,
}

/// A message to deliver.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// What it does.
    pub kind: CallKind,
    /// Decides the owner.
    pub key: &'a [u8],
    /// For the handler.
    pub payload: &'a [u8],
    /// How long it may take, retries included.
    pub timeout: Duration,
}

/// The owner's answer to a call.
#[derive(Clone, Copy, Debug)]
pub struct Answer<'a> {
    /// From the handler.
    pub payload: &'a [u8],
    /// The node that handled the call.
    pub owner: &'a Name,
    /// The key's epoch there.
    pub epoch: Epoch,
    /// How many nodes passed the call on.
    pub hops: u8,
}

/// Takes what a [`Connection`] has for its user.
pub trait Listener<T> {
    /// Ends a call. It comes exactly once for each tag.
    fn ended(&mut self, tag: T, result: Result<Answer<'_>, CallError>);

    /// A push, after [`Connection::listen`].
    fn pushed(&mut self, _key: &[u8], _payload: &[u8]) {}

    /// A frame for an application, after [`Connection::tell`]. Its body may exceed 64 KiB.
    fn noticed(&mut self, _shard: u8, _frame: Frame<'_>) {}
}

/// Why a call, or a greeting, came to nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CallError {
    /// Nothing came in time.
    Timeout,
    /// The cluster said why.
    Failed(Failure),
    /// No node answers on this client port, for this likeliest cause. Nothing was handled.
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
#[inline]
pub fn check_size(key: &[u8], payload: &[u8]) -> Result<(), Failure> {
    let fits = key.len() <= KEY_BYTES_MAX && payload.len() <= PAYLOAD_BYTES_MAX;
    if fits { Ok(()) } else { Err(Failure::TooLarge) }
}
