//! What each command prints, for people and as JSON.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    os::unix::net::UnixDatagram,
    path::Path,
    process::Stdio,
};

use nix::{
    fcntl::{FcntlArg, fcntl},
    sys::signal::Signal,
};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    cluster::{Cluster, Node, free_ports},
    program::{Finish, PATIENCE, Running, exit_of, ringway, wait_until},
};

#[track_caller]
fn has_numbers(report: &Value, fields: &str) {
    for field in fields.split(' ') {
        assert!(report[field].is_number(), "{field} in {report}");
    }
}

#[test]
fn commands_describe_a_cluster_and_send_through_it() {
    let cluster = Cluster::of(2);
    let node = &cluster[1];
    let status = node.cli(&["status"]).text();
    assert!(
        ["n1", "ready", "arbiters", "can take", "EPOCH"].iter().all(|word| status.contains(word)),
        "{status}"
    );
    let members = node.cli(&["members"]).text();
    assert_eq!(
        members.lines().filter(|line| line.contains('%') && line.contains('█')).count(),
        2,
        "{members}"
    );

    let key = "a b&c=d+é%41";
    let owner = node.cli(&["owner", key, "--json"]).json();
    let reply = node.cli(&["send", key, "hello\n\x1b", "--json"]).json();
    assert!(reply["reply"] == "hello\n\x1b" && reply["owner"] == owner["name"], "{reply} {owner}");
    assert!(reply["epoch"].is_string() && reply["hops"] == u8::from(owner["name"] != "n1"));
    node.cli(&["send", &"k".repeat(256), "v"]).fails(1, &["too_large"]);

    let report = node
        .cli(&[
            "load",
            "--rate",
            "1000",
            "--duration",
            "300ms",
            "--size",
            "64",
            "--batch",
            "1",
            "--json",
        ])
        .json();
    has_numbers(&report, "sent replied lost messages_per_second datagrams_per_second");
    has_numbers(&report["latency_us"], "p50 p99 p999 max");
    assert!(report["sent"] == report["replied"] && report["lost"] == 0, "{report}");
    node.cli(&["load", "--size", "2000000"]).fails(2, &["size"]);
    assert!(node.cli(&["doctor"]).text().contains("at least three nodes"));
}

#[test]
fn send_streams_lines_in_order() {
    let cluster = Cluster::of(1);
    let send = |args: &[&str], input: &str| {
        let output = cluster[0].cli(&["send"]).args(args).fed(input.as_bytes());
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.code().unwrap(), stdout, stderr)
    };
    let numbers: String = (0..2000).map(|n| format!("{n}\n")).collect();
    assert_eq!(send(&["key"], &numbers), (0, numbers.clone(), String::new()));
    assert_eq!(
        send(&[], "\u{feff}a one\r\n\r\n  b\ttwo words\nc\nd  last").1,
        "one\ntwo words\n\n last\n"
    );
    assert_eq!(send(&["key", "--one-way"], "a\nb\n"), (0, String::new(), String::new()));

    let (code, replies, errors) =
        send(&[], &format!("a 1\nb {}\nc 3\n", "x".repeat((1 << 20) + 1)));
    assert_eq!((code, replies.as_str()), (1, "1\n3\n"));
    assert!(errors.contains("line 2") && errors.contains("too_large"), "{errors}");
}

#[test]
fn send_fails_unless_its_one_way_messages_are_confirmed() {
    let cluster = Cluster::of(1);
    let mut send = cluster[0].cli(&["send", "key", "--one-way", "--timeout", "2s"]);
    let mut send = send.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut input = send.stdin.take().unwrap();
    writeln!(input, "arrives").unwrap();
    wait_until("the line to arrive", || cluster[0].metric("ringway_delivered_total") > 0.0);
    cluster[0].freeze();
    writeln!(input, "does not").unwrap();
    drop(input);
    let output = send.wait_with_output().unwrap();
    cluster[0].signal(Signal::SIGCONT);
    assert_eq!(output.status.code(), Some(1), "{output:?}");
}

#[test]
fn a_command_without_a_node_says_so() {
    let mut cluster = Cluster::empty();
    let node = cluster.add(&[]);
    for command in [&["status"][..], &["members"], &["owner", "k"], &["watch"]] {
        node.cli(command).fails(1, &["no node answers", &node.admin.to_string()]);
    }
    node.cli(&["send", "k", "v"]).fails(1, &[&node.client.to_string()]);
    let silent = free_ports(node.client.ip()).to_string();
    ringway(&["load", "--duration=100ms", "--timeout=100ms", "--client", &silent])
        .fails(1, &[&silent]);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    for command in [
        &["keygen"][..],
        &["completions", "bash"],
        &["simulate", "hops", "--nodes=10", "--lookups=1"],
    ] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let output = ringway(command).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(ringway(&["completions", shell]).text().contains("key-file"));
    }
}

