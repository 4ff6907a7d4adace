//! Cluster keys and client keys: who needs them, and changing them under traffic.

use std::{fs, net::Ipv4Addr, os::unix::fs::PermissionsExt, path::PathBuf};

use nix::sys::signal::Signal;

use crate::{
    cluster::{Cluster, Load, Node, free_ports},
    program::{Finish, read, ringway, wait_until},
};

/// Rewrites a node's key file, and waits until SIGHUP has led to a log line with `outcome`.
fn reload(node: &Node, keys: &str, outcome: &str) {
    let before = node.log().matches(outcome).count();
    fs::write(&node.key_file, keys).unwrap();
    node.signal(Signal::SIGHUP);
    wait_until("the keys to be read", || node.log().matches(outcome).count() > before);
}

#[test]
fn keygen_makes_a_new_key_in_a_private_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    assert!(ringway(&["keygen"]).stdout(file.reopen().unwrap()).status().unwrap().success());
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(ringway::read_keys(&file).unwrap().count(), 1);
    assert_ne!(read(&file), ringway(&["keygen"]).text());
}

#[test]
fn the_key_rotates_under_traffic_while_a_node_is_down() {
    let mut cluster = Cluster::of(3);
    let (old, new) = (cluster.key.clone(), ringway(&["keygen"]).text());
    let load = Load::start(&cluster[1], 2_000);
    cluster[2].stop();
    reload(&cluster[0], "not a key", "the old keys stay");
    for keys in [format!("{old}{new}"), format!("{new}{old}"), new.clone()] {
        let rounds = |node: &Node| node.metric("ringway_delivered_total");
        cluster.running().for_each(|node| reload(node, &keys, "read the key file again"));
        // Datagrams sealed before a step must arrive before the next one.
        for node in cluster.running() {
            let before = rounds(node);
            wait_until("traffic under these keys", || rounds(node) > before + 200.0);
        }
    }

    cluster[2].start();
    wait_until("the node to name the mismatch", || {
        cluster[2].log().lines().any(|line| line.contains("WARN") && line.contains("key"))
    });
    assert_eq!(cluster[2].status()["ranges"], serde_json::json!([]));
    reload(&cluster[2], &new, "read the key file again");
    cluster.settle();
    load.lost_nothing();

    for node in cluster.running() {
        let shown = node.log() + &node.metrics() + &node.status().to_string();
        assert!(!shown.contains(&old[..16]) && !shown.contains(&new[..16]));
    }
}

#[test]
fn a_client_port_that_is_not_on_loopback_needs_the_key() {
    let mut cluster = Cluster::empty();
    let node = cluster.add(&["--echo"]);
    // The wildcard is not a loopback address, and yet can be reached without leaving loopback.
    node.client = free_ports(Ipv4Addr::UNSPECIFIED.into());
    node.start();
    node.client = (node.listen.ip(), node.client.port()).into();
    cluster.settle();
    let node = &cluster[0];

    node.cli(&["send", "k", "v", "--timeout", "300ms"]).fails(1, &[]);
    wait_until("the drop to be counted", || node.dropped("unsealed") > 0);
    let wrong = cluster.dir.path().join("wrong.key");
    fs::write(&wrong, ringway(&["keygen"]).text()).unwrap();
    node.cli(&["send", "k", "v", "--key-file"]).arg(wrong).fails(1, &["key"]);
    assert_eq!(node.metric("ringway_delivered_total"), 0.0);

    assert_eq!(node.cli(&["send", "k", "v", "--key-file"]).arg(&node.key_file).text(), "v\n");
    let mut load = node.cli(&["load", "--json", "--rate=500", "--duration=200ms", "--key-file"]);
    let report = load.arg(&node.key_file).json();
    assert_eq!(report["replied"], report["sent"]);
}

