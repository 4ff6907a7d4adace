//! Which wire versions a process speaks.

use std::fmt;

/// The wire versions of one process, each from 1 to 14.
///
/// A new version rolls in like a new key: one release learns to open it, and the next sends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Versions {
    /// The version of every datagram that it sends.
    pub sends: u8,
    /// The oldest version that it opens.
    pub oldest: u8,
    /// The newest version that it opens.
    pub newest: u8,
}

impl Versions {
    /// What this release speaks between nodes.
    pub const CURRENT: Versions = Versions::only(2);

    /// What it speaks on the client port, whose versions are counted apart.
    pub(super) const CLIENT: Versions = Versions::only(1);

    /// Sends `version`, and opens no other.
    pub const fn only(version: u8) -> Versions {
        Versions { sends: version, oldest: version, newest: version }
    }

    /// Whether a datagram of `version` is understood.
    #[inline]
    pub fn opens(self, version: u8) -> bool {
        (self.oldest..=self.newest).contains(&version)
    }

    /// Whether each side opens what the other sends.
    pub fn works_with(self, other: Versions) -> bool {
        self.opens(other.sends) && other.opens(self.sends)
    }

    pub(super) fn to_bytes(self) -> [u8; 3] {
        [self.sends, self.oldest, self.newest]
    }

    pub(super) fn from_bytes([sends, oldest, newest]: [u8; 3]) -> Versions {
        Versions { sends, oldest, newest }
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "wire version {}", self.sends)?;
        if self.oldest != self.newest {
            write!(f, " (and opens {} to {})", self.oldest, self.newest)?;
        }
        Ok(())
    }
}
