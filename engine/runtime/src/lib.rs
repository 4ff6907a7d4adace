//! Delivers each message to the one node that owns its key.
#![warn(missing_docs)]
#![allow(dead_code)]

mod builder;
mod error;
mod events;
mod io;
mod limits;
mod options;
mod report;
mod stubs;
mod timer;

pub use builder::Builder;
pub use error::Error;
pub use events::{EventError, Events};
pub use options::{Io, Pinning};
pub use report::{Addresses, Metrics, ShardMetrics, Status, Traffic};
pub use ringway_proto::{
    ClusterId, DropReason, Epoch, Id, Member, Name, Peer, Range,
    drop::DropCounts,
    node::{Consistency, Event, Fatal, Occupancy, Unready},
    wire::Keyring,
};
pub use stubs::*;
use stubs as start;