/// Runs `keygen --client` on the node's present keys, into a file beside them.
fn client_key(node: &Node, name: &str, more: &[&str]) -> PathBuf {
    let path = node.key_file.with_file_name(name);
    let mut keygen = ringway(&["keygen", "--client", "--key-file"]);
    fs::write(&path, keygen.arg(&node.key_file).args(more).text()).unwrap();
    path
}

#[test]
fn a_client_key_works_for_as_long_as_one_of_its_cluster_keys() {
    let cluster = Cluster::of(1);
    let node = &cluster[0];
    let send = |key: &PathBuf| {
        let mut send = node.cli(&["send", "k", "v", "--key-file"]);
        send.arg(key);
        send
    };
    let (first, second) = (client_key(node, "first", &[]), client_key(node, "second", &[]));
    assert_ne!(read(&first), read(&second));
    assert!(!read(&first).contains(&cluster.key[..16]));
    assert_eq!(send(&first).text(), "v\n");

    let new = ringway(&["keygen"]).text();
    reload(node, &format!("{}{new}", cluster.key), "read the key file again");
    let renewed = client_key(node, "renewed", &["--renew", first.to_str().unwrap()]);
    assert_eq!(read(&renewed).lines().collect::<Vec<_>>()[..1], [read(&first).trim()]);
    reload(node, &new, "read the key file again");
    assert_eq!(send(&renewed).text(), "v\n");
    send(&second).fails(1, &["client key"]);
}

#[test]
fn only_the_cluster_key_makes_or_renews_client_keys() {
    let dir = tempfile::tempdir().unwrap();
    let write = |name: &str, arguments: &[&str]| {
        let path = dir.path().join(name);
        fs::write(&path, ringway(arguments).text()).unwrap();
        path.into_os_string().into_string().unwrap()
    };
    let (ours, theirs) = (write("ours", &["keygen"]), write("theirs", &["keygen"]));
    let client = write("client", &["keygen", "--client", "--key-file", &ours]);
    ringway(&["keygen", "--client"]).fails(2, &["--key-file"]);
    ringway(&["keygen", "--key-file", &ours]).fails(2, &["--client"]);
    ringway(&["keygen", "--client", "--key-file", &client]).fails(2, &["needs the cluster key"]);
    ringway(&["keygen", "--client", "--key-file", &theirs, "--renew", &client])
        .fails(2, &["--renew", "not a client key"]);
    ringway(&["keygen", "--client", "--key-file", &ours, "--renew", "/no/such/file"])
        .fails(2, &["--renew", "cannot read"]);
}

#[test]
fn a_node_refuses_to_run_on_a_client_key() {
    let cluster = Cluster::of(1);
    let key = client_key(&cluster[0], "client", &[]);
    let mut check = ringway(&["run", "--check", "--init", "--key-file"]);
    check.arg(&key).arg("--data-dir").arg(cluster.dir.path().join("other"));
    check.fails(2, &["key-file", "needs the cluster key"]);
    reload(&cluster[0], &read(&key), "needs the cluster key");
    assert_eq!(cluster[0].cli(&["send", "k", "v", "--key-file"]).arg(&key).text(), "v\n");
}

#[test]
fn a_node_that_is_kept_to_aes_gcm_works_with_other_nodes_and_refuses_aegis_clients() {
    let mut cluster = Cluster::of(1);
    cluster.add(&["--echo", "--cipher", "aes-gcm"]).start();
    cluster.settle();
    let send = |node: &Node, key: &str| {
        let mut send = node.cli(&["send", key, "v", "--key-file"]);
        send.arg(&node.key_file);
        send
    };
    send(&cluster[1], "k").fails(1, &["only AES-GCM"]);
    wait_until("the drop to be counted", || cluster[1].dropped("wrong_cipher") > 0);
    for key in 0..20 {
        assert_eq!(send(&cluster[1], &key.to_string()).args(["--cipher", "aes-gcm"]).text(), "v\n");
        assert_eq!(cluster[1].cli(&["send", &key.to_string(), "v"]).text(), "v\n");
    }
    assert!(cluster.running().all(|node| node.metric("ringway_delivered_total") > 0.0));
}
