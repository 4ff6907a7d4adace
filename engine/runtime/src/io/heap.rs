//! The system's allocator, for a program that must say why it ran out.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::OnceLock,
};

use nix::{
    errno::Errno,
    sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction},
};

/// A global allocator that passes every call to the system's. The daemon uses it; the library
/// installs nothing.
pub struct Heap {
    /// Ends the process when an allocation fails. It must not allocate.
    pub exhausted: extern "C" fn() -> !,
}

impl Heap {
    /// Keeps glibc from reserving 64 MiB of address space for each thread, which under a limit
    /// leaves none for stacks and buffers.
    pub fn share_between_threads() {
        #[cfg(target_env = "gnu")]
        // SAFETY: it takes two integers, and sets a parameter under the allocator's own lock.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 1);
        }
    }

    /// Also ends the process by `exhausted` when the C library aborts for lack of memory, as glibc
    /// does in a new thread. Any other abort takes its course.
    pub fn catch_aborts(&'static self) {
        static HEAP: OnceLock<&Heap> = OnceLock::new();
        extern "C" fn on_abort(_: libc::c_int) {
            if let (Errno::ENOMEM, Some(heap)) = (Errno::last(), HEAP.get()) {
                (heap.exhausted)();
            }
        }
        HEAP.get_or_init(|| self);
        let once =
            SigAction::new(SigHandler::Handler(on_abort), SaFlags::SA_RESETHAND, SigSet::empty());
        // SAFETY: the handler reads `errno` and a value that is set for good, and then returns or
        // calls a function that allocates nothing and never returns to the interrupted code.
        _ = unsafe { sigaction(Signal::SIGABRT, &once) };
    }

    #[inline]
    fn granted(&self, pointer: *mut u8) -> *mut u8 {
        if pointer.is_null() { (self.exhausted)() } else { pointer }
    }
}

// SAFETY: every call goes on unchanged to the system's allocator, and `exhausted` cannot unwind.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.granted(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.granted(unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.granted(unsafe { System.realloc(pointer, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[cfg(test)]
mod tests {
    use std::{os::unix::process::ExitStatusExt, process};

    use super::*;
    use crate::io::faults::{child_argument, run_child};

    extern "C" fn exit_7() -> ! {
        process::exit(7)
    }

    #[test]
    fn only_an_abort_for_lack_of_memory_is_caught() {
        if let Some(cause) = child_argument() {
            static HEAP: Heap = Heap { exhausted: exit_7 };
            HEAP.catch_aborts();
            Errno::set(if cause == "memory" { Errno::ENOMEM } else { Errno::EINVAL });
            process::abort();
        }
        assert_eq!(run_child("memory").status.code(), Some(7));
        assert_eq!(run_child("a bug").status.signal(), Some(libc::SIGABRT));
    }
}
