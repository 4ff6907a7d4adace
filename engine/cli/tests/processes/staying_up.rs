//! Ordinary events that must need no operator.

use std::{fs, process::Command, thread, time::Duration};

use nix::sys::signal::Signal;

use crate::{
    cluster::{Cluster, Load, Node, free_ports},
    program::{Finish, repository, wait_for, wait_until},
    restarts::{all_rose, epochs},
};

fn is_arbiter(node: &Node) -> bool {
    node.status()["arbiter"] == true
}

fn doctor(node: &Node) -> String {
    String::from_utf8(node.cli(&["doctor"]).fed(b"").stdout).unwrap()
}

/// Has every node join through all, as by one name that resolves to them.
fn join_all(cluster: &mut Cluster) {
    let all: Vec<_> = cluster.nodes.iter().map(|node| node.listen.to_string()).collect();
    for node in &mut cluster.nodes {
        node.flags.retain(|flag| flag != "--init" && !flag.starts_with("--join"));
        node.flags.push(format!("--join={}", all.join(",")));
    }
}

fn arbiters(nodes: usize) -> Cluster {
    let mut cluster = Cluster::of(nodes);
    cluster.wait_to_tolerate((nodes.min(5) - 1) / 2);
    join_all(&mut cluster);
    cluster
}

#[test]
fn all_nodes_restart_on_new_addresses_after_a_kill_or_a_stop() {
    let mut cluster = arbiters(3);
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let before = epochs(&cluster, 0);
        cluster.running().for_each(|node| node.signal(signal));
        let end = if signal == Signal::SIGKILL { Node::kill } else { Node::exits_cleanly };
        cluster.nodes.iter_mut().for_each(end);
        cluster.nodes.iter_mut().for_each(|node| node.listen = free_ports(cluster.host));
        join_all(&mut cluster);
        cluster.nodes.iter_mut().for_each(Node::start);
        cluster.wait_to_tolerate(1);
        all_rose(&before, &epochs(&cluster, 0));
    }
}

#[test]
fn a_boot_at_a_wrong_address_costs_no_seat() {
    for nodes in [1, 3] {
        let mut cluster = arbiters(nodes);
        cluster.kill_all();
        for node in &mut cluster.nodes {
            let home = std::mem::replace(&mut node.listen, free_ports(cluster.host));
            node.start();
            node.status();
            node.kill();
            node.listen = home;
        }
        cluster.nodes.iter_mut().for_each(Node::start);
        cluster.wait_to_tolerate(nodes / 2);
    }
}

#[test]
fn five_new_nodes_outlive_the_old_five_that_are_killed_ten_seconds_after_sigterm() {
    let mut cluster = arbiters(5);
    (0..5).for_each(|_| cluster.add(&["--echo"]).start());
    cluster.settle();
    cluster.nodes[..5].iter().for_each(|node| node.signal(Signal::SIGTERM));
    thread::sleep(Duration::from_secs(10));
    cluster.nodes[..5].iter_mut().for_each(Node::kill);
    cluster.wait_to_tolerate(2);
}

#[test]
fn a_replacement_that_dies_a_second_after_taking_its_seat_stops_nobody() {
    let mut cluster = arbiters(3);
    cluster[2].kill();
    wait_until("the dead seat to go", || {
        cluster[0].status()["arbiters"].as_array().unwrap().len() == 1
    });
    cluster.add(&["--echo"]).start();
    wait_until("the replacement to be seated", || is_arbiter(&cluster[3]));
    thread::sleep(Duration::from_secs(1));
    cluster[3].kill();
    thread::sleep(Duration::from_secs(2));
    cluster.settle();
}

#[test]
fn nodes_that_are_stopped_together_come_back_with_a_majority() {
    let mut cluster = arbiters(5);
    cluster.running().for_each(|node| node.signal(Signal::SIGTERM));
    cluster.nodes.iter_mut().for_each(Node::exits_cleanly);
    cluster.nodes[2..].iter_mut().for_each(Node::start);
    cluster.settle();
}

#[test]
fn after_a_stop_one_by_one_the_log_and_doctor_name_the_node_to_start() {
    let mut cluster = arbiters(5);
    for node in 0..5 {
        cluster.settle();
        cluster[node].stop();
    }
    cluster.nodes[..4].iter_mut().for_each(Node::start);
    let advice = format!("start n4 ({})", cluster[4].listen);
    for node in cluster.running() {
        wait_until("the log to name the last node", || node.log().contains(&advice));
        assert!(doctor(node).contains(&advice));
    }
    cluster[4].start();
    cluster.settle();
}

/// Six nodes whose disks turn bad as `variable` says, after which an arbiter leaves under load.
/// Returns the rest, and the file whose removal mends their disks.
fn leave_on_bad_disks(variable: &str) -> (Cluster, std::path::PathBuf) {
    let mut cluster = Cluster::empty();
    let [library, switch] = ["bad_disk.so", "switch"].map(|name| cluster.dir.path().join(name));
    let source = repository("engine/cli/tests/processes/bad_disk.c");
    Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).text();
    for _ in 0..6 {
        let node = cluster.add(&["--echo"]);
        let mut command = node.command();
        command.env("LD_PRELOAD", &library).env(variable, &switch);
        node.spawn(command);
    }
    cluster.wait_to_tolerate(2);
    fs::write(&switch, "").unwrap();
    let leaver = (1..6).find(|&node| is_arbiter(&cluster[node])).unwrap();
    let load = Load::start(&cluster[0], 500);
    cluster[leaver].stop();
    if variable == "SLOW_DISK" {
        cluster.wait_to_tolerate(2);
    }
    load.lost_nothing();
    (cluster, switch)
}

