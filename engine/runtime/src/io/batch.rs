//! Arrays of message headers, for moving many datagrams in one system call.

use std::{
    io,
    marker::PhantomData,
    mem,
    os::fd::{AsRawFd, BorrowedFd, RawFd},
    ptr, slice,
};

use nix::errno::Errno;

use super::{
    Incoming, Outgoing,
    endpoint::Endpoint,
    header::{self, CONTROL_BYTES, NAME_BYTES},
    sys::Pages,
};
use crate::limits::{RECEIVE_BATCH, SEND_BATCH, UDP_BYTES_MAX};

/// What one header points to.
#[derive(Clone, Copy)]
struct MessageParts {
    payload: libc::iovec,
    name: [u8; NAME_BYTES],
    control: [u8; CONTROL_BYTES],
}

impl MessageParts {
    const EMPTY: MessageParts = MessageParts {
        payload: libc::iovec { iov_base: ptr::null_mut(), iov_len: 0 },
        name: [0; NAME_BYTES],
        control: [0; CONTROL_BYTES],
    };

    fn header(&mut self, name_bytes: usize, control_bytes: usize) -> libc::mmsghdr {
        let mut header = blank_header(name_bytes, control_bytes);
        header.msg_name = self.name.as_mut_ptr().cast();
        header.msg_control = self.control.as_mut_ptr().cast();
        header.msg_iov = &raw mut self.payload;
        header.msg_iovlen = 1;
        libc::mmsghdr { msg_hdr: header, msg_len: 0 }
    }
}

/// A header that points to nothing.
pub(super) fn blank_header(name_bytes: usize, control_bytes: usize) -> libc::msghdr {
    // SAFETY: the type holds only integers and raw pointers, for which zero is a value.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    header.msg_namelen = name_bytes as _;
    header.msg_controllen = control_bytes as _;
    header
}

/// The memory behind a [`Sends`], kept from one batch to the next.
pub(super) struct SendSpace {
    headers: Vec<libc::mmsghdr>,
    parts: Box<[MessageParts]>,
    /// Each send's socket and description. The bytes are in its `MessageParts`.
    labels: Vec<(RawFd, Outgoing<'static>)>,
}

impl SendSpace {
    pub(super) fn new() -> SendSpace {
        SendSpace {
            headers: Vec::with_capacity(SEND_BATCH),
            parts: vec![MessageParts::EMPTY; SEND_BATCH].into(),
            labels: Vec::with_capacity(SEND_BATCH),
        }
    }

    pub(super) fn begin<'bytes>(&mut self) -> Sends<'_, 'bytes> {
        let mut sends = Sends { space: self, bytes: PhantomData };
        sends.clear();
        sends
    }
}

/// A batch of sends, which borrows their bytes.
pub(super) struct Sends<'space, 'bytes> {
    space: &'space mut SendSpace,
    bytes: PhantomData<Outgoing<'bytes>>,
}

impl<'bytes> Sends<'_, 'bytes> {
    pub(super) fn len(&self) -> usize {
        self.space.headers.len()
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() == SEND_BATCH
    }

    pub(super) fn clear(&mut self) {
        self.space.headers.clear();
        self.space.labels.clear();
    }

    pub(super) fn push(&mut self, endpoint: &Endpoint, outgoing: Outgoing<'bytes>) {
        let SendSpace { headers, parts, labels } = &mut *self.space;
        let parts = &mut parts[headers.len()];
        parts.payload.iov_base = outgoing.bytes.as_ptr().cast_mut().cast();
        parts.payload.iov_len = outgoing.bytes.len();
        let name_bytes = header::write_name(outgoing.to, &mut parts.name);
        let control_bytes = header::write_control(&outgoing, &mut parts.control);
        let mut header = parts.header(name_bytes, control_bytes);
        // Without an address the kernel uses the route that it has kept.
        if endpoint.peer == Some(outgoing.to) {
            (header.msg_hdr.msg_name, header.msg_hdr.msg_namelen) = (ptr::null_mut(), 0);
        }
        headers.push(header);
        labels.push((endpoint.socket.as_raw_fd(), Outgoing { bytes: &[], ..outgoing }));
    }

    /// What was pushed at `index`.
    pub(super) fn get(&self, index: usize) -> Outgoing<'bytes> {
        let (label, payload) = (self.space.labels[index].1, self.space.parts[index].payload);
        // SAFETY: `labels` has this index, so `push` took the pair from a `&'bytes [u8]`.
        let bytes = unsafe { slice::from_raw_parts(payload.iov_base.cast(), payload.iov_len) };
        Outgoing { bytes, ..label }
    }

    /// The socket and header of a send. All that it points to lives as long as the borrow.
    pub(super) fn header(&self, index: usize) -> (RawFd, &libc::msghdr) {
        (self.space.labels[index].0, &self.space.headers[index].msg_hdr)
    }

    /// Sends up to `limit` from `first` on, as far as they share a socket, and says how many went.
    pub(super) fn send_from(&mut self, first: usize, limit: usize) -> Result<usize, Errno> {
        let SendSpace { headers, labels, .. } = &mut *self.space;
        let fd = labels[first].0;
        let count = labels[first..].iter().take(limit).take_while(|label| label.0 == fd).count();
        let headers = headers[first..first + count].as_mut_ptr();
        // SAFETY: `count` headers start there, and each points into `parts` and borrowed bytes.
        let sent = unsafe { libc::sendmmsg(fd, headers, count as _, libc::MSG_DONTWAIT as _) };
        Errno::result(sent).map(|sent| sent as usize)
    }
}

