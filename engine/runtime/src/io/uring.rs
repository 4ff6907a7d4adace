//! The io_uring back end: one system call submits a turn's sends and waits for its reads.

use std::{
    cmp::Reverse,
    collections::VecDeque,
    io, mem,
    os::fd::{AsRawFd, BorrowedFd, RawFd},
};

use io_uring::{
    EnterFlags, IoUring, cqueue, opcode, squeue,
    types::{CancelBuilder, Fd},
};
use nix::errno::Errno;

use super::{
    Incoming,
    batch::{Sends, blank_header},
    header::{CONTROL_BYTES, NAME_BYTES},
    pool::Pool,
};

/// Submission entries to try, since locked memory may not allow the first.
const RING_SIZES: [u32; 2] = [256, 16];
/// The first two slots have a pool each, so that a flood on one port starves no other.
const POOLS: usize = 3;

/// A request's `user_data` is its kind, then a generation, then an index.
const READ: u64 = 0;
const SEND: u64 = 1;
const SIGNAL: u64 = 2;
const CANCEL: u64 = 3;

fn tag(kind: u64, generation: u32, index: usize) -> u64 {
    kind << 62 | u64::from(generation) << 30 | index as u64
}

fn untag(tag: u64) -> (u64, u32, usize) {
    (tag >> 62, (tag >> 30) as u32, (tag & ((1 << 30) - 1)) as usize)
}

fn pool_of(slot: usize) -> usize {
    slot.min(POOLS - 1)
}

#[derive(Clone, Copy, Default)]
struct Watch {
    /// The socket, while it should be read.
    fd: Option<RawFd>,
    /// Rises when the socket closes, which tells its late completions from its successor's.
    generation: u32,
    /// A read has been submitted, and its last completion not yet taken.
    armed: bool,
    /// The value of `reads_taken` at its latest read.
    last_read: u64,
}

pub(super) struct Uring {
    ring: IoUring,
    enter_flags: u32,
    pools: Vec<Pool>,
    /// Tells the kernel how to lay out each buffer.
    layout: Box<libc::msghdr>,
    watches: Vec<Watch>,
    /// Slots and signals whose multishot requests must be submitted.
    unarmed: Vec<usize>,
    unarmed_signals: Vec<RawFd>,
    /// Reads to cancel, by `user_data`.
    unwanted: Vec<u64>,
    /// Completed reads that are yet to be taken.
    reads: VecDeque<cqueue::Entry>,
    reads_taken: u64,
    /// The pool and buffer that the last `Incoming` borrowed.
    lent: Option<(usize, u16)>,
    /// Multishot requests that the kernel has not ended.
    in_flight: usize,
    /// Reads that came after their socket was closed.
    pub(super) orphans: usize,
    /// A read has met the refusal of an earlier send.
    pub(super) refused: bool,
}

impl Uring {
    /// Makes a ring that only this thread may use.
    pub(super) fn new() -> io::Result<Uring> {
        match Uring::with_entries(RING_SIZES[0]) {
            Err(error) if error.raw_os_error() == Some(libc::ENOMEM) => {
                Uring::with_entries(RING_SIZES[1])
            }
            result => result,
        }
    }

    pub(super) fn with_entries(entries: u32) -> io::Result<Uring> {
        let ring = (IoUring::builder().setup_single_issuer().setup_defer_taskrun())
            .setup_submit_all()
            .build(entries)?;
        let pools = (0..POOLS as u16)
            // SAFETY: `drop` ends every request before the pools go, or else leaks them.
            .map(|group| unsafe { Pool::register(&ring, group) })
            .collect::<io::Result<_>>()?;
        // Without this an idle shard shows as a core that waits for a disk.
        let no_iowait = ring.params().is_feature_no_iowait().then_some(EnterFlags::NO_IOWAIT);
        Ok(Uring {
            enter_flags: no_iowait.unwrap_or(EnterFlags::empty()).bits(),
            ring,
            pools,
            layout: Box::new(blank_header(NAME_BYTES, CONTROL_BYTES)),
            watches: Vec::new(),
            unarmed: Vec::with_capacity(16),
            unarmed_signals: Vec::new(),
            unwanted: Vec::with_capacity(16),
            reads: VecDeque::with_capacity(512),
            reads_taken: 0,
            lent: None,
            in_flight: 0,
            orphans: 0,
            refused: false,
        })
    }

