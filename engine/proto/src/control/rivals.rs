//! Nodes of other clusters that have this one's name and key.

use std::net::SocketAddr;

use super::report::Event;
use crate::{
    ClusterId, Time,
    limits::ring::{MERGE_PROBE_MAX, RIVAL_TTL, RIVALS_MAX},
    support::{Backoff, Retry},
};

/// A node of a cluster that was founded apart, and serves the same keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rival {
    /// Where it runs.
    pub address: SocketAddr,
    /// Its cluster.
    pub cluster: ClusterId,
}

struct Met {
    rival: Rival,
    last: Time,
    reports: Retry,
}

/// Those met lately.
#[derive(Default)]
pub struct Rivals(Vec<Met>);

impl Rivals {
    /// Notes a meeting, and reports it if it is time to. This node's cluster is `own`.
    pub fn meet(&mut self, now: Time, rival: Rival, own: Option<ClusterId>) -> Option<Event> {
        let Rival { address, cluster } = rival;
        self.0.retain(|met| now - met.last < RIVAL_TTL);
        if self.0.len() < RIVALS_MAX && self.0.iter().all(|met| met.rival.address != address) {
            let reports = Retry::new(now, Backoff::steady(MERGE_PROBE_MAX));
            self.0.push(Met { rival, last: now, reports });
        }
        let met = self.0.iter_mut().find(|met| met.rival.address == address)?;
        (met.rival, met.last) = (rival, now);
        met.reports.poll(now).then(|| {
            let own = own.map(|own| own.to_string()).unwrap_or_default();
            let reason = format!(
                "it belongs to cluster {cluster} and this node to {own}, which were founded apart and never merge"
            );
            Event::Refused { address, reason }
        })
    }

    /// The node at `address` is of this cluster now.
    pub fn forget(&mut self, address: SocketAddr) {
        self.0.retain(|met| met.rival.address != address);
    }

    pub fn list(&self, now: Time) -> Vec<Rival> {
        self.0.iter().filter(|met| now - met.last < RIVAL_TTL).map(|met| met.rival).collect()
    }
}
