//! One AF_XDP socket: the frames and the four rings of one queue of a device.

use std::{
    io, mem,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    ptr, slice,
};

use libc::{SOL_XDP, xdp_desc};
use nix::{
    errno::Errno,
    sys::socket::{MsgFlags, recv, send, setsockopt, sockopt},
};
use socket2::{Domain, Socket, Type};

use super::ring::{Consumer, Producer, Ring};
use crate::{
    io::sys::{self, Pages},
    limits::{
        SOCKET_BUFFER_BYTES,
        xdp::{CHUNK_BYTES, QUEUE_BYTES, RECEIVE_CHUNKS, RECEIVE_RING, SEND_CHUNKS},
    },
};

/// The frames that one system call copies out, unless the next option raises that (Linux 6.17).
const COPIES_A_CALL: u32 = 32;
const XDP_MAX_TX_SKB_BUDGET: i32 = 9;
/// The processor finds the rest of a longer frame by itself.
const TOUCHED_BYTES: usize = 256;
const FILL_RING: u32 = RECEIVE_CHUNKS.next_power_of_two();

/// The first [`SEND_CHUNKS`] chunks are for sending. Each is in `free` or with the kernel. The
/// others are with the kernel, or lent from [`Queue::advance`] until [`Queue::release`].
pub(super) struct Queue {
    socket: Socket,
    chunks: Pages,
    fill: Producer<u64>,
    received: Consumer<xdp_desc>,
    sends: Producer<xdp_desc>,
    completed: Consumer<u64>,
    free: Vec<u64>,
    /// The latest frame to be lent, as its offset and length.
    lent: Option<(usize, usize)>,
    is_zero_copy: bool,
    drops_seen: u64,
}

impl Queue {
    pub(super) fn new() -> io::Result<Queue> {
        let socket = Socket::new(Domain::from(libc::AF_XDP), Type::from(libc::SOCK_RAW), None)?;
        // Copied frames count against this until the device has sent them.
        setsockopt(&socket, sockopt::SndBufForce, &SOCKET_BUFFER_BYTES)?;
        let chunks = Pages::huge(QUEUE_BYTES)?;
        let area = libc::xdp_umem_reg {
            addr: chunks.at(0, QUEUE_BYTES) as u64,
            len: QUEUE_BYTES as u64,
            chunk_size: CHUNK_BYTES as u32,
            headroom: 0,
            flags: 0,
            tx_metadata_len: 0,
        };
        // SAFETY: the kernel reads `area`. It pins those pages, so it never writes to memory that
        // has been put to another use, and it writes only to chunks from the fill ring.
        Errno::result(unsafe {
            let (value, length) = ((&raw const area).cast(), size_of_val(&area) as _);
            libc::setsockopt(socket.as_raw_fd(), SOL_XDP, libc::XDP_UMEM_REG, value, length)
        })?;
        for (ring, size) in [
            (libc::XDP_UMEM_FILL_RING, FILL_RING),
            (libc::XDP_RX_RING, RECEIVE_RING),
            (libc::XDP_TX_RING, SEND_CHUNKS),
            (libc::XDP_UMEM_COMPLETION_RING, SEND_CHUNKS),
        ] {
            sys::set_option(&socket, SOL_XDP, ring, size as i32)?;
        }
        _ = sys::set_option(&socket, SOL_XDP, XDP_MAX_TX_SKB_BUDGET, SEND_CHUNKS as i32);
        // SAFETY: it holds only integers.
        let at: libc::xdp_mmap_offsets = unsafe { option(&socket, libc::XDP_MMAP_OFFSETS) }?;
        let fd = socket.as_fd();
        let fill = Ring::map(fd, libc::XDP_UMEM_PGOFF_FILL_RING, at.fr, FILL_RING)?;
        let received = Ring::map(fd, libc::XDP_PGOFF_RX_RING as u64, at.rx, RECEIVE_RING)?;
        let sends = Ring::map(fd, libc::XDP_PGOFF_TX_RING as u64, at.tx, SEND_CHUNKS)?;
        let completed = Ring::map(fd, libc::XDP_UMEM_PGOFF_COMPLETION_RING, at.cr, SEND_CHUNKS)?;

        let mut offsets = (0..QUEUE_BYTES as u64).step_by(CHUNK_BYTES);
        let free = offsets.by_ref().take(SEND_CHUNKS as usize).collect();
        let mut fill = Producer::new(fill);
        offsets.for_each(|offset| fill.push(offset));
        fill.publish();
        Ok(Queue {
            socket,
            chunks,
            fill,
            received: Consumer::new(received),
            sends: Producer::new(sends),
            completed: Consumer::new(completed),
            free,
            lent: None,
            is_zero_copy: false,
            drops_seen: 0,
        })
    }

    /// With no mode named, the kernel takes zero-copy if the driver can, and copies otherwise.
    pub(super) fn bind(&mut self, device: u32, queue: u32) -> io::Result<()> {
        let address = libc::sockaddr_xdp {
            sxdp_family: libc::AF_XDP as u16,
            sxdp_flags: libc::XDP_USE_NEED_WAKEUP,
            sxdp_ifindex: device,
            sxdp_queue_id: queue,
            sxdp_shared_umem_fd: 0,
        };
        let (pointer, length) = (ptr::from_ref(&address).cast(), size_of_val(&address) as _);
        // SAFETY: the kernel reads `length` bytes, which is the size of `address`.
        Errno::result(unsafe { libc::bind(self.socket.as_raw_fd(), pointer, length) })?;
        // SAFETY: it holds only an integer.
        let options: libc::xdp_options = unsafe { option(&self.socket, libc::XDP_OPTIONS) }?;
        self.is_zero_copy = options.flags & libc::XDP_OPTIONS_ZEROCOPY != 0;
        Ok(())
    }

