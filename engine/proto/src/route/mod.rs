//! Routing tables: hints about who owns what, and the events that keep them fresh.
//!
//! [`Tables`] is the state machine, and [`Routes`] the snapshot that it builds for the shards.

mod budget;
mod config;
mod event;
pub mod filter;
mod geometry;
mod message;
mod queue;
mod routes;
mod saved;
mod store;
mod tables;
mod watch;

pub use budget::burst_bytes;
pub use config::{Spread, TableConfig};
pub use event::{Condition, Entry, Event, Life, Role};
pub use geometry::{Region, nearer};
pub use message::{Message, Reply, Request, Scope, Stage, Wave};
pub use routes::{Detours, Hop, Routes};
pub use tables::{MemberEvent, Tables};
