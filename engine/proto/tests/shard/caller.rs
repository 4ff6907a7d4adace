//! The real client on a [`Net`], behind links that may lose, repeat and reorder datagrams.

use std::{net::SocketAddr, time::Duration};

use ringway_proto::{
    Time,
    client::{Answer, Call, CallError, CallKind, Connection, ConnectionConfig, Listener},
    data::{Arrival, Port},
    seal::{Cipher, Keyring},
    wire::frame::Frame,
};

use crate::net::*;

pub fn client_port(node: usize) -> SocketAddr {
    address(7005 + 10 * node as u16)
}

/// A caller with this port is the client in node 0's own process.
pub const IN_PROCESS: u16 = 9999;

#[derive(Debug, PartialEq)]
pub struct Ended {
    pub tag: usize,
    pub result: Result<Vec<u8>, CallError>,
    pub hops: u8,
    pub at: Time,
}

#[derive(Default)]
pub struct Heard {
    now: Time,
    pub ended: Vec<Ended>,
    pub pushes: Vec<Vec<u8>>,
    pub notices: Vec<(u8, u8, Vec<u8>)>,
}

impl Listener<usize> for Heard {
    fn ended(&mut self, tag: usize, result: Result<Answer<'_>, CallError>) {
        let hops = result.as_ref().map_or(0, |answer| answer.hops);
        self.ended.push(Ended {
            tag,
            hops,
            result: result.map(|it| it.payload.into()),
            at: self.now,
        });
    }

    fn pushed(&mut self, _key: &[u8], payload: &[u8]) {
        self.pushes.push(payload.into());
    }

    fn noticed(&mut self, _shard: u8, frame: Frame<'_>) {
        self.notices.push((frame.kind, frame.small, frame.body.into()));
    }
}

pub struct Caller {
    pub connection: Connection<usize>,
    pub heard: Heard,
    pub address: SocketAddr,
    calls: usize,
}

impl Caller {
    pub fn new(port: u16, homes: &[usize], keys: Option<Keyring>) -> Caller {
        let config = ConnectionConfig {
            addresses: homes.iter().map(|&node| client_port(node)).collect(),
            keys,
            cipher: Cipher::default(),
            pin: Some(CLUSTER),
            entropy: [port as u8; 32],
            is_direct: true,
        };
        let connection = Connection::new(config).unwrap();
        Caller { connection, heard: Heard::default(), address: address(port), calls: 0 }
    }
}

/// Each datagram takes this long, and up to `jitter` more.
const DELAY: Duration = Duration::from_micros(50);

pub struct Site {
    pub net: Net,
    pub callers: Vec<Caller>,
    /// The share of datagrams that are lost, and that come twice.
    pub loss: f64,
    /// The share in which a few bytes are changed.
    pub damage: f64,
    pub jitter: Duration,
    /// Datagrams between these two are lost, in that direction.
    pub cuts: Vec<(SocketAddr, SocketAddr)>,
    pub dead: Vec<usize>,
    /// Every datagram: from where, to where, and its size.
    pub sent: Vec<(SocketAddr, SocketAddr, usize)>,
    wire: Vec<(Time, SocketAddr, SocketAddr, Vec<u8>)>,
    rng: fastrand::Rng,
}

