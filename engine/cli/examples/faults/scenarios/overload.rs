//! More requests than the nodes can handle.

use std::{env, path::Path, thread};

use anyhow::{Context, Result, ensure};
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::Pid,
};

use super::{Outcome, ensure_all_answered, secs};
use crate::{
    Options,
    cluster::{Cluster, Setup},
    network::on_host,
};

const MANY_KEYS: u32 = 100_000;

pub fn run(dir: &Path, options: Options) -> Outcome {
    let generator_core = set_a_core_aside()?;
    let setup = Setup { work_micros: options.work_micros, ..options.setup(3) };
    let mut cluster = Cluster::new(dir, setup)?.form()?;
    let before = cluster.ranges(&cluster.all);
    // Returns the requests and the replies of each second.
    let flood = |cluster: &Cluster, rate: String, keys: u32, seconds: u64| -> Result<[f64; 2]> {
        cluster.note(&format!("a flood of {keys} keys at rate {rate}"))?;
        let output = on_host(0, "taskset")
            .args(["--cpu-list", &generator_core.to_string()])
            .arg(env::current_exe()?)
            .args(["flood", &rate, &keys.to_string(), &seconds.to_string()])
            .output()?;
        let details = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "the flood failed: {details}");
        cluster.note(details.trim())?;
        Ok(serde_json::from_slice(&output.stdout)?)
    };

    let [_, peak] = flood(&cluster, "max".into(), MANY_KEYS, options.length(2, 10).as_secs())?;
    let mut findings = format!("the peak is {peak:.0} replies a second");
    let (mut keeps_up, mut is_fair) = (true, true);
    if !options.short {
        let [offered, replied] = thread::scope(|scope| {
            let hot = scope.spawn(|| flood(&cluster, (peak * 2.0).to_string(), 1, 10));
            let others = flood(&cluster, (peak / 50.0).to_string(), MANY_KEYS, 10);
            hot.join().expect("a flood does not panic").and(others)
        })?;
        let share = replied / offered;
        findings += &format!("; beside one key at twice that, others got {:.1}%", share * 100.0);
        is_fair = share >= 0.95;

        let [offered, replied] = flood(&cluster, (peak * 2.0).to_string(), MANY_KEYS, 10)?;
        findings +=
            &format!("; {:.1} times the peak gave {:.0}%", offered / peak, replied * 100.0 / peak);
        keeps_up = offered >= peak * 1.9 && replied >= peak * 0.8;
    }

    let dropped = cluster.total(|report| report.dropped);
    let [offered, replied] = flood(&cluster, (peak * 20.0).to_string(), MANY_KEYS, 10)?;
    findings += &format!("; {:.1} times gave {:.0}%", offered / peak, replied * 100.0 / peak);
    ensure!(offered >= replied * 2.0, "the nodes were not overloaded: {findings}");
    cluster.run_for(secs(2))?;
    let dropped = cluster.total(|report| report.dropped) - dropped;
    ensure!(dropped > 0, "nothing that was shed was counted");
    ensure_all_answered(&mut cluster, secs(1))?;
    cluster.ensure_undisturbed(&before)?;
    findings += &format!(", with {dropped} drops counted, no eviction and no new epoch");
    ensure!(keeps_up, "twice the peak must give 80%: {findings}");
    ensure!(is_fair, "beside a hot key, 95% of other requests must be answered: {findings}");
    Ok((cluster, findings))
}

/// Keeps this process and its children off one core, and returns that. On shared cores, the more
/// the generator sent, the less time the nodes would have.
fn set_a_core_aside() -> Result<usize> {
    let this = Pid::from_raw(0);
    let mut cores = sched_getaffinity(this)?;
    let mut allowed = (0..CpuSet::count()).filter(|&core| cores.is_set(core) == Ok(true));
    let second = allowed.nth(1).context("an overload needs two cores")?;
    cores.unset(second)?;
    sched_setaffinity(this, &cores)?;
    Ok(second)
}
