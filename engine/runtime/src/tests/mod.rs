//! Tests of whole nodes that need to inject faults or count allocations.

mod allocation;
mod client;
mod kernel;
#[path = "../../tests/node/support.rs"]
mod support;
