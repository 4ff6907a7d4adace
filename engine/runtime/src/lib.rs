//! Delivers each message to the one node that owns its key.
//!
//! Nodes form a ring over UDP. Any node takes a message for any key, and passes it to the key's
//! owner, where a [`Handler`] gets it on the key's shard. A key never has two owners, so the
//! handler can keep that key's state in plain memory. When the key moves, its state goes with it.
//!
//! ```
//! use ringway::{Message, Node, stateful};
//! use std::time::Duration;
//! # let directory = tempfile::tempdir()?;
//! # let (key_file, data_dir) = (directory.path().join("key"), directory.path().join("data"));
//! # std::fs::write(&key_file, ringway::generate_key())?;
//!
//! let node = Node::builder()
//!     .key_file(key_file)
//!     .data_dir(data_dir)
//!     .listen(([127, 0, 0, 1], 0))
//!     .init(true) // on every other node: .join("host-a")
//!     .handler(|_shard| {
//!         stateful(|visits: &mut u64, message: Message| {
//!             *visits += 1;
//!             message.reply(visits.to_string());
//!         })
//!     })
//!     .start()?;
//! node.wait_ready(Duration::from_secs(30))?;
//! assert_eq!(node.request("user:42", "")?.payload, b"1");
//! # node.abort();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | start a node | [`Node::builder`], [`Builder`], [`generate_key`], [`Error`] |
//! | handle messages | [`Handler`], [`Message`], [`Responder`], [`stateless`] |
//! | keep state that moves with its key | [`stateful`], [`State`], [`StateMap`], [`Keeper`], [`Message::is_state_lost`] |
//! | keep an async object for each key | `entity`, with the feature `tokio` |
//! | send and request | [`Node::send`], [`Node::request`], [`Pending`], [`Reply`], [`RequestError`] |
//! | do so from another process | [`Builder::client`], [`Client`] |
//! | make many requests at once | [`Client::request_many`], [`Replies`] |
//! | push and broadcast | [`Message::caller`], [`Message::push`], [`Client::pushes`], [`Client::broadcast`] |
//! | follow ranges and members | [`Node::events`], [`Event`] |
//! | look inside | [`Node::status`], [`Node::members`], [`Node::owner`], [`Node::metrics`] |
//! | operate | [`Node::init`], [`Node::leave`], [`Node::drain`], [`Node::reload_keys`], [`Node::recover`], [`check_host`] |
//!
//! The crate runs on Linux. It needs no async runtime, installs no signal handler, and logs
//! through [`tracing`].
#![warn(missing_docs, unnameable_types)]

#[cfg(test)]
extern crate self as ringway;

mod builder;
mod client;
mod control;
mod doctor;
mod drain;
#[cfg(feature = "tokio")]
pub mod entity;
mod error;
mod events;
mod forward_name;
mod handler;
mod init;
mod io;
mod keys;
mod limits;
mod mailbox;
mod mirror;
mod node;
mod options;
mod orders;
mod recovery;
mod report;
mod resolver;
mod settings;
mod start;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod timer;
mod worker;

pub use builder::Builder;
pub use client::{
    Client, ClientOptions, Pending, Push, PushError, Pushes, Replies, Reply, ReplyRef, RequestError,
};
pub use doctor::{Check, check_host};
pub use drain::{drain, undrain};
pub use error::{Error, Fatal};
pub use events::{Event, EventError, Events, StateLoss};
pub use handler::{Caller, Handler, Message, Responder, stateless};
pub use init::{Init, InitOptions, init};
#[doc(hidden)]
pub use io::heap::Heap;
pub use keys::{generate_client_key, generate_key, read_keys};
pub use limits::WEIGHT_MAX;
pub use node::Node;
pub use options::{ForwardTo, Gateway, Io, Pinning, Rebalance};
pub use recovery::recover;
pub use report::{
    Addresses, Member, Metrics, Occupancy, Peer, Rival, Role, ShardMetrics, StateMetrics, Status,
    Traffic, Unready,
};
// Only values that the client protocol, the key file or the metrics fix are shared with the core.
pub use ringway_proto::{
    ClusterId, Consistency, DropCounts, DropReason, Epoch, Histogram, Id, Name, NameError,
    ParseIdError, Range, Sickness,
    data::{Given, Keeper},
    limits::{KEY_BYTES_MAX, shard::PAYLOAD_BYTES_MAX, state::STATE_BYTES_MAX},
    seal::{Cipher, KeyFileError, Keyring},
    wire::client::Failure,
};
pub use settings::default_data_dir;
pub use state::{State, StateMap, stateful};

/// For the project's own programs that drive the core's client themselves.
#[doc(hidden)]
pub mod driver {
    pub use crate::{
        client::socket::ClientSocket,
        io::{clock::now, poller::wait_readable, xdp::socket::XdpSocket},
    };
}

#[cfg(doctest)]
#[doc = include_str!("../embedding.md")]
struct EmbeddingGuide;

#[cfg(all(doctest, feature = "tokio"))]
#[doc = include_str!("../entities.md")]
struct EntitiesGuide;

#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct Readme;
