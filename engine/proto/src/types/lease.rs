//! The right to serve some keys.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Range, Time};

/// A fencing token: a key's epoch rises whenever its owner changes. It is a 16-bit generation
/// above a 48-bit counter, and always zero in a cluster that chose availability.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Epoch(pub u64);

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Permission to handle the keys of `range` while the clock reads less than `until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Served {
    /// The keys.
    pub range: Range,
    /// Their epoch.
    pub epoch: Epoch,
    /// When the lease ends.
    pub until: Time,
}
