//! A cluster that `--init` may have founded by mistake, and how its founder takes that back.

use std::net::SocketAddr;

use super::ring::{RingBody, RingMessage};
use crate::{ClusterId, DropReason, Epoch, Name};

/// What of this must survive a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Past {
    /// `--init` founded the node's cluster, and no other node has learnt of it.
    pub is_provisional: bool,
    /// The highest epoch that the node may have served in a cluster that it gave up. Every
    /// epoch from now on must be above it.
    pub floor: Epoch,
}

/// How the node came by its cluster.
pub struct Origin {
    past: Past,
    /// The node of the old cluster that has called, while this one winds its own up.
    caller: Option<SocketAddr>,
}

impl Origin {
    pub fn new(past: Past) -> Origin {
        Origin { past, caller: None }
    }

    /// `--init` has founded a cluster.
    pub fn found_unasked(&mut self) {
        self.past.is_provisional = true;
    }

    /// Another node or an operator counts on the cluster, which therefore stays.
    pub fn confirm(&mut self) {
        self.past.is_provisional &= self.caller.is_some();
    }

    /// Takes what another node's message shows of the cluster `own`: that others know of it, or that
    /// this node, `name`, should never have founded it.
    pub fn weigh(
        &mut self,
        message: &RingMessage,
        own: ClusterId,
        name: &Name,
    ) -> Result<(), DropReason> {
        match (message.cluster, &message.body) {
            (Some(theirs), _) if theirs == own => self.confirm(),
            // The answer tells a joiner of the cluster.
            (None, RingBody::Locate(_)) => self.confirm(),
            (Some(_), RingBody::Seek { founder })
                if founder == name && self.past.is_provisional =>
            {
                self.caller = Some(message.from.address);
            }
            _ => {}
        }
        // Nobody may join a cluster that is being wound up.
        self.caller.map_or(Ok(()), |_| Err(DropReason::WrongCluster))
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

    pub fn past(&self) -> Past {
        self.past
    }
}
