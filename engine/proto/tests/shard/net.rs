//! A few nodes' shards, the snapshots that a test gives them, and a perfect network between them.

use std::{collections::VecDeque, net::SocketAddr, sync::Arc, time::Duration};

use ringway_proto::{
    ClusterId, DropReason, Epoch, Id, Peer, Range, Route, Served, Session, Time, Vitals,
    data::{
        Arrival, Delivery, Handling, Host, Outcome, Port, RangeChange, Shard, ShardConfig,
        ShardEvent, Token, Transmit,
    },
    limits::shard::{SEGMENTS_MAX, UDP_BYTES_MAX},
    seal::Keyring,
    snapshot::{Routes, Snapshot},
    wire::{
        client::{self, Command, Failure, Notice, Reply},
        flow::Handle,
        frame::{self, Frame},
    },
};

pub const CLUSTER: ClusterId = ClusterId(77);
pub const EPOCH: Epoch = Epoch(5);
pub const MS: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);

pub fn keys() -> Keyring {
    Keyring::new([7; 32])
}

pub fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

/// Where the tests' client listens.
pub fn caller() -> SocketAddr {
    address(9000)
}

/// A reply or a failure.
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub id: u64,
    pub result: Result<Vec<u8>, Failure>,
    pub epoch: Epoch,
    pub hops: u8,
    pub owner: Option<String>,
}

impl Answer {
    fn of(notice: Result<Notice<'_>, DropReason>) -> Answer {
        match notice {
            Ok(Notice::Reply(reply)) => Answer::new(reply.id, Ok(reply)),
            Ok(Notice::Failed { id, failure }) => Answer::new(id, Err(failure)),
            other => panic!("not an answer: {other:?}"),
        }
    }

    fn new(id: u64, result: Result<Reply<'_>, Failure>) -> Answer {
        Answer {
            id,
            result: result.map(|reply| reply.payload.to_vec()),
            epoch: result.map_or(Epoch(0), |reply| reply.epoch),
            hops: result.map_or(0, |reply| reply.hops),
            owner: result.ok().and_then(|reply| reply.owner.map(String::from)),
        }
    }
}

pub struct Call {
    pub at: (usize, usize),
    pub key: Vec<u8>,
    pub payload: Vec<u8>,
    pub token: Token,
    pub caller: Option<Handle>,
}

/// The clock, and a handler that echoes unless the payload says otherwise.
#[derive(Default)]
pub struct Process {
    pub now: Time,
    last_reading: Time,
    /// The node and shard that is running.
    at: (usize, usize),
    pub slow_call: Duration,
    pub calls: Vec<Call>,
    /// Each frame for the client in the process, as a datagram.
    pub heard: Vec<Vec<u8>>,
    pub changes: Vec<RangeChange>,
}

impl Host for Process {
    fn now(&mut self) -> Time {
        self.last_reading = self.now;
        self.now
    }

    fn handle(&mut self, delivery: Delivery<'_>, reply: &mut Vec<u8>) -> Outcome {
        let Delivery { key, payload, token, caller, .. } = delivery;
        self.calls.push(Call {
            at: self.at,
            key: key.into(),
            payload: payload.into(),
            token,
            caller,
        });
        reply.extend_from_slice(payload);
        match payload {
            b"later" => return Outcome::Later,
            b"fail" => return Outcome::Failed,
            b"slow" => self.now = self.now + self.slow_call,
            b"huge" => reply.extend([0; 100_000 - 4]),
            _ => {}
        }
        Outcome::Done
    }

    fn has_ticked(&mut self) -> bool {
        self.now != self.last_reading
    }

    fn hear(&mut self, frame: Frame<'_>) {
        let mut datagram = vec![client::FROM_NODE, self.at.1 as u8];
        frame::put(&mut datagram, frame.kind, frame.small, &[frame.body]);
        self.heard.push(datagram);
    }

    fn range_changed(&mut self, change: RangeChange) {
        self.changes.push(change);
    }
}

pub struct Net {
    pub process: Process,
    pub peers: Vec<Peer>,
    pub views: Vec<Snapshot>,
    pub shards: Vec<Vec<Shard>>,
    /// Sends between nodes that have not arrived yet, with their senders.
    pub in_flight: VecDeque<(usize, Transmit)>,
    /// Every send between nodes that has arrived: sender, receiver and size.
    pub carried: Vec<(usize, usize, usize)>,
    /// Every other send.
    pub outside: Vec<(usize, Transmit)>,
    pub events: Vec<(usize, ShardEvent)>,
    /// What each node's shards last said about themselves.
    pub vitals: Vec<Vitals>,
    /// Whether the kernel steers by byte 1. If not, shard 0 gets everything.
    pub steers: bool,
}

impl Net {
    pub fn new(nodes: usize, shards: u8) -> Net {
        Net::with(nodes, shards, |_| {})
    }

