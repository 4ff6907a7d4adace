//! Puts frames, lines and plain datagrams into batches.

use super::{Batch, Destination, Outbox};
use crate::{
    DropReason,
    data::{
        message::{Leg, Run},
        reassembly::FRAGMENT_HEAD_BYTES,
    },
    limits::shard::{SEGMENTS_MAX, STATSD_DATAGRAM_BYTES, UDP_BYTES_MAX},
    wire::frame::{
        Caller, Frame, Frames, Pieces, kind, {self},
    },
};

/// Less room than this is padded rather than given to a fragment.
const FRAGMENT_BYTES_MIN: usize = 64;

#[inline(always)]
fn is_from_gateway(frame: Pieces<'_>) -> bool {
    matches!(frame.kind, kind::LINE | kind::DATAGRAM | kind::RETURNED)
}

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
        let in_context = batch.is_in_context(run.stamp(leg));
        if (!in_context || batch.bytes.len() + frame.encoded_len() > batch.limit)
            && !self.prepare(slot, run, leg, frame.encoded_len())?
        {
            return self.split(slot, frame);
        }
        let batch = &mut self.batches[slot];
        frame.encode(&mut batch.bytes);
        batch.messages += 1;
        batch.from_gateways += usize::from(is_from_gateway(frame));
        batch.urgent |= frame.kind != kind::LINE;
        Ok(())
    }

    /// As [`Outbox::push_frame`] for each of `frames`, none of them a line. Returns how many found
    /// no buffer.
    #[inline(always)]
    pub fn push_frames<'a>(
        &mut self,
        slot: usize,
        run: &Run,
        leg: Leg,
        mut frames: impl Iterator<Item = Pieces<'a>>,
    ) -> u64 {
        let mut failed = 0;
        loop {
            let batch = &mut self.batches[slot];
            let limit = if batch.is_in_context(run.stamp(leg)) { batch.limit } else { 0 };
            let misfit = loop {
                let Some(frame) = frames.next() else { return failed };
                if batch.bytes.len() + frame.encoded_len() > limit {
                    break frame;
                }
                frame.encode(&mut batch.bytes);
                batch.messages += 1;
                batch.urgent = true;
            };
            failed += u64::from(self.push_frame(slot, run, leg, misfit).is_err());
        }
    }

    /// Moves the leading `frames` that are `wanted` and fit the current datagram, in one copy.
    /// Returns how many.
    #[inline]
    pub fn push_fitting(
        &mut self,
        slot: usize,
        run: &Run,
        leg: Leg,
        frames: &mut Frames<'_>,
        wanted: impl Fn(Frame<'_>) -> bool,
    ) -> usize {
        let batch = &mut self.batches[slot];
        let room = if batch.is_in_context(run.stamp(leg)) { batch.room() } else { 0 };
        let fitting = Frames(&frames.0[..room.min(frames.0.len())]).map_while(Result::ok);
        let (count, bytes) = (fitting.take_while(|&frame| wanted(frame)))
            .fold((0, 0), |(count, bytes), frame| {
                (count + 1, bytes + frame::HEAD_BYTES + frame.body.len())
            });
        let (moved, rest) = frames.0.split_at(bytes);
        frames.0 = rest;
        batch.bytes.extend_from_slice(moved);
        batch.messages += count;
        batch.from_gateways +=
            if matches!(run.context.caller, Caller::Gateway(..)) { count } else { 0 };
        batch.urgent |= count > 0;
        count
    }

    /// Makes room for a frame and writes its context, or returns false if it must be split.
    #[inline(never)]
    fn prepare(
        &mut self,
        slot: usize,
        run: &Run,
        leg: Leg,
        frame_bytes: usize,
    ) -> Result<bool, DropReason> {
        let batch = &self.batches[slot];
        if batch.has_contexts && self.context_stamp != run.stamp(leg) {
            self.context_stamp = run.stamp(leg);
            self.context.clear();
            run.outgoing(leg).encode(&mut self.context);
        }
        let context_bytes = if batch.has_contexts { self.context.len() } else { 0 };
        let needed = context_bytes + frame_bytes;
        let size = batch.alone(needed);
        if size > batch.datagram_bytes && matches!(batch.to, Destination::Peer(..)) {
            return Ok(false);
        }
        if needed > batch.room() {
            self.make_room(slot, size)?;
        }
        let batch = &mut self.batches[slot];
        batch.bytes.extend_from_slice(&self.context[..context_bytes]);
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

    /// Spreads the last context and `frame` over as many datagrams as it takes.
    #[cold]
    fn split(&mut self, slot: usize, frame: Pieces<'_>) -> Result<(), DropReason> {
        self.scratch.clone_from(&self.context);
        frame.encode(&mut self.scratch);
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
            batch.urgent |= frame.kind != kind::LINE;
            offset += piece.len();
        }
        self.batches[slot].messages += 1;
        self.batches[slot].from_gateways += usize::from(is_from_gateway(frame));
        Ok(())
    }

    /// Appends a StatsD line.
    #[inline(always)]
    pub fn push_line(&mut self, slot: usize, line: &[u8]) -> Result<(), DropReason> {
        let mut batch = &mut self.batches[slot];
        if line.len() < batch.room() {
            batch.bytes.push(b'\n');
        } else {
            batch = self.start_lines(slot, line.len())?;
        }
        batch.bytes.extend_from_slice(line);
        batch.messages += 1;
        Ok(())
    }

    /// Starts a datagram of lines. Padding would be empty lines, so a send goes on only while its
    /// datagrams come out at the size of the first, and then for one more.
    #[inline(never)]
    fn start_lines(&mut self, slot: usize, line_bytes: usize) -> Result<&mut Batch, DropReason> {
        let batch = &mut self.batches[slot];
        let used = batch.bytes.len();
        let stride = if batch.stride == 0 { used } else { batch.stride };
        if (line_bytes..=STATSD_DATAGRAM_BYTES).contains(&stride)
            && used.is_multiple_of(stride)
            && used + stride <= UDP_BYTES_MAX.min(SEGMENTS_MAX * stride)
        {
            (batch.stride, batch.limit) = (stride, used + stride);
            return Ok(&mut self.batches[slot]);
        }
        let batch = self.renew(slot)?;
        batch.limit = STATSD_DATAGRAM_BYTES;
        Ok(batch)
    }

    /// Sends an empty datagram, unless there is no buffer for it.
    pub fn push_empty(&mut self, to: Destination) {
        let slot = self.slot(to);
        if let Ok(batch) = self.renew(slot) {
            batch.stride = 1;
            self.finish(slot);
        }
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
