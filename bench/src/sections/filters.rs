//! The bytes that tell a returning node who is online, beside the patent's two schemes.

use std::{collections::HashSet, f64::consts::LN_2};

use anyhow::Result;
use fastrand::Rng;
use ringway_proto::control::tables::filter::Filter;
use ringway_sim::rejoin;

use super::Section;
use crate::{
    data::{Data, figures, number},
    lab::Lab,
    output::{Lines, Page, Scale},
    workloads::TABLE_ENTRIES,
};

const OURS: &str = "ringway";
const EXCHANGE: &str = "whole exchange";
const PERCENTS: [usize; 7] = [2, 10, 30, 50, 70, 90, 98];
/// The patent's bits an entry for the filter of offline nodes.
const OFFLINE_BITS: f64 = 8.0;
const TABLES: u64 = 20;

pub const FILTERS: Section = Section {
    name: "filters",
    title: "Simulated: a returning node's filter",
    needs: &[],
    measure,
    render,
};

/// A textbook Bloom filter, with the best number of probes for its size.
struct Plain {
    set: HashSet<u64>,
    bits: u64,
    probes: u64,
    seed: u64,
}

impl Plain {
    fn of(entries: &[u64], bits_per_entry: f64, seed: u64) -> Plain {
        let bits = (entries.len() as f64 * bits_per_entry).ceil().max(1.0) as u64;
        let probes = (bits_per_entry * LN_2).round().max(1.0) as u64;
        let empty = Plain { set: HashSet::new(), bits, probes, seed };
        Plain { set: entries.iter().flat_map(|&entry| empty.places(entry)).collect(), ..empty }
    }

    fn places(&self, entry: u64) -> impl Iterator<Item = u64> {
        let mut rng = Rng::with_seed(entry ^ self.seed);
        (0..self.probes).map(move |_| rng.u64(..self.bits))
    }

    fn holds(&self, entry: u64) -> bool {
        self.places(entry).all(|place| self.set.contains(&place))
    }

    fn bytes(&self) -> usize {
        self.bits.div_ceil(8) as usize
    }
}

/// One filter of the offline nodes. Returns its bytes, and the live nodes taken for offline.
fn one_level(online: &[u64], offline: &[u64]) -> (usize, usize) {
    let filter = Plain::of(offline, OFFLINE_BITS, 0);
    (filter.bytes(), online.iter().filter(|&&entry| filter.holds(entry)).count())
}

/// A coarse filter of the online nodes, then one of its false matches, unless that cannot pay.
fn two_levels(online: &[u64], offline: &[u64]) -> (usize, usize) {
    let odds = online.len() as f64 / (LN_2 * LN_2 * offline.len() as f64 * OFFLINE_BITS);
    let bits_per_entry = -odds.ln() / (LN_2 * LN_2);
    if bits_per_entry <= 0.0 {
        return one_level(online, offline);
    }
    let first = Plain::of(online, bits_per_entry, u64::MAX);
    let false_matches: Vec<_> =
        offline.iter().copied().filter(|&entry| first.holds(entry)).collect();
    let (bytes, wrong) = one_level(online, &false_matches);
    (first.bytes() + bytes, wrong)
}

fn iterative(online: &[u64], offline: &[u64]) -> Result<(usize, usize)> {
    let bytes = Filter::build(online, offline).encode();
    let filter = Filter::decode(&bytes)?;
    Ok((bytes.len(), filter.online(online).count_zeros() + filter.online(offline).count_ones()))
}

fn measure(_: &Lab) -> Result<Data> {
    let mut data = Data::default();
    for seed in 0..TABLES {
        let mut rng = Rng::with_seed(seed);
        let table: Vec<u64> = (0..TABLE_ENTRIES).map(|_| rng.u64(..)).collect();
        for percent in PERCENTS {
            let (online, offline) = table.split_at(TABLE_ENTRIES * percent / 100);
            for (name, (bytes, wrong)) in [
                (OURS, iterative(online, offline)?),
                ("two levels", two_levels(online, offline)),
                ("one level", one_level(online, offline)),
            ] {
                let figures = figures([("bytes", bytes as f64), ("wrong", wrong as f64)]);
                data.push(name, percent as f64, figures);
            }
        }
    }
    for percent in PERCENTS.map(|percent| percent as f64) {
        let options = rejoin::Options { entries: TABLE_ENTRIES, online: percent / 100.0, seed: 1 };
        let report = rejoin::run(&options)?;
        let figures = figures([
            ("total_bytes", report.total_bytes as f64),
            ("copy_bytes", report.copy_bytes as f64),
            ("wrong_entries", report.wrong_entries as f64),
        ]);
        data.push(EXCHANGE, percent, figures);
    }
    Ok(data)
}

fn render(data: &Data, page: &mut Page) {
    page.text(&format!(
        "Which of 4,096 saved entries are online, over {TABLES} random tables. ringway's iterative \
         filter is counted as encoded, headers and whole cache lines included. The patent's one- \
         and two-level filters are counted as bare bits. They are smaller when most nodes are \
         online, but take live nodes for offline:"
    ));
    let shares: Vec<_> =
        data.xs().iter().map(|&share| format!("{}% online", number(share))).collect();
    let head =
        |first| [first].into_iter().chain(shares.iter().map(String::as_str)).collect::<Vec<_>>();
    let row = |label: &str, name, figure| {
        let cells = data.curve(name, figure).into_iter().map(|(_, value)| value.show());
        [label.into()].into_iter().chain(cells).collect()
    };
    let filters = data.series().into_iter().filter(|&name| name != EXCHANGE);
    page.table(&head("Wrong entries"), filters.map(|name| row(name, name, "wrong")));
    let (x, y) = (("online, %", Scale::Linear), ("bytes", Scale::Linear));
    let title = "Filter size for 4,096 entries (simulated)";
    page.lines("filters", Lines { title, x, y, series: Lines::of(data, "bytes") });
    page.text(
        "The filter is only part of coming back: the node must also learn where ranges start now. \
         The real protocol's whole exchange, with headers, for one seed:",
    );
    let rows = [
        ("bytes, with a saved table", "total_bytes"),
        ("bytes, with none", "copy_bytes"),
        ("wrong entries afterwards", "wrong_entries"),
    ];
    page.table(&head(""), rows.map(|(label, figure)| row(label, EXCHANGE, figure)));
}
