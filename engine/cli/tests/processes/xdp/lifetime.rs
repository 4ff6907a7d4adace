//! Getting the device, and giving it back.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    process::Command,
    thread,
    time::Duration,
};

use super::{
    add, connect,
    hosts::{Hosts, NEAR, ip},
    wait_until_bypassed,
};
use crate::{
    cluster::Cluster,
    program::{Finish, PROGRAM, clean, ringway, wait_until},
};

fn has_program() -> bool {
    ip("link show veth0").contains("prog/xdp")
}

/// What `doctor` finds.
fn finding(doctor: &mut Command) -> String {
    let report = doctor.args(["doctor", "--json"]).json();
    let check = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == "xdp");
    check.unwrap()["finding"].as_str().unwrap().into()
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn as_root_the_program_replaces_none_sleeps_when_idle_and_goes_with_its_process() {
    let (hosts, mut cluster) = (Hosts::new(2), Cluster::empty());
    cluster.add(&["--echo"]).listen.set_ip(NEAR[0]);
    cluster[0].start();
    assert!(cluster[0].status()["io"] != "xdp" && !has_program(), "auto must not choose it");
    cluster[0].kill();
    assert!(finding(&mut ringway(&[])).contains("(driver veth, receive queues: 2) has what it"));

    let mut cluster = Cluster::empty();
    add(&mut cluster, NEAR[0], &["--echo"]);
    for _ in 0..3 {
        cluster[0].kill();
        assert!(!has_program());
        cluster[0].start();
        cluster[0].status();
        assert!(has_program());
    }
    cluster.settle();
    assert!(finding(&mut ringway(&[])).contains("no XDP program"));
    add(&mut cluster, NEAR[0], &[]).command().fails(1, &["veth0", "another XDP program"]);
    let node = &mut cluster[0];
    wait_until_bypassed(node, &hosts.far(|| connect(node, node.client)));

    wait_until("the shard to sleep", || {
        let before = node.metric("ringway_loop_turns_total");
        thread::sleep(Duration::from_millis(300));
        node.metric("ringway_loop_turns_total") < before + 30.0
    });
    node.stop();
    assert!(!has_program());
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn as_root_four_capabilities_are_enough_and_each_is_named_when_it_is_missing() {
    const ALL: [&str; 4] = ["net_admin", "net_raw", "bpf", "ipc_lock"];
    let (hosts, mut cluster) = (Hosts::new(1), Cluster::empty());
    let program = cluster.dir.path().join("ringway");
    fs::copy(PROGRAM, &program).unwrap();
    fs::set_permissions(&cluster.dir, Permissions::from_mode(0o777)).unwrap();
    let without = |missing: &str| {
        let held = ALL.iter().filter(|&&it| it != missing).map(|it| format!("+{it}"));
        let held = held.collect::<Vec<_>>().join(",");
        let mut command = clean("prlimit");
        command.args(["--memlock=65536", "setpriv", "--reuid=65534", "--regid=65534"]);
        command
            .args(["--clear-groups", "--inh-caps", &held, "--ambient-caps", &held])
            .arg(&program);
        command
    };
    let node = add(&mut cluster, NEAR[0], &["--echo", "--shards=1"]);
    let run = |mut launcher: Command| {
        launcher.args(node.command().get_args());
        launcher
    };
    for missing in ALL {
        let name = format!("CAP_{}", missing.to_uppercase());
        run(without(missing)).fails(1, &["veth0", &name]);
        assert!(finding(&mut without(missing)).contains(&name));
    }
    let command = run(without(""));
    node.spawn(command);
    node.status();
    wait_until_bypassed(node, &hosts.far(|| connect(node, node.client)));
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn as_root_a_driver_without_xdp_is_named() {
    let (_hosts, mut cluster) = (Hosts::new(1), Cluster::empty());
    ip("link add lan up type bridge");
    ip("address flush dev veth0");
    ip(&format!("address add {}/24 dev lan", NEAR[0]));
    assert!(finding(&mut ringway(&[])).contains("\"bridge\" is not"));
    add(&mut cluster, NEAR[0], &[]).command().fails(1, &["lan", "driver", "bridge"]);
}
