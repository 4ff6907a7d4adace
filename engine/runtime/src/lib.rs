//! Delivers each message to the one node that owns its key.
#![warn(missing_docs)]

#[cfg(test)]
extern crate self as ringway;

mod builder;
mod client;
mod control;
mod doctor;
mod error;
mod events;
mod handler;
mod io;
mod keys;
mod limits;
mod mailbox;
mod node;
mod options;
mod recovery;
mod report;
mod resolver;
mod settings;
mod start;
mod store;
#[cfg(test)]
mod tests;
mod timer;
mod worker;

pub use builder::Builder;
pub use client::{Client, ClientOptions, Pending, Reply, RequestError};
pub use doctor::{Check, check_host};
pub use error::Error;
pub use events::{EventError, Events};
pub use handler::{Handler, Message, Responder};
pub use keys::{generate_key, read_keys};
pub use node::Node;
pub use options::{Gateway, Io, Pinning};
pub use recovery::recover;
pub use report::{Addresses, Metrics, ShardMetrics, Status, Traffic};
pub use ringway_proto::{
    ClusterId, DropReason, Epoch, Id, Member, Name, Peer, Range,
    drop::DropCounts,
    limits::{KEY_BYTES_MAX, shard::PAYLOAD_BYTES_MAX},
    node::{Consistency, Event, Fatal, Occupancy, Unready},
    wire::{Keyring, client::Failure},
};
pub use settings::default_data_dir;
