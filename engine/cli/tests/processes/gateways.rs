//! Plain datagrams through `--gateway` and out of `--forward-to`.

use std::{
    collections::BTreeMap,
    net::{SocketAddr, UdpSocket},
    thread,
    time::Duration,
};

use crate::{
    cluster::{Cluster, above, free_ports},
    program::{PATIENCE, wait_until},
};

/// Three nodes, each with a gateway of `kind` and a server behind it.
fn behind_gateways(kind: &str) -> (Cluster, Vec<SocketAddr>, Vec<UdpSocket>) {
    let mut cluster = Cluster::empty();
    let (mut gateways, mut servers) = (Vec::new(), Vec::new());
    for io in ["auto", "mio", "auto"] {
        let gateway = free_ports(cluster.host);
        let server = above(gateway, 1);
        servers.push(UdpSocket::bind(server).unwrap());
        gateways.push(gateway);
        cluster
            .add(&[
                "--io",
                io,
                &format!("--gateway={kind}={gateway}"),
                &format!("--forward-to={server}"),
            ])
            .start();
    }
    cluster.wait_to_tolerate(1);
    cluster.wait_until_level();
    (cluster, gateways, servers)
}

/// Adds the lines that have reached each server, with the server's number.
pub fn collect(servers: &[UdpSocket], lines: &mut Vec<(String, usize)>) {
    let mut buffer = vec![0; 1 << 16];
    for (number, server) in servers.iter().enumerate() {
        server.set_nonblocking(true).unwrap();
        while let Ok(length) = server.recv(&mut buffer) {
            lines.extend(
                str::from_utf8(&buffer[..length])
                    .unwrap()
                    .lines()
                    .map(|line| (line.into(), number)),
            );
        }
    }
}

#[test]
fn statsd_lines_reach_one_server_each_also_while_a_node_leaves() {
    let (mut cluster, gateways, servers) = behind_gateways("statsd");
    let sender = UdpSocket::bind((cluster.host, 0)).unwrap();
    let (mut sent, mut arrived) = (Vec::new(), Vec::new());
    let mut round = |gateway: SocketAddr, tags: &str| {
        let lines: Vec<_> =
            (0..30).map(|metric| format!("m{metric}:{}|c|#{tags}", sent.len())).collect();
        sender.send_to(lines.join("\n").as_bytes(), gateway).unwrap();
        sent.extend(lines);
        wait_until("the lines to arrive", || {
            collect(&servers, &mut arrived);
            arrived.len() >= sent.len()
        });
        let latest = arrived[sent.len() - 30..].iter();
        latest
            .map(|(line, server)| (line.split(':').next().unwrap().to_owned(), *server))
            .collect::<BTreeMap<_, _>>()
    };

    let homes = round(gateways[0], "env:a,url:x:80");
    assert!((0..3).all(|server| homes.values().any(|&home| home == server)), "{homes:?}");
    assert_eq!(round(gateways[1], "url:x:80,env:a"), homes);
    assert_eq!(round(gateways[2], "env:a,url:x:80"), homes);

    thread::scope(|scope| {
        let leaving = scope.spawn(|| cluster[2].stop());
        while !leaving.is_finished() {
            round(gateways[0], "env:a");
        }
    });
    assert!(round(gateways[1], "env:a").values().all(|&home| home != 2));
    let mut arrived: Vec<_> = arrived.into_iter().map(|(line, _)| line).collect();
    arrived.sort();
    sent.sort();
    assert_eq!(arrived, sent);
}

#[test]
fn replies_through_a_bytes_gateway_find_their_senders() {
    let (cluster, gateways, servers) = behind_gateways("bytes:2:4");
    for (number, server) in servers.into_iter().enumerate() {
        server.set_read_timeout(Some(PATIENCE + Duration::from_secs(1))).unwrap();
        thread::spawn(move || {
            let mut buffer = [0; 64];
            while let Ok((length, from)) = server.recv_from(&mut buffer) {
                server.send_to(&[&buffer[..length], &[number as u8]].concat(), from).unwrap();
            }
        });
    }
    let senders = [0, 0, 1, 2].map(|gateway| {
        let sender = UdpSocket::bind((cluster.host, 0)).unwrap();
        sender.connect(gateways[gateway]).unwrap();
        sender.set_read_timeout(Some(PATIENCE)).unwrap();
        sender
    });
    for key in 1000..1020 {
        let owner = cluster[0].try_json(&format!("/v1/owner?key={key}")).unwrap()["name"].take();
        let request = |sender: usize| format!("{sender:02}{key}");
        for (number, sender) in senders.iter().enumerate() {
            sender.send(request(number).as_bytes()).unwrap();
        }
        for (number, sender) in senders.iter().enumerate() {
            let mut reply = [0; 64];
            assert_eq!(sender.recv(&mut reply).unwrap(), 7);
            assert_eq!(&reply[..6], request(number).as_bytes());
            assert_eq!(owner, format!("n{}", reply[6]));
        }
    }
    senders[0].send(b"short").unwrap();
    wait_until("the drop to be counted", || cluster[0].dropped("no_key") == 1);
}
