//! A socket whose traffic may bypass the kernel.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use nix::sys::socket::{getsockopt, sockopt};
use socket2::Socket;

use crate::io::socket::reaches;

/// What the kernel would do for a socket, read from the socket so that both ways agree.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    /// The socket's place in the reactor.
    pub(super) slot: usize,
    pub(super) bound: SocketAddr,
    /// Reads tell the address that was asked.
    pub(super) tells_local: bool,
    pub(super) tells_hop_limit: bool,
    /// What sends start with, over IPv4 and over IPv6.
    hop_limits: [u8; 2],
}

impl Claim {
    pub(crate) fn new(slot: usize, socket: &Socket) -> io::Result<Claim> {
        let bound = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidInput)?;
        let (tells_local, ipv6_hop_limit) = match bound {
            SocketAddr::V4(_) => (getsockopt(socket, sockopt::Ipv4PacketInfo)?, 0),
            SocketAddr::V6(_) => {
                (getsockopt(socket, sockopt::Ipv6RecvPacketInfo)?, socket.unicast_hops_v6()?)
            }
        };
        Ok(Claim {
            slot,
            bound,
            tells_local,
            tells_hop_limit: getsockopt(socket, sockopt::Ipv4RecvTtl)?,
            hop_limits: [socket.ttl_v4()? as u8, ipv6_hop_limit as u8],
        })
    }

    /// Whether the socket gets what is sent to its port at `ip`, an address of this host.
    #[inline]
    pub(super) fn covers(&self, ip: IpAddr) -> bool {
        let bound = self.bound.ip();
        bound == ip || bound.is_unspecified() && reaches(bound, ip)
    }

    #[inline]
    pub(super) fn hop_limit_to(&self, ip: IpAddr) -> u8 {
        self.hop_limits[usize::from(ip.is_ipv6())]
    }
}
