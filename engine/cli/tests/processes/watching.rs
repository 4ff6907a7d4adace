//! `top`, `status --cluster`, and what `doctor` and the metrics say of load.

use std::{thread, time::Duration};

use nix::sys::signal::Signal;
use ringway::Message;
use serde_json::Value;

use crate::{
    cluster::Cluster,
    program::{Finish, PATIENCE, wait_for, wait_until},
};

const HOSTILE: &[u8] = b"hot\x1b[2J\n\xff\xe6\x9d\xb1";

fn column(sample: &Value, field: &str) -> Vec<Value> {
    sample["nodes"].as_array().unwrap().iter().map(|node| node[field].clone()).collect()
}

#[test]
fn any_node_shows_the_whole_cluster_and_names_a_hot_key_only_to_local_callers() {
    let mut cluster = Cluster::empty();
    for flags in [&["--echo", "--lease=10s"][..], &["--counter", "--shards=2"], &[]] {
        cluster.add(flags).start();
    }
    cluster.settle();
    let (router, client) = (&cluster[2], cluster[0].connect());
    // A key cools down, and a busy host makes a node miss a survey.
    let sample = wait_for("the hot key to be shown", || {
        let keys = (0..300).map(|n| if n < 200 { HOSTILE.into() } else { vec![n as u8] });
        client.request_many(keys.map(|key: Vec<u8>| (key, "")));
        let is_shown = router.cli(&["top"]).text().contains(r"hot\u{1b}[2J\n\xff東");
        let sample = is_shown.then(|| router.cli(&["top", "--json"]).json())?;
        let is_whole = !column(&sample, "state").contains(&"silent".into());
        (is_whole && !sample["hot_keys"][0].is_null()).then_some(sample)
    });
    let hottest = &sample["hot_keys"][0];
    assert_eq!(hottest["key"], *String::from_utf8_lossy(HOSTILE));
    assert_eq!(
        (&hottest["key_hex"], &hottest["too_hot"]),
        (&hex::encode(HOSTILE).into(), &false.into())
    );
    assert_eq!(column(&sample, "name"), ["n0", "n1", "n2"]);
    assert_eq!(column(&sample, "movable"), [true, true, false]);
    assert!(cluster.running().all(|node| !node.metrics().contains("hot")));
    let calls = |name| cluster.running().map(|node| node.metric(name)).sum::<f64>();
    assert_eq!(calls("ringway_handler_seconds_count"), calls("ringway_delivered_total"));
    assert_eq!(calls("ringway_queue_wait_seconds_count"), calls("ringway_delivered_total"));

    let asked_as = |host| {
        let request = format!("GET /v1/cluster HTTP/1.1\r\nHost: {host}\r\n\r\n");
        let answer = router.exchange(request.as_bytes()).unwrap();
        serde_json::from_str::<Value>(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
    };
    assert_eq!(asked_as("localhost:7411")["hot_keys_withheld"], false);
    let outside = asked_as("example.com");
    assert_eq!((&outside["hot_keys_withheld"], column(&outside, "name").len()), (&true.into(), 3));
    assert_eq!(outside["hot_keys"], Value::Array(Vec::new()));

    // As the node's own variable, which `status --cluster` must not take for its flag.
    wait_until("every node to say how it is", || {
        let table = router.cli(&["status", "--cluster"]).env("RINGWAY_CLUSTER", "ringway").text();
        table.contains("3 nodes: 3 ready") && table.contains("has no handler")
    });
    cluster[1].signal(Signal::SIGSTOP);
    wait_until("a node to be shown as silent", || {
        let health = router.cli(&["status", "--cluster", "--json"]).json();
        column(&health, "state") == ["ready", "silent", "ready"]
    });
}

#[test]
fn doctor_reports_a_node_that_sheds_and_names_the_key_that_is_too_hot() {
    let mut cluster = Cluster::empty();
    cluster.add(&["--lease=5s"]).start();
    let router = &cluster[0];
    let slow = cluster
        .embed("slow")
        .handler(|_| |_: Message| thread::sleep(Duration::from_millis(5)))
        .start()
        .unwrap();
    slow.wait_ready(PATIENCE).unwrap();
    let doctor = || router.cli(&["doctor"]).fed(b"").stdout;
    assert!(String::from_utf8(doctor()).unwrap().contains("no node sheds"));

    let client = router.connect().with_timeout(Duration::from_millis(300));
    let flood = || client.request_many((0..2000).map(|_| ("celebrity", "")));
    let said = wait_for("doctor to report the flood", || {
        flood();
        let said = String::from_utf8(doctor()).unwrap();
        (said.contains("too hot") && said.contains("slow is shedding")).then_some(said)
    });
    assert!(said.contains("the key celebrity on slow is too hot"), "{said}");
    assert!(said.contains("--rebalance"), "{said}");
    wait_until("top to mark the key", || {
        flood();
        router.cli(&["top"]).text().contains("(too hot) celebrity")
    });
    slow.abort();
}
