//! Sections that run the simulator.

use std::{thread, time::Duration};

use anyhow::{Result, anyhow};
use hashring::HashRing;
use ringway_proto::control::tables::Spread;
use ringway_sim::{balance, churn, hops};

use super::Section;
use crate::{
    data::{Data, figures, number},
    lab::Lab,
    output::{Lines, Scale},
    workloads,
};

const RINGWAY: &str = "ringway";
const LOOKUPS: u64 = 5000;
/// Nodes and mean hops, as patent CN1681257 gives them.
const PATENT: [(f64, f64); 4] = [(1024.0, 1.0), (256e3, 2.02), (256e6, 3.54), (1e12, 5.5)];

pub const HOPS: Section = Section {
    name: "hops",
    title: "Simulated: hops",
    needs: &[],
    measure: |_| {
        let mut data = Data::default();
        for nodes in [100.0, 1024.0, 60e3, 256e3, 8e6, 256e6, 16e9, 1e12] {
            let options =
                hops::Options { nodes: nodes as u64, lookups: LOOKUPS, ..Default::default() };
            let report = hops::run(&options, |_, _| {})?;
            let small = hops::run(&hops::Options { region_nodes: 1024, ..options }, |_, _| {})?;
            let figures = figures([
                ("mean_hops", report.mean_hops),
                ("mean_hops_small", small.mean_hops),
                ("mean_checks", report.mean_checks),
                ("p99_hops", report.p99_hops.into()),
                ("table_entries", report.table_entries as f64),
                ("misrouted", (report.misrouted + small.misrouted) as f64),
            ]);
            data.push(RINGWAY, nodes, figures);
        }
        for (nodes, hops) in PATENT {
            data.push("patent", nodes, figures([("mean_hops", hops)]));
        }
        Ok(data)
    },
    render: |data, page| {
        let all = |figure| data.curve(RINGWAY, figure).into_iter().map(|(_, value)| value.max());
        page.text(&format!(
            "The product's next-hop routine makes {LOOKUPS} lookups at each size, over a population \
             that is drawn as they reach it. {} ended at the wrong node, and the mean table held \
             at most {} entries. The tables are ideal: none has a dead or missing entry. A hop \
             whose route has been idle waits for a check, which costs a round trip. The patent's figures are quoted from CN1681257, not measured.",
            all("misrouted").sum::<f64>(),
            number(all("table_entries").fold(0.0, f64::max)),
        ));
        let series = vec![
            ("ringway, mean".into(), data.curve(RINGWAY, "mean_hops")),
            ("ringway, regions of 1,024".into(), data.curve(RINGWAY, "mean_hops_small")),
            ("patent, mean".into(), data.curve("patent", "mean_hops")),
            ("ringway, p99".into(), data.curve(RINGWAY, "p99_hops")),
            ("ringway, checks".into(), data.curve(RINGWAY, "mean_checks")),
        ];
        let (x, y) = (("nodes", Scale::Log), ("hops", Scale::Linear));
        page.lines("hops", Lines { title: "Hops against nodes (simulated)", x, y, series });
    },
};

/// Ring sizes and simulated seconds: a smaller ring needs longer to see as many events.
const CHURN: [(usize, u64); 3] = [(64, 1200), (128, 900), (256, 600)];

pub const SPREAD: Section = Section {
    name: "spread",
    title: "Simulated: flood against tree",
    needs: &[],
    measure: measure_spread,
    render: |data, page| {
        page.text(
            "The real protocol under churn: three-hour lifetimes, half of all departures crashes, \
             and 1% loss. Events are forced to travel one way or the other, on the default budget, \
             for one seed, and both ways get the same events. Traffic is sent plus received, with headers, repair and table copies.",
        );
        let (x, y) = (("nodes", Scale::Log), ("table bytes a second, each node", Scale::Linear));
        let series = Lines::of(data, "table_bytes");
        page.lines("spread", Lines { title: "Flood against tree (simulated)", x, y, series });
        let mut rows = Vec::new();
        for nodes in data.xs() {
            for name in data.series() {
                let of = |figure| data.at(name, nodes, figure);
                let right = format!("{:.3}", of("first_hop_percent").median());
                let cells = [of("changes").show(), right, of("liveness_bytes").show()];
                rows.push([name.into(), number(nodes)].into_iter().chain(cells).collect());
            }
        }
        let head =
            ["", "Nodes", "Joins and departures", "First hop right, %", "Liveness bytes a second"];
        page.table(&head, rows);
    },
};

fn measure_spread(_: &Lab) -> Result<Data> {
    let mut data = Data::default();
    for (nodes, seconds) in CHURN {
        let run = move |spread| {
            let duration = Duration::from_secs(seconds);
            churn::run(&churn::Options { nodes, duration, spread, ..Default::default() }, |_, _| {})
        };
        let flood = thread::spawn(move || run(Spread::Flood));
        let tree = run(Spread::Tree)?;
        let flood = flood.join().map_err(|_| anyhow!("the simulator panicked"))??;
        let events = |it: &churn::Report| (it.schedule.clone(), it.leaves, it.crashes);
        anyhow::ensure!(events(&flood) == events(&tree), "flood and tree had different events");
        for (name, report) in [("flood", flood), ("tree", tree)] {
            let figures = figures([
                ("table_bytes", report.table_bytes_per_node_second),
                ("liveness_bytes", report.liveness_bytes_per_node_second),
                ("first_hop_percent", 100.0 * report.first_hop_hit_rate),
                ("changes", (report.joins + report.leaves + report.crashes) as f64),
                ("simulated_seconds", seconds as f64),
            ]);
            data.push(name, nodes as f64, figures);
        }
    }
    Ok(data)
}

pub const BALANCE: Section = Section {
    name: "balance",
    title: "Simulated: balance",
    needs: &[],
    measure: measure_balance,
    render: |data, page| {
        page.text(
            "The busiest node's share over the mean, for three seeds. ringway's real protocol \
             grows a ring one node at a time, with one position for each. `hashring` places its \
             positions at random, and its shares are counted from a million keys.",
        );
        let (x, y) = (("nodes", Scale::Log), ("busiest ÷ mean", Scale::Log));
        let series = Lines::of(data, "max_over_mean");
        page.lines("balance", Lines { title: "Balance (simulated)", x, y, series });
    },
};

fn measure_balance(lab: &Lab) -> Result<Data> {
    let keys = workloads::keys(1_000_000);
    let mut data = Data::default();
    for seed in lab.sweep_rounds().map(u64::from) {
        for nodes in [3, 5, 10, 30, 100] {
            let mut push =
                |name, value| data.push(name, nodes as f64, figures([("max_over_mean", value)]));
            push(
                RINGWAY,
                balance::run(&balance::Options { nodes, seed }, |_, _| {})?.max_share_over_mean,
            );
            for (name, positions) in [("hashring, 1 position", 1), ("hashring, 64 positions", 64)] {
                let mut ring = HashRing::new();
                ring.batch_add((0..nodes * positions).map(|at| (at % nodes, at, seed)).collect());
                let mut counts = vec![0; nodes];
                keys.iter()
                    .filter_map(|key| ring.get(key))
                    .for_each(|&(node, ..)| counts[node] += 1);
                let busiest = counts.into_iter().max().unwrap_or(0);
                push(name, (busiest * nodes) as f64 / keys.len() as f64);
            }
        }
    }
    Ok(data)
}
