//! What is broken, and what must hold all the same.

mod links;
mod overload;
mod partitions;
mod processes;
mod soak;

use std::{fmt, path::Path, time::Duration};

use anyhow::Result;
use clap::ValueEnum;

use crate::{
    Options,
    cluster::{Cluster, Setup},
    history,
};

/// In order of length, so that those side by side end together.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Scenario {
    /// Seven nodes under random faults for 30 minutes
    Soak,
    /// 5% loss and jitter on every link for ten minutes
    Lossy,
    /// Links cut one way, and a node that bridges two groups
    Asymmetric,
    /// The founder is killed, and another node frozen
    Failover,
    /// One node keeps failing and returning
    Flapping,
    /// Two of five nodes are cut off for a minute
    Partition,
    /// One node's wall clock steps by eight hours
    Clock,
    /// The MTU is lowered
    Mtu,
    /// One node's source ports are rewritten
    Nat,
    /// The checker must find two owners in a split cluster that chose availability
    TwoOwners,
    /// Load past capacity
    Overload,
}

impl Scenario {
    pub fn needs_all_cores(self) -> bool {
        self == Scenario::Overload
    }

    /// Returns what it measured.
    pub fn run(self, dir: &Path, options: Options) -> Result<String> {
        let (cluster, findings) = match self {
            Scenario::Soak => soak::run(dir, options),
            Scenario::Lossy => links::lossy(dir, options),
            Scenario::Asymmetric => partitions::asymmetric(dir, options),
            Scenario::Failover => processes::failover(dir, options),
            Scenario::Flapping => processes::flapping(dir, options),
            Scenario::Partition => partitions::majority(dir, options),
            Scenario::Clock => processes::clock(dir, options),
            Scenario::Mtu => links::mtu(dir, options),
            Scenario::Nat => links::nat(dir, options),
            Scenario::Overload => overload::run(dir, options),
            Scenario::TwoOwners => {
                history::check_the_checker()?;
                return partitions::two_owners(dir, options);
            }
        }?;
        Ok(format!("{findings}; no violation in {} calls", cluster.check_history()?))
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// A scenario's cluster, whose history is yet to be checked, and what it measured.
type Outcome = Result<(Cluster, String)>;

fn form(dir: &Path, setup: Setup) -> Result<Cluster> {
    Cluster::new(dir, setup)?.form()
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

impl Options {
    fn setup(self, hosts: usize) -> Setup {
        Setup { hosts, io: self.io, ..Setup::default() }
    }

    fn length(self, short_seconds: u64, full_seconds: u64) -> Duration {
        secs(if self.short { short_seconds } else { full_seconds })
    }
}

/// Runs for `span`, in which every request must be answered.
fn ensure_all_answered(cluster: &mut Cluster, span: Duration) -> Result<()> {
    let counts =
        |c: &Cluster| (c.total(|report| report.replied), c.total(|report| report.unanswered));
    let before = counts(cluster);
    cluster.run_for(span)?;
    let (replied, unanswered) = (counts(cluster).0 - before.0, counts(cluster).1 - before.1);
    anyhow::ensure!(
        replied > 0 && unanswered == 0,
        "{unanswered} requests failed, {replied} did not"
    );
    Ok(())
}
