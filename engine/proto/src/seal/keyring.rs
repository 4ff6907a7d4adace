//! Cluster keys, client keys and their files.

use std::{fmt, str::FromStr, sync::Arc};

use hex::FromHex;

use super::guest::Holder;
use crate::limits::seal::{KEY_FILE_BYTES_MAX, KEYS_MAX};

/// The size of a cluster key.
pub const KEY_BYTES: usize = 32;

/// Names a key in clear headers, and says nothing useful about it.
pub(super) type KeyId = [u8; 2];

/// Starts each line of a client key.
const CLIENT_PREFIX: &str = "client-";

/// A cluster key, or what the holder of a client key has in its place.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Key {
    /// That of the cluster key.
    pub id: KeyId,
    pub secret: [u8; KEY_BYTES],
    /// Authenticates handshakes.
    pub greeting: [u8; KEY_BYTES],
    holder: Option<Holder>,
}

impl Key {
    fn new(id: KeyId, holder: Option<Holder>, secret: [u8; KEY_BYTES]) -> Key {
        Key { id, secret, greeting: blake3::derive_key("ringway 1 handshake key", &secret), holder }
    }

    fn of_cluster(secret: [u8; KEY_BYTES]) -> Key {
        let [a, b, ..] = blake3::derive_key("ringway 1 key id", &secret);
        Key::new([a, b], None, secret)
    }

    /// The secret of a client key that is made from this cluster key.
    pub fn secret_of(&self, holder: Holder) -> [u8; KEY_BYTES] {
        let mut hasher = blake3::Hasher::new_derive_key("ringway 1 client key");
        hasher.update(&self.secret).update(&holder).finalize().into()
    }

    pub fn for_holder(&self, holder: Holder) -> Key {
        Key::new(self.id, Some(holder), self.secret_of(holder))
    }
}

/// The cluster keys, or the lines of one client key: the first seals, all open. Cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Keyring(Arc<[Key]>);

/// Why there is no [`Keyring`]. No message repeats any of the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyFileError {
    /// There is no key.
    #[error("it holds no key; make one with `ringway keygen`")]
    NoKey,
    /// The file is too long to be a key file.
    #[error("it is over {KEY_FILE_BYTES_MAX} bytes, so it is not a key file")]
    TooLarge,
    /// There are too many keys.
    #[error("line {line}: there are more than {KEYS_MAX} keys; remove the old ones")]
    TooMany {
        /// The first key too many, counted from 1.
        line: usize,
    },
    /// A line holds something other than hex digits.
    #[error("line {line}: a key is 64 hex digits, as `ringway keygen` prints, but this is not hex")]
    NotHex {
        /// Counted from 1.
        line: usize,
    },
    /// A line holds too few or too many digits.
    #[error("line {line}: a key is 64 hex digits, as `ringway keygen` prints, not {digits}")]
    Length {
        /// Counted from 1.
        line: usize,
        /// How many it holds.
        digits: usize,
    },
    /// Two keys have the same 16-bit ID, as one pair in 65,536 does.
    #[error("line {line}: this key has the same short ID as an earlier one; make another")]
    SameId {
        /// Counted from 1.
        line: usize,
    },
    /// A line starts like a client key, but is none.
    #[error("line {line}: this client key is damaged; copy all that `ringway keygen` printed")]
    DamagedClientKey {
        /// Counted from 1.
        line: usize,
    },
    /// A client key shares its file with a cluster key or another client key.
    #[error("line {line}: a client key needs a file of its own, with no other key in it")]
    Mixed {
        /// Counted from 1.
        line: usize,
    },
    /// A client key was given where only the cluster key will do.
    #[error("it holds a client key, which only sends and requests; this needs the cluster key")]
    ClientKey,
    /// The key to renew is no client key of this cluster.
    #[error("it is not a client key that was made from one of these cluster keys")]
    NotIssued,
}

impl Keyring {
    /// A ring of one key, which must come from the system's random generator.
    pub fn new(key: [u8; KEY_BYTES]) -> Keyring {
        Keyring(Arc::new([Key::of_cluster(key)]))
    }

    /// A ring of several keys. Errors count the keys as lines.
    pub fn from_keys(
        keys: impl IntoIterator<Item = [u8; KEY_BYTES]>,
    ) -> Result<Keyring, KeyFileError> {
        Keyring::collect((1..).zip(keys.into_iter().map(Key::of_cluster)).map(Ok))
    }

