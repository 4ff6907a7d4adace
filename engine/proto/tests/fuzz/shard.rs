//! The packet routine: damaged datagrams on every port, also behind a valid seal.

use std::{collections::VecDeque, net::SocketAddr, sync::Arc, time::Duration};

use fastrand::Rng;
use ringway_proto::{
    ClusterId, Consistency, DropReason, Endpoint, Peer, Session, Time,
    control::tables::TableConfig,
    data::{
        Arrival, Delivery, Handling, Host, Outcome, Port, Shard, ShardConfig, Token,
        gateway::Gateway,
    },
    seal::{Cipher, ClientSeal, HEADER_BYTES, Sealer, TAG_BYTES},
    snapshot::{Routes, Snapshot},
    wire::{
        client::{self, Command, Notice},
        frame::{self, Frames},
    },
};

use crate::{
    assert_bounded,
    cluster::Cluster,
    for_seeds, frugally, keys,
    mutate::{Corpus, noise},
};

const CLIENT: SocketAddr = loopback(5000);
const SERVER: SocketAddr = loopback(8125);

const fn loopback(port: u16) -> SocketAddr {
    SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), port)
}

/// The clock, and a handler whose every outcome depends on the key.
struct Process {
    now: Time,
    /// Tokens that the handler or the attached application may answer.
    tokens: Vec<u64>,
}

impl Host for Process {
    fn now(&mut self) -> Time {
        self.now
    }

    fn handle(&mut self, delivery: Delivery<'_>, reply: &mut Vec<u8>) -> Outcome {
        reply.extend_from_slice(delivery.payload);
        self.tokens.push(delivery.token.0);
        [Outcome::Done, Outcome::Later, Outcome::Failed][delivery.key.len() % 3]
    }
}

struct Slot {
    shard: Shard,
    node: Peer,
    /// Has the shard's endpoint, so it can open what the shard is sent, and seal in its name.
    double: Sealer,
    /// A client that has the key.
    client: ClientSeal,
}

/// Three nodes of two shards each, node by node.
struct Rig {
    process: Process,
    slots: Vec<Slot>,
    cluster: ClusterId,
    corpus: Corpus,
    in_flight: VecDeque<(usize, SocketAddr, Vec<u8>)>,
}

fn with_room(body: &[u8]) -> Vec<u8> {
    [&[0; HEADER_BYTES], body, &[0; TAG_BYTES]].concat()
}

impl Rig {
    fn new(rng: &mut Rng, now: Time, snapshots: &[Arc<Snapshot>]) -> Rig {
        let mut slots = Vec::new();
        for snapshot in snapshots {
            let handling =
                [Handling::Attached, Handling::InProcess, Handling::InProcess][rng.usize(..3)];
            for index in 0..2 {
                let config = ShardConfig {
                    index,
                    handling,
                    plain_clients: true,
                    gateways: vec![Gateway::Statsd, Gateway::Bytes { offset: 1, len: 2 }],
                    forward_to: Some(SERVER),
                    queue_bytes: 100_000,
                    unanswered: 64,
                    sessions: 8,
                    ..ShardConfig::default()
                };
                slots.push(Slot {
                    shard: Shard::new(config, snapshot.clone()),
                    node: snapshot.me,
                    double: Sealer::new(
                        Endpoint { session: snapshot.me.session, shard: index },
                        &keys(),
                    ),
                    client: ClientSeal::new(Session(rng.u64(..)), &keys(), Cipher::Aegis),
                });
            }
        }
        Rig {
            process: Process { now, tokens: vec![0] },
            slots,
            cluster: snapshots[0].cluster.unwrap(),
            corpus: Corpus::default(),
            in_flight: VecDeque::new(),
        }
    }

    /// `good` as it is half of the time, and otherwise damaged as bytes or as frames.
    fn damage(&mut self, rng: &mut Rng, good: Vec<u8>) -> Vec<u8> {
        self.corpus.add(rng, &good);
        match rng.u8(..4) {
            0 => self.corpus.mutate(rng, &good),
            1 => {
                let other = self.corpus.pick(rng);
                let mut frames: Vec<_> =
                    Frames(&good).chain(Frames(other).take(2)).flatten().collect();
                if rng.u8(..4) == 0 {
                    rng.shuffle(&mut frames);
                }
                let mut bytes = Vec::new();
                for mut frame in frames {
                    let mut body = frame.body.to_vec();
                    match rng.u8(..8) {
                        0 => frame.kind = rng.choice([0, 0x3f, 0x80]).unwrap() + rng.u8(1..10),
                        1 => frame.small = rng.choice([0, 1, 2, 3, 255]).unwrap(),
                        2 | 3 => body = self.corpus.mutate(rng, &body),
                        _ => {}
                    }
                    frame::put(&mut bytes, frame.kind, frame.small, &[&body]);
                }
                bytes
            }
            _ => good,
        }
    }

