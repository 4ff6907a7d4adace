//! The kernel's traps, on real loopback sockets and on both back ends.

mod ports;
mod receiving;
mod rings;
mod sending;

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket},
    sync::Arc,
    time::Duration,
};

use super::{
    Outgoing, Reactor,
    bell::Bell,
    clock,
    socket::{Group, Port},
};

const PATIENCE: Duration = Duration::from_secs(20);
/// Not the address of other tests' nodes, whose peers go on sending to a port that has been freed.
const LOOPBACK: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 83, 0, 1)), 0);
const PLAIN: Port = Port::plain("test");

fn bell() -> Arc<Bell> {
    Arc::new(Bell::new().unwrap())
}

fn mio(bell: Arc<Bell>) -> Reactor {
    Reactor::mio(bell).unwrap()
}

fn uring(bell: Arc<Bell>) -> Reactor {
    Reactor::uring(bell).expect("these tests need io_uring")
}

/// Makes a `mio` and a `uring` test of each function that takes a back end.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod mio {
            $(#[test] fn $test() { super::$test(super::super::mio) })*
        }
        mod uring {
            $(#[test] fn $test() { super::$test(super::super::uring) })*
        }
    };
}
use on_both;

type Backend = fn(Arc<Bell>) -> Reactor;

/// A reactor with one socket in slot 0, and a plain socket to talk to it.
struct Bench {
    reactor: Reactor,
    group: Group,
    peer: UdpSocket,
}

impl Bench {
    fn new(backend: Backend) -> Bench {
        Bench::with(backend(bell()), PLAIN, LOOPBACK)
    }

    fn with(mut reactor: Reactor, port: Port, address: SocketAddr) -> Bench {
        let group = port.bind(address).unwrap();
        reactor.add(0, group.sockets[0].clone(), true).unwrap();
        let peer = UdpSocket::bind(address).unwrap();
        peer.set_read_timeout(Some(PATIENCE)).unwrap();
        socket2::SockRef::from(&peer).set_recv_buffer_size(1 << 20).unwrap();
        Bench { reactor, group, peer }
    }

    /// Adds a socket, and returns its address.
    fn add(&mut self, slot: usize) -> SocketAddr {
        let group = PLAIN.bind(LOOPBACK).unwrap();
        self.reactor.add(slot, group.sockets[0].clone(), false).unwrap();
        group.address
    }

    fn post(&self, datagram: &[u8]) {
        self.peer.send_to(datagram, self.group.address).unwrap();
    }

    fn to_peer<'a>(&self, bytes: &'a [u8], segment: usize) -> Outgoing<'a> {
        let single = Outgoing::single(0, self.peer.local_addr().unwrap(), bytes);
        Outgoing { segment, messages: bytes.len().div_ceil(segment), ..single }
    }

    /// The next `count` datagrams at the peer, which must be all that there are.
    fn peer_gets(&self, count: usize) -> Vec<Vec<u8>> {
        let mut buffer = vec![0; 65_536];
        let mut next = || self.peer.recv(&mut buffer).map(|len| buffer[..len].to_vec());
        let datagrams = (0..count).map(|_| next().unwrap()).collect();
        self.peer.set_nonblocking(true).unwrap();
        assert!(next().is_err(), "a datagram too many");
        self.peer.set_nonblocking(false).unwrap();
        datagrams
    }
}

/// Turns until `count` datagrams have come, and returns them with their slots.
fn receive(reactor: &mut Reactor, count: usize) -> Vec<(usize, Vec<u8>)> {
    let (mut datagrams, deadline) = (Vec::new(), clock::now() + PATIENCE);
    loop {
        while let Some(incoming) = reactor.take() {
            assert!(!incoming.truncated);
            datagrams.extend(incoming.bytes.is_empty().then(|| (incoming.slot, Vec::new())));
            let parts = incoming.bytes.chunks(incoming.segment);
            datagrams.extend(parts.map(|part| (incoming.slot, part.to_vec())));
        }
        let now = clock::now();
        if datagrams.len() >= count {
            return datagrams;
        }
        assert!(now < deadline, "only {} of {count} datagrams came", datagrams.len());
        reactor.wake_by(now, deadline).unwrap();
        reactor.exchange([], true).unwrap();
    }
}

/// How many turns pass in 50 ms, in which nothing may come.
fn idle_turns(reactor: &mut Reactor) -> usize {
    let (mut turns, deadline) = (0, clock::now() + Duration::from_millis(50));
    while let Some(now) = Some(clock::now()).filter(|&now| now < deadline) {
        reactor.wake_by(now, deadline).unwrap();
        reactor.exchange([], true).unwrap();
        assert!(reactor.take().is_none());
        turns += 1;
    }
    turns
}

#[test]
fn the_clock_is_the_one_that_counts_from_boot() {
    let before = clock::now().as_nanos() as f64 / 1e9;
    let boot = nix::time::clock_gettime(nix::time::ClockId::CLOCK_BOOTTIME).unwrap();
    let after = clock::now().as_nanos() as f64 / 1e9;
    assert!((before - 1e-6..after + 1e-6).contains(&Duration::from(boot).as_secs_f64()));
}
