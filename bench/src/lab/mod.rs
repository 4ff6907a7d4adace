//! The bench on which real processes are started, placed on cores, loaded and timed.

pub mod buffers;
mod callers;
pub mod changes;
mod cluster;
mod cost;
pub mod crowd;
mod echo;
pub mod membership;
pub mod moves;
mod peers;
mod population;
mod process;
mod surroundings;
mod tools;
mod valkey;
mod visits;

use std::{
    env,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
pub use callers::Callers;
pub use cluster::Cluster;
pub use cost::Usage;
pub use echo::Echo;
use nix::{
    sched::{CpuSet, sched_setaffinity},
    sys::resource::{Resource, getrlimit, setrlimit},
    unistd::Pid,
};
pub use peers::{Language, Service};
pub use population::{NODES, Population};
pub use process::{Process, free_address, wait_until};
use ringway_loadgen::{Hooks, Plan};
use serde::{Deserialize, Serialize};
pub use surroundings::Surroundings;
pub use tools::Tool;
pub use valkey::{Split, Valkey};

use crate::{
    data::{Figures, figures},
    sections,
};

#[derive(clap::Args)]
#[group(id = "lab")]
pub struct Options {
    /// The ringway binary to measure [default: built from this checkout]
    #[arg(long, value_name = "PATH")]
    ringway: Option<PathBuf>,
    /// The program `examples/peers` [default: built from this checkout]
    #[arg(long, value_name = "PATH")]
    peers: Option<PathBuf>,
    /// The binary of release 0.1.0, which `shapes` then measures too
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
    /// How often each case is measured
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of one measurement
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    time: Duration,
    /// Of the cases that take turns, measure only those whose names hold one of these words
    #[arg(
        long,
        value_name = "WORD",
        value_delimiter = ',',
        requires = "only",
        conflicts_with = "out"
    )]
    cases: Vec<String>,
    /// Let the scheduler place the generator and the servers
    #[arg(long)]
    unpinned: bool,
    /// The StatsD project's proxy.js, from `npm install --prefix target statsd`
    #[arg(long, value_name = "PATH")]
    statsd_proxy: Option<PathBuf>,
}

/// The other programs that this one can be.
#[derive(clap::Subcommand)]
pub enum Role {
    /// Be the bare UDP echo
    Echo {
        address: SocketAddr,
        #[arg(long, value_enum, default_value_t = echo::Batching::None)]
        batching: echo::Batching,
    },
    #[command(hide = true)]
    Foca(membership::FocaMember),
    #[command(hide = true)]
    Failover(membership::Trial),
    #[command(hide = true)]
    Routine(sections::RoutineThreads),
    #[command(hide = true)]
    Visits(visits::VisitsNode),
    #[command(hide = true)]
    Keeper(visits::VisitsNode),
}

impl Role {
    pub fn play(self, options: Options) -> Result<()> {
        match self {
            Role::Echo { address, batching } => echo::serve(address, batching),
            Role::Foca(member) => member.run(),
            Role::Failover(trial) => trial.run(&Lab::new(options)?),
            Role::Routine(threads) => threads.run(options.time),
            Role::Visits(node) => node.run(),
            Role::Keeper(node) => moves::serve(node),
        }
    }
}

/// How a section was measured.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Method {
    pub rounds: u32,
    pub seconds_each: f64,
    pub pinned: bool,
    pub has_baseline: bool,
}

pub struct Lab {
    options: Options,
    ringway: OnceLock<PathBuf>,
    peers: OnceLock<PathBuf>,
    /// The cores that this process may use. The generator gets the last, and servers the rest.
    pub cores: Vec<usize>,
}

/// The root of the checkout that this program was built from.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("bench is inside the workspace")
}

