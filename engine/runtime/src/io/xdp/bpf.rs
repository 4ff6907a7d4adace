//! The `bpf` system call, for one program and its map of sockets.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd},
};

use nix::errno::Errno;

const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const PROG_LOAD: i32 = 5;
const LINK_CREATE: i32 = 28;
const LINK_UPDATE: i32 = 29;

const MAP_TYPE_XSKMAP: u32 = 17;
const PROG_TYPE_XDP: u32 = 6;
const ATTACH_TYPE_XDP: u32 = 37;
/// The program copes with frames in several buffers, without which jumbo MTUs are refused.
const HAS_FRAGS: u32 = 1 << 5;
/// The generic mode would run after receive offload, and cost more than it saves.
const DRIVER_MODE: u32 = 1 << 2;

/// The start of the kernel's `bpf_attr` for [`PROG_LOAD`].
#[repr(C)]
struct Load {
    kind: u32,
    count: u32,
    instructions: u64,
    licence: u64,
    log_and_version: [u32; 5],
    flags: u32,
    name: [u8; 16],
    device: u32,
    attach_type: u32,
}

/// The same for [`MAP_UPDATE_ELEM`].
#[repr(C)]
struct Update {
    map: [u32; 2],
    key: u64,
    value: u64,
    flags: u64,
}

/// # Safety
/// `attributes` must have the layout that `command` takes, and its addresses must be readable.
unsafe fn call<T>(command: i32, attributes: &T) -> io::Result<RawFd> {
    let pointer: *const T = attributes;
    // SAFETY: the kernel reads that many bytes, and whatever the caller has vouched for.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, pointer, size_of::<T>()) };
    Ok(Errno::result(result)? as RawFd)
}

/// # Safety
/// As for [`call`], and `command` must return a new descriptor.
unsafe fn create<T>(command: i32, attributes: &T) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise. Nothing else owns a new descriptor.
    unsafe { call(command, attributes).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}

fn number(descriptor: impl AsFd) -> u32 {
    descriptor.as_fd().as_raw_fd() as u32
}

/// A map from queues to their sockets.
pub(super) fn socket_map(queues: u32) -> io::Result<OwnedFd> {
    // SAFETY: the type, the sizes of a key and a value, and the number of entries.
    unsafe { create(MAP_CREATE, &[MAP_TYPE_XSKMAP, 4, 4, queues]) }
}

/// A socket takes itself out of the map when it closes.
pub(super) fn insert(map: &OwnedFd, queue: u32, socket: impl AsFd) -> io::Result<()> {
    let socket = number(socket);
    let (key, value) = (&raw const queue as u64, &raw const socket as u64);
    // SAFETY: both addresses are of four bytes that outlive the call, as a socket map takes.
    unsafe { call(MAP_UPDATE_ELEM, &Update { map: [number(map), 0], key, value, flags: 0 }) }?;
    Ok(())
}

pub(super) fn load(instructions: &[[u8; 8]]) -> io::Result<OwnedFd> {
    let load = Load {
        kind: PROG_TYPE_XDP,
        count: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        licence: c"MIT OR Apache-2.0".as_ptr() as u64,
        log_and_version: [0; 5],
        flags: HAS_FRAGS,
        name: *b"ringway\0\0\0\0\0\0\0\0\0",
        device: 0,
        attach_type: ATTACH_TYPE_XDP,
    };
    // SAFETY: the addresses are of `count` instructions and of a C string.
    unsafe { create(PROG_LOAD, &load) }
}

/// Runs `program` on a device until the result is closed. It fails if the device has a program.
pub(super) fn link(program: &OwnedFd, device: u32) -> io::Result<OwnedFd> {
    // SAFETY: the program, the device, the hook and its flags.
    unsafe { create(LINK_CREATE, &[number(program), device, ATTACH_TYPE_XDP, DRIVER_MODE]) }
}

/// Swaps a link's program, with no gap.
pub(super) fn relink(link: &OwnedFd, program: &OwnedFd) -> io::Result<()> {
    // SAFETY: the link and its new program.
    unsafe { call(LINK_UPDATE, &[number(link), number(program)]) }.map(drop)
}
