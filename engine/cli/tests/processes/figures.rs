//! Targets that depend on time. Each prints its figure, and needs a release build on a quiet machine:
//!
//! `cargo test --release -p ringway-cli --test processes figures -- --ignored --nocapture --test-threads 1`

use std::{
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;

use crate::{
    cluster::{Cluster, Node},
    failover::{fail_over, five_arbiters},
    program::wait_until,
    restarts::roll,
};

#[test]
#[ignore = "timed"]
fn failover_takes_under_three_seconds() {
    let mut cluster = five_arbiters();
    let mut worst = Duration::ZERO;
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        for victim in 0..5 {
            let time = fail_over(&mut cluster, victim, signal);
            println!("{signal} of n{victim}: served again after {} ms", time.as_millis());
            worst = worst.max(time);
            cluster.wait_to_tolerate(2);
        }
    }
    assert!(worst < Duration::from_secs(3));
}

#[test]
#[ignore = "timed"]
fn a_rolling_restart_of_five_loses_nothing() {
    let mut cluster = five_arbiters();
    let start = Instant::now();
    let requests = roll(&mut cluster);
    println!("four restarts in {:.1?}: none of {requests} requests lost", start.elapsed());
}

#[test]
#[ignore = "timed"]
fn an_idle_node_is_small_and_asleep() {
    const SPAN: Duration = Duration::from_secs(10);
    let mut cluster = Cluster::empty();
    for io in ["uring", "mio", "uring", "mio", "uring"] {
        cluster.add(&["--echo", "--io", io]).start();
    }
    cluster.wait_to_tolerate(2);
    let before: Vec<_> = cluster.running().map(Node::cpu_time).collect();
    thread::sleep(SPAN);
    let after: Vec<_> = cluster.running().map(Node::cpu_time).collect();
    for ((node, before), after) in cluster.running().zip(before).zip(after) {
        let percent = 100.0 * (after - before).div_duration_f64(SPAN);
        let mebibytes = node.resident_kibibytes() as f64 / 1024.0;
        println!(
            "{} on {}: {percent:.2}% of a core, {mebibytes:.1} MiB",
            node.name,
            node.status()["io"]
        );
        assert!(percent < 1.0 && mebibytes < 32.0);
    }
}

#[test]
#[ignore = "timed"]
fn sixty_four_nodes_started_at_once_form_one_ring_in_thirty_seconds() {
    let mut cluster = Cluster::empty();
    for _ in 0..64 {
        cluster.add(&["--echo"]);
    }
    let start = Instant::now();
    cluster.nodes.iter_mut().for_each(Node::start);
    wait_until("one ring", || {
        thread::sleep(Duration::from_millis(200));
        cluster.is_settled()
    });
    println!("64 nodes: one ring and the same members everywhere after {:.1?}", start.elapsed());
    assert!(start.elapsed() < Duration::from_secs(30));
}
