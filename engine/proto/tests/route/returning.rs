//! A node comes back with its saved table.

use ringway_proto::control::tables::{MemberEvent, TableConfig};

use crate::net::{Net, millis, seconds};

/// Takes host 5 away, lets `meanwhile` happen, and returns the bytes that its return costs it.
fn come_back(meanwhile: impl Fn(&mut Net), damage: impl Fn(&mut Vec<u8>)) -> usize {
    let mut net = Net::grown(TableConfig::default(), 1, 100);
    let mut saved = net.hosts[5].tables.save().to_bytes();
    damage(&mut saved);
    net.crash(5);
    meanwhile(&mut net);
    net.run(seconds(5));
    net.hosts[5].events.clear();
    let before = net.hosts[5].bytes;
    net.restart(5, Some(&saved));
    net.run(millis(40));
    assert!(net.is_right(5));
    let is_alive = |event: &MemberEvent| matches!(event, MemberEvent::Joined(member) if net.ring.contains_key(&member.peer.id));
    assert!(net.hosts[5].events.iter().all(is_alive));
    net.converge(seconds(1));
    net.hosts[5].bytes - before
}

#[test]
fn a_saved_table_spares_the_copy_and_a_damaged_one_is_discarded() {
    let (reconciled, copied) =
        (come_back(|_| {}, |_| {}), come_back(|_| {}, |saved| saved[40] ^= 1));
    assert!(reconciled + 3000 < copied, "{reconciled} against {copied}");
}

#[test]
fn nodes_that_are_new_restarted_or_forgotten_come_out_right() {
    let meanwhile = |net: &mut Net| {
        (10..40).for_each(|host| net.crash(host));
        net.run(seconds(1));
        (10..15).for_each(|host| net.restart(host, None));
        // Whoever takes the old neighbour's place never knew the dead.
        let neighbour = net.successor(5);
        net.crash(neighbour);
        net.restart(neighbour, None);
        (0..5).for_each(|_| _ = net.join());
    };
    come_back(meanwhile, |_| {});
}
