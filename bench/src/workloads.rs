//! Work that runs in memory, shared by the report and the criterion benchmarks.

use std::{
    hash::{BuildHasherDefault, Hasher},
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Instant,
};

use fastrand::Rng;
use hashring::HashRing;
use nix::{sys::time::TimeSpec, time::ClockId};
use ringway_proto::{
    ClusterId, Epoch, Id, Peer, Range, Route, Served, Session, Time,
    control::tables::filter::Bloom,
    data::{Arrival, Delivery, Handling, Host, Outcome, Port, Shard, ShardConfig, shard_of},
    seal::Keyring,
    snapshot::{Routes, Snapshot},
    wire::client::{
        Command, {self},
    },
};

/// The entries of the patent's routing table.
pub const TABLE_ENTRIES: usize = 4096;

/// The load generator's first keys.
pub fn keys(count: u32) -> Vec<[u8; 12]> {
    (0..count).map(ringway_loadgen::key).collect()
}

/// A ring of nodes at random IDs, split at the midpoints.
pub fn ring(nodes: usize, shards: u8, seed: u64) -> Vec<Route> {
    let mut rng = Rng::with_seed(seed);
    let mut ids: Vec<Id> = (0..nodes).map(|_| Id::random(&mut rng)).collect();
    ids.sort();
    let route = |at: usize| {
        let [before, id, after] = [at + nodes - 1, at, at + 1].map(|at| ids[at % nodes]);
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 10_000 + 2 * at as u16));
        let peer = Peer { id, session: Session(rng.u64(..)), address, shards };
        Route { range: Range::new(before.boundary(id), id.boundary(after)), peer }
    };
    (0..nodes).map(route).collect()
}

/// What the shards of node `me` know once the ring is stable.
pub fn snapshot(ring: &[Route], me: usize) -> Arc<Snapshot> {
    let Route { range, peer } = ring[me];
    Arc::new(Snapshot {
        serial: 1,
        me: peer,
        name: "node".parse().expect("the name is valid"),
        cluster: Some(ClusterId(1)),
        keys: Keyring::new([7; 32]),
        served: vec![Served { range, epoch: Epoch(1), until: Time::NEVER }],
        held: vec![range],
        routes: Arc::new(Routes::new(peer, ring.iter().copied(), [])),
        relays: Vec::new(),
        finishing: Vec::new(),
        witnesses: Vec::new(),
        gains: Default::default(),
        is_unattended: false,
    })
}

/// XXH3 in one shot for each write, which is `hashring` at its fastest.
#[derive(Default)]
pub struct Xxh3(u64);

impl Hasher for Xxh3 {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxhash_rust::xxh3::xxh3_64_with_seed(bytes, self.0);
    }

    /// A slice's length needs no hash of its own.
    fn write_usize(&mut self, length: usize) {
        self.0 ^= length as u64;
    }
}

/// A `hashring` with so many entries.
pub fn hashring<H: Hasher + Default>(entries: usize) -> HashRing<u32, BuildHasherDefault<H>> {
    let mut ring = HashRing::with_hasher(BuildHasherDefault::default());
    ring.batch_add((0..entries as u32).collect());
    ring
}

/// Three Bloom filters of a full table, each as small as keeps false positives under 1%.
pub struct Blooms {
    /// ringway's.
    pub ours: Bloom,
    /// The `fastbloom` crate's.
    pub fastbloom: fastbloom::BloomFilter,
    /// The `sbbf-rs-safe` crate's.
    pub sbbf: sbbf_rs_safe::Filter,
    /// Hashes that none of them holds.
    pub strangers: Vec<u64>,
    /// Their members, shuffled among as many strangers.
    pub queries: Vec<u64>,
}

impl Default for Blooms {
    fn default() -> Blooms {
        let mut rng = Rng::with_seed(1);
        let mut hashes = |count| (0..count).map(|_| rng.u64(..)).collect::<Vec<_>>();
        let (members, strangers) = (hashes(TABLE_ENTRIES), hashes(100_000));
        let ours = |bits| {
            let mut filter = Bloom::new(bits / 512, 7, 0);
            members.iter().for_each(|&hash| filter.insert(hash));
            filter
        };
        let fastbloom = |bits| {
            let mut filter =
                fastbloom::BloomFilter::with_num_bits(bits).expected_items(members.len());
            members.iter().for_each(|&hash| _ = filter.insert_hash(hash));
            filter
        };
        let sbbf = |bits| {
            let mut filter = sbbf_rs_safe::Filter::new(1, bits);
            members.iter().for_each(|&hash| _ = filter.insert_hash(hash));
            filter
        };
        let mut queries = [&members[..], &strangers[..TABLE_ENTRIES]].concat();
        rng.shuffle(&mut queries);
        Blooms {
            ours: smallest(&strangers, ours, Bloom::contains),
            fastbloom: smallest(&strangers, fastbloom, |filter, hash| filter.contains_hash(hash)),
            sbbf: smallest(&strangers, sbbf, |filter, hash| filter.contains_hash(hash)),
            strangers,
            queries,
        }
    }
}

