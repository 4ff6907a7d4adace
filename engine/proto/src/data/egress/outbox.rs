//! Puts frames, lines and plain datagrams into batches.

use super::{
    Pushed,
    batch::{Batch, Destination, Recipient},
    batches::Batches,
    buffers::Buffers,
};
use crate::{
    DropReason, Endpoint, Peer,
    data::{
        ShardConfig, Transmit,
        return_address::{Leg, ReturnAddress},
    },
    limits::shard::{SEGMENTS_MAX, STATSD_DATAGRAM_BYTES, UDP_BYTES_MAX},
    support::reassembly,
    wire::frame::{self, Caller, Frame, Frames, Pieces, kind},
};

const FRAGMENT_HEAD_BYTES: usize = frame::HEAD_BYTES + reassembly::HEAD_BYTES;

/// Less room than this is padded rather than given to a fragment.
const FRAGMENT_BYTES_MIN: usize = 64;

#[inline(always)]
fn is_from_gateway(frame: Pieces) -> bool {
    matches!(frame.kind, kind::LINE | kind::DATAGRAM | kind::RETURNED)
}

pub(in crate::data) struct Outbox {
    pub buffers: Buffers,
    /// Whether batches for other nodes stay open through a flush.
    pub gathers: bool,
    batches: Batches,
    me: Endpoint,
    /// Whether the last flush kept lines back.
    lingering: bool,
    /// The context that was last written, and its stamp.
    context: Vec<u8>,
    context_stamp: u64,
    /// A context and a frame, while they are being split.
    scratch: Vec<u8>,
    splits: u32,
}

impl Outbox {
    pub fn new(config: &ShardConfig, node: &Peer) -> Outbox {
        Outbox {
            buffers: Buffers::new(config, node.shards),
            gathers: false,
            batches: Batches::new(config.datagram_bytes),
            me: Endpoint { session: node.session, shard: config.index },
            lingering: false,
            context: Vec::new(),
            context_stamp: 0,
            scratch: Vec::new(),
            splits: 0,
        }
    }

    /// Names the batch for `to`, until the next flush.
    #[inline]
    pub fn slot(&mut self, to: Destination) -> usize {
        self.batches.slot(to)
    }

    #[inline(always)]
    pub fn peer_slot(&mut self, peer: &Peer, shard: u8) -> usize {
        self.batches.peer_slot(peer, shard)
    }

