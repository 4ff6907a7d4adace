//! Stands in for all other nodes of a full table, around one real process on loopback.
//!
//! Its twenty neighbours run the product's ring layer and a shard. The [`Population`]'s table answers for
//! every node. Each datagram is sealed by the node that it is from, and has that node's address.

use std::{
    collections::BTreeMap,
    io::{IoSlice, IoSliceMut},
    net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket},
    os::fd::{AsFd, AsRawFd},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::{
    libc,
    poll::{PollFd, PollFlags, poll},
    sys::socket::{self, ControlMessageOwned, MsgFlags, SockaddrIn, sockopt},
};
use ringway_fakenet::NoTables;
use ringway_proto::{
    Contact, Id, Peer, Point, Range, Route, Session, Time, Timing,
    control::{
        ControlMessage,
        lease::RosterNumber,
        ring::{Ring, RingConfig, Standing},
        tables::{News, Query, Response, TableMessage, Wave},
    },
    data::{Arrival, Port, Shard, ShardConfig},
    limits::{DATAGRAM_BYTES_DEFAULT, route::REPORT_INTERVAL},
    seal::{Keyring, Link, LinkConfig, Versions},
    snapshot::Snapshot,
    wire::form::decode,
};
use ringway_testbed::free_ports;

use super::population::{NODES, Population};
use crate::workloads::{self, Echoing};

const NEIGHBOURS_A_SIDE: u64 = 10;
/// One wave in this many never reaches the node, so that it has something to repair.
const WAVES_A_LOSS: u32 = 100;

/// One port of every loopback address.
struct Ports(UdpSocket);

impl Ports {
    fn bind(port: u16) -> Result<Ports> {
        let (family, kind) = (socket::AddressFamily::Inet, socket::SockType::Datagram);
        let socket = socket::socket(
            family,
            kind,
            socket::SockFlag::SOCK_NONBLOCK | socket::SockFlag::SOCK_CLOEXEC,
            None,
        )?;
        socket::setsockopt(&socket, sockopt::BindToDevice, &"lo".into())?;
        socket::setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?;
        socket::bind(socket.as_raw_fd(), &SockaddrIn::new(0, 0, 0, 0, port))?;
        Ok(Ports(socket.into()))
    }

    /// A datagram with its source and the host that it is for.
    fn receive(&self) -> Option<(SocketAddr, IpAddr, Vec<u8>)> {
        let (mut bytes, mut control) = ([0; 2048], nix::cmsg_space!(libc::in_pktinfo));
        let mut buffers = [IoSliceMut::new(&mut bytes)];
        let read = socket::recvmsg::<SockaddrIn>(
            self.0.as_raw_fd(),
            &mut buffers,
            Some(&mut control),
            MsgFlags::empty(),
        )
        .ok()?;
        let ControlMessageOwned::Ipv4PacketInfo(info) = read.cmsgs().ok()?.next()? else {
            return None;
        };
        let (from, len) = (SocketAddrV4::from(read.address?), read.bytes);
        Some((from.into(), info.ipi_addr.s_addr.to_ne_bytes().into(), bytes[..len].to_vec()))
    }

    fn send(&self, from: IpAddr, to: SocketAddr, datagram: &[u8]) -> Result<()> {
        let (IpAddr::V4(from), SocketAddr::V4(to)) = (from, to) else { anyhow::bail!("no IPv6") };
        ensure!(to.ip().is_loopback(), "{to} is no loopback address");
        let source = libc::in_addr { s_addr: u32::from_ne_bytes(from.octets()) };
        let info = libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: source, ipi_addr: source };
        let (control, to) = ([socket::ControlMessage::Ipv4PacketInfo(&info)], SockaddrIn::from(to));
        socket::sendmsg(
            self.0.as_raw_fd(),
            &[IoSlice::new(datagram)],
            &control,
            MsgFlags::empty(),
            Some(&to),
        )?;
        Ok(())
    }
}

