//! The frames that carry flows, and those by which a client finds the shard for one.
//! `docs/internals/flows.md` gives the bytes.

use std::{net::SocketAddr, ops::Range as Stretch};

use super::frame::{self, Fields, Frame, kind};
use crate::{ClusterId, DropReason, Endpoint, Range, Route, Session};

/// What the sender of a [`Packet`] says besides its numbers.
pub mod flag {
    /// Answer at once.
    pub const ASK: u8 = 1;
    /// The rest of the packet names holes, and is no part of the stream.
    pub const HOLES: u8 = 2;
    /// From a node: it has a part of the ring, so it will not have left within a second.
    pub const MEMBER: u8 = 4;
}

/// A piece of a stream, and what has arrived of the stream the other way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// Where `rest` lies in the stream. Without data, how much has been sent.
    pub offset: u64,
    /// All of the other stream before this has arrived.
    pub ack: u64,
    /// The sender's clock in microseconds, which wraps.
    pub clock: u32,
    /// The last clock that the sender heard, plus the time since.
    pub echo: u32,
    /// Any of [`flag`].
    pub flags: u8,
    /// Data, or holes.
    pub rest: &'a [u8],
}

impl<'a> Packet<'a> {
    /// The bytes before `rest`.
    pub const HEAD_BYTES: usize = 25;

    /// Those bytes.
    #[inline]
    pub fn head(&self) -> [u8; Packet::HEAD_BYTES] {
        let mut head = [self.flags; Packet::HEAD_BYTES];
        head[..8].copy_from_slice(&self.offset.to_le_bytes());
        head[8..16].copy_from_slice(&self.ack.to_le_bytes());
        head[16..20].copy_from_slice(&self.clock.to_le_bytes());
        head[20..24].copy_from_slice(&self.echo.to_le_bytes());
        head
    }

    /// Reads a head and the rest.
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Result<Packet<'a>, DropReason> {
        let mut fields = Fields(bytes);
        Ok(Packet {
            offset: fields.u64()?,
            ack: fields.u64()?,
            clock: fields.u32()?,
            echo: fields.u32()?,
            flags: fields.u8()?,
            rest: fields.0,
        })
    }

    /// Whether `flag` is set.
    #[inline]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// The stream's bytes in it.
    #[inline]
    pub fn data(&self) -> &'a [u8] {
        if self.has(flag::HOLES) { &[] } else { self.rest }
    }

    /// The stretches of the other stream that are missing.
    pub fn holes(&self) -> impl Iterator<Item = Stretch<u64>> {
        let holes: &[[u8; 8]] = if self.has(flag::HOLES) { self.rest.as_chunks().0 } else { &[] };
        holes.iter().map(|&hole| {
            let both = u64::from_le_bytes(hole);
            self.ack.saturating_add(both & 0xffff_ffff)..self.ack.saturating_add(both >> 32)
        })
    }

    /// One hole as it travels: both ends, counted from `ack`.
    pub fn hole(ack: u64, hole: Stretch<u64>) -> [u8; 8] {
        ((hole.start - ack) | (hole.end - ack) << 32).to_le_bytes()
    }
}

