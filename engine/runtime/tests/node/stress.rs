//! Real loops under crowds of clients, each of which waits for its answers before it asks again.

use std::{collections::HashSet, net::UdpSocket, thread, time::Duration};

use ringway::{Io, Message};
use ringway_proto::wire::client::{self, Command, Notice};

use crate::support::*;

/// Requests in flight, few enough for the smallest socket buffer that Linux grants by default.
const DATAGRAMS_MAX: usize = 300;

struct Caller {
    socket: UdpSocket,
    awaited: HashSet<u64>,
}

impl Caller {
    fn new(node: &TestNode) -> Caller {
        let socket = UdpSocket::bind(any_port()).unwrap();
        socket.connect(node.addresses().client.unwrap()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Caller { socket, awaited: HashSet::new() }
    }

    /// Sends to one of the first `shards`.
    fn ask(&mut self, rng: &mut fastrand::Rng, shards: u8, requests: usize) {
        let mut datagram = client::header(rng.u8(..shards)).to_vec();
        for id in std::iter::repeat_with(|| rng.u64(..)).take(requests) {
            let key = &id.to_le_bytes();
            Command::Request { id, key, payload: key, named: false }.encode(&mut datagram).unwrap();
            self.awaited.insert(id);
        }
        self.socket.send(&datagram).unwrap();
    }

    fn take_answers(&mut self, case: &str) {
        let mut buffer = [0; 4096];
        while !self.awaited.is_empty() {
            let read = self.socket.recv(&mut buffer);
            let len = read.unwrap_or_else(|_| panic!("a request got no answer: {case}"));
            for notice in client::notices(&buffer[..len]) {
                let Ok(Notice::Reply(reply)) = notice else { panic!("{notice:?}: {case}") };
                assert_eq!(reply.payload, reply.id.to_le_bytes(), "{case}");
                assert!(self.awaited.remove(&reply.id), "a second answer: {case}");
            }
        }
    }
}

/// Now and then a call is slow, so that the next turn finds most of the crowd waiting.
fn echo(message: Message<'_>) {
    let payload = message.payload();
    if payload[0] == 0 && payload[1] < 128 {
        thread::sleep(Duration::from_millis(3));
    }
    message.reply(payload);
}

fn crowd<const NODES: usize>(seed: u64, io: Io, shards: u8) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let node =
        |number| builder(&format!("n{number}")).io(io).shards(shards.into()).handler(|_| echo);
    let nodes = cluster::<NODES>(std::array::from_fn(node));
    let mut callers: Vec<_> = (0..DATAGRAMS_MAX).map(|_| Caller::new(&nodes[0])).collect();
    for round in 0..30 {
        let burst = rng.choice([1, 1, 1, 2, 7]).unwrap();
        let clients = DATAGRAMS_MAX / burst / rng.choice([1, 1, 2, 10]).unwrap();
        let (callers, packed) = (&mut callers[..clients], rng.usize(1..=4));
        // A shard that no client addresses is woken only by the others.
        let addressed = rng.choice([1, 1, shards]).unwrap();
        let case = format!(
            "seed {seed}, round {round}: {NODES} nodes of {shards} shards on {io}, \
             {clients} clients with {burst} datagrams of {packed} requests"
        );
        for _ in 0..4 {
            for caller in &mut *callers {
                caller.take_answers(&case);
                (0..burst).for_each(|_| caller.ask(&mut rng, addressed, packed));
            }
        }
        callers.iter_mut().for_each(|caller| caller.take_answers(&case));
    }
}

/// One case after the other, to stay within the usual limit of 1,024 descriptors.
#[test]
fn every_request_of_a_crowd_is_answered() {
    for (seed, io) in [(10, Io::Uring), (20, Io::Mio)] {
        crowd::<1>(seed, io, 2);
        crowd::<1>(seed + 1, io, 4);
        crowd::<3>(seed + 2, io, 1);
        crowd::<2>(seed + 3, io, 3);
    }
}
