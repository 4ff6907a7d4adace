//! The clear, authenticated start of a sealed datagram.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, little_endian::U64};

use super::{Cipher, keyring::KeyId};
use crate::Session;

/// The room to leave before a body.
pub const HEADER_BYTES: usize = size_of::<Header>();
/// The room to leave after a body.
pub const TAG_BYTES: usize = 16;
/// What sealing adds to a body.
pub const OVERHEAD_BYTES: usize = HEADER_BYTES + TAG_BYTES;

/// Nobody may ask for a counter above this. The other half of the 56 bits lasts a century at ten
/// million datagrams a second, so a counter never wraps.
pub(super) const COUNTER_START_MAX: u64 = 1 << 55;

/// Set in byte 0 of a datagram that is sealed with AEGIS.
const AEGIS_BIT: u8 = 8;

/// The low three bits of byte 0; the high half is the wire version.
pub(super) mod kind {
    pub const MASK: u8 = 7;
    /// A whole control message.
    pub const CONTROL: u8 = 1;
    /// Frames from one shard to another.
    pub const DATA: u8 = 2;
    /// Frames between a client and a shard.
    pub const CLIENT: u8 = 3;
    /// Part of a control message.
    pub const PART: u8 = 4;
    /// No body: asks the receiver to count on from this datagram's counter.
    pub const RESUME: u8 = 5;
}

#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub(super) struct Header {
    pub first_byte: u8,
    /// The target shard and the sending shard, or on the control socket the advertised port.
    pub lane: [u8; 2],
    pub key: KeyId,
    /// Tells a datagram for an earlier process from a forged one.
    pub receiver: [u8; 2],
    pub sender: U64,
    pub counter: [u8; 7],
}

impl Header {
    #[inline]
    pub fn first_byte(version: u8, cipher: Cipher, kind: u8) -> u8 {
        version << 4 | if cipher == Cipher::Aegis { AEGIS_BIT } else { 0 } | kind
    }

    #[inline]
    pub fn kind(&self) -> u8 {
        self.first_byte & kind::MASK
    }

    #[inline]
    pub fn cipher_of(first_byte: u8) -> Cipher {
        if first_byte & AEGIS_BIT == 0 { Cipher::AesGcm } else { Cipher::Aegis }
    }

    #[inline]
    pub fn counter(&self) -> u64 {
        let mut bytes = [0; 8];
        bytes[..7].copy_from_slice(&self.counter);
        u64::from_le_bytes(bytes)
    }

    #[inline]
    pub fn set_counter(&mut self, counter: u64) {
        self.counter.copy_from_slice(&counter.to_le_bytes()[..7]);
    }
}

#[inline]
pub(super) fn receiver_hint(session: Session) -> [u8; 2] {
    (session.0 as u16).to_le_bytes()
}

const _: () = assert!(crate::limits::route::HEADER_BYTES == OVERHEAD_BYTES + 1 + 28);
