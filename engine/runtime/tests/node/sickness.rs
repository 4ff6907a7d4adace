//! Nodes that have no handler, or one that hangs.

use std::{
    net::UdpSocket,
    sync::{Arc, Mutex, RwLock},
    time::Duration,
};

use ringway::{Builder, Failure, Message, Node, Pinning, RequestError, Sickness, Unready};
use ringway_proto::wire::client::{self, Command};

use crate::{key_of, support::*};

fn without_handler(name: &str) -> Builder {
    Node::builder().name(name).keys(keys()).listen(any_port()).shards(1).pinning(Pinning::Off)
}

fn share(node: &Node) -> f64 {
    node.status().unwrap().ranges.iter().map(|(range, _)| range.share()).sum()
}

fn answers_every_key(entry: &Node) {
    for key in (0..200).map(|number| format!("key{number}")) {
        assert_eq!(entry.request(&key, "x").unwrap().payload, b"x");
    }
}

#[test]
fn a_node_without_a_handler_routes_and_owns_nothing() {
    let router = TestNode::start(without_handler("router").init(true));
    router.wait_ready(PATIENCE).unwrap();
    assert_eq!(router.request("k", "x").unwrap_err(), RequestError::Failed(Failure::NoHandler));

    let owner = TestNode::start(builder("owner").join(router.addresses().advertised));
    eventually("the owner has all keys", || share(&owner) > 0.999_999);
    let late = TestNode::start(without_handler("late").join(router.addresses().advertised));
    late.wait_ready(PATIENCE).unwrap();
    for node in [&router, &late] {
        answers_every_key(node);
        let status = node.status().unwrap();
        assert_eq!((status.unready, status.keyless), (None, Some(Unready::NoHandler)));
        eventually("all are members", || node.members().unwrap().len() == 3);
    }
}

#[test]
fn a_key_that_hangs_every_handler_takes_only_one_of_three_out_and_all_return() {
    let gate = Arc::new(RwLock::new(()));
    let hanging = |name| {
        let gate = gate.clone();
        builder(name).handler(move |_| {
            let gate = gate.clone();
            move |message: Message<'_>| {
                if message.payload() == b"poison" {
                    drop(gate.read());
                }
                let payload = message.payload();
                message.reply(payload);
            }
        })
    };
    let nodes = cluster(["a", "b", "c"].map(hanging));
    let entry = TestNode::start(without_handler("entry").join(nodes[0].addresses().advertised));
    entry.wait_ready(PATIENCE).unwrap();
    let (key, closed) = (key_of(&nodes[0], 0, "a"), gate.write().unwrap());
    let stuck = |node: &&TestNode| node.status().unwrap().sickness == Some(Sickness::HandlerStuck);
    entry.send(&key, "poison").unwrap();
    eventually("the others have all keys", || share(&nodes[1]) + share(&nodes[2]) > 0.999_999);
    assert!(stuck(&&nodes[0]));
    answers_every_key(&entry);

    entry.send(&key, "poison").unwrap();
    eventually("the heir is sick too", || nodes.iter().filter(stuck).count() == 2);
    std::thread::sleep(Duration::from_secs(4));
    assert!(nodes[1..].iter().all(|node| node.status().unwrap().intent.is_some()));

    drop(closed);
    eventually("all own keys again", || {
        nodes.iter().all(|node| share(node) > 0.0 && node.status().unwrap().unready.is_none())
    });
    answers_every_key(&entry);
}

#[test]
fn a_node_whose_late_replies_never_come_gives_its_keys_up() {
    let kept = Arc::new(Mutex::new(Vec::new()));
    let hoarding = builder("b").handler(move |_| {
        let kept = kept.clone();
        move |message: Message<'_>| kept.lock().unwrap().push(message.reply_later())
    });
    let [healthy, sick] = cluster([builder("a"), hoarding]);
    (0..100).for_each(|number| healthy.send(format!("key{number}"), "x").unwrap());
    eventually("the other has all keys", || share(&healthy) > 0.999_999);
    assert_eq!(sick.status().unwrap().unready, Some(Unready::Sick(Sickness::CallsHang)));
    eventually("it tries again", || share(&sick) > 0.0);
}

#[test]
fn of_two_applications_that_hang_in_silence_one_loses_its_keys_until_they_die() {
    let healthy = TestNode::start(builder("a").init(true));
    let joining =
        |name| without_handler(name).client(any_port()).join(healthy.addresses().advertised);
    let nodes = ["b", "c"].map(|name| TestNode::start(joining(name)));
    let applications = [(); 2].map(|()| UdpSocket::bind(any_port()).unwrap());
    let mut heartbeat = client::header(0).to_vec();
    Command::Heartbeat { window: 1 }.encode(&mut heartbeat).unwrap();
    eventually("both have keys", || {
        for (application, node) in applications.iter().zip(&nodes) {
            application.send_to(&heartbeat, node.addresses().client.unwrap()).unwrap();
        }
        nodes.iter().all(|node| share(node) > 0.0)
    });

    let is_stuck =
        |node: &TestNode| node.status().unwrap().sickness == Some(Sickness::HandlerStuck);
    let out = || nodes.iter().filter(|node| node.status().unwrap().intent.is_none()).count();
    eventually("both are sick, and one is out", || nodes.iter().all(is_stuck) && out() == 1);
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(out(), 1);

    drop(applications);
    eventually("the healthy node has all keys", || share(&healthy) > 0.999_999);
}