    /// Ends a sleep whenever `signal` is written to. It must outlive the ring.
    pub(super) fn wake_on(&mut self, signal: BorrowedFd<'_>) {
        self.unarmed_signals.push(signal.as_raw_fd());
    }

    /// Reads `socket` until [`Uring::unwatch`], which must come before it closes.
    pub(super) fn watch(&mut self, slot: usize, socket: BorrowedFd<'_>) {
        self.watches.resize(self.watches.len().max(slot + 1), Watch::default());
        self.watches[slot].fd = Some(socket.as_raw_fd());
        self.unarmed.push(slot);
    }

    /// Stops reading. Reads that have completed are still handed out, unless the socket `closes`.
    pub(super) fn unwatch(&mut self, slot: usize, closes: bool) {
        let watch = &mut self.watches[slot];
        if watch.fd.take().is_some() && watch.armed {
            self.unwanted.push(tag(READ, watch.generation, slot));
        }
        if closes {
            *watch = Watch { generation: watch.generation.wrapping_add(1), ..Watch::default() };
        }
    }

    pub(super) fn completions(&self) -> usize {
        self.reads.len()
    }

    /// Submits `sends`, notes those that fail, and collects reads; with `sleep`, waits for one.
    pub(super) fn exchange(
        &mut self,
        sends: &Sends<'_, '_>,
        sleep: bool,
        failures: &mut Vec<(usize, Errno)>,
    ) -> io::Result<()> {
        self.return_lent();
        for index in 0..sends.len() {
            // With `MSG_DONTWAIT` a send succeeds or fails inside the call that submits it. So
            // the bytes are free afterwards, and only a failure needs a completion.
            let (fd, header) = sends.header(index);
            let send = opcode::SendMsg::new(Fd(fd), header).flags(libc::MSG_DONTWAIT as u32);
            let send = send.build().flags(squeue::Flags::SKIP_SUCCESS);
            // SAFETY: the header and its bytes are borrowed until the queue is submitted, below.
            // If that fails, the caller gives up the ring and `drop` submits nothing more.
            unsafe { self.push(&send.user_data(tag(SEND, 0, index))) }?;
        }
        self.arm()?;
        self.enter(sleep)?;
        self.collect(failures)
    }

    fn arm(&mut self) -> io::Result<()> {
        while let Some(read) = self.unwanted.pop() {
            let cancel = opcode::AsyncCancel::new(read).build().flags(squeue::Flags::SKIP_SUCCESS);
            // SAFETY: the entry points to no memory.
            unsafe { self.push(&cancel.user_data(tag(CANCEL, 0, 0))) }?;
        }
        while let Some(fd) = self.unarmed_signals.pop() {
            let poll = opcode::PollAdd::new(Fd(fd), libc::POLLIN as u32).multi(true).build();
            // SAFETY: the entry points to no memory.
            unsafe { self.push(&poll.user_data(tag(SIGNAL, 0, fd as usize))) }?;
            self.in_flight += 1;
        }
        // The first to be armed may empty its pool, so that is the one that has waited longest.
        self.unarmed.sort_unstable_by_key(|&slot| Reverse(self.watches[slot].last_read));
        while let Some(slot) = self.unarmed.pop() {
            if let Watch { fd: Some(fd), generation, armed: false, .. } = self.watches[slot] {
                let read = opcode::RecvMsgMulti::new(Fd(fd), &*self.layout, pool_of(slot) as u16);
                // SAFETY: `drop` ends the request before the layout and the pools go.
                unsafe { self.push(&read.build().user_data(tag(READ, generation, slot))) }?;
                self.watches[slot].armed = true;
                self.in_flight += 1;
            }
        }
        Ok(())
    }

    /// # Safety
    /// Whatever `entry` points to must stay valid until its request has ended.
    unsafe fn push(&mut self, entry: &squeue::Entry) -> io::Result<()> {
        // SAFETY: the caller's promise.
        while unsafe { self.ring.submission().push(entry) }.is_err() {
            self.enter(false)?;
        }
        Ok(())
    }

