//! Runs real nodes in network namespaces, breaks things, and checks who handled what and when.
//!
//! It needs root. `docs/internals/fault-testing.md` describes the scenarios.

mod cluster;
mod flood;
mod history;
mod network;
mod node;
mod scenarios;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    sync::Mutex,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand, ValueEnum};
use nix::time::{ClockId, clock_gettime};
use ringway::Io;

use crate::scenarios::Scenario;

/// Runs real nodes in network namespaces, breaks things, and checks who handled what and when.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Cli {
    /// What to run; by default everything
    scenarios: Vec<Scenario>,
    /// How many scenarios run side by side; overload always runs alone
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// Where to keep logs and histories; by default they are kept only after a failure
    #[arg(long)]
    keep: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Clone, Copy, clap::Args)]
struct Options {
    /// Run the long scenarios for seconds, not minutes, and judge no throughput
    #[arg(long)]
    short: bool,
    /// Chooses the random faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Microseconds that the handler spins on each request of an overload. With none, a generator
    /// on the same machine cannot outrun the nodes
    #[arg(long, default_value_t = 20)]
    work_micros: u64,
    /// The back end of all nodes but the fifth, which stays on io_uring. With auto, every second
    /// node is on mio
    #[arg(long, default_value_t = Io::Auto)]
    io: Io,
}

/// The processes that the harness starts.
#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Inside {
        scenario: Scenario,
        dir: PathBuf,
        #[command(flatten)]
        options: Options,
    },
    #[command(hide = true)]
    Node(node::Settings),
    #[command(hide = true)]
    Flood { rate: ringway_loadgen::Rate, keys: u32, seconds: u64 },
}

/// The clock that all processes share. Nothing steps it.
fn now() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has this clock").into()
}

fn main() -> Result<ExitCode> {
    let cli = Cli::parse();
    match cli.role {
        Some(Role::Inside { scenario, dir, options }) => match scenario.run(&dir, options) {
            Ok(findings) => println!("{scenario}: {findings}"),
            Err(error) => {
                println!("{scenario}: {error:#}");
                return Ok(ExitCode::FAILURE);
            }
        },
        Some(Role::Node(settings)) => node::run(&settings)?,
        Some(Role::Flood { rate, keys, seconds }) => flood::run(rate, keys, seconds)?,
        None => return run_all(&cli),
    }
    Ok(ExitCode::SUCCESS)
}

fn run_all(cli: &Cli) -> Result<ExitCode> {
    ensure!(nix::unistd::geteuid().is_root(), "the fault harness needs root, to make namespaces");
    let all = if cli.scenarios.is_empty() { Scenario::value_variants() } else { &cli.scenarios };
    let temporary = tempfile::Builder::new().prefix("ringway-faults-").tempdir()?;
    let root = std::path::absolute(cli.keep.as_deref().unwrap_or(temporary.path()))?;

    let failed = Mutex::new(0);
    let run = |&scenario: &Scenario| {
        if let Err(error) = isolated(scenario, &root, cli.options) {
            println!("{scenario}: FAILED: {error:#}");
            *failed.lock().unwrap() += 1;
        }
    };
    let (alone, together): (Vec<_>, Vec<_>) = all.iter().partition(|s| s.needs_all_cores());
    let queue = Mutex::new(together.iter());
    thread::scope(|scope| {
        for _ in 0..cli.jobs {
            scope.spawn(|| std::iter::from_fn(|| queue.lock().unwrap().next()).for_each(run));
        }
    });
    alone.iter().for_each(run);

    let failed = failed.into_inner()?;
    if failed > 0 {
        println!(
            "logs and histories are in {}",
            cli.keep.clone().unwrap_or_else(|| temporary.keep()).display()
        );
    }
    println!("{} passed, {failed} failed", all.len() - failed);
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Runs a scenario as the first process of new network, mount and PID namespaces. The kernel
/// removes every process and device in them when it ends, or when the harness is killed.
fn isolated(scenario: Scenario, root: &Path, options: Options) -> Result<()> {
    let dir = root.join(scenario.to_string());
    fs::create_dir_all(root)?;
    fs::create_dir(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
    let started = now();
    let status = Command::new("setpriv")
        .args("--pdeathsig KILL unshare --net --pid --mount-proc --kill-child".split(' '))
        .arg(env::current_exe()?)
        .args(["inside", &scenario.to_string(), "--seed", &options.seed.to_string()])
        .args(["--work-micros", &options.work_micros.to_string()])
        .args(["--io", &options.io.to_string()])
        .args(options.short.then_some("--short"))
        .arg(dir)
        .status()
        .context("cannot run setpriv; install util-linux")?;
    ensure!(status.success(), "{status}");
    println!("{scenario}: ok in {:.0?}", now() - started);
    Ok(())
}