    fn commands(&mut self, rng: &mut Rng) -> Vec<u8> {
        let mut frames = Vec::new();
        for _ in 0..rng.u8(1..4) {
            let (key, payload) = (&noise(rng, 255)[..], &noise(rng, 16_384)[..]);
            let (token, window) = (*rng.choice(&self.process.tokens).unwrap(), rng.u32(..100_000));
            let command = match rng.u8(..16) {
                0 => Command::Hello,
                1 => Command::Pin(self.cluster),
                2 => Command::Attach { window },
                3 => Command::Heartbeat { window },
                4 => Command::Detach,
                5..=7 => Command::Answer { token, payload: rng.bool().then_some(payload) },
                8 | 9 => Command::Send { key, payload },
                _ => Command::Request { id: rng.u64(..), key, payload, named: rng.bool() },
            };
            command.encode(&mut frames).unwrap();
        }
        self.damage(rng, frames)
    }

    /// Gives one shard one input from outside the ring.
    fn poke(&mut self, rng: &mut Rng) {
        let at = rng.usize(..self.slots.len());
        let datagram = [&client::header(at as u8 % 2)[..], &self.commands(rng)].concat();
        let Rig { slots, process, .. } = self;
        match rng.u8(..10) {
            0..=2 => self.arrive(rng, at, Port::Client, CLIENT, datagram),
            3 | 4 => {
                let (client, mut sealed) = (&mut slots[at].client, with_room(&datagram));
                match client.node() {
                    Some((session, _)) => {
                        client.seal_for(Endpoint { session, shard: at as u8 % 2 }, &mut sealed);
                    }
                    None => sealed = client.hello(),
                }
                self.arrive(rng, at, Port::Client, loopback(6000 + at as u16), sealed);
            }
            5 => frugally(|| slots[at].shard.handle_local(process, &datagram[2..])),
            6 => {
                let token = Token(*rng.choice(&process.tokens).unwrap());
                frugally(|| slots[at].shard.handle_answer(process, token, Ok(&datagram)));
            }
            7 => {
                let lines = self.damage(rng, b"a:1|c\nb,x=1:2|ms\n_sc|c|0\nd:1|c|#t:1\n".to_vec());
                self.arrive(rng, at, Port::Gateway(0), CLIENT, lines);
            }
            _ => {
                let session = Port::Session(rng.u16(..10));
                let ports = [Port::Data, Port::Client, Port::Gateway(rng.u8(..3)), session];
                let (port, bytes) = (rng.choice(ports).unwrap(), noise(rng, 65_507));
                self.arrive(rng, at, port, SERVER, bytes);
            }
        }
    }

    fn arrive(
        &mut self,
        rng: &mut Rng,
        at: usize,
        port: Port,
        from: SocketAddr,
        mut bytes: Vec<u8>,
    ) {
        // Now and then the kernel picks the wrong shard, or takes the datagram for several.
        let at = at ^ usize::from(rng.u8(..8) == 0);
        let segment_bytes =
            if rng.u8(..32) == 0 { bytes.len().div_ceil(rng.usize(1..64)) } else { 0 };
        let (shard, arrival) = (&mut self.slots[at].shard, Arrival { port, from, local: None });
        frugally(|| shard.handle_datagrams(&mut self.process, arrival, &mut bytes, segment_bytes));
    }

