//! What an application sends.

use super::Failure;
use crate::{
    ClusterId, DropReason,
    limits::{KEY_BYTES_MAX, shard::LOOSE_PAYLOAD_BYTES_MAX},
    wire::frame::{Fields, Frame, HEAD_BYTES, kind, put},
};

/// The `small` of an `ANSWER` that holds a failure's code.
const FAILED_BY_NAME: u8 = 2;

/// A frame from an application to its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command<'a> {
    /// A message that gets no reply.
    Send {
        /// Decides the owner.
        key: &'a [u8],
        /// For the handler.
        payload: &'a [u8],
    },
    /// A message that gets a reply or a failure.
    Request {
        /// Comes back unchanged.
        id: u64,
        /// Decides the owner.
        key: &'a [u8],
        /// For the handler.
        payload: &'a [u8],
        /// Whether the reply should name the owner.
        named: bool,
    },
    /// Asks for [`Info`](super::Info).
    Hello,
    /// The rest of this datagram is for this cluster only.
    Pin(ClusterId),
    /// Makes the sender the shard's handler, in place of any application before it.
    Attach {
        /// How many bytes of deliveries may be unanswered.
        window: u32,
    },
    /// Keeps the sender attached, or attaches it if no other application is.
    Heartbeat {
        /// How many bytes of deliveries may be unanswered.
        window: u32,
    },
    /// As [`Command::Attach`], from an application that starts calls only when it may.
    TimedAttach {
        /// How many bytes of deliveries may be unanswered.
        window: u32,
        /// The application's clock, in microseconds.
        clock: u64,
    },
    /// As [`Command::Heartbeat`], from such an application.
    TimedHeartbeat {
        /// How many bytes of deliveries may be unanswered.
        window: u32,
        /// The application's clock, in microseconds.
        clock: u64,
        /// One call has kept it from starting any other for 5 s.
        is_stuck: bool,
    },
    /// Says, before each attach and heartbeat, whether keys may be moved for balance alone. Unsaid,
    /// they may if the application hands its state over.
    Movable(bool),
    /// Returns a delivery that was not started.
    HandBack {
        /// From the delivery.
        token: u64,
        /// From the delivery.
        key: &'a [u8],
        /// From the delivery.
        payload: &'a [u8],
    },
    /// The messages in the rest of this datagram fail unless they are started in time.
    Within {
        /// That time, in milliseconds.
        millis: u32,
    },
    /// Stops deliveries. Those already made can still be answered.
    Detach,
    /// Ends a delivery, one-way ones too.
    Answer {
        /// From the delivery.
        token: u64,
        /// The reply, or `None` if the handler failed.
        payload: Option<&'a [u8]>,
    },
    /// Ends a delivery with a failure of the handler's choice.
    Fail {
        /// From the delivery.
        token: u64,
        /// What the caller gets.
        failure: Failure,
    },
}

impl<'a> Command<'a> {
    /// How many bytes [`Command::encode`] appends.
    #[inline]
    pub fn encoded_len(&self) -> usize {
        HEAD_BYTES
            + match *self {
                Command::Send { key, payload } => key.len() + payload.len(),
                Command::Request { key, payload, .. } | Command::HandBack { key, payload, .. } => {
                    8 + key.len() + payload.len()
                }
                Command::Hello | Command::Detach | Command::Movable(_) => 0,
                Command::Pin(_) => 8,
                Command::Attach { .. } | Command::Heartbeat { .. } | Command::Within { .. } => 4,
                Command::TimedAttach { .. } | Command::TimedHeartbeat { .. } => 12,
                Command::Answer { payload, .. } => 8 + payload.map_or(0, <[u8]>::len),
                Command::Fail { .. } => 9,
            }
    }

