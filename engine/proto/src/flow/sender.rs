//! The bytes of a stream that the other side has not confirmed, and which of them go next.

use std::{collections::VecDeque, ops::Range};

use super::{inbox::part, window::CongestionWindow};
use crate::{
    Time,
    limits::flow::{CORK_BYTES, HOLES_MAX, PART_BYTES},
    wire::frame::{self, kind},
};

/// A frame that travels in parts: its kind, its `small` and its body.
fn joined(kind: u8, small: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut whole = Vec::with_capacity(2 + parts.iter().map(|part| part.len()).sum::<usize>());
    whole.extend([kind, small]);
    parts.iter().for_each(|part| whole.extend_from_slice(part));
    whole
}

/// Appends the part of `whole` that starts `at` that byte, and returns where the next starts.
fn put_part(out: &mut Vec<u8>, lane: u8, whole: &[u8], at: usize) -> usize {
    let end = whole.len().min(at + PART_BYTES);
    let last = if end == whole.len() { part::LAST } else { 0 };
    frame::put(out, kind::PART, lane | last, &[&whole[at..end]]);
    end
}

/// Large frames, which enter the stream a part at a time, whenever nothing else is unsent.
#[derive(Default)]
struct Bulk {
    frames: VecDeque<Vec<u8>>,
    /// How much of the first is in the stream.
    fed: usize,
    bytes: usize,
    /// How many frames have entered the stream whole, and where the last of them ends.
    finished: (u64, u64),
}

#[derive(Default)]
pub(super) struct Outflow {
    bytes: Vec<u8>,
    /// The offset of the first of those.
    base: u64,
    confirmed: u64,
    sent: u64,
    bulk: Bulk,
    window: CongestionWindow,
    repairs: VecDeque<Range<u64>>,
    /// Holes before this offset have been sent again, the last of them at that time.
    repaired: (u64, Time),
    repaired_bytes: u64,
    pub is_corked: bool,
}

impl Outflow {
    #[inline]
    pub fn write(&mut self, kind: u8, small: u8, parts: &[&[u8]]) {
        if parts.iter().map(|part| part.len()).sum::<usize>() <= PART_BYTES {
            frame::put(&mut self.bytes, kind, small, parts);
        } else {
            self.write_parts(&joined(kind, small, parts));
        }
    }

    #[cold]
    fn write_parts(&mut self, whole: &[u8]) {
        let mut at = 0;
        while at < whole.len() {
            at = put_part(&mut self.bytes, 0, whole, at);
        }
    }

    #[inline]
    pub fn write_encoded(&mut self, frames: &[u8]) {
        self.bytes.extend_from_slice(frames);
    }

    pub fn write_bulk(&mut self, kind: u8, small: u8, parts: &[&[u8]]) -> u64 {
        let whole = joined(kind, small, parts);
        self.bulk.bytes += whole.len();
        self.bulk.frames.push_back(whole);
        self.bulk.finished.0 + self.bulk.frames.len() as u64
    }

    #[inline]
    pub fn written(&self) -> u64 {
        self.base + self.bytes.len() as u64
    }

    #[inline]
    pub fn sent(&self) -> u64 {
        self.sent
    }

    pub fn bulk_sent(&self) -> u64 {
        let (count, end) = self.bulk.finished;
        count - u64::from(self.sent < end)
    }

    #[inline]
    pub fn backlog(&self) -> usize {
        (self.written() - self.confirmed) as usize + self.bulk.bytes - self.bulk.fed
    }

    /// Whether [`Outflow::next`] has anything.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        let has_more = self.sent < self.written() || !self.bulk.frames.is_empty();
        !self.repairs.is_empty() || has_more && !self.is_held()
    }

    pub fn repaired_bytes(&self) -> u64 {
        self.repaired_bytes
    }

    #[inline]
    fn in_flight(&self) -> usize {
        (self.sent - self.confirmed) as usize
    }

    /// Whether new bytes must wait for word from the other side.
    #[inline]
    fn is_held(&self) -> bool {
        let is_little = self.written() - self.sent < CORK_BYTES && self.bulk.frames.is_empty();
        self.in_flight() >= self.window.bytes() || self.is_corked && is_little
    }

    /// Returns whether that is news.
    #[inline]
    pub fn confirm(&mut self, ack: u64) -> bool {
        if ack <= self.confirmed {
            return false;
        }
        self.window.grow(self.in_flight(), (ack - self.confirmed) as usize);
        self.confirmed = ack;
        let spent = (ack - self.base) as usize;
        if 2 * spent >= self.bytes.len() {
            self.bytes.drain(..spent);
            self.base = ack;
        }
        true
    }

    /// Sends `holes` again, unless that was done too lately for the receiver to have seen it.
    #[cold]
    pub fn repair(&mut self, now: Time, seen_until: Time, holes: impl Iterator<Item = Range<u64>>) {
        if seen_until >= self.repaired.1 {
            self.repaired.0 = 0;
            self.repairs.clear();
        }
        let mut budget = self.window.bytes() as u64;
        for hole in holes.take(HOLES_MAX - self.repairs.len()) {
            let start = hole.start.max(self.repaired.0).max(self.confirmed);
            let end = hole.end.min(self.sent).min(start.saturating_add(budget));
            if start < end {
                budget -= end - start;
                self.window.shrink(end, self.sent);
                self.repairs.push_back(start..end);
                self.repaired = (end, now);
            }
        }
    }

    /// The offset and the bytes of the next packet, and whether it should be confirmed at once.
    #[inline]
    pub fn next(&mut self, segment_bytes: usize) -> Option<(u64, &[u8], bool)> {
        let (start, end, wants_ack) = match self.next_repair(segment_bytes as u64) {
            Some(repair) => (repair.start, repair.end, true),
            None if self.is_held() => return None,
            None => {
                if !self.bulk.frames.is_empty() {
                    self.feed_bulk(segment_bytes as u64);
                }
                let start = self.sent;
                self.is_corked = false;
                self.sent = self.written().min(start + segment_bytes as u64);
                (start, self.sent, 2 * self.in_flight() >= self.window.bytes())
            }
        };
        let bytes = &self.bytes[(start - self.base) as usize..(end - self.base) as usize];
        (start < end).then_some((start, bytes, wants_ack))
    }

    #[inline]
    fn next_repair(&mut self, most: u64) -> Option<Range<u64>> {
        while let Some(hole) = self.repairs.front_mut() {
            let start = hole.start.max(self.confirmed);
            let piece = start..hole.end.min(start + most);
            hole.start = piece.end;
            self.repairs.pop_front_if(|hole| hole.is_empty());
            if !piece.is_empty() {
                self.repaired_bytes += piece.end - piece.start;
                return Some(piece);
            }
        }
        None
    }

    /// Fills the next packet. It starts no frame before the last has left, so that
    /// [`Outflow::bulk_sent`] need keep only one end.
    fn feed_bulk(&mut self, segment_bytes: u64) {
        while self.written() - self.sent < segment_bytes
            && self.bulk.finished.1 <= self.sent
            && let Some(whole) = self.bulk.frames.front()
        {
            self.bulk.fed = put_part(&mut self.bytes, part::BULK, whole, self.bulk.fed);
            if self.bulk.fed == whole.len() {
                self.bulk.bytes -= std::mem::take(&mut self.bulk.fed);
                self.bulk.finished = (self.bulk.finished.0 + 1, self.written());
                self.bulk.frames.pop_front();
            }
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.capacity() + self.bulk.bytes
    }

    pub fn trim(&mut self) {
        self.bytes.shrink_to(2 * self.bytes.len());
    }
}
