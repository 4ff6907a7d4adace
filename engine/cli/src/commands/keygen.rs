//! `ringway keygen`.

use std::{
    fs::{File, Permissions},
    io,
    os::{fd::AsFd, unix::fs::PermissionsExt},
};

use anyhow::Result;

use crate::output;

pub fn run(json: bool) -> Result<()> {
    let key = ringway::generate_key();
    if let Err(error) = hide_from_other_users() {
        output::note(format_args!("warning: other users may be able to read the key: {error}"));
    }
    if json { output::json(&serde_json::json!({ "key": key })) } else { output::line(key) }
}

/// The shell makes the file of `keygen > cluster.key` readable by all.
fn hide_from_other_users() -> io::Result<()> {
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let metadata = stdout.metadata()?;
    if metadata.is_file() && metadata.len() == 0 {
        stdout.set_permissions(Permissions::from_mode(metadata.permissions().mode() & 0o700))?;
    }
    Ok(())
}
