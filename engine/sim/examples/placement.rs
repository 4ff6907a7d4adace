//! The table of `docs/internals/placement.md`.
//!
//! Arguments, both optional: a word that picks the cases whose names have it, and how many seeds.

use std::{env, error::Error, time::Duration};

use ringway_sim::{
    Violation,
    placement::{Outcome, Skew, half_leave, skewed, weighted},
};

const fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}

const SIX: Skew = Skew {
    nodes: 6,
    keys: 1000,
    exponent: 0.9,
    rate: 50_000.0,
    call_time: Duration::ZERO,
    editions: 1,
    settling: minutes(2),
    steady: Duration::from_secs(10),
};

/// Few calls that take long, since the simulator remembers each.
const SLOW: Skew = Skew { rate: 300.0, call_time: Duration::from_millis(1), ..SIX };

/// A name, the number of seeds, and one run.
type Case = (&'static str, u64, fn(u64) -> Result<Outcome, Violation>);

const TIMES: &[Duration] = &[minutes(2), minutes(10)];

const CASES: [Case; 8] = [
    ("weights 1, 1, 2, 4, 0", 10, |seed| weighted(seed, &[1, 1, 2, 4, 0])),
    ("6 of 12 leave, at random", 10, |seed| half_leave(seed, 12, false, TIMES)),
    ("6 of 12 leave, adjacent", 10, |seed| half_leave(seed, 12, true, TIMES)),
    ("50 of 100 leave, at random", 1, |seed| half_leave(seed, 100, false, TIMES)),
    ("50 of 100 leave, adjacent", 1, |seed| half_leave(seed, 100, true, TIMES)),
    ("Zipf on 6, 50,000 a second", 2, |seed| skewed(seed, SIX)),
    ("Zipf on 6, steady for an hour", 5, |seed| skewed(seed, Skew { steady: minutes(60), ..SLOW })),
    ("Zipf on 100, new keys each 20 min", 1, |seed| {
        skewed(seed, Skew { nodes: 100, editions: 3, steady: minutes(18), ..SLOW })
    }),
];

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let word = arguments.next().unwrap_or_default();
    let seeds: Option<u64> = arguments.next().map(|text| text.parse()).transpose()?;
    println!("| Case | Seeds | Busiest | Fullest heir | Moved | Least | Moved an hour, settled |");
    for (name, usual, run) in CASES.into_iter().filter(|(name, ..)| name.contains(&word)) {
        let runs = (1..=seeds.unwrap_or(usual)).map(run).collect::<Result<Vec<_>, _>>()?;
        let worst = |of: fn(&Outcome) -> Option<f64>| runs.iter().filter_map(of).reduce(f64::max);
        let mean = |of: fn(&Outcome) -> f64| runs.iter().map(of).sum::<f64>() / runs.len() as f64;
        let percent = |share: f64| format!("{:.1}%", 100.0 * share);
        let ratio = |ratio: f64| format!("{ratio:.2}");
        let cells = [
            worst(|run| run.busiest.iter().copied().reduce(f64::max)).map(ratio),
            worst(|run| run.fullest_heir).map(ratio),
            Some(percent(mean(|run| run.moved))),
            Some(percent(mean(|run| run.least))),
            worst(|run| run.moved_when_steady).map(percent),
        ];
        println!(
            "| {name} | {} | {} |",
            runs.len(),
            cells.map(Option::unwrap_or_default).join(" | ")
        );
    }
    Ok(())
}
