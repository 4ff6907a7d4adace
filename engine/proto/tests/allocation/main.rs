//! The packet routine allocates nothing once its buffers are warm. This is a program of its own,
//! with one test, because the allocator counts for the whole process.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use ringway_proto::{
    Epoch, Id, Peer, Range, Route, Served, Session, Time,
    data::{
        Arrival, Delivery, Handling, Host, Outcome, Port, Shard, ShardConfig, Token,
        gateway::Gateway,
    },
    seal::Keyring,
    snapshot::{Routes, Snapshot},
    wire::{
        client::{self, Command, Notice},
        frame::Frame,
    },
};

#[global_allocator]
static ALLOCATOR: dhat::Alloc = dhat::Alloc;

const SHARDS: u8 = 2;
const KEYS: usize = 200;

fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

#[derive(Default)]
struct Process {
    now: Time,
    later: Vec<(usize, Token)>,
    node: usize,
    completed: usize,
}

impl Host for Process {
    fn now(&mut self) -> Time {
        self.now
    }

    fn handle(&mut self, delivery: Delivery<'_>, reply: &mut Vec<u8>) -> Outcome {
        if delivery.key.ends_with(b"7") {
            self.later.push((self.node, delivery.token));
            return Outcome::Later;
        }
        reply.extend_from_slice(delivery.payload);
        Outcome::Done
    }

    fn hear(&mut self, frame: Frame<'_>) {
        self.completed += usize::from(matches!(Notice::decode(frame), Ok(Notice::Reply(_))));
    }
}

/// Three nodes, the last with an attached application. Shard 0 reads everything, so strays abound, and
/// node 1 checks its routes.
struct Ring {
    process: Process,
    nodes: Vec<Vec<Shard>>,
    /// Reads to come: node, arrival, segment size and length. Their bytes are in `bytes`.
    reads: Vec<(usize, Arrival, usize, usize)>,
    bytes: Vec<u8>,
    replies: usize,
    lines: usize,
    returned: usize,
    hot_keys: usize,
}

impl Ring {
    fn new() -> Ring {
        let peers = [0, 1, 2].map(|node| Peer {
            id: Id::from_prefix(u64::MAX / 3 * node),
            session: Session(node + 1),
            address: address(7000 + 10 * node as u16),
            shards: SHARDS,
        });
        let range = |node: usize| Range::new(peers[node].id, peers[(node + 1) % 3].id);
        let routes = [0, 1, 2].map(|node| Route { range: range(node), peer: peers[node] });
        let node = |(node, handling): (usize, Handling)| {
            let snapshot = Arc::new(Snapshot {
                serial: 1,
                me: peers[node],
                name: "node".parse().unwrap(),
                cluster: None,
                keys: Keyring::new([1; 32]),
                served: vec![Served { range: range(node), epoch: Epoch(1), until: Time::NEVER }],
                held: vec![range(node)],
                routes: Arc::new(Routes::new(peers[node], routes, []).doubting(|_| node != 1)),
                relays: Vec::new(),
                finishing: Vec::new(),
                witnesses: Vec::new(),
                gains: Default::default(),
                is_unattended: false,
            });
            let config = |index| ShardConfig {
                index,
                handling,
                plain_clients: true,
                gateways: vec![Gateway::Statsd, Gateway::Bytes { offset: 0, len: 6 }],
                forward_to: Some(address(8125)),
                ..ShardConfig::default()
            };
            (0..SHARDS).map(|index| Shard::new(config(index), snapshot.clone())).collect()
        };
        let handlers = [Handling::InProcess, Handling::InProcess, Handling::Attached];
        Ring {
            process: Process::default(),
            nodes: handlers.into_iter().enumerate().map(node).collect(),
            reads: Vec::new(),
            bytes: Vec::new(),
            replies: 0,
            lines: 0,
            returned: 0,
            hot_keys: 0,
        }
    }

    fn inject(&mut self, node: usize, port: Port, datagram: &[u8]) {
        self.reads.push((
            node,
            Arrival { port, from: address(9000), local: None },
            0,
            datagram.len(),
        ));
        self.bytes.extend_from_slice(datagram);
    }

    /// Two lingers, in more turns than any message needs.
    fn run(&mut self) {
        for _ in 0..20 {
            self.process.now = self.process.now + Duration::from_micros(500);
            let mut bytes = &mut self.bytes[..];
            for (node, arrival, segment_bytes, len) in self.reads.drain(..) {
                self.process.node = node;
                let read = bytes.split_off_mut(..len).unwrap();
                self.nodes[node][0].handle_datagrams(
                    &mut self.process,
                    arrival,
                    read,
                    segment_bytes,
                );
            }
            self.bytes.clear();
            while let Some((node, token)) = self.process.later.pop() {
                self.nodes[node][usize::from(token.shard())].handle_answer(
                    &mut self.process,
                    token,
                    Ok(b"late"),
                );
            }
            for node in 0..3 {
                (0..SHARDS).for_each(|index| self.end_turn(node, index.into()));
            }
        }
    }