struct Neighbour {
    ring: Ring,
    /// It answers the node's trials of its data port.
    shard: Shard,
}

pub struct Surroundings {
    start: Instant,
    keys: Keyring,
    control: Ports,
    data: Ports,
    links: BTreeMap<IpAddr, (Peer, Link)>,
    neighbours: BTreeMap<IpAddr, Neighbour>,
    roster: RosterNumber,
    pub population: Option<Population>,
    /// The real node's ID, and its process once that has said something to the tables.
    id: Id,
    node: Option<Contact>,
    /// Whether nodes come and go, and when the next wave may leave.
    next_wave: Option<Time>,
    waves: u32,
    rng: fastrand::Rng,
    /// What the node's tables have sent and received, with headers.
    pub table_bytes: usize,
    /// Whether it has had the last page of its copy.
    pub has_copied: bool,
}

impl Surroundings {
    /// Has neighbours join close around the node `id` at `address`.
    pub fn new(keys: Keyring, id: Id, address: SocketAddr) -> Result<Surroundings> {
        let port = free_ports(Ipv4Addr::LOCALHOST.into()).port();
        let mut it = Surroundings {
            start: Instant::now(),
            keys,
            control: Ports::bind(port)?,
            data: Ports::bind(port + 1)?,
            links: BTreeMap::new(),
            neighbours: BTreeMap::new(),
            roster: RosterNumber::default(),
            population: None,
            id,
            node: None,
            next_wave: None,
            waves: 0,
            rng: fastrand::Rng::new(),
            table_bytes: 0,
            has_copied: false,
        };
        let gap = |steps: u64| Id::from_prefix(steps * (u64::MAX / NODES as u64));
        for place in (0..=2 * NEIGHBOURS_A_SIDE).filter(|&place| place != NEIGHBOURS_A_SIDE) {
            let (id, host) =
                (id + gap(place) - gap(NEIGHBOURS_A_SIDE), [127, 1, 0, 1 + place as u8]);
            let me = Peer {
                id,
                session: Session(it.rng.u64(..)),
                address: (host, port).into(),
                shards: 1,
            };
            let name = format!("neighbour-{place}").parse()?;
            let config =
                RingConfig { me, has_id: true, name, charter: None, wish: None, seed: place };
            let mut ring = Ring::new(it.now(), config);
            ring.set_seeds(it.now(), &[address]);
            let view = workloads::snapshot(&[Route { range: Range::WHOLE, peer: me }], 0);
            let view = Snapshot { keys: it.keys.clone(), ..Snapshot::clone(&view) };
            let shard = Shard::new(ShardConfig::default(), Arc::new(view));
            it.neighbours.insert(host.into(), Neighbour { ring, shard });
            it.link(me);
            it.run_until(|it| it.neighbours.values().all(|it| it.ring.intent().is_some()))?;
        }
        it.run_for(Duration::from_secs(1))?;
        Ok(it)
    }

    /// Fills the table that the others hold. From now on they answer the node's tables.
    pub fn gather_population(&mut self) {
        let run: Vec<_> = self.neighbours.values().filter_map(|it| it.ring.member()).collect();
        self.population = Some(Population::new(&run));
    }

    /// Tells the node of more leaves than it remembers, and lets nodes come and go from now on.
    pub fn start_churn(&mut self) -> Result<()> {
        for _ in 0..NODES / 32 {
            let events =
                (0..32).filter_map(|_| Some(self.population.as_mut()?.stranger_gone())).collect();
            self.send_wave(events, 0);
            self.run_for(Duration::from_millis(1))?;
        }
        self.next_wave = Some(self.now());
        Ok(())
    }

    pub fn stop_churn(&mut self) {
        self.next_wave = None;
    }

    pub fn run_for(&mut self, span: Duration) -> Result<()> {
        let end = Instant::now() + span;
        while Instant::now() < end {
            self.turn()?;
        }
        Ok(())
    }

