//! Finds the address to advertise for a node that listens on all of them.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket},
};

use nix::{ifaddrs::getifaddrs, net::if_::InterfaceFlags};

use super::socket;

/// The host's addresses that other hosts may reach and `listen` covers, likeliest first: those on
/// the interface of the default route, and IPv4 before IPv6.
pub(crate) fn candidates(listen: IpAddr) -> Vec<IpAddr> {
    let routes = fs::read_to_string("/proc/net/route").unwrap_or_default();
    let default = default_interface(&routes);
    let mut found: Vec<_> = (getifaddrs().into_iter().flatten())
        .filter(|interface| interface.flags.contains(InterfaceFlags::IFF_UP))
        .filter_map(|interface| {
            let address = interface.address?;
            let ip = match (address.as_sockaddr_in(), address.as_sockaddr_in6()) {
                (Some(v4), _) if !v4.ip().is_link_local() => IpAddr::from(v4.ip()),
                (_, Some(v6)) if !v6.ip().is_unicast_link_local() => v6.ip().into(),
                _ => return None,
            };
            Some((Some(&*interface.interface_name) != default, ip))
        })
        .filter(|&(_, ip)| !ip.is_loopback() && socket::reaches(listen, ip))
        .collect();
    found.sort_by_key(|&(off_default_route, ip)| (off_default_route, ip.is_ipv6()));
    found.into_iter().map(|(_, ip)| ip).collect()
}

/// The interface of the first route that has neither a destination nor a mask.
fn default_interface(routes: &str) -> Option<&str> {
    routes.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [interface, "00000000", _, _, _, _, _, "00000000", ..] => Some(interface),
        _ => None,
    })
}

/// Chooses among `candidates`: the address of the last run, since peers know the node by
/// it; else the one that routing uses toward a seed; else the likeliest.
pub(crate) fn choose(
    candidates: &[IpAddr],
    last: Option<IpAddr>,
    seeds: impl FnOnce() -> Vec<SocketAddr>,
) -> IpAddr {
    match *candidates {
        [] => Ipv4Addr::LOCALHOST.into(),
        [only] => only,
        [likeliest, ..] => (last.filter(|ip| candidates.contains(ip)))
            .or_else(|| seeds().into_iter().filter_map(toward).find(|ip| candidates.contains(ip)))
            .unwrap_or(likeliest),
    }
}

/// Connecting a UDP socket picks a route and sends nothing.
pub(super) fn toward(seed: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind(socket::local_for(seed)).ok()?;
    socket.connect(seed).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_address_wins_then_the_route_to_a_seed_then_the_likeliest() {
        let [first, routed, last, gone] = [9, 1, 7, 8].map(|host| IpAddr::from([127, 0, 0, host]));
        let (all, seeds) = ([first, routed, last], || vec![(routed, 7420).into()]);
        assert_eq!(choose(&all, Some(last), seeds), last);
        assert_eq!(choose(&all, Some(gone), seeds), routed);
        assert_eq!(choose(&all, None, Vec::new), first);
        assert_eq!(choose(&[], None, seeds), Ipv4Addr::LOCALHOST);
    }

    #[test]
    fn no_candidate_is_a_wildcard_or_of_the_wrong_version() {
        let found = candidates(Ipv4Addr::UNSPECIFIED.into());
        assert!(found.iter().all(|ip| ip.is_ipv4() && !ip.is_loopback()), "{found:?}");
        assert!(!choose(&found, None, Vec::new).is_unspecified());
    }

    #[test]
    fn the_default_route_is_found_among_others() {
        let routes = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\n\
            tun0\t00000000\t00000000\t0001\t0\t0\t0\t00000080\t0\n\
            eth1\t00000000\t0100000A\t0003\t0\t0\t0\t00000000\t0\n";
        assert_eq!(default_interface(routes), Some("eth1"));
    }
}
