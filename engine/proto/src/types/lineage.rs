//! Who served some keys before this node did.

use std::net::SocketAddr;

use super::peer::data_address_of;
use crate::{Endpoint, Epoch, Range, Session};

/// A process that has served keys, and may still have their state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Giver {
    /// The process.
    pub session: Session,
    /// Its advertised control address.
    pub address: SocketAddr,
    /// How many event loops it runs.
    pub shards: u8,
}

impl Giver {
    /// One of its shards, and where that listens.
    pub fn shard(&self, shard: u8) -> (Endpoint, SocketAddr) {
        (Endpoint { session: self.session, shard }, data_address_of(self.address))
    }
}

/// What came right before an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Predecessor {
    /// The keys have never been served.
    Nobody,
    /// This very process served them under that epoch, and no other has since.
    Itself(Epoch),
    /// That process served them under that epoch, and no other has since.
    Other(Giver, Epoch),
    /// Their last owner has gone silent, or cannot be told.
    Unknown,
}

/// The start of an epoch for some keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gain {
    /// Counts the gains of this process from 1.
    pub number: u64,
    /// The keys.
    pub range: Range,
    /// Their epoch.
    pub epoch: Epoch,
    /// Where their latest state is.
    pub from: Predecessor,
}
