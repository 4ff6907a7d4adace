//! An open-loop load generator for ringway.
//!
//! Each request is due at a fixed time, and its latency counts from then, so a stall shows in the
//! tail however long it kept the generator from sending. It runs the connection that every client
//! runs, so requests that are due together share datagrams, and none waits for company.
//!
//! ```no_run
//! use ringway_loadgen::{Hooks, Plan, Rate, run};
//!
//! let plan = Plan { rate: Rate::PerSecond(20_000), ..Plan::new("127.0.0.1:7410".parse()?) };
//! let report = run(&plan, Hooks::default())?;
//! println!("p99 {} µs, {} lost", report.latency_us.p99, report.lost);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod books;
mod cluster;
mod echo;
mod hooks;
mod keys;
mod pace;
mod payloads;
mod plan;
mod report;
mod target;
mod worker;

use std::{
    io,
    net::SocketAddr,
    sync::OnceLock,
    thread,
    time::{Duration, Instant},
};

pub use hooks::{Answer, Ending, Hooks, Outcome, Progress};
pub use keys::key;
pub use plan::{Distribution, Plan, Protocol, Rate};
pub use report::{Generator, Percentiles, Report};

use crate::{
    cluster::Cluster,
    echo::Echo,
    report::Tally,
    target::Target,
    worker::{Shared, Worker},
};

/// Why a run gave no report.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A field of the plan is out of range. The text starts with its name.
    #[error("{0}")]
    BadPlan(String),
    /// The bare echo refused the datagrams, and never answered.
    #[error("nothing listens on {0}")]
    Refused(SocketAddr),
    /// The node could not be greeted.
    #[error(transparent)]
    Connect(#[from] ringway::RequestError),
    /// AF_XDP could not be set up.
    #[error(transparent)]
    Xdp(#[from] ringway::Error),
    /// A system call failed.
    #[error("cannot send load: {0}")]
    Io(#[from] io::Error),
}

/// Offers the load, waits for the last answers, and reports.
pub fn run(plan: &Plan, hooks: Hooks<'_>) -> Result<Report, Error> {
    plan.check().map_err(Error::BadPlan)?;
    match &plan.protocol {
        Protocol::Plain => run_on(plan, hooks, || Cluster::connect(plan, None)),
        Protocol::Sealed(keys) => run_on(plan, hooks, || Cluster::connect(plan, Some(keys))),
        Protocol::Echo => run_on(plan, hooks, || Echo::connect(plan)),
    }
}

fn run_on<T: Target + Send>(
    plan: &Plan,
    hooks: Hooks<'_>,
    connect: impl Fn() -> Result<T, Error>,
) -> Result<Report, Error> {
    let (shared, start) = (&Shared::new(plan, hooks), &OnceLock::new());
    let targets = (0..plan.threads).map(|_| connect()).collect::<Result<Vec<_>, Error>>()?;
    let tally = thread::scope(|scope| {
        let threads = targets.into_iter().enumerate().map(|(thread, target)| {
            thread::Builder::new().spawn_scoped(scope, move || {
                Worker::new(shared, thread, target, *start.get_or_init(Instant::now)).run()
            })
        });
        let threads = threads.collect::<io::Result<Vec<_>>>()?;
        threads.into_iter().try_fold(Tally::new(), |sum, thread| {
            let tally = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            tally.map(|tally| sum.merge(tally))
        })
    })?;
    Ok(tally.report(plan))
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}
