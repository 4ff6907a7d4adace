//! The AES-GCM key of one direction between two endpoints.

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use zerocopy::IntoBytes;

use super::{
    HEADER_BYTES, KEY_BYTES, TAG_BYTES,
    header::Header,
    keyring::{ClusterKey, KeyId},
};
use crate::{DropReason, Endpoint, limits::seal::KEY_BUDGET_BITS};

/// One direction between two endpoints, on one kind of socket.
#[derive(Clone, Copy)]
pub(super) struct Path {
    /// The kind of that socket's ordinary datagrams.
    pub channel: u8,
    pub from: Endpoint,
    pub to: Endpoint,
}

pub(super) struct Cipher {
    key: LessSafeKey,
    id: KeyId,
    period: u64,
}

impl Cipher {
    /// The key for the stretch of counters that holds `counter`.
    #[cold]
    pub fn derive(cluster_key: &ClusterKey, path: Path, counter: u64) -> Cipher {
        let period = counter >> KEY_BUDGET_BITS;
        let mut material = [0; KEY_BYTES + 27];
        let (secret, rest) = material.split_at_mut(KEY_BYTES);
        secret.copy_from_slice(&cluster_key.secret);
        rest[..8].copy_from_slice(&path.from.session.0.to_le_bytes());
        rest[8..16].copy_from_slice(&path.to.session.0.to_le_bytes());
        rest[16..24].copy_from_slice(&period.to_le_bytes());
        rest[24..].copy_from_slice(&[path.from.shard, path.to.shard, path.channel]);
        let derived = blake3::derive_key("ringway 1 datagram key", &material);
        let key = UnboundKey::new(&AES_128_GCM, &derived[..AES_128_GCM.key_len()])
            .expect("the key has the cipher's length");
        Cipher { key: LessSafeKey::new(key), id: cluster_key.id, period }
    }

    #[inline]
    pub fn id(&self) -> KeyId {
        self.id
    }

    #[inline]
    pub fn covers(&self, counter: u64) -> bool {
        self.period == counter >> KEY_BUDGET_BITS
    }

    /// Writes the header and the tag around the body, which it encrypts.
    #[inline]
    pub fn seal(&self, header: &Header, datagram: &mut [u8]) {
        let (head, rest) = datagram.split_at_mut(HEADER_BYTES);
        let (body, tag_room) = rest.split_at_mut(rest.len() - TAG_BYTES);
        head.copy_from_slice(header.as_bytes());
        let tag = self
            .key
            .seal_in_place_separate_tag(nonce(header), Aad::from(header.as_bytes()), body)
            .expect("a datagram is far below the cipher's size limit");
        tag_room.copy_from_slice(tag.as_ref());
    }

    /// Decrypts what follows the header.
    #[inline]
    pub fn open<'a>(
        &self,
        header: &Header,
        rest: &'a mut [u8],
    ) -> Result<&'a mut [u8], DropReason> {
        let (body, tag) = rest.split_at_mut(rest.len() - TAG_BYTES);
        self.key
            .open_in_place_separate_tag(nonce(header), Aad::from(header.as_bytes()), tag, body)
            .map_err(|_| DropReason::BadSeal)
    }
}

/// The end of the header: part of the sender's session, then the counter.
#[inline]
fn nonce(header: &Header) -> Nonce {
    let mut nonce = [0; NONCE_LEN];
    nonce.copy_from_slice(&header.as_bytes()[HEADER_BYTES - NONCE_LEN..]);
    Nonce::assume_unique_for_key(nonce)
}
