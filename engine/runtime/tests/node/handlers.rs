//! Handlers, and calls from the same process, on one cluster that the tests share.

use std::{
    collections::HashMap,
    net::UdpSocket,
    sync::{LazyLock, OnceLock},
    thread,
    time::Duration,
};

use ringway::{
    Client, DropReason, Failure, Gateway, Handler, Io, KEY_BYTES_MAX, Message, PAYLOAD_BYTES_MAX,
    RequestError,
};

use crate::{drops, key_of, support::*};

/// Does what the payload says.
#[derive(Default)]
struct Scripted {
    /// The last number seen for each key, while they have come in order.
    sequences: HashMap<Vec<u8>, u32>,
}

static OWN_CLIENT: OnceLock<Client> = OnceLock::new();

impl Handler for Scripted {
    fn handle(&mut self, message: Message<'_>) {
        match message.payload() {
            b"panic" => panic!("a planned panic"),
            b"silent" => {}
            b"forget" => drop(message.reply_later()),
            b"huge" => message.reply([0; PAYLOAD_BYTES_MAX + 1]),
            b"later" => {
                let responder = message.reply_later();
                thread::spawn(|| responder.reply("from another thread"));
            }
            b"nested" => {
                let client = OWN_CLIENT.get().unwrap();
                client.send("from a handler", "silent").unwrap();
                message.reply(client.request("any", "").unwrap_err().name());
            }
            b"last" => {
                let last = self.sequences[message.key()];
                message.reply(last.to_string());
            }
            &[b'#', a, b, c, d] => {
                let last = self.sequences.entry(message.key().into()).or_default();
                *last += u32::from(u32::from_le_bytes([a, b, c, d]) == *last + 1);
            }
            payload => message.reply(payload),
        }
    }
}

/// Two nodes of two shards, one on each back end, and the server that they forward to.
pub struct Shared {
    pub nodes: [TestNode; 2],
    pub server: UdpSocket,
}

pub static SHARED: LazyLock<Shared> = LazyLock::new(|| {
    let server = UdpSocket::bind(any_port()).unwrap();
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    let nodes = cluster([("a", Io::Auto), ("b", Io::Mio)].map(|(name, io)| {
        (builder(name).io(io).shards(2).handler(|_| Scripted::default()))
            .gateway(Gateway::Statsd(any_port()))
            .gateway(Gateway::Bytes { offset: 1, len: 2, address: any_port() })
            .forward_to(server.local_addr().unwrap())
    }));
    OWN_CLIENT.set(nodes[0].client()).unwrap();
    Shared { nodes, server }
});

/// Each way from an entry node to an owning shard, with a key that goes that way.
fn paths(family: &str) -> impl Iterator<Item = (&'static TestNode, &'static TestNode, String)> {
    let nodes = &SHARED.nodes;
    (0..8).map(move |path| {
        let (entry, owner) = (&nodes[path & 1], &nodes[path >> 1 & 1]);
        (entry, owner, key_of(owner, path as u8 >> 2, &format!("{family}{path}")))
    })
}

#[test]
fn a_request_reaches_the_owner_that_every_node_names_in_at_most_one_hop() {
    for (entry, owner, key) in paths("owner") {
        let (reply, status) = (entry.request(&key, "hello").unwrap(), owner.status().unwrap());
        assert_eq!((&reply.payload[..], &reply.owner), (&b"hello"[..], &status.name));
        assert_eq!(reply.hops, u8::from(entry.addresses() != owner.addresses()));
        assert!(status.ranges.iter().any(|&(_, epoch)| epoch == reply.epoch));
        assert_eq!(entry.owner(&key).unwrap().unwrap().name, status.name);
    }
}

#[test]
fn a_reply_may_come_later_or_not_at_all_and_a_panic_costs_one_request() {
    let failed = |failure| Err(RequestError::Failed(failure));
    for (entry, owner, key) in paths("script") {
        let before = drops(owner, DropReason::HandlerFailed);
        let ask = |payload| entry.request(&key, payload).map(|reply| reply.payload);
        assert_eq!(ask("panic"), failed(Failure::HandlerFailed));
        assert_eq!(ask("forget"), failed(Failure::HandlerFailed));
        assert_eq!(ask("huge"), failed(Failure::ReplyTooLarge));
        assert_eq!(ask("silent"), Ok(vec![]));
        assert_eq!(ask("later"), Ok(b"from another thread".into()));
        assert_eq!(ask("nested"), Ok(b"would_deadlock".into()));
        assert_eq!(drops(owner, DropReason::HandlerFailed), before + 2);
    }
}

#[test]
fn one_senders_messages_for_a_key_arrive_in_order() {
    for (entry, _, key) in paths("order") {
        for number in 1..=1000u32 {
            entry.send(&key, [&b"#"[..], &number.to_le_bytes()].concat()).unwrap();
        }
        assert_eq!(entry.request(&key, "last").unwrap().payload, b"1000");
    }
}

#[test]
fn a_message_at_the_limit_arrives_whole_and_one_byte_more_is_refused() {
    let payload: Vec<u8> = (0..=PAYLOAD_BYTES_MAX).map(|index| (index % 251) as u8).collect();
    let too_large = RequestError::Failed(Failure::TooLarge);
    for (entry, _, key) in paths("limit") {
        assert_eq!(entry.request(&key, &payload[1..]).unwrap().payload, payload[1..]);
        assert_eq!(entry.request(&key, &payload), Err(too_large.clone()));
        assert_eq!(entry.request(&payload[..KEY_BYTES_MAX], "").unwrap().payload, b"");
        assert_eq!(entry.send(&payload[..=KEY_BYTES_MAX], ""), Err(too_large.clone()));
    }
}

#[tokio::test]
async fn calls_are_futures_under_tokio() {
    let node = &SHARED.nodes[0];
    let tasks: Vec<_> = (0..500u32)
        .map(|number| tokio::spawn(node.request_async(number.to_le_bytes(), number.to_string())))
        .collect();
    for (number, task) in tasks.into_iter().enumerate() {
        assert_eq!(task.await.unwrap().unwrap().payload, number.to_string().as_bytes());
    }
    node.send_async("key", "silent").await.unwrap();
    let first = node.events().unwrap().recv_async().await;
    assert!(matches!(first, Ok(ringway::Event::RangeGained { .. })), "{first:?}");
}

#[test]
fn junk_on_any_port_is_counted_and_the_node_serves_on() {
    let (mut rng, socket) = (fastrand::Rng::with_seed(1), UdpSocket::bind(any_port()).unwrap());
    for node in &SHARED.nodes {
        let total = || node.metrics().unwrap().dropped.iter().map(|(_, count)| count).sum::<u64>();
        let addresses = node.addresses();
        let data = (addresses.listen.ip(), addresses.listen.port() + 1).into();
        for port in [addresses.listen, data, addresses.client.unwrap()] {
            let (before, empty) = (total(), drops(node, DropReason::Empty));
            for len in [0, 1, 37, 38, 100, 1200, 20_000, 65_507] {
                let junk: Vec<u8> = (0..len).map(|_| rng.u8(..)).collect();
                socket.send_to(&junk, port).unwrap();
            }
            eventually("all junk is counted", || total() >= before + 8);
            assert_eq!(drops(node, DropReason::Empty), empty + 1);
        }
        node.client().with_timeout(Duration::from_secs(30)).request("key", "").unwrap();
    }
}
