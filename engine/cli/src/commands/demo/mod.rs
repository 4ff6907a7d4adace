//! `ringway demo`: real nodes on loopback under load, with a leave and a crash.

mod audit;
mod cluster;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use audit::{Audit, Owners};
use cluster::Cluster;
pub use cluster::end_with_the_demo;
use console::style;
use nix::sys::signal::Signal;
use ringway::Io;
use ringway_loadgen::{Hooks, Plan, Rate, Report};
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::{load, members};
use crate::{
    output::{self, count},
    settings::{self, parse},
};

/// Enough keys to reach every part of each range, and few enough to audit in a core's cache.
const KEYS: u32 = 4096;
/// The load while nodes leave and crash.
const STEADY_RATE: u64 = 20_000;
/// Load before and after a fault, so that it happens in full flow.
const MARGIN: Duration = Duration::from_millis(300);
/// How long ranges must stay put to count as settled: longer than balancing waits after a join.
const STILL: Duration = Duration::from_millis(2500);
/// Only a broken cluster, or a machine that has all but stopped, takes this long for a step.
const STEP_TIME_MAX: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// How many nodes to start
    #[arg(long, value_name = "N", default_value = "5", value_parser = clap::value_parser!(u8).range(4..=32))]
    nodes: u8,
    /// How long to measure throughput for
    #[arg(long, value_name = "TIME", value_parser = parse::duration, default_value = "2s")]
    duration: Duration,
    /// The I/O back end
    #[arg(long, value_name = "KIND", value_parser = settings::io(), default_value = "auto")]
    io: Io,
}

struct Demo {
    cluster: Cluster,
    interrupted: Arc<AtomicBool>,
    json: bool,
    misrouted: u64,
    audited: u64,
    /// The replies for each key so far, and the keys whose counts fell short of that in the last load.
    totals: Vec<u64>,
    short_counts: u64,
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    let mut demo = Demo {
        cluster: Cluster::new(args.io)?,
        interrupted,
        json,
        misrouted: 0,
        audited: 0,
        totals: vec![0; KEYS as usize],
        short_counts: 0,
    };
    let io = demo.form(args.nodes)?;
    let peak = demo.measure(args.duration)?;
    let lost_on_leave = demo.leave()?;
    let counts_lost_on_leave = demo.short_counts;
    let (failover, lost_on_crash) = demo.crash()?;

    let Demo { misrouted, audited, .. } = demo;
    demo.step("Checked the sender of every reply")?;
    demo.result(format!(
        "{} of {} came from a node that did not own the key",
        count(misrouted),
        count(audited)
    ))?;
    if json {
        output::json(&json!({
            "io": io,
            "nodes": args.nodes,
            "messages_per_second": peak.messages_per_second,
            "misrouted": misrouted,
            "lost_on_leave": lost_on_leave,
            "counts_lost_on_leave": counts_lost_on_leave,
            "failover_ms": failover.as_millis() as u64,
            "lost_on_crash": lost_on_crash,
            "replies_checked": audited,
            "latency_us": peak.latency_us,
        }))?;
    }
    ensure!(
        misrouted == 0 && lost_on_leave == 0 && counts_lost_on_leave == 0,
        "requests were misrouted, or a planned leave lost requests or counts"
    );
    Ok(())
}

impl Demo {
    /// Starts the nodes, and returns the back end that they run on.
    fn form(&mut self, nodes: u8) -> Result<String> {
        self.step(&format!(
            "Starting {nodes} nodes on loopback, each a process that counts its keys' requests"
        ))?;
        let joining = output::spinner("joining");
        for _ in 0..nodes {
            self.cluster.grow()?;
            self.until("a node to join", |demo| {
                Ok(demo.cluster.nodes.last().expect("one was added").admin.status()?.ready)
            })?;
        }
        joining.set_message("choosing arbiters and levelling the shares");
        self.settle(STILL)?;
        drop(joining);
        let entry = self.cluster.nodes[0].admin;
        if !self.json {
            members::print(&entry.members()?)?;
        }
        Ok(entry.status()?.io)
    }

    fn measure(&mut self, duration: Duration) -> Result<Report> {
        let io = self.cluster.nodes[0].admin.status()?.io;
        self.step(&format!(
            "Sending 64-byte requests to node-1 as fast as they are answered ({io})"
        ))?;
        let (report, ()) = self.under_load(Rate::Max, |demo, _, _| demo.pause(duration))?;
        let most_hops = report.hops.len().saturating_sub(1) as u64;
        let rate = count(report.messages_per_second as u64);
        self.result(format!(
            "{rate} replies a second, each after at most {}",
            output::counted(most_hops, "hop")
        ))?;
        Ok(report)
    }

    /// Returns how many requests got no reply.
    fn leave(&mut self) -> Result<u64> {
        let leaver = self.cluster.nodes.last().expect("there are four or more").name.clone();
        self.step(&format!(
            "Stopping {leaver} with SIGTERM, under {} requests a second",
            count(STEADY_RATE)
        ))?;
        let (report, ()) = self.under_load(Rate::PerSecond(STEADY_RATE), |demo, _, _| {
            demo.pause(MARGIN)?;
            let mut leaver = demo.cluster.nodes.pop().expect("there are four or more");
            leaver.signal(Signal::SIGTERM)?;
            demo.until("the node to leave", |_| leaver.has_left())?;
            demo.pause(MARGIN)
        })?;
        let lost = report.sent - report.replied;
        self.result(format!("{} of {} requests lost", count(lost), count(report.sent)))?;
        self.result(format!(
            "{} of {} keys lost their count, since counts move with their keys",
            count(self.short_counts),
            count(KEYS.into())
        ))?;
        self.result(load::percentiles(&report.latency_us))?;
        Ok(lost)
    }

