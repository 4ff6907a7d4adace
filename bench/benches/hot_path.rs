//! The steps that every message takes, each by itself, and then all together.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use ringway_bench::workloads::{
    Blooms, Routine, TABLE_ENTRIES, Xxh3, count_matches, {self},
};
use ringway_proto::{
    Endpoint, Id, Session,
    control::tables::filter::Filter,
    seal::{Keyring, Sealer},
};

fn hashing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("hashing");
    for bytes in [12, 64, 255] {
        let key = vec![b'k'; bytes];
        group.throughput(Throughput::Bytes(bytes as u64));
        group.bench_function(BenchmarkId::from_parameter(bytes), |bencher| {
            bencher.iter(|| Id::of_key(black_box(&key)));
        });
    }
}

fn lookup(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("lookup");
    let keys = workloads::keys(8192);
    group.throughput(Throughput::Elements(keys.len() as u64));
    for nodes in [3, 100, TABLE_ENTRIES] {
        let routes = &workloads::snapshot(&workloads::ring(nodes, 1, 1), 0).routes;
        group.bench_function(BenchmarkId::new("ringway", nodes), |bencher| {
            bencher.iter(|| {
                keys.iter().for_each(|key| _ = black_box(routes.next_hop(Id::of_key(key))))
            });
        });
    }
    let ring = workloads::hashring::<Xxh3>(workloads::TABLE_ENTRIES);
    group.bench_function(BenchmarkId::new("hashring", TABLE_ENTRIES), |bencher| {
        bencher.iter(|| keys.iter().for_each(|key| _ = black_box(ring.get(key))));
    });
}

fn sealing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("sealing");
    let [from, to] = [1, 2].map(|session| Endpoint { session: Session(session), shard: 0 });
    let [mut sender, mut receiver] = [from, to].map(|me| Sealer::new(me, &Keyring::new([7; 32])));
    for bytes in [128, 1200, 8192] {
        let mut datagram = vec![0; bytes];
        group.throughput(Throughput::Bytes(bytes as u64));
        group.bench_function(BenchmarkId::new("seal", bytes), |bencher| {
            bencher.iter(|| sender.seal(to, black_box(&mut datagram)));
        });
        group.bench_function(BenchmarkId::new("seal and open", bytes), |bencher| {
            bencher.iter(|| {
                sender.seal(to, &mut datagram);
                assert!(matches!(receiver.open(&mut datagram), Ok(Some(_))));
            });
        });
    }
}

fn probes(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("probes");
    let Blooms { ours, fastbloom, sbbf, queries, .. } = &Blooms::default();
    group.throughput(Throughput::Elements(queries.len() as u64));
    group.bench_function("ringway", |bencher| bencher.iter(|| ours.matches(black_box(queries))));
    group.bench_function("ringway, scalar", |bencher| {
        bencher.iter(|| count_matches(black_box(queries), |hash| ours.contains(hash)));
    });
    group.bench_function("fastbloom", |bencher| {
        bencher.iter(|| count_matches(black_box(queries), |hash| fastbloom.contains_hash(hash)));
    });
    group.bench_function("sbbf-rs-safe", |bencher| {
        bencher.iter(|| count_matches(black_box(queries), |hash| sbbf.contains_hash(hash)));
    });
    let table = &queries[..TABLE_ENTRIES];
    let (online, offline) = table.split_at(TABLE_ENTRIES / 2);
    let filter = Filter::build(online, offline);
    group.throughput(Throughput::Elements(table.len() as u64));
    group.bench_function("build a filter", |bencher| {
        bencher.iter(|| Filter::build(online, offline))
    });
    group.bench_function("read a filter", |bencher| bencher.iter(|| filter.online(table)));
}

fn routine(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("routine");
    group.throughput(Throughput::Elements(Routine::REQUESTS as u64));
    for nodes in [1, 3] {
        let ring = workloads::ring(nodes, 1, 1);
        let snapshots: Vec<_> = (0..nodes).map(|me| workloads::snapshot(&ring, me)).collect();
        let mut routine = Routine::new(&snapshots, 0);
        group.bench_function(BenchmarkId::new("nodes", nodes), |bencher| {
            bencher.iter(|| routine.turn());
        });
    }
}

criterion_group!(benches, hashing, lookup, sealing, probes, routine);
criterion_main!(benches);
