//! Bad datagrams on every port are counted under their reason, and the node goes on serving.

use std::{
    net::{SocketAddr, UdpSocket},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use ringway::{Client, ClientOptions};

use crate::{
    cluster::{Cluster, Node, above, free_ports},
    program::{PATIENCE, wait_for, wait_until},
};

/// The first byte of a sealed datagram is below this, and that of a handshake is not.
const HANDSHAKE: u8 = 0xf0;
/// Where a sealed datagram names its cluster key.
const KEY_ID: usize = 3;

/// Relays between one peer and a node's port, and keeps the last sealed datagram for the node.
struct Tap(Arc<Mutex<Option<Vec<u8>>>>);

impl Tap {
    fn new(at: SocketAddr, port: SocketAddr) -> Tap {
        let socket = UdpSocket::bind(at).unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        let last = Arc::new(Mutex::new(None));
        let kept = Arc::downgrade(&last);
        thread::spawn(move || {
            let (mut buffer, mut peer) = (vec![0; 1 << 16], port);
            while let Some(kept) = kept.upgrade() {
                let Ok((length, from)) = socket.recv_from(&mut buffer) else { continue };
                let datagram = &buffer[..length];
                socket.send_to(datagram, if from == port { peer } else { port }).unwrap();
                if from != port {
                    peer = from;
                    if datagram[0] < HANDSHAKE {
                        *kept.lock().unwrap() = Some(datagram.to_vec());
                    }
                }
            }
        });
        Tap(last)
    }

    fn genuine(&self) -> Vec<u8> {
        wait_for("a sealed datagram", || self.0.lock().unwrap().clone())
    }
}

fn spoil(node: &Node, port: SocketAddr, genuine: &[u8]) {
    let socket = UdpSocket::bind((port.ip(), 0)).unwrap();
    let flipped = |at: usize| {
        let mut datagram = genuine.to_vec();
        datagram[at] ^= 0x55;
        datagram
    };
    let mut oversized = genuine.to_vec();
    oversized.resize(65_507, 0);
    let kinds = [
        ("empty", Vec::new()),
        ("truncated", genuine[..10].to_vec()),
        ("replayed", genuine.to_vec()),
        ("wrong_key", flipped(KEY_ID)),
        ("bad_seal", flipped(genuine.len() - 1)),
        // A client may fill the largest UDP datagram, so there the padding only breaks the seal.
        (if port == node.client { "bad_seal" } else { "too_large" }, oversized),
    ];
    for (reason, datagram) in kinds {
        let before = node.dropped(reason);
        socket.send_to(&datagram, port).unwrap();
        wait_until(&format!("{reason} to be counted on {port}"), || node.dropped(reason) > before);
    }

    let mut rng = fastrand::Rng::with_seed(port.port().into());
    let before = node.metric("ringway_dropped_total");
    for _ in 0..50 {
        let random: Vec<_> = (0..rng.usize(1..1500)).map(|_| rng.u8(..)).collect();
        socket.send_to(&random, port).unwrap();
    }
    wait_until("random bytes to be counted", || {
        node.metric("ringway_dropped_total") >= before + 50.0
    });
}

fn survives_garbage(io: &str) {
    let mut cluster = Cluster::empty();
    cluster.add(&["--echo"]).start();
    let front = free_ports(cluster.host);
    let node = cluster.add(&["--echo", "--io", io, "--advertise", &front.to_string()]);
    let ports = [0, 1, 2]
        .map(|n| (above(node.listen, n), Tap::new(above(front, n), above(node.listen, n))));
    node.start();
    cluster.settle();

    let node = &cluster[1];
    let options = ClientOptions { keys: cluster.key.parse().ok(), ..ClientOptions::default() };
    let sealed = Client::connect_with(above(front, 2), options).unwrap().with_timeout(PATIENCE);
    let serves = || {
        let (key, _) = node.keys(1).remove(0);
        for client in [&sealed, &cluster[0].connect()] {
            assert_eq!(client.request(&key, "still here").unwrap().payload, b"still here");
        }
    };
    serves();
    for (port, tap) in &ports {
        spoil(node, *port, &tap.genuine());
    }
    serves();
}

#[test]
fn the_default_back_end_survives_garbage() {
    survives_garbage("auto");
}

#[test]
fn mio_survives_garbage() {
    survives_garbage("mio");
}
