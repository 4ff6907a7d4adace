use std::thread;

use nix::errno::Errno;

use super::*;
use crate::{
    Error,
    io::{
        faults::{Fault, inject},
        socket::{self, bind_pair},
    },
};

const SHARED: Port = Port { sockets: 4, steer_by: Some(1), ..PLAIN };

on_both!(the_second_byte_picks_the_socket, a_clean_stop_frees_the_port_at_once);

fn the_second_byte_picks_the_socket(backend: Backend) {
    let mut bench = Bench::with(backend(bell()), SHARED, LOOPBACK);
    for slot in 1..4 {
        bench.reactor.add(slot, bench.group.sockets[slot].clone(), true).unwrap();
    }
    for shard in [3, 0, 2, 1, 1] {
        bench.post(&[9, shard]);
        assert_eq!(receive(&mut bench.reactor, 1), [(shard.into(), vec![9, shard])]);
    }
    for unsteerable in [&[][..], &[9], &[9, 200]] {
        bench.post(unsteerable);
        assert_eq!(receive(&mut bench.reactor, 1)[0].1, unsteerable);
    }
}

fn a_clean_stop_frees_the_port_at_once(backend: Backend) {
    // A child process that another test is starting holds a copy of every descriptor for a moment.
    let freed = (0..20).filter(|_| {
        let mut bench = Bench::new(backend);
        bench.post(b"unread");
        bench.reactor.exchange([], true).unwrap();
        let address = bench.group.address;
        drop(bench);
        UdpSocket::bind(address).is_ok()
    });
    assert!(freed.count() >= 15);
}

#[test]
fn a_second_group_does_not_join_the_first() {
    let address = SHARED.bind(LOOPBACK).map(|group| (group.address, group)).unwrap();
    let refused = SHARED.bind(address.0).err().unwrap();
    assert!(matches!(refused, Error::PortInUse { setting: "test", .. }), "{refused}");
}

#[test]
fn a_port_that_is_about_to_be_freed_is_waited_for() {
    // An address of its own, so that no other test takes the port first.
    let holder = UdpSocket::bind("127.83.0.2:0").unwrap();
    let address = holder.local_addr().unwrap();
    let binder = thread::spawn(move || PLAIN.bind(address).map(|group| group.address));
    thread::sleep(Duration::from_millis(30));
    drop(holder);
    assert_eq!(binder.join().unwrap().unwrap(), address);
}

#[test]
fn port_0_gives_two_ports_in_a_row() {
    let pairs: Vec<_> = (0..20).map(|_| bind_pair(LOOPBACK, &PLAIN, &SHARED).unwrap()).collect();
    assert!(pairs.iter().all(|(control, data)| control.address.port() + 1 == data.address.port()));
}

#[test]
fn a_small_buffer_is_reported_and_what_overflows_it_is_counted_to_the_last() {
    let mut bench = Bench::new(mio);
    bench.group.sockets[0].set_recv_buffer_size(8192).unwrap();
    assert_eq!(bench.group.buffer_bytes(), 8192);
    assert!(bench.group.buffer_advice().unwrap().contains("net.core.rmem_max"));
    for _ in 0..2 {
        (0..100).for_each(|_| bench.post(&[0; 1000]));
        let dropped = bench.group.new_drops() as usize;
        assert!(dropped > 50);
        assert_eq!(receive(&mut bench.reactor, 100 - dropped).len(), 100 - dropped);
    }
}

#[test]
fn a_host_without_ipv6_listens_on_ipv4() {
    let run = || {
        assert!(socket::wildcard().is_ipv6());
        inject(
            libc::SYS_socket,
            Some((0, libc::AF_INET6 as u32)),
            Fault::Fail(Errno::EAFNOSUPPORT),
        );
        assert_eq!(socket::wildcard(), Ipv4Addr::UNSPECIFIED);
    };
    thread::spawn(run).join().unwrap();
}
