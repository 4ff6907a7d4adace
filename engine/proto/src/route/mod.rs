//! Routing tables: hints about who owns what, and the events that keep them fresh.

mod config;
pub mod filter;
mod geometry;
mod routes;
mod tables;

pub use config::{Spread, TableConfig};
pub use geometry::{Region, nearer};
pub use routes::{Hop, Routes};
pub use tables::{MemberEvent, Message, Tables};
