//! How nodes are named and reached.

use std::{fmt, net::SocketAddr, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Id, Range, limits::NAME_BYTES_MAX};

/// Drawn when a cluster is founded. Clusters with different IDs never merge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClusterId(#[serde(with = "postcard::fixint::le")] pub u64);

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// 128 random bits drawn at each process start. Leases belong to an incarnation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Incarnation(pub u128);

impl Incarnation {
    /// The short form that travels in headers and routing tables.
    #[inline]
    pub const fn session(self) -> Session {
        Session((self.0 >> 64) as u64)
    }
}

impl fmt::Debug for Incarnation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.session().fmt(f)
    }
}

/// The upper half of an incarnation. A datagram is sealed for one session, and no other process
/// can open it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Session(pub u64);

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{:04x}", self.0 >> 48)
    }
}

/// One end of a sealed path. Clients and control sockets count as shard 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    /// The process.
    pub session: Session,
    /// The event loop in it.
    pub shard: u8,
}

/// One running node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Peer {
    /// Its position on the ring.
    pub id: Id,
    /// The process that holds that position.
    pub session: Session,
    /// Its advertised control address.
    pub address: SocketAddr,
    /// How many event loops it runs.
    pub shards: u8,
}

impl Peer {
    /// Where its shards listen: one port above the control port.
    #[inline]
    pub fn data_address(&self) -> SocketAddr {
        data_address_of(self.address)
    }

    /// Addresses a control message to this very process.
    pub fn contact(&self) -> Contact {
        Contact { address: self.address, session: Some(self.session) }
    }
}

#[inline]
pub(super) fn data_address_of(mut control: SocketAddr) -> SocketAddr {
    control.set_port(control.port().wrapping_add(1));
    control
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}{:?}@{}", self.id, self.session, self.address)
    }
}

/// Where a control message goes to or came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Contact {
    /// A control address.
    pub address: SocketAddr,
    /// The process there. `None` means whichever runs there now, and may cost a handshake.
    pub session: Option<Session>,
}

impl From<SocketAddr> for Contact {
    fn from(address: SocketAddr) -> Contact {
        Contact { address, session: None }
    }
}

/// A belief that `peer` owns `range`. It steers messages and never confers ownership.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    /// The keys.
    pub range: Range,
    /// Their presumed owner.
    pub peer: Peer,
}

/// A live node, as shown to people.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    /// Who and where it is.
    pub peer: Peer,
    /// Its `--name`.
    pub name: Name,
    /// The keys that it is believed to own.
    pub range: Range,
}

impl Member {
    /// The member without its name.
    pub fn route(&self) -> Route {
        Route { range: self.range, peer: self.peer }
    }
}

/// The name of a node or a cluster. It is checked when made or received, so it is safe to print
/// in a terminal, a log line or a metric label.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(Arc<str>);

/// Why a text is not a [`Name`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NameError {
    /// It is empty or too long.
    #[error("a name has 1 to {NAME_BYTES_MAX} bytes, not {0}")]
    Length(usize),
    /// It holds this character.
    #[error("a name holds only letters, digits and . - _ : / @ +, not {0:?}")]
    Character(char),
}

impl Name {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = NameError;
    fn from_str(text: &str) -> Result<Name, NameError> {
        if !(1..=NAME_BYTES_MAX).contains(&text.len()) {
            return Err(NameError::Length(text.len()));
        }
        match text.chars().find(|&c| !c.is_alphanumeric() && !".-_:/@+".contains(c)) {
            Some(c) => Err(NameError::Character(c)),
            None => Ok(Name(text.into())),
        }
    }
}

impl TryFrom<String> for Name {
    type Error = NameError;
    fn try_from(text: String) -> Result<Name, NameError> {
        text.parse()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
