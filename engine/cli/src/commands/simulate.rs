//! `ringway simulate`.

use std::{num::NonZeroUsize, time::Duration};

use anyhow::{Result, ensure};
use ringway_sim::{balance, churn, faults, hops, rejoin};
use serde::Serialize;
use serde_json::Value;

use crate::{output, settings::parse};

#[derive(clap::Subcommand)]
pub enum Experiment {
    /// Check the invariants in random clusters under random faults
    Faults {
        /// How many seeds to run
        #[arg(long, value_name = "N", value_parser = parse::count::<u64>, default_value = "100")]
        runs: u64,
        /// The first seed; the others follow it
        #[arg(long, default_value = "1")]
        seed: u64,
        /// Seeds that run at once [default: one for each core]
        #[arg(long, value_name = "N")]
        threads: Option<NonZeroUsize>,
        /// Print a failure's whole trace, not only its end
        #[arg(long)]
        full_trace: bool,
    },
    /// Count the hops of lookups in a population of any size
    Hops {
        /// The size of the population, such as 1e12
        #[arg(long, value_name = "N", value_parser = parse::count::<u64>, default_value = "1e12")]
        nodes: u64,
        /// Random keys to look up, each from a random node
        #[arg(long, value_name = "K", value_parser = parse::count::<u64>, default_value = "20000")]
        lookups: u64,
        /// Replays a run
        #[arg(long, default_value = "1")]
        seed: u64,
        /// Draw every node beforehand, not only where lookups look
        #[arg(long)]
        stored: bool,
        /// The bits of a key that each rotated ring resolves
        #[arg(long, value_name = "BITS", default_value_t = hops::Options::default().block_bits)]
        block_bits: u32,
        /// The nodes that a region should hold
        #[arg(long, value_name = "N", default_value_t = hops::Options::default().region_nodes)]
        region_nodes: usize,
        /// The base ring and the rotated ones
        #[arg(long, value_name = "N", default_value_t = hops::Options::default().rings)]
        rings: u8,
        /// Lookups that run at once [default: one for each core]
        #[arg(long, value_name = "N")]
        threads: Option<NonZeroUsize>,
    },
    /// Measure table and liveness traffic while nodes come and go
    Churn {
        /// The size of the ring
        #[arg(long, value_name = "N", value_parser = parse::count::<usize>, default_value = "64")]
        nodes: usize,
        /// Simulated time, from when the ring has grown
        #[arg(long, value_name = "TIME", value_parser = parse::duration, default_value = "10m")]
        duration: Duration,
        /// Replays a run
        #[arg(long, default_value = "1")]
        seed: u64,
        /// Each node's bytes a second for keeping routing tables fresh
        #[arg(long, value_name = "BYTES", value_parser = parse::count::<u32>)]
        #[arg(default_value_t = churn::Options::default().table_budget)]
        table_budget: u32,
    },
    /// Count the bytes with which a returning node reconciles its saved table
    Rejoin {
        /// The entries in the saved table
        #[arg(long, value_name = "N", value_parser = parse::count::<usize>, default_value = "4096")]
        entries: usize,
        /// How many of them are still online, as 0.9 or 90%
        #[arg(long, value_name = "SHARE", value_parser = parse::share, default_value = "0.5")]
        online: f64,
        /// Replays a run
        #[arg(long, default_value = "1")]
        seed: u64,
    },
    /// Measure the shares of a ring that nodes join one by one
    Balance {
        /// The final size of the ring
        #[arg(long, value_name = "N", value_parser = parse::count::<usize>, default_value = "20")]
        nodes: usize,
        /// Replays a run
        #[arg(long, default_value = "1")]
        seed: u64,
    },
}

pub fn run(experiment: Experiment, json: bool) -> Result<()> {
    let bar = output::progress("simulating");
    let progress = move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    };
    match experiment {
        Experiment::Faults { runs, seed, threads, full_trace } => {
            let report =
                faults::run(&faults::Options { runs, seed, threads, full_trace }, progress)?;
            if !json {
                report.failures.iter().try_for_each(output::line)?;
            }
            print(&report, json)?;
            ensure!(
                report.violations == 0,
                "{} of {runs} runs broke an invariant",
                report.violations
            );
            Ok(())
        }
        Experiment::Hops {
            nodes,
            lookups,
            seed,
            stored,
            block_bits,
            region_nodes,
            rings,
            threads,
        } => {
            let options = hops::Options {
                nodes,
                lookups,
                seed,
                stored,
                block_bits,
                region_nodes,
                rings,
                threads,
            };
            print(&hops::run(&options, progress)?, json)
        }
        Experiment::Churn { nodes, duration, seed, table_budget } => {
            let options =
                churn::Options { nodes, duration, seed, table_budget, ..Default::default() };
            print(&churn::run(&options, progress)?, json)
        }
        Experiment::Rejoin { entries, online, seed } => {
            drop(progress);
            print(&rejoin::run(&rejoin::Options { entries, online, seed })?, json)
        }
        Experiment::Balance { nodes, seed } => {
            print(&balance::run(&balance::Options { nodes, seed }, progress)?, json)
        }
    }
}

/// For people, each figure of a report gets a line under its field's name.
fn print(report: &impl Serialize, json: bool) -> Result<()> {
    if json {
        return output::json(report);
    }
    let mut figures = Vec::new();
    collect("", &serde_json::to_value(report)?, &mut figures);
    let fields: Vec<_> =
        figures.iter().map(|(label, figure)| (label.trim_start(), figure.clone())).collect();
    output::fields(&fields)
}

fn collect(label: &str, value: &Value, figures: &mut Vec<(String, String)>) {
    let figure = match (value, value.as_u64(), value.as_f64()) {
        (Value::Object(fields), ..) => {
            for (name, value) in fields {
                collect(&format!("{label} {}", name.replace('_', " ")), value, figures);
            }
            return;
        }
        (Value::Array(_) | Value::Null, ..) => return,
        (Value::String(text), ..) => text.clone(),
        (_, Some(whole), _) => output::count(whole),
        (_, _, Some(number)) => format!("{number:.*}", if number < 10.0 { 4 } else { 1 }),
        _ => value.to_string(),
    };
    figures.push((label.into(), figure));
}
