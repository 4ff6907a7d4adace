//! `ringway simulate faults` without building the daemon.
//!
//! Arguments, all optional: the first seed, the number of runs and the number of threads. A single
//! run prints its whole trace if it fails.

use std::{env, error::Error, process::ExitCode};

use ringway_sim::faults::{
    Options, {self},
};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let seed = arguments.next().map_or(Ok(1), |text| text.parse())?;
    let runs = arguments.next().map_or(Ok(1), |text| text.parse())?;
    let threads = arguments.next().map(|text| text.parse()).transpose()?;
    let report = faults::run(&Options { runs, seed, threads, full_trace: runs == 1 }, |_, _| ())?;
    for failure in &report.failures {
        println!("{}", failure.story);
    }
    println!("{} runs, {} violations, {:?}", report.runs, report.violations, report.totals);
    Ok(if report.violations == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
