//! Passes clients' signals on, unread, to the shards that they name.

use std::net::SocketAddr;

use crate::{
    DropReason, Endpoint, Occupancy, Session, Time,
    data::{
        egress::{Destination, Pushed},
        return_address::{Leg, ReturnAddress},
        scene::ShardScene,
    },
    limits::{
        flow::{PROBE_PAUSE_MAX, REPAIR_LINGER, TUNNELS_MAX},
        shard::{CHECK_LIFE, DIRECT_HOPS_MAX, LOOSE_PAYLOAD_BYTES_MAX},
    },
    support::Table,
    wire::{
        flow::Page,
        frame::{Caller, Frame},
    },
};

pub(in crate::data) struct Tunnels {
    /// A node stays here while it is in use, since one that has left still owes replies.
    addresses: Table<SocketAddr>,
    busy_until: Time,
    is_closed: bool,
}

fn node(session: Session) -> Endpoint {
    Endpoint { session, shard: 0 }
}

impl Tunnels {
    pub fn new() -> Tunnels {
        Tunnels { addresses: Table::new(TUNNELS_MAX), busy_until: Time::ZERO, is_closed: false }
    }

    /// Clients that speak from now on are told that this node is about to stop.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// Sends `frame` towards shard `to`, which is not this one. A client names only a session, so
    /// it cannot aim a node at an address of its choosing.
    pub fn pass(
        &mut self,
        scene: &mut ShardScene,
        (from, to): (&ReturnAddress, Endpoint),
        frame: Frame,
    ) -> Pushed {
        let snapshot = scene.snapshot;
        if to.session == snapshot.me.session && to.shard < snapshot.me.shards {
            return scene.egress.pass(Destination::Shard(to.shard), from, frame.into());
        } else if from.hops() >= DIRECT_HOPS_MAX {
            return Err(DropReason::HopLimit);
        } else if frame.body.len() > LOOSE_PAYLOAD_BYTES_MAX {
            return Err(DropReason::TooLarge);
        }
        let outbox = &mut scene.egress.outbox;
        let slot = match snapshot.relays.iter().find(|relay| relay.target == to.session) {
            Some(relay) => outbox.peer_slot(&relay.via, to.shard % relay.via.shards.max(1)),
            None => {
                let address = match self.addresses.get(node(to.session)) {
                    Some(known) => *known,
                    None => {
                        let peer = snapshot.routes.peer_with(to.session);
                        self.note(to.session, peer.ok_or(DropReason::NoRoute)?.data_address())
                    }
                };
                outbox.slot(Destination::Peer(to, address))
            }
        };
        // A client that has not been warned may send its next call this way without a question.
        let is_trusted = !self.is_closed && matches!(from.context().caller, Caller::Client(..));
        let linger = if is_trusted { CHECK_LIFE + PROBE_PAUSE_MAX } else { REPAIR_LINGER };
        self.busy_until = self.busy_until.max(scene.now + linger);
        scene.counters.forwarded += 1;
        outbox.push_frame(slot, from, Leg::Onward(0), frame.into())
    }

    /// Learns the nodes that another has named to a client, which may lie beyond this one's table.
    pub fn overhear(&mut self, routes: Frame) {
        for (_, owner) in Page::decode(routes).iter().flat_map(Page::routes) {
            self.note(owner.session, owner.address);
        }
    }

    fn note(&mut self, session: Session, address: SocketAddr) -> SocketAddr {
        *self.addresses.get_or(node(session), || address)
    }

    /// Whether no client seems to wait for anything through this shard.
    pub fn is_idle(&self, now: Time) -> bool {
        now >= self.busy_until
    }

    /// Forgets the nodes that no client has needed since the last call.
    pub fn trim(&mut self) {
        self.addresses.sweep(|_, _| {});
    }

    pub fn occupancy(&self) -> Occupancy {
        Occupancy { name: "tunnels", len: self.addresses.len(), bound: TUNNELS_MAX }
    }
}