fn smallest<F>(strangers: &[u64], make: impl Fn(usize) -> F, holds: fn(&F, u64) -> bool) -> F {
    let is_precise = |filter: &F| {
        strangers.iter().filter(|&&hash| holds(filter, hash)).count() <= strangers.len() / 100
    };
    let sizes = (9 * TABLE_ENTRIES..32 * TABLE_ENTRIES).step_by(512);
    sizes.map(make).find(is_precise).expect("32 bits an entry are plenty")
}

/// How many of `hashes` a filter holds, asked one by one.
pub fn count_matches(hashes: &[u64], holds: impl Fn(u64) -> bool) -> usize {
    hashes.iter().filter(|&&hash| holds(hash)).count()
}

/// A process whose handler echoes.
pub struct Echoing {
    start: Instant,
    /// The coarse clock at the last reading of the precise one.
    tick: Option<TimeSpec>,
}

impl Echoing {
    /// Its clock counts from `start`.
    pub fn since(start: Instant) -> Echoing {
        Echoing { start, tick: None }
    }
}

fn tick() -> Option<TimeSpec> {
    ClockId::CLOCK_MONOTONIC_COARSE.now().ok()
}

impl Host for Echoing {
    fn now(&mut self) -> Time {
        self.tick = tick();
        Time::ZERO + self.start.elapsed()
    }

    fn has_ticked(&mut self) -> bool {
        self.tick != tick()
    }

    fn handle(&mut self, delivery: Delivery<'_>, reply: &mut Vec<u8>) -> Outcome {
        reply.extend_from_slice(delivery.payload);
        Outcome::Done
    }
}

/// The whole packet routine with no sockets: one shard of each node of a ring, handing sealed
/// datagrams straight to one another. Requests enter at the first, and are echoed.
pub struct Routine {
    shards: Vec<(SocketAddr, Shard)>,
    host: Echoing,
    /// One GRO read of requests, and the size of its datagrams.
    requests: Vec<u8>,
    segment: usize,
    inbox: Vec<u8>,
}

impl Routine {
    /// The 64-byte requests in one turn: 56 datagrams of 13.
    pub const REQUESTS: usize = 56 * 13;

    /// Runs shard `index` under each snapshot.
    pub fn new(snapshots: &[Arc<Snapshot>], index: u8) -> Routine {
        let config = ShardConfig {
            index,
            handling: Handling::InProcess,
            plain_clients: true,
            ..ShardConfig::default()
        };
        let start = |snapshot: &Arc<Snapshot>| {
            (snapshot.me.data_address(), Shard::new(config.clone(), snapshot.clone()))
        };
        let is_ours = |key: &[u8; 12]| shard_of(Id::of_key(key), snapshots[0].me.shards) == index;
        let keys = (0..).map(ringway_loadgen::key).filter(is_ours);
        let mut requests = Vec::new();
        for (id, key) in (0..Routine::REQUESTS as u64).zip(keys) {
            if id % 13 == 0 {
                requests.extend(client::header(index));
            }
            let request = Command::Request { id, key: &key, payload: &[0; 64], named: false };
            request.encode(&mut requests).expect("the request is small");
        }
        Routine {
            shards: snapshots.iter().map(start).collect(),
            host: Echoing::since(Instant::now()),
            segment: requests.len() / 56,
            requests,
            inbox: Vec::new(),
        }
    }

    /// Takes one read of requests through to its replies.
    ///
    /// # Panics
    /// Unless every request is answered.
    pub fn turn(&mut self) {
        let from = SocketAddr::from((Ipv4Addr::LOCALHOST, 9));
        let entry = &mut self.shards[0].1;
        let arrival = Arrival { port: Port::Client, from, local: None };
        entry.handle_datagrams(&mut self.host, arrival, &mut self.requests, self.segment);
        // Out from the entry, back from each owner, and out to the client.
        let senders = (0..self.shards.len()).chain([0]);
        let replied: usize = senders.map(|sender| self.pass_on(sender)).sum();
        // A failure is far shorter than an echo.
        assert!(replied >= Routine::REQUESTS * (64 + 20), "{:?}", self.shards[0].1.counters());
    }

    /// Returns the bytes that went to the client.
    fn pass_on(&mut self, sender: usize) -> usize {
        let (before, rest) = self.shards.split_at_mut(sender);
        let ((from, shard), after) = rest.split_first_mut().expect("the sender exists");
        shard.flush();
        let mut replied = 0;
        for transmit in shard.transmits() {
            if transmit.port == Port::Client {
                replied += transmit.bytes.len();
                continue;
            }
            let mut others = before.iter_mut().chain(after.iter_mut());
            let (_, receiver) = others.find(|(to, _)| *to == transmit.to).expect("a known node");
            self.inbox.clone_from(&transmit.bytes);
            let arrival = Arrival { port: Port::Data, from: *from, local: None };
            receiver.handle_datagrams(
                &mut self.host,
                arrival,
                &mut self.inbox,
                transmit.segment_bytes,
            );
        }
        shard.clear_transmits();
        replied
    }
}
