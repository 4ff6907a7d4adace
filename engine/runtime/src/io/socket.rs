//! Binding and tuning UDP sockets.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    thread,
    time::Duration,
};

use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};

use super::{clock, sys};
use crate::{
    Error,
    error::Doing,
    limits::{RELEASE_PATIENCE, SOCKET_BUFFER_BYTES},
};

/// What the sockets on one port are like.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Port {
    /// The setting to name in errors.
    pub setting: &'static str,
    /// How many sockets share the port.
    pub sockets: usize,
    /// The payload byte that picks the socket. Without it, or if it is out of range, the kernel
    /// picks by the sender's address.
    pub steer_by: Option<usize>,
    pub gro: bool,
    /// Replies must leave from the address that was asked.
    pub answers: bool,
    /// Reads tell the hop limit that each datagram arrived with.
    pub hop_limits: bool,
    /// IP fragmentation is forbidden.
    pub between_nodes: bool,
}

impl Port {
    /// One socket with no special option.
    pub(crate) const fn plain(setting: &'static str) -> Port {
        Port {
            setting,
            sockets: 1,
            steer_by: None,
            gro: false,
            answers: false,
            hop_limits: false,
            between_nodes: false,
        }
    }

    /// Binds the port's sockets, in the order that steering counts them.
    pub(crate) fn bind(&self, address: SocketAddr) -> Result<Group, Error> {
        once_released(io::ErrorKind::AddrInUse, || self.try_bind(address))
            .map_err(|error| self.explain(address, error))
    }

    fn explain(&self, address: SocketAddr, error: io::Error) -> Error {
        let setting = self.setting;
        match error.raw_os_error() {
            Some(libc::EADDRINUSE) => Error::PortInUse { setting, address },
            Some(libc::EAFNOSUPPORT) => {
                Error::setting(setting, format!("{} is not an address of this host", address.ip()))
            }
            // No fault of the setting: the address may come up, so a supervisor should try again.
            Some(libc::EADDRNOTAVAIL) => {
                let cause =
                    format!("{} is not an address of this host, or not up yet", address.ip());
                Error::System {
                    action: format!("bind {address} for {setting}"),
                    cause: io::Error::new(error.kind(), cause).into(),
                }
            }
            _ => Error::System {
                action: format!("bind {address} for {setting}"),
                cause: error.into(),
            },
        }
    }

    pub(crate) fn try_bind(&self, address: SocketAddr) -> io::Result<Group> {
        // The first socket binds without `SO_REUSEPORT`, so it fails on a port that another group
        // holds where it would otherwise join that group and take its traffic.
        let first = self.open(address.ip())?;
        first.bind(&address.into())?;
        let address = first.local_addr()?.as_socket().unwrap_or(address);
        let mut sockets = vec![Arc::new(first)];
        if self.sockets > 1 {
            sockets[0].set_reuse_port(true)?;
            for _ in 1..self.sockets {
                let socket = self.open(address.ip())?;
                socket.set_reuse_port(true)?;
                socket.bind(&address.into())?;
                sockets.push(Arc::new(socket));
            }
            if let Some(Err(error)) = self.steer_by.map(|offset| steer(&sockets[0], offset)) {
                tracing::warn!(
                    "cannot steer datagrams on {address} to their shards, so more will cross cores: {error}"
                );
            }
        }
        Ok(Group { address, drops_seen: vec![0; sockets.len()], sockets })
    }

    fn open(&self, ip: IpAddr) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address((ip, 0).into()), Type::DGRAM, None)?;
        socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
        socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
        if ip.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        if self.gro {
            // Where the kernel lacks it, datagrams simply arrive one by one.
            _ = setsockopt(&socket, sockopt::UdpGroSegment, &true);
        }
        if self.answers && ip.is_unspecified() {
            match ip {
                IpAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?,
                IpAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?,
            }
        }
        if self.hop_limits {
            setsockopt(&socket, sockopt::Ipv4RecvTtl, &true)?;
            if ip.is_ipv6() {
                setsockopt(&socket, sockopt::Ipv6RecvHopLimit, &true)?;
            }
        }
        if self.between_nodes {
            sys::set_option(&socket, libc::SOL_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_DO)?;
            if ip.is_ipv6() {
                let forbid = libc::IPV6_PMTUDISC_DO;
                sys::set_option(&socket, libc::SOL_IPV6, libc::IPV6_MTU_DISCOVER, forbid)?;
            }
        }
        Ok(socket)
    }
}

/// Tries to `take` something for a while as long as it is `held`, perhaps by a process that has
/// just been killed.
pub(crate) fn once_released<T>(
    held: io::ErrorKind,
    mut take: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    let deadline = clock::now() + RELEASE_PATIENCE;
    loop {
        match take() {
            Err(error) if error.kind() == held && clock::now() < deadline => {
                thread::sleep(Duration::from_millis(10));
            }
            result => return result,
        }
    }
}

