//! The two ciphers, and the key of one direction between two endpoints.

use std::{fmt, str::FromStr};

use aegis::aegis128l::Aegis128L;
use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use super::{
    HEADER_BYTES, KEY_BYTES, TAG_BYTES,
    guest::Holder,
    keyring::{Key, KeyId},
};
use crate::{DropReason, Endpoint, limits::seal::KEY_BUDGET_BITS};

/// What a process seals with. Each datagram names its cipher.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cipher {
    /// AEGIS-128L, the faster one.
    #[default]
    Aegis,
    /// AES-128-GCM, which FIPS 140 approves.
    AesGcm,
}

impl fmt::Display for Cipher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Cipher::Aegis => "aegis",
            Cipher::AesGcm => "aes-gcm",
        })
    }
}

impl FromStr for Cipher {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Cipher, &'static str> {
        match name {
            "aegis" => Ok(Cipher::Aegis),
            "aes-gcm" => Ok(Cipher::AesGcm),
            _ => Err("the ciphers are aegis and aes-gcm"),
        }
    }
}

/// Which key and cipher a datagram is sealed with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Suite {
    pub key: KeyId,
    pub cipher: Cipher,
    /// At a node, the client key to derive from the cluster key.
    pub holder: Option<Holder>,
}

/// One direction between two endpoints, on one kind of socket.
#[derive(Clone, Copy)]
pub(super) struct Path {
    /// The kind of that socket's ordinary datagrams.
    pub channel: u8,
    pub from: Endpoint,
    pub to: Endpoint,
}

enum Keyed {
    Aegis([u8; 16]),
    AesGcm(LessSafeKey),
}

pub(super) struct PathKey {
    keyed: Keyed,
    suite: Suite,
    period: u64,
}

impl PathKey {
    /// The key for the stretch of counters that holds `counter`.
    #[cold]
    pub fn derive(key: &Key, suite: Suite, path: Path, counter: u64) -> PathKey {
        let period = counter >> KEY_BUDGET_BITS;
        let mut material = [0; KEY_BYTES + 27];
        let (secret, rest) = material.split_at_mut(KEY_BYTES);
        secret.copy_from_slice(&suite.holder.map_or(key.secret, |holder| key.secret_of(holder)));
        rest[..8].copy_from_slice(&path.from.session.0.to_le_bytes());
        rest[8..16].copy_from_slice(&path.to.session.0.to_le_bytes());
        rest[16..24].copy_from_slice(&period.to_le_bytes());
        rest[24..].copy_from_slice(&[path.from.shard, path.to.shard, path.channel]);
        let derive = |context| -> [u8; 16] {
            *blake3::derive_key(context, &material).first_chunk().expect("a hash has 32 bytes")
        };
        let keyed = match suite.cipher {
            Cipher::Aegis => Keyed::Aegis(derive("ringway 1 aegis datagram key")),
            Cipher::AesGcm => Keyed::AesGcm(LessSafeKey::new(
                UnboundKey::new(&AES_128_GCM, &derive("ringway 1 datagram key"))
                    .expect("the key has the cipher's length"),
            )),
        };
        PathKey { keyed, suite, period }
    }

    #[inline]
    pub fn fits(&self, suite: Suite, counter: u64) -> bool {
        self.suite == suite && self.period == counter >> KEY_BUDGET_BITS
    }

    /// Encrypts the body in `rest`, and writes the tag after it. `head` starts with the header.
    #[inline]
    pub fn seal(&self, head: &[u8], rest: &mut [u8]) {
        let (body, tag_room) = rest.split_last_chunk_mut().expect("there is room for a tag");
        match &self.keyed {
            Keyed::Aegis(key) => {
                *tag_room =
                    Aegis128L::<TAG_BYTES>::new(key, &nonce(head)).encrypt_in_place(body, head);
            }
            Keyed::AesGcm(key) => {
                let nonce = Nonce::assume_unique_for_key(nonce(head));
                let tag = key
                    .seal_in_place_separate_tag(nonce, Aad::from(head), body)
                    .expect("a datagram is far below the cipher's size limit");
                tag_room.copy_from_slice(tag.as_ref());
            }
        }
    }

    /// Decrypts what follows `head`.
    #[inline]
    pub fn open<'a>(&self, head: &[u8], rest: &'a mut [u8]) -> Result<&'a mut [u8], DropReason> {
        let (body, tag) = rest.split_last_chunk_mut().ok_or(DropReason::Truncated)?;
        let is_authentic = match &self.keyed {
            Keyed::Aegis(key) => Aegis128L::<TAG_BYTES>::new(key, &nonce(head))
                .decrypt_in_place(body, tag, head)
                .is_ok(),
            Keyed::AesGcm(key) => {
                let nonce = Nonce::assume_unique_for_key(nonce(head));
                key.open_in_place_separate_tag(nonce, Aad::from(head), tag, body).is_ok()
            }
        };
        if is_authentic { Ok(body) } else { Err(DropReason::BadSeal) }
    }
}

/// The end of the header, which is the counter and what precedes it.
#[inline]
fn nonce<const N: usize>(head: &[u8]) -> [u8; N] {
    *head[..HEADER_BYTES].last_chunk().expect("a header is longer than a nonce")
}