    /// Submits the whole queue. Completions appear only when asked for, so this always asks.
    fn enter(&mut self, sleep: bool) -> io::Result<()> {
        let flags = self.enter_flags | EnterFlags::GETEVENTS.bits();
        loop {
            let queued = self.ring.submission().len() as u32;
            // SAFETY: no argument is passed, and whoever pushed an entry vouched for it.
            let result = unsafe {
                self.ring.submitter().enter::<libc::sigset_t>(queued, sleep.into(), flags, None)
            };
            match result.map_err(|error| Errno::from_raw(error.raw_os_error().unwrap_or(0))) {
                Ok(_) | Err(Errno::EINTR | Errno::EAGAIN | Errno::EBUSY) => {}
                Err(errno) => return Err(errno.into()),
            }
            if self.ring.submission().is_empty() {
                return Ok(());
            }
        }
    }

    fn collect(&mut self, failures: &mut Vec<(usize, Errno)>) -> io::Result<()> {
        loop {
            for completion in self.ring.completion() {
                let (kind, _, index) = untag(completion.user_data());
                let ended = !cqueue::more(completion.flags());
                match kind {
                    READ => {
                        self.in_flight -= usize::from(ended);
                        self.refused |= completion.result() == -libc::ECONNREFUSED;
                        if cqueue::buffer_select(completion.flags()).is_some() {
                            self.pools[pool_of(index)].note_taken();
                        }
                        self.reads.push_back(completion);
                    }
                    SEND => failures.push((index, Errno::from_raw(-completion.result()))),
                    SIGNAL if ended => {
                        self.in_flight -= 1;
                        self.unarmed_signals.push(index as RawFd);
                    }
                    _ => {}
                }
            }
            // A failed send must be seen while its bytes are still there.
            if !self.ring.submission().cq_overflow() {
                return Ok(());
            }
            self.enter(false)?;
        }
    }

    #[inline]
    fn return_lent(&mut self) {
        if let Some((pool, buffer)) = self.lent.take() {
            self.pools[pool].give_back(buffer);
        }
    }

    /// Passes over completions that hold nothing to hand out.
    #[inline]
    pub(super) fn skip_to_data(&mut self) {
        self.return_lent();
        while let Some(completion) = self.reads.front() {
            let (_, generation, slot) = untag(completion.user_data());
            let has_buffer = cqueue::buffer_select(completion.flags()).is_some();
            let current = self.watches[slot].generation == generation;
            if has_buffer && current && completion.result() >= 0 {
                return;
            }
            self.orphans += usize::from(has_buffer && !current);
            self.pop();
            self.return_lent();
        }
    }

    /// The next completed read.
    #[inline]
    pub(super) fn take(&mut self) -> Option<Incoming<'_>> {
        self.skip_to_data();
        let (slot, buffer) = self.pop()?;
        self.reads_taken += 1;
        self.watches[slot].last_read = self.reads_taken;
        // SAFETY: this completion named the buffer, which stays lent until the next call.
        unsafe { self.pools[pool_of(slot)].open(slot, buffer, &self.layout) }
    }

    /// Removes the first completion. Returns its slot and its buffer, if it has one, which is lent.
    #[inline]
    fn pop(&mut self) -> Option<(usize, u16)> {
        let completion = self.reads.pop_front()?;
        let (_, generation, slot) = untag(completion.user_data());
        // An empty datagram, a full queue, an empty pool or a socket error ends the request,
        // with or without data. By now the buffers that it took are back in the pool.
        if self.watches[slot].generation == generation && !cqueue::more(completion.flags()) {
            self.watches[slot].armed = false;
            self.unarmed.push(slot);
        }
        let buffer = cqueue::buffer_select(completion.flags())?;
        self.lent = Some((pool_of(slot), buffer));
        Some((slot, buffer))
    }

    fn cancel_all(&mut self) -> io::Result<()> {
        if !self.ring.submission().is_empty() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        while self.in_flight > 0 {
            let cancel = opcode::AsyncCancel2::new(CancelBuilder::any()).build();
            // SAFETY: the entry points to no memory.
            unsafe { self.push(&cancel.user_data(tag(CANCEL, 0, 0))) }?;
            self.enter(true)?;
            self.collect(&mut Vec::new())?;
        }
        Ok(())
    }
}

/// A pending request would keep its socket open, and its port taken, after the ring has closed.
impl Drop for Uring {
    fn drop(&mut self) {
        if self.cancel_all().is_err() {
            mem::forget(mem::take(&mut self.pools));
        }
    }
}
