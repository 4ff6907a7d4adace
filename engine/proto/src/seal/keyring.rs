//! The cluster keys and their file.

use std::{fmt, str::FromStr, sync::Arc};

use crate::limits::seal::{KEY_FILE_BYTES_MAX, KEYS_MAX};

/// The size of a cluster key.
pub const KEY_BYTES: usize = 32;

/// Names a key in clear headers, and says nothing useful about it.
pub(super) type KeyId = [u8; 2];

#[derive(Clone, PartialEq, Eq)]
pub(super) struct ClusterKey {
    pub id: KeyId,
    pub secret: [u8; KEY_BYTES],
    /// Authenticates handshakes.
    pub greeting: [u8; KEY_BYTES],
}

impl ClusterKey {
    fn new(secret: [u8; KEY_BYTES]) -> ClusterKey {
        let [a, b, ..] = blake3::derive_key("ringway 1 key id", &secret);
        let greeting = blake3::derive_key("ringway 1 handshake key", &secret);
        ClusterKey { id: [a, b], secret, greeting }
    }
}

/// The cluster keys: the first seals, all open. Cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Keyring(Arc<[ClusterKey]>);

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
}

impl Keyring {
    /// A ring of one key, which must come from the system's random generator.
    pub fn new(key: [u8; KEY_BYTES]) -> Keyring {
        Keyring(Arc::new([ClusterKey::new(key)]))
    }

    /// A ring of several keys. Errors count the keys as lines.
    pub fn from_keys(
        keys: impl IntoIterator<Item = [u8; KEY_BYTES]>,
    ) -> Result<Keyring, KeyFileError> {
        Keyring::collect((1..).zip(keys).map(Ok))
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

    /// How many different keys there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The ID of each key in hex, the sealing key's first. It is in every header, so no secret.
    pub fn fingerprints(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|key| hex::encode(key.id))
    }

    fn collect(
        lines: impl Iterator<Item = Result<(usize, [u8; KEY_BYTES]), KeyFileError>>,
    ) -> Result<Keyring, KeyFileError> {
        let mut keys: Vec<ClusterKey> = Vec::new();
        for entry in lines {
            let (line, secret) = entry?;
            let key = ClusterKey::new(secret);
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
    pub(super) fn first(&self) -> &ClusterKey {
        &self.0[0]
    }

    #[inline]
    pub(super) fn find(&self, id: KeyId) -> Option<&ClusterKey> {
        self.0.iter().find(|key| key.id == id)
    }
}

fn parse_key(line: usize, digits: &str) -> Result<[u8; KEY_BYTES], KeyFileError> {
    if !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return Err(KeyFileError::NotHex { line });
    }
    hex::FromHex::from_hex(digits).map_err(|_| KeyFileError::Length { line, digits: digits.len() })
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
