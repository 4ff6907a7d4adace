//! Which frames the program takes, and which stay with the kernel.

use std::{
    io::ErrorKind,
    net::UdpSocket,
    os::fd::{AsRawFd, OwnedFd},
};

use nix::{
    ifaddrs::getifaddrs,
    sys::{
        signal::Signal,
        socket::{AddressFamily, MsgFlags, SockFlag, SockType, bind, send, socket},
    },
};
use ringway_proto::wire::client::{self, Command};

use super::{
    add, bypassed,
    hosts::{FAR, Hosts, NEAR, NEAR_MAC, ip},
};
use crate::{
    cluster::Cluster,
    gateways::collect,
    program::{PATIENCE, wait_until},
};

const CLIENT: u16 = 7410;
const GATEWAY: u16 = 8125;

/// Puts whole frames on this host's `veth0`.
struct Wire(OwnedFd);

impl Wire {
    fn new() -> Wire {
        let wire = socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None);
        let (wire, devices) = (wire.unwrap(), getifaddrs().unwrap());
        let mut own = devices.filter(|device| device.interface_name == "veth0");
        let link = own.find_map(|device| device.address?.as_link_addr().copied());
        bind(wire.as_raw_fd(), &link.unwrap()).unwrap();
        Wire(wire)
    }

    fn send(&self, frame: &[u8]) {
        send(self.0.as_raw_fd(), frame, MsgFlags::empty()).unwrap();
    }
}

/// An IPv4 datagram with no UDP checksum, to the near host's MAC.
fn frame(from: [u8; 4], to: [u8; 4], port: u16, options: &[u8], payload: &[u8]) -> Vec<u8> {
    let (head, length) = (20 + options.len() as u16, 8 + payload.len() as u16);
    let words = |words: &[u16]| words.iter().flat_map(|it| it.to_be_bytes()).collect::<Vec<_>>();
    let start = words(&[(0x40 + head / 4) << 8, head + length, 0, 0, 64 << 8 | 17, 0]);
    let mut ip = [&start[..], &from, &to, options].concat();
    let sum: u32 = ip.chunks(2).map(|it| u32::from(it[0]) << 8 | u32::from(it[1])).sum();
    ip[10..12].copy_from_slice(&(!((sum % 0xffff) as u16)).to_be_bytes());
    [&NEAR_MAC[..], &[2; 6], &[8, 0], &ip, &words(&[999, port, length, 0]), payload].concat()
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn as_root_only_the_nodes_own_plain_datagrams_are_taken_and_none_reaches_loopback() {
    let (hosts, mut cluster) = (Hosts::new(1), Cluster::empty());
    ip("link set veth0 mtu 3000");
    hosts.far(|| ip("link set veth0 mtu 3000"));
    let server = [UdpSocket::bind("127.0.0.1:8126").unwrap()];
    let gateway = format!("--gateway=statsd=[::]:{GATEWAY}");
    let node = add(&mut cluster, NEAR[0], &[&gateway, "--forward-to=127.0.0.1:8126"]);
    node.client = ([127, 0, 0, 1], CLIENT).into();
    node.start();
    cluster.settle();
    let node = &cluster[0];

    let mut request = client::header(0).to_vec();
    Command::Request { id: 1, key: b"key", payload: b"", named: false }
        .encode(&mut request)
        .unwrap();
    let [ipv4, ipv6] = FAR.map(|ip| hosts.far(|| UdpSocket::bind((ip, 0)).unwrap()));
    let caller = hosts.far(|| UdpSocket::bind((FAR[0], 0)).unwrap());
    caller.set_read_timeout(Some(PATIENCE)).unwrap();
    caller.connect((NEAR[0], CLIENT)).unwrap();
    caller.send(&request).unwrap();
    assert_eq!(caller.recv(&mut [0; 64]).unwrap_err().kind(), ErrorKind::ConnectionRefused);

    let wire = hosts.far(Wire::new);
    let (near, far, loopback) = ([192, 0, 2, 1], [192, 0, 2, 2], [127, 0, 0, 1]);
    let line =
        |from, to, name: &str| frame(from, to, GATEWAY, &[], format!("{name}:1|c").as_bytes());
    // The kernel gives these to nobody.
    for (from, to) in [(far, loopback), (loopback, loopback), (loopback, near)] {
        wire.send(&frame(from, to, CLIENT, &[], &request));
        wire.send(&line(from, to, "loopback"));
    }
    wire.send(&line(far, [192, 0, 2, 77], "forwarded"));
    wire.send(&[&[2; 6], &line(far, near, "overheard")[6..]].concat());
    let tagged = line(far, near, "tagged");
    wire.send(&[&tagged[..12], &[0x81, 0, 0, 5], &tagged[12..]].concat());
    // It gives these to the node's socket.
    wire.send(&line(far, [192, 0, 2, 255], "broadcast"));
    wire.send(&frame(far, near, GATEWAY, &[1; 4], b"options:1|c"));
    for (socket, to) in [(&ipv4, NEAR[0]), (&ipv6, NEAR[1])] {
        for (name, bytes) in [("jumbo", 2500), ("fragments", 4000), ("plain", 10)] {
            let padded = format!("{name}:1|c{}", "\n".repeat(bytes));
            socket.send_to(padded.as_bytes(), (to, GATEWAY)).unwrap();
        }
    }
    let mut damaged = line(far, near, "damaged");
    damaged[41] = 1;
    wire.send(&damaged);
    wire.send(&line(far, near, "plain"));

    let mut lines = Vec::new();
    wait_until("the lines to arrive", || {
        collect(&server, &mut lines);
        lines.len() >= 9
    });
    let mut names: Vec<_> = lines.iter().map(|(line, _)| line.replace(":1|c", "")).collect();
    names.sort();
    let wanted = "broadcast fragments fragments jumbo jumbo options plain plain plain";
    assert_eq!(names.join(" "), wanted);
    assert_eq!((bypassed(node)[0], node.dropped("bad_checksum")), (3, 1));
    assert_eq!(node.metric("ringway_entered_total"), 9.0);

    const FLOOD: u64 = 3000;
    node.freeze();
    (0..FLOOD).for_each(|_| wire.send(&line(far, near, "flood")));
    node.signal(Signal::SIGCONT);
    wait_until("every frame to be read or counted", || {
        bypassed(node)[0] - 3 + node.dropped("xdp_ring_full") == FLOOD
    });
    assert!(node.dropped("xdp_ring_full") > 0);
}
