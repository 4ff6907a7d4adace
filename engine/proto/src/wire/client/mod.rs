//! The protocol between a node and applications, as `docs/reference/client-protocol.md` gives it.
//!
//! A datagram is a [`header`] and any number of [`Command`]s, or, from the node, of [`Notice`]s.
//! Zero bytes may pad it. Off loopback the whole of it travels as the body of a sealed datagram.

mod command;
mod failure;
mod notice;

pub use command::Command;
pub use failure::Failure;
pub use notice::{Info, Notice, Ranges, Reply};

use super::frame::Frames;
use crate::DropReason;

/// The bytes before the first frame.
pub const HEADER_BYTES: usize = 2;
/// The first byte of a datagram for a node: version 1 in the high half.
pub const TO_NODE: u8 = 0x18;
/// The first byte of a datagram from a node. The second is the shard that sent it.
pub const FROM_NODE: u8 = 0x19;

/// The start of a datagram for one shard. Any shard takes any key, but the one that
/// [`shard_of`](crate::data::shard_of) names saves a step.
#[inline]
pub const fn header(shard: u8) -> [u8; HEADER_BYTES] {
    [TO_NODE, shard]
}

/// The notices in a datagram from a node. A bad header yields one error.
#[inline]
pub fn notices(datagram: &[u8]) -> impl Iterator<Item = Result<Notice<'_>, DropReason>> {
    let (mut error, mut frames) = match frames(datagram, FROM_NODE) {
        Ok(frames) => (None, frames),
        Err(reason) => (Some(reason), Frames(&[])),
    };
    std::iter::from_fn(move || match frames.next() {
        Some(frame) => Some(frame.and_then(Notice::decode)),
        None => error.take().map(Err),
    })
}

/// The frames of a datagram whose first byte should be `first`.
#[inline]
pub fn frames(datagram: &[u8], first: u8) -> Result<Frames<'_>, DropReason> {
    match *datagram {
        [] => Err(DropReason::Empty),
        [byte, ..] if byte & 0x0f != first & 0x0f => Err(DropReason::Malformed),
        [byte, ..] if byte != first => Err(DropReason::WrongVersion),
        [_] | [_, _] => Err(DropReason::Truncated),
        [_, _, ref frames @ ..] => Ok(Frames(frames)),
    }
}
