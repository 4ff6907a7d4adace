//! Ring machines alone, on a network that logs every message.

use std::{net::SocketAddr, time::Duration};

use ringway_fakenet::{Network, NoTables};
use ringway_proto::{
    ClusterId, Consistency, Contact, Id, Peer, Range, Session, Time,
    control::ring::{Charter, Ring, RingBody, RingConfig, RingEvent, RingMessage, RingPath},
};

const LATENCY: Duration = Duration::from_millis(1);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The ID at `position` 256ths of the ring.
pub fn at(position: u8) -> Id {
    Id::from_prefix(u64::from(position) << 56)
}

pub fn range(start: u8, end: u8) -> Option<Range> {
    Some(Range::new(at(start), at(end)))
}

/// A message that has arrived.
pub struct Delivery {
    pub time: Time,
    pub from: usize,
    pub to: usize,
    pub message: RingMessage,
}

type Filter = Box<dyn FnMut(usize, usize, &RingMessage) -> bool>;

pub struct Net {
    pub now: Time,
    pub nodes: Vec<Option<Ring>>,
    pub log: Vec<Delivery>,
    pub events: Vec<(usize, RingEvent)>,
    /// Whether a message from one node to another is lost.
    pub loses: Filter,
    /// Nodes whose shards have not drained.
    pub stuck: Vec<usize>,
    network: Network<(Contact, RingMessage)>,
}

pub fn address(node: usize) -> SocketAddr {
    SocketAddr::from(([127, 0, 0, 1], 1000 + node as u16))
}

impl Net {
    /// A settled ring with a node at each of these positions, and an empty log.
    pub fn ring(positions: impl IntoIterator<Item = u8>) -> Net {
        let mut net = Net {
            now: Time::ZERO,
            nodes: Vec::new(),
            log: Vec::new(),
            events: Vec::new(),
            loses: Box::new(|_, _, _| false),
            stuck: Vec::new(),
            network: Network::new(LATENCY),
        };
        for position in positions {
            let is_first = net.start(position, 0) == 0;
            net.run(ms(if is_first { 2000 } else { 200 }));
        }
        net.run(ms(6000));
        net.assert_settled();
        net.log.clear();
        net.events.clear();
        net
    }

    /// Starts a node with a saved ID, which joins through node `seed`.
    pub fn start(&mut self, position: u8, seed: usize) -> usize {
        let node = self.nodes.len();
        let founder = "n0".parse().unwrap();
        let charter = Charter {
            id: ClusterId(1),
            consistency: Consistency::Available,
            founder,
            founder_address: address(0),
        };
        let config = RingConfig {
            me: Peer {
                id: at(position),
                session: Session(0x9e37_79b9 * (node as u64 + 1)),
                address: address(node),
                shards: 1,
            },
            has_id: true,
            name: format!("n{node}").parse().unwrap(),
            charter: Some(charter),
            wish: None,
            seed: node as u64,
        };
        let mut ring = Ring::new(self.now, config);
        ring.set_seeds(self.now, &[address(seed)]);
        self.nodes.push(Some(ring));
        node
    }

    pub fn node(&mut self, node: usize) -> &mut Ring {
        self.nodes[node].as_mut().unwrap()
    }

    pub fn intent(&mut self, node: usize) -> Option<Range> {
        self.node(node).intent()
    }

    pub fn run(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            while let Some((from, node, (to, message))) = self.network.receive(self.now) {
                let is_addressee = |ring: &&mut Ring| {
                    to.session.is_none_or(|session| session == ring.me().session)
                };
                if let Some(ring) = self.nodes[node].as_mut().filter(is_addressee) {
                    ring.handle(self.now, message.clone(), &NoTables).unwrap();
                    self.log.push(Delivery { time: self.now, from, to: node, message });
                }
            }
            for (node, ring) in self.nodes.iter_mut().enumerate() {
                let Some(ring) = ring else { continue };
                ring.handle_timeout(self.now);
                if ring.awaits_drain() && !self.stuck.contains(&node) {
                    ring.handle_drained(self.now);
                }
                self.events
                    .extend(std::iter::from_fn(|| ring.poll_event()).map(|event| (node, event)));
                while let Some((to, message)) = ring.poll_transmit() {
                    let receiver = usize::from(to.address.port() - 1000);
                    if !(self.loses)(node, receiver, &message) {
                        self.network.send(self.now, node, receiver, (to, message));
                    }
                }
            }
            self.now = self.now + LATENCY;
        }
    }

    /// The ranges tile the ring, and each leaf set holds the nearest nodes with their true ranges.
    #[track_caller]
    pub fn assert_settled(&self) {
        let mut rings: Vec<_> =
            self.nodes.iter().flatten().filter(|ring| ring.intent().is_some()).collect();
        rings.sort_by_key(|ring| ring.me().id);
        let count = rings.len();
        for (index, ring) in rings.iter().enumerate() {
            let member = |step: usize| rings[(index + step) % count].member().unwrap();
            assert!(member(0).range.contains(ring.me().id));
            assert_eq!(member(0).range.end, member(1).range.start, "after {}", member(0).name);
            let nearest: Vec<_> =
                (1..count).filter(|&step| step <= 8 || step + 8 >= count).map(member).collect();
            for (leaf, truth) in ring.leaves().iter().zip(&nearest) {
                assert_eq!(leaf, truth, "a leaf of {}", member(0).name);
            }
            assert_eq!(ring.leaves().len(), nearest.len(), "leaves of {}", member(0).name);
        }
    }

    /// The log holds these messages in this order, with any others between. Each is written
    /// `from>to Kind`, with `~` before the kind if it was passed on by a relay.
    #[track_caller]
    pub fn assert_sequence(&self, expected: &[&str]) {
        let line = |Delivery { from, to, message, .. }: &Delivery| {
            let relayed = if matches!(message.path, RingPath::Through(_)) { "~" } else { "" };
            format!("{from}>{to} {relayed}{}", message.body.kind())
        };
        let lines: Vec<_> = self.log.iter().map(line).collect();
        let mut rest = lines.iter();
        for wanted in expected {
            assert!(
                rest.any(|line| line == wanted),
                "{wanted} is missing or out of order in {lines:#?}"
            );
        }
    }

    /// What `from` has told `to`.
    pub fn bodies(&self, from: usize, to: usize) -> impl Iterator<Item = &RingBody> {
        let between =
            self.log.iter().filter(move |delivery| (delivery.from, delivery.to) == (from, to));
        between.map(|delivery| &delivery.message.body)
    }

    pub fn count(&self, kind: &str) -> usize {
        self.log.iter().filter(|delivery| delivery.message.body.kind() == kind).count()
    }
}
