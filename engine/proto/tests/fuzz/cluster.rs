//! Real nodes whose control messages all pass through the hands of someone who has the key.

use std::{collections::VecDeque, net::SocketAddr, time::Duration};

use fastrand::Rng;
use ringway_fakenet::Network;
use ringway_proto::{
    Consistency, Contact, Id, Incarnation, Time,
    control::{Node, NodeConfig, tables::TableConfig},
    seal::{Layer, Link, LinkConfig, Versions},
};

use crate::{assert_bounded, frugally, keys, mutate::Corpus};

/// Rounds at one instant, or datagrams, after which the nodes are taken to spin.
const ROUNDS_MAX: usize = 20_000;
const DAMAGED_IN_FLIGHT_MAX: usize = 200;
const LATENCY: Duration = Duration::from_millis(2);

pub struct Host {
    pub node: Node,
    pub state: Option<Vec<u8>>,
    pub config: NodeConfig,
    /// `None` once the node has exited.
    wake_at: Option<Time>,
    /// Has the node's session, so it can open what the node is sent, and seal in its name.
    double: Link,
}

pub struct Cluster {
    pub now: Time,
    pub hosts: Vec<Host>,
    pub corpus: Corpus,
    /// Out of 256, how many messages come with damaged copies.
    pub damage: u8,
    template: (Consistency, TableConfig),
    /// The last few messages that got through, to show after a failure.
    trace: VecDeque<String>,
    network: Network<Vec<u8>>,
}

pub fn address(index: usize) -> SocketAddr {
    SocketAddr::from(([127, 0, 0, 1], 7420 + 2 * index as u16))
}

impl Cluster {
    pub fn new(consistency: Consistency, tables: TableConfig) -> Cluster {
        Cluster {
            now: Time::ZERO,
            hosts: Vec::new(),
            corpus: Corpus::default(),
            damage: 0,
            template: (consistency, tables),
            trace: VecDeque::new(),
            network: Network::new(LATENCY),
        }
    }

    /// Starts a process in place of host `index`, or as a new one. Says whether it took the files.
    pub fn start(
        &mut self,
        rng: &mut Rng,
        index: usize,
        state: Option<Vec<u8>>,
        hints: Option<&[u8]>,
    ) -> bool {
        let config = NodeConfig {
            weight: 1,
            cipher: Default::default(),
            has_handler: true,
            cluster_name: "ringway".parse().unwrap(),
            name: format!("node-{index}").parse().unwrap(),
            address: address(index),
            shards: 2,
            init: (index == 0).then_some(self.template.0),
            seating: Default::default(),
            keys: keys(),
            datagram_bytes: 1200,
            versions: Versions::CURRENT,
            tables: self.template.1.clone(),
            incarnation: Incarnation(rng.u128(..)),
            seed: rng.u64(..),
        };
        let started = frugally(|| Node::new(self.now, config.clone(), state.as_deref(), hints));
        let Ok(mut node) = started else { return false };
        node.set_tracing(true);
        node.set_seeds(self.now, Vec::from_iter((index > 0).then(|| address(0))));
        let double = Link::new(LinkConfig {
            session: config.incarnation.session(),
            port: config.address.port(),
            cluster_name: config.cluster_name.clone(),
            keys: keys(),
            datagram_bytes: 1200,
            versions: Versions::CURRENT,
        });
        let replaced = index..self.hosts.len().min(index + 1);
        self.hosts
            .splice(replaced, [Host { node, state, config, wake_at: Some(self.now), double }]);
        true
    }

    pub fn grow(&mut self, rng: &mut Rng) {
        assert!(self.start(rng, self.hosts.len(), None, None));
    }

