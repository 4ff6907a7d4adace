//! `ringway load`.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use ringway_loadgen::{Distribution, Hooks, Percentiles, Plan, Progress, Protocol, Rate, Report};
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag,
};

use crate::{
    output::{self, count},
    settings::{ClientTarget, parse},
};

#[derive(clap::Args)]
#[command(after_help = "\
Latency counts from when each request was due, so a stall shows in the tail. Ctrl-C ends the run \
early and still reports.")]
pub struct Args {
    /// Requests a second, or max for as many as the node sustains
    #[arg(long, value_name = "R|max", default_value = "max")]
    rate: Rate,
    /// How long to send for
    #[arg(long, value_name = "TIME", value_parser = parse::duration, default_value = "10s")]
    duration: Duration,
    /// The payload of each request
    #[arg(long, value_name = "BYTES", default_value = "64")]
    size: usize,
    /// The most requests that leave together [default: all that are due]
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
    /// Sending threads
    #[arg(long, value_name = "N", default_value = "1")]
    threads: usize,
    /// Clients in each thread, which send a batch each in turn
    #[arg(long, value_name = "N", default_value = "1")]
    clients: usize,
    /// Distinct keys
    #[arg(long, value_name = "N", value_parser = parse::count::<u32>, default_value = "100000")]
    keys: u32,
    /// How often each key is drawn: uniform, zipf or zipf:EXPONENT
    #[arg(long, value_name = "KIND", default_value = "uniform")]
    distribution: Distribution,
    /// How long a request may go unanswered before it counts as lost
    #[arg(long, value_name = "TIME", value_parser = parse::duration, default_value = "5s")]
    timeout: Duration,
    /// Never sleep, which keeps the generator's wake-ups out of the latencies
    #[arg(long)]
    spin: bool,
    /// Decides the order of the keys
    #[arg(long, default_value = "0")]
    seed: u64,
    // Not named `gso`, which would take the node's own setting from its variable or file.
    /// Send with UDP segmentation offload [default: unless --batch is 1]
    #[arg(long = "gso", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, default_missing_value = "true", hide_possible_values = true)]
    offload: Option<bool>,
    /// Send and receive by AF_XDP, which needs what `run --io xdp` needs
    #[arg(long)]
    xdp: bool,
    /// Let the node forward every request, even with a key that could reach the owners
    #[arg(long)]
    through_home: bool,
    /// The target is a bare UDP echo, not a node
    #[arg(long)]
    bare_echo: bool,
    #[command(flatten)]
    target: ClientTarget,
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let &Args {
        rate, duration, size, batch, threads, keys, distribution, timeout, spin, seed, ..
    } = args;
    let protocol = match args.bare_echo {
        true => Protocol::Echo,
        false => args.target.keys()?.map_or(Protocol::Plain, Protocol::Sealed),
    };
    let (target, gso) = (args.target.client, args.offload);
    let plan = Plan {
        target,
        protocol,
        direct: !args.through_home,
        cipher: args.target.cipher,
        rate,
        duration,
        size,
        batch,
        gso,
        xdp: args.xdp,
        clients: args.clients,
        threads,
        keys,
        distribution,
        timeout,
        spin,
        seed,
    };

    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register(signal, stop.clone())?;
    }
    let bar = output::progress("sending");
    bar.set_length(duration.as_millis() as u64);
    let progress = |progress: Progress| {
        bar.set_position(progress.elapsed.as_millis() as u64);
        bar.set_message(format!("{} replies", count(progress.replied)));
    };
    let hooks = Hooks { stop: Some(&stop), progress: Some(&progress), outcome: None };
    let report = ringway_loadgen::run(&plan, hooks)?;
    bar.finish_and_clear();

    if json {
        output::json(&report)?
    } else {
        print(&report)?
    }
    if let Some(limit) = report.generator.limit {
        output::note(format_args!("warning: the generator was the limit: {limit}"));
    }
    ensure!(report.replied > 0, "no request got a reply through --client {target}");
    Ok(())
}

fn print(report: &Report) -> Result<()> {
    let rate = |rate: f64| count(rate.round() as u64);
    let sent = format!(
        "{} in {:.1} s: {} a second, in {} datagrams a second (asked for {})",
        count(report.sent),
        report.seconds,
        rate(report.sent_per_second),
        rate(report.datagrams_per_second),
        report.requested_rate,
    );
    let mut fields = vec![
        ("sent", sent),
        (
            "replied",
            format!("{}: {} a second", count(report.replied), rate(report.messages_per_second)),
        ),
        ("lost", count(report.lost)),
    ];
    fields.extend(
        report
            .errors
            .iter()
            .map(|(name, &times)| ("failed", format!("{} with {name}", count(times)))),
    );
    if report.mismatched > 0 {
        fields.push(("not echoed", count(report.mismatched)));
    }
    if report.unexpected > 0 {
        fields.push(("unexpected", count(report.unexpected)));
    }
    if report.replied > 0 {
        let hops = report.hops.iter().enumerate().filter(|&(_, &replies)| replies > 0);
        let hops = hops.map(|(hops, &replies)| format!("{} took {hops}", count(replies)));
        fields.push(("hops", hops.collect::<Vec<_>>().join("; ")));
        fields.push(("latency", percentiles(&report.latency_us)));
    }
    fields.push(("send lag", percentiles(&report.generator.lag_us)));
    output::fields(&fields)
}

/// Latencies on one line.
pub fn percentiles(&Percentiles { p50, p99, p999, max, .. }: &Percentiles) -> String {
    let time = |micros: f64| match micros {
        ..1000.0 => format!("{micros:.0} µs"),
        _ => format!("{:.1} ms", micros / 1000.0),
    };
    format!("p50 {}, p99 {}, p99.9 {}, max {}", time(p50), time(p99), time(p999), time(max))
}
