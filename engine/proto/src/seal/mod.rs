//! The envelope of every datagram: keys, sealing, handshakes and replay windows.
//! `docs/wire-format.md` gives every byte.
//!
//! A [`Sealer`] guards one shard's data socket, a [`Link`] the control socket, and a
//! [`ClientPort`] one shard's client socket, with a [`ClientSeal`] at the other end.

mod cipher;
mod handshake;
mod header;
mod inbound;
mod keyring;
mod link;
mod outbound;
mod sealed_client;
mod sealer;
mod version;
mod window;

pub use handshake::Refusal;
pub use header::{HEADER_BYTES, OVERHEAD_BYTES, TAG_BYTES};
pub use keyring::{KEY_BYTES, KeyFileError, Keyring};
pub use link::{ControlTransmit, Layer, Link, LinkConfig};
pub use sealed_client::{CLIENT_HELLO_BYTES, ClientPort, ClientSeal, FromNode, is_sealed_client};
pub use sealer::{Opened, Sealer};
pub use version::Versions;
