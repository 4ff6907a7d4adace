//! A ring of provided buffers, from which the kernel takes one for each read.
//!
//! Registered buffers would count against `RLIMIT_MEMLOCK`; these do not.

use std::{io, slice};

use io_uring::{
    IoUring,
    types::{BufRingEntry, RecvMsgOut},
};

use super::{
    Incoming,
    header::{self, CONTROL_BYTES, NAME_BYTES},
    sys::Pages,
};
use crate::limits::{RECEIVE_BATCH, UDP_BYTES_MAX};

/// The kernel writes an `io_uring_recvmsg_out`, the address and the control messages first.
const PAYLOAD_OFFSET: usize = 16 + NAME_BYTES + CONTROL_BYTES;
/// An odd number of cache lines, so that the buffers do not all start in the same cache set.
const STRIDE: usize = (PAYLOAD_OFFSET + UDP_BYTES_MAX).next_multiple_of(128) + 64;
const BUFFERS: u16 = RECEIVE_BATCH as u16;
const ENTRY_BYTES: usize = size_of::<BufRingEntry>();

pub(super) struct Pool {
    entries: Pages,
    buffers: Pages,
    /// The ring position that the kernel takes next, as far as completions have shown.
    head: u16,
    /// Where the next buffer that comes back goes: from `head` on, ahead of the unused ones.
    warm: u16,
    tail: u16,
}

impl Pool {
    /// Registers a full pool as buffer group `group`.
    ///
    /// # Safety
    /// The pool must outlive every request on `ring` that selects from the group.
    pub(super) unsafe fn register(ring: &IoUring, group: u16) -> io::Result<Pool> {
        let entries = Pages::new(RECEIVE_BATCH * ENTRY_BYTES)?;
        let buffers = Pages::new(RECEIVE_BATCH * STRIDE)?;
        let mut pool = Pool { entries, buffers, head: 0, warm: 0, tail: 0 };
        (0..BUFFERS).for_each(|buffer| pool.give_back(buffer));
        let address = pool.entries.at(0, 0) as u64;
        // SAFETY: the memory is page-aligned, holds `BUFFERS` entries, and by the caller's promise
        // lives as long as the kernel uses it.
        unsafe { ring.submitter().register_buf_ring_with_flags(address, BUFFERS, group, 0) }?;
        Ok(pool)
    }

    /// Notes that a completion has named a buffer of this pool. Every such completion must be
    /// noted before the next [`Pool::give_back`].
    #[inline]
    pub(super) fn note_taken(&mut self) {
        self.head = self.head.wrapping_add(1);
        self.warm = self.head;
    }

    /// Lets the kernel fill `buffer` again, before any that has lain unused. Going round all of
    /// them would make every read copy into memory that has left the processor's cache.
    #[inline]
    pub(super) fn give_back(&mut self, buffer: u16) {
        let cold = self.entry(self.warm).bid();
        self.offer(self.tail, cold);
        self.offer(self.warm, buffer);
        (self.warm, self.tail) = (self.warm.wrapping_add(1), self.tail.wrapping_add(1));
        // SAFETY: the pointer is the start of the ring, which is mapped and aligned.
        unsafe { BufRingEntry::publish_tail(self.entries.at(0, ENTRY_BYTES).cast(), self.tail) };
    }

    #[inline]
    fn offer(&mut self, position: u16, buffer: u16) {
        let address = self.buffers.at(usize::from(buffer) * STRIDE, STRIDE) as u64;
        let entry = self.entry(position);
        entry.set_addr(address);
        entry.set_len(STRIDE as u32);
        entry.set_bid(buffer);
    }

    #[inline]
    fn entry(&mut self, position: u16) -> &mut BufRingEntry {
        let entry = self.entries.at(usize::from(position % BUFFERS) * ENTRY_BYTES, ENTRY_BYTES);
        // SAFETY: the entry is in bounds and aligned. With deferred task work the kernel reads the
        // ring only inside this thread's own system calls, so never during this borrow.
        unsafe { &mut *entry.cast() }
    }

    /// What a read described by `layout` left in `buffer`.
    ///
    /// # Safety
    /// A completion must have named `buffer`, and it must not have been given back since.
    #[inline]
    pub(super) unsafe fn open(
        &mut self,
        slot: usize,
        buffer: u16,
        layout: &libc::msghdr,
    ) -> Option<Incoming<'_>> {
        let start = self.buffers.at(usize::from(buffer) * STRIDE, STRIDE);
        // SAFETY: the range is inside the mapping, the kernel has finished with it, and the result
        // borrows the pool exclusively.
        let (head, rest) =
            unsafe { slice::from_raw_parts_mut(start, STRIDE) }.split_at_mut(PAYLOAD_OFFSET);
        let out = RecvMsgOut::parse(head, layout).ok()?;
        let len = rest.len().min(out.incoming_payload_len() as usize);
        let flags = out.flags() as i32;
        Some(header::read(slot, out.name_data(), out.control_data(), flags, &mut rest[..len]))
    }
}
