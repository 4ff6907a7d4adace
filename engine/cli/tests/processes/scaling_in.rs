//! Many neighbours leave at once, under load.

use nix::sys::signal::Signal;

use crate::cluster::{Cluster, Load};

/// Sends SIGTERM to `leavers` adjacent nodes, while requests enter at two of the rest.
fn scale_in(nodes: usize, leavers: usize) {
    let mut cluster = Cluster::of(nodes);
    cluster.wait_to_tolerate(2);
    let mut ring: Vec<_> = (0..nodes).collect();
    ring.sort_by_cached_key(|&node| cluster[node].status()["id"].to_string());
    let (leavers, stayers) = ring.split_at(leavers);
    let entries = [stayers[0], stayers[stayers.len() / 2]];
    let loads = entries.map(|entry| Load::start(&cluster[entry], 1000));
    leavers.iter().for_each(|&node| cluster[node].signal(Signal::SIGTERM));
    leavers.iter().for_each(|&node| cluster[node].exits_cleanly());
    cluster.settle();
    let sent: u64 = loads.into_iter().map(Load::lost_nothing).sum();
    println!("none of {sent} requests failed");
}

#[test]
fn twenty_adjacent_nodes_of_twenty_four_leave_and_no_request_fails() {
    scale_in(24, 20);
}

#[test]
#[ignore = "runs 100 processes"]
fn fifty_adjacent_nodes_of_a_hundred_leave_and_no_request_fails() {
    scale_in(100, 50);
}
