//! For tests: makes the real kernel fail on demand, and counts allocations.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    env,
    process::{Command, Output},
};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use nix::{errno::Errno, sys::prctl};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    Fail(Errno),
    /// The process dies just before the call.
    Kill,
}

/// From now on `syscall` meets `fault`, on this thread and on those that it starts. With `only`,
/// just when the argument at that index has that value.
pub(crate) fn inject(syscall: libc::c_long, only: Option<(u32, u32)>, fault: Fault) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let low_half = if cfg!(target_endian = "big") { 4 } else { 0 };
    let (offset, value) =
        only.map_or((0, syscall as u32), |(index, value)| (16 + 8 * index + low_half, value));
    let verdict = match fault {
        Fault::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        Fault::Kill => libc::SECCOMP_RET_KILL_PROCESS,
    };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 3, syscall as u32),
        step(BPF_LD | BPF_W | BPF_ABS, 0, offset),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, value),
        step(BPF_RET | BPF_K, 0, verdict),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    prctl::set_no_new_privs().unwrap();
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel copies the program, which is valid for the length of the call.
    Errno::result(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) }).unwrap();
}

const CHILD: &str = "RINGWAY_TEST_CHILD";

/// Runs the calling test again in a process of its own, where [`child_argument`] gives `argument`.
pub(crate) fn run_child(argument: &str) -> Output {
    let thread = std::thread::current();
    Command::new(env::current_exe().unwrap())
        .args([thread.name().unwrap(), "--exact", "--nocapture"])
        .env(CHILD, argument)
        .output()
        .unwrap()
}

pub(crate) fn child_argument() -> Option<String> {
    env::var(CHILD).ok()
}

/// Root is exempt from file modes and from the limit on locked memory.
pub(crate) fn become_ordinary_user() {
    if nix::unistd::geteuid().is_root() {
        nix::unistd::setuid(65534.into()).unwrap();
        prctl::set_dumpable(true).unwrap();
    }
}

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

/// How often this thread has allocated or grown memory.
pub(crate) fn allocations() -> u64 {
    ALLOCATIONS.get()
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes on unchanged to the system's allocator. The other methods default to
// these two.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}
