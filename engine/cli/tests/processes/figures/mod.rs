//! Targets that depend on time. Each prints its figure, and needs a release build on a quiet machine:
//!
//! `cargo test --release -p ringway-cli --test processes figures -- --ignored --nocapture --test-threads 1`

mod placement;

use std::{
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;

use crate::{
    cluster::{Cluster, Load, Node},
    failover::{fail_over, five_arbiters},
    program::{Finish, wait_until},
    restarts::roll,
};

/// The median and the worst failover of five nodes that have these flags.
fn failovers(flags: &[&str]) -> [Duration; 2] {
    let mut cluster = Cluster::empty();
    (0..5).for_each(|_| cluster.add(flags).start());
    let mut times = Vec::new();
    for signal in [Signal::SIGKILL, Signal::SIGSTOP].repeat(2) {
        for victim in 0..5 {
            cluster.wait_to_tolerate(2);
            // Until the nodes are at rest, and to any phase of their renewals.
            thread::sleep(Duration::from_millis(4000 + fastrand::u64(..400)));
            times.push(fail_over(&mut cluster, victim, signal));
            println!("{signal} of n{victim}: served again after {:.0?}", times[times.len() - 1]);
        }
    }
    times.sort();
    let [median, worst] = [times[times.len() / 2], times[times.len() - 1]];
    println!("{flags:?}: median {median:.0?}, worst {worst:.0?}");
    [median, worst]
}

#[test]
#[ignore = "timed"]
fn failover_takes_under_a_second() {
    let [median, worst] = failovers(&["--echo"]);
    assert!(median < Duration::from_secs(1) && worst < Duration::from_millis(1300));
}

#[test]
#[ignore = "timed"]
fn failover_under_a_short_lease_takes_under_400_ms() {
    let [_, worst] = failovers(&["--echo", "--lease=250ms"]);
    assert!(worst < Duration::from_millis(400));
}

#[test]
#[ignore = "timed"]
fn eight_busy_loops_evict_nobody() {
    let cluster = five_arbiters();
    cluster.wait_until_level();
    let ranges = || Vec::from_iter(cluster.running().map(|node| node.status()["ranges"].take()));
    let (before, end) = (ranges(), Instant::now() + Duration::from_secs(60));
    let load = Load::start(&cluster[0], 1000);
    thread::scope(|scope| {
        (0..8).for_each(|_| _ = scope.spawn(|| while Instant::now() < end {}));
    });
    assert_eq!(ranges(), before);
    println!(
        "no new range or epoch in a minute, and none of {} requests lost",
        load.lost_nothing()
    );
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
    assert!(cluster[63].cli(&["status", "--cluster"]).text().contains("64 nodes: 64 ready"));
}
