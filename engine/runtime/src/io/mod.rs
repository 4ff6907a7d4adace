//! Sockets, clocks and cores. These modules move bytes and decide nothing about them.
//!
//! All of the crate's `unsafe` code is in [`sys`], [`batch`], [`heap`], [`pool`], [`uring`] and
//! three modules of [`xdp`].

pub(crate) mod advertise;
#[allow(unsafe_code)]
mod batch;
pub(crate) mod bell;
pub(crate) mod caller_socket;
pub(crate) mod clock;
pub(crate) mod cores;
mod endpoint;
#[cfg(test)]
#[allow(unsafe_code)]
pub(crate) mod faults;
mod header;
#[allow(unsafe_code)]
pub(crate) mod heap;
mod mio;
pub(crate) mod poller;
#[allow(unsafe_code)]
mod pool;
mod reactor;
mod sleeper;
pub(crate) mod socket;
#[allow(unsafe_code)]
mod sys;
#[cfg(test)]
mod tests;
#[allow(unsafe_code)]
mod uring;
pub(crate) mod xdp;

use std::{
    net::{IpAddr, SocketAddr},
    // `sleeper` finds its atomics here, so that a test can give it loom's.
    sync::atomic,
};

pub(crate) use reactor::{Reactor, Tally};

use crate::limits::{GSO_BYTES_MAX, GSO_SEGMENTS_MAX};

/// What one read returned: a datagram, or several from one sender that the kernel joined.
pub(crate) struct Incoming<'a> {
    /// The socket's place in the [`Reactor`].
    pub slot: usize,
    pub from: SocketAddr,
    /// The address that was asked, on a socket that has several.
    pub local: Option<IpAddr>,
    /// What was left of the sender's hop limit, on a socket that asks for it.
    pub hop_limit: Option<u8>,
    /// The length of each datagram but the last. Never zero.
    pub segment: usize,
    pub bytes: &'a mut [u8],
    /// The kernel cut the payload or its description short, so it cannot be used.
    pub truncated: bool,
}

impl Incoming<'_> {
    #[inline]
    pub(crate) fn count(&self) -> usize {
        segments(self.bytes.len(), self.segment)
    }
}

/// Datagrams for one address, end to end.
#[derive(Clone, Copy)]
pub(crate) struct Outgoing<'a> {
    /// The socket's place in the [`Reactor`].
    pub slot: usize,
    pub to: SocketAddr,
    /// The address to send from, if routing must not choose.
    pub source: Option<IpAddr>,
    /// The length of each datagram but the last.
    pub segment: usize,
    pub bytes: &'a [u8],
    /// The hop limit, if not the socket's.
    pub hop_limit: Option<u8>,
    /// How many drops to count if they cannot be sent.
    pub messages: usize,
}

impl<'a> Outgoing<'a> {
    /// One datagram that holds one message.
    pub(crate) fn single(slot: usize, to: SocketAddr, bytes: &'a [u8]) -> Outgoing<'a> {
        Outgoing {
            slot,
            to,
            source: None,
            segment: bytes.len(),
            bytes,
            hop_limit: None,
            messages: 1,
        }
    }

    #[inline]
    fn count(&self) -> usize {
        segments(self.bytes.len(), self.segment)
    }

    /// The same datagrams in as many sends as they need, with or without segmentation offload.
    /// The messages are shared out by size.
    fn split(self, gso: bool) -> impl Iterator<Item = Outgoing<'a>> {
        let count = if gso { (GSO_BYTES_MAX / self.segment).clamp(1, GSO_SEGMENTS_MAX) } else { 1 };
        let step = self.segment * count;
        let before = move |offset: usize| self.messages * offset / self.bytes.len();
        self.bytes.chunks(step).enumerate().map(move |(index, bytes)| Outgoing {
            bytes,
            messages: before(index * step + bytes.len()) - before(index * step),
            ..self
        })
    }
}

/// Receive offload never joins datagrams of different lanes, since each has its own hop limit.
/// Joined datagrams all go to one socket, so those for different shards must stay apart. Lane 0
/// has the system's limit, which is almost always 64.
pub(crate) fn hop_limit_of_lane(lane: u8) -> Option<u8> {
    (lane > 0).then_some(128 + lane % 128)
}

#[inline]
fn segments(bytes: usize, segment: usize) -> usize {
    if bytes <= segment { 1 } else { bytes.div_ceil(segment) }
}
