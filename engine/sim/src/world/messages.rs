//! Traffic, by each way into the ring.

use std::time::Duration;

use ringway_proto::{
    limits::shard::{LOOSE_PAYLOAD_BYTES_MAX, PAYLOAD_BYTES_MAX},
    wire::client,
};

use super::{
    Cargo, HostId, Message, Packet, Task, Way, World,
    ledger::{NUMBER_BYTES, line},
    network::{CLIENT_PORT, GATEWAY_PORT, loopback},
    programs::caller,
};
use crate::check::history::Histories;

/// A raw caller adds no message to a datagram of this size.
const DATAGRAM_FULL_BYTES: usize = 32 << 10;

/// Steady traffic: bursts of requests and one-way messages, mostly small. It takes each way that
/// the entry node has.
#[derive(Clone, Debug)]
pub struct Load {
    /// The mean time between bursts.
    pub interval: Duration,
    /// The most messages in a burst. A burst enters at one node.
    pub burst: usize,
    /// How many distinct keys there are.
    pub keys: u32,
    /// Enter only at nodes that are ready and not leaving, as a client of `/readyz` would.
    pub ready_only: bool,
}

impl Default for Load {
    fn default() -> Load {
        Load { interval: Duration::from_millis(50), burst: 4, keys: 64, ready_only: true }
    }
}

impl World {
    /// Enters a request at a random shard of `entry`. Returns its index in [`World::messages`].
    pub fn request(&mut self, entry: HostId, key: &[u8]) -> usize {
        self.enter(entry, &[(key, true, NUMBER_BYTES)]);
        self.ledger.messages.len() - 1
    }

    /// Enters messages in one batch of raw datagrams. Each is a key, whether it is a
    /// request, and a payload size from 8 bytes to the limit.
    pub fn enter(&mut self, entry: HostId, batch: &[(&[u8], bool, usize)]) {
        self.enter_by(Way::Datagram, entry, batch);
    }

    /// The ways in that the host's node has.
    pub fn ways(&self, entry: HostId) -> Vec<Way> {
        let client = self.programs.client_of(entry).map(|_| Way::Client);
        let gateway = self.settings.gateways.then_some(Way::Gateway);
        // The ledger cannot follow a raw datagram's message into an application's flow.
        let raw = (!self.settings.keeps_state || self.attached.is_empty()).then_some(Way::Datagram);
        [Way::Embedded].into_iter().chain(raw).chain(client).chain(gateway).collect()
    }

    /// As [`World::enter`], by one of [`World::ways`]. For a gateway each becomes a line, whose
    /// metric is the key.
    pub fn enter_by(&mut self, way: Way, entry: HostId, batch: &[(&[u8], bool, usize)]) {
        let client = match way {
            Way::Embedded => Some(self.embedded_client(entry)),
            Way::Client => Some(self.programs.client_of(entry).expect("the node has a client")),
            Way::Datagram | Way::Gateway => None,
        };
        let open = |&(key, is_request, bytes): &(&[u8], bool, usize)| {
            let message = (key, is_request && way != Way::Gateway, bytes);
            self.ledger.open(self.now, entry, (way, client), message)
        };
        let numbers: Vec<_> = batch.iter().map(open).collect();
        let messages = numbers.iter().copied().zip(batch);
        match (way, client) {
            (_, Some(client)) => {
                for (number, (key, ..)) in messages {
                    self.programs.call(client, number, key);
                }
                self.run_program(client);
            }
            (Way::Gateway, _) => {
                let lines: Vec<_> = messages.map(|(number, (key, ..))| line(key, number)).collect();
                let (from, to) = (loopback(self.rng.u16(1..1000)), loopback(GATEWAY_PORT));
                let (bytes, cargo) = (lines.join(&b'\n'), Cargo::of(numbers));
                self.transmit(entry, Packet { from, to, layer: None, bytes, cargo });
            }
            _ => {
                let (from, to) = (self.raw_caller(entry), loopback(CLIENT_PORT));
                let shard = self.rng.u8(..self.hosts[entry].config.shards);
                let mut messages = messages.peekable();
                while messages.peek().is_some() {
                    let (mut bytes, mut held) = (client::header(shard).to_vec(), Vec::new());
                    while let Some((number, (key, ..))) =
                        messages.next_if(|_| bytes.len() < DATAGRAM_FULL_BYTES)
                    {
                        caller::encode(&self.ledger, number, key, &mut bytes);
                        held.push(number);
                    }
                    let cargo = Cargo::of(held);
                    self.transmit(entry, Packet { from, to, layer: None, bytes, cargo });
                }
            }
        }
    }

    /// Starts, replaces or stops steady traffic.
    pub fn set_load(&mut self, load: Option<Load>) {
        self.load = load;
        self.load_round += 1;
        self.agenda.push(self.now, Task::Load(self.load_round));
    }

    /// Every message so far, in the order sent.
    pub fn messages(&self) -> &[Message] {
        &self.ledger.messages
    }

    /// How the keys' state has fared so far.
    pub fn histories(&self) -> &Histories {
        &self.ledger.histories
    }

    pub(super) fn offer_load(&mut self, round: u32) {
        let Some(load) = self.load.clone().filter(|_| round == self.load_round) else { return };
        let next = self.now + self.up_to(2 * load.interval);
        self.agenda.push(next, Task::Load(round));
        self.offer_burst(&load);
    }

    /// Enters one burst of a load now.
    pub fn offer_burst(&mut self, load: &Load) {
        let running = self.running();
        let Some(entry) = self.rng.choice(running) else { return };
        if load.ready_only && (self.is_leaving(entry) || !self.is_ready(entry)) {
            return;
        }
        let count = self.rng.usize(1..=load.burst);
        let keys: Vec<_> = (0..count).map(|_| format!("k{}", self.rng.u32(..load.keys))).collect();
        let ways = self.ways(entry);
        let way = ways[self.rng.usize(..ways.len())];
        // The simulator's applications take raw datagrams.
        let takes_large = matches!(way, Way::Embedded | Way::Client) && self.attached.is_empty();
        let batch = keys.iter().map(|key| {
            let most = match self.rng.u16(..1000) {
                0 if takes_large => PAYLOAD_BYTES_MAX,
                1..5 if takes_large => 4 * LOOSE_PAYLOAD_BYTES_MAX,
                ..15 => LOOSE_PAYLOAD_BYTES_MAX,
                _ => 64,
            };
            (key.as_bytes(), self.rng.u8(..4) > 0, self.rng.usize(NUMBER_BYTES..=most))
        });
        let batch: Vec<_> = batch.collect();
        self.enter_by(way, entry, &batch);
    }
}
