//! The longer experiments behind `docs/internals/routing.md`.
//!
//! `cargo run --release -p ringway-sim --example tables -- EXPERIMENT [NODES [BUDGET [SEED]]]`

use std::{
    error::Error,
    time::{Duration, Instant},
};

use ringway_proto::{
    Id, Peer, Time,
    control::tables::{Life, News, Spread, TableConfig, TableMessage, Tables, Wave},
    snapshot::Routes,
};
use ringway_sim::{churn, rejoin, rings};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let experiment = arguments.next().unwrap_or_default();
    let mut number = |default: usize| arguments.next().map_or(Ok(default), |text| text.parse());
    let nodes = number(if experiment == "rings" { 4096 } else { 1024 })?;
    let (table_budget, seed) = (number(129)?.try_into()?, number(1)? as u64);
    let options = churn::Options { nodes, table_budget, seed, ..Default::default() };
    match experiment.as_str() {
        "churn" => println!("{:#?}", churn::run(&options, |_, _| {})?),
        "storm" => {
            let options = churn::Options { duration: Duration::from_secs(3600), ..options };
            println!("{:#?}", churn::storm::run(&options)?);
        }
        "spread" => {
            for spread in [Spread::Flood, Spread::Tree] {
                let report = churn::run(&churn::Options { spread, ..options.clone() }, |_, _| {})?;
                println!("{spread:?}: {report:#?}");
            }
        }
        "rings" => println!(
            "{:#?}",
            rings::run(&rings::Options { nodes, seed, ..Default::default() }, |_, _| {})?
        ),
        "scale" => scale()?,
        _ => return Err("the experiments are churn, storm, spread, rings and scale".into()),
    }
    Ok(())
}

/// Times one node's work for each event and snapshot, and weighs its table, at three sizes.
fn scale() -> Result<(), Box<dyn Error>> {
    const ENTRIES: usize = 130_000;
    const EVENTS: u32 = 2000;
    let mut rng = fastrand::Rng::with_seed(1);
    // All are kept, so that no size reuses the memory of another.
    let mut kept = Vec::new();
    for nodes in [400, 4000, 65_000] {
        let before = resident_bytes()?;
        kept.extend((0..ENTRIES / nodes).map(|_| filled(nodes, &mut rng)));
        let entry_bytes = (resident_bytes()? - before) / (ENTRIES / nodes * nodes);

        let (tables, me, routes) = kept.last_mut().ok_or("no table")?;
        let (mut now, [mut for_events, mut for_snapshots]) = (Time::ZERO, [Duration::ZERO; 2]);
        let timed = |sum: &mut Duration, work: &mut dyn FnMut()| {
            let started = Instant::now();
            work();
            *sum += started.elapsed() / EVENTS;
        };
        for number in 0..EVENTS / 2 {
            let visitor = rejoin::member(nodes + number as usize, &mut rng);
            for event in [rejoin::online_event(&visitor, 0), gone(visitor.peer.id)] {
                now = now + Duration::from_millis(100);
                timed(&mut for_events, &mut || {
                    tables.handle(
                        now,
                        visitor.peer.contact(),
                        TableMessage::Report([event.clone()].into()),
                    );
                    drain(tables);
                });
                timed(&mut for_snapshots, &mut || *routes = tables.routes(*me, &[], Some(routes)));
            }
        }
        println!(
            "{} nodes: {for_events:.1?} an event, {for_snapshots:.0?} a snapshot, {entry_bytes} bytes an entry",
            tables.len(),
        );
    }
    Ok(())
}

fn gone(id: Id) -> News {
    News::Gone { id, life: Life { starts: 1, returns: 0 } }
}

/// A node that knows `nodes` nodes and remembers as many that are gone, with its snapshot. It floods
/// whatever it hears.
fn filled(nodes: usize, rng: &mut fastrand::Rng) -> (Tables, Peer, Routes) {
    let config = TableConfig { budget: u32::MAX, ..TableConfig::default() };
    let mut tables = Tables::new(Time::ZERO, config, 1, None);
    let mut members: Vec<_> = (0..nodes).map(|number| rejoin::member(number, rng)).collect();
    members.sort_unstable_by_key(|member| member.peer.id);
    let me = members.remove(1);
    tables.set_leaves(Time::ZERO, &members[..2]);
    tables.join(Time::ZERO, me.clone(), 1, None);
    rng.shuffle(&mut members);
    for member in &members {
        // As a wave, which leaves nothing queued.
        let wave = Wave {
            ring: 0,
            turn: 0,
            is_of_a_storm: false,
            events: [rejoin::online_event(member, 0), gone(Id::random(rng))].into(),
        };
        tables.handle(Time::ZERO, member.peer.contact(), TableMessage::Wave(wave));
        drain(&mut tables);
    }
    let routes = tables.routes(me.peer, &[], None);
    (tables, me.peer, routes)
}

fn drain(tables: &mut Tables) {
    while tables.poll_event().is_some() {}
    while tables.poll_transmit().is_some() {}
}

fn resident_bytes() -> Result<usize, Box<dyn Error>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse::<usize>()? * 1024)
}
