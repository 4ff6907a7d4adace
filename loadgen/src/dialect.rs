//! How requests and answers look on the wire.

use ringway_proto::{
    Epoch,
    wire::client::{Failure, Reply},
};

use crate::keys::KEY_BYTES;

pub(crate) trait Dialect {
    /// How many shards the target has. Each is sent its own keys.
    fn shards(&self) -> u8;
    /// The bytes of a datagram that belong to no request.
    fn overhead(&self) -> usize;
    /// The bytes of one request with this much payload.
    fn request_bytes(&self, size: usize) -> usize;
    /// Starts a datagram at the end of `out`.
    fn begin(&mut self, out: &mut Vec<u8>, shard: u8);
    /// Appends a request, whose payload comes last.
    fn push(&mut self, out: &mut Vec<u8>, number: u64, key: &[u8; KEY_BYTES], payload: &[u8]);
    /// Ends the datagram that began at `start`.
    fn finish(&mut self, out: &mut Vec<u8>, start: usize, shard: u8);
    /// Passes on each answer with its request's number. Returns whether all was readable.
    fn read(
        &mut self,
        datagram: &mut [u8],
        each: impl FnMut(u64, Result<Reply<'_>, Failure>),
    ) -> bool;
    /// A datagram that the target has asked for.
    fn take_greeting(&mut self) -> Option<Vec<u8>> {
        None
    }
}

/// Bare payloads, known by the number that each starts with.
pub(crate) struct Echo {
    pub size: usize,
}

impl Dialect for Echo {
    fn shards(&self) -> u8 {
        1
    }

    fn overhead(&self) -> usize {
        0
    }

    fn request_bytes(&self, size: usize) -> usize {
        size
    }

    fn begin(&mut self, _: &mut Vec<u8>, _: u8) {}

    #[inline]
    fn push(&mut self, out: &mut Vec<u8>, _: u64, _: &[u8; KEY_BYTES], payload: &[u8]) {
        out.extend_from_slice(payload);
    }

    fn finish(&mut self, _: &mut Vec<u8>, _: usize, _: u8) {}

    #[inline]
    fn read(
        &mut self,
        datagram: &mut [u8],
        mut each: impl FnMut(u64, Result<Reply<'_>, Failure>),
    ) -> bool {
        for payload in datagram.chunks(self.size) {
            let Some(&number) = payload.first_chunk() else { return false };
            let id = u64::from_le_bytes(number);
            each(id, Ok(Reply { id, epoch: Epoch(0), hops: 0, owner: None, payload }));
        }
        true
    }
}
