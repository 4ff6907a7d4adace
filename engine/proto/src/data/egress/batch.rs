//! Lays frames out as datagrams of equal size, which the kernel can send in one call.

use std::net::SocketAddr;

use crate::{
    Endpoint,
    data::Port,
    limits::shard::{SEGMENTS_MAX, UDP_BYTES_MAX},
    seal,
    wire::{
        client,
        frame::{Context, HEAD_BYTES, Remote},
    },
};

/// A parcel holds any datagram, whole, in one frame.
pub(super) const BUFFER_BYTES: usize = Context::BYTES_MAX + HEAD_BYTES + u16::MAX as usize;

/// A body of whole blocks is sealed a step sooner.
const CIPHER_BLOCK_BYTES: usize = 16;

/// Room for later frames of a batch to be a little larger than the one that set its size.
const STRIDE_SLACK_BYTES: usize = 32;

/// Where a batch goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::data) enum Destination {
    /// Frames for a shard of another node, at its data address.
    Peer(Endpoint, SocketAddr),
    /// Frames for an application, with its endpoint if it seals.
    Client(Remote, Option<Endpoint>),
    /// Frames for a client on the data port.
    Visitor(Remote, Endpoint),
    /// Frames for another shard of this node.
    Shard(u8),
    /// Bytes that leave as they are.
    Plain(Port, Remote),
    /// The same for the server, with how often they have left a ring before.
    Server(Port, SocketAddr, u8),
}

/// Whom a send is sealed for.
#[derive(Clone, Copy)]
pub(in crate::data) enum Recipient {
    Peer(Endpoint),
    Client(Endpoint),
}

impl Destination {
    pub(super) fn sealed_for(&self) -> Option<Recipient> {
        match *self {
            Destination::Peer(endpoint, _) => Some(Recipient::Peer(endpoint)),
            Destination::Visitor(_, endpoint) => Some(Recipient::Client(endpoint)),
            Destination::Client(_, endpoint) => endpoint.map(Recipient::Client),
            Destination::Shard(_) | Destination::Plain(..) | Destination::Server(..) => None,
        }
    }
}

/// What is being written for one destination.
pub(super) struct Batch {
    /// Without capacity until something is written.
    pub bytes: Vec<u8>,
    /// How long `bytes` may grow before the current datagram is full.
    pub limit: usize,
    /// The context in force in the current datagram, or zero.
    pub stamp: u64,
    pub has_contexts: bool,
    /// Whether it holds anything but StatsD lines, and so must not linger.
    pub urgent: bool,
    pub messages: usize,
    pub from_gateways: usize,
    /// The size of each datagram, or zero while the first is open.
    pub stride: usize,
    /// The largest datagram to pack.
    pub datagram_bytes: usize,
    /// Room for the seal before and after each body.
    margins: (usize, usize),
    pub to: Destination,
}

impl Batch {
    pub fn new(to: Destination, datagram_bytes: usize) -> Batch {
        let sealed = to.sealed_for().is_some();
        Batch {
            bytes: Vec::new(),
            limit: 0,
            stamp: 0,
            has_contexts: matches!(to, Destination::Peer(..) | Destination::Shard(_)),
            urgent: false,
            messages: 0,
            from_gateways: 0,
            stride: 0,
            datagram_bytes: match to {
                Destination::Shard(_) => BUFFER_BYTES,
                // Plain clients are on loopback, where one large datagram is cheapest.
                Destination::Client(_, None) => UDP_BYTES_MAX,
                _ => datagram_bytes,
            },
            margins: if sealed { (seal::HEADER_BYTES, seal::TAG_BYTES) } else { (0, 0) },
            to,
        }
    }

    #[inline(always)]
    pub fn is_in_context(&self, stamp: u64) -> bool {
        self.stamp == stamp || !self.has_contexts
    }

    pub fn is_open(&self) -> bool {
        self.bytes.capacity() > 0
    }

    #[inline]
    pub fn room(&self) -> usize {
        self.limit.saturating_sub(self.bytes.len())
    }

    /// The size of a datagram that holds only `frame_bytes`.
    pub fn alone(&self, frame_bytes: usize) -> usize {
        let header = if self.has_contexts { 0 } else { client::HEADER_BYTES };
        self.margins.0 + header + frame_bytes + self.margins.1
    }

    /// Starts a datagram of up to `size` bytes at the end of the buffer.
    pub fn start_datagram(&mut self, size: usize, shard: u8) {
        self.limit = self.bytes.len() + size - self.margins.1;
        self.stamp = 0;
        self.bytes.resize(self.bytes.len() + self.margins.0, 0);
        if !self.has_contexts {
            self.bytes.extend_from_slice(&[client::FROM_NODE, shard]);
        }
    }

    /// Pads the current datagram and starts one that can grow to `size`, if the same send can
    /// carry that.
    pub fn next_datagram(&mut self, size: usize, shard: u8) -> bool {
        let used = self.bytes.len() + self.margins.1;
        let stride = if self.stride > 0 { self.stride } else { self.choose_stride(used, size) };
        let segments = used.div_ceil(stride);
        let fits = size <= stride
            && (self.stride > 0 || used <= stride)
            && segments < SEGMENTS_MAX
            && (segments + 1) * stride <= UDP_BYTES_MAX;
        if fits {
            self.stride = stride;
            self.bytes.resize(segments * stride, 0);
            self.start_datagram(stride, shard);
        }
        fits
    }

    /// The first datagram, of `used` bytes, sets the size, since padding costs as much to seal and
    /// copy as messages do.
    fn choose_stride(&self, used: usize, next: usize) -> usize {
        let margins = self.margins.0 + self.margins.1;
        let body = used.max(next + STRIDE_SLACK_BYTES) - margins;
        self.datagram_bytes.min(margins + body.next_multiple_of(CIPHER_BLOCK_BYTES))
    }

    /// Ends the batch, and returns its bytes and the size of its datagrams.
    pub fn take(&mut self) -> (Vec<u8>, usize) {
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.resize(bytes.len() + self.margins.1, 0);
        let segment_bytes = if self.stride == 0 { bytes.len() } else { self.stride };
        (self.limit, self.stamp, self.stride, self.messages, self.urgent) = (0, 0, 0, 0, false);
        (bytes, segment_bytes)
    }
}
