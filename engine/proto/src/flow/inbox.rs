//! The bytes of a stream that have arrived and are unread, and the holes in them.

use std::ops::Range;

use crate::{
    DropReason,
    limits::flow::{FRAME_BYTES_MAX, HOLES_MAX, SEGMENT_BYTES_MAX, WINDOW_BYTES_MAX},
    wire::frame::{Frame, HEAD_BYTES, kind},
};

/// The `small` of a part.
pub(super) mod part {
    /// It belongs to a frame that others overtake. One frame of each sort is open at a time.
    pub const BULK: u8 = 1;
    pub const LAST: u8 = 2;
}

/// No sender is further ahead of what has been confirmed.
const AHEAD_MAX: u64 = (WINDOW_BYTES_MAX + SEGMENT_BYTES_MAX) as u64;

/// What a packet has brought.
pub(super) struct Arrived {
    pub is_new: bool,
    /// The sender should hear what is missing.
    pub shows_holes: bool,
}

/// The receiving half of a [`Stream`](super::Stream). Read all frames after each packet.
#[derive(Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    /// The offset of the first of those.
    base: u64,
    read: usize,
    /// All before this has arrived.
    whole_until: u64,
    /// The stretches that have arrived beyond that, in order.
    islands: Vec<Range<u64>>,
    /// How much is known to have been sent.
    known: u64,
    /// The frames that are coming in parts.
    partial: [Vec<u8>; 2],
    /// The last that did.
    joined: Vec<u8>,
}

impl Inbox {
    #[inline]
    pub(super) fn ack(&self) -> u64 {
        self.whole_until
    }

    #[inline]
    pub(super) fn has_holes(&self) -> bool {
        self.known > self.whole_until
    }

    pub(super) fn holes(&self) -> impl Iterator<Item = Range<u64>> {
        let starts = [self.whole_until].into_iter().chain(self.islands.iter().map(|it| it.end));
        let ends = self.islands.iter().map(|it| it.start).chain([self.known]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|hole| !hole.is_empty())
    }

    #[inline]
    pub(super) fn add(&mut self, offset: u64, data: &[u8]) -> Result<Arrived, DropReason> {
        let end = offset.saturating_add(data.len() as u64);
        if end > self.whole_until + AHEAD_MAX {
            return Err(DropReason::Malformed);
        }
        self.bytes.drain(..self.read);
        self.base += std::mem::take(&mut self.read) as u64;
        let (is_ahead, before) = (end > self.known, self.whole_until);
        self.known = self.known.max(end);
        if offset == self.whole_until && self.islands.is_empty() {
            self.bytes.extend_from_slice(data);
            self.whole_until = end;
        } else if end > self.whole_until && !data.is_empty() {
            self.add_apart(offset, data);
        }
        let shows_holes = self.has_holes() && (is_ahead || !data.is_empty());
        Ok(Arrived { is_new: self.whole_until > before, shows_holes })
    }

    #[cold]
    fn add_apart(&mut self, offset: u64, data: &[u8]) {
        let mut new = offset.max(self.whole_until)..offset + data.len() as u64;
        let first = self.islands.partition_point(|island| island.end < new.start);
        let last = self.islands.partition_point(|island| island.start <= new.end);
        if first == last && new.start > self.whole_until && self.islands.len() + 1 >= HOLES_MAX {
            return;
        }
        let place = (new.start - self.base) as usize..(new.end - self.base) as usize;
        self.bytes.resize(self.bytes.len().max(place.end), 0);
        self.bytes[place].copy_from_slice(&data[(new.start - offset) as usize..]);
        for touched in self.islands.drain(first..last) {
            new = new.start.min(touched.start)..new.end.max(touched.end);
        }
        match new.start == self.whole_until {
            true => self.whole_until = new.end,
            false => self.islands.insert(first, new),
        }
    }

    /// The unread bytes that have arrived in order. They start with a frame, and may end within one.
    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.read..(self.whole_until - self.base) as usize]
    }

    /// Passes over whole frames of [`Inbox::unread`], none of them a part.
    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.read += bytes;
    }

    /// The next frame, put together if it came in parts. After an error the stream is of no use.
    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, DropReason> {
        loop {
            let unread = &self.bytes[self.read..(self.whole_until - self.base) as usize];
            let Some((frame, _)) = Frame::split(unread) else { return Ok(None) };
            self.read += HEAD_BYTES + frame.body.len();
            if frame.kind != kind::PART {
                return Ok(Some(frame));
            }
            let partial = &mut self.partial[usize::from(frame.small & part::BULK)];
            if partial.len() + frame.body.len() > FRAME_BYTES_MAX + 2 {
                return Err(DropReason::TooLarge);
            }
            partial.extend_from_slice(frame.body);
            if frame.small & part::LAST != 0 {
                self.joined.clear();
                std::mem::swap(&mut self.joined, partial);
                let [kind, small, ref body @ ..] = self.joined[..] else {
                    return Err(DropReason::Malformed);
                };
                return Ok(Some(Frame { kind, small, body }));
            }
        }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let buffers = self.partial.iter().chain([&self.bytes, &self.joined]);
        buffers.map(Vec::capacity).sum()
    }

    pub(super) fn trim(&mut self) {
        self.bytes.drain(..self.read);
        self.base += std::mem::take(&mut self.read) as u64;
        self.joined = Vec::new();
        for buffer in self.partial.iter_mut().chain([&mut self.bytes]) {
            buffer.shrink_to(2 * buffer.len());
        }
    }
}
