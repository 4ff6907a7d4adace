//! How a request ends.

use std::{io, net::SocketAddr};

use ringway_proto::client::{Answer, CallError};

use crate::{Epoch, Failure, Name};

/// The owner's answer to a request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reply {
    /// What the handler replied.
    pub payload: Vec<u8>,
    /// The node that handled the request.
    pub owner: Name,
    /// The key's epoch at that time.
    pub epoch: Epoch,
    /// How often the request was passed from node to node; zero if it went straight to the owner.
    pub hops: u8,
}

impl Reply {
    #[inline]
    pub(super) fn copied(Answer { payload, owner, epoch, hops }: Answer<'_>) -> Reply {
        Reply { payload: payload.into(), owner: owner.clone(), epoch, hops }
    }
}

/// Why a request got no reply, or a message did not leave.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// The owner could not be reached, or did not answer, within the timeout.
    #[error("no reply came in time; the request may have been handled")]
    Timeout,
    /// The cluster said why. `Busy` and `Retry` come only after retries until the timeout.
    #[error(transparent)]
    Failed(#[from] Failure),
    /// No node answers on the client port.
    #[error("no node answers at {address}: {why}")]
    Unreachable {
        /// The client port.
        address: SocketAddr,
        /// The likeliest cause.
        why: String,
    },
    /// The client and the node do not fit, by their keys or their versions.
    #[error("cannot work with the node at {address}: {why}")]
    Refused {
        /// The client port.
        address: SocketAddr,
        /// What does not fit.
        why: String,
    },
    /// The reply broke the protocol.
    #[error("the reply is malformed; the request may have been handled")]
    Malformed,
    /// The node in this process has stopped.
    #[error("the node has stopped; the request may have been handled")]
    Stopped,
    /// A handler made a blocking request, which would stall the shard that has to carry it.
    #[error("a handler must not wait for a request; use request_async and wait on another thread")]
    WouldDeadlock,
    /// An address that the client was given is none, or no name among them has one.
    #[error("cannot use the client's addresses: {0}")]
    Address(String),
    /// This many one-way messages have left, and were never confirmed.
    #[error("{0} of the one-way messages got no confirmation; they may have been handled")]
    SendsLost(u64),
}

impl RequestError {
    pub(super) fn no_socket(address: SocketAddr, error: &io::Error) -> RequestError {
        RequestError::Unreachable { address, why: error.to_string() }
    }

    /// A short name for programs, such as `timeout` or `busy`.
    pub fn name(&self) -> &'static str {
        match self {
            RequestError::Timeout => "timeout",
            RequestError::Failed(failure) => failure.label(),
            RequestError::Unreachable { .. } => "unreachable",
            RequestError::Refused { .. } => "refused",
            RequestError::Malformed => "malformed",
            RequestError::Stopped => "stopped",
            RequestError::WouldDeadlock => "would_deadlock",
            RequestError::Address(_) => "bad_address",
            RequestError::SendsLost(_) => "sends_lost",
        }
    }

    /// Whether a handler may have seen the request. If not, sending it again is safe.
    pub fn may_have_been_handled(&self) -> bool {
        match self {
            RequestError::Failed(failure) => failure.may_have_been_handled(),
            RequestError::Unreachable { .. }
            | RequestError::Refused { .. }
            | RequestError::Address(_) => false,
            _ => true,
        }
    }
}

impl From<CallError> for RequestError {
    fn from(error: CallError) -> RequestError {
        match error {
            CallError::Timeout => RequestError::Timeout,
            CallError::Failed(failure) => RequestError::Failed(failure),
            CallError::Unreachable(address, why) => RequestError::Unreachable { address, why },
            CallError::Refused(address, why) => RequestError::Refused { address, why },
            CallError::Malformed => RequestError::Malformed,
            CallError::Stopped => RequestError::Stopped,
        }
    }
}
