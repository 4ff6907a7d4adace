//! Frames: what data datagrams hold, between nodes and between a node and its clients.
//!
//! A frame is a kind, one byte whose meaning depends on the kind, a little-endian 16-bit length
//! and a body of that length. Messages and replies look the same on both ports, so a node passes
//! them on with one copy. `docs/data-frames.md` has the layouts.

mod context;

pub use context::{Caller, Context, Entry, Remote, Trail};

use crate::DropReason;

/// The bytes before a frame's body.
pub const HEAD_BYTES: usize = 4;

/// The first byte of each frame.
pub mod kind {
    /// The rest of the datagram is padding.
    pub const PADDING: u8 = 0x00;

    /// A one-way message.
    pub const SEND: u8 = 0x01;
    /// A request.
    pub const REQUEST: u8 = 0x02;
    /// A request whose reply names the owner.
    pub const NAMED_REQUEST: u8 = 0x03;
    /// A client asks for [`INFO`].
    pub const HELLO: u8 = 0x04;
    /// A client names the cluster that the rest of its datagram is for.
    pub const PIN: u8 = 0x05;
    /// An application becomes the handler.
    pub const ATTACH: u8 = 0x06;
    /// An application is still there.
    pub const HEARTBEAT: u8 = 0x07;
    /// An application wants no more deliveries.
    pub const DETACH: u8 = 0x08;
    /// An application has handled a delivery.
    pub const ANSWER: u8 = 0x09;

    /// Between nodes: whom the following frames are from, or for.
    pub const CONTEXT: u8 = 0x40;
    /// Between nodes: a piece of a context and a frame that fit no datagram.
    pub const FRAGMENT: u8 = 0x41;
    /// Between nodes: a hint that a route was stale.
    pub const REDIRECT: u8 = 0x42;
    /// Between nodes: a StatsD line.
    pub const LINE: u8 = 0x43;
    /// Between nodes: a datagram that entered a `bytes` gateway.
    pub const DATAGRAM: u8 = 0x44;
    /// Between nodes: a datagram for the sender of a [`DATAGRAM`].
    pub const RETURNED: u8 = 0x45;
    /// Between shards: a whole datagram that the kernel gave to the wrong one.
    pub const MISSTEERED: u8 = 0x46;

    /// A reply.
    pub const REPLY: u8 = 0x81;
    /// A reply that names the owner.
    pub const NAMED_REPLY: u8 = 0x82;
    /// A request has failed.
    pub const FAILED: u8 = 0x83;
    /// What a client needs to know about the node.
    pub const INFO: u8 = 0x84;
    /// A one-way message for the attached application.
    pub const DELIVER_SEND: u8 = 0x85;
    /// A request for the attached application.
    pub const DELIVER_REQUEST: u8 = 0x86;
    /// The ranges that the node serves.
    pub const RANGES: u8 = 0x87;
    /// An application is not, or no longer, the handler.
    pub const REFUSED: u8 = 0x88;
}

/// One frame, borrowed from a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// One of [`kind`].
    pub kind: u8,
    /// A key length, a hop count or a code, by kind.
    pub small: u8,
    /// At most 65,535 bytes.
    pub body: &'a [u8],
}

impl Frame<'_> {
    /// The bytes before the body.
    #[inline]
    pub fn head(&self) -> [u8; HEAD_BYTES] {
        head(self.kind, self.small, self.body.len())
    }

    /// The size of head and body.
    #[inline]
    pub fn encoded_len(&self) -> usize {
        HEAD_BYTES + self.body.len()
    }
}

/// The head of a frame whose body has `body_bytes`, which must fit 16 bits.
#[inline]
pub fn head(kind: u8, small: u8, body_bytes: usize) -> [u8; HEAD_BYTES] {
    debug_assert!(body_bytes <= usize::from(u16::MAX));
    let [low, high] = (body_bytes as u16).to_le_bytes();
    [kind, small, low, high]
}

/// Appends a frame whose body is `parts`, end to end.
#[inline]
pub fn put(out: &mut Vec<u8>, kind: u8, small: u8, parts: &[&[u8]]) {
    out.extend_from_slice(&head(kind, small, parts.iter().map(|part| part.len()).sum()));
    for part in parts {
        out.extend_from_slice(part);
    }
}

/// The frames of a datagram, up to its end, its padding or the first error.
#[derive(Clone, Debug)]
pub struct Frames<'a>(pub &'a [u8]);

impl<'a> Iterator for Frames<'a> {
    type Item = Result<Frame<'a>, DropReason>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        match *std::mem::take(&mut self.0) {
            [] | [kind::PADDING, ..] => None,
            [kind, small, low, high, ref rest @ ..] => {
                let Some((body, rest)) =
                    rest.split_at_checked(u16::from_le_bytes([low, high]).into())
                else {
                    return Some(Err(DropReason::Truncated));
                };
                self.0 = rest;
                Some(Ok(Frame { kind, small, body }))
            }
            _ => Some(Err(DropReason::Truncated)),
        }
    }
}

/// Takes fields off the front of a frame's body. A body that is too short is malformed.
pub(crate) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8], DropReason> {
        self.0.split_off(..count).ok_or(DropReason::Malformed)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], DropReason> {
        let (field, rest) = self.0.split_first_chunk().ok_or(DropReason::Malformed)?;
        self.0 = rest;
        Ok(*field)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8, DropReason> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, DropReason> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, DropReason> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, DropReason> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn text(&mut self, count: usize) -> Result<&'a str, DropReason> {
        str::from_utf8(self.bytes(count)?).map_err(|_| DropReason::Malformed)
    }
}
