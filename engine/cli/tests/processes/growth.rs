//! What ten times the keys, clients and sessions cost one node. Memory is judged on every run; the
//! times mean something only for a release build on a quiet machine, with `--nocapture`.

use std::{net::UdpSocket, thread, time::Duration};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ringway::{Client, ClientOptions};

use crate::{
    cluster::{Cluster, Node, above, free_ports, private_loopback},
    program::PATIENCE,
};

/// The same at both sizes, so that only the number of keys or senders differs.
const MESSAGES: usize = 20_000;
/// What a node's memory wanders by anyway.
const SLACK_KIB: u64 = 512;

/// Has `work` send its messages to a fresh node at the `usual` count and at ten times that. Each
/// further one may take `kibibytes_each`.
fn compare(
    what: &str,
    usual: usize,
    kibibytes_each: u64,
    flags: &[&str],
    work: impl Fn(&Node, usize),
) {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let [small, large] = [usual, 10 * usual].map(|count| {
        let mut cluster = Cluster::empty();
        cluster.add(flags).start();
        cluster.settle();
        let (node, before) = (&cluster[0], cluster[0].cpu_time());
        work(node, count);
        let (time, kibibytes) = (node.cpu_time() - before, node.resident_kibibytes());
        println!("{count} {what}: {time:.0?} of CPU, {kibibytes} KiB resident");
        kibibytes
    });
    assert!(large <= small + 9 * usual as u64 * kibibytes_each + SLACK_KIB, "{small}, {large}");
}

#[test]
fn keys_take_no_memory() {
    compare("keys", 20_000, 0, &["--echo"], |node, keys| {
        let client = node.connect();
        for batch in 0..10 * MESSAGES / 100 {
            let request = |number: usize| client.request_async((number % keys).to_string(), "x");
            let requests: Vec<_> = (batch * 100..(batch + 1) * 100).map(request).collect();
            requests.into_iter().for_each(|reply| assert_eq!(reply.wait().unwrap().payload, b"x"));
        }
    });
}

#[test]
fn a_sealed_client_takes_a_few_kibibytes() {
    compare("clients", 100, 4, &["--echo"], |node, clients| {
        let keys = Some(ringway::read_keys(&node.key_file).unwrap());
        let options = ClientOptions { keys, timeout: Some(PATIENCE), ..Default::default() };
        let connect = |_| Client::connect_with(node.client, options.clone()).unwrap();
        let clients: Vec<_> = (0..clients).map(connect).collect();
        for client in clients.iter().cycle().take(MESSAGES) {
            assert_eq!(client.request("key", "x").unwrap().payload, b"x");
        }
    });
}

#[test]
fn a_gateway_session_takes_a_kibibyte() {
    let gateway = free_ports(private_loopback().into());
    let server = UdpSocket::bind(above(gateway, 1)).unwrap();
    server.set_read_timeout(Some(PATIENCE + Duration::from_secs(1))).unwrap();
    thread::spawn(move || {
        let mut buffer = [0; 64];
        while let Ok((length, from)) = server.recv_from(&mut buffer) {
            server.send_to(&buffer[..length], from).unwrap();
        }
    });
    let flags =
        [format!("--gateway=bytes:0:3={gateway}"), format!("--forward-to={}", above(gateway, 1))];
    compare("sessions", 100, 1, &flags.each_ref().map(String::as_str), |node, sessions| {
        let connect = |_| {
            let sender = UdpSocket::bind((gateway.ip(), 0)).unwrap();
            sender.connect(gateway).unwrap();
            sender.set_read_timeout(Some(PATIENCE)).unwrap();
            sender
        };
        let senders: Vec<_> = (0..sessions).map(connect).collect();
        for sender in senders.iter().cycle().take(MESSAGES) {
            sender.send(b"key").unwrap();
            assert_eq!(sender.recv(&mut [0; 8]).unwrap(), 3);
        }
        assert_eq!(node.dropped("session_table_full"), 0);
    });
}
