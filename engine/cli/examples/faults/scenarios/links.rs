//! Links that work, badly.

use std::{path::Path, time::Duration};

use anyhow::ensure;

use super::{Outcome, ensure_all_answered, form, secs};
use crate::{
    Options,
    cluster::{Cluster, PATIENCE},
};

pub fn lossy(dir: &Path, options: Options) -> Outcome {
    let mut cluster = form(dir, options.setup(5))?;
    let before = cluster.ranges(&cluster.all);
    cluster.network.lay_wires()?;
    cluster.note("all links get jitter")?;
    cluster.network.change_all(|faults| faults.jitter = true)?;

    // Requests are timed in order, so a lost one would count against those behind it.
    cluster.run_for(secs(2))?;
    let sums = |c: &Cluster| (c.total(|r| r.waited.as_micros() as u64), c.total(|r| r.replied));
    let start = sums(&cluster);
    cluster.run_for(secs(2))?;
    let end = sums(&cluster);
    let round_trip = Duration::from_micros((end.0 - start.0) / (end.1 - start.1).max(1));
    ensure!(round_trip > Duration::from_millis(20), "the wires add no delay: {round_trip:?}");

    cluster.note("all links lose 5%")?;
    cluster.network.change_all(|faults| faults.loss_percent = 5)?;
    let length = options.length(15, 600);
    cluster.run_for(length)?;
    let (lost, arrived) = (cluster.network.count(0, "lost")?, cluster.network.count(0, "arrived")?);
    let percent = lost as f64 * 100.0 / arrived as f64;
    ensure!(percent > 3.0, "the links lost only {lost} packets of {arrived}");
    cluster.ensure_undisturbed(&before)?;
    let findings = format!(
        "no eviction and no new epoch in {length:?} with {percent:.1}% loss; \
         requests took {round_trip:.0?} on average"
    );
    Ok((cluster, findings))
}

pub fn mtu(dir: &Path, options: Options) -> Outcome {
    let mut cluster = form(dir, options.setup(3))?;
    let before = cluster.ranges(&cluster.all);
    cluster.note("the MTU is the least that IPv6 allows")?;
    cluster.network.change_all(|faults| faults.mtu = Some(1280))?;
    ensure_all_answered(&mut cluster, secs(2))?;

    cluster.note("the MTU is below the datagram size")?;
    let dropped = cluster.total(|report| report.dropped);
    cluster.network.change_all(|faults| faults.mtu = Some(1000))?;
    cluster.run_for(secs(3))?;
    let dropped = cluster.total(|report| report.dropped) - dropped;
    ensure!(dropped > 0, "no datagram that was too large was counted");
    cluster.heal(PATIENCE)?;
    cluster.run_for(secs(2))?;
    ensure_all_answered(&mut cluster, secs(2))?;
    cluster.ensure_undisturbed(&before)?;
    Ok((
        cluster,
        format!("nothing lost at 1,280; at 1,000, {dropped} drops counted and no eviction"),
    ))
}

pub fn nat(dir: &Path, options: Options) -> Outcome {
    let mut cluster = Cluster::new(dir, options.setup(3))?;
    cluster.network.change(1, |faults| faults.nat = true)?;
    let mut cluster = cluster.form()?;
    let before = cluster.ranges(&cluster.all);
    ensure_all_answered(&mut cluster, secs(2))?;
    let rewritten = cluster.network.count(1, "nat")?;
    ensure!(rewritten > 0, "no packet was rewritten");

    cluster.note("the translation moves from host 1 to host 0")?;
    cluster.network.change(0, |faults| faults.nat = true)?;
    cluster.network.change(1, |faults| faults.nat = false)?;
    cluster.run_for(secs(2))?;
    ensure_all_answered(&mut cluster, secs(2))?;
    cluster.ensure_undisturbed(&before)?;
    Ok((
        cluster,
        format!("a node joined and kept its leases with {rewritten} control packets rewritten"),
    ))
}
