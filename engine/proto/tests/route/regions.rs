//! Clusters that are larger than one table.

use ringway_proto::{
    Id, Peer, Point,
    control::tables::{Query, Response, TableConfig, TableMessage},
    limits::route::ENTRY_MEMORY_BYTES,
};

use crate::net::{Host, Net, millis, seconds};

/// A table of 32 entries: four regions of eight.
fn small() -> TableConfig {
    TableConfig { block_bits: 2, region_size: 8, ..TableConfig::default() }
}

fn whole_tables(net: &Net) -> usize {
    net.members().iter().filter(|&&host| net.hosts[host].tables.is_whole_ring()).count()
}

#[test]
fn a_cluster_grows_past_one_table_and_shrinks_back() {
    let mut net = Net::grown(small(), 1, 32);
    assert_eq!(whole_tables(&net), 32);
    for _ in 32..200 {
        net.join();
        net.run(millis(50));
    }
    net.converge(seconds(10));
    assert_eq!(whole_tables(&net), 0);
    let hops = net.mean_hops(2000);

    assert!((1.5..2.3).contains(&hops), "{hops}");

    while net.ring.len() > 16 {
        let host = net.pick();
        if host.is_multiple_of(2) {
            net.crash(host)
        } else {
            net.leave(host)
        }
        net.run(millis(200));
    }
    net.run(seconds(60));
    net.converge(seconds(10));
    assert_eq!(whole_tables(&net), 16);
    assert!(net.mean_hops(500) <= 1.0);
}

#[test]
fn a_leaver_tells_those_whose_finger_it_is_and_a_crashed_one_is_found() {
    let mut net = Net::grown(small(), 5, 128);
    net.run(seconds(20));
    let holders = |net: &Net, host: usize| {
        let holds = |&other: &usize| routes_by(net, other, net.hosts[host].me.peer);
        net.members().into_iter().filter(holds).count()
    };
    let before = holders(&net, 7);
    net.leave(7);
    net.run(seconds(1));
    // A node whose region is wider than the leaver's waits for repair.
    assert!(holders(&net, 7) < before / 10, "{} of {before}", holders(&net, 7));
    net.crash(8);
    net.run(seconds(40));
    assert_eq!([holders(&net, 7), holders(&net, 8)], [0, 0]);
}

#[test]
fn tables_of_different_sizes_keep_each_other_fresh() {
    let mut net = Net::new(small(), 2);
    for number in 0..90 {
        net.config.region_size = [8, 16, 1024][number % 3];
        net.join();
        net.run(millis(50));
    }
    net.converge(seconds(120));
    assert_eq!(whole_tables(&net), 30);
    for _ in 0..10 {
        let host = net.pick();
        net.crash(host);
    }
    net.converge(seconds(120));
    net.run(seconds(60));
    assert!(net.mean_hops(1000) < 2.0);
}

#[test]
fn a_table_holds_no_more_than_its_memory_allows() {
    let memory = 20 * ENTRY_MEMORY_BYTES;
    let mut net =
        Net::grown(TableConfig { memory, block_bits: 2, ..TableConfig::default() }, 3, 20);
    assert_eq!(whole_tables(&net), 20);
    net.join();
    net.run(seconds(1));
    assert_eq!(whole_tables(&net), 0);
    // One node fewer does not swing it back.
    net.leave(20);
    net.run(seconds(120));
    assert_eq!(whole_tables(&net), 0);
}

#[test]
fn lasting_churn_shrinks_a_table_and_calm_grows_it_back() {
    let mut net = Net::grown(TableConfig::default(), 4, 40);
    net.config.budget = 100;
    let lean = net.join();
    net.converge(seconds(60));
    net.config = TableConfig::default();
    for _ in 0..600 {
        let visitor = net.join();
        net.run(millis(500));
        net.leave(visitor);
        net.run(millis(500));
    }
    assert!(!net.hosts[lean].tables.is_whole_ring());
    assert_eq!(whole_tables(&net), 40);
    net.run(seconds(900));
    assert_eq!(whole_tables(&net), 41);
    net.converge(seconds(300));
}

/// Runs `host` alone until it has compared six tables, and returns their rings and holders, and whom
/// it has asked the way. Those answer under `id_of` their own IDs, and name nobody. No probe gets a
/// true answer.
fn six_comparisons(
    net: &mut Net,
    host: usize,
    id_of: fn(Id) -> Id,
) -> (Vec<(u8, Peer)>, Vec<Peer>) {
    let peers: Vec<_> = net.hosts.iter().map(|host| host.me.peer).collect();
    let (tables, mut compared, mut asked) = (&mut net.hosts[host].tables, Vec::new(), Vec::new());
    while compared.len() < 6 {
        let now = tables.poll_timeout();
        tables.handle_timeout(now);
        while let Some((to, message)) = tables.poll_transmit() {
            let peer = *peers.iter().find(|peer| peer.address == to.address).unwrap();
            match message {
                TableMessage::Digests { scope, .. } => compared.push((scope.ring, peer)),
                TableMessage::Request(ticket, query) => {
                    asked.extend(matches!(query, Query::Find { .. }).then_some(peer));
                    let found = Response::Found(Point(id_of(peer.id)), Vec::new());
                    tables.handle(now, to, TableMessage::Reply(ticket, found));
                }
                _ => {}
            }
        }
    }
    (compared, asked)
}

fn routes_by(net: &Net, host: usize, peer: Peer) -> bool {
    let Host { tables, me, .. } = &net.hosts[host];
    tables.routes(me.peer, &[], None).peers().any(|&known| known == peer)
}

#[test]
fn contacts_that_answer_under_other_ids_are_dropped() {
    let keeps_the_last_asked = |id_of: fn(Id) -> Id| {
        let mut net = Net::grown(small(), 7, 64);
        net.run(seconds(60));
        let last = six_comparisons(&mut net, 0, id_of).1.pop().unwrap();
        routes_by(&net, 0, last)
    };
    assert!(keeps_the_last_asked(|id| id));
    assert!(!keeps_the_last_asked(|id| id.flip_bit(20)));
}

#[test]
fn repair_comes_to_every_ring_within_six_comparisons() {
    let mut net = Net::grown(small(), 7, 128);
    net.run(seconds(60));
    for host in 0..20 {
        let (compared, _) = six_comparisons(&mut net, host, |id| id);
        let mut rings = Vec::from_iter(compared.into_iter().map(|(ring, _)| ring));
        rings.sort_unstable();
        assert_eq!(rings, [0, 0, 0, 1, 2, 3]);
    }
}

#[test]
fn a_partner_in_a_rotated_ring_that_does_not_answer_is_dropped() {
    let mut net = Net::grown(small(), 7, 128);
    net.run(seconds(60));
    let mut silent = Vec::new();
    for host in 0..20 {
        let (compared, asked) = six_comparisons(&mut net, host, |id| id);
        let unheard = compared.into_iter().filter(|(ring, it)| *ring > 0 && !asked.contains(it));
        silent.extend(unheard.map(|(_, partner)| (host, partner)));
    }
    assert!(silent.len() > 5, "{silent:?}");
    silent.retain(|&(host, partner)| routes_by(&net, host, partner));
    assert_eq!(silent, []);
}
