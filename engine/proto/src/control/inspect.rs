//! Looking at a node without changing it.

use super::{Node, Status};
use crate::{
    DropCounts, Member, Occupancy, Time, Unready, control::lease::Fence, limits::ring::EVENTS_MAX,
};

impl Node {
    /// The node's state at `now`.
    pub fn status(&self, now: Time) -> Status {
        let (me, fence) = (self.ring.me(), self.fence.as_ref());
        let served: Vec<_> =
            self.served.iter().copied().filter(|served| now < served.until).collect();
        let absence = self.ring.absence();
        let serves = absence.is_none() && served.iter().any(|served| served.range.contains(me.id));
        let obstacle = |otherwise| match otherwise {
            _ if fence.is_some_and(Fence::is_deaf) => Unready::NoQuorum,
            Unready::Joining if self.founding.awaits_peers(now) => Unready::SilentPeers,
            _ => otherwise,
        };
        let keyless = (!serves).then(|| match absence.or(self.health.inability()) {
            None => obstacle(Unready::NoLease),
            Some(Unready::Joining) => obstacle(Unready::Joining),
            Some(why) => why,
        });
        let can_route = self.tables.is_whole_ring() || !self.ring.guides().is_empty();
        let sickness = self.health.sickness();
        let unready = match keyless {
            None | Some(Unready::NoHandler) if sickness.is_some() => sickness.map(Unready::Sick),
            Some(Unready::NoHandler) if can_route && !fence.is_some_and(Fence::is_deaf) => None,
            Some(Unready::NoHandler) => Some(obstacle(Unready::Joining)),
            _ => keyless,
        };
        let seats = fence.and_then(Fence::roster).into_iter().flat_map(|roster| &roster.seats);
        Status {
            me,
            cluster: self.ring.charter().map(|charter| (charter.id, charter.consistency)),
            unready,
            keyless,
            sickness,
            intent: self.ring.intent(),
            served,
            leaves: self.ring.leaves(),
            arbiter: fence.is_some_and(Fence::is_arbiter),
            arbiters: seats.map(|seat| seat.address).collect(),
            failures_tolerated: fence.map_or(0, |fence| fence.failures_tolerated(now)),
            rivals: self.rivals.list(now),
        }
    }

    /// The live members that this node knows, itself included, in ring order.
    pub fn members(&self) -> Vec<Member> {
        self.tables.members()
    }

    /// Control datagrams dropped so far.
    pub fn drops(&self) -> &DropCounts {
        self.link.drops()
    }

    /// Every queue and table with its bound.
    pub fn occupancy(&self) -> Vec<Occupancy> {
        let events = Occupancy { name: "node_events", len: self.events.len(), bound: EVENTS_MAX };
        let fence = self.fence.as_ref().map(Fence::occupancy).unwrap_or_default();
        [self.link.occupancy(), self.ring.occupancy(), fence, self.tables.occupancy(), vec![events]]
            .concat()
    }

    /// Starts or stops recording one line for each control message received.
    pub fn set_tracing(&mut self, on: bool) {
        self.trace = on.then(Default::default);
    }

    /// The next recorded line.
    pub fn poll_trace(&mut self) -> Option<String> {
        self.trace.as_mut()?.pop_front()
    }
}
