//! Gateways on real sockets.

use std::{
    collections::HashSet,
    io,
    net::{Ipv6Addr, SocketAddr, UdpSocket},
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use ringway::{Builder, DropReason, Gateway, Io, Message, Node};

use crate::{
    drops,
    handlers::{SHARED, Shared},
    key_of,
    support::*,
};

fn socket() -> UdpSocket {
    let socket = UdpSocket::bind(any_port()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// The two kinds of gateway, at `address`.
fn kinds(address: impl Into<SocketAddr>) -> [Gateway; 2] {
    let address = address.into();
    [Gateway::Statsd(address), Gateway::Bytes { offset: 0, len: 2, address }]
}

fn delivered(node: &Node) -> u64 {
    node.metrics().unwrap().shards.iter().map(|shard| shard.delivered).sum()
}

/// The next datagram that is no probe.
fn next_text(server: &UdpSocket) -> String {
    let mut buffer = [0; 2048];
    let mut lens = std::iter::repeat_with(|| server.recv(&mut buffer).unwrap());
    let len = lens.find(|&len| len > 0).unwrap();
    String::from_utf8(buffer[..len].into()).unwrap()
}

/// A socket that is connected elsewhere keeps its port, and refuses as if it were closed.
fn refusing_server() -> UdpSocket {
    let server = socket();
    server.connect(server.local_addr().unwrap()).unwrap();
    server
}

fn founder(builder: Builder) -> TestNode {
    let [node] = cluster([builder]);
    node
}

#[test]
fn what_a_server_refuses_is_counted_and_the_rest_waits_for_its_return() {
    let case = |io, gateway| {
        let server = socket();
        let address = server.local_addr().unwrap();
        let node = founder(builder("a").io(io).shards(2).gateway(gateway).forward_to(address));
        let sender = socket();
        let send = |text: &str| sender.send_to(text.as_bytes(), node.addresses().gateways[0]);
        send("up:1|c").unwrap();
        eventually("the line counts", || delivered(&node) == 1);
        assert_eq!(next_text(&server), "up:1|c");

        server.connect(address).unwrap();
        send("up:2|c").unwrap();
        eventually("the refusal counts", || drops(&node, DropReason::ServerRefused) == 1);
        send("up:3|c").unwrap();
        thread::sleep(Duration::from_millis(500));
        assert_eq!(delivered(&node), 1);

        drop(server);
        let server = UdpSocket::bind(address).unwrap();
        server.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(next_text(&server), "up:3|c");
        eventually("the held line counts", || delivered(&node) == 2);
        let dropped = node.metrics().unwrap().dropped;
        let dropped: Vec<_> = dropped.iter().filter(|&(_, count)| count > 0).collect();
        assert_eq!(dropped, [(DropReason::ServerRefused, 1)]);
    };
    thread::scope(|scope| {
        for io in [Io::Uring, Io::Mio] {
            _ = kinds(any_port()).map(|gateway| scope.spawn(move || case(io, gateway)));
        }
    });
}

#[test]
fn lines_for_a_server_that_stays_down_go_to_the_heir() {
    let (dead, live) = (refusing_server(), socket());
    let nodes = cluster([("a", &live), ("b", &live), ("c", &dead)].map(|(name, server)| {
        let gateway = Gateway::Statsd(any_port());
        builder(name).gateway(gateway).forward_to(server.local_addr().unwrap())
    }));
    let (name, sender) = (key_of(&nodes[2], 0, "metric"), socket());
    // Service checks, since their names may hold a colon as this key does.
    let send = |line: &str| sender.send_to(line.as_bytes(), nodes[0].addresses().gateways[0]);
    send(&format!("_sc|{name}|0")).unwrap();
    eventually("the refusal counts", || drops(&nodes[2], DropReason::ServerRefused) == 1);
    let held = format!("_sc|{name}|1");
    send(&held).unwrap();
    assert_eq!(next_text(&live), held);
    assert_eq!((delivered(&nodes[2]), drops(&nodes[2], DropReason::ServerRefused)), (0, 1));
}

#[test]
fn a_name_is_followed_to_an_address_that_takes_datagrams() {
    let (dead, first) = (refusing_server(), socket());
    let second = UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).unwrap();
    second.set_read_timeout(Some(PATIENCE)).unwrap();
    let answer = Arc::new(Mutex::new(None));
    let current = answer.clone();
    let node = builder("a").shards(2).forward_to("statsd.test:8125").resolver(move |host, port| {
        assert_eq!((host, port), ("statsd.test", 8125));
        current.lock().unwrap().clone().ok_or(io::Error::other("no such name"))
    });
    let (node, sender) =
        (founder(kinds(any_port()).into_iter().fold(node, Builder::gateway)), socket());
    let point_at = |servers: &[&UdpSocket]| {
        let addresses = servers.iter().map(|server| server.local_addr().unwrap());
        *answer.lock().unwrap() = Some(addresses.collect::<Vec<_>>());
    };
    let gateways = &node.addresses().gateways;
    sender.send_to(b"early:1|c", gateways[0]).unwrap();
    sender.send_to(b"early", gateways[1]).unwrap();
    point_at(&[&first]);
    let early = HashSet::from([next_text(&first), next_text(&first)]);
    assert_eq!(early, ["early:1|c", "early"].map(String::from).into());

    point_at(&[&dead, &second]);
    eventually("the first address refuses", || {
        sender.send_to(b"lost", gateways[1]).unwrap();
        drops(&node, DropReason::ServerRefused) > 0
    });
    sender.send_to(b"late:1|c", gateways[0]).unwrap();
    sender.send_to(b"late", gateways[1]).unwrap();
    let mut awaited = HashSet::from(["late:1|c", "late"]);
    while !awaited.is_empty() {
        awaited.remove(&*next_text(&second));
    }
}

#[test]
fn a_loop_through_three_clusters_ends() {
    let case = |kind: usize| {
        let gateways = Arc::new(Mutex::new(Vec::new()));
        let places = ["127.0.0.1:0", "[::1]:0", "[::ffff:127.0.0.1]:0"];
        let nodes = [(0, Io::Uring), (1, Io::Mio), (2, Io::Uring)].map(|(number, io)| {
            let gateways = gateways.clone();
            let gateway = kinds(places[number].parse::<SocketAddr>().unwrap())[kind];
            let next = move |_: &str, _| {
                let gateways = gateways.lock().unwrap();
                Ok(gateways.get((number + 1) % 3).copied().into_iter().collect())
            };
            founder(builder("a").io(io).gateway(gateway).forward_to("next.test:1").resolver(next))
        });
        *gateways.lock().unwrap() = nodes.iter().map(|node| node.addresses().gateways[0]).collect();
        socket().send_to(b"round:1|c", nodes[0].addresses().gateways[0]).unwrap();
        eventually("the loop ends", || drops(&nodes[1], DropReason::GatewayLoop) == 1);
        eventually("each pass counts", || {
            nodes.each_ref().map(|node| delivered(node)) == [2, 1, 1]
        });
    };
    thread::scope(|scope| _ = [0, 1].map(|kind| scope.spawn(move || case(kind))));
}

#[test]
fn lines_that_overflow_a_stuck_owner_are_counted_one_by_one() {
    let (server, (go_on, stuck)) = (socket(), mpsc::channel::<()>());
    let stuck = Arc::new(Mutex::new(stuck));
    let node = |name| builder(name).forward_to(server.local_addr().unwrap());
    let owner = node("b").handler(move |_| {
        let stuck = stuck.clone();
        move |_: Message<'_>| _ = stuck.lock().unwrap().recv()
    });
    let [entry, owner] = cluster([node("a").gateway(Gateway::Statsd(any_port())), owner]);
    let name = key_of(&owner, 0, "key");
    let datagram = format!("_sc|{name}|0|#{}\n", "t".repeat(200)).repeat(250);
    entry.send(&name, "").unwrap();
    let (sender, mut sent) = (socket(), 0);
    // Twice what the owner's socket can hold, but never more than the gateway's can.
    while sent < 80_000 {
        (0..4).for_each(|_| _ = sender.send_to(datagram.as_bytes(), entry.addresses().gateways[0]));
        sent += 1000;
        eventually("the lines enter", || entry.metrics().unwrap().shards[0].entered >= sent);
    }
    drop(go_on);
    let dropped = || owner.metrics().unwrap().dropped.iter().map(|(_, count)| count).sum::<u64>();
    eventually("every line counts", || delivered(&owner) - 1 + dropped() >= sent);
    assert_eq!(delivered(&owner) - 1 + dropped(), sent);
    assert!(drops(&owner, DropReason::LostInTransit) > 10_000);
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
            sender.connect(gateways[1]).and_then(|()| sender.send(datagram)).unwrap();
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
