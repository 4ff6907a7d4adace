//! Frames: what data datagrams hold, between nodes and between a node and its clients.
//!
//! A frame is a kind, one byte whose meaning depends on the kind, a little-endian 16-bit length
//! and a body of that length. Messages and replies look the same on both ports, so a node passes
//! them on with one copy. `docs/internals/data-frames.md` has the layouts.

mod context;

pub use context::{Caller, Context, Entry, Remote, Trail};
pub(super) use context::{address, put_address};

use crate::{DropReason, Id, Range};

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
    /// An application returns a delivery that it has not started.
    pub const HAND_BACK: u8 = 0x0a;
    /// A client says how long the messages in the rest of its datagram may wait.
    pub const WITHIN: u8 = 0x0b;
    /// In a flow: a one-way message, which an empty [`REPLY`] confirms.
    pub const POST: u8 = 0x0c;
    /// In a flow: a message for the node that owns a position.
    pub const BROADCAST: u8 = 0x0d;
    /// In a flow: a message for the client that listens at its key.
    pub const PUSH: u8 = 0x0e;
    /// In a flow: the client takes the pushes for this key.
    pub const LISTEN: u8 = 0x0f;
    /// A client asks for the [`ROUTES`] from a position on.
    pub const LOCATE: u8 = 0x10;
    /// A client repeats the [`CHALLENGE`] that was sent to its address.
    pub const PROOF: u8 = 0x11;
    /// A client asks a shard for a flow.
    pub const OPEN: u8 = 0x12;
    /// A packet of a flow, from the client.
    pub const UP: u8 = 0x13;
    /// A client tries a way to a shard.
    pub const PING: u8 = 0x14;
    /// In a flow: by when the messages that follow must start.
    pub const BY: u8 = 0x15;
    /// In a flow: the secret behind the client's handle for pushes.
    pub const IDENTITY: u8 = 0x16;
    /// In a flow, either way: a piece of a large frame.
    pub const PART: u8 = 0x17;
    /// Whether the application of the next [`ATTACH`] or [`HEARTBEAT`] loses nothing in a move.
    pub const MOVABLE: u8 = 0x18;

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
    /// Between nodes: asks whether the receiver is in the ring.
    pub const CHECK: u8 = 0x47;
    /// Between nodes: answers a [`CHECK`].
    pub const PRESENT: u8 = 0x48;
    /// Between nodes: how many lines and gateway datagrams the sender has sent here.
    pub const TALLY: u8 = 0x49;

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
    /// Until when an application may start the calls of a round.
    pub const PERMIT: u8 = 0x89;
    /// A one-way message for an application that has told its clock.
    pub const TIMED_SEND: u8 = 0x8a;
    /// A request for such an application.
    pub const TIMED_REQUEST: u8 = 0x8b;
    /// In a flow: whom the deliveries that follow are from.
    pub const CALLER: u8 = 0x8c;
    /// What a client must send as its [`PROOF`].
    pub const CHALLENGE: u8 = 0x8d;
    /// Who owns some keys.
    pub const ROUTES: u8 = 0x8e;
    /// Answers an [`OPEN`].
    pub const OPENED: u8 = 0x8f;
    /// A packet of a flow, from the shard.
    pub const DOWN: u8 = 0x90;
    /// The shard has no such flow.
    pub const RESET: u8 = 0x91;
    /// Answers a [`PING`].
    pub const PONG: u8 = 0x92;
    /// In a flow: a push.
    pub const PUSHED: u8 = 0x93;
    /// The node is about to stop, so no new call should go through it.
    pub const CLOSING: u8 = 0x94;
}

/// One frame, borrowed from a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// One of [`kind`].
    pub kind: u8,
    /// A key length, a hop count or a code, by kind.
    pub small: u8,
    /// At most 65,535 bytes, unless the frame has come through a flow in parts.
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The one frame that `bytes` holds. It ignores the length, so the body may have any size.
    pub(crate) fn of_encoded(bytes: &'a [u8]) -> Frame<'a> {
        Frame { kind: bytes[0], small: bytes[1], body: &bytes[HEAD_BYTES..] }
    }

    /// The first frame of `bytes` and what follows it, if it is whole.
    #[inline(always)]
    pub(crate) fn split(bytes: &'a [u8]) -> Option<(Frame<'a>, &'a [u8])> {
        let (&head, rest) = bytes.split_first_chunk()?;
        let head = u32::from_le_bytes(head);
        let (body, rest) = rest.split_at_checked((head >> 16) as usize)?;
        Some((Frame { kind: head as u8, small: (head >> 8) as u8, body }, rest))
    }
}

