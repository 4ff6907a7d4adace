//! Networks that have come apart.

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::{Result, bail, ensure};
use ringway_proto::Timing;

use super::{Outcome, ensure_all_answered, form, secs};
use crate::{
    Options,
    cluster::{Cluster, Setup},
    history::{self, Violation},
    node::KEYS,
    now,
};

const TAKE_OVER: Duration = Duration::from_secs(4);
const REUNITE: Duration = Duration::from_secs(10);

pub fn majority(dir: &Path, options: Options) -> Outcome {
    let mut cluster = form(dir, options.setup(5))?;
    let (minority, majority) = ([0, 3], [1, 2, 4]);
    let cut = cluster.note("hosts 0 and 3 are cut off")?;
    cluster.network.cut(&minority, &majority)?;
    let complete = now();
    let limit = TAKE_OVER.saturating_sub(complete - cut);
    cluster.wait("the majority serves every key", limit, |c| c.serve_every_key(&majority))?;
    let took = now() - cut;
    cluster.run_for(options.length(3, 60))?;

    let calls = cluster.calls(cut)?;
    let (outside, inside): (Vec<_>, Vec<_>) =
        calls.into_iter().partition(|c| minority.contains(&c.host));
    let last = outside.iter().map(|call| call.end).max().unwrap_or(cut);
    ensure!(
        last < complete + Timing::DEFAULT.lease(),
        "the minority served {:?} after the cut",
        last - cut
    );
    let keys: BTreeSet<u8> =
        inside.iter().filter(|c| c.start > cut + took).map(|c| c.key).collect();
    ensure!(keys.len() as u64 == KEYS, "the majority handled only {} keys", keys.len());

    let reunited = cluster.heal(REUNITE)?;
    cluster.run_for(secs(2))?;
    ensure_all_answered(&mut cluster, secs(1))?;
    let findings = format!(
        "the minority stopped after {:.2?}, the majority had every key after {took:.2?}, \
         one ring {reunited:.2?} after healing",
        last - cut
    );
    Ok((cluster, findings))
}

pub fn asymmetric(dir: &Path, options: Options) -> Outcome {
    let mut cluster = form(dir, options.setup(5))?;
    let rest = cluster.others(&[1]);

    // Every node has a neighbour that can pass its traffic on, so nothing may move.
    let before = cluster.ranges(&cluster.all);
    cluster.note("hosts 2 and 3 do not hear host 1")?;
    cluster.network.cut_one_way(&[1], &[2, 3])?;
    cluster.run_for(secs(3))?;
    cluster.ensure_undisturbed(&before)?;
    cluster.heal(REUNITE)?;

    cluster.note("host 1 hears nobody")?;
    cluster.network.cut_one_way(&rest, &[1])?;
    let deaf = cluster.wait("a deaf node's keys move", secs(6), |c| c.serve_every_key(&rest))?;
    // Keys move when control traffic is cut, but the data must be cut too.
    let before_wait = cluster.report(1).received;
    cluster.run_for(Duration::from_millis(300))?;
    let heard = cluster.report(1).received - before_wait;
    ensure!(before_wait > 0 && heard == 0, "a deaf node's shards read {heard} datagrams");
    cluster.heal(REUNITE)?;

    cluster.note("nobody hears host 1")?;
    cluster.network.cut_one_way(&[1], &rest)?;
    let mute = cluster.wait("a mute node's keys move", secs(6), |c| c.serve_every_key(&rest))?;
    cluster.heal(REUNITE)?;
    cluster.await_rest()?;

    cluster.note("only host 2 links hosts 0 and 1 with hosts 3 and 4")?;
    cluster.network.cut(&[0, 1], &[3, 4])?;
    cluster.run_for(secs(4))?;
    cluster.wait("a bridged cluster serves every key", secs(6), |c| c.serve_every_key(&c.all))?;
    let evictions = cluster.departures(&cluster.all, &cluster.all);
    cluster.heal(REUNITE)?;
    let findings = format!(
        "a deaf node's keys moved after {deaf:.2?}, a mute one's after {mute:.2?}; \
         {evictions} evictions seen across a bridge"
    );
    Ok((cluster, findings))
}

pub fn two_owners(dir: &Path, options: Options) -> Result<String> {
    let setup = Setup { available: true, ..options.setup(3) };
    let mut cluster = Cluster::new(dir, setup)?.form()?;
    let whole = now();
    cluster.run_for(secs(2))?;
    history::check(cluster.calls(whole)?)?;

    cluster.note("host 0 is cut off")?;
    cluster.network.cut(&[0], &[1, 2])?;
    let both = |c: &Cluster| c.serve_every_key(&[0]) && c.serve_every_key(&[1, 2]);
    cluster.wait("both sides serve every key", secs(10), both)?;
    cluster.run_for(secs(2))?;
    let verdict = history::check(cluster.calls(whole)?);
    let Err(Violation::TwoOwners(one, other)) = verdict else {
        bail!("the checker said {verdict:?}")
    };
    let reunited = cluster.heal(REUNITE)?;
    Ok(format!(
        "found hosts {} and {} both owning key {}, as it must; one ring {reunited:.2?} after healing",
        one.host, other.host, one.key
    ))
}