    /// Reads a key file: one key a line in hex, with `#` starting a comment.
    pub fn parse(file: impl AsRef<[u8]>) -> Result<Keyring, KeyFileError> {
        let file = file.as_ref();
        if file.len() > KEY_FILE_BYTES_MAX {
            return Err(KeyFileError::TooLarge);
        }
        let text = String::from_utf8_lossy(file).replace("\r\n", "\n");
        Keyring::collect((1..).zip(text.split(['\n', '\r'])).filter_map(|(line, text)| {
            // Joining files with `cat` leaves byte order marks at the start of any line.
            let blank = |c: char| c.is_whitespace() || c == '\u{feff}';
            let digits = text.split('#').next()?.trim_matches(blank);
            (!digits.is_empty()).then(|| parse_key(line, digits).map(|key| (line, key)))
        }))
    }

    /// A key as a line of a key file, without the line break.
    pub fn format_key(key: [u8; KEY_BYTES]) -> String {
        hex::encode(key)
    }

    /// Whether this is a client key, which no node can run on.
    pub fn is_client(&self) -> bool {
        self.holder().is_some()
    }

    /// The file of a new client key, with a line for each of these cluster keys. `holder` must
    /// come from the system's random generator.
    pub fn issue_client_key(&self, holder: [u8; 8]) -> Result<String, KeyFileError> {
        if self.is_client() {
            return Err(KeyFileError::ClientKey);
        }
        let line = |key: &Key| {
            let parts = [&key.id[..], &holder, &key.secret_of(holder)].map(hex::encode);
            format!("{CLIENT_PREFIX}{}", parts.join("-"))
        };
        Ok(self.0.iter().map(line).collect::<Vec<_>>().join("\n"))
    }

    /// The file of the client key `old` for these cluster keys, one of which it was made from.
    /// A running client that changes to it keeps its name at the nodes.
    pub fn renew_client_key(&self, old: &Keyring) -> Result<String, KeyFileError> {
        let holder = old.holder().ok_or(KeyFileError::NotIssued)?;
        let file = self.issue_client_key(holder)?;
        let is_ours = self.0.iter().any(|key| old.0.contains(&key.for_holder(holder)));
        if is_ours { Ok(file) } else { Err(KeyFileError::NotIssued) }
    }

    /// How many different keys there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The ID of each key in hex, the sealing key's first. It is in every header, so no secret.
    pub fn fingerprints(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|key| hex::encode(key.id))
    }

    fn collect(
        lines: impl Iterator<Item = Result<(usize, Key), KeyFileError>>,
    ) -> Result<Keyring, KeyFileError> {
        let mut keys: Vec<Key> = Vec::new();
        for entry in lines {
            let (line, key) = entry?;
            if keys.first().is_some_and(|first| first.holder != key.holder) {
                return Err(KeyFileError::Mixed { line });
            }
            match keys.iter().find(|earlier| earlier.id == key.id) {
                Some(earlier) if *earlier == key => {}
                Some(_) => return Err(KeyFileError::SameId { line }),
                None if keys.len() == KEYS_MAX => return Err(KeyFileError::TooMany { line }),
                None => keys.push(key),
            }
        }
        if keys.is_empty() { Err(KeyFileError::NoKey) } else { Ok(Keyring(keys.into())) }
    }

    #[inline]
    pub(super) fn first(&self) -> &Key {
        &self.0[0]
    }

    #[inline]
    pub(super) fn find(&self, id: KeyId) -> Option<&Key> {
        self.0.iter().find(|key| key.id == id)
    }

    /// The key at `index`, counting round and round.
    pub(super) fn cycle(&self, index: usize) -> &Key {
        &self.0[index % self.0.len()]
    }

    /// The same keys, with `id` first.
    pub(super) fn led_by(&self, id: KeyId) -> Keyring {
        let mut keys = self.0.to_vec();
        keys.sort_by_key(|key| key.id != id);
        Keyring(keys.into())
    }

    pub(super) fn holder(&self) -> Option<Holder> {
        self.first().holder
    }
}

fn parse_key(line: usize, digits: &str) -> Result<Key, KeyFileError> {
    if let Some(parts) = digits.strip_prefix(CLIENT_PREFIX) {
        return parse_client_key(parts).ok_or(KeyFileError::DamagedClientKey { line });
    }
    if !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return Err(KeyFileError::NotHex { line });
    }
    let secret = FromHex::from_hex(digits);
    secret.map(Key::of_cluster).map_err(|_| KeyFileError::Length { line, digits: digits.len() })
}

fn parse_client_key(parts: &str) -> Option<Key> {
    let (id, rest) = parts.split_once('-')?;
    let (holder, secret) = rest.split_once('-')?;
    let holder = Some(FromHex::from_hex(holder).ok()?);
    Some(Key::new(FromHex::from_hex(id).ok()?, holder, FromHex::from_hex(secret).ok()?))
}

impl FromStr for Keyring {
    type Err = KeyFileError;
    fn from_str(file: &str) -> Result<Keyring, KeyFileError> {
        Keyring::parse(file)
    }
}

impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyring").field("count", &self.count()).finish_non_exhaustive()
    }
}
