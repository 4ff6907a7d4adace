//! Nodes in sandboxes, under limits and on failing disks.

use std::{
    fs,
    io::{Read, Seek},
    sync::Arc,
    thread,
};

use nix::{
    errno::Errno,
    sys::resource::{Resource, setrlimit},
};

use super::support::{PATIENCE, TestNode, builder, cluster, eventually};
use crate::{
    Client, Io, check_host,
    io::faults::{Fault, become_ordinary_user, child_argument, inject, run_child},
};

/// What `work` returns, and what it logs from this thread.
fn logging<T>(work: impl FnOnce() -> T) -> (T, String) {
    let (mut file, mut log) = (Arc::new(tempfile::tempfile().unwrap()), String::new());
    let subscriber = tracing_subscriber::fmt().with_writer(file.clone()).finish();
    let output = tracing::subscriber::with_default(subscriber, work);
    file.rewind().and_then(|()| file.read_to_string(&mut log)).unwrap();
    (output, log)
}

/// Starts a node of two shards, sees it serve, and returns its back end and its first log lines.
fn serve() -> (Io, String) {
    let (node, log) = logging(|| TestNode::start(builder("a").init(true).shards(2)));
    node.wait_ready(PATIENCE).unwrap();
    let client = Client::connect(node.addresses().client.unwrap()).unwrap();
    for key in 0..10 {
        assert_eq!(client.request([key], "hello").unwrap().payload, b"hello");
    }
    (node.io(), log)
}

#[test]
fn without_io_uring_a_node_serves_on_mio_and_says_why_once_unless_it_was_demanded() {
    let refused = |errno: Errno, advice: &str| {
        inject(libc::SYS_io_uring_setup, None, Fault::Fail(errno));
        let (io, log) = serve();
        assert_eq!((io, log.matches("io_uring is not available").count()), (Io::Mio, 1), "{log}");
        assert!(log.contains(advice), "{log}");
        assert!(check_host()[0].advice.as_ref().unwrap().contains(advice));

        let directory = tempfile::tempdir().unwrap();
        let demanded = builder("b").init(true).io(Io::Uring).data_dir(directory.path());
        let error = demanded.start().unwrap_err();
        assert!(!error.is_setting() && error.to_string().contains(advice), "{error}");
    };
    thread::scope(|scope| {
        scope.spawn(|| refused(Errno::EPERM, "seccomp"));
        scope.spawn(|| refused(Errno::ENOSYS, "Linux 6.1"));
        scope.spawn(|| refused(Errno::ENOMEM, "RLIMIT_MEMLOCK"));
    });
}

#[test]
fn with_64_kib_of_locked_memory_an_ordinary_user_is_served() {
    if child_argument().is_none() {
        let child = run_child("");
        return assert!(child.status.success(), "{child:?}");
    }
    setrlimit(Resource::RLIMIT_MEMLOCK, 64 << 10, 64 << 10).unwrap();
    become_ordinary_user();
    let (io, log) = serve();
    assert!(io == Io::Uring || log.contains("RLIMIT_MEMLOCK"), "{log}");
}

#[test]
fn when_a_large_ring_does_not_fit_a_small_one_serves() {
    let run = || {
        inject(libc::SYS_io_uring_setup, Some((0, 256)), Fault::Fail(Errno::ENOMEM));
        let node = TestNode::start(builder("a").init(true).io(Io::Uring));
        Client::connect(node.addresses().client.unwrap()).unwrap();
    };
    thread::spawn(run).join().unwrap();
}

#[test]
fn a_failed_sync_stops_the_node_before_it_serves_and_a_restart_goes_on() {
    let node = TestNode::start(builder("a").init(true));
    // Every write there fails for want of space. The node next writes when it founds its cluster.
    let temporary = node.directory.path().join("state.tmp");
    std::os::unix::fs::symlink("/dev/full", &temporary).unwrap();
    let message = node.wait_ready(PATIENCE).unwrap_err().to_string();
    assert!(message.starts_with("cannot save the node's state in"), "{message}");
    assert!(message.contains("No space left on device"), "{message}");
    assert!(!node.is_live());

    fs::remove_file(temporary).unwrap();
    let node = builder("a").init(true).data_dir(node.directory.path()).start().unwrap();
    node.wait_ready(PATIENCE).unwrap();
    node.abort();
}

/// A log may block for as long as its reader likes, and leases must go on.
#[test]
fn no_event_is_logged_by_the_thread_that_renews_leases() {
    if child_argument().is_none() {
        let child = run_child("");
        let log = String::from_utf8_lossy(&child.stdout);
        assert!(child.status.success() && log.contains("taking state"), "{child:?}");
        return assert!(!log.contains("ringway-control"), "{log}");
    }
    tracing_subscriber::fmt().with_thread_names(true).init();
    let [_founder, joiner] = cluster(["a", "b"].map(|name| builder(name).counter()));
    eventually("state has moved", || joiner.metrics().unwrap().hand_over_time.count() > 0);
}

#[test]
fn this_host_has_io_uring_and_both_offloads() {
    for check in &check_host()[..3] {
        assert_eq!((check.finding.as_str(), &check.advice), ("works", &None), "{}", check.name);
    }
}
