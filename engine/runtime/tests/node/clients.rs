//! Clients of a client port.

use std::{
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    sync::{Arc, Barrier, mpsc},
    thread,
    time::Duration,
};

use ringway::{
    Client, ClientOptions, ClusterId, DropReason, Failure, Keyring, Message, Node, Pinning,
    RequestError,
};
use ringway_proto::{
    Epoch, Session,
    wire::client::{self, Command, Info, Notice, Reply},
};

use crate::{drops, handlers::SHARED, support::*};

fn sealed() -> ClientOptions {
    ClientOptions { keys: Some(keys()), ..ClientOptions::default() }
}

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
    let closed = UdpSocket::bind(ANY_PORT).unwrap();
    closed.connect(port).unwrap();
    let error = Client::connect(closed.local_addr().unwrap()).unwrap_err();
    assert!(error.to_string().ends_with("nothing listens on that port"), "{error}");
}

#[test]
fn a_client_port_that_is_not_on_loopback_takes_only_sealed_datagrams() {
    let node = TestNode::start(builder("a").init(true).client((Ipv4Addr::UNSPECIFIED, 0)));
    let port = SocketAddr::from(([127, 0, 0, 9], node.addresses().client.unwrap().port()));
    let mut hello = client::header(0).to_vec();
    Command::Hello.encode(&mut hello).unwrap();
    UdpSocket::bind(ANY_PORT).unwrap().send_to(&hello, port).unwrap();
    eventually("the plain datagram is counted", || drops(&node, DropReason::Unsealed) == 1);
    // The client's socket is connected, so this also shows where the answers come from.
    Client::connect_with(port, sealed()).unwrap();
}

/// A client port that answers the attempts for each key as the key's bytes say, one after another:
/// a failure's code, 0 for silence, or 255 for a reply.
fn scripted_port() -> SocketAddr {
    let socket = UdpSocket::bind(ANY_PORT).unwrap();
    let address = socket.local_addr().unwrap();
    thread::spawn(move || {
        let (mut buffer, mut seen) = ([0; 2048], Vec::<Vec<u8>>::new());
        while let Ok((len, from)) = socket.recv_from(&mut buffer) {
            let frame = client::frames(&buffer[..len], client::TO_NODE).unwrap().last().unwrap();
            let notice = match Command::decode(frame.unwrap()).unwrap() {
                Command::Request { id, key, .. } => {
                    let attempt = seen.iter().filter(|seen| *seen == key).count();
                    seen.push(key.into());
                    let (epoch, owner) = (Epoch(1), Some("stub"));
                    match key[attempt.min(key.len() - 1)] {
                        0 => continue,
                        255 => Notice::Reply(Reply {
                            id,
                            epoch,
                            hops: attempt as u8,
                            owner,
                            payload: b"",
                        }),
                        code => Notice::Failed { id, failure: Failure::from_code(code).unwrap() },
                    }
                }
                _ => Notice::Info(Info {
                    shards: 1,
                    cluster: None,
                    session: Session(1),
                    key_bytes_max: 255,
                    payload_bytes_max: 1000,
                    datagram_bytes: 1200,
                    name: "stub",
                }),
            };
            let mut answer = vec![client::FROM_NODE, 0];
            notice.encode(&mut answer);
            socket.send_to(&answer, from).unwrap();
        }
    });
    address
}

#[test]
fn only_busy_and_retry_are_sent_again() {
    let client = Client::connect(scripted_port()).unwrap().with_timeout(PATIENCE);
    for &failure in Failure::ALL {
        let retries =
            client.request([failure as u8, failure as u8, 255], "").map(|reply| reply.hops);
        match failure {
            Failure::Busy | Failure::Retry => assert_eq!(retries, Ok(2)),
            _ => assert_eq!(retries, Err(failure.into())),
        }
    }
    let client = client.with_timeout(Duration::from_millis(100));
    let lost = client.request([0, 255], "").unwrap_err();
    assert!(lost == RequestError::Timeout && lost.may_have_been_handled());
    eventually("a node that stays busy is named", || {
        client.request([Failure::Busy as u8], "") == Err(Failure::Busy.into())
    });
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
    let builder = Node::builder().keys(keys()).listen(ANY_PORT).client(ANY_PORT).shards(1);
    let node = TestNode::start(builder.pinning(Pinning::Off).init(true));
    let port = node.addresses().client.unwrap();
    let application = UdpSocket::bind(ANY_PORT).unwrap();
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
