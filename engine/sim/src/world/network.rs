//! Datagrams between hosts, and what can go wrong with them.

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use ringway_proto::{
    data::{Port, Word},
    seal::{ControlTransmit, Layer},
};

use super::{Cargo, HostId, Input, Loss, ProgramId, Task, Work, World};

/// What a NAT adds to the source ports of the host behind it.
pub(super) const NAT_PORT_SHIFT: u16 = 30_000;

pub(super) const CONTROL_PORT: u16 = 7420;
const DATA_PORT: u16 = CONTROL_PORT + 1;
pub(super) const CLIENT_PORT: u16 = 7410;
pub(super) const GATEWAY_PORT: u16 = 8125;
pub(super) const SERVER_PORT: u16 = 8126;
/// Shard 0 sends lines to the server from here, and the others from the next ports.
pub(super) const FORWARD_PORT: u16 = 9000;

/// The same for every datagram between the programs of one host, so that they keep their order.
const LOOPBACK_TIME: Duration = Duration::from_micros(20);

pub(super) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// How every link treats datagrams.
#[derive(Clone, Copy, Debug)]
pub struct Network {
    /// The least time that a datagram takes.
    pub delay: Duration,
    /// Each takes up to this much longer, which reorders them.
    pub jitter: Duration,
    /// The share that is lost.
    pub loss: f64,
    /// The share that arrives twice.
    pub duplication: f64,
    /// The share that is held back for up to `straggle`.
    pub stragglers: f64,
    /// How late a straggler can be.
    pub straggle: Duration,
}

/// A healthy datacentre network.
impl Default for Network {
    fn default() -> Network {
        Network {
            delay: Duration::from_micros(100),
            jitter: Duration::from_micros(50),
            loss: 0.0,
            duplication: 0.0,
            stragglers: 0.0,
            straggle: Duration::from_secs(3),
        }
    }
}

/// A datagram on its way, as [`World::intercept`] sees it.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    /// When it left.
    pub at: Duration,
    /// The sender.
    pub from: HostId,
    /// The host that has or had its destination address.
    pub to: HostId,
    /// That address.
    pub address: SocketAddr,
    /// The layer of a control datagram; `None` for data.
    pub layer: Option<Layer>,
}

/// What to do with an intercepted datagram.
#[derive(Clone, Copy, Debug)]
pub enum Fate {
    /// Leave it to the network.
    Pass,
    /// Lose it.
    Lose,
    /// Hold it back first.
    Delay(Duration),
}

/// Bytes of one kind of traffic, with IP and UDP headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bytes {
    /// Bytes that left, whether or not they arrived.
    pub sent: u64,
    /// Bytes that reached a running process.
    pub received: u64,
}

impl Bytes {
    /// Sent plus received.
    pub fn total(self) -> u64 {
        self.sent + self.received
    }
}

/// All that one host has exchanged with other nodes, across restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Membership, monitoring and handshakes.
    pub ring: Bytes,
    /// Claims, grants and rosters.
    pub lease: Bytes,
    /// Routing tables.
    pub table: Bytes,
    /// Messages between shards.
    pub data: Bytes,
}

impl Traffic {
    pub(super) fn of(&mut self, layer: Option<Layer>) -> &mut Bytes {
        match layer {
            Some(Layer::Ring) => &mut self.ring,
            Some(Layer::Lease) => &mut self.lease,
            Some(Layer::Table) => &mut self.table,
            None => &mut self.data,
        }
    }
}

#[derive(Clone)]
pub(super) struct Packet {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub layer: Option<Layer>,
    pub bytes: Vec<u8>,
    pub cargo: Cargo,
}

impl Packet {
    pub fn control(from: SocketAddr, sent: ControlTransmit) -> Packet {
        Packet {
            from,
            to: sent.to,
            layer: Some(sent.layer),
            bytes: sent.datagram,
            cargo: Cargo::None,
        }
    }

    /// The socket of a shard that it is for, if any.
    pub fn port(&self) -> Option<Port> {
        match self.to.port() % NAT_PORT_SHIFT {
            DATA_PORT => Some(Port::Data),
            CLIENT_PORT => Some(Port::Client),
            GATEWAY_PORT => Some(Port::Gateway(0)),
            _ => None,
        }
    }

    fn is_between_nodes(&self) -> bool {
        self.layer.is_some() || self.port() == Some(Port::Data)
    }

    pub fn wire_bytes(&self) -> u64 {
        self.bytes.len() as u64 + if self.to.is_ipv4() { 20 + 8 } else { 40 + 8 }
    }
}

type Interceptor = Box<dyn FnMut(Sent) -> Fate>;

/// What stands between particular hosts.
#[derive(Default)]
pub(super) struct Obstacles {
    cuts: BTreeSet<(HostId, HostId)>,
    /// Hosts whose data ports hear nothing, and those whose data ports nobody hears.
    deaf: BTreeSet<HostId>,
    mute: BTreeSet<HostId>,
    interceptor: Option<Interceptor>,
}

impl World {
    /// Loses everything from `from` to `to`. The other direction still works.
    pub fn cut_one_way(&mut self, from: HostId, to: HostId) {
        self.note(format_args!("cut n{from} -> n{to}"));
        self.obstacles.cuts.insert((from, to));
    }

    /// Loses everything between two hosts.
    pub fn cut(&mut self, a: HostId, b: HostId) {
        self.note(format_args!("cut n{a} <-> n{b}"));
        self.obstacles.cuts.extend([(a, b), (b, a)]);
    }

