//! How to learn which process runs at an address, and why it does not listen.
//!
//! These layouts are the same in every wire version, and the side that answers keeps no state.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, little_endian::U64};

use super::{
    Keyring, OVERHEAD_BYTES, Sealer, TAG_BYTES, Versions,
    keyring::{Key, KeyId},
};
use crate::{DropReason, Name, Session};

/// Values of byte 0 that belong to no wire version.
pub(super) mod first_byte {
    pub const PEER_HELLO: u8 = 0xf1;
    pub const PEER_WELCOME: u8 = 0xf2;
    pub const CLIENT_HELLO: u8 = 0xf3;
    pub const CLIENT_WELCOME: u8 = 0xf4;
    pub const NOTICE: u8 = 0xf5;
}

/// Where every version of every sealed datagram and greeting has its sender's session.
const SESSION_BYTES: std::ops::Range<usize> = 7..15;

/// Why two processes cannot work together.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The other node has another `--cluster`.
    #[error("it belongs to cluster {theirs}, and this node to {ours}")]
    OtherCluster {
        /// The other node's cluster name.
        theirs: Name,
        /// This node's.
        ours: Name,
    },
    /// One side cannot open what the other sends.
    #[error("it speaks {theirs}, and this program {ours}")]
    Version {
        /// The other side's versions.
        theirs: Versions,
        /// This side's.
        ours: Versions,
    },
    /// The other node lacks the key that this side seals with.
    #[error("it does not have the first key of this key file; give both sides the same keys")]
    WrongKey,
    /// The node has none of the cluster keys that this client key was made from.
    #[error("it does not know this client key; make a new one with `ringway keygen --client`")]
    WrongClientKey,
    /// The node is kept to AES-GCM, and this client seals with AEGIS.
    #[error("it takes only AES-GCM; set this client's cipher to aes-gcm")]
    WrongCipher,
}

/// The start of a `Hello` or a `Welcome`. A node's cluster name or a guest's ticket may follow,
/// and a tag ends it.
#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub(super) struct Greeting {
    pub first_byte: u8,
    /// In a `Welcome` to a client, how many shards the node has. Otherwise zero.
    pub shards: u8,
    pub key: KeyId,
    pub versions: [u8; 3],
    pub session: U64,
    /// Never used twice by the asker, and echoed in the `Welcome`.
    pub challenge: U64,
    /// In a `Welcome`, the counter from which the asker counts on.
    pub counter: U64,
}

/// A greeting with no cluster name.
pub(super) const GREETING_BYTES: usize = size_of::<Greeting>() + TAG_BYTES;

impl Greeting {
    pub fn hello(first_byte: u8, sealer: &Sealer, challenge: u64) -> Greeting {
        Greeting {
            first_byte,
            shards: 0,
            key: sealer.keys().first().id,
            versions: sealer.versions().to_bytes(),
            session: sealer.me().session.0.into(),
            challenge: challenge.into(),
            counter: 0.into(),
        }
    }

    /// The answer to this `Hello`, under the same key.
    pub fn welcome(&self, sealer: &Sealer, shards: u8, counter: u64) -> Greeting {
        let ours = Greeting::hello(self.first_byte + 1, sealer, self.challenge.get());
        Greeting { shards, key: self.key, counter: counter.into(), ..ours }
    }

    pub fn session(&self) -> Session {
        Session(self.session.get())
    }

    pub fn check_versions(&self, ours: Versions) -> Result<(), Refusal> {
        let theirs = Versions::from_bytes(self.versions);
        if ours.works_with(theirs) { Ok(()) } else { Err(Refusal::Version { theirs, ours }) }
    }

    /// The datagram, which has `N` bytes, with `tail` padded to fill it.
    pub fn write<const N: usize>(&self, key: &Key, tail: &[u8]) -> [u8; N] {
        let mut datagram = [0; N];
        let (signed, tag_room) = datagram.split_at_mut(N - TAG_BYTES);
        let (head, tail_room) = signed.split_at_mut(size_of::<Greeting>());
        head.copy_from_slice(self.as_bytes());
        tail_room[..tail.len()].copy_from_slice(tail);
        tag_room.copy_from_slice(&tag(key, signed)[..TAG_BYTES]);
        datagram
    }