    /// Appends a frame, after its context if that is needed.
    #[inline(always)]
    pub fn push_frame(
        &mut self,
        slot: usize,
        from: &ReturnAddress,
        leg: Leg,
        frame: Pieces,
    ) -> Pushed {
        let batch = &self.batches[slot];
        let in_context = batch.is_in_context(from.stamp(leg));
        if (!in_context || batch.bytes.len() + frame.encoded_len() > batch.limit)
            && !self.prepare(slot, from, leg, frame.encoded_len())?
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

    /// Moves the leading `frames` that are `wanted` and fit the current datagram, in one copy.
    /// Returns how many.
    #[inline]
    pub fn push_fitting(
        &mut self,
        slot: usize,
        from: &ReturnAddress,
        leg: Leg,
        frames: &mut Frames<'_>,
        wanted: impl Fn(Frame<'_>) -> bool,
    ) -> usize {
        let batch = &mut self.batches[slot];
        let room = if batch.is_in_context(from.stamp(leg)) { batch.room() } else { 0 };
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
            if matches!(from.context().caller, Caller::Gateway(..)) { count } else { 0 };
        batch.urgent |= count > 0;
        count
    }

    /// Makes room for a frame and writes its context, or returns false if it must be split.
    #[inline(never)]
    fn prepare(
        &mut self,
        slot: usize,
        from: &ReturnAddress,
        leg: Leg,
        frame_bytes: usize,
    ) -> Result<bool, DropReason> {
        let batch = &self.batches[slot];
        if batch.has_contexts && self.context_stamp != from.stamp(leg) {
            self.context_stamp = from.stamp(leg);
            self.context.clear();
            from.outgoing(leg, self.me.session).encode(&mut self.context);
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
        batch.stamp = from.stamp(leg);
        Ok(true)
    }

    /// Starts a datagram that can grow to `size`. One for a client may exceed the usual size.
    fn make_room(&mut self, slot: usize, size: usize) -> Pushed {
        let (batch, shard) = (&mut self.batches[slot], self.me.shard);
        if !batch.is_open() || !batch.next_datagram(size, shard) {
            self.buffers.renew(batch)?;
            batch.start_datagram(size.max(batch.datagram_bytes), shard);
        }
        Ok(())
    }

    /// Spreads the last context and `frame` over as many datagrams as it takes.
    #[cold]
    fn split(&mut self, slot: usize, frame: Pieces) -> Pushed {
        self.scratch.clone_from(&self.context);
        frame.encode(&mut self.scratch);
        self.splits = self.splits.wrapping_add(1);
        let (total, mut offset) = (self.scratch.len(), 0);
        while offset < total {
            if self.batches[slot].room() < FRAGMENT_HEAD_BYTES + FRAGMENT_BYTES_MIN {
                self.make_room(slot, self.batches[slot].datagram_bytes)?;
            }
            let batch = &mut self.batches[slot];
            let piece =
                &self.scratch[offset..total.min(offset + batch.room() - FRAGMENT_HEAD_BYTES)];
            let head = reassembly::head(self.splits, total, offset);
            frame::put(&mut batch.bytes, kind::FRAGMENT, 0, &[&head, piece]);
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
    pub fn push_line(&mut self, slot: usize, line: &[u8]) -> Pushed {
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
        } else {
            self.buffers.renew(batch)?;
            batch.limit = STATSD_DATAGRAM_BYTES;
        }
        Ok(batch)
    }

    /// Sends an empty datagram, unless there is no buffer for it.
    pub fn push_empty(&mut self, to: Destination) {
        let slot = self.slot(to);
        let batch = &mut self.batches[slot];
        if self.buffers.renew(batch).is_ok() {
            batch.stride = 1;
            self.buffers.finish(batch);
        }
    }

    /// Appends a datagram, which must not be empty. It shares a send with others of its size.
    pub fn push_datagram(&mut self, to: Destination, datagram: &[u8]) -> Pushed {
        let slot = self.slot(to);
        let batch = &mut self.batches[slot];
        if datagram.len() > batch.stride.min(batch.room()) {
            self.buffers.renew(batch)?;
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

    /// Finishes every batch that is due, and passes each new transmit to `seal`.
    /// Returns whether any StatsD lines stopped lingering.
    pub fn flush(
        &mut self,
        lines_due: bool,
        seal: impl FnMut(&mut Transmit, Option<Recipient>),
    ) -> bool {
        let is_busy = self.buffers.is_busy();
        let (lines_due, gathers, mut lines_left) =
            (lines_due || is_busy, self.gathers && !is_busy, false);
        self.lingering = false;
        for batch in self.batches.iter_mut() {
            let only_lines = batch.is_open() && !batch.urgent;
            match batch.to {
                Destination::Shard(to) if self.buffers.is_holding_back(to) => continue,
                Destination::Shard(_) => {}
                _ if only_lines && !lines_due => {
                    self.lingering = true;
                    continue;
                }
                Destination::Peer(..) if gathers && !only_lines => continue,
                _ => lines_left |= only_lines,
            }
            self.buffers.finish(batch);
        }
        self.batches.compact();
        self.buffers.seal(seal);
        lines_left
    }

    #[inline]
    pub fn wants_flush(&self) -> bool {
        self.buffers.is_crowded(self.batches.len())
    }

    pub fn is_lingering(&self) -> bool {
        self.lingering
    }

    pub fn is_empty(&self) -> bool {
        self.buffers.is_idle() && !self.batches.iter().any(Batch::is_open)
    }
}
