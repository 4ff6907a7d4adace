//! The table of `docs/placement.md`.
//!
//! Arguments, both optional: a word that picks the cases whose names have it, and the seed.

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

type Case = (&'static str, fn(u64) -> Result<Outcome, Violation>);

const CASES: [Case; 8] = [
    ("weights 1, 1, 2, 4, 0", |seed| weighted(seed, &[1, 1, 2, 4, 0])),
    ("6 of 12 leave, at random", |seed| half_leave(seed, 12, false, &[minutes(2), minutes(10)])),
    ("6 of 12 leave, adjacent", |seed| half_leave(seed, 12, true, &[minutes(2), minutes(10)])),
    ("50 of 100 leave, at random", |seed| half_leave(seed, 100, false, &[minutes(2), minutes(10)])),
    ("50 of 100 leave, adjacent", |seed| half_leave(seed, 100, true, &[minutes(2), minutes(10)])),
    ("Zipf on 6, 50,000 a second", |seed| skewed(seed, SIX)),
    ("Zipf on 6, steady for an hour", |seed| skewed(seed, Skew { steady: minutes(60), ..SLOW })),
    ("Zipf on 100, new keys each 20 min", |seed| {
        skewed(seed, Skew { nodes: 100, editions: 3, steady: minutes(18), ..SLOW })
    }),
];

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let word = arguments.next().unwrap_or_default();
    let seed = arguments.next().map_or(Ok(1), |text| text.parse())?;
    println!("| Case | Busiest | Keys moved | Least | Fullest heir | Moved an hour when steady |");
    for (name, run) in CASES.into_iter().filter(|(name, _)| name.contains(&word)) {
        let Outcome { busiest, moved, least, fullest_heir, moved_when_steady } = run(seed)?;
        let percent = |share: f64| format!("{:.1}%", 100.0 * share);
        let ratio = |ratio: f64| format!("{ratio:.2}");
        let cells = [
            Vec::from_iter(busiest.into_iter().map(ratio)).join(", "),
            percent(moved),
            percent(least),
            fullest_heir.map(ratio).unwrap_or_default(),
            moved_when_steady.map(percent).unwrap_or_default(),
        ];
        println!("| {name} | {} |", cells.join(" | "));
    }
    Ok(())
}
