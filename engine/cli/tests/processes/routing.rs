//! A request sent to any node reaches the one owner of its key.

use std::{
    collections::BTreeSet,
    net::{Ipv6Addr, UdpSocket},
};

use nix::sys::signal::Signal;
use ringway_proto::{
    limits::{KEY_BYTES_MAX, shard::PAYLOAD_BYTES_MAX},
    wire::client::{self, Command},
};

use crate::{
    cluster::{Cluster, Load, Node},
    program::{Finish, wait_until},
};

/// Checks that all nodes name one owner for each key, and reach it in at most one hop.
fn agree_in_one_hop(cluster: &Cluster) {
    cluster.settle();
    let clients: Vec<_> = cluster.running().map(|node| (node, node.connect())).collect();
    // Balancing may move a boundary in mid-round, so a round counts only if the ring held still.
    wait_until("a round without a detour, on a ring that holds still", || {
        cluster.settle();
        let state =
            || cluster.running().map(|node| node.status()["ranges"].take()).collect::<Vec<_>>();
        let before = state();
        let (mut wrong, mut detours) = (Vec::new(), 0);
        for owner in cluster.running() {
            for (key, _) in owner.keys(4) {
                for (entry, client) in &clients {
                    // A key that is moving has no owner for a moment.
                    let named = entry.try_json(&format!("/v1/owner?key={key}"));
                    let named = named.unwrap_or_default()["name"].take();
                    let reply = client.request(&key, &key).unwrap();
                    assert_eq!(reply.payload, key.as_bytes());
                    if named != *owner.name || reply.owner.as_str() != owner.name {
                        wrong.push(format!(
                            "{key} of {} at {}: {named}, {reply:?}",
                            owner.name, entry.name
                        ));
                    }
                    detours += usize::from(reply.hops != u8::from(entry.name != owner.name));
                }
            }
        }
        let still = state() == before && cluster.is_settled();
        assert!(!still || wrong.is_empty(), "{wrong:#?}");
        // Shards get new routes a moment after the member list has them.
        still && detours == 0
    });
}

#[test]
fn eight_nodes_on_both_back_ends_agree_and_take_one_hop() {
    // Where the kernel forbids io_uring, `auto` means mio.
    let report = crate::program::ringway(&["doctor", "--json", "--admin", "127.0.0.1:0"]).json();
    let uring = report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|check| check["name"] == "io_uring")
        .unwrap();
    let best = if uring["ok"] == true { "uring" } else { "mio" };

    let mut cluster = Cluster::empty();
    for io in ["auto", "mio"].repeat(4) {
        cluster.add(&["--echo", "--io", io]).start();
    }
    agree_in_one_hop(&cluster);
    let back_ends: Vec<_> = cluster.running().map(|node| node.status()["io"].take()).collect();
    assert_eq!(back_ends, [best, "mio"].repeat(4));
}

#[test]
fn nodes_with_several_shards_use_them_all_and_carry_the_largest_message() {
    let mut cluster = Cluster::empty();
    for (shards, io) in [("3", "auto"), ("2", "mio"), ("1", "auto")] {
        cluster.add(&["--echo", "--shards", shards, "--io", io]).start();
    }
    agree_in_one_hop(&cluster);

    let client = cluster[1].connect();
    let payload: Vec<_> = (0..PAYLOAD_BYTES_MAX).map(|n| (n % 251) as u8).collect();
    let mut owners = BTreeSet::new();
    for n in 0..100 {
        let reply = client.request(format!("{n:x<KEY_BYTES_MAX$}"), &payload).unwrap();
        assert!(reply.payload == payload);
        owners.insert(reply.owner);
    }
    assert_eq!(owners.len(), 3);
    for (key, _) in cluster[0].keys(100) {
        client.request(key, "").unwrap();
    }
    for shard in 0..3 {
        let series = format!("ringway_delivered_total{{shard=\"{shard}\"}}");
        wait_until("each shard to count its messages", || cluster[0].metric(&series) > 0.0);
    }
}

#[test]
fn ipv6_nodes_join_route_and_fail_over() {
    let mut cluster = Cluster { host: Ipv6Addr::LOCALHOST.into(), ..Cluster::empty() };
    cluster.add(&["--echo"]).start();
    cluster.settle();
    let printed = cluster[0].cli(&["members", "--json"]).json()[0]["address"].take();
    for _ in 0..2 {
        let node = cluster.add(&[]);
        node.flags = vec!["--echo".into(), format!("--join={}", printed.as_str().unwrap())];
        node.start();
    }
    agree_in_one_hop(&cluster);
    cluster.wait_to_tolerate(1);
    cluster[0].kill();
    agree_in_one_hop(&cluster);
}

#[test]
fn on_a_lean_budget_routes_past_the_leaf_set_are_checked_and_leaves_lose_nothing() {
    let mut cluster = Cluster::empty();
    (0..22).for_each(|_| cluster.add(&["--echo", "--table-budget=6000"]).start());
    cluster.settle();
    let load = Load::start(&cluster[0], 2000);
    let checked = || cluster[0].metric(r#"ringway_queue_length{shard="0",queue="route_checks"}"#);
    // The client checks its own routes, so it takes raw messages to make the node check all of its.
    let (socket, mut raw) = (UdpSocket::bind("127.0.0.1:0").unwrap(), client::header(0).to_vec());
    for key in 0..1000u32 {
        Command::Send { key: &key.to_le_bytes(), payload: &[] }.encode(&mut raw).unwrap();
    }
    wait_until("the five nodes past the leaf set to be checked", || {
        socket.send_to(&raw, cluster[0].client).unwrap();
        checked() == 5.0
    });
    let leavers = cluster.nodes[1..].iter_mut().filter(|node| node.status()["arbiter"] == false);
    let leavers: Vec<_> = leavers.take(7).collect();
    leavers.iter().for_each(|node| node.signal(Signal::SIGTERM));
    leavers.into_iter().for_each(Node::exits_cleanly);
    cluster.settle();
    assert!(load.lost_nothing() > 0);
}
