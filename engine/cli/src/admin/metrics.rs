//! `/metrics`, in Prometheus's text format.

use std::{collections::HashSet, fmt};

use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder, NoLabelSet, prometheus_text},
    metrics::{MetricType, TypedMetric, counter::ConstCounter, gauge::ConstGauge},
    registry::{Metric, Registry},
};
use ringway::{
    Histogram, Metrics, Occupancy, ShardMetrics, StateMetrics, Status, Traffic, Unready,
};

use crate::logs;

/// Hop counts below this get a series each. Longer paths are rare even at 10^12 nodes.
const HOPS_APART: usize = 8;

type Labels = Vec<(&'static str, String)>;

/// The registry of one scrape. It ends the name of each counter with `_total`.
struct Page(Registry);

/// Every metric of a node.
pub fn page(status: &Status, members: usize, metrics: &Metrics) -> String {
    let mut page = Page(Registry::with_prefix("ringway"));
    page.node(status, members);
    page.messages(metrics);
    page.times(metrics);
    page.state(metrics);
    page.traffic(metrics);
    page.queues(metrics);
    let mut text = String::new();
    prometheus_text::encode(&mut text, &page.0).expect("a String takes any text");
    text
}

impl Page {
    fn node(&mut self, status: &Status, members: usize) {
        let info = [
            label("name", &status.name),
            label("cluster", &status.cluster_name),
            label("io", status.io),
            label("version", env!("CARGO_PKG_VERSION")),
        ];
        self.family("info", "Who the node is; always 1", [(info.concat(), ConstGauge::new(1))]);
        self.gauge("ready", "1 while the node is ready", status.unready.is_none());
        let expects_keys = !status.keyless.is_some_and(Unready::is_intended);
        self.gauge("expects_keys", "0 while the node is meant to own no keys", expects_keys);
        self.gauge("drained", "1 while the node is drained", status.is_drained);
        self.gauge("weight", "The node's share relative to the others'", status.weight);
        self.gauge("movable", "1 if the node's keys may be moved for balance", status.is_movable);
        let moves = [("shift", status.shifts), ("relocation", status.relocations)];
        self.counters("balance_moves", "Times that it gave keys away for balance", "kind", moves);
        self.gauge("sick", "1 while the node cannot do its keys' work", status.sickness.is_some());
        self.gauge("members", "Live members that the node knows, itself included", members);
        self.gauge("shards", "Event loops", status.shards);

        let share = status.ranges.iter().fold(0.0, |sum, (range, _)| sum + range.share());
        let left = status.lease_left.unwrap_or_default().as_secs_f64();
        let [share, left] = [share, left].map(ConstGauge::new);
        self.0.register("served_share", "The fraction of the ring that the node may serve", share);
        self.gauge("served_ranges", "Ranges that the node may serve", status.ranges.len());
        self.0.register("lease_left_seconds", "Time left on the first lease to end", left);
        let epoch = status.ranges.iter().map(|(_, epoch)| epoch.0).max().unwrap_or(0);
        let (upper, lower) = (epoch >> 48, epoch << 16 >> 16);
        self.gauge("epoch_generation", "The upper 16 bits of the highest epoch served", upper);
        self.gauge("epoch_sequence", "The lower 48 bits of the highest epoch served", lower);
        self.gauge("arbiter", "1 if the node is an arbiter", status.arbiter);
        self.gauge("arbiters", "Seats in the roster of arbiters", status.arbiters.len());
        let tolerated = status.failures_tolerated;
        self.gauge("failures_tolerated", "Arbiters that may fail before leases stop", tolerated);
        let rivals: HashSet<_> = status.rivals.iter().map(|rival| rival.cluster).collect();
        self.gauge("rival_clusters", "Other clusters of the same name met lately", rivals.len());
        let lost = ConstCounter::new(logs::dropped());
        self.0.register("log_lines_dropped", "Log lines lost to a slow reader", lost);
    }

    fn messages(&mut self, metrics: &Metrics) {
        let mut count = |name, help, read: fn(&ShardMetrics) -> u64| {
            self.counters(name, help, "shard", metrics.shards.iter().map(read).enumerate());
        };
        count("delivered", "Messages that ended at this node", |s| s.delivered);
        count("forwarded", "Messages sent on to another node", |s| s.forwarded);
        count("strays", "Messages passed to another shard", |s| s.strays);
        count("entered", "Messages that entered the ring at this node", |s| s.entered);
        count("queued", "Messages that had to wait", |s| s.queued);
        count("handed_back", "Calls that the application returned unstarted", |s| s.handed_back);
        count("route_checks", "Questions before the use of a doubted route", |s| s.route_checks);
        count("missteered", "Datagrams that reached another shard's socket", |s| s.missteered);
        count("xdp_received", "Datagrams that arrived by AF_XDP", |s| s.xdp_received);
        count("xdp_sent", "Datagrams that left by AF_XDP", |s| s.xdp_sent);
        count("loop_turns", "Turns of the event loop", |s| s.turns);
        count("gso_failures", "Times that segmentation offload failed", |s| s.gso_failures);
        let drops = metrics.dropped.iter().map(|(why, count)| (why.label(), count));
        self.counters("dropped", "Datagrams and messages that went no further", "reason", drops);

        let mut buckets = [0; HOPS_APART + 1];
        for (hops, count) in metrics.shards.iter().flat_map(|s| s.hops.iter().enumerate()) {
            buckets[hops.min(HOPS_APART)] += count;
        }
        let hops = buckets.into_iter().enumerate().map(|(hops, count)| {
            let or_more = if hops == HOPS_APART { "+" } else { "" };
            (format!("{hops}{or_more}"), count)
        });
        self.counters(
            "delivered_by_hops",
            "Delivered messages by the hops they took",
            "hops",
            hops,
        );
    }

    fn times(&mut self, metrics: &Metrics) {
        let (mut handler, mut queue) = (Histogram::default(), Histogram::default());
        for shard in &metrics.shards {
            handler.merge(&shard.handler_time);
            queue.merge(&shard.queue_wait);
        }
        let mut add = |name, help, times| self.0.register(name, help, Times(times));
        add("handler_seconds", "From the start of a call to its answer", handler);
        add("queue_wait_seconds", "How long a delivered message waited at this node", queue);
        add(
            "hand_over_seconds",
            "How long gained keys' state took to come",
            metrics.hand_over_time,
        );
    }

    fn state(&mut self, metrics: &Metrics) {
        let shards = || metrics.shards.iter().map(|shard| shard.state);
        let mut count = |name, help, read: fn(StateMetrics) -> u64| {
            self.counters(name, help, "shard", shards().map(read).enumerate());
        };
        count("state_given_keys", "Keys whose state went to another node", |s| s.keys_given);
        count("state_given_bytes", "The bytes of that state", |s| s.bytes_given);
        count("state_taken_keys", "Keys whose state came here", |s| s.keys_taken);
        count("state_taken_bytes", "The bytes of that state", |s| s.bytes_taken);
        count("state_fetched_keys", "Keys asked for ahead of the others", |s| s.keys_fetched);
        count("state_losses", "Times that a key or a range lost its state", |s| s.losses);
        let transfers: u64 = shards().map(|state| state.transfers).sum();
        self.gauge("state_transfers", "Transfers of state that are under way", transfers);
    }

    fn traffic(&mut self, metrics: &Metrics) {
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
            let (name, help) = (|way| format!("{way}_{unit}"), |way| format!("{what} {way}"));
            let received = metrics.shards.iter().map(|s| read(s.received)).enumerate();
            self.counters(&name("received"), &help("received by shards"), "shard", received);
            let sent = metrics.shards.iter().map(|s| read(s.sent)).enumerate();
            self.counters(&name("sent"), &help("sent by shards"), "shard", sent);
            let total = ConstCounter::new(read(metrics.control_received));
            self.0.register(name("control_received"), help("received on the control port"), total);
            let sent = layers.map(|(layer, traffic)| (layer, read(traffic)));
            self.counters(
                &name("control_sent"),
                &help("sent from the control port"),
                "layer",
                sent,
            );
        }
    }

    fn queues(&mut self, metrics: &Metrics) {
        let sizes = |read: fn(&Occupancy) -> usize| {
            let shards = metrics.shards.iter().enumerate();
            let owners = shards.map(|(n, shard)| (label("shard", n), &shard.queues));
            let owners = owners.chain([(label("shard", "control"), &metrics.queues)]);
            owners.flat_map(move |(owner, queues)| {
                queues.iter().map(move |queue| {
                    let labels = [owner.clone(), label("queue", queue.name)].concat();
                    (labels, ConstGauge::new(read(queue) as u64))
                })
            })
        };
        self.family("queue_length", "What a queue or table holds", sizes(|queue| queue.len));
        self.family("queue_bound", "What a queue or table may hold", sizes(|queue| queue.bound));
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl TryInto<u64>) {
        self.0.register(name, help, ConstGauge::new(value.try_into().unwrap_or(u64::MAX)));
    }

    fn counters(
        &mut self,
        name: &str,
        help: &str,
        by: &'static str,
        counts: impl IntoIterator<Item = (impl ToString, u64)>,
    ) {
        let series = counts.into_iter().map(|(key, n)| (label(by, key), ConstCounter::new(n)));
        self.family(name, help, series);
    }

    fn family<M: Metric + TypedMetric>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, M)>,
    ) {
        self.0.register(name, help, Series(series.into_iter().collect()));
    }
}

fn label(name: &'static str, value: impl ToString) -> Labels {
    vec![(name, value.to_string())]
}

/// A histogram that is already counted.
#[derive(Debug)]
struct Times(Histogram);

impl EncodeMetric for Times {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let Times(times) = self;
        let bounded = times.buckets().map(|(bound, count)| (bound.as_micros() as f64 / 1e6, count));
        // The library wants each bucket's own count, and takes the largest bound for none.
        let buckets =
            bounded.chain([(f64::MAX, times.count())]).scan(0, |below, (bound, count)| {
                Some((bound, count - std::mem::replace(below, count)))
            });
        let (sum, buckets) = (times.sum().as_secs_f64(), buckets.collect::<Vec<_>>());
        encoder.encode_histogram::<NoLabelSet>(sum, times.count(), &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

/// Series that keep their order, which the library's `Family` does not.
#[derive(Debug)]
struct Series<M>(Vec<(Labels, M)>);

impl<M: EncodeMetric + TypedMetric> EncodeMetric for Series<M> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        self.0.iter().try_for_each(|(labels, metric)| metric.encode(encoder.encode_family(labels)?))
    }

    fn metric_type(&self) -> MetricType {
        M::TYPE
    }
}
