//! The few system calls for which no dependency has a safe form.

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
    ptr::{
        NonNull, {self},
    },
};

use nix::errno::Errno;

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

/// Zeroed, page-aligned memory that is resident only once touched, and that the kernel may write
/// to while Rust holds no reference to it.
pub(super) struct Pages {
    start: NonNull<u8>,
    len: usize,
}

impl Pages {
    pub(super) fn new(len: usize) -> io::Result<Pages> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping at an address of the kernel's choice aliases nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) };
        let mapped = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        let pages = Pages { start: mapped.ok_or_else(io::Error::last_os_error)?, len };
        // A huge page would make a whole pool resident for the sake of one small datagram.
        // SAFETY: the advice covers our own mapping and leaves its contents alone.
        unsafe { libc::madvise(start, len, libc::MADV_NOHUGEPAGE) };
        Ok(pages)
    }

    /// The address of the `len` bytes at `offset`.
    #[inline]
    pub(super) fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset + len <= self.len);
        self.start.as_ptr().wrapping_add(offset)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is our own mapping, and every reference into it borrows from its owner.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}
