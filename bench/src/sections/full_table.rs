//! A table of 65,536 nodes that come and go: what it costs a real node, and how fast it is searched.

use std::{
    hash::DefaultHasher,
    hint::black_box,
    net::Ipv4Addr,
    process::Command,
    slice,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use arc_swap::{ArcSwap, Cache};
use ringway_proto::{
    Id, Member, Time, control::tables::TableConfig, limits::route::BATCH_INTERVAL, snapshot::Routes,
};
use ringway_testbed::Site;
use tempfile::TempDir;

use super::{
    Section,
    in_memory::{HASHRINGS, RATE, RINGWAY, rate},
    requests::{Case, interleave},
};
use crate::{
    data::{Data, figures},
    lab::{Lab, NODES, Population, Process, Surroundings, on_cores, wait_until},
    output::Goal,
    workloads::{self, Xxh3},
};

const MIB: f64 = (1 << 20) as f64;
/// So many usual measurements are long enough for the node to save its table.
const LENGTH: u32 = 300;
const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);
const ALLOWED: &str = "allowed";

pub const NODE: Section = Section {
    name: "full-table",
    title: "One node with a table of 65,536",
    needs: &[],
    measure: measure_node,
    render: |data, page| {
        page.text(
            "One real process with one shard and default settings copies a table of 65,536 nodes, \
             and hears of as many that are gone. Then nodes come and go with three-hour lifetimes, \
             one wave in a hundred is lost, and its metrics are read every 15 s. A rig stands in \
             for all others, over loopback with sealed datagrams. Memory is the most that the whole \
             process has had resident. One round, 300 times as long as usual.",
        );
        let columns = [
            ("Table bytes a second", "bytes"),
            ("MiB", "mib"),
            ("MiB without the table", "base_mib"),
            ("% of a core", "core"),
            ("Seconds to copy", "copy_seconds"),
            ("Wrong entries at the end", "wrong"),
        ];
        let cells = |series| columns.map(|(_, figure)| data.of(series, figure).show());
        page.table(&columns.map(|column| column.0), [cells(RINGWAY).into()]);
        for (what, figure) in [("traffic", "bytes"), ("memory", "mib"), ("CPU", "core")] {
            let ratio = data.of(RINGWAY, figure).over(&data.of(ALLOWED, figure));
            page.target(
                &format!("{what} for a table of 65,536"),
                "what is allowed",
                ratio,
                Goal::AtMost(1.0),
            );
        }
    },
};

fn measure_node(lab: &Lab) -> Result<Data> {
    let (directory, key) = (TempDir::new()?, Command::new(lab.ringway()?).arg("keygen").output()?);
    let (key, host) = (String::from_utf8(key.stdout)?, Ipv4Addr::LOCALHOST.into());
    let site = Site::new("measured".into(), host, directory.path(), &key, None)?;
    let start = || lab.serve(site.run_by(lab.ringway()?).args(["--shards=1", "--echo"]));
    let is_ready = || matches!(site.get("/readyz"), Some((200, _)));

    // It founds the cluster, so that its neighbours can be placed around it, and then comes back.
    let founder = start()?;
    wait_until("the node is ready", slice::from_ref(&founder), is_ready)?;
    let status = site.try_json("/v1/status").context("the node gives no status")?;
    let id = status["id"].as_str().context("the node has no ID")?.parse()?;
    let mut others = Surroundings::new(ringway::read_keys(&site.key_file)?, id, site.listen)
        .with_context(|| founder.log())?;
    let base = founder.resident_bytes()?;
    others.gather_population();
    drop(founder);
    let node = [start()?];
    others.run_until(|others| others.table_bytes > 0).with_context(|| node[0].log())?;
    let started = Instant::now();
    others.run_until(|others| others.has_copied)?;
    let copy_seconds = started.elapsed().as_secs_f64();
    others.run_for(Duration::from_secs(2))?;
    others.start_churn()?;

    let (started, before) = (Instant::now(), (others.table_bytes, Process::cpu_seconds(&node)?));
    while let Some(left) = (lab.time() * LENGTH).checked_sub(started.elapsed()) {
        others.run_for(left.min(SCRAPE_INTERVAL))?;
        site.get("/metrics").context("the node gives no metrics")?;
    }
    let seconds = started.elapsed().as_secs_f64();
    let (bytes, cpu) = (others.table_bytes - before.0, Process::cpu_seconds(&node)? - before.1);
    let peak = node[0].peak_bytes().context("the node has ended")?;
    others.stop_churn();
    others.run_for(Duration::from_secs(5))?;
    anyhow::ensure!(is_ready(), "the node no longer serves");

    let listed = site.try_json("/v1/members").context("the node lists no members")?;
    let listed = listed.as_array().into_iter().flatten().map(|member| member["id"].as_str());
    let truth = others.population.context("there is no population")?.tables.members();
    let truth: Vec<String> = truth.iter().map(|member| member.peer.id.to_string()).collect();
    let (known, unknown): (Vec<_>, Vec<_>) =
        listed.partition(|id| truth.binary_search_by(|it| Some(it.as_str()).cmp(id)).is_ok());
    let mut data = Data::default();
    let measured = figures([
        ("bytes", bytes as f64 / seconds),
        ("mib", peak / MIB),
        ("base_mib", base / MIB),
        ("core", 100.0 * cpu / seconds),
        ("copy_seconds", copy_seconds),
        ("wrong", (truth.len() - known.len() + unknown.len()) as f64),
    ]);
    data.push(RINGWAY, 0.0, measured);
    let budget = TableConfig::default().budget.into();
    data.push(ALLOWED, 0.0, figures([("bytes", budget), ("mib", 32.0), ("core", 2.0)]));
    Ok(data)
}

