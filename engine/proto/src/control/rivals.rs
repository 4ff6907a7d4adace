//! Nodes of other clusters that have this one's name and key.

use std::net::SocketAddr;

use crate::{
    ClusterId, Time,
    limits::ring::{MERGE_PROBE_MAX, RIVAL_TTL, RIVALS_MAX},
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
    reported: Time,
}

/// Those met lately.
#[derive(Default)]
pub struct Rivals(Vec<Met>);

impl Rivals {
    /// Notes a meeting, and returns whether it is time to report it.
    pub fn meet(&mut self, now: Time, rival: Rival) -> bool {
        self.0.retain(|met| now - met.last < RIVAL_TTL);
        let has_room = self.0.len() < RIVALS_MAX;
        match self.0.iter_mut().find(|met| met.rival.address == rival.address) {
            Some(met) => {
                let is_due = now - met.reported >= MERGE_PROBE_MAX;
                *met = Met { rival, last: now, reported: if is_due { now } else { met.reported } };
                is_due
            }
            None => {
                self.0.extend(has_room.then_some(Met { rival, last: now, reported: now }));
                has_room
            }
        }
    }

    /// The node at `address` is of this cluster now.
    pub fn forget(&mut self, address: SocketAddr) {
        self.0.retain(|met| met.rival.address != address);
    }

    pub fn list(&self, now: Time) -> Vec<Rival> {
        self.0.iter().filter(|met| now - met.last < RIVAL_TTL).map(|met| met.rival).collect()
    }
}
