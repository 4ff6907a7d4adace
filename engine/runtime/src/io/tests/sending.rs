use std::{io::IoSliceMut, net::Ipv6Addr, os::fd::AsRawFd, thread};

use nix::{
    errno::Errno,
    sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt},
};
use ringway_proto::DropReason;

use super::*;
use crate::io::{
    faults::{Fault, inject},
    sys,
};

on_both!(
    a_batch_over_either_limit_of_segmentation_offload_is_split,
    without_offload_more_datagrams_than_one_call_takes_leave_in_order,
    a_batch_that_the_kernel_will_not_segment_is_resent_singly_and_offload_ends,
    a_datagram_between_nodes_is_refused_rather_than_fragmented,
    a_reply_leaves_from_the_address_that_was_asked,
    each_lane_has_its_own_hop_limit,
    a_connected_socket_loses_nothing_once_its_peer_is_back,
);

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

fn assert_arrives(bench: &Bench, bytes: &[u8], segment: usize) {
    let expected: Vec<_> = bytes.chunks(segment).collect();
    assert_eq!(bench.peer_gets(expected.len()), expected);
}

fn a_batch_over_either_limit_of_segmentation_offload_is_split(backend: Backend) {
    let mut bench = Bench::new(backend);
    for (count, segment) in [(150, 10), (60, 1200), (1, 1200)] {
        let bytes = pattern(count * segment - 3);
        bench.reactor.exchange([bench.to_peer(&bytes, segment)], false).unwrap();
        assert_arrives(&bench, &bytes, segment);
    }
    let tally = bench.reactor.tally();
    assert_eq!((tally.sent.datagrams, tally.gso_failures), (211, 0));
}

fn without_offload_more_datagrams_than_one_call_takes_leave_in_order(backend: Backend) {
    let mut bench = Bench::new(backend);
    bench.reactor.add(1, PLAIN.bind(LOOPBACK).unwrap().sockets[0].clone(), false).unwrap();
    // With this the peer would get an offloaded batch in one piece.
    setsockopt(&bench.peer, sockopt::UdpGroSegment, &true).unwrap();
    let bytes = pattern(2000);
    bench.reactor.exchange([Outgoing { slot: 1, ..bench.to_peer(&bytes, 10) }], false).unwrap();
    assert_arrives(&bench, &bytes, 10);
}

fn a_batch_that_the_kernel_will_not_segment_is_resent_singly_and_offload_ends(backend: Backend) {
    let mut bench = Bench::new(backend);
    // Without checksums the kernel refuses to segment, with `EINVAL`.
    sys::set_option(&bench.group.sockets[0], libc::SOL_SOCKET, libc::SO_NO_CHECK, 1).unwrap();
    let bytes = pattern(1000);
    for _ in 0..2 {
        bench.reactor.exchange([bench.to_peer(&bytes, 100)], false).unwrap();
        assert_arrives(&bench, &bytes, 100);
    }
    let tally = bench.reactor.tally();
    assert_eq!((tally.gso_failures, tally.dropped.get(DropReason::SendFailed)), (1, 0));
}

/// Sends a batch and then a lone datagram, while a `sendmmsg` of two fails with `errno`.
fn send_two_under(errno: Errno) -> (Vec<Vec<u8>>, u64) {
    let run = move || {
        let mut bench = Bench::new(mio);
        inject(libc::SYS_sendmmsg, Some((2, 2)), Fault::Fail(errno));
        bench
            .reactor
            .exchange([bench.to_peer(b"aabbc", 2), bench.to_peer(b"d", 1)], false)
            .unwrap();
        let mut arrived = bench.peer_gets(4);
        arrived.sort();
        (arrived, bench.reactor.tally().gso_failures)
    };
    thread::spawn(run).join().unwrap()
}

#[test]
fn after_eio_each_datagram_of_the_batch_arrives_once_and_offload_ends() {
    assert_eq!(send_two_under(Errno::EIO), (["aa", "bb", "c", "d"].map(Vec::from).into(), 1));
}

#[test]
fn a_full_socket_gets_a_second_try() {
    assert_eq!(send_two_under(Errno::EAGAIN), (["aa", "bb", "c", "d"].map(Vec::from).into(), 0));
}

#[test]
fn a_socket_that_stays_full_costs_the_messages_and_not_the_loop() {
    let run = || {
        let mut bench = Bench::new(mio);
        inject(libc::SYS_sendmmsg, None, Fault::Fail(Errno::EAGAIN));
        let outgoing = Outgoing { messages: 7, ..bench.to_peer(b"aabb", 2) };
        bench.reactor.exchange([outgoing; 3], true).unwrap();
        let tally = bench.reactor.tally();
        assert_eq!((tally.dropped.get(DropReason::SendQueueFull), tally.sent.datagrams), (21, 0));
    };
    thread::spawn(run).join().unwrap();
}

