//! Whether a node that has no cluster may found one: under `--init`, or on an operator's order.

use std::{mem::discriminant, net::SocketAddr};

use super::census::Census;
use crate::{
    ClusterId, Consistency, Time,
    limits::ring::{INIT_PATIENCE, INIT_TIME_MAX},
};

/// How an order to found a cluster has ended well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Init {
    /// The node has founded this cluster.
    Founded(ClusterId),
    /// The node belongs to this cluster already, so nothing was done.
    AlreadyIn(ClusterId),
}

/// Why an order to found a cluster was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InitRefusal {
    /// A named peer belongs to a cluster.
    #[error("the node at {0} belongs to a cluster, which this node will join when it can")]
    PeerHasCluster(SocketAddr),
    /// A node that no `join` setting names belongs to a cluster, and knows of this one.
    #[error("a node of an existing cluster calls this one, which will join it when it can")]
    Called,
    /// Nothing is known of these named peers.
    #[error("no answer from {}, where a cluster may exist", .0.join(", "))]
    Silent(Vec<String>),
    /// A founder is its cluster's first arbiter.
    #[error("this node may not be an arbiter; found the cluster on one that may")]
    Unwilling,
    /// The node stays out of any ring, as it does while it leaves.
    #[error("the node cannot start a ring now; its status says why")]
    Unable,
}

struct Order {
    consistency: Consistency,
    despite_silence: bool,
    deadline: Time,
    /// What stands in its way, and since when something of that kind has.
    obstacle: Option<(InitRefusal, Time)>,
}

/// The wish to found a cluster, and what holds it back.
pub struct Founding {
    /// `--init`.
    standing: Option<Consistency>,
    order: Option<Order>,
    outcome: Option<Result<Init, InitRefusal>>,
    due: Time,
}

impl Founding {
    pub fn new(standing: Option<Consistency>) -> Founding {
        Founding { standing, order: None, outcome: None, due: Time::NEVER }
    }

    /// Takes an operator's order, in place of any that is under way.
    pub fn order(&mut self, now: Time, consistency: Consistency, despite_silence: bool) {
        let deadline = now + INIT_TIME_MAX;
        self.order = Some(Order { consistency, despite_silence, deadline, obstacle: None });
        self.outcome = None;
    }

    /// Turns an order down at once.
    pub fn refuse(&mut self, why: InitRefusal) {
        (self.order, self.outcome) = (None, Some(Err(why)));
    }

    pub fn is_ordered(&self) -> bool {
        self.order.is_some()
    }

    /// How the last order ended, once it has.
    pub fn outcome(&self) -> Option<Result<Init, InitRefusal>> {
        self.outcome.clone()
    }

    /// The node has a cluster, so `--init` is spent.
    pub fn finish(&mut self, how: Init) {
        (self.standing, self.due) = (None, Time::NEVER);
        if self.order.take().is_some() {
            self.outcome = Some(Ok(how));
        }
    }

    /// The kind of cluster that the node may found at `now`, if any. `is_called` says that the ring
    /// layer has heard from a cluster.
    pub fn permit(
        &mut self,
        now: Time,
        census: &mut Census,
        is_called: bool,
    ) -> Option<Consistency> {
        if self.standing.is_none() && self.order.is_none() {
            self.due = Time::NEVER;
            return None;
        }
        self.due = census.ask(now);
        let cluster = census.member(now).map(InitRefusal::PeerHasCluster);
        let cluster = cluster.or(is_called.then_some(InitRefusal::Called));
        let silent = census.silent(now);
        let standing = self.standing.filter(|_| cluster.is_none() && silent.is_empty());
        let Some(order) = &mut self.order else { return standing };

        let waits = !silent.is_empty() && !order.despite_silence;
        let obstacle = cluster.or(waits.then_some(InitRefusal::Silent(silent)));
        order.obstacle = obstacle.map(|new| match &order.obstacle {
            Some((old, since)) if discriminant(old) == discriminant(&new) => (new, *since),
            _ => (new, now),
        });
        let refusal = match &order.obstacle {
            // A silent peer may be starting, and a cluster may be about to take this node in.
            Some((why, since)) if now - *since >= INIT_PATIENCE => why.clone(),
            _ if now >= order.deadline => InitRefusal::Unable,
            Some(_) => return None,
            None => return Some(order.consistency),
        };
        (self.order, self.outcome) = (None, Some(Err(refusal)));
        standing
    }

    /// Whether `--init` waits only for peers to answer.
    pub fn awaits_peers(&self, now: Time, census: &Census) -> bool {
        self.standing.is_some() && census.member(now).is_none() && !census.silent(now).is_empty()
    }

    pub fn due(&self) -> Time {
        self.due
    }
}
