//! A ring in memory that is shared with the kernel, which is at its other end.

use std::{
    io,
    marker::PhantomData,
    os::fd::{AsRawFd, BorrowedFd},
    sync::atomic::{AtomicU32, Ordering},
};

use libc::xdp_ring_offset;
use memmap2::{MmapOptions, MmapRaw};

/// What a ring holds.
///
/// # Safety
/// Any bytes must be a value of the type, and it must need no more alignment than a `u64`.
pub(crate) unsafe trait Entry: Copy {}

// SAFETY: an integer.
unsafe impl Entry for u64 {}
// SAFETY: integers, with no padding.
unsafe impl Entry for libc::xdp_desc {}

pub(crate) struct Ring<T> {
    memory: MmapRaw,
    layout: xdp_ring_offset,
    size: u32,
    entries: PhantomData<T>,
}

impl<T: Entry> Ring<T> {
    /// Maps the `size` entries that `socket` has at `offset`.
    pub(crate) fn map(
        socket: BorrowedFd<'_>,
        offset: u64,
        layout: xdp_ring_offset,
        size: u32,
    ) -> io::Result<Ring<T>> {
        let counters = [layout.producer, layout.consumer, layout.flags];
        assert!(counters.iter().all(|&at| at.is_multiple_of(4) && at < layout.desc));
        assert!(layout.desc.is_multiple_of(8) && size.is_power_of_two());
        let len = layout.desc as usize + size as usize * size_of::<T>();
        let memory =
            MmapOptions::new().offset(offset).len(len).populate().map_raw(socket.as_raw_fd())?;
        Ok(Ring { memory, layout, size, entries: PhantomData })
    }

    #[inline]
    fn counter(&self, at: u64) -> &AtomicU32 {
        // SAFETY: `map` has checked that it is aligned and inside the mapping, and both ends use it
        // only atomically.
        unsafe { AtomicU32::from_ptr(self.memory.as_mut_ptr().add(at as usize).cast()) }
    }

    #[inline]
    fn entry(&self, position: u32) -> *mut T {
        let entries = self.memory.as_mut_ptr().wrapping_add(self.layout.desc as usize);
        entries.cast::<T>().wrapping_add((position & (self.size - 1)) as usize)
    }
}

/// The end that adds entries.
pub(crate) struct Producer<T> {
    ring: Ring<T>,
    next: u32,
    /// How far the other end was at the last look.
    consumed: u32,
}

impl<T: Entry> Producer<T> {
    pub(crate) fn new(ring: Ring<T>) -> Producer<T> {
        Producer { ring, next: 0, consumed: 0 }
    }

    #[inline]
    pub(crate) fn has_room(&mut self, entries: u32) -> bool {
        self.next.wrapping_sub(self.consumed) + entries <= self.ring.size
            || self.waiting() + entries <= self.ring.size
    }

    /// Adds an entry, which [`Producer::publish`] shows. The ring must have room.
    #[inline]
    pub(crate) fn push(&mut self, entry: T) {
        assert!(self.has_room(1), "the ring is full");
        // SAFETY: the entry is aligned and inside the mapping, and the other end has done with it.
        unsafe { self.ring.entry(self.next).write(entry) };
        self.next = self.next.wrapping_add(1);
    }

    #[inline]
    pub(crate) fn publish(&mut self) {
        self.ring.counter(self.ring.layout.producer).store(self.next, Ordering::Release);
    }

    /// How many entries the other end has yet to take.
    #[inline]
    pub(crate) fn waiting(&mut self) -> u32 {
        if self.next != self.consumed {
            self.consumed = self.ring.counter(self.ring.layout.consumer).load(Ordering::Acquire);
        }
        self.next.wrapping_sub(self.consumed)
    }

    /// Whether the kernel looks at the ring only after a system call.
    #[inline]
    pub(crate) fn needs_wakeup(&self) -> bool {
        let flags = self.ring.counter(self.ring.layout.flags).load(Ordering::Relaxed);
        flags & libc::XDP_RING_NEED_WAKEUP != 0
    }
}

/// The end that takes entries.
pub(crate) struct Consumer<T> {
    ring: Ring<T>,
    next: u32,
    /// How far [`Consumer::pop`] may go.
    end: u32,
}

impl<T: Entry> Consumer<T> {
    pub(crate) fn new(ring: Ring<T>) -> Consumer<T> {
        Consumer { ring, next: 0, end: 0 }
    }

    #[inline]
    pub(crate) fn waiting(&self) -> u32 {
        self.ring.counter(self.ring.layout.producer).load(Ordering::Acquire).wrapping_sub(self.next)
    }

    /// Lets [`Consumer::pop`] take up to `limit` of the entries that wait now.
    #[inline]
    pub(crate) fn look(&mut self, limit: u32) {
        self.end = self.next.wrapping_add(self.waiting().min(limit));
    }

    /// The entry that follows `ahead` more pops.
    #[inline]
    pub(crate) fn peek(&self, ahead: u32) -> Option<T> {
        // SAFETY: the entry is aligned and inside the mapping. The other end has published it, and
        // leaves it alone until it is released.
        let read = || unsafe { self.ring.entry(self.next.wrapping_add(ahead)).read() };
        (ahead < self.end.wrapping_sub(self.next)).then(read)
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        self.peek(0).inspect(|_| self.next = self.next.wrapping_add(1))
    }

    /// Gives the places of the popped entries back.
    #[inline]
    pub(crate) fn release(&mut self) {
        self.ring.counter(self.ring.layout.consumer).store(self.next, Ordering::Release);
    }
}
