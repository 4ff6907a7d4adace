//! Puts frames, lines and plain datagrams into batches.

use super::{Destination, Outbox};
use crate::{
    DropReason,
    limits::shard::{SEGMENTS_MAX, STATSD_DATAGRAM_BYTES, UDP_BYTES_MAX},
    shard::{
        message::{Leg, Run},
        reassembly::FRAGMENT_HEAD_BYTES,
    },
    wire::frame::{self, Pieces, kind},
};

/// Less room than this is padded rather than given to a fragment.
const FRAGMENT_BYTES_MIN: usize = 64;

impl Outbox {
    /// Appends a frame, after its context if that is needed.
    #[inline(always)]
    pub fn push_frame(
        &mut self,
        slot: usize,
        run: &Run,
        leg: Leg,
        frame: Pieces<'_>,
    ) -> Result<(), DropReason> {
        let batch = &self.batches[slot];
        let in_context = batch.stamp == run.stamp(leg) || !batch.has_contexts;
        if (!in_context || batch.bytes.len() + frame.encoded_len() > batch.limit)
            && !self.prepare(slot, run, leg, frame.encoded_len())?
        {
            frame.encode(&mut self.scratch);
            return self.split(slot, frame.kind != kind::LINE);
        }
        let batch = &mut self.batches[slot];
        frame.encode(&mut batch.bytes);
        batch.messages += 1;
        batch.urgent |= frame.kind != kind::LINE;
        Ok(())
    }

    /// Makes room for a frame and writes its context. If the frame must be split instead, this
    /// returns false and leaves the context in `scratch`.
    #[inline(never)]
    fn prepare(
        &mut self,
        slot: usize,
        run: &Run,
        leg: Leg,
        frame_bytes: usize,
    ) -> Result<bool, DropReason> {
        let batch = &self.batches[slot];
        self.scratch.clear();
        if batch.has_contexts {
            run.outgoing(leg).encode(&mut self.scratch);
        }
        let needed = self.scratch.len() + frame_bytes;
        let size = batch.alone(needed);
        if size > batch.datagram_bytes && matches!(batch.to, Destination::Peer(..)) {
            return Ok(false);
        }
        if needed > batch.room() {
            self.make_room(slot, size)?;
        }
        let batch = &mut self.batches[slot];
        batch.bytes.extend_from_slice(&self.scratch);
        batch.stamp = run.stamp(leg);
        Ok(true)
    }

    /// Starts a datagram that can grow to `size`. One for a client may exceed the usual size.
    fn make_room(&mut self, slot: usize, size: usize) -> Result<(), DropReason> {
        let shard = self.shard;
        let batch = &mut self.batches[slot];
        if !batch.is_open() || !batch.next_datagram(size, shard) {
            let batch = self.renew(slot)?;
            batch.start_datagram(size.max(batch.datagram_bytes), shard);
        }
        Ok(())
    }

    /// Spreads `scratch` over as many datagrams as it takes.
    fn split(&mut self, slot: usize, urgent: bool) -> Result<(), DropReason> {
        self.splits = self.splits.wrapping_add(1);
        let (number, total) = (self.splits.to_le_bytes(), self.scratch.len());
        let mut offset = 0;
        while offset < total {
            if self.batches[slot].room() < FRAGMENT_HEAD_BYTES + FRAGMENT_BYTES_MIN {
                self.make_room(slot, self.datagram_bytes)?;
            }
            let batch = &mut self.batches[slot];
            let piece =
                &self.scratch[offset..total.min(offset + batch.room() - FRAGMENT_HEAD_BYTES)];
            let (total, at) = ((total as u16).to_le_bytes(), (offset as u16).to_le_bytes());
            frame::put(&mut batch.bytes, kind::FRAGMENT, 0, &[&number, &total, &at, piece]);
            batch.stamp = 0;
            batch.urgent |= urgent;
            offset += piece.len();
        }
        self.batches[slot].messages += 1;
        Ok(())
    }

    /// Appends a StatsD line. Padding would be empty lines, so each datagram is a send of its own.
    #[inline(always)]
    pub fn push_line(&mut self, slot: usize, line: &[u8]) -> Result<(), DropReason> {
        let mut batch = &mut self.batches[slot];
        if line.len() < batch.room() {
            batch.bytes.push(b'\n');
        } else {
            batch = self.renew(slot)?;
            batch.limit = STATSD_DATAGRAM_BYTES;
        }
        batch.bytes.extend_from_slice(line);
        batch.messages += 1;
        Ok(())
    }

    /// Appends a datagram, which must not be empty. It shares a send with others of its size.
    pub fn push_datagram(&mut self, to: Destination, datagram: &[u8]) -> Result<(), DropReason> {
        let slot = self.slot(to);
        let mut batch = &mut self.batches[slot];
        if datagram.len() > batch.stride.min(batch.room()) {
            batch = self.renew(slot)?;
            batch.stride = datagram.len();
            if batch.stride <= batch.datagram_bytes {
                batch.limit = UDP_BYTES_MAX.min(SEGMENTS_MAX * batch.stride);
            }
        } else if datagram.len() < batch.stride {
            batch.limit = 0;
        }
        batch.bytes.extend_from_slice(datagram);
        batch.messages += 1;
        batch.urgent = true;
        Ok(())
    }
}
