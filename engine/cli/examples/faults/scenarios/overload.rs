//! More requests than the nodes can handle.

use std::{env, path::Path};

use anyhow::{Result, ensure};

use super::{Outcome, ensure_all_answered, secs};
use crate::{
    Options,
    cluster::{Cluster, Setup},
    network::on_host,
};

pub fn run(dir: &Path, options: Options) -> Outcome {
    let setup = Setup { hosts: 3, work_micros: options.work_micros, ..Setup::default() };
    let mut cluster = Cluster::new(dir, setup)?.form()?;
    let before = cluster.ranges(&cluster.all);
    let flood = |rate: String, seconds: u64| -> Result<[f64; 2]> {
        cluster.note(&format!("a flood at rate {rate}"))?;
        let mut command = on_host(0, env::current_exe()?);
        let output = command.args(["flood", &rate, &seconds.to_string()]).output()?;
        let details = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "the flood failed: {details}");
        cluster.note(details.trim())?;
        Ok(serde_json::from_slice(&output.stdout)?)
    };

    let [_, peak] = flood("max".into(), options.length(2, 10).as_secs())?;
    let mut findings = format!("the peak is {peak:.0} replies a second");
    let mut keeps_up = true;
    if !options.short {
        let [offered, replied] = flood((peak * 2.0).to_string(), 10)?;
        findings +=
            &format!("; {:.1} times that gave {:.0}%", offered / peak, replied * 100.0 / peak);
        keeps_up = offered >= peak * 1.9 && replied >= peak * 0.8;
    }

    let dropped = cluster.total(|report| report.dropped);
    let [offered, replied] = flood((peak * 20.0).to_string(), 10)?;
    findings += &format!("; {:.1} times gave {:.0}%", offered / peak, replied * 100.0 / peak);
    ensure!(offered >= replied * 2.0, "the nodes were not overloaded: {findings}");
    cluster.run_for(secs(2))?;
    let dropped = cluster.total(|report| report.dropped) - dropped;
    ensure!(dropped > 0, "nothing that was shed was counted");
    ensure_all_answered(&mut cluster, secs(1))?;
    cluster.ensure_undisturbed(&before)?;
    findings += &format!(", with {dropped} drops counted, no eviction and no new epoch");
    ensure!(keeps_up, "twice the peak must give 80%: {findings}");
    Ok((cluster, findings))
}
