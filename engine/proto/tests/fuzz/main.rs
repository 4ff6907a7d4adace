//! Seeded fuzzing of every parser, and of the state machines behind them.
//!
//! No input may cause a panic, a large allocation, a table over its bound or a timer that spins.
//! `RINGWAY_FUZZ_SEEDS=0..100000` runs other seeds than the few that each test takes by default;
//! a failure names its seed.

mod cluster;
mod control;
mod mutate;
mod parsers;
mod shard;

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use ringway_proto::{Occupancy, seal::Keyring};

/// The most that one input may make the code hold at once, beyond what it held before.
/// A shard may need a few dozen new send buffers of 64 KiB.
const ALLOCATED_BYTES_MAX: u64 = 4 << 20;

fn keys() -> Keyring {
    Keyring::new([7; 32])
}

/// Runs `case` once for each seed, and fails at the end if any of them did.
fn for_seeds(count: u64, mut case: impl FnMut(&mut Rng)) {
    let seeds = std::env::var("RINGWAY_FUZZ_SEEDS").map_or(0..count, |range| {
        let (start, end) = range.split_once("..").expect("RINGWAY_FUZZ_SEEDS is START..END");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let mut fails =
        |&seed: &u64| catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed))));
    let failed = seeds.filter(|seed| fails(seed).is_err());
    let failed: Vec<u64> =
        failed.inspect(|seed| eprintln!("seed {seed} failed")).take(20).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

/// Runs `work`, which must not allocate much.
#[track_caller]
fn frugally<T>(work: impl FnOnce() -> T) -> T {
    let mut result = None;
    // The counter has no way to unwind, so a panic passes through it as a value.
    let measured = allocation_counter::measure(|| {
        result = Some(catch_unwind(AssertUnwindSafe(work)));
    });
    let result = result.unwrap().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    assert!(measured.bytes_max <= ALLOCATED_BYTES_MAX, "allocated {} bytes", measured.bytes_max);
    result
}

#[track_caller]
fn assert_bounded(tables: impl IntoIterator<Item = Occupancy>) {
    for table in tables {
        assert!(table.len <= table.bound, "{table:?}");
    }
}

#[test]
#[should_panic = "allocated"]
fn a_large_allocation_is_caught() {
    frugally(|| drop(std::hint::black_box(vec![0u8; 8 << 20])));
}
