//! Nodes that die, freeze, flap, or have their clock set.

use std::{fs, path::Path, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;

use super::{Outcome, ensure_all_answered, form, secs};
use crate::{
    Options,
    cluster::{Cluster, PATIENCE, Setup},
    now,
};

const FAILOVER: Duration = Duration::from_secs(3);

pub fn failover(dir: &Path, options: Options) -> Outcome {
    let mut cluster = form(dir, options.setup(5))?;
    let killed = take_over(&mut cluster, 0, |cluster| cluster.kill(0))?;
    cluster.start(0)?;
    cluster.await_rest()?;
    let frozen = take_over(&mut cluster, 3, |cluster| cluster.signal(3, Signal::SIGSTOP))?;
    cluster.signal(3, Signal::SIGCONT)?;
    cluster.heal(PATIENCE)?;
    cluster.run_for(secs(1))?;
    Ok((cluster, format!("keys moved {killed:.2?} after a kill and {frozen:.2?} after a freeze")))
}

/// How long after `fault` the others serve the keys of `host`, which its lease must precede.
fn take_over(
    cluster: &mut Cluster,
    host: usize,
    fault: fn(&mut Cluster) -> Result<()>,
) -> Result<Duration> {
    let (rest, start) = (cluster.others(&[host]), now());
    fault(cluster)?;
    cluster.wait("the others serve every key", FAILOVER, |c| c.serve_every_key(&rest))?;
    let (took, last) = (now() - start, cluster.report(host));
    cluster.run_for(secs(1))?;
    let lease_end = last.at + last.lease_left.context("the node had no lease")?;
    let its =
        |key| last.ranges.iter().any(|(range, _)| range.contains(ringway::Id::of_key(&[key])));
    let calls = cluster.calls(start)?.into_iter().filter(|call| call.host != host && its(call.key));
    let first = calls.map(|call| call.start).min().context("no key of the node was handled")?;
    ensure!(first >= lease_end, "a key moved {:?} before its lease ended", lease_end - first);
    Ok(took)
}

pub fn flapping(dir: &Path, options: Options) -> Outcome {
    let mut cluster = form(dir, options.setup(5))?;
    let mut rng = fastrand::Rng::with_seed(options.seed);
    let (flapper, healthy) = (0, cluster.others(&[0]));
    let (end, mut flaps) = (now() + options.length(15, 120), 0);
    while now() < end {
        // Around the time after which a node is given up, where views differ most.
        let away = Duration::from_millis(rng.u64(500..2500));
        cluster.note(&format!("flap {flaps} lasts {away:?}"))?;
        match flaps % 5 {
            0 => cluster.network.cut(&[flapper], &healthy)?,
            1 => cluster.signal(flapper, Signal::SIGSTOP)?,
            2 => cluster.network.cut_one_way(&healthy, &[flapper])?,
            3 => cluster.kill(flapper)?,
            _ => cluster.network.cut_one_way(&[flapper], &healthy)?,
        }
        cluster.run_for(away)?;
        match flaps % 5 {
            1 => cluster.signal(flapper, Signal::SIGCONT)?,
            3 => cluster.start(flapper)?,
            _ => cluster.network.heal()?,
        }
        cluster.note("the flapper is back")?;
        cluster.run_for(Duration::from_millis(rng.u64(100..2500)))?;
        flaps += 1;
    }
    cluster.heal(PATIENCE)?;
    let wronged = cluster.departures(&healthy, &healthy);
    ensure!(wronged == 0, "{wronged} evictions of healthy nodes were seen");
    let evicted = cluster.departures(&healthy[..1], &[flapper]);
    ensure!(evicted > 0, "the flapping went unnoticed");
    Ok((cluster, format!("{flaps} flaps evicted the flapper {evicted} times and no other node")))
}

/// The machine's own clock is left alone: a preloaded library steps the wall clock of one process.
pub fn clock(dir: &Path, options: Options) -> Outcome {
    let (source, library, ahead) = (dir.join("clock.c"), dir.join("clock.so"), dir.join("ahead"));
    fs::write(&source, include_str!("wall_clock.c"))?;
    let built =
        Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status();
    ensure!(built.context("cannot run cc")?.success(), "cannot build the clock library");
    let set = |hours: i64| if hours == 0 { fs::remove_file(&ahead) } else { fs::write(&ahead, "") };
    let shows = |cluster: &mut Cluster, hours: i64| {
        cluster.wait("the wall clock has stepped", secs(5), |c| {
            let ahead = c.report(0).wall_clock.as_secs_f64() - c.report(1).wall_clock.as_secs_f64();
            (ahead / 3600.0).round() as i64 == hours
        })
    };
    let founder_env = vec![("LD_PRELOAD", library.into()), ("AHEAD_FILE", ahead.clone().into())];
    let mut cluster = Cluster::new(dir, Setup { founder_env, ..options.setup(3) })?.form()?;

    let before = cluster.ranges(&cluster.all);
    for hours in [8, 0, 8] {
        set(hours)?;
        shows(&mut cluster, hours)?;
        ensure_all_answered(&mut cluster, secs(1))?;
    }
    cluster.ensure_undisturbed(&before)?;

    cluster.kill(0)?;
    set(0)?;
    cluster.start(0)?;
    let back = cluster.heal(secs(10))?;
    shows(&mut cluster, 0)?;
    let findings =
        format!("steps of 8 h moved no lease; back {back:.2?} after a restart 8 h earlier");
    Ok((cluster, findings))
}
