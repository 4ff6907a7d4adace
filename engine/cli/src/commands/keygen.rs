//! `ringway keygen`.

use std::{
    fs::{File, Permissions},
    io,
    os::{fd::AsFd, unix::fs::PermissionsExt},
    path::PathBuf,
};

use anyhow::Result;
use clap::ValueHint;
use ringway::{Error, KeyFileError};

use crate::{output, settings::BadSetting};

#[derive(clap::Args)]
pub struct Args {
    /// Print a key that lets a client send and request, and nothing else
    #[arg(long)]
    client: bool,
    /// The cluster keys to make it from
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    key_file: Option<PathBuf>,
    /// Carry this client key over to those cluster keys, so that a running client can change to it
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath, requires = "client")]
    renew: Option<PathBuf>,
}

impl Args {
    fn key(&self) -> Result<String> {
        let path = match (self.client, &self.key_file) {
            (false, None) => return Ok(ringway::generate_key()),
            (true, Some(path)) => path,
            _ => {
                let advice =
                    "a client key takes both --client and --key-file with the cluster keys";
                return Err(BadSetting(advice.into()).into());
            }
        };
        let keys = ringway::read_keys(path)?;
        if keys.is_client() {
            return Err(
                BadSetting(format!("--key-file {path:?}: {}", KeyFileError::ClientKey)).into()
            );
        }
        let Some(old) = &self.renew else { return Ok(ringway::generate_client_key(&keys)?) };
        let client_key = ringway::read_keys(old).map_err(|error| match error {
            Error::Setting { problem, .. } => Error::Setting { setting: "renew", problem },
            other => other,
        })?;
        let renewed = keys.renew_client_key(&client_key);
        Ok(renewed.map_err(|error| BadSetting(format!("--renew {old:?}: {error}")))?)
    }
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let key = args.key()?;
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