    /// Cuts the hosts of `side` off from all others that exist now.
    pub fn partition(&mut self, side: &[HostId]) {
        self.note(format_args!("partition {side:?} from the rest"));
        for outside in self.hosts().filter(|host| !side.contains(host)) {
            let pairs = side.iter().flat_map(|&inside| [(inside, outside), (outside, inside)]);
            self.obstacles.cuts.extend(pairs);
        }
    }

    /// Sets which ways a host's data port is cut. Its other ports still work.
    pub fn cut_data_port(&mut self, host: HostId, inwards: bool, outwards: bool) {
        self.note(format_args!("the data port of n{host} is cut in: {inwards}, out: {outwards}"));
        let Obstacles { deaf, mute, .. } = &mut self.obstacles;
        for (hosts, is_cut) in [(deaf, inwards), (mute, outwards)] {
            _ = if is_cut { hosts.insert(host) } else { hosts.remove(&host) };
        }
    }

    /// Lets `judge` decide the fate of each datagram between nodes, until [`World::heal`].
    pub fn intercept(&mut self, judge: impl FnMut(Sent) -> Fate + 'static) {
        self.obstacles.interceptor = Some(Box::new(judge));
    }

    /// Ends every cut and interception.
    pub fn heal(&mut self) {
        self.note(format_args!("heal"));
        self.obstacles = Obstacles::default();
    }

    /// Changes how every link behaves from now on.
    pub fn set_network(&mut self, network: Network) {
        self.note(format_args!("{network:?}"));
        self.settings.network = network;
    }

    pub(super) fn transmit(&mut self, from: HostId, mut packet: Packet) {
        if packet.to.ip().is_loopback() {
            return self.agenda.push(self.now + LOOPBACK_TIME, Task::Arrive(from, packet));
        }
        let sender = &mut self.hosts[from];
        if packet.is_between_nodes() {
            sender.traffic.of(packet.layer).sent += packet.wire_bytes();
        }
        // A client port only answers, by the mapping that the question came through.
        if sender.behind_nat && packet.from.port() != CLIENT_PORT {
            packet.from.set_port(packet.from.port() + NAT_PORT_SHIFT);
        }
        let cargo = packet.cargo.clone();
        if self.launch(from, packet).is_none() {
            cargo.lose(&mut self.ledger, Loss::Network);
        }
    }

    /// `None` if the datagram is lost.
    fn launch(&mut self, from: HostId, packet: Packet) -> Option<()> {
        let to = self.host_at(packet.to)?;
        let sent = Sent { at: self.now, from, to, address: packet.to, layer: packet.layer };
        let Obstacles { deaf, mute, .. } = &self.obstacles;
        if packet.port() == Some(Port::Data) && (deaf.contains(&to) || mute.contains(&from)) {
            return None;
        }
        let interceptor = self.obstacles.interceptor.as_mut().filter(|_| packet.is_between_nodes());
        let held = match interceptor.map(|judge| judge(sent)) {
            _ if self.obstacles.cuts.contains(&(from, to)) => return None,
            Some(Fate::Lose) => return None,
            Some(Fate::Delay(held)) => held,
            Some(Fate::Pass) | None => Duration::ZERO,
        };
        // A node's datagrams to itself cross only its loopback interface.
        let network = if from == to { Network::default() } else { self.settings.network };
        if self.chance(network.loss) {
            return None;
        }
        if self.chance(network.duplication) {
            packet.cargo.note_copy();
            self.carry(to, packet.clone(), network, held);
        }
        self.carry(to, packet, network, held);
        Some(())
    }

    fn carry(&mut self, to: HostId, packet: Packet, network: Network, held: Duration) {
        let mut delay = held + network.delay + self.up_to(network.jitter);
        if self.chance(network.stragglers) {
            delay += self.up_to(network.straggle);
        }
        self.agenda.push(self.now + delay, Task::Arrive(to, packet));
    }

    /// Gives a datagram to the socket that it names.
    pub(super) fn arrive(&mut self, id: HostId, packet: Packet) {
        // The address may have changed hands on the way.
        let id = self.host_at(packet.to).unwrap_or(id);
        let (host, is_local) = (&mut self.hosts[id], packet.to.ip().is_loopback());
        let is_here = is_local || packet.to.ip() == host.config.address.ip();
        let program = ProgramId { host: id, port: packet.to.port() % NAT_PORT_SHIFT };
        let is_for_node = packet.layer.is_some() || packet.port().is_some();
        if is_here && is_for_node && host.process.is_some() {
            if packet.is_between_nodes() {
                host.traffic.of(packet.layer).received += packet.wire_bytes();
            }
            // The kernel steers by the second byte, and spreads a gateway's senders by their ports.
            let steer = match packet.port() {
                None => return self.control(id, Input::Datagram(packet)),
                Some(Port::Gateway(_)) => packet.from.port() as u8,
                Some(_) => packet.bytes[1],
            };
            let shard = steer % host.config.shards;
            self.turn(id, shard, Work::Datagram(packet));
        } else if is_here && self.programs.is_running(program) {
            self.programs.enqueue(program, packet, &mut self.ledger);
            self.run_program(program);
        } else {
            packet.cargo.lose(&mut self.ledger, Loss::NoListener);
            match packet.from.port() {
                port if is_local && program.port == SERVER_PORT => {
                    for shard in 0..host.config.shards {
                        let is_sender = port == FORWARD_PORT + u16::from(shard);
                        let word = if is_sender { Word::Refused } else { Word::RefusedNearby };
                        self.turn(id, shard, Work::Word(word));
                    }
                }
                _ if is_here => self.refuse(id, &packet),
                _ => {}
            }
        }
    }
}
