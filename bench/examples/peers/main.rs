//! The Rust programs that the report sets side by side: a caller for each system, and the responder
//! behind NATS. It is a program of its own, so that only the report builds the peers' libraries.
//!
//! `bench/python/peers.py` takes the same arguments.

mod loads;
mod systems;

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use tokio::{runtime, task::LocalSet};

use crate::{
    loads::{Load, Stopwatch},
    systems::{Nats, Ringway, Valkey},
};

#[derive(Clone, Copy, ValueEnum)]
enum System {
    Ringway,
    Valkey,
    Nats,
}

#[derive(Parser)]
enum Role {
    /// Count the keys of one partition, behind a NATS server
    Respond { address: SocketAddr, partition: usize },
    /// Increment counters under each load in turn, and print a line of JSON for each
    Call {
        system: System,
        address: SocketAddr,
        /// `tasks=N` or `rate=N`
        loads: Vec<Load>,
        #[arg(long)]
        key_file: Option<PathBuf>,
        #[arg(long, default_value_t = 1)]
        partitions: usize,
        #[command(flatten)]
        stopwatch: Stopwatch,
    },
}

async fn play(role: Role) -> Result<()> {
    match role {
        Role::Respond { address, partition } => Nats::respond(address, partition).await,
        Role::Call { system, address, loads, key_file, partitions, stopwatch } => match system {
            System::Ringway => stopwatch.run(Ringway::connect(address, key_file)?, &loads).await,
            System::Valkey => stopwatch.run(Valkey::connect(address).await?, &loads).await,
            System::Nats => stopwatch.run(Nats::connect(address, partitions).await?, &loads).await,
        },
    }
}

fn main() -> Result<()> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, play(Role::parse()))
}
