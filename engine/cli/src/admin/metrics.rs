//! `/metrics`, in Prometheus's text format.
//!
//! Label values are numbers, constants and checked names, so none needs escaping.

use std::{
    collections::HashSet,
    fmt::{Display, Write},
};

use ringway::{Metrics, Occupancy, ShardMetrics, Status, Traffic, Unready};

use crate::logs;

/// Hop counts below this get a series each. Longer paths are rare even at 10^12 nodes.
const HOPS_APART: usize = 8;

#[derive(Default)]
struct Page(String);

/// Every metric of a node.
pub fn page(status: &Status, members: usize, metrics: &Metrics) -> String {
    let mut page = Page::default();
    page.node(status, members);
    page.messages(metrics);
    page.traffic(metrics);
    page.queues(metrics);
    page.0
}

impl Page {
    fn node(&mut self, status: &Status, members: usize) {
        let Status { name, cluster_name: cluster, io, .. } = status;
        let version = env!("CARGO_PKG_VERSION");
        let info =
            format!(r#"{{name="{name}",cluster="{cluster}",io="{io}",version="{version}"}}"#);
        self.family("info", "Who the node is; always 1", [(info, 1)]);
        self.single("ready", "1 while the node is ready", u8::from(status.unready.is_none()));
        let expects_keys = status.keyless != Some(Unready::NoHandler);
        self.single("expects_keys", "0 until the node has had a handler", u8::from(expects_keys));
        let is_sick = u8::from(status.sickness.is_some());
        self.single("sick", "1 while the node cannot do its keys' work", is_sick);
        self.single("members", "Live members that the node knows, itself included", members);
        self.single("shards", "Event loops", status.shards);

        let share = status.ranges.iter().fold(0.0, |sum, (range, _)| sum + range.share());
        let left = status.lease_left.unwrap_or_default().as_secs_f64();
        let epoch = status.ranges.iter().map(|(_, epoch)| epoch.0).max().unwrap_or(0);
        self.single("served_share", "The fraction of the ring that the node may serve", share);
        self.single("served_ranges", "Ranges that the node may serve", status.ranges.len());
        self.single("lease_left_seconds", "Time left on the first lease to end", left);
        self.single(
            "epoch_generation",
            "The upper 16 bits of the highest epoch served",
            epoch >> 48,
        );
        self.single(
            "epoch_sequence",
            "The lower 48 bits of the highest epoch served",
            epoch << 16 >> 16,
        );
        self.single("arbiter", "1 if the node is an arbiter", u8::from(status.arbiter));
        self.single("arbiters", "Seats in the roster of arbiters", status.arbiters.len());
        self.single(
            "failures_tolerated",
            "Arbiters that may fail before leases stop",
            status.failures_tolerated,
        );
        let rivals: HashSet<_> = status.rivals.iter().map(|rival| rival.cluster).collect();
        self.single("rival_clusters", "Other clusters of the same name met lately", rivals.len());
        self.single("log_lines_dropped_total", "Log lines lost to a slow reader", logs::dropped());
    }

    fn messages(&mut self, metrics: &Metrics) {
        let shards = &metrics.shards;
        self.per_shard("delivered_total", "Messages that ended at this node", shards, |s| {
            s.delivered
        });
        self.per_shard("forwarded_total", "Messages sent on to another node", shards, |s| {
            s.forwarded
        });
        self.per_shard("strays_total", "Messages passed to another shard", shards, |s| s.strays);
        self.per_shard(
            "entered_total",
            "Messages that entered the ring at this node",
            shards,
            |s| s.entered,
        );
        self.per_shard("queued_total", "Messages that had to wait", shards, |s| s.queued);
        self.per_shard(
            "missteered_total",
            "Datagrams that reached another shard's socket",
            shards,
            |s| s.missteered,
        );
        let drops =
            metrics.dropped.iter().map(|(why, count)| (label("reason", why.label()), count));
        self.family("dropped_total", "Datagrams and messages that went no further", drops);

        let mut buckets = [0; HOPS_APART + 1];
        for (hops, count) in shards.iter().flat_map(|shard| shard.hops.iter().enumerate()) {
            buckets[hops.min(HOPS_APART)] += count;
        }
        let hops = buckets.into_iter().enumerate().map(|(hops, count)| {
            let or_more = if hops == HOPS_APART { "+" } else { "" };
            (label("hops", format_args!("{hops}{or_more}")), count)
        });
        self.family("delivered_by_hops_total", "Delivered messages by the hops they took", hops);
    }

    fn traffic(&mut self, metrics: &Metrics) {
        let shards = &metrics.shards;
        let layers = [
            ("ring", metrics.ring_sent),
            ("lease", metrics.lease_sent),
            ("table", metrics.table_sent),
        ];
        type Unit = (&'static str, &'static str, fn(Traffic) -> u64);
        let units: [Unit; 2] = [
            ("datagrams", "Datagrams", |t| t.datagrams),
            ("bytes", "UDP payload bytes", |t| t.bytes),
        ];
        for (unit, what, read) in units {
            let total = |name| format!("{name}_{unit}_total");
            self.per_shard(
                &total("received"),
                &format!("{what} received by shards"),
                shards,
                |s| read(s.received),
            );
            self.per_shard(&total("sent"), &format!("{what} sent by shards"), shards, |s| {
                read(s.sent)
            });
            self.single(
                &total("control_received"),
                &format!("{what} received on the control port"),
                read(metrics.control_received),
            );
            let sent = layers.map(|(layer, traffic)| (label("layer", layer), read(traffic)));
            self.family(
                &total("control_sent"),
                &format!("{what} sent from the control port"),
                sent,
            );
        }
        self.per_shard("loop_turns_total", "Turns of the event loop", shards, |s| s.turns);
        self.per_shard(
            "gso_failures_total",
            "Times that segmentation offload failed",
            shards,
            |s| s.gso_failures,
        );
    }

    fn queues(&mut self, metrics: &Metrics) {
        let shards =
            metrics.shards.iter().enumerate().map(|(n, shard)| (n.to_string(), &shard.queues));
        let mut queues: Vec<(String, Occupancy)> = Vec::new();
        for (shard, owned) in shards.chain([("control".into(), &metrics.queues)]) {
            queues.extend(
                owned.iter().map(|q| (format!(r#"{{shard="{shard}",queue="{}"}}"#, q.name), *q)),
            );
        }
        let lengths = queues.iter().map(|(labels, queue)| (labels.clone(), queue.len));
        self.family("queue_length", "What a queue or table holds", lengths);
        let bounds = queues.into_iter().map(|(labels, queue)| (labels, queue.bound));
        self.family("queue_bound", "What a queue or table may hold", bounds);
    }

    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help, [(String::new(), value)]);
    }

    fn per_shard(
        &mut self,
        name: &str,
        help: &str,
        shards: &[ShardMetrics],
        read: impl Fn(&ShardMetrics) -> u64,
    ) {
        self.family(
            name,
            help,
            shards.iter().enumerate().map(|(n, s)| (label("shard", n), read(s))),
        );
    }

    fn family<V: Display>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, V)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP ringway_{name} {help}.\n# TYPE ringway_{name} {kind}");
        for (labels, value) in samples {
            let _ = writeln!(self.0, "ringway_{name}{labels} {value}");
        }
    }
}

fn label(name: &str, value: impl Display) -> String {
    format!(r#"{{{name}="{value}"}}"#)
}