    pub fn run_until(&mut self, mut is_done: impl FnMut(&Surroundings) -> bool) -> Result<()> {
        let end = Instant::now() + Duration::from_secs(40);
        while !is_done(self) {
            ensure!(Instant::now() < end, "the node and its surroundings are stuck");
            self.turn()?;
        }
        Ok(())
    }

    fn now(&self) -> Time {
        Time::ZERO + self.start.elapsed()
    }

    fn turn(&mut self) -> Result<()> {
        let sockets = [&self.control, &self.data];
        poll(&mut sockets.map(|ports| PollFd::new(ports.0.as_fd(), PollFlags::POLLIN)), 2u8)?;
        let now = self.now();
        while let Some((from, host, mut datagram)) = self.control.receive() {
            self.take(now, from, host, &mut datagram)?;
        }
        while let Some((from, host, mut datagram)) = self.data.receive() {
            let Some(Neighbour { shard, .. }) = self.neighbours.get_mut(&host) else { continue };
            let arrival = Arrival { port: Port::Data, from, local: None };
            shard.handle_datagrams(&mut Echoing::since(self.start), arrival, &mut datagram, 0);
            shard.flush();
            for transmit in shard.transmits() {
                transmit.datagrams().try_for_each(|it| self.data.send(host, transmit.to, it))?;
            }
            shard.clear_transmits();
        }
        for (host, Neighbour { ring, .. }) in &mut self.neighbours {
            let timing = Some(Timing::DEFAULT);
            ring.set_standing(now, Standing { has_quorum: true, timing, ..Standing::default() });
            ring.handle_timeout(now);
            if ring.awaits_drain() {
                ring.handle_drained(now);
            }
            while ring.poll_event().is_some() {}
            let link = &mut self.links.get_mut(host).expect("each neighbour has a link").1;
            link.handle_timeout(now);
            while let Some((to, message)) = ring.poll_transmit() {
                ControlMessage::Ring(self.roster, message).send(now, to, link);
            }
            flush(&self.control, *host, link)?;
        }
        if self.next_wave.is_some_and(|at| at <= now) {
            self.pass_changes_on(now);
        }
        Ok(())
    }

    fn take(
        &mut self,
        now: Time,
        from: SocketAddr,
        host: IpAddr,
        datagram: &mut [u8],
    ) -> Result<()> {
        let address = SocketAddr::new(host, self.control.0.local_addr()?.port());
        let known = self.links.get(&host).map(|&(peer, _)| peer);
        let listed = || Some(self.population.as_ref()?.entry_at(address)?.peer);
        let Some(me) = known.or_else(listed) else { return Ok(()) };
        let opened = self.link(me).handle_datagram(now, from, datagram).ok().flatten();
        match opened.and_then(|(from, bytes)| Some((from, decode(&bytes)?))) {
            Some((_, ControlMessage::Ring(roster, message))) => {
                self.roster = self.roster.max(roster);
                let neighbour = self.neighbours.get_mut(&host);
                _ = neighbour.map(|it| it.ring.handle(now, message, &NoTables));
            }
            Some((from, ControlMessage::Table(message))) => self.answer(now, from, me, message),
            _ => {}
        }
        flush(&self.control, host, &mut self.links.get_mut(&host).expect("it is there now").1)
    }