    /// Nodes with equal ranges, which all know each other.
    pub fn with(nodes: usize, shards: u8, configure: impl Fn(&mut ShardConfig)) -> Net {
        let peers = (0..nodes).map(|node| Peer {
            id: Id::from_prefix(u64::MAX / nodes as u64 * node as u64 + 1),
            session: Session(0x0101_0101_0101_0101 * (node as u64 + 1)),
            address: address(7000 + 10 * node as u16),
            shards,
        });
        let mut net = Net {
            process: Process { now: Time::ZERO + 100 * SECOND, ..Process::default() },
            peers: peers.collect(),
            views: Vec::new(),
            shards: Vec::new(),
            in_flight: VecDeque::new(),
            carried: Vec::new(),
            outside: Vec::new(),
            events: Vec::new(),
            vitals: vec![Vitals::default(); nodes],
            steers: true,
        };
        for (node, me) in net.peers.clone().into_iter().enumerate() {
            let view = Snapshot {
                serial: 0,
                me,
                name: format!("node-{node}").parse().unwrap(),
                cluster: Some(CLUSTER),
                keys: keys(),
                served: Vec::new(),
                held: Vec::new(),
                routes: Arc::new(Routes::new(me, [], [])),
                relays: Vec::new(),
                finishing: Vec::new(),
                witnesses: Vec::new(),
                gains: Default::default(),
                is_unattended: false,
            };
            let shard = |index| {
                let (handling, plain_clients) = (Handling::InProcess, true);
                let mut config =
                    ShardConfig { index, handling, plain_clients, ..Default::default() };
                configure(&mut config);
                Shard::new(config, Arc::new(view.clone()))
            };
            net.shards.push((0..shards).map(shard).collect());
            net.views.push(view);
            net.believe(node, &(0..nodes).collect::<Vec<_>>());
        }
        net
    }

    /// The range that `node` starts with.
    pub fn range(&self, node: usize) -> Range {
        Range::new(self.peers[node].id, self.peers[(node + 1) % self.peers.len()].id)
    }

    /// Keys in that range.
    pub fn keys(&self, node: usize) -> impl Iterator<Item = Vec<u8>> + use<> {
        let range = self.range(node);
        (0..).map(|n| format!("key{n}").into_bytes()).filter(move |k| range.contains(Id::of_key(k)))
    }

    pub fn key(&self, node: usize) -> Vec<u8> {
        self.keys(node).next().unwrap()
    }

    /// Makes `node` believe that range `i` belongs to `owners[i]`, and serve its own for ever.
    pub fn believe(&mut self, node: usize, owners: &[usize]) {
        let route =
            |(i, &owner): (usize, &usize)| Route { range: self.range(i), peer: self.peers[owner] };
        let routes: Vec<Route> = owners.iter().enumerate().map(route).collect();
        self.edit(node, |view| {
            view.held = routes.iter().filter(|r| r.peer == view.me).map(|r| r.range).collect();
            let serve = |&range| Served { range, epoch: EPOCH, until: Time::NEVER };
            view.served = view.held.iter().map(serve).collect();
            view.routes = Arc::new(Routes::new(view.me, routes, []));
        });
    }

    /// Has `node` stop serving, but keep its leases for the calls that have started.
    pub fn give_up(&mut self, node: usize) {
        self.give_up_quietly(node);
        self.settle();
    }

    /// The same, and carries nothing that this sends.
    pub fn give_up_quietly(&mut self, node: usize) {
        self.edit(node, |view| view.finishing = std::mem::take(&mut view.served));
    }

    /// Publishes a changed snapshot.
    pub fn edit(&mut self, node: usize, change: impl FnOnce(&mut Snapshot)) {
        change(&mut self.views[node]);
        self.views[node].serial += 1;
        for (index, shard) in self.shards[node].iter_mut().enumerate() {
            self.process.at = (node, index);
            shard.set_snapshot(&mut self.process, Arc::new(self.views[node].clone()));
        }
    }

    /// Gives `node` one read from one of its sockets.
    pub fn inject(&mut self, node: usize, port: Port, from: SocketAddr, bytes: &[u8]) {
        self.read(node, Arrival { port, from, local: None }, bytes, 0);
    }

    pub fn read(&mut self, node: usize, arrival: Arrival, bytes: &[u8], segment_bytes: usize) {
        let steered = self.steers && matches!(arrival.port, Port::Data | Port::Client);
        let index = bytes.get(1).filter(|_| steered).map_or(0, |&shard| usize::from(shard));
        let index = index % self.shards[node].len();
        self.process.at = (node, index);
        let shard = &mut self.shards[node][index];
        shard.handle_datagrams(&mut self.process, arrival, &mut bytes.to_vec(), segment_bytes);
    }

    /// Gives `node` a datagram from the client in its own process.
    pub fn read_local(&mut self, node: usize, datagram: &[u8]) {
        let (index, frames) = (usize::from(datagram[1]), &datagram[client::HEADER_BYTES..]);
        self.process.at = (node, index);
        self.shards[node][index].handle_local(&mut self.process, frames);
    }

