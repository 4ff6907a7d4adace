//! A counter for each key, through the public client, beside a Valkey cluster's `INCR` and NATS.

use std::cell::LazyCell;

use anyhow::Result;
use ringway::{Cipher, ClientOptions};

use super::{
    Section,
    requests::{Case, interleave},
};
use crate::{
    data::{Data, Figures, Rounds},
    lab::{Callers, Cluster, Lab, Language, Service, Tool, Usage, Valkey, buffers},
    output::{Goal, Page},
};

const VALKEY: &str = "Valkey";
const REDIS_CRATE: &str = "Valkey, `redis` crate";
const NATS: &str = "NATS";
const FUTURES: &str = "futures";
const BATCH: &str = "batch call";
const THREADS: &str = "threads";
const VISITS: &str = "`HashMap` handler";
const AEGIS: &str = "AEGIS";
const AES_GCM: &str = "AES-GCM";

const NEEDS: &[Tool] = &[Tool::Ringway, Tool::Valkey, Tool::Nats, Tool::Peers];

const COLUMNS: &[(&str, &str)] = &[
    ("Per CPU-second of servers", Usage::SERVERS),
    ("Of the client", Usage::CLIENT),
    ("Of both", Usage::TOGETHER),
    ("A second", "per_second"),
    ("p50, µs", "p50_us"),
    ("p99, µs", "p99_us"),
    ("Forwarded, %", "forwarded_percent"),
    ("Connections", "connections"),
];

/// Servers start at their first use, so that a run of one case waits for no others.
fn started<T>(servers: &Result<T>) -> Result<&T> {
    servers.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))
}

fn call(lab: &Lab, ring: &Result<Cluster>, callers: Callers, cipher: Cipher) -> Result<Figures> {
    let ring = started(ring)?;
    let options = ClientOptions { keys: Some(ring.keys()?), cipher, ..ClientOptions::default() };
    callers.measure(lab, (ring.client, options), &ring.processes)
}

