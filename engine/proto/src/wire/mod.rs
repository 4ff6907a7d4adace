//! The bytes inside datagrams. `docs/data-frames.md` and `docs/client-protocol.md` give them all.

pub mod client;
pub mod frame;
