//! Two hosts on a veth pair, in network namespaces that end with the test.

use std::{
    fs::File,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    os::fd::AsRawFd,
    process::{self, Command},
};

use nix::sched::{CloneFlags, setns, unshare};

use crate::program::{Finish, wait_until};

pub const NEAR: [IpAddr; 2] = addresses(1);
pub const FAR: [IpAddr; 2] = addresses(2);
pub const NEAR_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];

const fn addresses(host: u8) -> [IpAddr; 2] {
    let ipv6 = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host as u16);
    [IpAddr::V4(Ipv4Addr::new(192, 0, 2, host)), IpAddr::V6(ipv6)]
}

/// Runs `ip` on the host that this thread is on.
#[track_caller]
pub fn ip(arguments: &str) -> String {
    Command::new("ip").args(arguments.split(' ')).text()
}

/// The test's thread is on the near host, with the sockets and processes that it makes.
pub struct Hosts {
    near: File,
    far: File,
}

impl Hosts {
    /// Each has a device `veth0` with so many queues.
    pub fn new(queues: usize) -> Hosts {
        let [far, near] = [(); 2].map(|()| {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            ip("link set lo up");
            File::open("/proc/thread-self/ns/net").unwrap()
        });
        let hosts = Hosts { near, far };
        hosts.link("veth0", queues);
        ip("link set veth0 address 02:00:00:00:00:01");
        let address = |[ipv4, ipv6]: [IpAddr; 2]| {
            ip(&format!("address add {ipv4}/24 dev veth0"));
            ip(&format!("address add {ipv6}/64 dev veth0 nodad"));
        };
        address(NEAR);
        hosts.far(|| address(FAR));
        hosts
    }

    /// Adds a veth pair, whose ends both have `name`.
    pub fn link(&self, name: &str, queues: usize) {
        let end = format!("name {name} numrxqueues {queues} numtxqueues {queues}");
        let far = format!("/proc/{}/fd/{}", process::id(), self.far.as_raw_fd());
        ip(&format!("link add {end} up type veth peer {end} netns {far}"));
        self.far(|| ip(&format!("link set {name} up")));
        let is_up = || ip(&format!("link show {name}")).contains("state UP");
        wait_until("a link to come up", || is_up() && self.far(is_up));
    }

    /// Does something on the far host. A socket stays on the host where it was made.
    pub fn far<T>(&self, action: impl FnOnce() -> T) -> T {
        setns(&self.far, CloneFlags::CLONE_NEWNET).unwrap();
        let result = action();
        setns(&self.near, CloneFlags::CLONE_NEWNET).unwrap();
        result
    }
}