    pub(super) fn is_zero_copy(&self) -> bool {
        self.is_zero_copy
    }

    /// The frames that have found no room since the last call.
    pub(super) fn new_drops(&mut self) -> u64 {
        // SAFETY: it holds only integers.
        let counts = unsafe { option::<libc::xdp_statistics>(&self.socket, libc::XDP_STATISTICS) };
        let total = counts.map_or(self.drops_seen, |it| it.rx_dropped + it.rx_ring_full);
        total - mem::replace(&mut self.drops_seen, total)
    }

    #[inline]
    pub(super) fn has_frames(&self) -> bool {
        self.received.waiting() > 0
    }

    /// Lets [`Queue::advance`] go through up to `limit` of the frames that wait now.
    #[inline]
    pub(super) fn look(&mut self, limit: u32) {
        self.received.look(limit);
        // Another core wrote them. Touched all at once, their cache misses overlap.
        for frame in (0..limit).map_while(|ahead| self.received.peek(ahead)) {
            for offset in (0..(frame.len as usize).min(TOUCHED_BYTES)).step_by(64) {
                // SAFETY: the byte is inside the mapping, in a frame that the kernel has done with.
                unsafe { self.chunks.at(frame.addr as usize + offset, 1).read_volatile() };
            }
        }
    }

    /// Makes the next frame the one that [`Queue::frame`] gives, if there is one.
    #[inline]
    pub(super) fn advance(&mut self) -> bool {
        let Some(frame) = self.received.pop() else { return false };
        self.fill.push(frame.addr & !(CHUNK_BYTES as u64 - 1));
        self.lent = Some((frame.addr as usize, frame.len as usize));
        true
    }

    #[inline]
    pub(super) fn frame(&mut self) -> &mut [u8] {
        let (offset, len) = self.lent.unwrap_or_default();
        // SAFETY: the range is inside the mapping. The kernel has done with it, and gets it back
        // only in `release`, which cannot run during this borrow.
        unsafe { slice::from_raw_parts_mut(self.chunks.at(offset, len), len) }
    }

    /// Gives the kernel back the chunks that have been read.
    #[inline]
    pub(super) fn release(&mut self) {
        if self.lent.take().is_some() {
            self.received.release();
            self.fill.publish();
            if self.fill.needs_wakeup() {
                _ = recv(self.socket.as_raw_fd(), &mut [], MsgFlags::MSG_DONTWAIT);
            }
        }
    }

    /// Whether [`Queue::push`] can be called `frames` times.
    #[inline]
    pub(super) fn has_room(&mut self, frames: usize) -> bool {
        if self.free.len() < frames {
            self.reclaim();
        }
        // A chunk may come back before its place in the ring does.
        self.free.len() >= frames && self.sends.has_room(frames as u32)
    }

    #[inline]
    fn reclaim(&mut self) {
        self.completed.look(SEND_CHUNKS);
        while let Some(offset) = self.completed.pop() {
            self.free.push(offset);
        }
        self.completed.release();
    }

    /// Queues the frame that `write` puts in a chunk, and whose length it returns.
    #[inline]
    pub(super) fn push(&mut self, write: impl FnOnce(&mut [u8]) -> usize) {
        let addr = self.free.pop().expect("the caller has asked for room");
        let start = self.chunks.at(addr as usize, CHUNK_BYTES);
        // SAFETY: the chunk is inside the mapping, and the kernel does not have a free one.
        let len = write(unsafe { slice::from_raw_parts_mut(start, CHUNK_BYTES) }) as u32;
        self.sends.push(xdp_desc { addr, len, options: 0 });
    }

    /// Has the kernel send what is queued, and calls `lose` for each frame that the device
    /// refuses. Returns whether frames are left that need another call soon.
    #[inline]
    pub(super) fn flush(&mut self, mut lose: impl FnMut()) -> bool {
        let waiting = self.sends.waiting();
        if waiting == 0 {
            return false;
        }
        self.sends.publish();
        // Older kernels show no progress until the ring is empty, so the calls are counted.
        let mut calls = if self.is_zero_copy { 1 } else { waiting.div_ceil(COPIES_A_CALL) };
        while calls > 0 && self.sends.needs_wakeup() {
            match send(self.socket.as_raw_fd(), &[], MsgFlags::MSG_DONTWAIT) {
                // The call has ended at a frame that was dropped.
                Err(Errno::EBUSY) if !self.is_zero_copy => lose(),
                Err(Errno::EAGAIN) => calls -= 1,
                // The device is down or gone, so hurrying will not help.
                Err(Errno::ENETDOWN | Errno::ENXIO) => return false,
                _ => break,
            }
        }
        // Now, so that the next frames go into chunks that are still in the processor's cache.
        self.reclaim();
        self.sends.waiting() > 0
    }
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// # Safety
/// Any bytes must be a value of `T`.
unsafe fn option<T>(socket: &Socket, name: i32) -> io::Result<T> {
    // SAFETY: the caller's promise.
    let mut value: T = unsafe { mem::zeroed() };
    let (pointer, mut length) = ((&raw mut value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `value`.
    let result =
        unsafe { libc::getsockopt(socket.as_raw_fd(), SOL_XDP, name, pointer, &mut length) };
    Errno::result(result)?;
    Ok(value)
}
