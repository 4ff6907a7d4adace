//! How requests and answers look on the wire.

use ringway_proto::{DropReason, Epoch, wire::Keyring};

use crate::{Answer, Error, Plan, keys::KEY_BYTES, socket::Socket};

/// Requests are packed up to this size, which crosses any IPv6 path whole.
pub(crate) const DATAGRAM_BYTES: usize = 1200;

pub(crate) trait Dialect {
    /// The bytes of a datagram that belong to no request.
    fn overhead(&self) -> usize;
    /// The bytes of one request with this much payload.
    fn request_bytes(&self, size: usize) -> usize;
    /// Starts a datagram at the end of `out`.
    fn begin(&mut self, out: &mut Vec<u8>);
    /// Appends a request, whose payload comes last.
    fn push(&mut self, out: &mut Vec<u8>, number: u64, key: &[u8; KEY_BYTES], payload: &[u8]);
    /// Ends the datagram that began at `start`.
    fn finish(&mut self, out: &mut Vec<u8>, start: usize);
    /// Passes on each answer with its request's number. Returns whether all was readable.
    fn read(
        &mut self,
        datagram: &mut [u8],
        each: impl FnMut(u64, Result<Answer<'_>, DropReason>),
    ) -> bool;
}

/// Bare payloads, known by the number that each starts with.
pub(crate) struct Echo {
    pub size: usize,
}

impl Dialect for Echo {
    fn overhead(&self) -> usize {
        0
    }

    fn request_bytes(&self, size: usize) -> usize {
        size
    }

    fn begin(&mut self, _: &mut Vec<u8>) {}

    #[inline]
    fn push(&mut self, out: &mut Vec<u8>, _: u64, _: &[u8; KEY_BYTES], payload: &[u8]) {
        out.extend_from_slice(payload);
    }

    fn finish(&mut self, _: &mut Vec<u8>, _: usize) {}

    #[inline]
    fn read(
        &mut self,
        datagram: &mut [u8],
        mut each: impl FnMut(u64, Result<Answer<'_>, DropReason>),
    ) -> bool {
        for payload in datagram.chunks(self.size) {
            let Some(&number) = payload.first_chunk() else { return false };
            let answer = Answer { owner: "", epoch: Epoch(0), hops: 0, payload };
            each(u64::from_le_bytes(number), Ok(answer));
        }
        true
    }
}

pub(crate) type Client = Echo;

impl Client {
    pub fn plain() -> Client {
        todo!()
    }

    pub fn sealed(_: &Keyring, _: &Plan, _: &mut Socket) -> Result<Client, Error> {
        todo!()
    }
}
