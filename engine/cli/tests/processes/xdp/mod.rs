//! `--io xdp`, on veth devices in network namespaces of the tests' own.

mod hosts;
mod lifetime;
mod routes;
mod selection;

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    process::Command,
    time::Duration,
};

use ringway::{Client, ClientOptions};
use ringway_loadgen::{Hooks, Plan, Protocol, Rate};

use self::hosts::{FAR, Hosts, NEAR};
use crate::{
    cluster::{Cluster, Node},
    program::{Finish, PATIENCE, wait_until},
};

/// Prepares a node on AF_XDP whose peer and client ports are at `ip`.
fn add<'a>(cluster: &'a mut Cluster, ip: IpAddr, flags: &[&str]) -> &'a mut Node {
    let node = cluster.add(&[&["--io=xdp"], flags].concat());
    node.listen.set_ip(ip);
    node.client.set_ip(ip);
    node
}

fn connect(node: &Node, address: SocketAddr) -> Client {
    let keys = Some(ringway::read_keys(&node.key_file).unwrap());
    let options = ClientOptions { keys, ..ClientOptions::default() };
    Client::connect_with(address, options).unwrap().with_timeout(PATIENCE)
}

/// The datagrams that have come and gone past the kernel.
fn bypassed(node: &Node) -> [u64; 2] {
    ["received", "sent"].map(|way| node.metric(&format!("ringway_xdp_{way}_total")) as u64)
}

/// Makes requests until one of them has been answered past the kernel.
#[track_caller]
fn wait_until_bypassed(node: &Node, client: &Client) {
    wait_until("a request and its reply to go past the kernel", || {
        let before = bypassed(node);
        assert_eq!(client.request("key", "hello").unwrap().payload, b"hello");
        bypassed(node).into_iter().zip(before).all(|(after, before)| after > before)
    });
}

/// A node on AF_XDP and one on io_uring, under batches and large payloads from the real client.
fn shares_a_cluster(family: usize, listen: IpAddr, queues: usize, shards: usize) {
    let (hosts, mut cluster) = (Hosts::new(queues), Cluster::empty());
    // Its status comes over TCP, through the program.
    cluster.host = NEAR[family];
    let node = add(&mut cluster, NEAR[family], &["--echo", &format!("--shards={shards}")]);
    let (address, client) = (node.listen, node.client);
    node.listen.set_ip(listen);
    node.client.set_ip(listen);
    node.flags.push(format!("--advertise={address}"));
    node.start();
    cluster.host = FAR[family];
    hosts.far(|| {
        let node = cluster.add(&["--echo", "--shards=2"]);
        *node.flags.last_mut().unwrap() = format!("--join={address}");
        node.start();
    });
    cluster.settle();
    let node = &cluster[0];
    assert_eq!(node.status()["io"], "xdp");

    let keys = ringway::read_keys(&node.key_file).unwrap();
    for (size, direct) in [(64, true), (64, false), (9001, true), (9001, false)] {
        let plan = Plan {
            protocol: Protocol::Sealed(keys.clone()),
            rate: Rate::PerSecond(if size == 64 { 20_000 } else { 1000 }),
            duration: Duration::from_millis(300),
            timeout: PATIENCE,
            size,
            direct,
            ..Plan::new(client)
        };
        let before = bypassed(node);
        let report = hosts.far(|| ringway_loadgen::run(&plan, Hooks::default())).unwrap();
        assert_eq!((report.replied, report.mismatched), (report.sent, 0), "{report:#?}");
        let after = bypassed(node);
        assert!(after[0] > before[0] && after[1] > before[1], "{before:?} {after:?}");
    }
    assert!(node.metric("ringway_missteered_total") > 0.0);
    for reason in ["bad_checksum", "malformed", "truncated", "bad_seal", "send_failed"] {
        assert_eq!([node.dropped(reason), cluster[1].dropped(reason)], [0, 0], "{reason}");
    }
    // The far kernel has checked every frame, since none claimed that a card had.
    let errors = hosts.far(|| Command::new("nstat").arg("-as").text());
    assert!(!errors.contains("CsumErrors") && !errors.contains("HdrErrors"), "{errors}");
    // Loopback stays with the kernel, also when it is aimed at the device's address.
    assert_eq!(connect(node, client).request("key", "near").unwrap().payload, b"near");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn as_root_more_shards_than_queues_share_a_cluster_with_io_uring_over_ipv4() {
    shares_a_cluster(0, NEAR[0], 1, 3);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn as_root_more_queues_than_shards_share_a_cluster_with_io_uring_over_ipv6() {
    shares_a_cluster(1, Ipv6Addr::UNSPECIFIED.into(), 5, 2);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn as_root_a_generator_on_xdp_is_answered_in_full() {
    let (hosts, mut cluster) = (Hosts::new(1), Cluster::empty());
    add(&mut cluster, NEAR[0], &["--echo"]).start();
    cluster.settle();
    let node = &cluster[0];
    let mut load =
        node.cli(&["load", "--json", "--xdp", "--clients=8", "--batch=1", "--rate=2000"]);
    load.args(["--duration=300ms", "--timeout=60s", "--key-file"]).arg(&node.key_file);
    let report = hosts.far(|| load.json());
    assert_eq!([&report["replied"], &report["mismatched"]], [600, 0], "{report}");
}

#[test]
fn a_node_on_loopback_is_told_why_it_cannot_have_xdp() {
    Cluster::empty().add(&["--io=xdp"]).command().fails(2, &["io", "xdp", "loopback"]);
}
