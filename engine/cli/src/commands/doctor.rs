//! `ringway doctor`.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use console::style;
use ringway::{Consistency, DropReason, Sickness, Unready};
use serde_json::json;

use super::status::tolerance;
use crate::{
    admin::{
        client::Admin,
        cluster::{ClusterView, NodeView, State},
        views::{MemberView, StatusView},
    },
    output::{self, counted},
};

/// Drops that point at a fault of the set-up, each with its cure.
const CURES: [(DropReason, &str); 9] = [
    (
        DropReason::WrongKey,
        "a peer or client has another key file; compare the fingerprints from `ringway run --check`",
    ),
    (
        DropReason::WrongVersion,
        "a peer or client runs a release with another wire version; 0.1.0 speaks version 1 and cannot share a cluster with this node: stop all nodes, upgrade them, and start all",
    ),
    (
        DropReason::WrongCluster,
        "a node of another cluster sends here; correct its --join or --cluster",
    ),
    (
        DropReason::Unsealed,
        "a client sends without the key to a port that needs it; give it --key-file",
    ),
    (
        DropReason::KernelBuffer,
        "datagrams came faster than they were read; raise net.core.rmem_max or --shards",
    ),
    (DropReason::Overloaded, SHEDDING_CURE),
    (
        DropReason::XdpRingFull,
        "datagrams came faster than they were read; raise --shards, and the device's queues with ethtool -L",
    ),
    (DropReason::NoHandler, "attach an application to a node, or run with --echo"),
    (DropReason::NoForwardTarget, "give every node --forward-to"),
];

const SHEDDING_CURE: &str = "more came than the handler could take; look at `ringway top`, and add nodes or make the handler faster";

const HOT_KEY_CURE: &str = "one key has one shard, so more nodes cannot help; split the key, send it less, or make its calls faster";

/// Room for the largest saved routing table.
const DISK_FREE_MIN: u64 = 16 << 20;

const RIVAL_CURE: &str = "choose one cluster; stop the nodes of the other, empty their data directories, and start them with --join";

/// A finding about the host or the node, with its cure unless it is fine.
struct Check {
    name: &'static str,
    finding: String,
    advice: Option<String>,
}

pub fn run(admin: Admin, json: bool) -> Result<()> {
    let of_host = |ringway::Check { name, finding, advice, .. }| Check { name, finding, advice };
    let mut checks: Vec<_> = ringway::check_host().into_iter().map(of_host).collect();
    let status = admin.status();
    match &status {
        Ok(status) => checks.extend(check_node(admin, status)?),
        Err(error) => checks.push(fine("node", format!("not checked: {error}"))),
    }
    if json {
        let checks = checks.iter().map(|Check { name, finding, advice }| {
            json!({ "name": name, "ok": advice.is_none(), "finding": finding, "advice": advice })
        });
        output::json(&json!({ "checks": checks.collect::<Vec<_>>() }))?;
    } else {
        print(&checks)?;
    }
    // What the host lacks only costs speed; keys with no owner or with two are a failure.
    let Ok(status) = status else { return Ok(()) };
    ensure!(status.ready, "the node is not ready");
    ensure!(status.rivals.is_empty(), "a second cluster serves the same keys");
    Ok(())
}

fn print(checks: &[Check]) -> Result<()> {
    let width = checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
    for Check { name, finding, advice } in checks {
        let mark = if advice.is_some() { style("mend").yellow() } else { style("ok  ").green() };
        output::line(format_args!("{mark}  {name:width$}  {}", output::printable(finding)))?;
        if let Some(advice) = advice {
            output::line(format_args!("      {:width$}  → {}", "", output::printable(advice)))?;
        }
    }
    Ok(())
}

fn check_node(admin: Admin, status: &StatusView) -> Result<Vec<Check>> {
    let members = admin.members()?;
    let mut checks = vec![match &status.unready_reason {
        None => fine("node", format!("{} is ready", status.name)),
        Some(reason) => {
            Check { name: "node", finding: reason.clone(), advice: Some(cure(reason).into()) }
        }
    }];

    if !status.missing_arbiters.is_empty() {
        let missing = status.missing_arbiters.join(", ");
        let advice = Some(format!("start {missing}, each with its data directory and its name"));
        checks.push(Check {
            name: "arbiters",
            finding: format!("no answer from {missing}"),
            advice,
        });
    }
    checks.extend(check_disk(status));
    checks.extend(status.rivals.iter().map(|rival| Check {
        name: "rival",
        finding: format!("{rival} was founded apart from this one, and serves the same keys"),
        advice: Some(RIVAL_CURE.into()),
    }));

    if let Some(why) = status.no_keys_reason.as_ref().filter(|_| status.ready) {
        checks.push(fine("keys", format!("none: {why}")));
    }
    if status.sick_reason.is_some() && !status.ranges.is_empty() {
        let finding = "it keeps its keys, since too few other nodes are well".into();
        let advice = Some("look for a cause that the nodes share".into());
        checks.push(Check { name: "keys", finding, advice });
    }
    if !members.is_empty() {
        checks.push(check_peers(status, &members));
    }

    if status.consistency == Some(Consistency::Exclusive) && status.ready {
        let advice = match members.len().max(status.arbiters.len()) {
            _ if status.failures_tolerated > 0 => None,
            ..3 => Some("run at least three nodes, so that any one may crash"),
            _ => Some("bring stopped nodes back, or wait a few seconds while arbiters are added"),
        };
        let finding = format!("the cluster can take {}", tolerance(status));
        checks.push(Check { name: "arbiters", finding, advice: advice.map(String::from) });
    }

    match admin.cluster() {
        Ok(cluster) => checks.extend(check_load(&cluster)),
        Err(error) => checks.push(fine("load", format!("not checked: {error}"))),
    }

    let metrics = admin.metrics()?;
    for (reason, cure) in CURES {
        let series = format!("ringway_dropped_total{{reason=\"{}\"}} ", reason.label());
        let count = metrics.lines().find_map(|line| line.strip_prefix(&series)?.parse().ok());
        if let Some(count @ 1..) = count {
            let finding = format!("{} since the start: {reason}", output::count(count));
            checks.push(Check { name: "drops", finding, advice: Some(cure.into()) });
        }
    }
    Ok(checks)
}

