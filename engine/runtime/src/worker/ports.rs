//! A shard's sockets, by the names that the packet routine gives them.

use std::{io, mem, net::SocketAddr, sync::Arc};

use ringway_proto::{
    DropReason,
    data::{Arrival, Port, Read, Transmit, gateway::passes},
};
use socket2::Socket;

use crate::{
    io::{Outgoing, Reactor, hop_limit_of_lane, socket, xdp::Claim},
    limits::GATEWAYS_MAX,
};

/// The byte of a peer's or a client's datagram that names its shard.
pub(crate) const SHARD_BYTE: usize = 1;

const GATEWAYS: usize = 3;
const SESSIONS: usize = GATEWAYS + GATEWAYS_MAX;

#[inline]
pub(super) fn slot_of(port: Port) -> usize {
    match port {
        Port::Data => 0,
        Port::Client => 1,
        Port::Forward => 2,
        Port::Gateway(index) => GATEWAYS + usize::from(index),
        Port::Session(index) => SESSIONS + usize::from(index),
    }
}

#[inline]
fn port_of(slot: usize) -> Port {
    match slot {
        0 => Port::Data,
        1 => Port::Client,
        2 => Port::Forward,
        GATEWAYS..SESSIONS => Port::Gateway((slot - GATEWAYS) as u8),
        _ => Port::Session((slot - SESSIONS) as u16),
    }
}

/// The sockets that a shard starts with, and how to use them.
pub(crate) struct Wiring {
    pub sockets: Vec<(Port, Arc<Socket>)>,
    pub gso: bool,
}

impl Wiring {
    pub(super) fn claims(&self) -> io::Result<Vec<Claim>> {
        self.sockets.iter().map(|(port, socket)| Claim::new(slot_of(*port), socket)).collect()
    }
}

pub(super) struct Ports {
    pub reactor: Reactor,
    gso: bool,
    connect_failed: bool,
    /// The figure last reported, which must never fall.
    lost_in_transit: u64,
}

impl Ports {
    pub(super) fn new(mut reactor: Reactor, wiring: Wiring) -> io::Result<Ports> {
        for (port, socket) in wiring.sockets {
            reactor.add(slot_of(port), socket, wiring.gso)?;
        }
        Ok(Ports { reactor, gso: wiring.gso, connect_failed: false, lost_in_transit: 0 })
    }

    #[inline]
    pub(super) fn read(&mut self) -> Option<Read<'_>> {
        let incoming = self.reactor.take()?;
        let (port, from, local) = (port_of(incoming.slot), incoming.from, incoming.local);
        Some(Read {
            arrival: Arrival { port, from, local },
            segment_bytes: incoming.segment,
            // Only gateways ask for hop limits, and their reads are never joined.
            passes: incoming.hop_limit.map_or(0, passes::of_hop_limit),
            truncated: if incoming.truncated { incoming.count() as u64 } else { 0 },
            bytes: incoming.bytes,
        })
    }

    /// Sends `transmits`, and looks or waits for input.
    #[inline]
    pub(super) fn exchange(&mut self, transmits: &[Transmit], sleep: bool) -> io::Result<()> {
        for transmit in transmits {
            if matches!(transmit.port, Port::Forward | Port::Session(_))
                && self.reactor.peer(slot_of(transmit.port)) != Some(transmit.to)
            {
                self.connect(transmit.port, transmit.to)?;
            }
        }
        let outgoing = transmits.iter().map(|transmit| Outgoing {
            slot: slot_of(transmit.port),
            to: transmit.to,
            source: transmit.local,
            segment: transmit.segment_bytes,
            bytes: &transmit.bytes,
            hop_limit: match transmit.port {
                Port::Data => hop_limit_of_lane(transmit.bytes[SHARD_BYTE]),
                _ => (transmit.passes > 0).then(|| passes::hop_limit(transmit.passes)),
            },
            messages: transmit.messages,
        });
        self.reactor.exchange(outgoing, sleep)
    }

    /// Gives `port` a new socket to the server. Without one, the reactor counts what was to be sent.
    #[cold]
    fn connect(&mut self, port: Port, to: SocketAddr) -> io::Result<()> {
        self.close(port)?;
        let opened = socket::towards(to, passes::hop_limit(0))
            .and_then(|socket| self.reactor.add(slot_of(port), socket, self.gso));
        if let Err(error) = opened
            && !mem::replace(&mut self.connect_failed, true)
        {
            tracing::warn!(
                "cannot open a socket to {to}, and further failures are only counted: {error}"
            );
        }
        Ok(())
    }

    pub(super) fn close(&mut self, port: Port) -> io::Result<()> {
        if let Some(socket) = self.reactor.remove(slot_of(port))? {
            let drops = socket::total_drops(&socket);
            self.reactor.tally().dropped.add(DropReason::KernelBuffer, drops);
        }
        Ok(())
    }

    /// How many of the messages that peers' tallies show as `lost` no other reason has counted. The
    /// kernel has counted one for each read that it dropped, and the shard the `incomplete` ones.
    pub(super) fn lost_in_transit(&mut self, lost: u64, incomplete: u64) -> u64 {
        let ring_drops = self.reactor.tally().dropped.get(DropReason::XdpRingFull);
        let data = self.reactor.sockets_from(slot_of(Port::Data)).next();
        let counted = incomplete + ring_drops + data.map_or(0, socket::total_drops);
        self.lost_in_transit = self.lost_in_transit.max(lost.saturating_sub(counted));
        self.lost_in_transit
    }

    /// What the kernel has dropped on the sessions that are still open.
    pub(super) fn session_drops(&self) -> u64 {
        self.reactor.sockets_from(SESSIONS).map(socket::total_drops).sum()
    }
}