    fn end_turn(&mut self, rng: &mut Rng, at: usize) {
        let Slot { shard, client, .. } = &mut self.slots[at];
        if shard.poll_timeout() <= self.process.now {
            frugally(|| shard.handle_timeout(&mut self.process));
        }
        frugally(|| shard.flush());
        assert_bounded(shard.occupancy());
        while shard.poll_event().is_some() {}
        for transmit in shard.transmits() {
            assert!(transmit.bytes.len() <= 65_507 && transmit.datagrams().len() <= 64);
            for datagram in transmit.datagrams() {
                match transmit.port {
                    Port::Data => self.in_flight.push_back((at, transmit.to, datagram.to_vec())),
                    Port::Client if transmit.to != CLIENT => {
                        drop(client.open(&mut datagram.to_vec()))
                    }
                    Port::Client => {
                        for notice in client::notices(datagram) {
                            if let Ok(Notice::Deliver { token, .. }) = notice {
                                self.process.tokens.push(token);
                            }
                        }
                        let damaged = self.corpus.mutate(rng, datagram);
                        frugally(|| client::notices(&damaged).for_each(drop));
                    }
                    _ => {}
                }
            }
        }
        shard.clear_transmits();
        while let Some(parcel) = self.slots[at].shard.poll_parcel() {
            let shard = &mut self.slots[at / 2 * 2 + usize::from(parcel.to())].shard;
            frugally(|| shard.handle_parcel(&mut self.process, parcel));
        }
    }

    /// Opens each datagram between nodes, damages it, and seals it again.
    fn relay(&mut self, rng: &mut Rng, damages: bool) {
        for (from, address, mut datagram) in std::mem::take(&mut self.in_flight) {
            let node = self.slots.iter().position(|slot| slot.node.data_address() == address);
            let Some(to) = node.map(|first| first + usize::from(datagram[1] % 2)) else { continue };
            let Ok(Some((_, body))) = self.slots[to].double.open(&mut datagram) else { continue };
            let body = if damages { self.damage(rng, body.to_vec()) } else { body.to_vec() };
            let mut forged = with_room(&body);
            let endpoint = Endpoint { session: self.slots[to].node.session, shard: to as u8 % 2 };
            self.slots[from].double.seal(endpoint, &mut forged);
            self.arrive(rng, to, Port::Data, self.slots[from].node.data_address(), forged);
        }
    }

    fn pass(&mut self, rng: &mut Rng, span: Duration, damages: bool) {
        self.process.now = self.process.now + span;
        (0..self.slots.len()).for_each(|at| self.end_turn(rng, at));
        self.relay(rng, damages);
        let tokens = &mut self.process.tokens;
        tokens.drain(..tokens.len().saturating_sub(16));
    }
}

#[test]
fn damaged_datagrams_on_every_port() {
    let rng = &mut Rng::with_seed(0);
    let mut cluster = Cluster::new(Consistency::Exclusive, TableConfig::default());
    // Views from before and after the ring grew, so that shards disagree about who owns what.
    let mut views: Vec<Vec<Arc<Snapshot>>> = Vec::new();
    for joiners in [3, 1] {
        (0..joiners).for_each(|_| cluster.grow(rng));
        cluster.run(rng, Duration::from_millis(if joiners == 3 { 6000 } else { 300 }));
        let mut snapshots: Vec<_> =
            cluster.hosts[..3].iter_mut().map(|host| host.node.snapshot()).collect();
        // One node checks its routes, as past one table.
        let Snapshot { me, routes, .. } = &mut snapshots[0];
        let owners = routes.peers().chain([&*me]).filter_map(|peer| routes.owner(peer.id));
        *routes = Arc::new(Routes::new(*me, owners, []).doubting(|_| false));
        views.push(snapshots.into_iter().map(Arc::new).collect());
    }

    let (mut handled, mut from_peers, mut malformed) = (0, 0, 0);
    for_seeds(30, |rng| {
        let mut rig = Rig::new(rng, cluster.now, &views[0]);
        for _ in 0..300 {
            (0..rng.u8(1..4)).for_each(|_| rig.poke(rng));
            let micros = rng.u64(..12_000);
            rig.pass(rng, Duration::from_micros(micros), true);
            if rng.u8(..50) == 0 {
                let at = rng.usize(..6);
                rig.slots[at].shard.set_snapshot(&mut rig.process, views[1][at / 2].clone());
            }
        }
        // Whatever got in, all of it drains. Damage makes new messages, even of a tally, so it ends.
        (0..100).for_each(|pass| rig.pass(rng, Duration::from_millis(500), pass < 50));
        for Slot { shard, .. } in &rig.slots {
            assert!(shard.is_idle(rig.process.now));
            handled += shard.counters().handled();
            from_peers += shard.counters().received;
            malformed += shard.counters().drops.get(DropReason::Malformed);
        }
    });
    assert!(handled > 0 && from_peers > 0 && malformed > 0);
}
