//! The kernel's routes and neighbours: looking them up, and hearing of changes.

use std::{
    io,
    net::IpAddr,
    os::fd::{AsFd, BorrowedFd},
};

use super::{
    netlink::{self, Attributes, Netlink},
    packet::{Mac, UDP},
    program::octets,
};

/// An `rtmsg` and an `ndmsg` are equally long.
const HEAD_BYTES: usize = 12;
const RTAX_MTU: u16 = 2;
const RTA_VIA: u16 = 18;
const RTA_ENCAP: u16 = 22;
const RTA_IP_PROTO: u16 = 27;
const RTNLGRP_NEXTHOP: u32 = 32;

/// How the kernel would send to an address.
pub(super) struct Route {
    /// The address itself, or a router.
    pub neighbour: IpAddr,
    pub source: IpAddr,
    /// The route's own MTU, or what path discovery has found.
    pub mtu: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Neighbour {
    pub mac: Mac,
    /// The kernel will check it when it next sends there itself.
    pub is_stale: bool,
}

/// Looks up what leaves by one device.
pub(super) struct Routes {
    netlink: Netlink,
    device: u32,
}

impl Routes {
    pub(super) fn new(device: u32) -> io::Result<Routes> {
        Ok(Routes { netlink: Netlink::new(libc::NETLINK_ROUTE, &[])?, device })
    }

    /// The route to `to`, if it is a plain one through the device.
    pub(super) fn route(&mut self, to: IpAddr, from: Option<IpAddr>) -> Option<Route> {
        let (destination, source) = (octets(to), from.map(octets).unwrap_or_default());
        let mut head = [0; HEAD_BYTES];
        head[..3].copy_from_slice(&[
            family(to),
            destination.len() as u8 * 8,
            source.len() as u8 * 8,
        ]);
        let mut asked = vec![(libc::RTA_DST, &destination[..]), (RTA_IP_PROTO, &[UDP])];
        asked.extend(from.map(|_| (libc::RTA_SRC, &source[..])));
        let body = self.netlink.ask(libc::RTM_GETROUTE, &head, &asked).ok()?;
        let found = Attributes::after(HEAD_BYTES, body);
        let is_plain = body.get(7) == Some(&libc::RTN_UNICAST)
            && found.number(libc::RTA_OIF) == Some(self.device)
            && found.get(RTA_ENCAP).is_none();
        // A router of the other family comes after that family's number.
        let via = found.get(RTA_VIA).and_then(|via| netlink::ip(via.get(2..)?));
        let source = from.or(found.ip(libc::RTA_PREFSRC))?;
        (is_plain && family(source) == family(to)).then(|| Route {
            neighbour: found.ip(libc::RTA_GATEWAY).or(via).unwrap_or(to),
            source,
            mtu: found.nested(libc::RTA_METRICS).number(RTAX_MTU).map(|mtu| mtu as usize),
        })
    }

    pub(super) fn neighbour(&mut self, ip: IpAddr) -> Option<Neighbour> {
        let head = [[family(ip), 0, 0, 0], self.device.to_ne_bytes(), [0; 4]];
        let asked = [(libc::NDA_DST, &octets(ip)[..])];
        neighbour(self.netlink.ask(libc::RTM_GETNEIGH, head.as_flattened(), &asked).ok()?)
    }
}

fn family(ip: IpAddr) -> u8 {
    (if ip.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 }) as u8
}

/// The kernel gives a MAC only while it would use it.
fn neighbour(body: &[u8]) -> Option<Neighbour> {
    Some(Neighbour {
        mac: Attributes::after(HEAD_BYTES, body).get(libc::NDA_LLADDR)?.try_into().ok()?,
        is_stale: netlink::short(body, 8)? & libc::NUD_STALE != 0,
    })
}

pub(super) enum Change {
    /// A neighbour's entry now has this MAC, or none.
    Neighbour(IpAddr, Option<Mac>),
    /// The device, its addresses or any route may differ.
    Other,
}

/// Readable once something has changed.
pub(super) struct Changes(Netlink);

impl Changes {
    pub(super) fn new() -> io::Result<Changes> {
        let groups = [
            libc::RTNLGRP_LINK,
            libc::RTNLGRP_NEIGH,
            libc::RTNLGRP_IPV4_IFADDR,
            libc::RTNLGRP_IPV4_ROUTE,
            libc::RTNLGRP_IPV4_RULE,
            libc::RTNLGRP_IPV6_IFADDR,
            libc::RTNLGRP_IPV6_ROUTE,
            libc::RTNLGRP_IPV6_RULE,
            RTNLGRP_NEXTHOP,
        ];
        Netlink::new(libc::NETLINK_ROUTE, &groups).map(Changes)
    }

    /// Gives `take` all that has happened and may concern `device`.
    pub(super) fn drain(&mut self, device: u32, mut take: impl FnMut(Change)) {
        loop {
            match self.0.read() {
                Ok(notices) => notices.filter_map(|it| change(device, it)).for_each(&mut take),
                // Some notices found no room.
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => take(Change::Other),
                Err(_) => return,
            }
        }
    }
}

fn change(device: u32, (kind, body): (u16, &[u8])) -> Option<Change> {
    // The heads of links, addresses and neighbours all have the device there.
    let is_ours = netlink::number(body, 4) == Some(device);
    match kind {
        libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH => {
            let ip = Attributes::after(HEAD_BYTES, body).ip(libc::NDA_DST).filter(|_| is_ours)?;
            let now = neighbour(body).filter(|_| kind == libc::RTM_NEWNEIGH);
            Some(Change::Neighbour(ip, now.map(|neighbour| neighbour.mac)))
        }
        libc::RTM_NEWLINK | libc::RTM_DELLINK | libc::RTM_NEWADDR | libc::RTM_DELADDR => {
            is_ours.then_some(Change::Other)
        }
        _ => Some(Change::Other),
    }
}

impl AsFd for Changes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
