//! `ringway status`.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use ringway::Consistency;

use crate::{
    admin::{client::Admin, cluster::ClusterView, views::StatusView},
    output::{self, counted},
    settings::{AdminTarget, parse},
};

#[derive(clap::Args)]
#[command(after_help = "\
Only --wait fails on a node that is not ready. Without it, any node that answers gives exit 0.")]
pub struct Args {
    /// First wait until the node is ready, for at most this long
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    #[arg(num_args = 0..=1, default_missing_value = "1m")]
    wait: Option<Duration>,
    /// With --wait, also wait until the node has a handler and serves its keys
    #[arg(long, requires = "wait")]
    handler: bool,
    /// Ask every member, and show their health in one table
    #[arg(long = "cluster")]
    whole_cluster: bool,
    #[command(flatten)]
    target: AdminTarget,
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let admin = args.target.admin();
    let status =
        args.wait.map_or_else(|| admin.status(), |limit| when_ready(admin, limit, args.handler))?;
    if args.whole_cluster {
        return print_cluster(&admin.cluster()?, &status, json);
    } else if json {
        return output::json(&status);
    }
    let cluster = match (&status.cluster_id, status.consistency) {
        (Some(id), Some(Consistency::Exclusive)) => format!("{} ({id}), exclusive", status.cluster),
        (Some(id), _) => format!("{} ({id}), available", status.cluster),
        (None, _) => format!("{}, not joined", status.cluster),
    };
    let moves = if status.movable { "movable" } else { "not movable" };
    let mut fields = vec![
        ("node", format!("{} at {}", status.name, status.address)),
        (
            "state",
            status
                .unready_reason
                .as_ref()
                .map_or("ready".into(), |why| format!("not ready: {why}"))
                + if status.drained { ", drained" } else { "" },
        ),
        ("id", status.id.clone()),
        ("cluster", cluster),
        ("balance", format!("weight {}, {moves} for load", status.weight)),
        (
            "engine",
            format!(
                "{} on {}, ringway {}",
                counted(status.shards as u64, "shard"),
                status.io,
                status.version
            ),
        ),
    ];
    if status.consistency == Some(Consistency::Exclusive) {
        let seats =
            status.arbiters.iter().map(|&seat| match seat == status.address && status.arbiter {
                true => format!("{seat} (this node)"),
                false => seat.to_string(),
            });
        fields.extend(
            seats.enumerate().map(|(n, seat)| (if n == 0 { "arbiters" } else { "" }, seat)),
        );
        fields.push(("can take", format!("{}, and any among other nodes", tolerance(&status))));
        if !status.missing_arbiters.is_empty() {
            fields.push(("missing", status.missing_arbiters.join(", ")));
        }
        if let Some(lease) = status.lease_ms.filter(|_| !status.ranges.is_empty()) {
            fields.push(("lease", format!("{} ms left of {lease}", status.lease_left_ms)));
        }
    }
    fields.extend(
        status.rivals.iter().map(|rival| ("rival", format!("{rival}; see `ringway doctor`"))),
    );
    output::fields(&fields)?;
    if status.ranges.is_empty() {
        let why = status.no_keys_reason.map(|why| format!(": {why}")).unwrap_or_default();
        return output::line(format_args!("\nThis node serves no keys{why}."));
    }
    let rows = status.ranges.iter().map(|range| {
        [range.start.clone(), range.end.clone(), output::percent(range.share), range.epoch.clone()]
    });
    output::line("")?;
    output::table(["START", "END", "SHARE", "EPOCH"], &rows.collect::<Vec<_>>())
}

/// `asked` is the node that has asked the others.
fn print_cluster(cluster: &ClusterView, asked: &StatusView, json: bool) -> Result<()> {
    let served: f64 = cluster.nodes.iter().filter(|it| it.load.is_some()).map(|it| it.share).sum();
    if json {
        return output::json(&serde_json::json!({
            "nodes": cluster.nodes,
            "served_share": served,
            "failures_tolerated": asked.failures_tolerated,
            "missing_arbiters": asked.missing_arbiters,
        }));
    }
    let rows = cluster.nodes.iter().map(|node| {
        [
            node.name.clone(),
            node.address.to_string(),
            node.state.word().into(),
            format!("{:>6}", node.weight),
            format!("{:>6}", output::percent(node.share)),
            node.arbiter.map_or("-", |is| if is { "yes" } else { "no" }).into(),
            node.reason.clone().unwrap_or_default(),
        ]
    });
    let headings = ["NAME", "ADDRESS", "STATE", "WEIGHT", " SHARE", "ARBITER", "REASON"];
    output::table(headings, &rows.collect::<Vec<_>>())?;
    let served = output::percent(served.min(1.0));
    output::line(format_args!("\n{}. They serve {served} of the ring.", cluster.headcount()))?;
    if asked.consistency == Some(Consistency::Exclusive) {
        output::line(format_args!("The cluster can take {}.", tolerance(asked)))?;
    }
    asked.missing_arbiters.iter().try_for_each(|arbiter| {
        output::line(format_args!("The arbiter {} does not answer.", output::printable(arbiter)))
    })
}

fn when_ready(admin: Admin, limit: Duration, needs_keys: bool) -> Result<StatusView> {
    let (_waiting, start) = (output::spinner("waiting for the node"), Instant::now());
    loop {
        let why = match admin.status() {
            Ok(StatusView { unready_reason: Some(why), .. }) => why,
            Ok(StatusView { no_keys_reason: Some(why), no_keys_intended: false, .. })
                if needs_keys =>
            {
                why
            }
            Ok(status) => return Ok(status),
            Err(error) => error.to_string(),
        };
        if start.elapsed() >= limit {
            bail!("not ready after {}: {why}", humantime::format_duration(limit));
        }
        thread::sleep(Duration::from_millis(50));
    }
}

/// How many failures the cluster can take, in words.
pub fn tolerance(status: &StatusView) -> String {
    let arbiters = counted(status.arbiters.len() as u64, "arbiter");
    format!("{} among its {arbiters}", counted(status.failures_tolerated as u64, "failure"))
}
