//! Judges what leaves a shard, and says which messages each datagram holds.

use std::{net::SocketAddr, time::Duration};

use ringway_proto::{
    Epoch, Session,
    data::{Port, Transmit},
    limits::shard::LINGER,
    seal::Versions,
    snapshot::Snapshot,
    wire::client::{self, Notice},
};

use super::{
    Cargo, HostId, Ledger, Packet, Wiretap,
    ledger::Receiver,
    network::{CLIENT_PORT, FORWARD_PORT, loopback},
};
use crate::check::Breach;

pub(super) struct Inspector {
    host: HostId,
    shard: u8,
    versions: Versions,
    /// When the shard's last turn ended.
    last_turn: Duration,
}

impl Inspector {
    pub fn new(host: HostId, shard: u8, versions: Versions) -> Inspector {
        Inspector { host, shard, versions, last_turn: Duration::ZERO }
    }

    /// The datagrams of some sends, each with its cargo.
    pub fn packets(
        &self,
        transmits: &[Transmit],
        snapshot: &Snapshot,
        (wiretap, ledger): (&Wiretap, &Ledger),
        now: Duration,
    ) -> Result<Vec<Packet>, Breach> {
        let (mut to_nodes, mut others) = (Vec::new(), Vec::new());
        for sent in transmits {
            let from = match sent.port {
                Port::Data => snapshot.me.data_address(),
                Port::Client if sent.to.ip().is_loopback() => loopback(CLIENT_PORT),
                Port::Client => SocketAddr::new(snapshot.me.address.ip(), CLIENT_PORT),
                _ => loopback(FORWARD_PORT + u16::from(self.shard)),
            };
            let probe = sent.bytes.is_empty().then_some(&[][..]);
            for bytes in sent.datagrams().chain(probe) {
                let payloads: Vec<_> = match sent.port {
                    Port::Data => Vec::new(),
                    Port::Client => deliveries(bytes).map(|(_, (.., payload))| payload).collect(),
                    _ => lines(bytes).collect(),
                };
                let numbers = payloads.into_iter().map(|payload| ledger.identify(payload));
                let cargo = Cargo::of(numbers.collect::<Result<_, _>>()?);
                let packet = Packet { from, to: sent.to, layer: None, bytes: bytes.into(), cargo };
                if sent.port == Port::Data { &mut to_nodes } else { &mut others }.push(packet);
            }
        }
        if !(ledger.messages.is_empty() || to_nodes.is_empty()) {
            wiretap.label(&mut to_nodes, (&snapshot.keys, self.versions), ledger, now)?;
        }
        to_nodes.append(&mut others);
        Ok(to_nodes)
    }

    /// Ends a turn, whose deliveries and lines must be of keys that the node may serve.
    pub fn judge_turn(
        &mut self,
        transmits: &[Transmit],
        snapshot: &Snapshot,
        ledger: &mut Ledger,
        now: Duration,
    ) -> Result<(), Breach> {
        // A line's lease is checked when it joins a batch, which may have lingered since.
        let batched_after = std::mem::replace(&mut self.last_turn, now).saturating_sub(2 * LINGER);
        for sent in transmits.iter().filter(|sent| sent.port != Port::Data) {
            for bytes in sent.datagrams() {
                if sent.port == Port::Client {
                    // Each application must get epochs of its own, as if it were another node.
                    let holder = Session(snapshot.me.session.0 ^ u64::from(sent.to.port()));
                    let receiver = Receiver { holder, ..Receiver::of(self.host, snapshot) };
                    for (epoch, message) in deliveries(bytes) {
                        ledger.deliver(now, receiver, epoch, message)?;
                    }
                    continue;
                }
                for line in lines(bytes) {
                    let key = ledger.messages[ledger.identify(line)?].key;
                    ledger.owners.check_call(self.host, key, None, batched_after)?;
                }
            }
        }
        Ok(())
    }
}

/// An epoch, and a message as key, whether it is a request, and payload.
type Delivered<'a> = (Epoch, (&'a [u8], bool, &'a [u8]));

/// The deliveries in a datagram from the client port. Sealed ones are for clients, and have none.
fn deliveries(datagram: &[u8]) -> impl Iterator<Item = Delivered<'_>> {
    client::notices(datagram).flatten().filter_map(|notice| match notice {
        Notice::Deliver { epoch, key, payload, is_request, .. }
        | Notice::TimedDeliver { epoch, key, payload, is_request, .. } => {
            Some((epoch, (key, is_request, payload)))
        }
        _ => None,
    })
}

/// The lines in a datagram for a StatsD server. A probe has none.
pub(super) fn lines(datagram: &[u8]) -> impl Iterator<Item = &[u8]> {
    datagram.split(|&byte| byte == b'\n').filter(|line| !line.is_empty())
}
