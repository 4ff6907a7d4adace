//! Clients of a client port.

use std::{
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    sync::{Arc, Barrier, mpsc},
    time::Duration,
};

use ringway::{
    Client, ClientOptions, ClusterId, DropReason, Failure, Keyring, Message, Node, Pinning,
};
use ringway_proto::wire::client::{self, Command, Notice};

use crate::{drops, handlers::SHARED, support::*};

#[test]
fn plain_and_sealed_clients_reach_every_key() {
    for (node, options) in
        SHARED.nodes.iter().flat_map(|node| [(node, sealed()), (node, ClientOptions::default())])
    {
        let client = Client::connect_with(node.addresses().client.unwrap(), options).unwrap();
        let payload = |key: u8| vec![key; if key.is_multiple_of(25) { 16_384 } else { 9 }];
        let calls: Vec<_> =
            (0..50).map(|key| (key, client.request_async([key], payload(key)))).collect();
        for (key, call) in calls {
            let reply = call.wait().unwrap();
            assert_eq!(reply.payload, payload(key));
            assert_eq!(reply.owner, node.owner([key]).unwrap().unwrap().name);
        }
    }
}

#[test]
fn a_wrong_key_or_cluster_and_a_closed_port_are_named() {
    let node = &SHARED.nodes[0];
    let (port, (cluster, _)) =
        (node.addresses().client.unwrap(), node.status().unwrap().cluster.unwrap());
    let pinned = |cluster| {
        Client::connect_with(port, ClientOptions { cluster: Some(cluster), ..Default::default() })
    };
    pinned(cluster).unwrap().request("key", "").unwrap();
    assert_eq!(pinned(ClusterId(!cluster.0)).unwrap_err(), Failure::WrongCluster.into());

    let stranger = ClientOptions { keys: Some(Keyring::new([8; 32])), ..Default::default() };
    assert_eq!(Client::connect_with(port, stranger).unwrap_err().name(), "refused");

    // A connected socket holds its port, and refuses all other senders as if it were closed.
    let closed = UdpSocket::bind(any_port()).unwrap();
    closed.connect(port).unwrap();
    let error = Client::connect(closed.local_addr().unwrap()).unwrap_err();
    assert!(error.to_string().ends_with("nothing listens on that port"), "{error}");
}

#[test]
fn a_key_that_has_just_been_replaced_opens_no_session() {
    let [node] = cluster([builder("a")]);
    let connect = |number| {
        let options = ClientOptions { keys: Some(Keyring::new([number; 32])), ..sealed() };
        Client::connect_with(node.addresses().client.unwrap(), options)
    };
    for old in 7..17 {
        connect(old).unwrap();
        node.set_keys(Keyring::new([old + 1; 32])).unwrap();
        assert_eq!(connect(old).unwrap_err().name(), "refused");
    }
}

#[test]
fn a_client_port_that_is_not_on_loopback_takes_only_sealed_datagrams() {
    let node = TestNode::start(builder("a").init(true).client((Ipv4Addr::UNSPECIFIED, 0)));
    let port = SocketAddr::from(([127, 0, 0, 9], node.addresses().client.unwrap().port()));
    let mut hello = client::header(0).to_vec();
    Command::Hello.encode(&mut hello).unwrap();
    UdpSocket::bind(any_port()).unwrap().send_to(&hello, port).unwrap();
    eventually("the plain datagram is counted", || drops(&node, DropReason::Unsealed) == 1);
    Client::connect_with(port, sealed()).unwrap();
}

#[test]
fn a_request_that_outwaits_its_caller_behind_a_slow_handler_never_starts() {
    let (seen, keys) = mpsc::channel();
    let gate = Arc::new(Barrier::new(2));
    let handlers_gate = gate.clone();
    let [node] = cluster([builder("a").handler(move |_| {
        let (seen, gate) = (seen.clone(), handlers_gate.clone());
        move |message: Message<'_>| {
            seen.send(message.key().to_vec()).unwrap();
            if message.key() == b"slow" {
                gate.wait();
            }
            message.reply("");
        }
    })]);
    let client = node.client().with_timeout(PATIENCE);
    client.send("slow", "").unwrap();
    assert_eq!(keys.recv().unwrap(), b"slow");
    client.clone().with_timeout(Duration::from_millis(50)).request("late", "").unwrap_err();
    gate.wait();
    client.request("next", "").unwrap();
    assert_eq!(keys.recv().unwrap(), b"next");
}

#[test]
fn a_request_that_outwaits_its_caller_in_a_queue_is_never_delivered() {
    let builder = Node::builder().keys(keys()).listen(any_port()).client(any_port()).shards(1);
    let node = TestNode::start(builder.pinning(Pinning::Off).init(true));
    let port = node.addresses().client.unwrap();
    let application = UdpSocket::bind(any_port()).unwrap();
    application.set_read_timeout(Some(PATIENCE)).unwrap();
    let tell = |command: Command<'_>| {
        let mut datagram = client::header(0).to_vec();
        command.encode(&mut datagram).unwrap();
        application.send_to(&datagram, port).unwrap();
    };
    let next_delivery = || {
        let mut buffer = [0; 2048];
        loop {
            let len = application.recv(&mut buffer).unwrap();
            for notice in client::notices(&buffer[..len]).flatten() {
                if let Notice::Deliver { token, key, .. } = notice {
                    return (token, key.to_vec());
                }
            }
        }
    };
    eventually("the node serves", || {
        tell(Command::Heartbeat { window: 1 });
        !node.status().unwrap().ranges.is_empty()
    });
    for client in [node.client(), Client::connect(port).unwrap()] {
        client.send("fills the window", "").unwrap();
        let (token, _) = next_delivery();
        client.clone().with_timeout(Duration::from_millis(300)).request("late", "").unwrap_err();
        tell(Command::Answer { token, payload: Some(b"") });
        client.send("next", "").unwrap();
        let (token, key) = next_delivery();
        assert_eq!(key, b"next");
        tell(Command::Answer { token, payload: Some(b"") });
    }
}
