//! Planned restarts, power cuts, `--init` and `recover`.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{
    cluster::{Cluster, Load, Node, free_ports},
    program::{Finish, wait_until},
};

/// Restarts every node but the last, which takes 20,000 requests a second. Returns their number.
pub fn roll(cluster: &mut Cluster) -> u64 {
    let entry = cluster.nodes.len() - 1;
    let load = Load::start(&cluster[entry], 20_000);
    for node in 0..entry {
        cluster[node].stop();
        cluster[node].start();
        cluster.settle();
    }
    load.lost_nothing()
}

fn identities(cluster: &Cluster) -> Vec<[Value; 2]> {
    cluster
        .running()
        .map(|node| ["cluster_id", "id"].map(|field| node.status()[field].take()))
        .collect()
}

pub fn epochs(cluster: &Cluster, entry: usize) -> Vec<u64> {
    let client = cluster[entry].connect();
    (0..64).map(|n| client.request(format!("key:{n}"), "").unwrap().epoch.0).collect()
}

#[track_caller]
pub fn all_rose(before: &[u64], after: &[u64]) {
    assert!(before.iter().zip(after).all(|(before, after)| before < after), "{before:?} {after:?}");
}

#[test]
fn a_rolling_restart_loses_no_request() {
    let mut cluster = Cluster::of(3);
    let before = identities(&cluster);
    assert!(roll(&mut cluster) > 0);
    assert_eq!(identities(&cluster), before);
}

/// Has `end` end three nodes at once, and checks that they come back as who they were.
fn comes_back_after(end: impl FnOnce(&mut Cluster)) {
    let mut cluster = Cluster::of(3);
    cluster.wait_to_tolerate(1);
    let (identities_before, epochs_before) = (identities(&cluster), epochs(&cluster, 1));
    end(&mut cluster);
    cluster.nodes.iter_mut().for_each(Node::start);
    cluster.settle();
    assert_eq!(identities(&cluster), identities_before);
    all_rose(&epochs_before, &epochs(&cluster, 1));
}

#[test]
fn a_cluster_that_is_killed_whole_comes_back_and_init_is_harmless() {
    comes_back_after(|cluster| {
        cluster.kill_all();
        cluster[2].flags = vec!["--echo".into(), "--init".into()];
    });
}

#[test]
fn a_cluster_that_is_stopped_whole_comes_back() {
    comes_back_after(|cluster| {
        cluster.running().for_each(|node| node.signal(Signal::SIGTERM));
        cluster.nodes.iter_mut().for_each(Node::exits_cleanly);
    });
}

#[test]
fn a_wiped_founder_with_init_joins_its_old_cluster() {
    let mut cluster = Cluster::of(3);
    cluster.wait_to_tolerate(1);
    let id = cluster[0].status()["cluster_id"].take();
    cluster[0].kill();
    fs::remove_dir_all(&cluster[0].data_dir).unwrap();
    cluster[0].start();
    cluster.settle();
    assert_eq!(cluster[0].status()["cluster_id"], id);
}

#[test]
fn recover_needs_its_confirmation_and_restores_a_cluster_that_lost_a_disk_and_moved() {
    let mut cluster = Cluster::of(3);
    cluster.wait_to_tolerate(1);
    let before = epochs(&cluster, 1);
    let data_dir = cluster[1].data_dir.to_str().unwrap().to_owned();
    let recover = ["recover", "--data-dir", &data_dir];

    // One node is lost for good, and the others come back elsewhere, as pods do.
    cluster.kill_all();
    cluster[1].cli(&recover).arg("--yes").fails(1, &[&data_dir]);
    let moved = [(); 2].map(|()| free_ports(cluster.host));
    for (node, listen) in cluster.nodes[1..].iter_mut().zip(moved) {
        node.listen = listen;
        node.flags = vec!["--echo".into(), format!("--join={},{}", moved[0], moved[1])];
        node.start();
    }
    wait_until("the survivors to miss their arbiters", || {
        cluster.running().all(|node| {
            node.get("/readyz").is_some_and(|(code, why)| code == 503 && why.contains("arbiters"))
        })
    });
    let doctor = cluster[1].cli(&["doctor"]).fed(b"");
    assert_eq!(doctor.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&doctor.stdout).contains("ringway recover"));

    cluster[1].cli(&recover).fails(2, &["--yes"]);
    assert_eq!(cluster[1].cli(&recover).fed(b"no\n").status.code(), Some(1));
    assert_eq!(cluster[1].status()["ready"], false);
    let confirmed = cluster[1].cli(&recover).fed(b"recover\n");
    assert!(confirmed.status.success(), "{confirmed:?}");
    cluster.settle();
    all_rose(&before, &epochs(&cluster, 2));
}
