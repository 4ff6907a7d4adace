//! R3: the members to which a node that has left passes its messages.
//!
//! Nobody tells such a node of changes, and its neighbours may all be leaving too. So it trusts
//! neither its old leaf set nor its table, only nodes that have just said that they are members.

use std::{collections::VecDeque, time::Duration};

use super::{Gap, Side, within};
use crate::{Id, Peer, Range, Route, Time, limits::ring::*};

#[derive(Debug)]
struct Heir {
    route: Route,
    heard: Time,
}

/// The members that a leaver knows to be live, and its search for more.
#[derive(Debug, Default)]
pub struct Heirs {
    centre: Id,
    /// Nearest first.
    live: Vec<Heir>,
    /// Asked in turn while none is live. One that has left too answers with its own heirs.
    candidates: VecDeque<Peer>,
    last_round: Time,
    /// Rounds since the last heir was lost.
    searches: u32,
}

impl Heirs {
    /// The heirs of the node at `centre`, which are its `leaves` until they say otherwise.
    pub fn new(now: Time, centre: Id, leaves: impl IntoIterator<Item = Route>) -> Heirs {
        let mut heirs = Heirs { centre, last_round: now, ..Heirs::default() };
        leaves.into_iter().for_each(|leaf| _ = heirs.hear(now, leaf.peer, Some(leaf.range)));
        heirs
    }

    /// Takes what a node says of its range. Returns whether the routes have changed.
    pub fn hear(&mut self, now: Time, peer: Peer, range: Option<Range>) -> bool {
        let known = self.live.iter().position(|heir| heir.route.peer == peer);
        let before = known.map(|place| self.live.remove(place).route.range);
        if let Some(range) = range {
            self.live
                .insert(self.place_of(peer), Heir { route: Route { range, peer }, heard: now });
            self.live.truncate(LEAVES_MAX);
            self.searches = 0;
        } else if known.is_some() {
            self.suggest([peer]);
        }
        before != range
    }

    /// Whether `peer` would be a new heir, if it answered.
    pub fn leave_room_for(&self, peer: Peer) -> bool {
        self.live.iter().all(|heir| heir.route.peer != peer) && self.place_of(peer) < LEAVES_MAX
    }

    fn place_of(&self, peer: Peer) -> usize {
        let distance = |peer: Peer| self.centre.distance(peer.id);
        self.live.partition_point(|heir| distance(heir.route.peer) < distance(peer))
    }

    /// Has these nodes asked next, should there be no heir.
    pub fn suggest(&mut self, peers: impl IntoIterator<Item = Peer>) {
        for peer in peers {
            self.candidates.retain(|&known| known != peer);
            self.candidates.push_front(peer);
            self.candidates.truncate(HEIR_CANDIDATES_MAX);
        }
    }

    /// Gives up the heirs that have fallen silent. Returns whether there were any.
    pub fn expire(&mut self, now: Time) -> bool {
        let silent = self.live.iter().filter(|heir| !within(now, heir.heard, MONITOR_TTL));
        let silent: Vec<_> = silent.map(|heir| heir.route.peer).collect();
        silent.iter().for_each(|&peer| _ = self.hear(now, peer, None));
        !silent.is_empty()
    }

    /// The nodes to probe now.
    pub fn poll_round(&mut self, now: Time) -> Vec<Peer> {
        if now < self.due() {
            return Vec::new();
        }
        self.last_round = now;
        if !self.live.is_empty() {
            return self.peers();
        }
        self.searches += 1;
        let count = self.candidates.len().min(CONTACTS_PER_ROUND);
        let asked = self.candidates.iter().take(count).copied().collect();
        self.candidates.rotate_left(count);
        asked
    }

    /// When the next round is.
    pub fn due(&self) -> Time {
        // A search slows down, since every node of the cluster may be leaving.
        let search: Duration = (RESEND / 4 * self.searches).min(HEARTBEAT);
        self.last_round + if self.live.is_empty() { search } else { HEARTBEAT }
    }

    pub fn peers(&self) -> Vec<Peer> {
        self.live.iter().map(|heir| heir.route.peer).collect()
    }

    /// The heirs' ranges, and after them an even split of the gap around the leaver, which the
    /// nearest two may not have closed yet.
    pub fn routes(&self) -> Vec<Route> {
        let mut routes: Vec<_> = self.live.iter().map(|heir| heir.route).collect();
        let nearest = Side::BOTH.map(|side| {
            let peers = routes.iter().map(|route| route.peer);
            peers.min_by_key(|peer| side.distance(self.centre, peer.id))
        });
        if let [Some(before), Some(after)] = nearest {
            if before.id != after.id {
                let middle = Gap { lower: before.id, upper: after.id }.middle();
                routes.push(Route { range: Range::new(before.id, middle), peer: before });
            }
            routes.push(Route { range: Range::new(before.id, after.id), peer: after });
        }
        routes
    }
}
