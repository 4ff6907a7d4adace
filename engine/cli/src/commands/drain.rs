//! `ringway drain` and `ringway undrain`.

use std::time::Duration;

use anyhow::Result;

use crate::{
    output,
    settings::{OrderTarget, parse},
};

#[derive(clap::Args)]
#[command(after_help = "Run it beside the node, as its user or root. It lasts across a restart.")]
pub struct Args {
    /// Exit 1 if it has not ended by then; the node goes on all the same
    #[arg(long, value_name = "TIME", value_parser = parse::duration, default_value = "5m")]
    timeout: Duration,
    #[command(flatten)]
    target: OrderTarget,
}

pub fn run(args: &Args, drains: bool, json: bool) -> Result<()> {
    let data_dir = args.target.data_dir()?;
    let waiting = output::spinner("waiting for the keys to move");
    let done = if drains {
        ringway::drain(data_dir, args.timeout)?;
        "Drained. The node only routes until `ringway undrain`."
    } else {
        ringway::undrain(data_dir, args.timeout)?;
        "The node is not drained, and may own keys."
    };
    drop(waiting);
    if json { output::json(&serde_json::json!({ "drained": drains })) } else { output::line(done) }
}
