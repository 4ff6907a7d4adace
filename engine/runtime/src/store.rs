//! The data directory. The protocol makes and checks the bytes; this keeps them.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind::WouldBlock, Read, Write},
    net::IpAddr,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use crate::{Error, error::Doing, io::socket::once_released, limits::FILE_BYTES_MAX};

/// Identity and arbiter state, which must survive any crash.
const STATE: &str = "state";
/// Where the next state is written.
const SPARE: &str = "state.tmp";
/// A second name for the old state, while the new one takes its place.
const PARKED: &str = "state.old";
/// The routing table and neighbours. They carry a checksum, and losing them is harmless.
const HINTS: &str = "hints";
/// The address that the node last found for itself.
const ADDRESS: &str = "address";

/// A data directory, locked for as long as this lives.
pub(crate) struct Store {
    pub path: PathBuf,
    pub directory: File,
    _lock: File,
}

impl Store {
    /// Whether a node has saved its state in `path`, or may have for all that can be seen.
    pub(crate) fn is_used(path: &Path) -> bool {
        path.join(STATE).try_exists().unwrap_or(true)
    }

    pub(crate) fn open(path: &Path) -> Result<Store, Error> {
        let action = format!("use the data directory {path:?}");
        create(path).doing(&action)?;
        let lock =
            File::options().create(true).append(true).open(path.join("lock")).doing(&action)?;
        match once_released(WouldBlock, || Ok(lock.try_lock()?)) {
            Err(error) if error.kind() == WouldBlock => return Err(Error::Locked(path.into())),
            locked => locked.doing(&action)?,
        }
        let directory = File::open(path).doing(&action)?;
        // The last process may have died before its rename was synced.
        directory.sync_all().doing(&action)?;
        Ok(Store { path: path.into(), directory, _lock: lock })
    }

    pub(crate) fn state(&self) -> Result<Option<Vec<u8>>, Error> {
        match self.read(STATE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            result => result.map(Some).doing(format_args!("read {:?}", self.path.join(STATE))),
        }
    }

    /// Replaces the state, so that a crash at any point leaves the old one or the new one whole. The
    /// old file becomes the next one's room, so a full disk does not stop this.
    pub(crate) fn sync_state(&self, bytes: &[u8]) -> Result<(), Error> {
        let [state, spare, parked] = [STATE, SPARE, PARKED].map(|name| self.path.join(name));
        let write = || {
            let mut file = File::options().write(true).create(true).truncate(false).open(&spare)?;
            file.write_all(bytes)?;
            file.set_len(bytes.len() as u64)?;
            file.sync_data()?;
            _ = fs::remove_file(&parked);
            let kept = fs::hard_link(&state, &parked);
            fs::rename(&spare, &state)?;
            _ = kept
                .and_then(|()| fs::rename(&parked, &spare))
                .or_else(|_| fs::write(&spare, bytes));
            self.directory.sync_all()
        };
        write().doing(format_args!("save the node's state in {:?}", self.path))
    }

    pub(crate) fn hints(&self) -> Option<Vec<u8>> {
        self.read(HINTS).ok()
    }

    pub(crate) fn save_hints(&self, hints: &ringway_proto::control::Hints) -> io::Result<()> {
        self.replace(HINTS, |file| hints.write_to(file).map(drop))
    }

    pub(crate) fn address(&self) -> Option<IpAddr> {
        String::from_utf8(self.read(ADDRESS).ok()?).ok()?.trim().parse().ok()
    }

    pub(crate) fn save_address(&self, ip: IpAddr) -> Result<(), Error> {
        self.replace(ADDRESS, |mut file| writeln!(file, "{ip}").and_then(|()| file.sync_data()))
            .doing(format_args!("write to the data directory {:?}", self.path))
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(self.path.join(name))?.take(FILE_BYTES_MAX).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn replace(&self, name: &str, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let (path, temporary) = (self.path.join(name), self.path.join(format!("{name}.tmp")));
        write(&File::create(&temporary)?)?;
        fs::rename(temporary, path)
    }
}

/// Makes the directory for its owner alone, and syncs each new name into its parent.
fn create(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

#[cfg(test)]
mod tests;