#[test]
fn an_arbiter_leaves_while_every_sync_takes_seconds_and_no_request_fails() {
    leave_on_bad_disks("SLOW_DISK");
}

#[test]
fn an_arbiter_leaves_while_no_disk_takes_a_write_and_the_others_serve_on_and_say_so() {
    let (cluster, switch) = leave_on_bad_disks("FULL_DISK");
    cluster.settle();
    let arbiter = wait_for("a write to fail", || {
        cluster.running().find(|node| node.status()["store_failing"] == true)
    });
    wait_until("the log to say why", || arbiter.log().contains("No space left on device"));
    assert!(doctor(arbiter).contains("cannot write to its data directory"));
    fs::remove_file(switch).unwrap();
    cluster.wait_to_tolerate(2);
}

#[test]
#[ignore = "mounts a file system"]
fn as_root_a_full_disk_is_warned_of_and_stops_neither_a_change_of_seats_nor_a_restart() {
    struct Mounted(std::path::PathBuf);
    impl Drop for Mounted {
        fn drop(&mut self) {
            _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
        }
    }
    let mut cluster = Cluster::empty();
    let disk = Mounted(cluster.dir.path().join("disk"));
    fs::create_dir(&disk.0).unwrap();
    Command::new("mount").args(["-t", "tmpfs", "-o", "size=1m", "tmpfs"]).arg(&disk.0).text();
    for _ in 0..4 {
        let node = cluster.add(&["--echo"]);
        node.data_dir = disk.0.join(&node.name);
        node.start();
    }
    cluster.wait_to_tolerate(1);
    assert!(fs::write(disk.0.join("filler"), vec![1; 2 << 20]).is_err());
    assert!(doctor(&cluster[0]).contains("the disk is full"));
    let leaver = (1..4).find(|&node| is_arbiter(&cluster[node])).unwrap();
    cluster[leaver].stop();
    cluster.wait_to_tolerate(1);
    cluster[leaver].start();
    cluster.settle();
}

/// The first five nodes are in one zone, and have all the seats before the others come.
fn lose_each_zone(nodes: usize) {
    let mut cluster = Cluster::empty();
    let zone_of = |node: usize| if node < 5 { 0 } else { 1 + node % 2 };
    for node in 0..nodes {
        cluster.add(&["--echo", &format!("--zone=rack-{}", zone_of(node))]).start();
        if node == 4 {
            cluster.wait_to_tolerate(2);
        }
    }
    join_all(&mut cluster);
    for zone in 0..3 {
        let members = || (0..nodes).filter(|&node| zone_of(node) == zone);
        wait_until("the seats to spread", || {
            let seats = (0..nodes).filter(|&node| is_arbiter(&cluster[node])).map(zone_of);
            let seats: Vec<_> = seats.collect();
            seats.len() == 5
                && (0..3).all(|it| seats.iter().filter(|&&seat| seat == it).count() <= 2)
        });
        members().for_each(|node| cluster[node].kill());
        cluster.settle();
        members().for_each(|node| cluster[node].start());
        cluster.wait_to_tolerate(2);
    }
}

#[test]
fn the_loss_of_any_of_three_zones_is_a_failover() {
    lose_each_zone(9);
}

#[test]
#[ignore = "runs 45 processes"]
fn the_loss_of_any_of_three_zones_of_45_nodes_is_a_failover() {
    lose_each_zone(45);
}

#[test]
fn a_node_that_may_not_be_an_arbiter_takes_no_seat_and_founds_nothing() {
    let mut cluster = Cluster::of(3);
    (0..2).for_each(|_| cluster.add(&["--echo", "--arbiter=false"]).start());
    cluster.wait_to_tolerate(1);
    cluster[2].stop();
    cluster.wait_to_tolerate(0);
    assert!(!cluster.nodes[3..].iter().any(is_arbiter));
    cluster[2].command().args(["--init", "--arbiter=false"]).fails(2, &["arbiter", "init"]);
}

#[test]
fn joiners_learn_the_lease_and_it_changes_once_every_node_has_a_new_one() {
    let mut cluster = Cluster::empty();
    cluster.add(&["--echo", "--lease=3s"]).start();
    cluster.add(&["--echo"]).start();
    cluster.add(&["--echo", "--lease=1500ms"]).start();
    cluster.wait_to_tolerate(1);
    join_all(&mut cluster);
    let all_have =
        |cluster: &Cluster, lease| cluster.running().all(|it| it.status()["lease_ms"] == lease);
    let before = epochs(&cluster, 2);
    for node in 0..2 {
        assert!(all_have(&cluster, 3000));
        cluster[node].stop();
        cluster[node].flags.retain(|flag| !flag.starts_with("--lease"));
        cluster[node].flags.push("--lease=1500ms".into());
        cluster[node].start();
        cluster.settle();
    }
    wait_until("the lease to change", || all_have(&cluster, 1500));
    assert!(before.iter().zip(epochs(&cluster, 2)).all(|(&before, after)| before <= after));
    cluster[0].command().arg("--zone=a b").fails(2, &["zone"]);
    cluster.add(&["--lease=50ms"]).command().fails(2, &["lease", "100 ms to 10 s"]);
}

#[test]
fn a_node_that_was_only_frozen_keeps_its_epoch() {
    let cluster = Cluster::of(1);
    let before = epochs(&cluster, 0);
    cluster[0].freeze();
    thread::sleep(Duration::from_secs(3));
    cluster[0].signal(Signal::SIGCONT);
    assert_eq!(epochs(&cluster, 0), before);
    assert!(!cluster[0].log().contains("lost a range"));
}
