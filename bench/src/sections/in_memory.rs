//! Lookups, filter probes and the packet routine, with no sockets.

use std::{
    hash::DefaultHasher,
    hint::black_box,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use arc_swap::{ArcSwap, Cache};
use ringway_proto::{Id, snapshot::Snapshot};

use super::{
    Section,
    requests::{Case, interleave},
};
use crate::{
    data::{Data, Figures, figures},
    lab::{Lab, Process, myself, on_cores},
    output::Goal,
    workloads::{
        Blooms, Routine, TABLE_ENTRIES, Xxh3, count_matches, {self},
    },
};

pub(super) const RINGWAY: &str = "ringway";
pub(super) const RATE: &str = "per_second";

/// Items a second, of which each call of `work` does `items`.
pub(super) fn rate<T>(time: Duration, items: usize, mut work: impl FnMut() -> T) -> f64 {
    let (start, mut calls) = (Instant::now(), 0);
    while start.elapsed() < time {
        black_box(work());
        calls += 1;
    }
    (calls * items) as f64 / start.elapsed().as_secs_f64()
}

const SWAPPED: &str = "ringway, 1,000 swaps a second";
pub(super) const HASHRINGS: [&str; 2] = ["`hashring`", "`hashring` with XXH3"];

pub const LOOKUPS: Section = Section {
    name: "lookups",
    title: "Table lookups",
    needs: &[],
    measure: measure_lookups,
    render: |data, page| {
        page.text(
            "One thread hashes 12-byte keys and finds their owners among 4,096 nodes, for half the \
             usual time. It checks for a new snapshot every 64 keys. The swaps go round 16 \
             different tables, so each arrives cold; building them is not timed.",
        );
        page.series_table(data, &[("Lookups a second", RATE)]);
        let [shipped, tuned] =
            HASHRINGS.map(|peer| data.of(RINGWAY, RATE).over(&data.of(peer, RATE)));
        page.text(&format!(
            "The target is against `hashring` as it comes, with SipHash. Given the same hash \
             function as ringway, it is slower by a factor of only {}.",
            tuned.show()
        ));
        page.target("lookups in 4,096 entries", HASHRINGS[0], shipped, Goal::AtLeast(5.0));
        let ratio = data.of(SWAPPED, RATE).over(&data.of(RINGWAY, RATE));
        page.target("lookups under 1,000 swaps a second", "no swaps", ratio, Goal::AtLeast(0.95));
    },
};

fn measure_lookups(lab: &Lab) -> Result<Data> {
    let (time, keys) = (lab.time() / 2, workloads::keys(8192));
    let table = |seed| workloads::snapshot(&workloads::ring(TABLE_ENTRIES, 1, seed), 0);
    let snapshots: Vec<Arc<Snapshot>> = (0..16).map(table).collect();
    let published = ArcSwap::new(snapshots[0].clone());
    let look_up = || {
        let mut cache = Cache::new(&published);
        Ok(rate(time, keys.len(), || {
            for keys in keys.chunks(64) {
                let routes = &*cache.load().routes;
                keys.iter().for_each(|key| _ = black_box(routes.next_hop(Id::of_key(key))));
            }
        }))
    };
    // The publisher wakes as often when it publishes nothing, so that only the swaps differ.
    let ours = |swapping: bool| {
        thread::scope(|scope| {
            let reader = scope.spawn(|| lab.generate(look_up));
            let start = Instant::now();
            let swaps = on_cores(&lab.cores[..1], || {
                let mut swaps = 0;
                while !reader.is_finished() {
                    swaps += 1;
                    thread::sleep(Duration::from_millis(swaps).saturating_sub(start.elapsed()));
                    if swapping {
                        published.store(snapshots[swaps as usize % snapshots.len()].clone());
                    }
                }
                Ok(if swapping { swaps as f64 / start.elapsed().as_secs_f64() } else { 0.0 })
            })?;
            let rate = reader.join().map_err(|_| anyhow!("the reader panicked"))??;
            Ok(figures([(RATE, rate), ("swaps_per_second", swaps)]))
        })
    };
    let (default, tuned) = (
        workloads::hashring::<DefaultHasher>(TABLE_ENTRIES),
        workloads::hashring::<Xxh3>(TABLE_ENTRIES),
    );
    let theirs = |pass: &(dyn Fn() + Sync)| {
        lab.generate(|| Ok(figures([(RATE, rate(time, keys.len(), pass))])))
    };
    let cases: [Case<'_>; _] = [
        (RINGWAY, &|| ours(false)),
        (SWAPPED, &|| ours(true)),
        (HASHRINGS[0], &|| theirs(&|| keys.iter().for_each(|key| _ = black_box(default.get(key))))),
        (HASHRINGS[1], &|| theirs(&|| keys.iter().for_each(|key| _ = black_box(tuned.get(key))))),
    ];
    interleave(lab, &cases)
}

const BLOOMS: [&str; 2] = ["`fastbloom`", "`sbbf-rs-safe`"];

pub const PROBES: Section = Section {
    name: "probes",
    title: "Bloom filter probes",
    needs: &[],
    measure: measure_probes,
    render: |data, page| {
        page.text(
            "Each filter holds 4,096 entries, and is as small as keeps its false positives under \
             1%. It is asked about 8,192 ready-made hashes, half of them members, for a quarter of \
             the usual time. The peers have no batch call, so they are asked in a loop.",
        );
        let columns = [
            ("Probes a second", RATE),
            ("False positives, %", "false_percent"),
            ("Bits an entry", "bits_per_entry"),
        ];
        page.series_table(data, &columns);
        let [first, second] = BLOOMS.map(|peer| data.of(peer, RATE).median());
        let best = BLOOMS[usize::from(second > first)];
        let ratio = data.of(RINGWAY, RATE).over(&data.of(best, RATE));
        page.target("batched Bloom probes", best, ratio, Goal::AtLeast(1.0));
    },
};

fn measure_probes(lab: &Lab) -> Result<Data> {
    let Blooms { ours, fastbloom, sbbf, strangers, queries } = &Blooms::default();
    let measure = |bits: usize, count: &dyn Fn(&[u64]) -> usize| -> Result<Figures> {
        Ok(figures([
            (RATE, rate(lab.time() / 4, queries.len(), || count(black_box(queries)))),
            ("false_percent", 100.0 * count(strangers) as f64 / strangers.len() as f64),
            ("bits_per_entry", bits as f64 / TABLE_ENTRIES as f64),
        ]))
    };
    let cases: [Case<'_>; _] = [
        (RINGWAY, &|| measure(ours.blocks() * 512, &|hashes| ours.matches(hashes).count_ones())),
        (BLOOMS[0], &|| {
            measure(fastbloom.num_bits(), &|hashes| {
                count_matches(hashes, |hash| fastbloom.contains_hash(hash))
            })
        }),
        (BLOOMS[1], &|| {
            measure(sbbf.as_bytes().len() * 8, &|hashes| {
                count_matches(hashes, |hash| sbbf.contains_hash(hash))
            })
        }),
    ];
    interleave(lab, &cases)
}

const TWO_SHARDS: &str = "one node of two shards";
const TWO_PROCESSES: &str = "two processes of one shard";

pub const SHARDS: Section = Section {
    name: "shards",
    title: "Two shards",
    needs: &[],
    measure: |lab| {
        let run = |processes: &[&[usize]]| {
            let start = |cores: &&[usize]| {
                let mut command = myself()?;
                command.arg(format!("--time={}", humantime::format_duration(lab.time())));
                command.arg("routine").args(cores.iter().map(usize::to_string));
                Process::start(&mut command, cores)
            };
            let processes = processes.iter().map(start).collect::<Result<Vec<_>>>()?;
            let rates =
                processes.into_iter().map(|process| Ok(process.output()?.trim().parse::<f64>()?));
            Ok(figures([(RATE, rates.sum::<Result<f64>>()?)]))
        };
        let cores = &lab.cores[..2];
        let cases: [Case<'_>; _] = [
            (TWO_SHARDS, &|| run(&[cores])),
            (TWO_PROCESSES, &|| run(&[&cores[..1], &cores[1..]])),
        ];
        interleave(lab, &cases)
    },
    render: |data, page| {
        page.text(
            "The packet routine echoes batches of 64-byte requests from memory on two cores, each \
             batch at the shard that owns its keys. There are no sockets, since two cores leave \
             none for a generator. This shows whether shards that share a process and a snapshot \
             slow each other.",
        );
        page.series_table(data, &[("Requests a second", RATE)]);
        let ratio = data.of(TWO_SHARDS, RATE).over(&data.of(TWO_PROCESSES, RATE));
        page.target("packet routine on two shards", "two processes", ratio, Goal::AtLeast(0.95));
    },
};

/// A process that runs the packet routine of one node, with a shard on each core.
#[derive(clap::Args)]
pub struct RoutineThreads {
    cores: Vec<usize>,
}

impl RoutineThreads {
    /// Prints the requests a second of all shards together.
    pub fn run(self, time: Duration) -> Result<()> {
        let snapshots = &[workloads::snapshot(&workloads::ring(1, self.cores.len() as u8, 1), 0)];
        let shard = |index, core| {
            on_cores(&[core], || {
                let mut routine = Routine::new(snapshots, index);
                Ok(rate(time, Routine::REQUESTS, || routine.turn()))
            })
        };
        let total: Result<f64> = thread::scope(|scope| {
            let shards =
                (0..).zip(self.cores).map(|(index, core)| scope.spawn(move || shard(index, core)));
            let shards: Vec<_> = shards.collect();
            shards
                .into_iter()
                .map(|shard| shard.join().map_err(|_| anyhow!("a shard panicked"))?)
                .sum()
        });
        println!("{}", total?);
        Ok(())
    }
}
