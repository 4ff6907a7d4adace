//! The keys of a node that crashes or freezes are served again, safely.

use std::{
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;

use crate::{
    cluster::Cluster,
    program::{PATIENCE, wait_until},
};

/// Takes a node out with SIGKILL or SIGSTOP, checks the failover, and brings the node back.
/// Returns the time until all its keys were served again.
pub fn fail_over(cluster: &mut Cluster, victim: usize, signal: Signal) -> Duration {
    let survivor = cluster[(victim + 1) % cluster.nodes.len()].connect();
    let survivor = survivor.with_timeout(Duration::from_millis(100));
    let own_client = cluster[victim].connect().with_timeout(Duration::from_secs(10));
    let keys = cluster[victim].keys(16);

    let asked = Instant::now();
    let lease_left = cluster[victim].status()["lease_left_ms"].as_u64().unwrap();
    cluster[victim].signal(signal);
    let struck = Instant::now();

    let (mut orphans, mut first_served) = (keys.clone(), None);
    while !orphans.is_empty() {
        assert!(struck.elapsed() < PATIENCE, "never served again: {orphans:?}");
        let pending: Vec<_> =
            orphans.iter().map(|(key, _)| survivor.request_async(key, "")).collect();
        let mut replies = pending.into_iter().map(|pending| pending.wait().ok());
        orphans.retain(|(key, old_epoch)| {
            let reply = replies
                .next()
                .unwrap()
                .filter(|reply| reply.owner.as_str() != cluster[victim].name);
            reply.inspect(|reply| assert!(reply.epoch.0 > *old_epoch, "{key}: {reply:?}")).is_none()
        });
        if orphans.len() < keys.len() {
            first_served.get_or_insert(asked.elapsed());
        }
    }
    let failover = struck.elapsed();
    assert!(
        first_served.unwrap() >= Duration::from_millis(lease_left),
        "served during the old lease"
    );

    if signal == Signal::SIGSTOP {
        // These wait in the frozen node's socket, and are the first thing that it sees.
        let stale: Vec<_> = keys.iter().map(|(key, _)| own_client.request_async(key, "")).collect();
        cluster[victim].signal(Signal::SIGCONT);
        for (pending, (key, old_epoch)) in stale.into_iter().zip(&keys) {
            let reply = pending.wait();
            assert!(
                !reply.as_ref().is_ok_and(|reply| reply.epoch.0 <= *old_epoch),
                "{key}: {reply:?}"
            );
        }
    } else {
        cluster[victim].kill();
        cluster[victim].start();
    }
    cluster.settle();
    failover
}

/// Five nodes that are all arbiters, on a ring that has stopped moving.
pub fn five_arbiters() -> Cluster {
    let cluster = Cluster::of(5);
    cluster.wait_to_tolerate(2);
    cluster
}

#[test]
fn any_of_five_nodes_may_be_frozen_or_killed() {
    // A cluster for each victim, since the time goes into waiting.
    thread::scope(|scope| {
        for victim in 0..5 {
            scope.spawn(move || {
                let mut cluster = five_arbiters();
                fail_over(&mut cluster, victim, Signal::SIGSTOP);
                fail_over(&mut cluster, victim, Signal::SIGKILL);
            });
        }
    });
}

#[test]
fn an_available_cluster_serves_on_its_last_node() {
    let mut cluster = Cluster::empty();
    cluster.add(&["--echo", "--consistency", "available"]).start();
    cluster.add(&["--echo"]).start();
    cluster.settle();
    assert_eq!(cluster[1].status()["consistency"], "available");
    let (key, _) = cluster[0].keys(1).remove(0);
    cluster[0].kill();
    let client = cluster[1].connect().with_timeout(Duration::from_millis(200));
    wait_until("the survivor to serve", || {
        client.request(&key, "").is_ok_and(|reply| reply.owner.as_str() == "n1")
    });
}