#[test]
fn watch_and_the_logs_follow_a_join_and_a_leave() {
    let mut cluster = Cluster::empty();
    cluster.add(&["--echo", "--log-format", "json"]).start();
    cluster.settle();
    let watch = |flags: &[&str]| {
        let mut command = cluster[0].cli(&["watch"]);
        let mut watch = Running(
            command.args(flags).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap(),
        );
        BufReader::new(watch.0.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        watch
    };
    let watches = [watch(&[]), watch(&["--json"])];
    cluster.add(&["--echo"]).start();
    cluster.settle();
    cluster[1].signal(Signal::SIGINT);
    cluster[1].exits_cleanly();
    cluster.settle();
    cluster[0].stop();

    let [seen, json] = watches.map(|mut watch| {
        assert_eq!(exit_of(&mut watch).code(), Some(1));
        io::read_to_string(watch.0.stdout.take().unwrap()).unwrap()
    });
    let mut events = json.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert!(events.any(|event| event["event"] == "member_left" && event["name"] == "n1"), "{json}");
    assert!(
        ["n1 joined", "lost ", "n1 left", "serving "].iter().all(|words| seen.contains(words)),
        "{seen}"
    );
    let log = cluster[0].log();
    assert!(
        log.lines().all(|line| serde_json::from_str::<Value>(line).unwrap()["message"].is_string())
    );
    assert!(log.contains("n1"), "{log}");
}

#[test]
fn a_log_that_nobody_reads_does_not_hold_a_node_up() {
    let (_unread, mut log) = io::pipe().unwrap();
    let capacity = fcntl(&log, FcntlArg::F_GETPIPE_SZ).unwrap();
    log.write_all(&vec![0; capacity as usize]).unwrap();
    let mut cluster = Cluster::empty();
    let node = cluster.add(&["--echo"]);
    node.process = Some(Running(node.command().stderr(log).spawn().unwrap()));
    cluster.settle();
    assert_eq!(cluster[0].cli(&["send", "k", "v"]).text(), "v\n");
    cluster[0].stop();
}

/// Starts a node as systemd would, and checks what `/readyz` says once the start has ended.
fn systemd_hears_of_a_start(node: &mut Node, readiness: u16) {
    let path = node.data_dir.with_extension("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let hear = |word: &str| {
        let mut buffer = [0; 256];
        wait_until(word, || {
            systemd.recv(&mut buffer).is_ok_and(|n| buffer[..n].starts_with(word.as_bytes()))
        });
    };
    let mut command = node.command();
    command.env("NOTIFY_SOCKET", path);
    node.spawn(command);
    hear("READY=1");
    assert_eq!(node.get("/readyz").unwrap().0, readiness);
    hear("WATCHDOG=1");
    node.signal(Signal::SIGTERM);
    hear("STOPPING=1");
}

#[test]
fn a_start_under_systemd_ends_when_the_node_is_ready() {
    systemd_hears_of_a_start(Cluster::empty().add(&[]), 200);
}

#[test]
fn a_node_that_waits_for_its_peers_does_not_hold_up_the_boot() {
    let mut cluster = Cluster::empty();
    cluster.add(&[]);
    systemd_hears_of_a_start(cluster.add(&[]), 503);
}

#[test]
fn only_a_status_that_waits_fails_on_an_unready_node() {
    let mut cluster = Cluster::empty();
    cluster.add(&[]);
    let node = cluster.add(&[]);
    node.start();
    node.status();
    assert!(node.cli(&["status"]).text().contains("not ready"));
    node.cli(&["status", "--wait=100ms"]).fails(1, &["not ready"]);
    assert!(ringway(&["status", "--help"]).text().contains("Only --wait fails"));
}

#[test]
fn simulations_report_their_figures() {
    let cases = [
        ("faults --runs 1", "runs violations"),
        ("hops --nodes 1e12 --lookups 5", "mean_hops p99_hops table_entries misrouted"),
        (
            "churn --nodes 8 --duration 2s --table-budget 129",
            "table_bytes_per_node_second liveness_bytes_per_node_second first_hop_hit_rate",
        ),
        ("rejoin --entries 64 --online 0.5", "filter_bytes total_bytes wrong_entries"),
        ("balance --nodes 3", "max_share_over_mean"),
    ];
    for (words, fields) in cases {
        has_numbers(
            &ringway(&["simulate"]).args(words.split(' ')).args(["--seed", "1", "--json"]).json(),
            fields,
        );
    }
    assert!(
        ringway(&["simulate", "hops", "--nodes=10", "--lookups=1"]).text().contains("mean hops")
    );
    ringway(&["simulate", "hops", "--nodes", "0"]).fails(2, &["nodes"]);
}

/// How many processes work in a directory under `scratch`.
fn processes_in(scratch: &Path) -> usize {
    let directories = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| fs::read_link(entry.ok()?.path().join("cwd")).ok());
    directories.filter(|directory| directory.starts_with(scratch)).count()
}

fn is_clean(scratch: &Path) -> bool {
    processes_in(scratch) == 0 && fs::read_dir(scratch).unwrap().count() == 0
}

#[test]
fn the_demo_measures_a_leave_and_a_crash() {
    let scratch = TempDir::new().unwrap();
    let mut demo = ringway(&["demo", "--json", "--nodes=4", "--duration=200ms"]);
    let report = demo.env("TMPDIR", scratch.path()).env("RINGWAY_CLUSTER", "not a name").json();
    has_numbers(&report, "messages_per_second failover_ms");
    assert!(report["io"].is_string() && report["nodes"] == 4, "{report}");
    assert!(
        report["misrouted"] == 0 && report["lost_on_leave"] == 0 && report["replies_checked"] != 0,
        "{report}"
    );
    assert!(is_clean(scratch.path()));
}

#[test]
fn the_demo_cleans_up_when_interrupted_or_killed() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let scratch = TempDir::new().unwrap();
        let mut demo = ringway(&["demo", "--json"]);
        let mut demo =
            Running(demo.env("TMPDIR", scratch.path()).stderr(Stdio::null()).spawn().unwrap());
        wait_until("a node to start", || processes_in(scratch.path()) > 0);
        demo.signal(signal).unwrap();
        assert!(!exit_of(&mut demo).success());
        wait_until("the nodes and their files to go", || is_clean(scratch.path()));
    }
}