/// A frame to write, in the pieces that are at hand, so that nothing is copied twice.
#[derive(Clone, Copy)]
pub(crate) struct Pieces<'a> {
    pub kind: u8,
    pub small: u8,
    /// The first 16 bytes of the body, unless `rest` has them.
    pub words: Option<[u64; 2]>,
    pub rest: &'a [u8],
}

impl<'a> Pieces<'a> {
    #[inline]
    pub fn new(kind: u8, small: u8, body: &'a [u8]) -> Pieces<'a> {
        Pieces { kind, small, words: None, rest: body }
    }

    #[inline]
    pub fn encoded_len(&self) -> usize {
        HEAD_BYTES + self.words.map_or(0, |words| size_of_val(&words)) + self.rest.len()
    }

    #[inline(always)]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let head = head(self.kind, self.small, self.encoded_len() - HEAD_BYTES);
        if let Some([first, second]) = self.words {
            let mut start = [0; HEAD_BYTES + 16];
            start[..HEAD_BYTES].copy_from_slice(&head);
            start[HEAD_BYTES..][..8].copy_from_slice(&first.to_le_bytes());
            start[HEAD_BYTES + 8..].copy_from_slice(&second.to_le_bytes());
            out.extend_from_slice(&start);
        } else {
            out.extend_from_slice(&head);
        }
        out.extend_from_slice(self.rest);
    }
}

impl<'a> From<Frame<'a>> for Pieces<'a> {
    #[inline]
    fn from(frame: Frame<'a>) -> Pieces<'a> {
        Pieces::new(frame.kind, frame.small, frame.body)
    }
}

/// The head of a frame. A body that 16 bits cannot measure is only for [`Frame::of_encoded`].
#[inline]
fn head(kind: u8, small: u8, body_bytes: usize) -> [u8; HEAD_BYTES] {
    (u32::from(kind) | u32::from(small) << 8 | (body_bytes as u32) << 16).to_le_bytes()
}

/// Appends a frame whose body is `parts`, end to end.
#[inline]
pub fn put(out: &mut Vec<u8>, kind: u8, small: u8, parts: &[&[u8]]) {
    out.extend_from_slice(&head(kind, small, parts.iter().map(|part| part.len()).sum()));
    for part in parts {
        out.extend_from_slice(part);
    }
}

/// Starts a frame whose size is not known yet, and returns what [`end`] takes.
#[inline]
pub(crate) fn begin(out: &mut Vec<u8>) -> usize {
    out.extend_from_slice(&[0; HEAD_BYTES]);
    out.len() - HEAD_BYTES
}

/// Ends that frame.
#[inline]
pub(crate) fn end(out: &mut [u8], start: usize, kind: u8, small: u8) {
    let head = head(kind, small, out.len() - start - HEAD_BYTES);
    out[start..][..HEAD_BYTES].copy_from_slice(&head);
}

/// The frames of a datagram, up to its end, its padding or the first error.
#[derive(Clone, Debug)]
pub struct Frames<'a>(pub &'a [u8]);

impl<'a> Iterator for Frames<'a> {
    type Item = Result<Frame<'a>, DropReason>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let bytes = std::mem::take(&mut self.0);
        if *bytes.first()? == kind::PADDING {
            return None;
        }
        let Some((frame, rest)) = Frame::split(bytes) else {
            return Some(Err(DropReason::Truncated));
        };
        self.0 = rest;
        Some(Ok(frame))
    }
}

/// A range as a field: its start and its end.
pub(crate) fn range_bytes(range: Range) -> [[u8; Id::BYTES]; 2] {
    [range.start, range.end].map(Id::to_bytes)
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

    /// A key's place on the ring.
    #[inline]
    pub fn position(&mut self) -> Result<Id, DropReason> {
        Ok(Id::from_parts(u128::from_le_bytes(self.array()?), 0))
    }

    /// What [`range_bytes`] gives.
    pub fn range(&mut self) -> Result<Range, DropReason> {
        Ok(Range::new(Id::from_bytes(self.array()?), Id::from_bytes(self.array()?)))
    }

    pub fn text(&mut self, count: usize) -> Result<&'a str, DropReason> {
        str::from_utf8(self.bytes(count)?).map_err(|_| DropReason::Malformed)
    }
}
