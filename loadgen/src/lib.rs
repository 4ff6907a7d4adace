//! An open-loop load generator for ringway.
//!
//! Each request is due at a fixed time, and its latency counts from then, so a stall shows in the
//! tail however long it kept the generator from sending. Requests that are due together are packed
//! into datagrams and sent with GSO, as a busy client would; none waits for company.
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

mod client;
mod dialect;
mod hooks;
mod keys;
mod pace;
mod packer;
mod pending;
mod plan;
mod report;
mod socket;
mod worker;

use std::{io, net::SocketAddr, thread, time::Instant};

pub use hooks::{Answer, Ending, Hooks, Outcome, Progress};
pub use keys::key;
pub use plan::{Distribution, Plan, Protocol, Rate};
pub use report::{Generator, Percentiles, Report};

use crate::{
    client::Client,
    dialect::{Dialect, Echo},
    keys::Keys,
    report::Tally,
    socket::Socket,
    worker::{Shared, Worker},
};

/// Why a run gave no report.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A field of the plan is out of range. The text starts with its name.
    #[error("{0}")]
    BadPlan(String),
    /// The target refused the datagrams, and never answered.
    #[error("nothing listens on {0}")]
    Refused(SocketAddr),
    /// The target did not complete the handshake.
    #[error("{0} did not answer: is it a client port? Off loopback it also needs its cluster key")]
    NoHandshake(SocketAddr),
    /// A system call failed.
    #[error("cannot send load: {0}")]
    Io(#[from] io::Error),
}

/// Offers the load, waits for the last answers, and reports.
pub fn run(plan: &Plan, hooks: Hooks<'_>) -> Result<Report, Error> {
    plan.check().map_err(Error::BadPlan)?;
    let keys = match &plan.protocol {
        Protocol::Plain => None,
        Protocol::Sealed(keys) => Some(keys),
        Protocol::Echo => return run_in(plan, hooks, |_| Ok(Echo { size: plan.size })),
    };
    let named = hooks.outcome.is_some();
    run_in(plan, hooks, |socket| Client::connect(socket, plan.target, keys, named))
}

fn run_in<D: Dialect + Send>(
    plan: &Plan,
    hooks: Hooks<'_>,
    open: impl Fn(&mut Socket) -> Result<D, Error>,
) -> Result<Report, Error> {
    let keys = Keys::new(plan.keys, plan.distribution);
    let shared = Shared::new(plan, hooks, keys);
    let workers = (0..plan.threads).map(|thread| {
        let mut socket = Socket::connect(plan.target, plan.uses_gso())?;
        let dialect = open(&mut socket)?;
        Worker::new(&shared, thread, socket, dialect)
    });
    let workers = workers.collect::<Result<Vec<_>, Error>>()?;
    let start = std::sync::OnceLock::new();
    let tally = thread::scope(|scope| {
        let threads = workers.into_iter().map(|worker| {
            thread::Builder::new()
                .spawn_scoped(scope, || worker.run(*start.get_or_init(Instant::now)))
        });
        let threads = threads.collect::<io::Result<Vec<_>>>()?;
        threads.into_iter().try_fold(Tally::new(), |sum, thread| {
            let tally = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            tally.map(|tally| sum.merge(tally))
        })
    })?;
    Ok(tally.report(plan))
}
