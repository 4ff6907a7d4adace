//! The files under `deploy/` fit the program.

use std::{fs, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    cluster::Cluster,
    program::{Finish, PROGRAM, read, repository, ringway},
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
        assert!(names.iter().all(|name| metrics.contains(&format!("# TYPE {name} "))), "{names:?}");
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
    assert_eq!(check.json()["settings"]["data-dir"], "/var/lib/ringway");
}

#[test]
fn only_the_first_pod_may_found_a_cluster() {
    let manifest = read(repository("deploy/kubernetes/ringway.yaml"));
    let script = manifest.lines().skip_while(|line| line.trim() != "- |").skip(1);
    let script: Vec<_> = script.take_while(|line| line.starts_with(&" ".repeat(14))).collect();
    let script = script
        .join("\n")
        .replace("exec ringway run", &format!("exec {PROGRAM} run --check --json"));
    let mut cluster = Cluster::empty();
    let key_file = &cluster.add(&[]).key_file;
    for (pod, bootstrap, init) in
        [("ringway-0", "true", true), ("ringway-10", "true", false), ("ringway-0", "", false)]
    {
        let mut shell = crate::program::clean("sh");
        shell.args(["-c", &script]).env("RINGWAY_KEY_FILE", key_file);
        shell.envs([
            ("RINGWAY_NAME", pod),
            ("BOOTSTRAP", bootstrap),
            ("RINGWAY_JOIN", "127.0.0.1:1"),
        ]);
        assert_eq!(shell.json()["settings"]["init"], init, "{pod} {bootstrap}");
    }
}

#[test]
fn pods_that_all_join_through_the_service_form_one_cluster() {
    let mut cluster = Cluster::empty();
    let service: Vec<_> = (0..3).map(|_| cluster.add(&[]).listen.to_string()).collect();
    for node in cluster.nodes.iter_mut().rev() {
        node.flags =
            vec![format!("--join={}", service.join(",")), format!("--init={}", node.name == "n0")];
        node.start();
        node.status();
    }
    cluster.settle();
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
    let verdict = Command::new("systemd-analyze").arg("verify").arg(unit).fed(b"");
    let said = String::from_utf8_lossy(&verdict.stderr);
    assert!(verdict.status.success() && !said.contains("ringway.service"), "{said}");
}
