//! The read-only HTTP port of a node, from both ends.

pub mod client;
pub mod cluster;
mod http;
mod metrics;
pub mod routes;
pub mod server;
pub mod views;
