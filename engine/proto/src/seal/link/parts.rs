//! Splits control messages that outgrow a datagram, and puts them together again.

use std::collections::{BTreeMap, VecDeque};

use crate::{
    DropCounts, DropReason, Session, Time,
    limits::seal::{CONTROL_MESSAGE_BYTES_MAX, PARTIAL_MESSAGE_LIFE, PARTIAL_MESSAGES_MAX},
};

/// A part starts with its message's number, its own index and the count of parts.
pub(super) const PART_HEADER_BYTES: usize = 6;

/// The header and the bytes of each part of message `number`, for bodies of `room` bytes.
pub(super) fn split(
    number: u32,
    message: &[u8],
    room: usize,
) -> impl Iterator<Item = ([u8; PART_HEADER_BYTES], &[u8])> {
    let chunks = message.chunks(room - PART_HEADER_BYTES);
    let count = u8::try_from(chunks.len()).expect("the limits allow at most 255 parts");
    let [a, b, c, d] = number.to_le_bytes();
    (0..count).zip(chunks).map(move |(index, chunk)| ([a, b, c, d, index, count], chunk))
}

struct Partial {
    message: (Session, u32),
    expires: Time,
    count: u8,
    bytes: usize,
    parts: BTreeMap<u8, Vec<u8>>,
}

/// Messages of which some parts have come, oldest first.
#[derive(Default)]
pub(super) struct Reassembly(VecDeque<Partial>);

impl Reassembly {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Takes one part, and returns the message if that completes it.
    pub fn add(
        &mut self,
        now: Time,
        sender: Session,
        part: &[u8],
        drops: &mut DropCounts,
    ) -> Result<Option<Vec<u8>>, DropReason> {
        let (&[a, b, c, d, index, count], bytes) =
            part.split_first_chunk().ok_or(DropReason::Truncated)?;
        if index >= count {
            return Err(DropReason::Malformed);
        }
        let message = (sender, u32::from_le_bytes([a, b, c, d]));
        let position = self.0.iter().rposition(|partial| partial.message == message);
        let position = position.unwrap_or_else(|| {
            if self.0.len() == PARTIAL_MESSAGES_MAX {
                self.0.pop_front();
                drops.add(DropReason::Incomplete, 1);
            }
            let expires = now + PARTIAL_MESSAGE_LIFE;
            self.0.push_back(Partial { message, expires, count, bytes: 0, parts: BTreeMap::new() });
            self.0.len() - 1
        });
        let partial = &mut self.0[position];
        if partial.count != count || partial.parts.contains_key(&index) {
            return Err(DropReason::Malformed);
        }
        partial.bytes += bytes.len();
        if partial.bytes > CONTROL_MESSAGE_BYTES_MAX {
            self.0.remove(position);
            return Err(DropReason::TooLarge);
        }
        partial.parts.insert(index, bytes.to_vec());
        if partial.parts.len() < count.into() {
            return Ok(None);
        }
        let whole = self.0.remove(position).map(|partial| partial.parts.into_values());
        Ok(whole.map(|parts| parts.collect::<Vec<_>>().concat()))
    }

    pub fn expire(&mut self, now: Time, drops: &mut DropCounts) {
        while self.0.pop_front_if(|partial| partial.expires <= now).is_some() {
            drops.add(DropReason::Incomplete, 1);
        }
    }

    pub fn next_expiry(&self) -> Time {
        self.0.front().map_or(Time::NEVER, |partial| partial.expires)
    }
}
