//! Addresses that nothing else uses.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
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
    let is_free =
        |port| UdpSocket::bind((host, port)).is_ok() && TcpListener::bind((host, port)).is_ok();
    let next = |_| LOWEST + (NEXT.fetch_add(1, Ordering::Relaxed) % BLOCKS) as u16 * PORTS;
    let first = (0..BLOCKS).map(next).find(|&first| (first..first + PORTS).all(is_free));
    SocketAddr::new(host, first.unwrap_or_else(|| panic!("cannot bind any port on {host}")))
}

/// The same host, so many ports higher.
pub fn above(address: SocketAddr, ports: u16) -> SocketAddr {
    SocketAddr::new(address.ip(), address.port() + ports)
}