    fn end_turn(&mut self, node: usize, index: usize) {
        self.process.node = node;
        let shard = &mut self.nodes[node][index];
        shard.handle_timeout(&mut self.process);
        shard.flush();
        let mut echoed = 0;
        for transmit in shard.transmits() {
            let (port, start) = (transmit.port, self.bytes.len());
            let arrival = Arrival { port, from: transmit.to, local: None };
            match port {
                Port::Data => {
                    self.bytes.extend_from_slice(&transmit.bytes);
                    let to = usize::from(transmit.to.port() - 7000) / 10;
                    let arrival = Arrival { from: address(7001 + 10 * node as u16), ..arrival };
                    self.reads.push((to, arrival, transmit.segment_bytes, transmit.bytes.len()));
                }
                Port::Client => {
                    self.bytes.extend_from_slice(&client::header(0));
                    for notice in client::notices(&transmit.bytes) {
                        match notice.unwrap() {
                            Notice::Deliver { token, payload, .. } => {
                                let answer = Command::Answer { token, payload: Some(payload) };
                                answer.encode(&mut self.bytes).unwrap();
                            }
                            notice => {
                                self.replies += usize::from(matches!(notice, Notice::Reply(_)))
                            }
                        }
                    }
                    match self.bytes.len() - start {
                        client::HEADER_BYTES => self.bytes.truncate(start),
                        len => self.reads.push((node, arrival, 0, len)),
                    }
                }
                Port::Forward => self.lines += transmit.messages,
                Port::Session(_) => echoed += transmit.messages,
                Port::Gateway(_) => self.returned += transmit.messages,
            }
        }
        shard.clear_transmits();
        let load = shard.poll_vitals().and_then(|vitals| vitals.load);
        self.hot_keys += load.map_or(0, |load| load.hot_keys.len());
        for _ in 0..echoed {
            let arrival = Arrival { port: Port::Session(0), from: address(8125), local: None };
            shard.handle_datagrams(&mut self.process, arrival, &mut [1; 20], 0);
        }
        while let Some(parcel) = self.nodes[node][index].poll_parcel() {
            self.nodes[node][usize::from(parcel.to())].handle_parcel(&mut self.process, parcel);
        }
    }
}

#[test]
fn no_path_allocates_for_a_message() {
    let mut ring = Ring::new();
    let keys: Vec<String> = (0..KEYS).map(|number| format!("key{number:03}")).collect();
    let mut requests = client::header(1).to_vec();
    for (id, key) in (0..).zip(&keys) {
        let (key, payload) = (key.as_bytes(), &vec![0; if id % 25 == 0 { 3000 } else { 64 }]);
        Command::Request { id, key, payload, named: id % 10 == 0 }.encode(&mut requests).unwrap();
    }
    let lines = keys.join(":1|c\n");
    for shard in 0..SHARDS {
        let mut attach = client::header(shard).to_vec();
        Command::Attach { window: u32::MAX }.encode(&mut attach).unwrap();
        ring.inject(2, Port::Client, &attach);
    }
    ring.run();

    let round = |ring: &mut Ring| {
        ring.inject(0, Port::Client, &requests);
        ring.inject(0, Port::Gateway(0), lines.as_bytes());
        keys.iter().for_each(|key| ring.inject(0, Port::Gateway(1), key.as_bytes()));
        ring.process.node = 1;
        ring.nodes[1][1].handle_local(&mut ring.process, &requests[client::HEADER_BYTES..]);
        ring.run();
    };
    (0..10).for_each(|_| round(&mut ring));
    let profiler = dhat::Profiler::builder().testing().build();
    (0..90).for_each(|_| round(&mut ring));
    let allocations = dhat::HeapStats::get().total_blocks;
    drop(profiler);
    assert!(ring.hot_keys > 0, "no interval of the meter has ended");

    ring.run();
    assert_eq!([ring.replies, ring.process.completed, ring.lines, ring.returned], [100 * KEYS; 4]);
    let counters = || ring.nodes.iter().flatten().map(Shard::counters);
    assert!(counters().all(|counters| counters.handled() > 0));
    assert!(counters().any(|counters| counters.strays > 0 && counters.missteered > 0));
    assert_eq!(allocations, 0);
}
