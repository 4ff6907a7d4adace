//! A network on loopback that loses datagrams.
//!
//! Every real address has a stand-in. What Y sends to the stand-in of X reaches X from the stand-in
//! of Y, so nodes that advertise their stand-ins, and their clients, talk only through the relay.

use std::{
    collections::HashMap,
    net::{SocketAddr, UdpSocket},
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::Duration,
};

use ringway::Builder;

use crate::support::{PATIENCE, TestNode, any_port, settle};

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Control,
    Data,
    ClientPort,
    Client,
}

#[derive(Default)]
pub struct Network {
    /// The share of all datagrams that is lost.
    pub loss: f64,
    /// No datagram passes between a client and a data port.
    pub hides_data_ports: bool,
    pub lost: u64,
    pub from_clients: u64,
    pub to_data_ports: u64,
    pub largest: usize,
    stand_ins: HashMap<SocketAddr, (Role, Arc<UdpSocket>)>,
    is_closed: bool,
}

#[derive(Default)]
pub struct Relay(Arc<Mutex<Network>>);

impl Relay {
    pub fn network(&self) -> MutexGuard<'_, Network> {
        self.0.lock().unwrap()
    }

    /// A settled cluster, and the stand-in of its first client port.
    pub fn cluster<const N: usize>(&self, builders: [Builder; N]) -> ([TestNode; N], SocketAddr) {
        let (mut seed, mut entry) = (None, None);
        let nodes = builders.map(|builder| {
            let (control, data) = adjacent_ports();
            let (advertised, client) = (control.local_addr().unwrap(), bind());
            let builder = seed.map_or(builder.clone().init(true), |seed| builder.join(seed));
            seed.get_or_insert(advertised);
            entry.get_or_insert(client.local_addr().unwrap());
            // Held from before its first datagram, which would otherwise pass for a client's.
            let mut network = self.network();
            let node = TestNode::start(builder.advertise(advertised));
            let (listen, client_port) = (node.addresses().listen, node.addresses().client.unwrap());
            stand_in(&self.0, &mut network, listen, Role::Control, control);
            stand_in(&self.0, &mut network, above(listen), Role::Data, data);
            stand_in(&self.0, &mut network, client_port, Role::ClientPort, client);
            drop(network);
            node.wait_ready(PATIENCE).unwrap();
            node
        });
        settle(&nodes.each_ref().map(|node| &node.node));
        (nodes, entry.unwrap())
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.network().is_closed = true;
    }
}

fn bind() -> UdpSocket {
    UdpSocket::bind(any_port()).unwrap()
}

fn above(address: SocketAddr) -> SocketAddr {
    (address.ip(), address.port().wrapping_add(1)).into()
}

fn adjacent_ports() -> (UdpSocket, UdpSocket) {
    let with_next = |first: UdpSocket| {
        UdpSocket::bind(above(first.local_addr().unwrap())).ok().map(|second| (first, second))
    };
    std::iter::repeat_with(bind).take(100).find_map(with_next).unwrap()
}

fn stand_in(
    shared: &Arc<Mutex<Network>>,
    network: &mut Network,
    real: SocketAddr,
    role: Role,
    socket: UdpSocket,
) {
    socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    socket2::SockRef::from(&socket).set_recv_buffer_size(4 << 20).unwrap();
    let (shared, socket) = (shared.clone(), Arc::new(socket));
    let mut rng = fastrand::Rng::with_seed(network.stand_ins.len() as u64);
    network.stand_ins.insert(real, (role, socket.clone()));
    thread::spawn(move || {
        let mut buffer = vec![0; 65_536];
        loop {
            let read = socket.recv_from(&mut buffer);
            let mut network = shared.lock().unwrap();
            if network.is_closed {
                return;
            }
            let Ok((len, from)) = read else { continue };
            if !network.stand_ins.contains_key(&from) {
                stand_in(&shared, &mut network, from, Role::Client, bind());
            }
            let (sender, exit) = network.stand_ins[&from].clone();
            if network.passes(sender, role, len, &mut rng) {
                drop(network);
                _ = exit.send_to(&buffer[..len], real);
            }
        }
    });
}

impl Network {
    fn passes(&mut self, from: Role, to: Role, len: usize, rng: &mut fastrand::Rng) -> bool {
        self.largest = self.largest.max(len);
        self.from_clients += u64::from(from == Role::Client);
        self.to_data_ports += u64::from((from, to) == (Role::Client, Role::Data));
        let is_direct =
            matches!((from, to), (Role::Client, Role::Data) | (Role::Data, Role::Client));
        let is_lost = rng.f64() < self.loss;
        self.lost += u64::from(is_lost);
        !(is_lost || is_direct && self.hides_data_ports)
    }
}