pub const LOOKUPS: Section = Section {
    name: "full-lookups",
    title: "Lookups in a table of 65,536",
    needs: &[],
    measure: measure_lookups,
    render: |data, page| {
        page.text(
            "As above, among 65,536 nodes with three-hour lifetimes. On another core the product's \
             tables take each change and publish a snapshot. `hashring` has no changes to take.",
        );
        page.series_table(data, &[("Lookups a second", RATE)]);
        let ratio = data.of(RINGWAY, RATE).over(&data.of(HASHRINGS[0], RATE));
        page.target("lookups in 65,536 changing entries", HASHRINGS[0], ratio, Goal::AtLeast(5.0));
    },
};

fn measure_lookups(lab: &Lab) -> Result<Data> {
    let (time, keys, start) = (lab.time(), workloads::keys(8192), Instant::now());
    let run = workloads::ring(NODES / 4, 1, 1).into_iter().take(3);
    let name: ringway_proto::Name = "node".parse()?;
    let run: Vec<_> =
        run.map(|it| Member { peer: it.peer, name: name.clone(), range: it.range }).collect();
    let population = std::sync::Mutex::new(Population::new(&run));
    let routes = |population: &Population, last: Option<&Routes>| {
        Arc::new(population.tables.routes(population.me, &[run[1].route()], last))
    };
    let ours = || {
        let mut population = population.lock().map_err(|_| anyhow!("the publisher panicked"))?;
        let population = &mut *population;
        population.changes(Time::ZERO + start.elapsed());
        let published = ArcSwap::new(routes(population, None));
        thread::scope(|scope| {
            let reader = scope.spawn(|| {
                lab.generate(|| {
                    let mut cache = Cache::new(&published);
                    Ok(rate(time, keys.len(), || {
                        for keys in keys.chunks(64) {
                            let routes = &**cache.load();
                            keys.iter()
                                .for_each(|key| _ = black_box(routes.next_hop(Id::of_key(key))));
                        }
                    }))
                })
            });
            let swaps = on_cores(&lab.cores[..1], || {
                let mut swaps = 0.0;
                while !reader.is_finished() {
                    thread::sleep(BATCH_INTERVAL);
                    if !population.changes(Time::ZERO + start.elapsed()).is_empty() {
                        published.store(routes(population, Some(&published.load())));
                        swaps += 1.0;
                    }
                }
                Ok(swaps)
            })?;
            let rate = reader.join().map_err(|_| anyhow!("the reader panicked"))??;
            Ok(figures([(RATE, rate), ("swaps_per_second", swaps / time.as_secs_f64())]))
        })
    };
    let default = workloads::hashring::<DefaultHasher>(NODES);
    let tuned = workloads::hashring::<Xxh3>(NODES);
    let theirs = |pass: &(dyn Fn() + Sync)| {
        lab.generate(|| Ok(figures([(RATE, rate(time, keys.len(), pass))])))
    };
    let cases: [Case<'_>; _] = [
        (RINGWAY, &ours),
        (HASHRINGS[0], &|| theirs(&|| keys.iter().for_each(|key| _ = black_box(default.get(key))))),
        (HASHRINGS[1], &|| theirs(&|| keys.iter().for_each(|key| _ = black_box(tuned.get(key))))),
    ];
    interleave(lab, &cases)
}
