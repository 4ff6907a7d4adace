//! Socket addresses and control messages, in the kernel's layout.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use super::{Incoming, Outgoing};

/// Room for a `sockaddr_in6`, rounded up so that what follows is aligned.
pub(super) const NAME_BYTES: usize = 32;
/// Room for a segment size, a packet's local address and a hop limit.
pub(super) const CONTROL_BYTES: usize = 96;

const WORD: usize = size_of::<usize>();
/// A control message starts with its length, level and type.
const PREFIX: usize = WORD + 8;

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// Writes `address` and returns its length. A dual-stack socket takes either family.
pub(super) fn write_name(address: SocketAddr, name: &mut [u8; NAME_BYTES]) -> usize {
    *name = [0; NAME_BYTES];
    name[2..4].copy_from_slice(&address.port().to_be_bytes());
    match address {
        SocketAddr::V4(address) => {
            name[..2].copy_from_slice(&(libc::AF_INET as u16).to_ne_bytes());
            name[4..8].copy_from_slice(&address.ip().octets());
            size_of::<libc::sockaddr_in>()
        }
        SocketAddr::V6(address) => {
            name[..2].copy_from_slice(&(libc::AF_INET6 as u16).to_ne_bytes());
            name[8..24].copy_from_slice(&address.ip().octets());
            name[24..28].copy_from_slice(&address.scope_id().to_ne_bytes());
            size_of::<libc::sockaddr_in6>()
        }
    }
}

/// Reads an address. IPv4 senders come out as IPv4, also on a dual-stack socket.
fn read_name(name: &[u8]) -> Option<SocketAddr> {
    let port = u16::from_be_bytes(field(name, 2)?);
    match i32::from(u16::from_ne_bytes(field(name, 0)?)) {
        libc::AF_INET => Some((Ipv4Addr::from(field::<4>(name, 4)?), port).into()),
        libc::AF_INET6 => Some(match Ipv6Addr::from(field::<16>(name, 8)?).to_canonical() {
            IpAddr::V4(ip) => (ip, port).into(),
            IpAddr::V6(ip) => {
                SocketAddrV6::new(ip, port, 0, u32::from_ne_bytes(field(name, 24)?)).into()
            }
        }),
        _ => None,
    }
}

/// Writes the control messages that `outgoing` needs, and returns their length.
pub(super) fn write_control(outgoing: &Outgoing<'_>, control: &mut [u8; CONTROL_BYTES]) -> usize {
    let mut used = 0;
    let mut append = |level: i32, kind: i32, size: usize, offset: usize, value: &[u8]| {
        let message = &mut control[used..used + (PREFIX + size).next_multiple_of(WORD)];
        message.fill(0);
        message[..WORD].copy_from_slice(&(PREFIX + size).to_ne_bytes());
        message[WORD..WORD + 4].copy_from_slice(&level.to_ne_bytes());
        message[WORD + 4..PREFIX].copy_from_slice(&kind.to_ne_bytes());
        message[PREFIX + offset..][..value.len()].copy_from_slice(value);
        used += message.len();
    };
    if outgoing.bytes.len() > outgoing.segment {
        append(libc::SOL_UDP, libc::UDP_SEGMENT, 2, 0, &(outgoing.segment as u16).to_ne_bytes());
    }
    if let Some(hop_limit) = outgoing.hop_limit {
        let (level, kind) = match outgoing.to {
            SocketAddr::V4(_) => (libc::SOL_IP, libc::IP_TTL),
            SocketAddr::V6(_) => (libc::SOL_IPV6, libc::IPV6_HOPLIMIT),
        };
        append(level, kind, 4, 0, &i32::from(hop_limit).to_ne_bytes());
    }
    // The interface index stays 0, since it would override the address.
    match outgoing.source {
        Some(IpAddr::V4(ip)) => append(libc::SOL_IP, libc::IP_PKTINFO, 12, 4, &ip.octets()),
        Some(IpAddr::V6(ip)) => append(libc::SOL_IPV6, libc::IPV6_PKTINFO, 20, 0, &ip.octets()),
        None => {}
    }
    used
}

/// Describes what a read on `slot` returned.
#[inline]
pub(super) fn read<'a>(
    slot: usize,
    name: &[u8],
    mut control: &[u8],
    flags: i32,
    bytes: &'a mut [u8],
) -> Incoming<'a> {
    let from = read_name(name);
    let mut incoming = Incoming {
        slot,
        from: from.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into()),
        local: None,
        hop_limit: None,
        segment: bytes.len().max(1),
        bytes,
        truncated: from.is_none() || flags & (libc::MSG_TRUNC | libc::MSG_CTRUNC) != 0,
    };
    while let Some(length) = field(control, 0).map(usize::from_ne_bytes)
        && let Some(value) = control.get(PREFIX..length)
    {
        let int = |at| field(control, at).map(i32::from_ne_bytes);
        match (int(WORD), int(WORD + 4)) {
            (Some(libc::SOL_UDP), Some(libc::UDP_GRO)) => {
                incoming.segment =
                    int(PREFIX).map_or(incoming.segment, |size| size.max(1) as usize);
            }
            (Some(libc::SOL_IP), Some(libc::IP_PKTINFO)) => {
                incoming.local = field::<4>(value, 4).map(IpAddr::from);
            }
            (Some(libc::SOL_IPV6), Some(libc::IPV6_PKTINFO)) => {
                incoming.local = field::<16>(value, 0).map(|ip| IpAddr::from(ip).to_canonical());
            }
            (Some(libc::SOL_IP), Some(libc::IP_TTL))
            | (Some(libc::SOL_IPV6), Some(libc::IPV6_HOPLIMIT)) => {
                incoming.hop_limit = int(PREFIX).map(|limit| limit as u8);
            }
            _ => {}
        }
        control = control.get(length.next_multiple_of(WORD)..).unwrap_or_default();
    }
    incoming
}