/// Measures `--counter` nodes under each of `callers`, then `others`, then as many Valkey nodes
/// and NATS responders.
fn race(
    lab: &Lab,
    (nodes, in_flight): (usize, usize),
    callers: [(&str, Callers); 2],
    others: &[Case<'_>],
) -> Result<Data> {
    let ring = LazyCell::new(|| Cluster::counting(lab, nodes));
    let valkey = LazyCell::new(|| {
        let valkey = Valkey::start(lab, nodes)?;
        Ok((valkey.best_splits(lab, in_flight)?, valkey))
    });
    let ours: [Case<'_>; _] = [
        (callers[0].0, &|| call(lab, &ring, callers[0].1, Cipher::default())),
        (callers[1].0, &|| call(lab, &ring, callers[1].1, Cipher::default())),
    ];
    // The crate's keys are not `valkey-benchmark`'s, so one cluster for both would hold twice as many.
    let through_crate = LazyCell::new(|| Service::valkey(lab, nodes));
    let nats = LazyCell::new(|| Service::nats(lab, nodes, Language::Rust));
    let tasks = |service| {
        started::<Service>(service)?.measure(lab, Language::Rust, &format!("tasks={in_flight}"))
    };
    let theirs: [Case<'_>; _] = [
        (VALKEY, &|| started(&valkey).and_then(|(splits, valkey)| valkey.measure(lab, splits))),
        (REDIS_CRATE, &|| tasks(&through_crate)),
        (NATS, &|| tasks(&nats)),
    ];
    interleave(lab, &[&ours, others, &theirs].concat())
}

fn lead(data: &Data, page: &mut Page, work: &str, ours: &str) {
    page.lead(work, [ours, VALKEY, NATS].map(|series| data.of(series, Usage::TOGETHER)));
}

fn against_valkey(data: &Data, series: &str, figure: &str) -> Rounds {
    data.of(series, figure).over(&data.of(VALKEY, figure))
}

fn target(data: &Data, page: &mut Page, work: &str, (series, figure): (&str, &str), goal: Goal) {
    page.target(work, VALKEY, against_valkey(data, series, figure), goal);
}

pub const COUNTER: Section = Section {
    name: "counter",
    title: "A counter on three nodes, 768 requests in flight",
    needs: NEEDS,
    measure: |lab| {
        let ring = LazyCell::new(|| Cluster::embedding(lab, 3));
        let visits = || call(lab, &ring, Callers::Tasks(768), Cipher::default());
        let callers = [(FUTURES, Callers::Tasks(768)), (BATCH, Callers::Batches(768))];
        race(lab, (3, 768), callers, &[(VISITS, &visits)])
    },
    render: |data, page| {
        page.text(
            "A sealed `Client` with default settings increments 100,000 keys on `--counter` nodes: \
             from 768 tokio tasks that each await one request at a time, or with `request_many`. \
             The `HashMap` handler keeps its counts in the standard library's map. Valkey runs \
             `INCR` over plain TCP under `valkey-benchmark --cluster`, with the same number in \
             flight split over the number of connections that suits it best, and again \
             under the same tasks through the `redis` crate. NATS is one server on plain TCP, with a \
             subject and a Rust responder in place of each node; the tasks use `async-nats`.",
        );
        lead(data, page, "Rust tasks, 3 nodes", FUTURES);
        lead(data, page, "Rust batches, 3 nodes", BATCH);
        page.series_table(data, COLUMNS);
        page.text(&format!(
            "With the `HashMap` handler, the servers do {} times Valkey's work per CPU-second, and \
             servers and client together {} times.",
            against_valkey(data, VISITS, Usage::SERVERS).show(),
            against_valkey(data, VISITS, Usage::TOGETHER).show(),
        ));
        let rows = [
            ("counter, 768 futures, servers alone", (FUTURES, Usage::SERVERS), 3.0),
            ("counter, 768 futures, with the client", (FUTURES, Usage::TOGETHER), 2.0),
            ("counter, batch call, with the client", (BATCH, Usage::TOGETHER), 4.0),
        ];
        for (work, figure, least) in rows {
            target(data, page, work, figure, Goal::AtLeast(least));
        }
    },
};

pub const FEW: Section = Section {
    name: "few",
    title: "A counter on three nodes, 3 requests in flight",
    needs: NEEDS,
    measure: |lab| {
        race(lab, (3, 3), [(FUTURES, Callers::Tasks(3)), (THREADS, Callers::Threads(3))], &[])
    },
    render: |data, page| {
        page.text(
            "The same with three tasks, or three threads that make blocking calls on one `Client`. \
             `valkey-benchmark` has one connection to each node.",
        );
        page.series_table(data, COLUMNS);
        for series in [FUTURES, THREADS] {
            let rows = [
                ("with the client", Usage::TOGETHER, Goal::AtLeast(1.0)),
                ("p50", "p50_us", Goal::AtMost(1.0)),
                ("p99", "p99_us", Goal::AtMost(1.0)),
            ];
            for (what, figure, goal) in rows {
                target(data, page, &format!("counter, 3 {series}, {what}"), (series, figure), goal);
            }
        }
    },
};

pub const SIXTEEN: Section = Section {
    name: "sixteen",
    title: "A counter on 16 nodes, 4,096 requests in flight",
    needs: NEEDS,
    measure: |lab| {
        let callers = [(FUTURES, Callers::Tasks(4096)), (BATCH, Callers::Batches(4096))];
        race(lab, (16, 4096), callers, &[])
    },
    render: |data, page| {
        page.text("The same on 16 nodes of each kind.");
        lead(data, page, "Rust tasks, 16 nodes", FUTURES);
        page.series_table(data, COLUMNS);
        for series in [FUTURES, BATCH] {
            let work = format!("counter, 16 nodes, {series}, with the client");
            target(data, page, &work, (series, Usage::TOGETHER), Goal::AtLeast(2.0));
        }
    },
};

pub const BUFFERS: Section = Section {
    name: "buffers",
    title: "With stock socket buffers",
    needs: &[Tool::Ringway, Tool::Root],
    measure: |lab| {
        let loads = [
            (FUTURES, 3, Callers::Tasks(768)),
            (BATCH, 3, Callers::Batches(768)),
            (FUTURES, 16, Callers::Tasks(4096)),
        ];
        let mut data = Data::default();
        for (name, nodes, callers) in loads {
            let usual = Cluster::counting(lab, nodes);
            let stock = buffers::with_stock_caps(|| Cluster::counting(lab, nodes));
            let measure = |ring| call(lab, ring, callers, Cipher::default());
            for _ in lab.sweep_rounds() {
                let series = |caps| format!("{name}, {nodes} nodes, {caps}");
                data.push(&series("as elsewhere"), 0.0, measure(&usual)?);
                data.push(&series("stock"), 0.0, buffers::with_stock_caps(|| measure(&stock))?);
            }
        }
        Ok(data)
    },
    render: |data, page| {
        page.text(&format!(
            "No figure in this report needs any sysctl but `net.core.rmem_max` and `net.core.wmem_max`. \
             Here the counter runs again with both at the {} bytes that most distributions ship, for \
             the nodes and the client. Up to three rounds.",
            buffers::STOCK_BYTES
        ));
        page.series_table(data, &COLUMNS[..6]);
    },
};

pub const CIPHERS: Section = Section {
    name: "ciphers",
    title: "AEGIS against AES-GCM",
    needs: &[Tool::Ringway],
    measure: |lab| {
        let ring = Cluster::counting(lab, 3);
        let batches = |cipher| call(lab, &ring, Callers::Batches(768), cipher);
        let cases: [Case<'_>; _] =
            [(AEGIS, &|| batches(Cipher::Aegis)), (AES_GCM, &|| batches(Cipher::AesGcm))];
        interleave(lab, &cases)
    },
    render: |data, page| {
        page.text("The batch call on three `--counter` nodes, with each cipher at the client.");
        page.series_table(data, &COLUMNS[..6]);
        let ratio = data.of(AEGIS, Usage::TOGETHER).over(&data.of(AES_GCM, Usage::TOGETHER));
        page.target("counter, batch call, AEGIS", AES_GCM, ratio, Goal::AtLeast(1.0));
    },
};
