//! Gateways on real sockets.

use std::{collections::HashSet, net::UdpSocket, thread, time::Duration};

use crate::{
    handlers::{SHARED, Shared},
    support::*,
};

fn socket() -> UdpSocket {
    let socket = UdpSocket::bind(ANY_PORT).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// One test, since both kinds of traffic leave for the same server.
#[test]
fn lines_arrive_once_in_fewer_datagrams_and_replies_find_their_sender() {
    let Shared { nodes, server } = &*SHARED;
    let mut buffer = [0; 2048];
    for node in nodes {
        let (sender, gateways) = (socket(), &node.addresses().gateways);
        let mut lines: HashSet<_> = (0..600).map(|number| format!("metric.{number}:1|c")).collect();
        for (index, line) in lines.iter().enumerate() {
            sender.send_to(line.as_bytes(), gateways[0]).unwrap();
            // Long enough for naps to end, so that each way in and out of one is taken.
            if index % 100 == 99 {
                thread::sleep(Duration::from_millis(index as u64 / 100));
            }
        }
        let mut datagrams = 0;
        while !lines.is_empty() {
            let len = server.recv(&mut buffer).unwrap();
            datagrams += 1;
            for line in str::from_utf8(&buffer[..len]).unwrap().lines() {
                assert!(lines.remove(line), "{line} came twice");
            }
        }
        assert!(datagrams < 600);

        let senders: Vec<_> = (0..20u8).map(|number| (socket(), [number, number % 5, 0])).collect();
        for (sender, datagram) in &senders {
            sender.send_to(datagram, gateways[1]).unwrap();
        }
        for _ in &senders {
            let (len, session) = server.recv_from(&mut buffer).unwrap();
            socket().send_to(b"from a stranger", session).unwrap();
            server.send_to(&[b"re ", &buffer[..len]].concat(), session).unwrap();
        }
        for (sender, datagram) in &senders {
            let (len, from) = sender.recv_from(&mut buffer).unwrap();
            assert_eq!(
                (&buffer[..len], from),
                (&[b"re ", &datagram[..]].concat()[..], gateways[1])
            );
        }
    }
}
