//! A message in transit.

use std::num::NonZero;

use super::return_address::ReturnAddress;
use crate::{
    DropReason, Epoch, Id, Time,
    limits::shard::{
        GATEWAY_QUEUE_TIME_MAX, LOOSE_PAYLOAD_BYTES_MAX, PAYLOAD_BYTES_MAX, QUEUE_TIME_MAX,
    },
    wire::frame::{Fields, Frame, Pieces, kind},
};

/// Which of a node's `shards` handles `key`.
#[inline]
pub fn shard_of(key: Id, shards: u8) -> u8 {
    // The lowest bits of the hash, since a node's keys share their highest.
    ((u64::from(key.upper() as u32) * u64::from(shards)) >> 32) as u8
}

/// Enough messages to share the cost of a loop, and little enough to clear for a lone one.
pub(super) const CHUNK: usize = 16;

/// Messages with one return address.
pub(super) type Chunk<'a> = [Message<'a>; CHUNK];

/// The places in a chunk that `set` has a bit for.
#[inline(always)]
pub(super) fn bits(mut set: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = NonZero::new(set)?.trailing_zeros() as usize % CHUNK;
        set &= set - 1;
        Some(index)
    })
}

/// The epoch of a key, and when that lease ends.
pub(super) type Lease = (Epoch, Time);

/// A checked message frame, the ID of its key, and where its reply goes.
#[derive(Clone, Copy)]
pub(super) struct Message<'a> {
    pub id: Id,
    pub from: &'a ReturnAddress,
    kind: u8,
    key_bytes: u8,
    /// How often gateway traffic has left a ring before.
    pub passes: u8,
    /// Where the payload starts in `body`.
    payload_at: u16,
    /// The frame's body, less the ID that gateway traffic carries to spare its owner a parse.
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    /// Whether nodes forward such messages in runs.
    #[inline(always)]
    pub fn has_kind(kind: u8) -> bool {
        matches!(kind, kind::SEND..=kind::NAMED_REQUEST | kind::LINE | kind::DATAGRAM)
    }

    #[inline(always)]
    pub fn decode(from: &'a ReturnAddress, frame: Frame<'a>) -> Result<Message<'a>, DropReason> {
        let Frame { kind, small: key_bytes, body } = frame;
        let key_at = match kind {
            kind::SEND => 0,
            kind::REQUEST | kind::NAMED_REQUEST | kind::POST | kind::PUSH | kind::LISTEN => 8,
            kind::LOCATE | kind::BROADCAST => return Message::at_position(from, frame),
            kind::LINE | kind::DATAGRAM => {
                let mut fields = Fields(body);
                let id = fields.position()?;
                return Ok(Message::from_gateway(from, kind, frame.small, (id, fields.0)));
            }
            _ => return Err(DropReason::Malformed),
        };
        let payload_at = key_at + u16::from(key_bytes);
        let key = body.get(key_at.into()..payload_at.into()).ok_or(DropReason::Malformed)?;
        Ok(Message { id: Id::of_key(key), from, kind, key_bytes, passes: 0, payload_at, body })
    }

    /// A message that names its place on the ring itself.
    #[cold]
    fn at_position(from: &'a ReturnAddress, frame: Frame<'a>) -> Result<Message<'a>, DropReason> {
        let (Frame { kind, small: key_bytes, body }, mut fields) = (frame, Fields(frame.body));
        fields.bytes(if kind == kind::BROADCAST { 8 } else { 0 })?;
        let id = fields.position()?;
        fields.bytes(key_bytes.into())?;
        let payload_at = (body.len() - fields.0.len()) as u16;
        Ok(Message { id, from, kind, key_bytes, passes: 0, payload_at, body })
    }

    #[inline]
    pub fn from_gateway(from: &'a ReturnAddress, kind: u8, passes: u8, it: (Id, &'a [u8])) -> Self {
        Message { id: it.0, from, kind, key_bytes: 0, passes, payload_at: 0, body: it.1 }
    }

    #[inline]
    pub fn kind(&self) -> u8 {
        self.kind
    }

    /// Whether anybody reads the handler's reply.
    #[inline]
    pub fn is_request(&self) -> bool {
        matches!(self.kind, kind::REQUEST | kind::NAMED_REQUEST)
    }

    #[inline]
    pub fn is_for_handler(&self) -> bool {
        matches!(self.kind, kind::SEND..=kind::NAMED_REQUEST | kind::POST | kind::BROADCAST)
    }

    #[inline]
    pub fn is_too_large(&self) -> bool {
        let bytes = self.body.len() - usize::from(self.payload_at);
        bytes > LOOSE_PAYLOAD_BYTES_MAX
            && (self.from.ticket().is_none() || bytes > PAYLOAD_BYTES_MAX && self.is_for_handler())
    }

    #[inline]
    pub fn is_from_gateway(&self) -> bool {
        self.kind >= kind::LINE
    }

    #[inline]
    pub fn key(&self) -> &'a [u8] {
        &self.body[usize::from(self.payload_at - u16::from(self.key_bytes))..self.payload_at.into()]
    }

    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        &self.body[self.payload_at.into()..]
    }

    /// When it has waited as long as it may (M2).
    pub fn expiry(&self, now: Time) -> Time {
        let most = if self.is_from_gateway() { GATEWAY_QUEUE_TIME_MAX } else { QUEUE_TIME_MAX };
        self.from.expiry(now, most)
    }

    /// What a reply must say, unless nobody hears how the message ends.
    #[inline]
    pub fn request(&self) -> Option<Request> {
        let has_id = self.is_request() || matches!(self.kind, kind::POST..=kind::LISTEN);
        let id = self.body.first_chunk().filter(|_| has_id)?;
        Some(Request { id: u64::from_le_bytes(*id), kind: self.kind })
    }

    #[inline(always)]
    pub fn pieces(&self) -> Pieces<'a> {
        let hash = self.id.upper();
        let words = self.is_from_gateway().then_some([hash as u64, (hash >> 64) as u64]);
        Pieces { kind: self.kind, small: self.key_bytes | self.passes, words, rest: self.body }
    }
}

/// What a reply repeats of its request.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub id: u64,
    pub kind: u8,
}

impl Request {
    #[inline(always)]
    pub fn plain_reply(self, epoch: Epoch, hops: u8, payload: &[u8]) -> Pieces<'_> {
        Pieces { kind: kind::REPLY, small: hops, words: Some([self.id, epoch.0]), rest: payload }
    }
}
