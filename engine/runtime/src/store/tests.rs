use std::{
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
    thread,
};

use nix::{errno::Errno, sys::resource};
use tempfile::tempdir;

use super::*;
use crate::io::faults::{Fault, become_ordinary_user, child_argument, inject, run_child};

#[cfg(target_arch = "x86_64")]
const RENAME: libc::c_long = libc::SYS_rename;
#[cfg(not(target_arch = "x86_64"))]
const RENAME: libc::c_long = libc::SYS_renameat;

/// The calls of one write in order, each with the state that a crash just before it leaves.
const STEPS: [(libc::c_long, &[u8]); 5] = [
    (libc::SYS_openat, b"old"),
    (libc::SYS_write, b"old"),
    (libc::SYS_fdatasync, b"old"),
    (RENAME, b"old"),
    (libc::SYS_fsync, b"newer"),
];

fn with_old_state(path: &Path) -> Store {
    let store = Store::open(path).unwrap();
    store.sync_state(b"old").unwrap();
    store
}

#[test]
fn a_kill_at_each_step_of_a_write_leaves_one_whole_state_and_no_lock() {
    if let Some(argument) = child_argument() {
        let (syscall, path) = argument.split_once(' ').unwrap();
        let store = with_old_state(path.as_ref());
        resource::setrlimit(resource::Resource::RLIMIT_CORE, 0, 0).unwrap();
        inject(syscall.parse().unwrap(), None, Fault::Kill);
        _ = store.sync_state(b"newer");
        // Not reached. The test harness would go on to make the same calls.
        std::process::abort();
    }
    for (syscall, expected) in STEPS {
        let directory = tempdir().unwrap();
        let child = run_child(&format!("{syscall} {}", directory.path().display()));
        assert_eq!(child.status.signal(), Some(libc::SIGSYS), "{child:?}");
        let store = Store::open(directory.path()).unwrap();
        assert_eq!(store.state().unwrap().as_deref(), Some(expected), "before call {syscall}");
        store.sync_state(b"x").unwrap();
        assert_eq!(store.state().unwrap().unwrap(), b"x");
    }
}

#[test]
fn an_error_at_each_step_of_a_write_is_reported_and_leaves_one_whole_state() {
    for (syscall, expected) in STEPS {
        let directory = tempdir().unwrap();
        let store = with_old_state(directory.path());
        let write = || {
            inject(syscall, None, Fault::Fail(Errno::EROFS));
            store.sync_state(b"newer")
        };
        let message =
            thread::scope(|scope| scope.spawn(write).join().unwrap()).unwrap_err().to_string();
        assert!(message.starts_with("cannot save the node's state in"), "{message}");
        assert!(message.contains("Read-only file system"), "{message}");
        assert_eq!(store.state().unwrap().as_deref(), Some(expected));
    }
}

#[test]
fn a_directory_that_cannot_be_written_is_refused_at_the_start() {
    if child_argument().is_none() {
        let child = run_child("");
        return assert!(child.status.success(), "{child:?}");
    }
    become_ordinary_user();
    let directory = tempdir().unwrap();
    fs::set_permissions(directory.path(), PermissionsExt::from_mode(0o500)).unwrap();
    let message = Store::open(directory.path()).err().unwrap().to_string();
    let expected =
        format!("cannot use the data directory {:?}: Permission denied", directory.path());
    assert!(message.starts_with(&expected), "{message}");
}

#[test]
fn a_new_directory_is_its_owners_alone() {
    let parent = tempdir().unwrap();
    let store = Store::open(&parent.path().join("a/b")).unwrap();
    assert_eq!(store.directory.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(store.state().unwrap(), None);
}