    /// Authenticates a datagram that must have `N` bytes; also returns the name in it.
    pub fn read<'a, const N: usize>(
        keys: &Keyring,
        datagram: &'a [u8],
    ) -> Result<(Greeting, &'a [u8]), DropReason> {
        let (greeting, name) = Greeting::parse(datagram, N - GREETING_BYTES)?;
        Greeting::verify(keys.find(greeting.key).ok_or(DropReason::WrongKey)?, datagram)?;
        Ok((greeting, &name[..memchr::memchr(0, name).unwrap_or(name.len())]))
    }

    /// A greeting and its tail, which have yet to pass [`Greeting::verify`].
    pub fn parse(datagram: &[u8], tail_bytes: usize) -> Result<(Greeting, &[u8]), DropReason> {
        match Greeting::read_from_prefix(datagram) {
            Ok((_, rest)) if rest.len() > tail_bytes + TAG_BYTES => Err(DropReason::TooLarge),
            Ok((greeting, rest)) if rest.len() == tail_bytes + TAG_BYTES => {
                Ok((greeting, &rest[..tail_bytes]))
            }
            _ => Err(DropReason::Truncated),
        }
    }

    pub fn verify(key: &Key, datagram: &[u8]) -> Result<(), DropReason> {
        let (signed, theirs) = datagram.split_at(datagram.len() - TAG_BYTES);
        verify_slices_are_equal(&tag(key, signed)[..TAG_BYTES], theirs)
            .map_err(|_| DropReason::BadSeal)
    }
}

fn tag(key: &Key, signed: &[u8]) -> [u8; blake3::OUT_LEN] {
    blake3::keyed_hash(&key.greeting, signed).into()
}

/// Says why a datagram did not open. Anyone who saw that datagram can forge one, so it may prompt
/// a `Hello` or a report, and nothing else.
#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub(super) struct Rebuff {
    first_byte: u8,
    cause: u8,
    versions: [u8; 3],
    /// The sender of the datagram that did not open.
    session: [u8; 8],
}

const STALE_SESSION: u8 = 1;
const WRONG_KEY: u8 = 2;
const WRONG_VERSION: u8 = 3;
const WRONG_CIPHER: u8 = 4;

impl Rebuff {
    /// The notice for a datagram that was dropped for `reason`, if it deserves one.
    pub fn about(datagram: &[u8], reason: DropReason, versions: Versions) -> Option<Rebuff> {
        let cause = match reason {
            // One earlier process in 65,536 has the same hint, and then the seal fails instead.
            DropReason::StaleSession | DropReason::BadSeal => STALE_SESSION,
            DropReason::WrongKey => WRONG_KEY,
            DropReason::WrongVersion => WRONG_VERSION,
            DropReason::WrongCipher => WRONG_CIPHER,
            _ => return None,
        };
        let session = datagram.get(..OVERHEAD_BYTES)?[SESSION_BYTES].try_into().ok()?;
        let versions = versions.to_bytes();
        Some(Rebuff { first_byte: first_byte::NOTICE, cause, versions, session })
    }

    /// The refusal in a notice to `sealer`, or `None` if another process runs there now.
    pub fn read(datagram: &[u8], sealer: &Sealer) -> Result<Option<Refusal>, DropReason> {
        let notice = Rebuff::read_from_bytes(datagram).map_err(|_| DropReason::Malformed)?;
        if notice.session != sealer.me().session.0.to_le_bytes() {
            return Err(DropReason::StaleSession);
        }
        match notice.cause {
            STALE_SESSION => Ok(None),
            WRONG_KEY => Ok(Some(Refusal::WrongKey)),
            WRONG_CIPHER => Ok(Some(Refusal::WrongCipher)),
            WRONG_VERSION => Ok(Some(Refusal::Version {
                theirs: Versions::from_bytes(notice.versions),
                ours: sealer.versions(),
            })),
            _ => Err(DropReason::Malformed),
        }
    }
}
