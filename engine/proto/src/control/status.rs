//! Whether a node is ready, and if not, why.

use std::{net::SocketAddr, time::Duration};

use super::{
    drain::Drain,
    health::Health,
    lease::{Fence, Roster},
    outage::Outage,
    ring::Ring,
    rivals::Rival,
    serving::Serving,
    tables::Tables,
};
use crate::{ClusterId, Consistency, Member, Peer, Range, Served, Sickness, Time, Unready};

/// What a node has done for the balance since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moves {
    /// How often it has given some keys to an adjacent node.
    pub shifts: u64,
    /// How often it has given all its keys up for another place on the ring.
    pub relocations: u64,
}

/// The state of a node at one instant.
#[derive(Clone, Debug)]
pub struct Status {
    /// This node. Its ID is meaningless until it has joined.
    pub me: Peer,
    /// The cluster and its kind, once known.
    pub cluster: Option<(ClusterId, Consistency)>,
    /// Why the node is not ready, if it is not.
    pub unready: Option<Unready>,
    /// Why it does not serve the keys at its own ID, if it does not.
    pub keyless: Option<Unready>,
    /// Why it cannot do its keys' work, whether or not it has given them up.
    pub sickness: Option<Sickness>,
    /// The keys that it intends to own.
    pub intent: Option<Range>,
    /// The keys that it may serve.
    pub served: Vec<Served>,
    /// Its leaf set, clockwise from itself.
    pub leaves: Vec<Member>,
    /// Whether it holds a seat.
    pub arbiter: bool,
    /// The address of every seat.
    pub arbiters: Vec<SocketAddr>,
    /// How many more arbiters may fail before leases stop.
    pub failures_tolerated: usize,
    /// The arbiters that do not answer, by name and address, while too few do.
    pub missing_arbiters: Vec<String>,
    /// The cluster's lease, if it has one. While that changes, it is the longer of the two.
    pub lease: Option<Duration>,
    /// Whether the last write of the state file failed.
    pub is_store_failing: bool,
    /// The nodes of other clusters that it has met lately.
    pub rivals: Vec<Rival>,
    /// Its `--weight`.
    pub weight: u16,
    /// Whether its keys may be moved for balance.
    pub is_movable: bool,
    /// How far it is, if it is drained.
    pub drain: Option<Drain>,
    /// What it has done for the balance.
    pub moves: Moves,
}

impl Status {
    /// What these parts know; the node fills in the fields after `lease`. `awaits_peers` says that
    /// `--init` waits only for peers to answer.
    pub(super) fn of(
        now: Time,
        ring: &Ring,
        fence: Option<&Fence>,
        tables: &Tables,
        health: &Health,
        serving: &Serving,
        awaits_peers: bool,
    ) -> Status {
        let me = ring.me();
        let served: Vec<_> =
            serving.served().iter().copied().filter(|served| now < served.until).collect();
        let is_moving = |why| why == Unready::Joining && ring.is_relocating();
        let absence = ring.absence().map(|why| if is_moving(why) { Unready::Moving } else { why });
        let serves = absence.is_none() && served.iter().any(|served| served.range.contains(me.id));
        let obstacle = |otherwise| match otherwise {
            _ if fence.is_some_and(Fence::is_deaf) => Unready::NoQuorum,
            Unready::Joining if awaits_peers => Unready::SilentPeers,
            _ => otherwise,
        };
        let keyless = (!serves).then(|| match absence.or(health.inability()) {
            None => obstacle(Unready::NoLease),
            Some(Unready::Joining) => obstacle(Unready::Joining),
            Some(why) => why,
        });
        let can_route = tables.is_whole_ring() || !ring.guides().is_empty();
        let sickness = health.sickness();
        let unready = match keyless {
            Some(why) if !why.is_intended() => keyless,
            _ if sickness.is_some() => sickness.map(Unready::Sick),
            Some(_) if !can_route || fence.is_some_and(Fence::is_deaf) => {
                Some(obstacle(Unready::Joining))
            }
            _ => None,
        };
        let (roster, mut arbiters) = (fence.and_then(Fence::roster), Vec::new());
        for address in roster.into_iter().flat_map(Roster::places).map(|it| it.seat.address) {
            arbiters.extend((!arbiters.contains(&address)).then_some(address));
        }
        Status {
            me,
            cluster: ring.charter().map(|charter| (charter.id, charter.consistency)),
            unready,
            keyless,
            sickness,
            intent: ring.intent(),
            served,
            leaves: ring.leaves(),
            arbiter: fence.is_some_and(Fence::is_arbiter),
            arbiters,
            failures_tolerated: fence.map_or(0, |fence| fence.failures_tolerated(now)),
            missing_arbiters: fence.map_or(Vec::new(), |fence| Outage::missing(now, fence)),
            lease: roster.map(|roster| roster.longest().lease()),
            is_store_failing: false,
            rivals: Vec::new(),
            weight: 1,
            is_movable: false,
            drain: None,
            moves: Moves::default(),
        }
    }
}