fn a_datagram_between_nodes_is_refused_rather_than_fragmented(backend: Backend) {
    let port = Port { between_nodes: true, ..PLAIN };
    let mut bench = Bench::with(backend(bell()), port, (Ipv6Addr::LOCALHOST, 0).into());
    sys::set_option(&bench.group.sockets[0], libc::SOL_IPV6, libc::IPV6_MTU, 1280).unwrap();
    let bytes = pattern(2466);
    let too_large = [bench.to_peer(&bytes[..1233], 1233), bench.to_peer(&bytes, 1233)];
    bench.reactor.exchange(too_large, false).unwrap();
    bench.reactor.exchange([bench.to_peer(&bytes, 1232)], false).unwrap();
    assert_arrives(&bench, &bytes, 1232);
    let tally = bench.reactor.tally();
    assert_eq!((tally.dropped.get(DropReason::TooLarge), tally.gso_failures), (3, 0));
}

fn a_reply_leaves_from_the_address_that_was_asked(backend: Backend) {
    let (any4, any6) = (Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into());
    let (other, six) = (Ipv4Addr::new(127, 0, 0, 9).into(), Ipv6Addr::LOCALHOST.into());
    for (wildcard, asked) in [(any4, other), (any6, other), (any6, six)] {
        let group = Port { answers: true, ..PLAIN }.bind(SocketAddr::new(wildcard, 0)).unwrap();
        group.sockets[0].bind_device(Some(b"lo")).unwrap();
        let asked = SocketAddr::new(asked, group.address.port());
        let asker = UdpSocket::bind(crate::io::socket::local_for(asked)).unwrap();
        asker.set_read_timeout(Some(PATIENCE)).unwrap();
        asker.send_to(b"?", asked).unwrap();

        let mut reactor = backend(bell());
        reactor.add(0, group.sockets[0].clone(), true).unwrap();
        reactor.exchange([], true).unwrap();
        let (from, source) =
            reactor.take().map(|incoming| (incoming.from, incoming.local)).unwrap();
        assert_eq!(from, asker.local_addr().unwrap(), "an IPv4 sender is not shown as mapped");
        let reply =
            Outgoing { source, segment: 1, hop_limit: Some(9), ..Outgoing::single(0, from, b"!!") };
        reactor.exchange([reply], false).unwrap();
        assert_eq!(asker.recv_from(&mut [0; 9]).unwrap(), (1, asked));
    }
}

fn each_lane_has_its_own_hop_limit(backend: Backend) {
    let mut bench = Bench::new(backend);
    setsockopt(&bench.peer, sockopt::Ipv4RecvTtl, &true).unwrap();
    let limits = [0, 1, 63].map(|lane| {
        let hop_limit = crate::io::hop_limit_of_lane(lane);
        bench.reactor.exchange([Outgoing { hop_limit, ..bench.to_peer(b"x", 1) }], false).unwrap();
        let (mut control, mut byte) = (nix::cmsg_space!(i32), [0]);
        let (fd, buffers) = (bench.peer.as_raw_fd(), &mut [IoSliceMut::new(&mut byte)]);
        let read = recvmsg::<()>(fd, buffers, Some(&mut control), MsgFlags::empty()).unwrap();
        read.cmsgs().unwrap().next()
    });
    let usual = bench.peer.ttl().unwrap() as i32;
    assert_eq!(limits, [usual, 129, 191].map(|ttl| Some(ControlMessageOwned::Ipv4Ttl(ttl))));
}

fn a_connected_socket_loses_nothing_once_its_peer_is_back(backend: Backend) {
    let mut bench = Bench::new(backend);
    let group = PLAIN.bind(LOOPBACK).unwrap();
    group.sockets[0].connect(&bench.peer.local_addr().unwrap().into()).unwrap();
    bench.reactor.add(1, group.sockets[0].clone(), true).unwrap();
    bench.reactor.watch(1, false).unwrap();
    // While the peer is connected elsewhere, its port is as good as closed.
    for (listens_to, bytes) in [(bench.group.address, b"lost"), (group.address, b"sent")] {
        bench.peer.connect(listens_to).unwrap();
        bench.reactor.exchange([Outgoing { slot: 1, ..bench.to_peer(bytes, 2) }], false).unwrap();
    }
    assert_eq!(bench.peer_gets(2), [b"se", b"nt"]);
}
