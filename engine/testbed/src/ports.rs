//! Addresses that nothing else uses.

use std::{
    collections::HashSet,
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    os::fd::AsRawFd,
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use nix::sys::socket::{
    AddressFamily, SockFlag, SockType, SockaddrStorage, bind, setsockopt, socket, sockopt,
};

/// The ports that one node takes: control, data, client and admin, and one to spare.
const PORTS: u16 = 5;
/// So many blocks of them fit between the lowest port and the range that the kernel hands out.
const BLOCKS: u32 = 4000;
const LOWEST: u16 = 10_000;

/// A number that differs between programs that run side by side.
pub fn random() -> u32 {
    getrandom::u32().expect("the kernel has randomness")
}

/// A loopback address that nothing else on this machine is likely to use.
pub fn private_loopback() -> Ipv4Addr {
    let [a, b, c, _] = random().to_le_bytes();
    Ipv4Addr::new(127, a.max(1), b, c.clamp(1, 254))
}

/// The first of some ports that are free for UDP and TCP, and that this process has not handed out
/// lately. The kernel gives them to no client, so they stay free while a node restarts.
pub fn free_ports(host: IpAddr) -> SocketAddr {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(random() % BLOCKS));
    // Neither probe holds a port, since a child that another thread is starting has a copy of
    // every descriptor until it runs its program.
    let taken = udp_ports();
    let is_free = |port| !taken.contains(&port) && may_listen(SocketAddr::new(host, port));
    let next = |_| LOWEST + (NEXT.fetch_add(1, Ordering::Relaxed) % BLOCKS) as u16 * PORTS;
    let first = (0..BLOCKS).map(next).find(|&first| (first..first + PORTS).all(is_free));
    SocketAddr::new(host, first.unwrap_or_else(|| panic!("cannot bind any port on {host}")))
}

/// The ports of this network namespace's UDP sockets, on any address.
fn udp_ports() -> HashSet<u16> {
    let table = |name| fs::read_to_string(format!("/proc/thread-self/net/{name}"));
    let tables: String = ["udp", "udp6"].into_iter().flat_map(table).collect();
    let port = |row: &str| {
        let (_, port) = row.split_whitespace().nth(1)?.split_once(':')?;
        u16::from_str_radix(port, 16).ok()
    };
    tables.lines().filter_map(port).collect()
}

/// A socket that shares its address and does not listen stands in no listener's way.
fn may_listen(address: SocketAddr) -> bool {
    let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let bound = socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC, None).and_then(|probe| {
        setsockopt(&probe, sockopt::ReuseAddr, &true)?;
        bind(probe.as_raw_fd(), &SockaddrStorage::from(address))
    });
    bound.is_ok()
}

/// The same host, so many ports higher.
pub fn above(address: SocketAddr, ports: u16) -> SocketAddr {
    SocketAddr::new(address.ip(), address.port() + ports)
}