    /// Sends one datagram from the caller to shard 0, and lets the network settle.
    pub fn command(&mut self, node: usize, commands: &[Command<'_>]) {
        self.inject(node, Port::Client, caller(), &datagram(0, commands));
        self.settle();
    }

    /// Makes one request, and returns all that has come back since the last look.
    pub fn ask(
        &mut self,
        node: usize,
        key: &[u8],
        payload: &[u8],
    ) -> Vec<Result<Vec<u8>, Failure>> {
        self.command(node, &[request(0, key, payload)]);
        self.results()
    }

    /// Ends a turn of every shard. Returns whether any passed a parcel.
    pub fn turn(&mut self) -> bool {
        let mut passed = false;
        for (node, shards) in self.shards.iter_mut().enumerate() {
            for index in 0..shards.len() {
                self.process.at = (node, index);
                let shard = &mut shards[index];
                if shard.poll_timeout() <= self.process.now {
                    shard.handle_timeout(&mut self.process);
                }
                shard.flush();
                self.events.extend(std::iter::from_fn(|| shard.poll_event()).map(|e| (node, e)));
                for transmit in shard.transmits() {
                    assert!(transmit.bytes.len() <= UDP_BYTES_MAX);
                    let least = usize::from(transmit.port != Port::Forward);
                    assert!((least..=SEGMENTS_MAX).contains(&transmit.datagrams().len()));
                    if transmit.port == Port::Data {
                        assert!(transmit.segment_bytes <= 1200);
                        self.in_flight.push_back((node, transmit.clone()));
                    } else {
                        self.outside.push((node, transmit.clone()));
                    }
                }
                shard.clear_transmits();
                if let Some(vitals) = shard.poll_vitals() {
                    self.vitals[node] = vitals;
                }
                for used in shard.occupancy() {
                    assert!(used.len <= used.bound, "{used:?}");
                }
                while let Some(parcel) = shards[index].poll_parcel() {
                    self.process.at = (node, parcel.to().into());
                    shards[self.process.at.1].handle_parcel(&mut self.process, parcel);
                    passed = true;
                }
            }
        }
        passed
    }

    /// Runs until nothing more happens without time passing.
    pub fn settle(&mut self) {
        while self.turn() || !self.in_flight.is_empty() || self.next_timeout() <= self.process.now {
            while let Some((sender, transmit)) = self.in_flight.pop_front() {
                let node = self.peers.iter().position(|peer| peer.data_address() == transmit.to);
                let Some(node) = node else { continue };
                let from = self.peers[sender].data_address();
                self.carried.push((sender, node, transmit.bytes.len()));
                let arrival = Arrival { port: Port::Data, from, local: None };
                self.read(node, arrival, &transmit.bytes, transmit.segment_bytes);
            }
        }
    }

    pub fn next_timeout(&self) -> Time {
        self.shards.iter().flatten().map(Shard::poll_timeout).min().unwrap()
    }

    pub fn advance(&mut self, span: Duration) {
        let end = self.process.now + span;
        self.settle();
        while self.next_timeout() <= end {
            self.process.now = self.next_timeout();
            self.settle();
        }
        self.process.now = self.process.now.max(end);
    }

    /// Takes the datagrams that have left the ring for `to`.
    pub fn sent_to(&mut self, to: SocketAddr) -> Vec<Vec<u8>> {
        let sends: Vec<_> =
            self.outside.extract_if(.., |(_, transmit)| transmit.to == to).collect();
        sends.iter().flat_map(|(_, transmit)| transmit.datagrams().map(Vec::from)).collect()
    }

    pub fn answers(&mut self) -> Vec<Answer> {
        self.sent_to(caller()).iter().flat_map(|datagram| answers(datagram)).collect()
    }

    pub fn results(&mut self) -> Vec<Result<Vec<u8>, Failure>> {
        self.answers().into_iter().map(|answer| answer.result).collect()
    }

    /// Every reason under which any shard has dropped something, with the total.
    pub fn drops(&self) -> Vec<(DropReason, u64)> {
        let total =
            |reason| self.shards.iter().flatten().map(|s| s.counters().drops.get(reason)).sum();
        DropReason::ALL.iter().map(|&reason| (reason, total(reason))).filter(|d| d.1 > 0).collect()
    }
}

pub fn request<'a>(id: u64, key: &'a [u8], payload: &'a [u8]) -> Command<'a> {
    Command::Request { id, key, payload, named: false }
}

pub fn ok(payload: &[u8]) -> Result<Vec<u8>, Failure> {
    Ok(payload.to_vec())
}

pub fn datagram(shard: u8, commands: &[Command<'_>]) -> Vec<u8> {
    let mut bytes = client::header(shard).to_vec();
    commands.iter().for_each(|command| command.encode(&mut bytes).unwrap());
    bytes
}

pub fn answers(datagram: &[u8]) -> Vec<Answer> {
    client::notices(datagram).map(Answer::of).collect()
}