fn check_load(cluster: &ClusterView) -> Vec<Check> {
    let advice = match cluster.nodes.iter().find(|it| it.share > 0.0 && it.movable == Some(false)) {
        Some(NodeView { name, .. }) => {
            format!(
                "{SHEDDING_CURE}; no keys move for load while {name} is not movable, see --rebalance"
            )
        }
        None => SHEDDING_CURE.into(),
    };
    let mut checks = Vec::new();
    for node in &cluster.nodes {
        let Some(load) = node.load.filter(|load| load.shed_per_second > 0.0) else { continue };
        let part = load.shed_per_second / (load.shed_per_second + load.messages_per_second);
        let (rate, part) =
            (output::count(load.shed_per_second.ceil() as u64), output::percent(part));
        let finding =
            format!("{} is shedding {rate} messages a second, {part} of its own", node.name);
        checks.push(Check { name: "load", finding, advice: Some(advice.clone()) });
    }
    for key in cluster.hot_keys.iter().filter(|key| key.too_hot) {
        let finding = format!("the key {} on {} is too hot for any node", key.text(), key.node);
        checks.push(Check { name: "hot key", finding, advice: Some(HOT_KEY_CURE.into()) });
    }
    if checks.is_empty() {
        let silent = cluster.nodes.iter().filter(|node| node.state == State::Silent).count();
        let unknown = if silent > 0 { format!(", but {silent} did not answer") } else { "".into() };
        checks.push(fine("load", format!("no node sheds{unknown}")));
    }
    checks
}

fn check_disk(status: &StatusView) -> Option<Check> {
    if status.store_failing {
        let advice = "make room in it or mend it; until then the node has no vote, and would not start again";
        let finding = "the node cannot write to its data directory".into();
        return Some(Check { name: "disk", finding, advice: Some(advice.into()) });
    }
    let free = status.disk_free_bytes?;
    let advice =
        "the disk is full or nearly so; make room, or the node may be unable to save its state";
    let finding = format!("{} bytes free for the data directory", output::count(free));
    Some(Check { name: "disk", finding, advice: (free < DISK_FREE_MIN).then(|| advice.into()) })
}

fn check_peers(status: &StatusView, members: &[MemberView]) -> Check {
    let addresses: Vec<_> = members.iter().map(|member| member.node.address).collect();
    let on_loopback = addresses.iter().filter(|address| address.ip().is_loopback()).count();
    let mut names = HashSet::new();
    let advice = if on_loopback > 0 && on_loopback < members.len() {
        Some("some advertise a loopback address, which other hosts cannot reach; set their --advertise".into())
    } else if let Some(twin) = members.iter().find(|member| !names.insert(&member.node.name)) {
        Some(format!("several are named {}; give each its own --name", twin.node.name))
    } else {
        let absent = status.arbiters.iter().find(|seat| !addresses.contains(seat));
        // A node of a very large cluster knows only its own region.
        let knows_all = members.iter().map(|member| member.share).sum::<f64>() > 0.999;
        absent.filter(|_| knows_all).map(|seat| {
            format!("the arbiter at {seat} is not among them; start it, or check the path to it")
        })
    };
    Check { name: "peers", finding: counted(members.len() as u64, "live member"), advice }
}

/// What to do about a node that gives `reason` for not being ready.
pub fn cure(reason: &str) -> &'static str {
    let cures = [
        (
            Unready::Joining,
            "for a new cluster run `ringway init` once; else check --join, that all nodes have the same key file and --cluster, and that UDP passes on the --listen port and the next",
        ),
        (
            Unready::SilentPeers,
            "start every node that --join names; `ringway init` lists the silent ones, and can found a cluster without them",
        ),
        (
            Unready::GivingWay,
            "start the other nodes of the old cluster, so that it has a ring to join",
        ),
        (
            Unready::NoQuorum,
            "start the arbiters that `ringway status` lists as missing; if most are gone for good, or the only one has a new address, see `ringway recover --help`",
        ),
        (
            Unready::Isolated,
            "check that UDP passes both ways between this node's --advertise address and its peers",
        ),
        (Unready::ApplicationDown, "start the application that attaches to this node"),
        (
            Unready::Sick(Sickness::DataPortCut),
            "let UDP pass both ways on the port above --listen, between this node and its peers",
        ),
        (
            Unready::Sick(Sickness::HandlerStuck),
            "find the call that does not return, or restart the application",
        ),
        (
            Unready::Sick(Sickness::CallsHang),
            "check what the handler waits for, such as its database",
        ),
        (
            Unready::Sick(Sickness::ServerRefuses),
            "start the server at --forward-to, or correct that address",
        ),
    ];
    let known = cures.into_iter().find(|(unready, _)| unready.to_string() == reason);
    known.map_or("this passes by itself within seconds", |(_, cure)| cure)
}

fn fine(name: &'static str, finding: String) -> Check {
    Check { name, finding, advice: None }
}