    /// Takes what the node's tables say to `me`.
    fn answer(&mut self, now: Time, node: Contact, me: Peer, message: TableMessage) {
        let Some(population) = &mut self.population else { return };
        (self.node, self.table_bytes) = (Some(node), self.table_bytes + message.wire_bytes());
        let mut answers = Vec::new();
        match message {
            TableMessage::Report(events) => population.hear(now, events),
            TableMessage::Wave(_) => {}
            TableMessage::Request(ticket, Query::Collect(.., events)) => {
                population.hear(now, events);
                answers.push(TableMessage::Reply(ticket, Response::Accepted));
            }
            TableMessage::Request(ticket, Query::Span(..)) => {
                answers.push(TableMessage::Reply(ticket, Response::Accepted));
            }
            TableMessage::Request(ticket, Query::Probe(_)) => {
                let member = population.entry_at(me.address).cloned();
                let state = member.map(|entry| Response::State(News::Online(entry)));
                answers.extend(state.map(|state| TableMessage::Reply(ticket, state)));
            }
            other => {
                while population.tables.poll_transmit().is_some() {}
                population.tables.handle(now, node, other);
                let sent = std::iter::from_fn(|| population.tables.poll_transmit());
                answers.extend(sent.filter(|(to, _)| *to == node).map(|(_, message)| message));
            }
        }
        for answer in answers {
            self.has_copied |=
                matches!(answer, TableMessage::Reply(_, Response::Page { next: None, .. }));
            self.tell(me, answer);
        }
    }

    /// Sends the changes as the root of a tree would, and as many comparisons as a node starts.
    fn pass_changes_on(&mut self, now: Time) {
        let Some(population) = &mut self.population else { return };
        let events = population.changes(now);
        let sent =
            std::iter::from_fn(|| population.tables.poll_transmit()).map(|(_, message)| message);
        let comparisons: Vec<_> =
            sent.filter(|it| matches!(it, TableMessage::Digests { .. })).collect();
        let partner = population.near(self.id.flip_bit(self.rng.u32(..NODES.ilog2())));
        if !events.is_empty() {
            self.next_wave = Some(now + REPORT_INTERVAL);
            self.waves += 1;
            // One node in 16 has children, and so on. The first wave has this one for its root.
            let levels =
                if self.waves == 1 { 4 } else { self.rng.u32(..).leading_zeros().min(16) / 4 };
            if !self.waves.is_multiple_of(WAVES_A_LOSS) {
                self.send_wave(events, levels);
            }
        }
        comparisons.into_iter().for_each(|digests| self.tell(partner, digests));
    }

    /// The node must pass it on to 16^`levels` nodes. Its parent is one of 16 times as many.
    fn send_wave(&mut self, events: Arc<[News]>, levels: u32) {
        let Some(population) = &self.population else { return };
        let half = |levels: u32| 1 << (63 - NODES.ilog2() + 4 * levels).min(63);
        let parent = population.near(self.id + Id::from_prefix(self.rng.u64(..half(levels + 1))));
        let wave = Wave { ring: 0, turn: self.rng.u16(..), is_of_a_storm: false, events };
        let half = Id::from_prefix(half(levels));
        let [start, end] = [self.id - half, self.id + half].map(Point);
        let span = TableMessage::Request(0, Query::Span(wave.clone(), start, end));
        self.tell(parent, if levels == 0 { TableMessage::Wave(wave) } else { span });
    }

    fn tell(&mut self, from: Peer, message: TableMessage) {
        let (now, Some(node)) = (self.now(), self.node) else { return };
        self.table_bytes += message.wire_bytes();
        ControlMessage::Table(message).send(now, node, self.link(from));
        let host = from.address.ip();
        // A full socket is one more lost datagram.
        _ = self.links.get_mut(&host).map(|(_, link)| flush(&self.control, host, link));
    }

    fn link(&mut self, peer: Peer) -> &mut Link {
        let config = || LinkConfig {
            session: peer.session,
            port: peer.address.port(),
            cluster_name: "ringway".parse().expect("that is a name"),
            keys: self.keys.clone(),
            datagram_bytes: DATAGRAM_BYTES_DEFAULT,
            versions: Versions::CURRENT,
        };
        &mut self.links.entry(peer.address.ip()).or_insert_with(|| (peer, Link::new(config()))).1
    }
}

fn flush(ports: &Ports, host: IpAddr, link: &mut Link) -> Result<()> {
    std::iter::from_fn(|| link.poll_transmit())
        .try_for_each(|it| ports.send(host, it.to, &it.datagram))
}
