//! `ringway owner`.

use std::{ffi::OsString, os::unix::ffi::OsStrExt};

use anyhow::Result;

use crate::{output, settings::AdminTarget};

#[derive(clap::Args)]
pub struct Args {
    /// The key to look up
    key: OsString,
    #[command(flatten)]
    target: AdminTarget,
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let owner = args.target.admin().owner(args.key.as_bytes())?;
    if json {
        return output::json(&owner);
    }
    output::line(output::printable(&format!("{}  {}  {}", owner.name, owner.address, owner.id)))
}