impl Lab {
    pub fn new(options: Options) -> Result<Lab> {
        let cores = core_affinity::get_core_ids().context("cannot list the cores")?;
        ensure!(cores.len() >= 2, "the generator and the servers need a core each");
        let given = |path: &Option<PathBuf>| path.clone().map_or(OnceLock::new(), OnceLock::from);
        // Some sections open thousands of sockets.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        Ok(Lab {
            ringway: given(&options.ringway),
            peers: given(&options.peers),
            options,
            cores: cores.iter().map(|core| core.id).collect(),
        })
    }

    pub fn method(&self) -> Method {
        let Options { rounds, time, unpinned, .. } = self.options;
        let has_baseline = self.options.baseline.is_some();
        Method { rounds, seconds_each: time.as_secs_f64(), pinned: !unpinned, has_baseline }
    }

    pub fn rounds(&self) -> std::ops::Range<u32> {
        0..self.options.rounds
    }

    /// Sweeps have many points, so each gets fewer rounds.
    pub fn sweep_rounds(&self) -> std::ops::Range<u32> {
        0..self.options.rounds.min(3)
    }

    pub fn wants(&self, case: &str) -> bool {
        let words = &self.options.cases;
        words.is_empty() || words.iter().any(|word| case.contains(word))
    }

    pub fn time(&self) -> Duration {
        self.options.time
    }

    /// The binary under test, which is built at its first use.
    pub fn ringway(&self) -> Result<&Path> {
        built(&self.ringway, "-p ringway-cli", "ringway")
    }

    fn peers(&self) -> Result<&Path> {
        built(&self.peers, "-p ringway-bench --features peers --example peers", "examples/peers")
    }

    pub fn baseline(&self) -> Option<&Path> {
        self.options.baseline.as_deref()
    }

    /// Starts a program on the servers' cores.
    pub fn serve(&self, command: &mut Command) -> Result<Process> {
        Process::start(command, self.placed(&self.cores[..self.cores.len() - 1]))
    }

    /// Runs `work` on the generator's core.
    pub fn generate<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_cores(self.generator_cores(), work)
    }

    /// The same, with the CPU seconds that `servers` spent meanwhile.
    pub fn generate_for<T: Send>(
        &self,
        servers: &[Process],
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<(T, f64)> {
        let before = Process::cpu_seconds(servers)?;
        let result = self.generate(work)?;
        Ok((result, Process::cpu_seconds(servers)? - before))
    }

    fn generator_cores(&self) -> &[usize] {
        self.placed(&self.cores[self.cores.len() - 1..])
    }

    fn placed<'a>(&'a self, cores: &'a [usize]) -> &'a [usize] {
        if self.options.unpinned { &self.cores } else { cores }
    }

    /// The highest rate of 64-byte requests, for the length of one measurement.
    pub fn plan(&self, target: SocketAddr) -> Plan {
        Plan { duration: self.time(), timeout: Duration::from_millis(500), ..Plan::new(target) }
    }

    /// Offers load, and sets what came back against the CPU time of `servers`.
    pub fn load(&self, plan: &Plan, servers: &[Process]) -> Result<Figures> {
        let (report, cpu) =
            self.generate_for(servers, || Ok(ringway_loadgen::run(plan, Hooks::default())?))?;
        ensure!(report.mismatched == 0, "bad replies: {report:?}");
        let forwarded: u64 = report.hops.iter().skip(1).sum();
        let mut all = cost::of_replies(report.sent, report.replied, cpu)?;
        all.extend(figures([
            ("per_second", report.messages_per_second),
            ("server_cores", cpu / report.seconds),
            ("generator_busy", report.generator.busy),
            ("generator_lag_p99_us", report.generator.lag_us.p99),
            ("sent", report.sent as f64),
            ("unsent", report.generator.unsent as f64),
            ("forwarded_percent", 100.0 * forwarded as f64 / report.replied as f64),
            ("p50_us", report.latency_us.p50),
            ("p99_us", report.latency_us.p99),
            ("p999_us", report.latency_us.p999),
        ]));
        Ok(all)
    }
}

/// The program at `path` under `target/release`, which cargo builds with `flags` unless it is `known`.
fn built<'a>(known: &'a OnceLock<PathBuf>, flags: &str, path: &str) -> Result<&'a Path> {
    if let Some(path) = known.get() {
        return Ok(path);
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release"]).args(flags.split(' ')).current_dir(checkout());
    // These describe this program's own package, and would make build scripts run again.
    for (name, _) in env::vars().filter(|(name, _)| is_set_by_cargo_run(name)) {
        cargo.env_remove(name);
    }
    ensure!(cargo.status()?.success(), "cannot build {path}");
    let examples = env::current_exe()?.with_file_name("");
    Ok(known.get_or_init(|| examples.join("../../release").join(path)))
}

fn is_set_by_cargo_run(name: &str) -> bool {
    name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
}

/// Runs `work` on a thread that may use only these cores, as may whatever it starts.
pub fn on_cores<T: Send>(cores: &[usize], work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let confined = || {
        let mut set = CpuSet::new();
        cores.iter().try_for_each(|&core| set.set(core))?;
        sched_setaffinity(Pid::from_raw(0), &set)?;
        work()
    };
    thread::scope(|scope| scope.spawn(confined).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// This program, to be run in another [`Role`].
pub fn myself() -> Result<Command> {
    Ok(Command::new(env::current_exe()?))
}
