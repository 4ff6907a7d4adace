//! Ethernet, IP and UDP headers, with their checksums.

use std::{
    net::{IpAddr, SocketAddr},
    ops::Range,
};

use ringway_proto::DropReason;

pub(super) type Mac = [u8; 6];

pub(super) const ETHERNET_BYTES: usize = 14;
pub(super) const IPV4_BYTES: usize = 20;
pub(super) const IPV6_BYTES: usize = 40;
pub(super) const UDP_BYTES: usize = 8;

pub(super) const TYPE_IPV4: [u8; 2] = [0x08, 0x00];
pub(super) const TYPE_IPV6: [u8; 2] = [0x86, 0xdd];
/// Version 4, and a header with no options.
pub(super) const PLAIN_IPV4: u8 = 0x45;
/// The "more fragments" flag and the fragment's offset.
pub(super) const FRAGMENT_BITS: [u8; 2] = [0x3f, 0xff];
pub(super) const UDP: u8 = 17;
const DONT_FRAGMENT: u8 = 0x40;

/// What the IP and UDP headers say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Envelope {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub hop_limit: u8,
}

/// The bytes of IP and UDP header in a datagram for `to`.
#[inline]
pub(super) fn overhead(to: IpAddr) -> usize {
    UDP_BYTES + if to.is_ipv4() { IPV4_BYTES } else { IPV6_BYTES }
}

/// Checks a frame, and finds its payload. Only a whole UDP datagram with plain headers will do.
#[inline]
pub(super) fn read(frame: &[u8]) -> Result<(Envelope, Range<usize>), DropReason> {
    let (ethernet, rest) = split::<ETHERNET_BYTES>(frame)?;
    let (from, to, hop_limit, addresses, length, rest): (IpAddr, IpAddr, _, _, _, _) =
        match field(ethernet, 12) {
            TYPE_IPV4 => {
                let (ip, rest) = split::<IPV4_BYTES>(rest)?;
                let is_fragment = number(ip, 6) & u16::from_be_bytes(FRAGMENT_BITS) != 0;
                if ip[0] != PLAIN_IPV4 || is_fragment || ip[9] != UDP {
                    return Err(DropReason::Malformed);
                }
                if fold(sum(ip)) != u16::MAX {
                    return Err(DropReason::BadChecksum);
                }
                let length = number(ip, 2).saturating_sub(IPV4_BYTES as u16);
                let [from, to] = [12, 16].map(|at| field::<4>(ip, at).into());
                (from, to, ip[8], sum(&ip[12..]), length, rest)
            }
            TYPE_IPV6 => {
                let (ip, rest) = split::<IPV6_BYTES>(rest)?;
                if ip[0] >> 4 != 6 || ip[6] != UDP {
                    return Err(DropReason::Malformed);
                }
                let [from, to] = [8, 24].map(|at| field::<16>(ip, at).into());
                (from, to, ip[7], sum(&ip[8..]), number(ip, 4), rest)
            }
            _ => return Err(DropReason::Malformed),
        };
    // Short frames are padded.
    let datagram = rest.get(..length.into()).ok_or(DropReason::Truncated)?;
    let (udp, payload) = split::<UDP_BYTES>(datagram)?;
    if number(udp, 4) != length {
        return Err(DropReason::Malformed);
    }
    let pseudo = pseudo_header(addresses, length);
    let is_sound = match u16::from_ne_bytes(field(udp, 6)) {
        // Only IPv4 lets a sender do without.
        0 => from.is_ipv4(),
        // A sender on this machine leaves all but the pseudo-header to a card, and veth has none.
        checksum => checksum == fold(pseudo) || fold(pseudo + sum(datagram)) == u16::MAX,
    };
    if !is_sound {
        return Err(DropReason::BadChecksum);
    }
    let (from, to) = ((from, number(udp, 0)).into(), (to, number(udp, 2)).into());
    let start = frame.len() - rest.len() + UDP_BYTES;
    Ok((Envelope { from, to, hop_limit }, start..start + payload.len()))
}

/// Fills `frame`, and returns its length. `macs` are the receiver's and the sender's.
#[inline]
pub(super) fn write(
    frame: &mut [u8],
    macs: &[Mac; 2],
    envelope: &Envelope,
    payload: &[u8],
) -> usize {
    let Envelope { from, to, hop_limit } = *envelope;
    let length = (UDP_BYTES + payload.len()) as u16;
    let mut end = 0;
    let mut put = |bytes: &[u8]| {
        frame[end..end + bytes.len()].copy_from_slice(bytes);
        end += bytes.len();
    };
    put(macs.as_flattened());
    let addresses = match (from.ip(), to.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            let [high, low] = (length + IPV4_BYTES as u16).to_be_bytes();
            // What cannot be fragmented needs no identification (RFC 6864).
            let mut head = [PLAIN_IPV4, 0, high, low, 0, 0, DONT_FRAGMENT, 0, hop_limit, UDP, 0, 0];
            let addresses = sum(&from.octets()) + sum(&to.octets());
            let checksum = !fold(sum(&head) + addresses);
            head[10..].copy_from_slice(&checksum.to_ne_bytes());
            put(&TYPE_IPV4);
            put(&head);
            put(&from.octets());
            put(&to.octets());
            addresses
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            let [high, low] = length.to_be_bytes();
            put(&TYPE_IPV6);
            put(&[6 << 4, 0, 0, 0, high, low, UDP, hop_limit]);
            put(&from.octets());
            put(&to.octets());
            sum(&from.octets()) + sum(&to.octets())
        }
        _ => unreachable!("a route's source is of its destination's family"),
    };
    let mut udp = [from.port(), to.port(), length, 0].map(u16::to_be_bytes);
    let total = pseudo_header(addresses, length) + sum(udp.as_flattened()) + sum(payload);
    // Zero would mean that there is no checksum.
    udp[3] = Some(!fold(total)).filter(|&it| it != 0).unwrap_or(u16::MAX).to_ne_bytes();
    put(udp.as_flattened());
    put(payload);
    end
}

#[inline]
fn split<const N: usize>(bytes: &[u8]) -> Result<(&[u8; N], &[u8]), DropReason> {
    bytes.split_first_chunk().ok_or(DropReason::Truncated)
}

#[inline]
fn field<const N: usize>(header: &[u8], at: usize) -> [u8; N] {
    *header[at..].first_chunk().expect("the field is inside its header")
}

#[inline]
fn number(header: &[u8], at: usize) -> u16 {
    u16::from_be_bytes(field(header, at))
}

#[inline]
fn pseudo_header(addresses: u64, length: u16) -> u64 {
    addresses + u64::from(u16::from(UDP).to_be()) + u64::from(length.to_be())
}

/// An Internet checksum may add words of any even width in either byte order (RFC 1071).
#[inline]
fn sum(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let last = std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
    let value = |word: &[u8; 4]| u64::from(u32::from_ne_bytes(*word));
    words.iter().map(value).sum::<u64>() + value(&last)
}

/// The ones' complement sum, which is zero only if every word was.
#[inline]
fn fold(sum: u64) -> u16 {
    let (half, carry) = (sum as u32).overflowing_add((sum >> 32) as u32);
    let half = half + u32::from(carry);
    let (quarter, carry) = (half as u16).overflowing_add((half >> 16) as u16);
    quarter + u16::from(carry)
}