    /// Returns the failover time, and how many requests got no reply.
    fn crash(&mut self) -> Result<(Duration, u64)> {
        let victim = self.cluster.nodes.last().expect("there are three or more").name.clone();
        self.step(&format!("Killing {victim} with SIGKILL, under the same load"))?;
        let (report, failover) =
            self.under_load(Rate::PerSecond(STEADY_RATE), |demo, audit, before| {
                demo.pause(MARGIN)?;
                let crash = Instant::now();
                drop(demo.cluster.nodes.pop());
                let after = demo.served()?;
                let served = demo.wait_for("its keys to be answered for", |_| {
                    Ok(audit.taken_over(&victim, before, &after))
                })?;
                demo.pause(MARGIN)?;
                Ok(served - crash)
            })?;
        let lost = report.sent - report.replied;
        self.result(format!(
            "its keys were served again after {} ms",
            count(failover.as_millis() as u64)
        ))?;
        self.result(format!(
            "{} requests that were sent to the dead node got no reply",
            count(lost)
        ))?;
        self.result(format!("{} keys lost their count with its memory", count(self.short_counts)))?;
        Ok((failover, lost))
    }

    /// Sends requests through the first node for as long as `meanwhile` runs, and audits them.
    fn under_load<T>(
        &mut self,
        rate: Rate,
        meanwhile: impl FnOnce(&mut Demo, &Audit, &Owners) -> Result<T>,
    ) -> Result<(Report, T)> {
        let _working = output::spinner("");
        let before = self.settle(Duration::ZERO)?;
        let client =
            self.cluster.nodes[0].admin.status()?.client.context("the node has no client port")?;
        let plan = Plan {
            rate,
            duration: Duration::from_secs(24 * 3600),
            keys: KEYS,
            ..Plan::new(client)
        };
        let (stop, audit) = (Arc::new(AtomicBool::new(false)), Arc::new(Audit::new(KEYS)));
        // Not scoped, so that Ctrl-C need not wait for the requests in flight.
        let load = thread::spawn({
            let (stop, audit) = (stop.clone(), audit.clone());
            move || {
                let outcome =
                    Some(&(|outcome: &ringway_loadgen::Outcome<'_>| audit.record(outcome)) as _);
                ringway_loadgen::run(&plan, Hooks { stop: Some(&stop), progress: None, outcome })
            }
        });
        let value = meanwhile(self, &audit, &before)?;
        stop.store(true, Ordering::Relaxed);
        let after = self.served()?;
        self.until("the last replies", |_| Ok(load.is_finished()))?;
        let report = load.join().expect("the generator does not panic")?;
        self.misrouted += audit.misrouted(&before, &after);
        self.short_counts = audit.short_counts(&mut self.totals);
        self.audited += report.replied;
        Ok((report, value))
    }

    /// Waits until any node may crash, and the ranges have not moved for `still`.
    fn settle(&mut self, still: Duration) -> Result<Owners> {
        let (mut owners, mut since) = (self.served()?, Instant::now());
        self.until("the ring to settle", |demo| {
            let now = demo.served()?;
            if now != owners {
                (owners, since) = (now, Instant::now());
            }
            let mut settled = since.elapsed() >= still;
            for node in &demo.cluster.nodes {
                settled &= node.admin.status()?.failures_tolerated > 0
                    && node.admin.members()?.len() == demo.cluster.nodes.len();
            }
            Ok(settled)
        })?;
        Ok(owners)
    }

    fn served(&mut self) -> Result<Owners> {
        self.wait_for("every key to be served", |demo| {
            Ok(Some(Owners::ask(&demo.cluster)?).filter(Owners::tile_the_ring))
        })
    }

    fn until(&mut self, what: &str, mut done: impl FnMut(&mut Demo) -> Result<bool>) -> Result<()> {
        self.wait_for(what, |demo| Ok(done(demo)?.then_some(())))
    }

    fn wait_for<T>(
        &mut self,
        what: &str,
        mut check: impl FnMut(&mut Demo) -> Result<Option<T>>,
    ) -> Result<T> {
        let start = Instant::now();
        loop {
            if let Some(value) = check(self)? {
                return Ok(value);
            }
            ensure!(start.elapsed() < STEP_TIME_MAX, "gave up waiting for {what}");
            self.pause(Duration::from_millis(25))?;
        }
    }

    fn pause(&self, time: Duration) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < time {
            thread::sleep(Duration::from_millis(25));
            ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
        }
        Ok(())
    }

    fn step(&self, what: &str) -> Result<()> {
        let gap = if self.cluster.nodes.is_empty() { "" } else { "\n" };
        if self.json { Ok(()) } else { output::line(format_args!("{gap}{}", style(what).bold())) }
    }

    fn result(&self, what: String) -> Result<()> {
        if self.json { Ok(()) } else { output::line(format_args!("  {what}")) }
    }
}
