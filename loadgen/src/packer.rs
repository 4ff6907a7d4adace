//! Packs requests into datagrams, and datagrams into sends, for each shard of the target.

use std::io;

use ringway_proto::{
    Id,
    data::shard_of,
    limits::{
        DATAGRAM_BYTES_DEFAULT,
        shard::{SEGMENTS_MAX, UDP_BYTES_MAX},
    },
};

use crate::{Plan, dialect::Dialect, keys::KEY_BYTES, socket::Socket};

/// The send that is being filled for one shard.
#[derive(Clone, Default)]
struct Lane {
    bytes: Vec<u8>,
    /// Where the open datagram starts, and how many requests it holds.
    start: usize,
    requests: usize,
}

pub(crate) struct Packer {
    lanes: Vec<Lane>,
    /// Requests in a full datagram.
    pub per_datagram: usize,
    /// The size of a full datagram.
    pub datagram_bytes: usize,
    /// Datagrams in a full send.
    per_send: usize,
    /// Datagrams made so far.
    pub datagrams: u64,
}

impl Packer {
    pub fn new(plan: &Plan, dialect: &impl Dialect) -> Packer {
        let (overhead, request_bytes) = (dialect.overhead(), dialect.request_bytes(plan.size));
        let fit = |bytes: usize| ((bytes - overhead) / request_bytes).max(1);
        let per_datagram =
            plan.batch.unwrap_or(fit(DATAGRAM_BYTES_DEFAULT)).min(fit(UDP_BYTES_MAX));
        let datagram_bytes = overhead + per_datagram * request_bytes;
        Packer {
            lanes: vec![Lane::default(); dialect.shards().into()],
            per_datagram,
            datagram_bytes,
            per_send: SEGMENTS_MAX.min(UDP_BYTES_MAX / datagram_bytes),
            datagrams: 0,
        }
    }

    /// The requests in one full send to every shard.
    pub fn capacity(&self) -> u64 {
        (self.per_datagram * self.per_send * self.lanes.len()) as u64
    }

    /// Adds a request, with its number stamped on the first 8 bytes of its payload.
    #[inline]
    pub fn push(
        &mut self,
        dialect: &mut impl Dialect,
        socket: &mut Socket,
        number: u64,
        key: &[u8; KEY_BYTES],
        payload: &[u8],
    ) -> io::Result<()> {
        let shard = match self.lanes.len() {
            1 => 0,
            shards => shard_of(Id::of_key(key), shards as u8),
        };
        let lane = &mut self.lanes[usize::from(shard)];
        if lane.requests == 0 {
            lane.start = lane.bytes.len();
            dialect.begin(&mut lane.bytes, shard);
            self.datagrams += 1;
        }
        dialect.push(&mut lane.bytes, number, key, payload);
        // Stamped in place: a payload that was just written to would be slow to copy.
        let payload_start = lane.bytes.len() - payload.len();
        if let Some(stamp) = lane.bytes[payload_start..].first_chunk_mut() {
            *stamp = number.to_le_bytes();
        }
        lane.requests += 1;
        if lane.requests == self.per_datagram {
            lane.close(dialect, shard);
            if lane.bytes.len() == self.per_send * self.datagram_bytes {
                lane.send(socket, self.datagram_bytes)?;
            }
        }
        Ok(())
    }

    /// Sends all that has been added.
    pub fn flush(&mut self, dialect: &mut impl Dialect, socket: &mut Socket) -> io::Result<()> {
        for (lane, shard) in self.lanes.iter_mut().zip(0..=u8::MAX) {
            if lane.requests > 0 {
                lane.close(dialect, shard);
            }
            lane.send(socket, self.datagram_bytes)?;
        }
        Ok(())
    }
}

impl Lane {
    #[inline]
    fn close(&mut self, dialect: &mut impl Dialect, shard: u8) {
        dialect.finish(&mut self.bytes, self.start, shard);
        self.requests = 0;
    }

    fn send(&mut self, socket: &mut Socket, segment: usize) -> io::Result<()> {
        socket.send(&self.bytes, segment)?;
        self.bytes.clear();
        Ok(())
    }
}
