//! The bytes inside datagrams and files. `docs/internals/data-frames.md` and
//! `docs/reference/client-protocol.md` give those of messages for keys, and [`form`] those of the
//! control plane.

pub mod client;
pub mod flow;
pub mod form;
pub mod frame;
pub mod state;
mod values;
