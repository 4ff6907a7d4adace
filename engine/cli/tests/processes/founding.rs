//! `ringway init`, and what keeps a wiped founder from making a second cluster.

use std::{fs, process::Command};

use serde_json::Value;

use crate::{
    cluster::{Cluster, Node, private_loopback},
    program::{Finish, wait_until},
    restarts::epochs,
};

fn init(node: &Node) -> Command {
    let mut command = node.cli(&["init", "--data-dir"]);
    command.arg(&node.data_dir);
    command
}

fn cluster_id(node: &Node) -> Value {
    node.status()["cluster_id"].take()
}

fn wait_for_reason(node: &Node, words: &str) {
    wait_until(words, || node.status()["unready_reason"].to_string().contains(words));
}

fn wait_until_ready(node: &Node) {
    wait_until("the node to be ready", || node.status()["ready"] == true);
}

/// Three nodes that were all killed, and the ID of their cluster. The founder's disk is empty.
fn after_a_power_cut() -> (Cluster, Value) {
    let mut cluster = Cluster::of(3);
    cluster.wait_to_tolerate(1);
    let id = cluster_id(&cluster[0]);
    cluster.kill_all();
    fs::remove_dir_all(&cluster[0].data_dir).unwrap();
    (cluster, id)
}

#[test]
fn init_asks_about_a_silent_peer_founds_once_and_may_be_repeated() {
    let mut cluster = Cluster::empty();
    let all: Vec<_> = (0..3).map(|_| cluster.add(&[]).listen.to_string()).collect();
    for node in &mut cluster.nodes {
        node.flags = vec!["--echo".into(), format!("--join={}", all.join(","))];
    }
    cluster.nodes[..2].iter_mut().for_each(Node::start);
    cluster.running().for_each(|node| wait_for_reason(node, "not joined"));

    let declined = init(&cluster[1]).fed(b"no\n");
    let said = String::from_utf8(declined.stderr).unwrap();
    assert_eq!(declined.status.code(), Some(1));
    assert!(said.contains(&all[2]) && !said.contains(&all[1]), "{said}");
    init(&cluster[1]).fails(1, &["--yes"]);
    assert_eq!(cluster_id(&cluster[1]), Value::Null);

    let agreed = init(&cluster[1]).args(["--consistency", "available"]).fed(b"y\n");
    assert!(agreed.status.success(), "{agreed:?}");
    cluster[2].start();
    cluster.settle();
    for node in cluster.running() {
        assert_eq!(node.status()["consistency"], "available");
        assert!(init(node).text().contains("already belongs"));
        assert_eq!(init(node).arg("--json").json()["cluster_id"], cluster_id(&cluster[1]));
    }
}

#[test]
fn a_node_that_names_itself_by_another_address_is_no_silent_peer() {
    let mut cluster = Cluster::empty();
    let node = cluster.add(&[]);
    let elsewhere = format!("--advertise={}:{}", private_loopback(), node.listen.port());
    node.flags = vec!["--echo".into(), elsewhere, format!("--join={}", node.listen)];
    node.start();
    node.status();
    assert_eq!(init(node).arg("--json").json()["founded"], true);
    wait_until_ready(node);
}

#[test]
fn a_wiped_founder_that_boots_first_waits_for_the_peers_that_it_names() {
    let (mut cluster, id) = after_a_power_cut();
    let peers = format!("--join={},{}", cluster[1].listen, cluster[2].listen);
    cluster[0].flags.push(peers);
    cluster[0].start();
    // The warning comes long after the node would have founded a cluster.
    wait_until("the warning", || cluster[0].log().contains("`ringway init` lists the silent"));
    assert_eq!(cluster_id(&cluster[0]), Value::Null);

    // One survivor of three has no ring to offer.
    cluster[1].start();
    wait_for_reason(&cluster[0], "not joined");
    init(&cluster[0]).arg("--yes").fails(1, &[&cluster[1].listen.to_string(), "belongs"]);
    cluster[2].start();
    cluster.settle();
    assert!(cluster.running().all(|node| cluster_id(node) == id));
}

#[test]
fn a_lone_founder_gives_way_to_its_old_cluster_and_later_epochs_are_above_its_own() {
    let (mut cluster, id) = after_a_power_cut();
    // Restarts take its epochs past those that the others will start from.
    for _ in 0..3 {
        cluster[0].kill();
        cluster[0].start();
        wait_until_ready(&cluster[0]);
    }
    let highest = epochs(&cluster, 0).into_iter().max().unwrap();
    assert_ne!(cluster_id(&cluster[0]), id);
    cluster.nodes[1..].iter_mut().for_each(Node::start);
    cluster.settle();
    assert!(epochs(&cluster, 1).iter().all(|&epoch| epoch > highest));
    for node in cluster.running() {
        assert_eq!(cluster_id(node), id);
        assert_eq!(node.metric("ringway_rival_clusters"), 0.0);
    }
}

#[test]
fn a_founder_that_was_joined_stays_and_both_clusters_show_the_clash() {
    let (mut cluster, id) = after_a_power_cut();
    cluster[0].start();
    cluster.add(&["--echo"]).start();
    cluster.settle();
    cluster.nodes[1..3].iter_mut().for_each(Node::start);
    let second = cluster_id(&cluster[0]);
    for (node, rival) in [(&cluster[0], &id), (&cluster[1], &second)] {
        wait_until("the clash to show", || node.metric("ringway_rival_clusters") == 1.0);
        assert_eq!(node.status()["rivals"][0]["cluster_id"], *rival);
        wait_until_ready(node);
        let doctor = node.cli(&["doctor"]).fed(b"");
        assert_eq!(doctor.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&doctor.stdout).contains(rival.as_str().unwrap()));
    }
}