    pub fn run(&mut self, rng: &mut Rng, span: Duration) {
        let end = self.now + span;
        let mut rounds = 0;
        while self.now < end {
            (0..self.hosts.len()).for_each(|index| self.drive(rng, index));
            let arrival = self.network.next_arrival().min(end);
            let next = self.hosts.iter().filter_map(|host| host.wake_at).fold(arrival, Time::min);
            rounds = if next > self.now { 0 } else { rounds + 1 };
            assert!(rounds < ROUNDS_MAX, "a timer spins");
            let in_flight = self.network.in_flight();
            assert!(in_flight < ROUNDS_MAX, "messages multiply");
            self.now = self.now.max(next);
            // Copies made at every hop of a routed message would multiply by themselves.
            let damage = if in_flight < DAMAGED_IN_FLIGHT_MAX { self.damage } else { 0 };
            while let Some((from, to, datagram)) = self.network.receive(self.now) {
                if to < self.hosts.len() {
                    self.intercept(rng, damage, from, to, datagram);
                }
            }
        }
        self.hosts.iter_mut().for_each(|host| inspect(rng, self.now, &mut host.node));
    }

    fn drive(&mut self, rng: &mut Rng, index: usize) {
        let hosts = self.hosts.len();
        let Host { node, state, wake_at: wake_at @ Some(_), .. } = &mut self.hosts[index] else {
            return;
        };
        frugally(|| node.handle_timeout(self.now));
        let actions = node.ready(self.now);
        *wake_at = actions.exit.is_none().then_some(actions.wake_at);
        if actions.state.is_some() {
            (*state, *wake_at) = (actions.state, wake_at.and(Some(self.now)));
            node.handle_stored(self.now, true);
        }
        if let Some(snapshot) = actions.snapshot {
            snapshot.routes.next_hop(Id::random(rng));
            let vitals = ringway_proto::Vitals { serial: snapshot.serial, ..Default::default() };
            (0..snapshot.me.shards).for_each(|at| node.handle_vitals(self.now, at, vitals.clone()));
            *wake_at = wake_at.and(Some(self.now));
        }
        for transmit in actions.transmits {
            let to = (0..hosts).find(|&to| address(to) == transmit.to).unwrap_or(usize::MAX);
            self.network.send(self.now, index, to, transmit.datagram);
        }
    }

    fn intercept(&mut self, rng: &mut Rng, damage: u8, from: usize, to: usize, datagram: Vec<u8>) {
        let is_damaged = rng.u8(..) < damage;
        if is_damaged {
            self.deliver(from, to, self.corpus.mutate(rng, &datagram));
        }
        let (double, mut copy) = (&mut self.hosts[to].double, datagram.clone());
        let opened = double.handle_datagram(self.now, address(from), &mut copy);
        while double.poll_transmit().is_some() {}
        let message = match opened {
            Ok(Some((_, message))) => message,
            // Part of a message, which the double keeps until it is whole.
            Ok(None) if datagram[0] < 0xf0 => return,
            _ => return self.deliver(from, to, datagram),
        };
        self.corpus.add(rng, &message);
        let mut messages = vec![message.to_vec()];
        if is_damaged {
            messages.extend((0..4).map(|_| self.corpus.mutate(rng, &message)));
            messages.push(self.corpus.pick(rng).to_vec());
            rng.shuffle(&mut messages);
        }
        let session = Some(self.hosts[to].config.incarnation.session());
        for message in messages {
            let double = &mut self.hosts[from].double;
            double.send(self.now, Contact { address: address(to), session }, &message, Layer::Ring);
            while let Some(transmit) = self.hosts[from].double.poll_transmit() {
                self.deliver(from, to, transmit.datagram);
            }
        }
    }

    fn deliver(&mut self, from: usize, to: usize, mut datagram: Vec<u8>) {
        if let Host { node, wake_at: Some(_), .. } = &mut self.hosts[to] {
            frugally(|| node.handle_datagram(self.now, address(from), &mut datagram));
            self.trace.extend(node.poll_trace());
            self.trace.drain(..self.trace.len().saturating_sub(12));
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.trace.extend(self.hosts.iter_mut().filter_map(|host| host.node.poll_trace()));
            self.trace.iter().for_each(|line| eprintln!("{line:.300}"));
        }
    }
}

/// Asks a node all that its admin port would.
fn inspect(rng: &mut Rng, now: Time, node: &mut Node) {
    assert_bounded(node.occupancy());
    let shown = frugally(|| {
        let owner = node.snapshot().routes.owner(Id::random(rng));
        format!("{:?} {:?} {owner:?}", node.status(now), node.members())
    });
    assert!(!shown.contains(char::is_control));
}
