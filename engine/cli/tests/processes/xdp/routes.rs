//! Next hops and addresses that change under a running node.

use std::net::{Ipv6Addr, SocketAddr};

use super::{
    add, bypassed, connect,
    hosts::{FAR, Hosts, NEAR, ip},
    wait_until_bypassed,
};
use crate::{cluster::Cluster, program::wait_until};

fn follows_the_kernel(family: usize) {
    let (hosts, mut cluster) = (Hosts::new(1), Cluster::empty());
    let (near, far) = (NEAR[family], FAR[family]);
    add(&mut cluster, near, &["--echo"]).client.set_ip(Ipv6Addr::UNSPECIFIED.into());
    cluster[0].start();
    cluster.settle();
    let node = &cluster[0];
    let at = |ip| SocketAddr::new(ip, node.client.port());
    let client = hosts.far(|| connect(node, at(near)));
    wait_until_bypassed(node, &client);

    hosts.far(|| ip("link set veth0 address 02:00:00:00:00:22"));
    wait_until_bypassed(node, &client);
    ip("link set veth0 address 02:00:00:00:00:11");
    hosts.far(|| ip(&format!("neigh replace {near} lladdr 02:00:00:00:00:11 dev veth0")));
    wait_until_bypassed(node, &client);

    // The far host now asks for nothing, so only the near kernel's own probe can refresh this.
    let table = ["arp_cache", "ndisc_cache"][family];
    ip(&format!("ntable change name {table} dev veth0 delay_probe 100"));
    ip(&format!("neigh replace {far} lladdr 02:00:00:00:00:22 dev veth0 nud stale"));
    wait_until("the kernel to check a stale neighbour", || {
        client.request("key", "").unwrap();
        ip(&format!("neigh show {far}")).contains("REACHABLE")
    });
    wait_until_bypassed(node, &client);

    // A route through another device leaves the replies to the kernel.
    hosts.link("veth1", 1);
    hosts.far(|| ip("address add fe80::2/64 dev veth1 nodad"));
    let detour = format!("{far} via inet6 fe80::2 dev veth1");
    ip("address add fe80::1/64 dev veth1 nodad");
    ip(&format!("route add {detour}"));
    wait_until("replies to take the other device", || {
        let before = bypassed(node);
        client.request("key", "").unwrap();
        let after = bypassed(node);
        after[0] > before[0] && after[1] == before[1]
    });
    ip(&format!("route del {detour}"));

    // Behind a router, the address itself is no neighbour.
    hosts.far(|| ip("address add fe80::2/64 dev veth0 nodad"));
    ip(&format!("route add {far} via inet6 fe80::2 dev veth0"));
    ip(&format!("neigh replace {far} lladdr 02:00:00:00:00:99 dev veth0"));
    wait_until_bypassed(node, &client);
    ip(&format!("neigh del {far} dev veth0"));

    let added = ["192.0.2.9", "2001:db8::9"][family];
    ip(&format!("address add {added} dev veth0{}", ["", " nodad"][family]));
    wait_until_bypassed(node, &hosts.far(|| connect(node, at(added.parse().unwrap()))));
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn as_root_neighbours_routes_and_addresses_are_followed_over_ipv4() {
    follows_the_kernel(0);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn as_root_neighbours_routes_and_addresses_are_followed_over_ipv6() {
    follows_the_kernel(1);
}
