//! The system's allocator, for a program that must say why it ran out.

use std::alloc::{GlobalAlloc, Layout, System};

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