/// What passes between a client and one shard, whichever way it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal<'a> {
    /// Asks for a flow.
    Open {
        /// Comes back in [`Signal::Opened`].
        nonce: u64,
        /// The flow's first, without data.
        packet: Packet<'a>,
    },
    /// Grants one.
    Opened {
        /// From [`Signal::Open`].
        nonce: u64,
        /// Names the flow. No other flow of this shard ever has it.
        ticket: u64,
        /// The node's `--datagram-bytes`.
        datagram_bytes: u16,
        /// The node's name.
        name: &'a str,
    },
    /// From the client: a ticket, and a packet of that flow.
    Up(u64, Packet<'a>),
    /// The same from the shard.
    Down(u64, Packet<'a>),
    /// The shard has no flow with this ticket.
    Reset(u64),
    /// Tries a way to the shard.
    Ping(u8),
    /// Returns the byte of a ping by the way that it came.
    Pong(u8),
}

impl<'a> Signal<'a> {
    /// The bytes of a frame before a packet's `rest`.
    pub const OVERHEAD_BYTES: usize = frame::HEAD_BYTES + 16 + Packet::HEAD_BYTES;

    /// Whether frames of this kind are signals for a shard.
    #[inline]
    pub fn is_for_shard(kind: u8) -> bool {
        matches!(kind, kind::OPEN | kind::UP | kind::PING)
    }

    /// Whether they are signals from one.
    #[inline]
    pub fn is_from_shard(kind: u8) -> bool {
        matches!(kind, kind::OPENED | kind::DOWN | kind::RESET | kind::PONG)
    }

    /// Appends the frame. `shard` is the one that it is for, or from.
    #[inline]
    pub fn encode(&self, shard: Endpoint, out: &mut Vec<u8>) {
        let session = shard.session.0.to_le_bytes();
        let mut put = |kind, [first, second, third]: [&[u8]; 3]| {
            frame::put(out, kind, shard.shard, &[&session, first, second, third]);
        };
        match *self {
            Signal::Open { nonce, packet } => {
                put(kind::OPEN, [&nonce.to_le_bytes(), &packet.head(), &[]]);
            }
            Signal::Opened { nonce, ticket, datagram_bytes, name } => {
                let words = [nonce, ticket].map(u64::to_le_bytes);
                let size = datagram_bytes.to_le_bytes();
                put(kind::OPENED, [words.as_flattened(), &size, name.as_bytes()]);
            }
            Signal::Up(ticket, it) => put(kind::UP, [&ticket.to_le_bytes(), &it.head(), it.rest]),
            Signal::Down(ticket, it) => {
                put(kind::DOWN, [&ticket.to_le_bytes(), &it.head(), it.rest]);
            }
            Signal::Reset(ticket) => put(kind::RESET, [&ticket.to_le_bytes(), &[], &[]]),
            Signal::Ping(way) => put(kind::PING, [&[way], &[], &[]]),
            Signal::Pong(way) => put(kind::PONG, [&[way], &[], &[]]),
        }
    }

    /// Reads a frame, and the shard that it is for or from.
    #[inline]
    pub fn decode(frame: Frame<'a>) -> Result<(Endpoint, Signal<'a>), DropReason> {
        let mut fields = Fields(frame.body);
        let shard = Endpoint { session: Session(fields.u64()?), shard: frame.small };
        let signal = match frame.kind {
            kind::UP => Signal::Up(fields.u64()?, Packet::decode(fields.0)?),
            kind::DOWN => Signal::Down(fields.u64()?, Packet::decode(fields.0)?),
            kind::OPEN => Signal::Open { nonce: fields.u64()?, packet: Packet::decode(fields.0)? },
            kind::OPENED => Signal::Opened {
                nonce: fields.u64()?,
                ticket: fields.u64()?,
                datagram_bytes: fields.u16()?,
                name: fields.text(fields.0.len())?,
            },
            kind::RESET => Signal::Reset(fields.u64()?),
            kind::PING => Signal::Ping(fields.u8()?),
            kind::PONG => Signal::Pong(fields.u8()?),
            _ => return Err(DropReason::Malformed),
        };
        Ok((shard, signal))
    }
}

/// A node, as a client needs to know it to reach its shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    /// Its process.
    pub session: Session,
    /// Never zero.
    pub shards: u8,
    /// Its data port.
    pub address: SocketAddr,
}

/// Who is believed to own some keys, as a node tells a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Page<'a> {
    /// The node's cluster, once it has one.
    pub cluster: Option<ClusterId>,
    /// No node has a handler.
    pub is_unattended: bool,
    entries: &'a [u8],
}

impl<'a> Page<'a> {
    /// Appends the frame. The first of the `routes` has the key that was asked for.
    pub fn encode(
        (cluster, is_unattended): (Option<ClusterId>, bool),
        routes: impl Iterator<Item = Route>,
        out: &mut Vec<u8>,
    ) {
        let start = frame::begin(out);
        out.extend_from_slice(&cluster.map_or(0, |cluster| cluster.0).to_le_bytes());
        for Route { range, peer } in routes {
            out.extend_from_slice(frame::range_bytes(range).as_flattened());
            out.extend_from_slice(&peer.session.0.to_le_bytes());
            out.push(peer.shards);
            frame::put_address(out, peer.data_address());
        }
        frame::end(out, start, kind::ROUTES, is_unattended.into());
    }

    /// Reads a frame of kind [`kind::ROUTES`].
    pub fn decode(frame: Frame<'a>) -> Result<Page<'a>, DropReason> {
        let mut fields = Fields(frame.body);
        let cluster = Some(fields.u64()?).filter(|&id| id != 0).map(ClusterId);
        Ok(Page { cluster, is_unattended: frame.small == 1, entries: fields.0 })
    }

    /// The routes, as far as they can be read.
    pub fn routes(&self) -> impl Iterator<Item = (Range, Owner)> {
        let mut fields = Fields(self.entries);
        std::iter::from_fn(move || {
            let range = fields.range().ok()?;
            let session = Session(fields.u64().ok()?);
            let shards = fields.u8().ok().filter(|&shards| shards > 0)?;
            Some((range, Owner { session, shards, address: frame::address(&mut fields).ok()? }))
        })
    }
}

/// Where pushes for one client go. It is also the key whose owner that client listens at.
pub type Handle = [u8; 16];

/// The handle of the client that knows `secret`. Whoever has only the handle cannot listen on it.
pub fn handle_of(secret: &[u8; 16]) -> Handle {
    *blake3::derive_key("ringway 1 push handle", secret).first_chunk().expect("it has 32 bytes")
}