    /// Appends the frame, or nothing if a key or a payload is over its limit.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) -> Result<(), Failure> {
        match *self {
            Command::Send { key, payload } => {
                put(out, kind::SEND, key_bytes(key, payload)?, &[key, payload]);
            }
            Command::Request { id, key, payload, named } => {
                let kind = if named { kind::NAMED_REQUEST } else { kind::REQUEST };
                put(out, kind, key_bytes(key, payload)?, &[&id.to_le_bytes(), key, payload]);
            }
            Command::Hello => put(out, kind::HELLO, 0, &[]),
            Command::Pin(cluster) => put(out, kind::PIN, 0, &[&cluster.0.to_le_bytes()]),
            Command::Attach { window } => put(out, kind::ATTACH, 0, &[&window.to_le_bytes()]),
            Command::Heartbeat { window } => put(out, kind::HEARTBEAT, 0, &[&window.to_le_bytes()]),
            Command::TimedAttach { window, clock } => {
                put(out, kind::ATTACH, 0, &[&window.to_le_bytes(), &clock.to_le_bytes()]);
            }
            Command::TimedHeartbeat { window, clock, is_stuck } => {
                let parts = [&window.to_le_bytes()[..], &clock.to_le_bytes()];
                put(out, kind::HEARTBEAT, is_stuck.into(), &parts);
            }
            Command::HandBack { token, key, payload } => {
                let parts = [&token.to_le_bytes(), key, payload];
                put(out, kind::HAND_BACK, key_bytes(key, payload)?, &parts);
            }
            Command::Within { millis } => put(out, kind::WITHIN, 0, &[&millis.to_le_bytes()]),
            Command::Movable(is_movable) => put(out, kind::MOVABLE, is_movable.into(), &[]),
            Command::Detach => put(out, kind::DETACH, 0, &[]),
            Command::Answer { token, payload } => {
                let reply = payload.unwrap_or_default();
                if reply.len() > LOOSE_PAYLOAD_BYTES_MAX {
                    return Err(Failure::ReplyTooLarge);
                }
                put(out, kind::ANSWER, payload.is_none().into(), &[&token.to_le_bytes(), reply]);
            }
            Command::Fail { token, failure } => {
                put(out, kind::ANSWER, FAILED_BY_NAME, &[&token.to_le_bytes(), &[failure as u8]]);
            }
        }
        Ok(())
    }

    /// Reads a frame. The size of its payload is not checked.
    #[inline]
    pub fn decode(frame: Frame<'a>) -> Result<Command<'a>, DropReason> {
        let mut fields = Fields(frame.body);
        Ok(match frame.kind {
            kind::SEND => {
                Command::Send { key: fields.bytes(frame.small.into())?, payload: fields.0 }
            }
            kind::REQUEST | kind::NAMED_REQUEST => Command::Request {
                id: fields.u64()?,
                key: fields.bytes(frame.small.into())?,
                payload: fields.0,
                named: frame.kind == kind::NAMED_REQUEST,
            },
            kind::HELLO => Command::Hello,
            kind::PIN => Command::Pin(ClusterId(fields.u64()?)),
            kind::ATTACH => match (fields.u32()?, fields.u64()) {
                (window, Ok(clock)) => Command::TimedAttach { window, clock },
                (window, Err(_)) => Command::Attach { window },
            },
            kind::HEARTBEAT => match (fields.u32()?, fields.u64()) {
                (window, Ok(clock)) => {
                    Command::TimedHeartbeat { window, clock, is_stuck: frame.small == 1 }
                }
                (window, Err(_)) => Command::Heartbeat { window },
            },
            kind::HAND_BACK => Command::HandBack {
                token: fields.u64()?,
                key: fields.bytes(frame.small.into())?,
                payload: fields.0,
            },
            kind::WITHIN => Command::Within { millis: fields.u32()? },
            kind::MOVABLE => Command::Movable(frame.small == 1),
            kind::DETACH => Command::Detach,
            kind::ANSWER if frame.small == FAILED_BY_NAME => Command::Fail {
                token: fields.u64()?,
                failure: fields
                    .u8()
                    .ok()
                    .and_then(Failure::from_code)
                    .unwrap_or(Failure::HandlerFailed),
            },
            kind::ANSWER => Command::Answer {
                token: fields.u64()?,
                payload: (frame.small == 0).then_some(fields.0),
            },
            _ => return Err(DropReason::Malformed),
        })
    }
}

#[inline]
fn key_bytes(key: &[u8], payload: &[u8]) -> Result<u8, Failure> {
    if key.len() > KEY_BYTES_MAX || payload.len() > LOOSE_PAYLOAD_BYTES_MAX {
        return Err(Failure::TooLarge);
    }
    Ok(key.len() as u8)
}
