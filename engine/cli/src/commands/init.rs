//! `ringway init`.

use std::{
    io::ErrorKind,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use ringway::{Consistency, Error, Init, InitOptions};

use crate::{
    output,
    settings::{OrderTarget, consistency},
};

/// How long a node that was started a moment ago may take to listen.
const START_PATIENCE: Duration = Duration::from_secs(3);

const HELP: &str = "\
Start every node with --join and the addresses of all, and then run this once, beside one of them.
It exits 0 if it founded a cluster or the node has one already, and 1 if it refuses.";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// Whether a key never has two owners, or every side of a partition serves [default: the node's]
    #[arg(long, value_name = "MODE", value_parser = consistency())]
    consistency: Option<Consistency>,
    /// Found the cluster without being asked, even if a --join peer is silent
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    target: OrderTarget,
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let data_dir = args.target.data_dir()?;
    let mut options = InitOptions::default();
    (options.consistency, options.despite_silent_peers) = (args.consistency, args.yes);
    let outcome = match order(&data_dir, options) {
        Err(Error::SilentPeers(peers)) => {
            confirm(&peers.join(", "))?;
            options.despite_silent_peers = true;
            order(&data_dir, options)?
        }
        outcome => outcome?,
    };
    let (Init::Founded(cluster) | Init::AlreadyIn(cluster)) = outcome;
    let founded = outcome == Init::Founded(cluster);
    if json {
        output::json(&serde_json::json!({ "founded": founded, "cluster_id": cluster.to_string() }))
    } else if founded {
        output::line(format_args!("Founded cluster {cluster}. The other nodes join by themselves."))
    } else {
        output::line(format_args!("This node already belongs to cluster {cluster}."))
    }
}

fn order(data_dir: &Path, options: InitOptions) -> Result<Init, Error> {
    let (_waiting, start) = (output::spinner("asking the node's peers"), Instant::now());
    loop {
        match ringway::init(data_dir, options) {
            Err(Error::System { cause, .. })
                if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
                    && start.elapsed() < START_PATIENCE =>
            {
                thread::sleep(Duration::from_millis(50));
            }
            outcome => return outcome,
        }
    }
}

fn confirm(peers: &str) -> Result<()> {
    output::note(format_args!(
        "No answer from {}.\n\
         If a cluster exists there, this makes a second one, and both will serve every key.\n\
         Found a cluster all the same? [y/N]",
        output::printable(peers)
    ));
    let answer = output::answer().transpose()?.unwrap_or_default();
    ensure!(
        ["y", "yes"].iter().any(|yes| answer.trim().eq_ignore_ascii_case(yes)),
        "no cluster was founded: start the silent peers, or pass --yes if they have no cluster"
    );
    Ok(())
}
