//! Random faults for a long time.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;

use super::{Outcome, form, secs};
use crate::{
    Options,
    cluster::{Cluster, PATIENCE},
    now,
};

const HOSTS: usize = 7;
/// These are never ended, so that a leak has time to show. They differ in back end and shards.
const LASTING: [usize; 3] = [0, 1, 2];
const FOOTPRINT: &str = "KiB of heap, resident KiB and descriptors";
/// From the second third to the last. A turn that sends more than any before takes another buffer,
/// and pages of receive buffers become resident as they are first used.
const GROWTH_MAX: [usize; 3] = [256, 512, 0];

#[derive(Clone, Copy, Debug)]
enum Fault {
    Split,
    Isolate,
    Deafen,
    Mute,
    CutLink,
    Bridge,
    Loss,
    Jitter,
    Mtu,
    Nat,
    Freeze,
    Kill,
    Leave,
}

const FAULTS: [Fault; 13] = {
    use Fault::*;
    [Split, Isolate, Deafen, Mute, CutLink, Bridge, Loss, Jitter, Mtu, Nat, Freeze, Kill, Leave]
};

pub fn run(dir: &Path, options: Options) -> Outcome {
    let mut cluster = form(dir, options.setup(HOSTS))?;
    cluster.network.lay_wires()?;
    let mut rng = fastrand::Rng::with_seed(options.seed);
    let end = now() + options.length(35, 1800);
    let (mut faults, mut slowest, mut footprints) = (0, Duration::ZERO, Vec::new());
    while now() < end || footprints.len() < 3 {
        let (mut frozen, mut ended) = (Vec::new(), Vec::new());
        for _ in 0..rng.usize(1..=3) {
            let fault = FAULTS[rng.usize(..FAULTS.len())];
            inject(&mut cluster, &mut rng, fault, &mut frozen, &mut ended)?;
            cluster.run_for(Duration::from_millis(rng.u64(..1000)))?;
            faults += 1;
        }
        cluster
            .run_for(Duration::from_millis(rng.u64(..options.length(3, 8).as_millis() as u64)))?;
        frozen.into_iter().try_for_each(|host| cluster.signal(host, Signal::SIGCONT))?;
        ended.into_iter().try_for_each(|host| cluster.start(host))?;
        slowest = slowest.max(cluster.heal(PATIENCE)?);
        cluster.run_for(Duration::from_millis(rng.u64(500..2000)))?;
        let sample =
            LASTING.iter().map(|&host| cluster.footprint(host)).collect::<Result<Vec<_>>>()?;
        cluster.note(&format!("{FOOTPRINT}: {sample:?}"))?;
        footprints.push(sample);
    }
    cluster.run_for(secs(1))?;

    let mut findings = format!("{faults} faults, one ring at most {slowest:.1?} after each round");
    let third = footprints.len() / 3;
    for (place, host) in LASTING.into_iter().enumerate() {
        // The least, since a queue may be full or a file open just for the moment.
        let level = |samples: &[Vec<[usize; 3]>]| {
            [0, 1, 2].map(|kind| samples.iter().map(|s| s[place][kind]).min().unwrap_or(0))
        };
        // The first third is for buffers to be used once.
        let (early, late) =
            (level(&footprints[third..2 * third]), level(&footprints[footprints.len() - third..]));
        findings += &format!("; host {host} went from {early:?} to {late:?} {FOOTPRINT}");
        let judged = if options.short { 2..3 } else { 0..3 };
        let flat = judged.into_iter().all(|kind| late[kind] <= early[kind] + GROWTH_MAX[kind]);
        ensure!(flat, "{findings}");
    }
    Ok((cluster, findings))
}

fn inject(
    cluster: &mut Cluster,
    rng: &mut fastrand::Rng,
    fault: Fault,
    frozen: &mut Vec<usize>,
    ended: &mut Vec<usize>,
) -> Result<()> {
    let mut hosts = cluster.all.clone();
    rng.shuffle(&mut hosts);
    let (one, rest) = hosts.split_at(1);
    let (left, right) = rest.split_at(rng.usize(1..=3));
    let running =
        || hosts.iter().copied().filter(|host| !frozen.contains(host) && !ended.contains(host));
    let mortal = running().find(|host| !LASTING.contains(host)).unwrap_or(one[0]);
    let awake = running().next().unwrap_or(one[0]);
    cluster.note(&format!("{fault:?} with {one:?}, {left:?} and {right:?}"))?;
    let network = &mut cluster.network;
    match fault {
        Fault::Split => network.cut(left, &[one, right].concat()),
        Fault::Isolate => network.cut(one, rest),
        Fault::Deafen => network.cut_one_way(rest, one),
        Fault::Mute => network.cut_one_way(one, rest),
        Fault::CutLink => network.cut_one_way(one, left),
        Fault::Bridge => network.cut(left, right),
        Fault::Loss => network.change(one[0], |faults| faults.loss_percent = rng.u8(5..60)),
        Fault::Jitter => {
            left.iter().try_for_each(|&host| network.change(host, |f| f.jitter = true))
        }
        Fault::Mtu => network.change(one[0], |faults| faults.mtu = Some(rng.u16(576..=1280))),
        Fault::Nat => network.change(one[0], |faults| faults.nat = true),
        Fault::Freeze => {
            frozen.push(awake);
            cluster.signal(awake, Signal::SIGSTOP)
        }
        Fault::Kill => {
            ended.push(mortal);
            cluster.kill(mortal)
        }
        Fault::Leave => {
            ended.push(mortal);
            cluster.stop(mortal)
        }
    }
}