/// Has the kernel choose among the group's sockets by the payload byte at `offset`.
fn steer(socket: &Socket, offset: usize) -> nix::Result<()> {
    let step = |code: u32, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_B | libc::BPF_ABS, offset as u32),
        step(libc::BPF_RET | libc::BPF_A, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    setsockopt(socket, sockopt::AttachReusePortCbpf, &program)
}

/// The sockets of one port. Closing one would renumber the rest, so the group keeps them all.
pub(crate) struct Group {
    pub address: SocketAddr,
    pub sockets: Vec<Arc<Socket>>,
    drops_seen: Vec<u32>,
}

impl Group {
    /// What the kernel has dropped since the last call, for want of buffer space. Unlike
    /// `SO_RXQ_OVFL` this sees the end of a burst too, and costs the reads nothing.
    pub(crate) fn new_drops(&mut self) -> u64 {
        (self.sockets.iter().zip(&mut self.drops_seen))
            .map(|(socket, seen)| {
                let total = sys::kernel_drops(socket).unwrap_or(*seen);
                u64::from(total.wrapping_sub(std::mem::replace(seen, total)))
            })
            .sum()
    }

    /// The receive buffer that the kernel granted. It caps a request silently, and reports double.
    pub(crate) fn buffer_bytes(&self) -> usize {
        self.sockets[0].recv_buffer_size().unwrap_or(0) / 2
    }

    /// How to get the whole buffer, if the kernel granted less.
    pub(crate) fn buffer_advice(&self) -> Option<String> {
        (self.buffer_bytes() < SOCKET_BUFFER_BYTES).then(|| {
            format!("run sysctl -w net.core.rmem_max={SOCKET_BUFFER_BYTES} net.core.wmem_max={SOCKET_BUFFER_BYTES}")
        })
    }

    /// Whether the kernel knows segmentation offload. An older one would ignore the request, and
    /// send a whole batch as one datagram.
    pub(crate) fn has_gso(&self) -> bool {
        setsockopt(&self.sockets[0], sockopt::UdpGsoSegment, &0).is_ok()
    }
}

/// Binds `control` at `address` and `data` one port up. Port 0 finds a free pair.
pub(crate) fn bind_pair(
    address: SocketAddr,
    control: &Port,
    data: &Port,
) -> Result<(Group, Group), Error> {
    let above = |mut address: SocketAddr| {
        address.set_port(address.port().checked_add(1)?);
        Some(address)
    };
    if let Some(next) = above(address).filter(|_| address.port() != 0) {
        return Ok((control.bind(address)?, data.bind(next)?));
    }
    for _ in 0..100 {
        let first = control.bind(address)?;
        match above(first.address).map(|next| data.try_bind(next)) {
            Some(Ok(second)) => return Ok((first, second)),
            Some(Err(error)) if error.kind() != io::ErrorKind::AddrInUse => {
                return Err(data.explain(address, error));
            }
            _ => {}
        }
    }
    Err(io::ErrorKind::AddrInUse).doing("find two free ports in a row")
}

/// The address that stands for all of this host's: IPv6 and IPv4, or IPv4 where there is no IPv6.
pub(crate) fn wildcard() -> IpAddr {
    match Port::plain("listen").open(Ipv6Addr::UNSPECIFIED.into()) {
        Ok(_) => Ipv6Addr::UNSPECIFIED.into(),
        Err(_) => Ipv4Addr::UNSPECIFIED.into(),
    }
}

/// A free local address from which to reach `remote`: loopback for loopback.
pub(crate) fn local_for(remote: SocketAddr) -> SocketAddr {
    match (remote.is_ipv4(), remote.ip().is_loopback()) {
        (true, true) => (Ipv4Addr::LOCALHOST, 0).into(),
        (true, false) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        (false, true) => (Ipv6Addr::LOCALHOST, 0).into(),
        (false, false) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    }
}

/// A socket that sends to `remote` with `hop_limit`. It is connected, so it hears of refusals.
pub(crate) fn towards(remote: SocketAddr, hop_limit: u8) -> io::Result<Arc<Socket>> {
    let socket = Port::plain("forward-to").open(remote.ip())?;
    match remote {
        SocketAddr::V4(_) => socket.set_ttl_v4(hop_limit.into())?,
        SocketAddr::V6(_) => socket.set_unicast_hops_v6(hop_limit.into())?,
    }
    socket.connect(&remote.into())?;
    Ok(Arc::new(socket))
}

/// `address`, with an IPv4-mapped IP written as IPv4.
pub(crate) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

/// What the kernel has dropped on a short-lived socket.
pub(crate) fn total_drops(socket: &Socket) -> u64 {
    sys::kernel_drops(socket).unwrap_or(0).into()
}

/// Whether a socket bound to `local` can send to `remote`.
pub(crate) fn reaches(local: IpAddr, remote: IpAddr) -> bool {
    local == Ipv6Addr::UNSPECIFIED || local.is_ipv4() == remote.is_ipv4()
}

/// Whether `ip` is one of this host's addresses.
pub(crate) fn is_local(ip: IpAddr) -> bool {
    std::net::UdpSocket::bind((ip, 0)).is_ok()
}
