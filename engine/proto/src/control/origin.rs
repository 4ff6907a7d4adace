//! A cluster that `--init` may have founded by mistake, and how its founder takes that back.

use std::net::SocketAddr;

use crate::Epoch;

/// What of this must survive a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Past {
    /// `--init` founded the node's cluster, and no other node has learnt of it.
    pub is_provisional: bool,
    /// The highest epoch that the node may have served in a cluster that it gave up.
    pub floor: Epoch,
}

/// How the node came by its cluster.
pub struct Origin {
    past: Past,
    /// The node of the old cluster that has called, while this one winds its own up.
    caller: Option<SocketAddr>,
    is_unstored: bool,
}

impl Origin {
    pub fn new(past: Past) -> Origin {
        Origin { past, caller: None, is_unstored: false }
    }

    /// `--init` has founded a cluster.
    pub fn found_unasked(&mut self) {
        (self.past.is_provisional, self.is_unstored) = (true, true);
    }

    /// Another node or an operator counts on the cluster, which therefore stays.
    pub fn confirm(&mut self) {
        if self.caller.is_none() {
            self.is_unstored |= std::mem::take(&mut self.past.is_provisional);
        }
    }

    /// A node of another cluster takes this one for its founder.
    pub fn handle_call(&mut self, caller: SocketAddr) {
        if self.past.is_provisional {
            self.caller = Some(caller);
        }
    }

    /// Whom the node is giving way to.
    pub fn caller(&self) -> Option<SocketAddr> {
        self.caller
    }

    /// The cluster is wound up, and no epoch in it was above `high`. Until the node has another to
    /// store, its disk keeps the old one, which gives way again after a restart.
    pub fn gave_way(&mut self, high: Epoch) {
        *self = Origin::new(Past { is_provisional: false, floor: self.past.floor.max(high) });
    }

    /// Every epoch from now on must be above this.
    pub fn floor(&self) -> Epoch {
        self.past.floor
    }

    pub fn past(&self) -> Past {
        self.past
    }

    /// Whether [`Origin::past`] has changed since the last call.
    pub fn take_unstored(&mut self) -> bool {
        std::mem::take(&mut self.is_unstored)
    }
}
