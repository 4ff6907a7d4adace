//! The envelope of every datagram: keys, sealing, handshakes and replay windows.
//! `docs/reference/wire-format.md` gives every byte.
//!
//! A [`Sealer`] guards one shard's data socket, a [`Link`] the control socket, and a
//! [`ClientPort`] one shard's clients, with a [`ClientSeal`] at the other end.

mod cipher;
mod client_port;
mod client_seal;
mod guest;
mod handshake;
mod header;
mod inbound;
mod keyring;
mod link;
mod outbound;
mod sealer;
mod version;
mod window;

pub use cipher::Cipher;
pub use client_port::{ClientPort, FromClient, is_sealed_client};
pub use client_seal::{CLIENT_HELLO_BYTES, ClientSeal, FromNode};
pub use guest::Role;
pub use handshake::Refusal;
pub use header::{HEADER_BYTES, OVERHEAD_BYTES, TAG_BYTES};
pub use keyring::{KEY_BYTES, KeyFileError, Keyring};
pub use link::{ControlTransmit, Layer, Link, LinkConfig};
pub use sealer::{Opened, Sealer};
pub use version::Versions;
