//! Several fence machines on a network with a fixed delay.

use std::time::Duration;

use ringway_fakenet::{Due, Network};
use ringway_proto::{
    Contact, Range, Session, Time,
    control::lease::{Fence, FenceMessage, FenceState, Seating},
};

use crate::desk::{address, identity, range};

const DELAY: Duration = Duration::from_micros(200);

/// The keys that `node` wants.
pub fn share(node: usize) -> Range {
    range(node as u8 * 16, node as u8 * 16 + 16)
}

pub struct Net {
    pub now: Time,
    pub nodes: Vec<Option<Fence>>,
    pub disks: Vec<Option<FenceState>>,
    /// Nodes that must serve their share at every instant.
    pub steady: Vec<usize>,
    pub network: Network<(Session, FenceMessage)>,
    /// What each node is started with.
    pub seatings: Vec<Seating>,
    sessions: Vec<Session>,
    starts: u64,
}

impl Net {
    /// A cluster that node 0 has just founded.
    pub fn founded(nodes: usize) -> Net {
        let mut net = Net {
            now: Time::ZERO,
            nodes: vec![None; nodes],
            disks: vec![None; nodes],
            steady: Vec::new(),
            network: Network::new(DELAY),
            seatings: vec![Seating::default(); nodes],
            sessions: vec![Session(0); nodes],
            starts: 0,
        };
        net.start(0);
        net.call(0, Fence::found);
        (1..nodes).for_each(|node| net.start(node));
        net.run_until(Duration::from_secs(1), Net::all_serve);
        net
    }

    /// A cluster whose roster has stopped growing.
    pub fn grown(nodes: usize) -> Net {
        let mut net = Net::founded(nodes);
        net.run(Duration::from_secs(10));
        net
    }

    pub fn fence(&self, node: usize) -> &Fence {
        self.nodes[node].as_ref().expect("a running node")
    }

    pub fn running(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| self.nodes[node].is_some()).collect()
    }

    /// The nodes in the newest roster that a running node has.
    pub fn seats(&self) -> Vec<usize> {
        let rosters = self.nodes.iter().flatten().filter_map(Fence::roster);
        let seats = rosters.max_by_key(|roster| roster.number).map_or(&[][..], |r| &r.seats);
        seats.iter().map(|seat| seat.seat.address.port().into()).collect()
    }

    /// Starts a node, and gives it the roster that it would get from the ring.
    pub fn start(&mut self, node: usize) {
        self.starts += 1;
        let me = identity(node, self.starts, self.seatings[node].clone());
        self.sessions[node] = me.incarnation.session();
        self.nodes[node] = Some(Fence::new(self.now, me, self.disks[node].clone(), self.starts));
        for other in self.running() {
            if let Some(roster) = self.fence(other).roster().cloned() {
                self.call(node, |fence, now| fence.adopt(now, roster));
            }
        }
        self.call(node, |fence, now| fence.set_intent(now, Some(share(node))));
    }

    pub fn kill(&mut self, node: usize) {
        self.steady.retain(|&steady| steady != node);
        self.nodes[node] = None;
    }

    /// Stops nodes gracefully, and returns how long the last one took.
    pub fn stop(&mut self, nodes: &[usize]) -> Duration {
        for &node in nodes {
            self.steady.retain(|&steady| steady != node);
            self.call(node, |fence, now| {
                fence.set_intent(now, None);
                fence.set_leaving(now);
            });
        }
        self.run_until(Duration::from_secs(30), |net| nodes.iter().all(|&n| net.nodes[n].is_none()))
    }

    pub fn call(&mut self, node: usize, input: impl FnOnce(&mut Fence, Time)) {
        let Some(fence) = &mut self.nodes[node] else { return };
        input(fence, self.now);
        while fence.needs_store() {
            self.disks[node] = Some(fence.begin_store());
            fence.end_store(self.now, true);
        }
        while let Some((to, message)) = fence.poll_transmit() {
            self.network.send(
                self.now,
                node,
                to.address.port().into(),
                (self.sessions[node], message),
            );
        }
        self.network.set_timer(node, fence.poll_timeout());
        if fence.may_exit(self.now) {
            self.nodes[node] = None;
        }
        assert!(!self.steady.contains(&node) || self.serves(node), "node {node} lost its lease");
    }

    pub fn serves(&self, node: usize) -> bool {
        let mut served = self.fence(node).served().iter();
        served.any(|served| served.range.covers(share(node)) && self.now < served.until)
    }

    pub fn all_serve(&self) -> bool {
        self.running().into_iter().all(|node| self.serves(node))
    }

    fn step(&mut self, end: Time) -> bool {
        match self.network.step(&mut self.now, end) {
            Some(Due::Timer(node)) => self.call(node, Fence::handle_timeout),
            Some(Due::Arrival((from, to, (session, message)))) => {
                let from = Contact { address: address(from), session: Some(session) };
                self.call(to, |fence, now| fence.handle(now, from, message));
            }
            None => return false,
        }
        true
    }

    pub fn run(&mut self, span: Duration) {
        let end = self.now + span;
        while self.step(end) {}
    }

    /// Returns how long it took until `met`, which must be at most `limit`.
    #[track_caller]
    pub fn run_until(&mut self, limit: Duration, met: impl Fn(&Net) -> bool) -> Duration {
        let start = self.now;
        while !met(self) {
            assert!(self.step(start + limit), "not within {limit:?}; seats {:?}", self.seats());
        }
        self.now - start
    }
}
