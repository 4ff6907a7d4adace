//! The files under `deploy/` fit the program.

use std::{fs, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    cluster::{Cluster, Node},
    program::{Finish, PROGRAM, read, repository, ringway, wait_until},
};

fn queries() -> Vec<String> {
    let dashboard: Value =
        serde_json::from_str(&read(repository("deploy/grafana/ringway.json"))).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    targets.map(|target| target["expr"].as_str().unwrap().into()).collect()
}

#[test]
fn the_dashboard_and_the_alerts_use_only_metrics_that_exist() {
    let metrics = Cluster::of(1)[0].metrics();
    for text in queries().into_iter().chain([read(repository("deploy/prometheus/alerts.yaml"))]) {
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
        let names: Vec<_> = words.filter(|word| word.starts_with("ringway_")).collect();
        assert!(!names.is_empty(), "{text}");
        let exists = |name: &&str| match name.strip_suffix("_bucket") {
            Some(name) => metrics.contains(&format!("# TYPE {name} histogram")),
            None => metrics.contains(&format!("# TYPE {name} ")),
        };
        assert!(names.iter().all(exists), "{names:?}");
    }
}

#[test]
fn the_sample_settings_are_valid() {
    let mut cluster = Cluster::empty();
    let mut check = ringway(&["run", "--check", "--json", "--config"]);
    check
        .arg(repository("deploy/systemd/ringway.toml"))
        .arg("--key-file")
        .arg(&cluster.add(&[]).key_file);
    let settings = &check.json()["settings"];
    assert!(settings["data-dir"] == "/var/lib/ringway" && settings["init"] == false, "{settings}");
}

/// The path of one of the manifest's probes.
fn probe(name: &str) -> String {
    let manifest = read(repository("deploy/kubernetes/ringway.yaml"));
    let (_, path) = manifest.split_once(name).unwrap().1.split_once("path: ").unwrap();
    path.split(',').next().unwrap().trim_matches('"').into()
}

/// Starts nodes that all join through a list of them all, as every recipe has them do.
fn waiting_for_init(flags: &[&[&str]]) -> Cluster {
    let mut cluster = Cluster::empty();
    let all: Vec<_> = flags.iter().map(|_| cluster.add(&[]).listen.to_string()).collect();
    for (node, flags) in cluster.nodes.iter_mut().zip(flags) {
        node.flags = flags.iter().map(|&flag| flag.into()).collect();
        node.flags.push(format!("--join={}", all.join(",")));
        node.start();
        assert_eq!(node.status()["ready"], false);
        assert_eq!(node.get(&probe("livenessProbe")).unwrap().0, 200);
    }
    cluster
}

/// `ringway init` as in a container: with no terminal, and the directory in a variable.
fn init(node: &Node) -> bool {
    ringway(&["init"]).env("RINGWAY_DATA_DIR", &node.data_dir).fed(b"").status.success()
}

#[test]
fn nodes_with_the_same_settings_wait_until_init_founds_one_cluster() {
    for nodes in [1, 3] {
        let cluster = waiting_for_init(&vec![&["--echo"][..]; nodes]);
        wait_until("init to succeed", || init(&cluster[0]));
        cluster.settle();
        let founded = cluster[0].status()["cluster_id"].clone();
        assert!(cluster.running().all(|node| init(node) && node.status()["cluster_id"] == founded));
    }
}

#[test]
fn a_rollout_stops_at_a_node_whose_application_does_not_attach() {
    let cluster = waiting_for_init(&[&["--echo"], &[]]);
    wait_until("init to succeed", || init(&cluster[0]));
    let (good, broken) = (&cluster[0], &cluster[1]);
    broken.cli(&["status", "--wait=90s"]).text();
    broken.cli(&["status", "--wait=300ms", "--handler"]).fails(1, &["not ready"]);
    assert_eq!(broken.get(&probe("readinessProbe")).unwrap().0, 503);
    good.cli(&["status", "--wait=90s", "--handler"]).text();
    wait_until("the probe to pass", || good.get(&probe("readinessProbe")).unwrap().0 == 200);
}

#[test]
#[ignore = "needs promtool"]
fn promtool_sees_each_alert_fire_when_it_should() {
    let [alerts, tests] =
        ["alerts", "alerts.test"].map(|name| repository(&format!("deploy/prometheus/{name}.yaml")));
    Command::new("promtool").args(["test", "rules"]).arg(&tests).text();
    let (tests, manual) = (read(tests), read(repository("docs/guides/deploying.md")));
    for name in read(alerts).lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.contains(name) && manual.contains(name), "{name}");
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_alerts_and_the_dashboards_queries() {
    let queries = queries().into_iter().map(|query| query.replace("$__rate_interval", "1m"));
    let rules: Vec<_> = (0..)
        .zip(queries)
        .map(|(n, expr)| serde_json::json!({ "record": format!("r{n}"), "expr": expr }))
        .collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &file,
        serde_json::json!({ "groups": [{ "name": "dashboard", "rules": rules }] }).to_string(),
    )
    .unwrap();
    Command::new("promtool")
        .args(["check", "rules"])
        .arg(file.path())
        .arg(repository("deploy/prometheus/alerts.yaml"))
        .text();
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_unit() {
    let dir = TempDir::new().unwrap();
    let unit = dir.path().join("ringway.service");
    fs::write(
        &unit,
        read(repository("deploy/systemd/ringway.service"))
            .replace("/usr/local/bin/ringway", PROGRAM),
    )
    .unwrap();
    let mut verify = Command::new("systemd-analyze");
    let verdict = verify.arg("verify").arg(&unit).fed(b"");
    let said = String::from_utf8_lossy(&verdict.stderr);
    assert!(verdict.status.success() && !said.contains("ringway.service"), "{said}");

    // At this level it prints the unit as systemd has understood it.
    let understood = verify.env("SYSTEMD_LOG_LEVEL", "debug").text();
    assert!(understood.contains("TimeoutStartSec: 1min\n"), "a start must end: {understood}");
    assert!(read(unit).contains("\nStartLimitIntervalSec=0\n"), "retries must not end");
}
