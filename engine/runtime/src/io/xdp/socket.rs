//! One UDP port over AF_XDP, for a load generator that must outrun a node.

use std::{
    io,
    net::{SocketAddr, UdpSocket},
    os::fd::AsFd,
    time::Duration,
};

use nix::poll::{PollFd, PollFlags, ppoll};
use ringway_proto::DropReason;
use socket2::SockRef;

use super::{Bypass, Claim};
use crate::{
    Error,
    error::Doing,
    io::{Outgoing, Tally, advertise},
    limits::{
        UDP_BYTES_MAX,
        xdp::{CHUNK_BYTES, RECEIVE_RING, SEND_RETRY},
    },
};

/// It takes the whole device's XDP hook, so a host can have only one.
pub struct XdpSocket {
    bypass: Bypass,
    /// Holds the port, and carries what the bypass leaves to the kernel.
    socket: UdpSocket,
    buffer: Vec<u8>,
    tally: Tally,
    has_unsent: bool,
}

impl XdpSocket {
    /// What the receive ring holds, in the measure of a socket's buffer.
    pub const BUFFER_BYTES: usize = RECEIVE_RING as usize * CHUNK_BYTES;

    /// A free port on the device that leads to `target`.
    pub fn towards(target: SocketAddr) -> Result<XdpSocket, Error> {
        let open = || -> io::Result<_> {
            let ip = advertise::toward(target).ok_or(io::ErrorKind::NetworkUnreachable)?;
            let socket = UdpSocket::bind((ip, 0))?;
            socket.set_nonblocking(true)?;
            Ok((ip, Claim::new(0, &SockRef::from(&socket))?, socket))
        };
        let (ip, claim, socket) = open().doing(format_args!("open a socket to {target}"))?;
        let bypass = super::attach(&[ip], &[claim], 1)?.remove(0);
        let buffer = vec![0; UDP_BYTES_MAX];
        Ok(XdpSocket { bypass, socket, buffer, tally: Tally::default(), has_unsent: false })
    }

    /// Queues `bytes` as datagrams of `segment` bytes. What cannot be sent is lost, as it might be
    /// on the way.
    #[inline]
    pub fn push(&mut self, to: SocketAddr, bytes: &[u8], segment: usize) {
        let outgoing = Outgoing { segment, ..Outgoing::single(0, to, bytes) };
        if !self.bypass.send(&outgoing, &mut self.tally) {
            bytes.chunks(segment).for_each(|datagram| _ = self.socket.send_to(datagram, to));
        }
    }

    /// Sends what is queued.
    pub fn flush(&mut self) {
        self.has_unsent = self.bypass.flush(&mut self.tally);
    }

    /// Gives `take` each datagram of one batch, without blocking, and counts them.
    #[inline]
    pub fn receive(&mut self, mut take: impl FnMut(SocketAddr, &mut [u8])) -> usize {
        let mut count = 0;
        self.bypass.look();
        while self.bypass.advance(&mut self.tally)
            && let Some(incoming) = self.bypass.take()
        {
            take(incoming.from, incoming.bytes);
            count += 1;
        }
        self.flush();
        if count == 0
            && let Ok((length, from)) = self.socket.recv_from(&mut self.buffer)
        {
            take(from, &mut self.buffer[..length]);
            count += 1;
        }
        count
    }

    /// Waits until there is something to read, for at most `timeout`.
    pub fn wait(&self, timeout: Duration) {
        let timeout = if self.has_unsent { timeout.min(SEND_RETRY) } else { timeout };
        let descriptors = self.bypass.descriptors().chain([self.socket.as_fd()]);
        let mut readable: Vec<_> =
            descriptors.map(|it| PollFd::new(it, PollFlags::POLLIN)).collect();
        _ = ppoll(&mut readable, Some(timeout.into()), None);
    }

    /// How many datagrams the receive ring has had no room for.
    pub fn drops(&mut self) -> u64 {
        self.bypass.count_drops(&mut self.tally);
        self.tally.dropped.get(DropReason::XdpRingFull)
    }
}