/// An odd number of cache lines, so that the buffers do not all start in the same cache set.
const STRIDE: usize = UDP_BYTES_MAX.next_multiple_of(128) + 64;

/// The buffers of one `recvmmsg`, and the reads in them that are yet to be taken.
pub(super) struct Reads {
    headers: Box<[libc::mmsghdr]>,
    parts: Box<[MessageParts]>,
    buffers: Pages,
    slot: usize,
    taken: usize,
    filled: usize,
    /// A read has met the refusal of an earlier send.
    pub refused: bool,
    /// The last call met an error of the socket in place of any datagram.
    pub has_failed: bool,
}

impl Reads {
    pub(super) fn new() -> io::Result<Reads> {
        let buffers = Pages::new(RECEIVE_BATCH * STRIDE)?;
        let mut parts: Box<[MessageParts]> = vec![MessageParts::EMPTY; RECEIVE_BATCH].into();
        let headers = (parts.iter_mut().enumerate())
            .map(|(index, parts)| {
                parts.payload.iov_base = buffers.at(index * STRIDE, STRIDE).cast();
                parts.payload.iov_len = STRIDE;
                parts.header(NAME_BYTES, CONTROL_BYTES)
            })
            .collect();
        Ok(Reads {
            headers,
            parts,
            buffers,
            slot: 0,
            taken: 0,
            filled: 0,
            refused: false,
            has_failed: false,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.taken == self.filled
    }

    /// Forgets the reads from `slot`, whose socket has closed.
    pub(super) fn discard(&mut self, slot: usize) -> usize {
        if slot == self.slot { self.filled - mem::replace(&mut self.taken, self.filled) } else { 0 }
    }

    /// Reads without blocking, and says whether the socket may hold more.
    pub(super) fn fill(&mut self, slot: usize, socket: BorrowedFd<'_>) -> bool {
        for (header, parts) in self.headers.iter_mut().zip(&mut self.parts).take(self.filled) {
            *header = parts.header(NAME_BYTES, CONTROL_BYTES);
        }
        let (fd, headers) = (socket.as_raw_fd(), self.headers.as_mut_ptr());
        // SAFETY: each of the headers points to its own parts and buffer, and `&mut self` shows
        // that no `Incoming` refers to those.
        let result = Errno::result(unsafe {
            libc::recvmmsg(
                fd,
                headers,
                RECEIVE_BATCH as _,
                libc::MSG_DONTWAIT as _,
                ptr::null_mut(),
            )
        });
        (self.slot, self.taken, self.filled) = (slot, 0, result.unwrap_or(0) as usize);
        self.refused |= result == Err(Errno::ECONNREFUSED);
        self.has_failed = result.is_err_and(|errno| errno != Errno::EAGAIN);
        // A socket error is reported once, ahead of whatever is queued.
        self.filled == RECEIVE_BATCH || matches!(result, Err(Errno::ECONNREFUSED | Errno::EINTR))
    }

    pub(super) fn take(&mut self) -> Option<Incoming<'_>> {
        let index = self.taken;
        let libc::mmsghdr { msg_hdr: header, msg_len } = self.headers[..self.filled].get(index)?;
        self.taken += 1;
        let len = (*msg_len as usize).min(STRIDE);
        // SAFETY: the range is inside the mapping, and the result borrows `self` exclusively.
        let bytes = unsafe { slice::from_raw_parts_mut(self.buffers.at(index * STRIDE, len), len) };
        let MessageParts { name, control, .. } = &self.parts[index];
        let control = &control[..header.msg_controllen as _];
        Some(header::read(self.slot, name, control, header.msg_flags, bytes))
    }
}
