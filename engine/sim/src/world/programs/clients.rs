//! Where clients sit, and what joins each to its node.

use std::{net::SocketAddr, time::Duration};

use ringway_proto::{
    client::{ConnectionConfig, Statistics},
    seal::{Cipher, Keyring},
    wire::client::{FROM_NODE, HEADER_BYTES},
};

use super::{Access, CLIENT_PORT, Client, Program, ProgramId, loopback};
use crate::world::{Cargo, HostId, Packet, Task, Work, World, keyring, network::NAT_PORT_SHIFT};

/// Stands for the queues between a node and the client in its process.
const LETTER_PORT: u16 = 1;

impl World {
    /// Starts a client on `host` that is given the addresses of `nodes`. Load that enters at the
    /// first of them by [`Way::Client`](crate::world::Way::Client) goes through it from now on.
    pub fn start_client(&mut self, host: HostId, access: Access, nodes: &[HostId]) -> ProgramId {
        let address = |&node: &HostId| match access {
            Access::Plain => loopback(CLIENT_PORT),
            _ => SocketAddr::new(self.address(node).ip(), CLIENT_PORT),
        };
        let client = self.new_client(access, nodes.iter().map(address).collect());
        let id = self.start_program(host, &format!("a {access:?} client of {nodes:?}"), client);
        self.programs.clients.insert(nodes[0], id);
        id
    }

    /// Gives every sealed client, present or future, these [`keyring`] numbers.
    pub fn set_client_keys(&mut self, numbers: &[u8]) {
        self.programs.client_keys = numbers.into();
        for process in self.programs.running.values_mut() {
            if let Program::Client(client) = &mut process.program
                && let Some(keys) = keys_for(client.access, numbers, client.holder)
            {
                client.set_keys(&keys);
            }
        }
    }

    /// What a running client has counted.
    #[track_caller]
    pub fn client_statistics(&mut self, id: ProgramId) -> Statistics {
        self.programs.client(id).expect("no such client runs").statistics()
    }

    fn new_client(&mut self, access: Access, addresses: Vec<SocketAddr>) -> Program {
        let holder = self.rng.u64(..).to_le_bytes();
        let config = ConnectionConfig {
            addresses,
            keys: keys_for(access, &self.programs.client_keys, holder),
            cipher: if self.rng.bool() { Cipher::Aegis } else { Cipher::AesGcm },
            pin: None,
            entropy: std::array::from_fn(|_| self.rng.u8(..)),
            is_direct: true,
        };
        Program::Client(Box::new(Client::new(access, holder, config)))
    }

    /// The client inside the host's node.
    pub(in crate::world) fn embedded_client(&mut self, host: HostId) -> ProgramId {
        self.programs.embedded.get(&host).copied().unwrap_or_else(|| {
            let client = self.new_client(Access::Plain, vec![loopback(LETTER_PORT)]);
            let id = self.programs.start(host, self.hosts[host].clock, client);
            self.programs.embedded.insert(host, id);
            id
        })
    }

    /// The address from which raw datagrams are sent on a host.
    pub(in crate::world) fn raw_caller(&mut self, host: HostId) -> SocketAddr {
        let known = self.programs.callers.get(&host).copied();
        let clock = self.hosts[host].clock;
        let id = known.unwrap_or_else(|| self.programs.start(host, clock, Program::Caller));
        self.programs.callers.insert(host, id);
        loopback(id.port)
    }

    pub(super) fn send_from(&mut self, id: ProgramId, packet: Packet) {
        if packet.to != loopback(LETTER_PORT) {
            self.transmit(id.host, packet);
        } else if self.programs.embedded.get(&id.host) == Some(&id) {
            let (life, shard) = (self.hosts[id.host].life, packet.bytes[1]);
            let letter = Work::Letter(packet.bytes[HEADER_BYTES..].into());
            self.agenda.push(self.now, Task::Shard(id.host, life, shard, letter));
        }
    }

    /// Passes on the frames that a shard has for the client in its process.
    pub(in crate::world) fn tell_embedded_client(
        &mut self,
        host: HostId,
        shard: u8,
        at: Duration,
        frames: &[u8],
    ) {
        if let Some(id) = self.programs.embedded.get(&host).filter(|_| !frames.is_empty()) {
            let (from, to) = (loopback(LETTER_PORT), loopback(id.port));
            let bytes = [&[FROM_NODE, shard], frames].concat();
            let packet = Packet { from, to, layer: None, bytes, cargo: Cargo::None };
            self.agenda.push(at, Task::Arrive(host, packet));
        }
    }

    /// A datagram has found nobody listening on `host`. Between hosts, only some ICMP comes back.
    pub(in crate::world) fn refuse(&mut self, host: HostId, packet: &Packet) {
        let is_local = packet.to.ip().is_loopback();
        let Some(host) = self.host_at(packet.from).or(is_local.then_some(host)) else { return };
        let id = ProgramId { host, port: packet.from.port() % NAT_PORT_SHIFT };
        if let Some(client) = self.programs.client(id).filter(|_| is_local || self.rng.bool()) {
            client.receive_refusal(packet.to);
            self.agenda.push(self.now, Task::Program(id));
        }
    }
}

fn keys_for(access: Access, numbers: &[u8], holder: [u8; 8]) -> Option<Keyring> {
    match access {
        Access::Plain => None,
        Access::Member | Access::Walled => Some(keyring(numbers)),
        Access::Guest => Some(
            keyring(numbers)
                .issue_client_key(holder)
                .and_then(Keyring::parse)
                .expect("these are cluster keys"),
        ),
    }
}
