//! `ringway recover`.

use std::io::{self, IsTerminal};

use anyhow::{Result, bail, ensure};

use crate::{
    output,
    settings::{BadSetting, OrderTarget},
};

const PROMISE: &str = "\
This makes the node the only arbiter of its cluster. It is safe only if
  - every node that this one cannot reach is stopped, and
  - each of those that was ever an arbiter is wiped before it starts again.
If either is false, a key can have two owners.";

#[derive(clap::Args)]
#[command(after_help = format!("Run it once, beside one running survivor.\n\n{PROMISE}"))]
pub struct Args {
    /// The cluster's last generation, if no survivor knows it
    #[arg(long, value_name = "N")]
    generation: Option<u16>,
    /// Confirm without being asked
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    target: OrderTarget,
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let data_dir = args.target.data_dir()?;
    if !args.yes {
        confirm()?;
    }
    let waiting = output::spinner("waiting for the old leases to end");
    ringway::recover(data_dir, args.generation)?;
    drop(waiting);
    if json {
        return output::json(&serde_json::json!({ "recovered": true }));
    }
    output::line("Recovered. This node is the only arbiter; the others take seats by themselves.")
}

fn confirm() -> Result<()> {
    output::note(PROMISE);
    if io::stdin().is_terminal() {
        output::note("Type \"recover\" to go on:");
    }
    let Some(answer) = output::answer() else {
        bail!(BadSetting("nothing was changed: type \"recover\" or pass --yes to confirm".into()));
    };
    ensure!(
        answer?.trim().eq_ignore_ascii_case("recover"),
        "nothing was changed: the answer was not \"recover\""
    );
    Ok(())
}
