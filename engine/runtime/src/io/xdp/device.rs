//! What the kernel says about a network device. Nothing here changes one.

use std::{io, net::IpAddr};

use nix::{ifaddrs::getifaddrs, net::if_::if_nametoindex};

use super::{
    netlink::{self, Attributes, Netlink},
    packet::Mac,
};
use crate::{io::sys, limits::xdp::ADDRESSES_MAX};

/// An `ifinfomsg`.
const LINK_HEAD_BYTES: usize = 16;
const IFLA_XDP_ATTACHED: u16 = 2;
const ETHTOOL_GDRVINFO: u32 = 0x03;
const ETHTOOL_GCHANNELS: u32 = 0x3c;

const NETDEV_CMD_DEV_GET: u8 = 1;
const NETDEV_A_DEV_IFINDEX: u16 = 1;
const NETDEV_A_DEV_XDP_FEATURES: u16 = 3;
const FEATURE_REDIRECT: u64 = 1 << 1;
const FEATURE_ZERO_COPY: u64 = 1 << 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Device {
    pub index: u32,
    pub name: String,
    pub is_ethernet: bool,
    pub is_running: bool,
    pub has_program: bool,
    pub mac: Mac,
    pub mtu: usize,
    pub addresses: Vec<IpAddr>,
}

pub(super) struct Driver {
    pub name: String,
    pub queues: u32,
    /// Unknown before Linux 6.3.
    pub has_xdp: Option<bool>,
    pub has_zero_copy: Option<bool>,
}

impl Device {
    /// The device of the first of `addresses` that is on one, loopback aside.
    pub(super) fn with_any(addresses: &[IpAddr]) -> io::Result<Option<Device>> {
        let all = all_addresses()?;
        let name = addresses.iter().find_map(|ip| all.iter().find(|(_, it)| it == ip));
        name.map(|(name, _)| Device::read(if_nametoindex(name.as_str())?)).transpose()
    }

    pub(super) fn read(index: u32) -> io::Result<Device> {
        let mut netlink = Netlink::new(libc::NETLINK_ROUTE, &[])?;
        let head = [0, index, 0, 0].map(u32::to_ne_bytes);
        let body = netlink.ask(libc::RTM_GETLINK, head.as_flattened(), &[])?;
        let attributes = Attributes::after(LINK_HEAD_BYTES, body);
        let name = attributes.text(libc::IFLA_IFNAME);
        let mac = attributes.get(libc::IFLA_ADDRESS).and_then(|mac| mac.try_into().ok());
        let attached = attributes.nested(libc::IFLA_XDP).get(IFLA_XDP_ATTACHED);
        let own = all_addresses()?.into_iter().filter(|(device, _)| *device == name);
        Ok(Device {
            index,
            is_ethernet: netlink::short(body, 2) == Some(libc::ARPHRD_ETHER),
            is_running: netlink::number(body, 8).unwrap_or(0) & libc::IFF_RUNNING as u32 != 0,
            has_program: attached.is_some_and(|mode| mode != [0]),
            mac: mac.unwrap_or_default(),
            mtu: attributes.number(libc::IFLA_MTU).unwrap_or(0) as usize,
            addresses: own.map(|(_, ip)| ip).take(ADDRESSES_MAX).collect(),
            name,
        })
    }

    pub(super) fn driver(&self) -> Driver {
        let ask = |command| sys::ethtool(&self.name, command).unwrap_or([0; _]);
        let channels = ask(ETHTOOL_GCHANNELS);
        let [receive_only, combined] = [20, 32].map(|at| netlink::number(&channels, at));
        let features = self.xdp_features();
        Driver {
            name: netlink::text(&ask(ETHTOOL_GDRVINFO)[4..]),
            queues: (receive_only.unwrap_or(0) + combined.unwrap_or(0)).max(1),
            has_xdp: features.map(|features| features & FEATURE_REDIRECT != 0),
            has_zero_copy: features.map(|features| features & FEATURE_ZERO_COPY != 0),
        }
    }

    fn xdp_features(&self) -> Option<u64> {
        let mut netlink = Netlink::new(libc::NETLINK_GENERIC, &[]).ok()?;
        let mut ask = |family, command, attribute: (u16, &[u8]), wanted| {
            let body = netlink.ask(family, &[command, 1, 0, 0], &[attribute]).ok()?;
            Some(Attributes::after(4, body).get(wanted)?.to_vec())
        };
        let name = (libc::CTRL_ATTR_FAMILY_NAME as u16, &b"netdev\0"[..]);
        let (control, get) = (libc::GENL_ID_CTRL as u16, libc::CTRL_CMD_GETFAMILY as u8);
        let family =
            netlink::short(&ask(control, get, name, libc::CTRL_ATTR_FAMILY_ID as u16)?, 0)?;
        let index = (NETDEV_A_DEV_IFINDEX, &self.index.to_ne_bytes()[..]);
        let features = ask(family, NETDEV_CMD_DEV_GET, index, NETDEV_A_DEV_XDP_FEATURES)?;
        Some(u64::from_ne_bytes(features.try_into().ok()?))
    }
}

/// Every address that another host may send to without naming a link, with its device's name.
fn all_addresses() -> io::Result<Vec<(String, IpAddr)>> {
    let found = getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        let ip = match (address.as_sockaddr_in(), address.as_sockaddr_in6()) {
            (Some(v4), _) => IpAddr::from(v4.ip()),
            (_, Some(v6)) if !v6.ip().is_unicast_link_local() => v6.ip().into(),
            _ => return None,
        };
        let is_loopback = interface.flags.bits() & libc::IFF_LOOPBACK != 0 || ip.is_loopback();
        // An address may have a label, such as `eth0:1`.
        let name = interface.interface_name.split(':').next()?;
        (!is_loopback).then(|| (name.into(), ip))
    });
    Ok(found.collect())
}
