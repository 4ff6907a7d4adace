//! The few system calls for which no dependency has a safe form.

use std::{
    io, mem,
    os::fd::{AsFd, AsRawFd},
    ptr,
    time::Duration,
};

use memmap2::{Advice, MmapMut, MmapRaw};
use nix::{errno::Errno, sys::time::TimeSpec};
use socket2::{Domain, Socket, Type};

/// Sets a socket option that takes an integer.
pub(super) fn set_option(socket: impl AsFd, level: i32, name: i32, value: i32) -> io::Result<()> {
    let (fd, length) = (socket.as_fd().as_raw_fd(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the kernel reads `length` bytes, which is the size of `value`.
    Errno::result(unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), length) })?;
    Ok(())
}

/// How many reads the kernel has dropped on this socket. The count wraps.
pub(super) fn kernel_drops(socket: impl AsFd) -> io::Result<u32> {
    let mut info = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let (fd, mut length) = (socket.as_fd().as_raw_fd(), size_of_val(&info) as libc::socklen_t);
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `info`.
    Errno::result(unsafe {
        let info = info.as_mut_ptr().cast();
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_MEMINFO, info, &mut length)
    })?;
    Ok(info[libc::SK_MEMINFO_DROPS as usize])
}

/// Waits until one of `descriptors` is ready, a signal has come or `timeout` has passed. Unlike
/// nix's, these entries can be kept from one call to the next.
pub(super) fn poll(descriptors: &mut [libc::pollfd], timeout: Option<Duration>) -> io::Result<()> {
    let timeout = timeout.map(TimeSpec::from);
    let timeout = timeout.as_ref().map_or(ptr::null(), |timeout| timeout.as_ref());
    let (first, count) = (descriptors.as_mut_ptr(), descriptors.len() as _);
    // SAFETY: `count` entries start at `first`, and the timeout is null or outlives the call.
    match Errno::result(unsafe { libc::ppoll(first, count, timeout, ptr::null()) }) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// The answer of the device `name` to an ethtool command that only reads, and takes no argument.
pub(super) fn ethtool(name: &str, command: u32) -> io::Result<[u8; 256]> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    let mut answer = [0; 256];
    answer[..4].copy_from_slice(&command.to_ne_bytes());
    // SAFETY: the type holds only integers and raw pointers, for which zero is a value.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    for (to, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *to = byte as _;
    }
    request.ifr_ifru.ifru_data = answer.as_mut_ptr().cast();
    // SAFETY: the request points to `answer`, and the commands in use write under 200 bytes.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request) };
    Errno::result(result)?;
    Ok(answer)
}

/// Zeroed, page-aligned memory that is resident only once touched, and that the kernel may write
/// to while Rust holds no reference to it.
pub(super) struct Pages(MmapRaw);

impl Pages {
    pub(super) fn new(len: usize) -> io::Result<Pages> {
        let pages = MmapRaw::from(MmapMut::map_anon(len)?);
        // A huge page would make a whole pool resident for the sake of one small datagram.
        _ = pages.advise(Advice::NoHugePage);
        Ok(Pages(pages))
    }

    /// For memory that will all be resident anyway.
    pub(super) fn huge(len: usize) -> io::Result<Pages> {
        let pages = Pages::new(len)?;
        _ = pages.0.advise(Advice::HugePage);
        Ok(pages)
    }

    /// The address of the `len` bytes at `offset`.
    #[inline]
    pub(super) fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset + len <= self.0.len());
        self.0.as_mut_ptr().wrapping_add(offset)
    }
}
