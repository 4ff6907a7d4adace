//! The real loops allocate nothing for a message.

use std::{
    collections::BTreeMap,
    net::UdpSocket,
    sync::atomic::{AtomicBool, Ordering},
};

use ringway_proto::wire::client::{
    Command, Notice, {self},
};

use super::support::{PATIENCE, any_port, builder, cluster, sealed};
use crate::{Client, Gateway, Io, Message, io::faults::allocations};

/// For each of the four shards, how often its thread had allocated at its last reply.
type Counts = BTreeMap<u8, u64>;

/// Sends 2,000 requests and as many StatsD lines, all to one shard of one node.
fn round(requests: &UdpSocket, lines: &UdpSocket) -> Counts {
    let (mut counts, mut buffer) = (Counts::new(), vec![0; 65_536]);
    for batch in 0..100 {
        let (mut datagram, mut text) = (client::header(0).to_vec(), String::new());
        for id in batch * 20..(batch + 1) * 20u64 {
            // Some are split between nodes.
            let payload = &[0; 3000][..if id % 20 == 0 { 3000 } else { 64 }];
            let request = Command::Request { id, key: &id.to_le_bytes(), payload, named: false };
            request.encode(&mut datagram).unwrap();
            text += &format!("metric.{id}:1|c|#b:1,a:2\n");
        }
        requests.send(&datagram).and_then(|_| lines.send(text.as_bytes())).unwrap();
        let mut replies = 0;
        while replies < 20 {
            let len = requests.recv(&mut buffer).unwrap();
            for notice in client::notices(&buffer[..len]) {
                let Ok(Notice::Reply(reply)) = notice else { panic!("{notice:?}") };
                let (shard, count) = reply.payload.split_first().unwrap();
                counts.insert(*shard, u64::from_le_bytes(count.try_into().unwrap()));
                replies += 1;
            }
        }
    }
    counts
}

#[test]
fn once_warm_no_shard_allocates_on_any_path_or_back_end() {
    static WASTEFUL: AtomicBool = AtomicBool::new(false);
    let sink = UdpSocket::bind(any_port()).unwrap();
    let nodes = cluster([(0, Io::Uring), (2, Io::Mio)].map(|(first, io)| {
        let builder =
            builder(&io.to_string()).io(io).shards(2).forward_to(sink.local_addr().unwrap());
        builder.gateway(Gateway::Statsd(any_port())).handler(move |shard| {
            move |message: Message<'_>| {
                std::hint::black_box(WASTEFUL.load(Ordering::Relaxed).then(|| Box::new(1)));
                let mut reply = [first + shard as u8; 9];
                reply[1..].copy_from_slice(&allocations().to_le_bytes());
                message.reply(reply);
            }
        })
    }));
    for node in &nodes {
        let addresses = node.addresses();
        let [requests, lines] = [addresses.client.unwrap(), addresses.gateways[0]].map(|to| {
            let socket = UdpSocket::bind(any_port()).unwrap();
            socket.connect(to).and_then(|()| socket.set_read_timeout(Some(PATIENCE))).unwrap();
            socket
        });
        // Pools grow to their working size first.
        let mut last = Counts::new();
        let mut still = || {
            let counts = round(&requests, &lines);
            assert_eq!(counts.len(), 4);
            std::mem::replace(&mut last, counts) == last
        };
        WASTEFUL.store(false, Ordering::Relaxed);
        assert!((0..30).any(|_| still()), "the shards keep allocating");
        WASTEFUL.store(true, Ordering::Relaxed);
        assert!(!still(), "the count sees no allocation");
    }
}

#[test]
fn a_batch_allocates_nothing_for_each_request_at_its_caller_or_its_owner() {
    let [node] =
        cluster([builder("a")
            .handler(|_| |message: Message<'_>| message.reply(allocations().to_le_bytes()))]);
    let remote = Client::connect_with(node.addresses().client.unwrap(), sealed()).unwrap();
    for client in [remote, node.client()].map(|client| client.with_timeout(PATIENCE)) {
        let round = || {
            let before = allocations();
            let replies = client.request_many((0..20_000u32).map(|key| (key.to_le_bytes(), "")));
            let at_caller = allocations() - before;
            let count = |index| replies.get(index).unwrap().unwrap().payload.try_into().unwrap();
            (at_caller, u64::from_le_bytes(count(19_999)) - u64::from_le_bytes(count(0)))
        };
        // Buffers grow to their working size first.
        let rounds: Vec<_> = (0..10).map(|_| round()).collect();
        assert!(rounds.iter().any(|&(caller, owner)| caller < 20 && owner == 0), "{rounds:?}");
    }
}