impl Site {
    /// One caller, whose home is node 0.
    pub fn new(net: Net, keys: Option<Keyring>, seed: u64) -> Site {
        Site {
            net,
            callers: vec![Caller::new(9000, &[0], keys)],
            loss: 0.0,
            damage: 0.0,
            jitter: Duration::ZERO,
            cuts: Vec::new(),
            dead: Vec::new(),
            sent: Vec::new(),
            wire: Vec::new(),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// Returns its tag, which counts that caller's calls.
    pub fn call(&mut self, caller: usize, kind: CallKind, key: &[u8], payload: &[u8]) -> usize {
        let (caller, call) =
            (&mut self.callers[caller], Call { kind, key, payload, timeout: 5 * SECOND });
        caller
            .connection
            .submit(self.net.process.now, call, caller.calls)
            .map_err(|it| it.1)
            .unwrap();
        caller.calls += 1;
        caller.calls - 1
    }

    pub fn request(&mut self, key: &[u8], payload: &[u8]) -> usize {
        self.call(0, CallKind::Request, key, payload)
    }

    /// Makes one request of the first caller's, and waits for its end.
    pub fn ask(&mut self, key: &[u8], payload: &[u8]) -> Ended {
        self.request(key, payload);
        self.finish().pop().unwrap()
    }

    /// Runs until no call is open, and takes what has ended for the first caller.
    pub fn finish(&mut self) -> Vec<Ended> {
        let give_up = self.net.process.now + 6 * SECOND;
        while self.callers.iter().any(|caller| caller.connection.open_calls() > 0) {
            assert!(self.net.process.now < give_up, "a call has outlasted its timeout");
            self.run(DELAY);
        }
        std::mem::take(&mut self.callers[0].heard.ended)
    }

    pub fn run(&mut self, span: Duration) {
        let end = self.net.process.now + span;
        loop {
            self.exchange();
            let arrivals = self.wire.iter().map(|datagram| datagram.0);
            let timers = self.callers.iter().map(|caller| caller.connection.due());
            let next = arrivals.chain(timers).fold(self.net.next_timeout(), Time::min);
            self.net.process.now = self.net.process.now.max(next.min(end));
            if next > end {
                return;
            }
        }
    }

    fn exchange(&mut self) {
        let now = self.net.process.now;
        let arrived: Vec<_> = self.wire.extract_if(.., |datagram| datagram.0 <= now).collect();
        self.callers.iter_mut().for_each(|caller| caller.heard.now = now);
        for (_, from, to, mut bytes) in arrived {
            let (node, is_data) =
                (usize::from(to.port().wrapping_sub(7000)) / 10, to.port() % 10 == 1);
            match self.callers.iter_mut().find(|caller| caller.address == to) {
                Some(caller) => caller.connection.receive(now, from, &mut bytes, &mut caller.heard),
                None if self.dead.contains(&node) || node >= self.net.peers.len() => {}
                None if from.port() == IN_PROCESS => self.net.read_local(node, &bytes),
                None => {
                    let port = if is_data { Port::Data } else { Port::Client };
                    self.net.read(node, Arrival { port, from, local: None }, &bytes, 0);
                }
            }
        }
        while self.net.turn() {}
        let heard = self.net.process.heard.drain(..);
        let mut leaving = Vec::from_iter(heard.map(|it| (client_port(0), address(IN_PROCESS), it)));
        for (node, transmit) in self.net.in_flight.drain(..).chain(self.net.outside.drain(..)) {
            let is_data = transmit.port == Port::Data;
            let from =
                if is_data { self.net.peers[node].data_address() } else { client_port(node) };
            let datagrams = transmit.datagrams().filter(|_| !self.dead.contains(&node));
            leaving.extend(datagrams.map(|bytes| (from, transmit.to, bytes.to_vec())));
        }
        for Caller { connection, heard, address, .. } in &mut self.callers {
            connection.flush(now, heard);
            for sending in connection.sendings() {
                let datagrams = sending.bytes.chunks(sending.segment_bytes);
                assert!(datagrams.len() <= 64 && sending.bytes.len() <= 65_507);
                leaving.extend(datagrams.map(|bytes| (*address, sending.to, bytes.to_vec())));
            }
            connection.clear_sendings();
        }
        for (from, to, mut bytes) in leaving {
            for _ in 0..if self.rng.f64() < self.damage { self.rng.u8(1..4) } else { 0 } {
                let at = self.rng.usize(..bytes.len().min(120));
                bytes[at] = [0, 255, self.rng.u8(..), bytes[at] ^ 1][self.rng.usize(..4)];
            }
            self.sent.push((from, to, bytes.len()));
            let copies = 1 + usize::from(self.rng.f64() < self.loss);
            if self.rng.f64() >= self.loss && !self.cuts.contains(&(from, to)) {
                for _ in 0..copies {
                    let at = now + DELAY + self.jitter.mul_f64(self.rng.f64());
                    self.wire.push((at, from, to, bytes.clone()));
                }
            }
        }
    }
}
