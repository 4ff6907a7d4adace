//! UDP ports over AF_XDP, for a load generator that must outrun a node.

use std::{
    io,
    net::{SocketAddr, UdpSocket},
    time::Duration,
};

use ringway_proto::DropReason;
use socket2::SockRef;

use super::{Bypass, Claim};
use crate::{
    Error,
    error::Doing,
    io::{Outgoing, Tally, advertise},
    limits::xdp::{CHUNK_BYTES, RECEIVE_RING, SEND_RETRY},
};

/// Some ports, numbered from 0. It takes the device's one XDP hook, and reads nothing that the
/// program leaves to the kernel, such as fragments.
pub struct XdpSocket {
    bypass: Bypass,
    /// They hold the ports, and send while no next hop is known.
    sockets: Vec<UdpSocket>,
    tally: Tally,
    has_unsent: bool,
}

impl XdpSocket {
    /// What the receive ring holds, in the measure of a socket's buffer.
    pub const BUFFER_BYTES: usize = RECEIVE_RING as usize * CHUNK_BYTES;

    /// So many free `ports` on the device that leads to `target`.
    pub fn towards(target: SocketAddr, ports: usize) -> Result<XdpSocket, Error> {
        let action = format!("open a socket to {target}");
        let ip =
            advertise::toward(target).ok_or(io::ErrorKind::NetworkUnreachable).doing(&action)?;
        let open = |port| {
            let socket = UdpSocket::bind((ip, 0))?;
            Ok((Claim::new(port, &SockRef::from(&socket))?, socket))
        };
        let opened: io::Result<(Vec<_>, Vec<_>)> = (0..ports).map(open).collect();
        let (claims, sockets) = opened.doing(&action)?;
        let bypass = super::attach(&[ip], &claims, 1)?.remove(0);
        Ok(XdpSocket { bypass, sockets, tally: Tally::default(), has_unsent: false })
    }

    /// Queues `bytes` as datagrams of `segment` bytes. What cannot be sent is lost, as it might be
    /// on the way.
    #[inline]
    pub fn push(&mut self, port: usize, to: SocketAddr, bytes: &[u8], segment: usize) {
        let outgoing = Outgoing { segment, ..Outgoing::single(port, to, bytes) };
        if !self.bypass.send(&outgoing, &mut self.tally) {
            bytes.chunks(segment).for_each(|datagram| _ = self.sockets[port].send_to(datagram, to));
        }
    }

    /// Sends what is queued.
    pub fn flush(&mut self) {
        self.has_unsent = self.bypass.flush(&mut self.tally);
    }

    /// Gives `take` each datagram of one batch with its port and sender, without blocking.
    #[inline]
    pub fn receive(&mut self, mut take: impl FnMut(usize, SocketAddr, &mut [u8])) {
        self.bypass.look();
        while self.bypass.advance(&mut self.tally)
            && let Some(incoming) = self.bypass.take()
        {
            take(incoming.slot, incoming.from, incoming.bytes);
        }
        self.flush();
    }

    /// Waits until there is something to read, for at most `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        let timeout = if self.has_unsent { timeout.min(SEND_RETRY) } else { timeout };
        self.bypass.sleep(None, Some(timeout)).map(drop)
    }

    /// How many datagrams the receive ring has had no room for.
    pub fn drops(&mut self) -> u64 {
        self.bypass.count_drops(&mut self.tally);
        self.tally.dropped.get(DropReason::XdpRingFull)
    }
}
