//! Cluster keys, client keys, and the system's randomness.

use std::{fs::File, io::Read, path::Path};

use libc::{EMFILE, ENFILE, ENOMEM};
use ringway_proto::limits::seal::KEY_FILE_BYTES_MAX;

use crate::{Error, KeyFileError, Keyring};

/// Reads a key file: one key a line, of which the first seals and all open.
pub fn read_keys(path: impl AsRef<Path>) -> Result<Keyring, Error> {
    let path = path.as_ref();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(KEY_FILE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| match Keyring::parse(path.as_os_str().as_encoded_bytes()) {
            // Repeating it would put the key into a log.
            Ok(_) => Error::setting("key-file", "this is a key, not a path; put it in a file"),
            // The setting may well be right, so a supervisor should try again.
            Err(_) if matches!(error.raw_os_error(), Some(EMFILE | ENFILE | ENOMEM)) => {
                Error::System { action: format!("read {path:?}"), cause: error.into() }
            }
            Err(_) => Error::setting("key-file", format!("cannot read {path:?}: {error}")),
        })?;
    Keyring::parse(bytes).map_err(|error| Error::setting("key-file", format!("{path:?}: {error}")))
}

/// Refuses a client key.
pub(crate) fn require_cluster_keys(keys: &Keyring) -> Result<(), Error> {
    if keys.is_client() { Err(Error::setting("key-file", KeyFileError::ClientKey)) } else { Ok(()) }
}

/// A new cluster key, as a line of a key file without its line break.
pub fn generate_key() -> String {
    Keyring::format_key(random())
}

/// A new client key, as a key file without its last line break. It lets a client send and request,
/// and nothing else, for as long as the nodes keep one of `cluster_keys`.
pub fn generate_client_key(cluster_keys: &Keyring) -> Result<String, Error> {
    cluster_keys.issue_client_key(random()).map_err(|error| Error::setting("key-file", error))
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("Linux has a random generator");
    bytes
}
