//! What a client does with its resolver and the process's threads.

use std::{
    fs,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use super::support::{PATIENCE, builder, cluster, sealed};
use crate::{
    Client, ClientOptions,
    client::{socket::ClientSocket, targets::Targets},
    io::faults::{child_argument, run_child},
};

#[test]
fn a_client_follows_its_name_to_another_node() {
    let [a, b] = cluster([builder("a"), builder("b")]);
    let answer = Arc::new(Mutex::new(b.addresses().client.unwrap()));
    let known = answer.clone();
    let resolve = Arc::new(move |_: &str, _| Ok(vec![*known.lock().unwrap()]));
    let targets = Targets::new(["ring.test".into()].into_iter(), resolve).unwrap();
    let options = ClientOptions { timeout: Some(PATIENCE), ..Default::default() };
    let opened = ClientSocket::towards(targets, &options).unwrap();
    let client = Client::greet(opened, &options).unwrap();
    client.request("key", "").unwrap();
    b.leave().unwrap();
    *answer.lock().unwrap() = a.addresses().client.unwrap();
    assert_eq!(client.request("key", "").unwrap().owner.as_str(), "a");
}

/// How often the timer thread has gone to sleep.
fn timer_sleeps() -> u64 {
    let statuses = fs::read_dir("/proc/self/task").unwrap().flatten();
    let mut statuses = statuses.flat_map(|task| fs::read_to_string(task.path().join("status")));
    let status = statuses.find(|status| status.starts_with("Name:\tringway-timer")).unwrap();
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

#[test]
fn a_blocking_request_wakes_no_other_thread_of_its_client() {
    // In a process of its own, since the tests share the timer thread.
    if child_argument().is_none() {
        let child = run_child("");
        return assert!(child.status.success(), "{child:?}");
    }
    let [node] = cluster([builder("a")]);
    let remote = Client::connect_with(node.addresses().client.unwrap(), sealed()).unwrap();
    for client in [remote, node.client()].map(|client| client.with_timeout(PATIENCE)) {
        let sleeps_during = |call: &dyn Fn()| {
            let before = timer_sleeps();
            for _ in 0..20 {
                call();
                thread::sleep(Duration::from_millis(2));
            }
            timer_sleeps() - before
        };
        // A round in which the node is held up leaves questions, whose answers the thread reads.
        let blocking = || drop(client.request("key", "").unwrap());
        assert!((0..30).any(|_| sleeps_during(&blocking) == 0));
        let unawaited = || drop(client.request_async("key", ""));
        assert!((0..30).any(|_| sleeps_during(&unawaited) > 0), "the count sees no wake-up");
    }
}
