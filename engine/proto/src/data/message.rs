//! A message in transit, and the run of messages that shares its context.

use std::time::Duration;

use crate::{
    DropReason, Id, Session, Time,
    limits::shard::{
        DIRECT_HOPS_MAX, GATEWAY_QUEUE_TIME_MAX, PAYLOAD_BYTES_MAX, QUEUE_TIME_MAX, REST_PER_HOP,
    },
    wire::frame::{Context, Fields, Frame, Pieces, Trail, kind},
};

/// A checked message frame and the ID of its key.
#[derive(Clone, Copy)]
pub(super) struct Message<'a> {
    pub id: Id,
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
    #[inline(always)]
    pub fn has_kind(kind: u8) -> bool {
        matches!(kind, kind::SEND..=kind::NAMED_REQUEST | kind::LINE | kind::DATAGRAM)
    }

    #[inline(always)]
    pub fn decode(frame: Frame<'a>) -> Result<Message<'a>, DropReason> {
        let Frame { kind, small: key_bytes, body } = frame;
        let key_at = match kind {
            kind::SEND => 0,
            kind::REQUEST | kind::NAMED_REQUEST => 8,
            kind::LINE | kind::DATAGRAM => {
                let mut fields = Fields(body);
                let id = Id::from_parts(u128::from_le_bytes(fields.array()?), 0);
                let message = Message::from_gateway(kind, id, fields.0);
                return Ok(Message { passes: frame.small, ..message });
            }
            _ => return Err(DropReason::Malformed),
        };
        let payload_at = key_at + u16::from(key_bytes);
        let key = body.get(key_at.into()..payload_at.into()).ok_or(DropReason::Malformed)?;
        Ok(Message { id: Id::of_key(key), kind, key_bytes, passes: 0, payload_at, body })
    }

    #[inline]
    pub fn from_gateway(kind: u8, id: Id, payload: &'a [u8]) -> Message<'a> {
        Message { id, kind, key_bytes: 0, passes: 0, payload_at: 0, body: payload }
    }

    #[inline]
    pub fn kind(&self) -> u8 {
        self.kind
    }

    #[inline]
    pub fn is_request(&self) -> bool {
        matches!(self.kind, kind::REQUEST | kind::NAMED_REQUEST)
    }

    #[inline]
    pub fn is_too_large(&self) -> bool {
        self.body.len() > usize::from(self.payload_at) + PAYLOAD_BYTES_MAX
    }

    #[inline]
    pub fn is_from_gateway(&self) -> bool {
        self.kind >= kind::LINE
    }

    #[inline]
    pub fn key(&self) -> &'a [u8] {
        &self.key_and_payload()[..self.key_bytes.into()]
    }

    #[inline]
    pub fn key_and_payload(&self) -> &'a [u8] {
        &self.body[usize::from(self.payload_at - u16::from(self.key_bytes))..]
    }

    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        &self.body[self.payload_at.into()..]
    }

    /// What a reply must say, unless the message is one-way.
    #[inline]
    pub fn request(&self) -> Option<Request> {
        let named = self.kind == kind::NAMED_REQUEST;
        let id = self.body.first_chunk().filter(|_| self.is_request())?;
        Some(Request { id: u64::from_le_bytes(*id), named })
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
    pub named: bool,
}

/// Which way a frame leaves, which decides the context written before it.
#[derive(Clone, Copy)]
pub(super) enum Leg {
    /// To the next node, after this many direct hops in a row.
    Onward(u8),
    /// To another shard of this node.
    Across,
    /// Towards the entry node.
    Back,
}

/// The context of the frames being processed.
pub(super) struct Run {
    pub context: Context,
    /// When the message first queued in this shard, if it comes out of a queue.
    pub queued_at: Option<Time>,
    /// The batch that takes this run's replies, once looked up.
    pub reply_slot: Option<usize>,
    me: Session,
    /// All the time that the message has queued, in the trail's unit.
    waited: u8,
    /// Changes whenever an outgoing context would.
    serial: u64,
    /// The frame that `context` was read from, if any. A batch repeats it in each datagram.
    source: Vec<u8>,
}

impl Run {
    pub fn new(context: Context) -> Run {
        let me = context.entry.endpoint.session;
        Run {
            context,
            queued_at: None,
            reply_slot: None,
            me,
            waited: 0,
            serial: 1,
            source: Vec::new(),
        }
    }

    /// Starts on frames that have just arrived.
    #[inline]
    pub fn begin(&mut self, context: Context) {
        self.set(context, context.trail.waited);
        self.queued_at = None;
    }

    /// As [`Run::begin`], from a context frame.
    #[inline]
    pub fn begin_from(&mut self, frame: Frame<'_>) -> Result<(), DropReason> {
        if self.source.split_first() != Some((&frame.small, frame.body)) {
            self.begin(Context::decode(frame)?);
            self.source.push(frame.small);
            self.source.extend_from_slice(frame.body);
        }
        Ok(())
    }

    /// Starts on a message out of a queue.
    pub fn resume(&mut self, context: Context, queued_at: Time, now: Time) {
        self.set(context, context.trail.waited_after(now - queued_at));
        self.queued_at = Some(queued_at);
    }

    #[inline]
    fn set(&mut self, context: Context, waited: u8) {
        self.source.clear();
        if self.context != context || self.waited != waited {
            (self.context, self.waited, self.reply_slot) = (context, waited, None);
            self.serial += 1;
        }
    }

    /// Equal stamps mean equal outgoing contexts. Never zero.
    #[inline]
    pub fn stamp(&self, leg: Leg) -> u64 {
        let leg = match leg {
            Leg::Onward(direct) => direct,
            Leg::Across => DIRECT_HOPS_MAX + 1,
            Leg::Back => DIRECT_HOPS_MAX + 2,
        };
        self.serial << 8 | u64::from(leg)
    }

    pub fn outgoing(&self, leg: Leg) -> Context {
        let (trail, waited) = (self.context.trail, self.waited);
        let hops = trail.hops.saturating_add(1);
        let trail = match leg {
            Leg::Onward(direct) => Trail { hops, direct, waited, previous: self.me.0 as u32 },
            Leg::Across => Trail { waited, ..trail },
            Leg::Back => Trail { hops, ..Trail::default() },
        };
        Context { trail, ..self.context }
    }

    /// Whether the last hop came from `session`.
    #[inline]
    pub fn came_from(&self, session: Session) -> bool {
        self.context.trail.previous == session.0 as u32 && self.context.trail.hops > 0
    }

    /// Whether the message has spent a millisecond or more in a queue, here or elsewhere.
    #[inline]
    pub fn has_waited(&self) -> bool {
        self.waited > 0
    }

    /// As [`Run::expiry`], but later for gateway traffic.
    pub fn expiry_of(&self, message: Message<'_>, now: Time) -> Time {
        let most = if message.is_from_gateway() { GATEWAY_QUEUE_TIME_MAX } else { QUEUE_TIME_MAX };
        self.expiry_within(now, most)
    }

    /// When the message has waited as long as it may (M2).
    pub fn expiry(&self, now: Time) -> Time {
        self.expiry_within(now, QUEUE_TIME_MAX)
    }

    fn expiry_within(&self, now: Time, most: Duration) -> Time {
        let left = most.saturating_sub(self.context.trail.wait_time());
        self.queued_at.unwrap_or(now) + left
    }

    /// When a message that M4 has stopped may start afresh.
    pub fn rested(&self, now: Time) -> Time {
        self.queued_at.unwrap_or(now) + REST_PER_HOP * self.context.trail.hops.into()
    }
}
