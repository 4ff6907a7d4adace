//! How the holder of a client key is named.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{Endpoint, Session};

/// Tells one client key from the others. It is random, and no secret.
pub(super) type Holder = [u8; 8];

/// Set in the shard number of every guest's endpoint.
const GUEST_BIT: u8 = 0x80;

/// What a sealed client's key lets it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It holds the cluster key.
    Member,
    /// It holds a client key.
    Guest,
}

impl Role {
    /// The role of a client that [`ClientPort::open`](super::ClientPort::open) named, on any node.
    #[inline]
    pub fn of(client: Endpoint) -> Role {
        if client.shard & GUEST_BIT == 0 { Role::Member } else { Role::Guest }
    }
}

/// What a guest sends in clear with each datagram, so that a node can derive its key.
#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub(super) struct Ticket {
    pub holder: Holder,
    /// Random for each run of the client.
    pub salt: [u8; 8],
}

pub(super) const TICKET_BYTES: usize = size_of::<Ticket>();

impl Ticket {
    /// The guest's endpoint. It is a hash, so no holder can choose another's.
    #[cold]
    pub fn endpoint(&self) -> Endpoint {
        let hash = blake3::derive_key("ringway 1 guest endpoint", self.as_bytes());
        let [a, b, c, d, e, f, g, h, shard, ..] = hash;
        let session = Session(u64::from_le_bytes([a, b, c, d, e, f, g, h]));
        Endpoint { session, shard: shard | GUEST_BIT }
    }
}
