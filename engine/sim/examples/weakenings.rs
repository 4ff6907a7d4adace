//! Breaks each lease rule in turn, and fails unless the simulator notices every time.
//!
//! `cargo run -p ringway-sim --features weaken --example weakenings`

use std::{ops::Range, process::ExitCode};

use ringway_proto::support::weaken::{
    Weakening, {self},
};
use ringway_sim::{faults, leases};

/// Many times more than the most elusive weakening needs.
const SEEDS: Range<u64> = 0..5000;

/// The first seed that fails with `weakening` and passes without it, and how it fails.
fn expose(weakening: Weakening) -> Option<(u64, String)> {
    // This rule lives in the shards, which only whole nodes run.
    if weakening.rule() != "N6" {
        let failure = leases::expose(weakening, SEEDS)?;
        return leases::run(failure.seed).is_ok().then_some((failure.seed, failure.reason));
    }
    weaken::set(Some(weakening));
    let violation = SEEDS
        .filter_map(|seed| faults::run_cluster(seed, false).err())
        .find(|violation| violation.breach.invariant == "single owner");
    weaken::set(None);
    let violation = violation.filter(|found| faults::run_cluster(found.seed, false).is_ok())?;
    Some((violation.seed, violation.breach.detail))
}

fn main() -> ExitCode {
    let mut survivors = 0;
    for &weakening in Weakening::ALL {
        println!("{:<8}{}", weakening.rule(), weakening.description());
        match expose(weakening) {
            Some((seed, how)) => println!("        caught by seed {seed}: {how}"),
            None => {
                println!("        SURVIVED");
                survivors += 1;
            }
        }
    }
    println!("{survivors} of {} weakenings survived", Weakening::ALL.len());
    if survivors == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
