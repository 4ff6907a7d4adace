//! The `ringway` daemon and the commands that go with it.

mod admin;
mod commands;
mod limits;
mod logs;
mod output;
mod settings;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use commands::{
    completions, demo, doctor, drain, init, keygen, load, members, owner, recover, run, send,
    simulate, status, top, watch,
};
use settings::{AdminTarget, BadSetting};

/// Delivers each message to the one node that owns its key.
#[derive(Parser)]
#[command(name = "ringway", version, max_term_width = 100)]
#[command(after_help = "`ringway demo` shows a cluster at work, and needs no set-up.")]
struct Cli {
    /// Print JSON in place of text for people
    #[arg(long, global = true, display_order = 900)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a cluster on loopback, load it, take nodes away, and print what happened
    Demo(demo::Args),
    /// Print a new cluster key, or a key for a client
    Keygen(keygen::Args),
    /// Run a node
    Run(Box<run::Args>),
    /// Found a cluster, once, on a running node that waits for one
    Init(init::Args),
    /// Send a request to the owner of a key, and print the reply
    Send(send::Args),
    /// Show a node's ranges, epochs and arbiters, or every member's health
    Status(status::Args),
    /// Show each node's load, queues and drops, and the hottest keys; live on a terminal
    Top(AdminTarget),
    /// List the live members and their shares of the ring
    Members(AdminTarget),
    /// Name the owner of a key
    Owner(owner::Args),
    /// Print member and range events as they happen
    Watch(AdminTarget),
    /// Send requests at a steady rate, and measure the replies
    Load(load::Args),
    /// Run the protocol on a simulated clock, network and disk
    #[command(subcommand)]
    Simulate(simulate::Experiment),
    /// Hand a running node's keys and seat away; it stays a member, and routes
    Drain(drain::Args),
    /// Let a drained node take keys again
    Undrain(drain::Args),
    /// Restore a cluster that has lost most of its arbiters for good
    Recover(recover::Args),
    /// Check this host and its node, and say how to mend each fault
    Doctor(AdminTarget),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

fn main() -> ExitCode {
    let Err(error) = execute() else { return ExitCode::SUCCESS };
    if error.is::<output::Closed>() {
        return ExitCode::SUCCESS;
    }
    if !error.is::<logs::Logged>() {
        // These start with the name of a setting, which people know as a flag.
        let named = matches!(
            error.downcast_ref(),
            Some(ringway::Error::Setting { .. } | ringway::Error::PortInUse { .. })
        );
        let dashes = if named { "--" } else { "" };
        output::note(format_args!("error: {dashes}{}", output::printable(&format!("{error:#}"))));
    }
    let is_setting = error.is::<BadSetting>()
        || error.downcast_ref().is_some_and(ringway::Error::is_setting)
        || matches!(error.downcast_ref(), Some(ringway_sim::Error::BadOption(_)))
        || matches!(error.downcast_ref(), Some(ringway_loadgen::Error::BadPlan(_)));
    ExitCode::from(if is_setting { 2 } else { 1 })
}

fn execute() -> Result<()> {
    let matches = settings::layers::resolve(Cli::command)?;
    let Cli { json, command } = Cli::from_arg_matches(&matches)?;
    match command {
        Command::Demo(args) => demo::run(&args, json),
        Command::Keygen(args) => keygen::run(&args, json),
        Command::Run(args) => run::run(&args, &matches, json),
        Command::Init(args) => init::run(&args, json),
        Command::Send(args) => send::run(&args, json),
        Command::Status(args) => status::run(&args, json),
        Command::Top(target) => top::run(target.admin(), json),
        Command::Members(target) => members::run(target.admin(), json),
        Command::Owner(args) => owner::run(&args, json),
        Command::Watch(target) => watch::run(target.admin(), json),
        Command::Load(args) => load::run(&args, json),
        Command::Simulate(experiment) => simulate::run(experiment, json),
        Command::Drain(args) => drain::run(&args, true, json),
        Command::Undrain(args) => drain::run(&args, false, json),
        Command::Recover(args) => recover::run(&args, json),
        Command::Doctor(target) => doctor::run(target.admin(), json),
        Command::Completions(args) => completions::run(&args, Cli::command()),
    }
}
