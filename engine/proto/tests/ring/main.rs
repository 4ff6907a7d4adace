//! The message sequence of each rule of the ring layer.

mod harness;

use harness::{Net, address, at, ms, range};
use ringway_proto::{
    Range, Unready,
    control::ring::{Hears, Leave, RingBody, RingEvent, RingPath, Standing},
};

/// Nodes 0 to 3, a quarter of the ring each.
fn four() -> Net {
    Net::ring([0, 64, 128, 192])
}

/// Node `n` is at position `8 n`, and no leaf set holds the whole ring.
fn thirty_two() -> Net {
    Net::ring((0..32).map(|node| node * 8))
}

fn leaves_from(net: &Net, from: usize, to: usize) -> Vec<Leave> {
    let leave = |body: &RingBody| {
        if let RingBody::Leave(leave) = body { Some(leave.clone()) } else { None }
    };
    net.bodies(from, to).filter_map(leave).collect()
}

/// The nodes of a replacement table, by number.
fn table(leave: &Leave) -> Vec<u16> {
    let mut nodes: Vec<_> =
        leave.table.iter().map(|member| member.peer.address.port() - 1000).collect();
    nodes.sort_unstable();
    nodes
}

#[test]
fn r1_adjacent_nodes_grant_each_other_and_other_leaves_are_probed() {
    let mut net = four();
    net.run(ms(10_000));
    for (from, to) in [(0, 1), (1, 0), (0, 3)] {
        assert_eq!(net.bodies(from, to).filter(|body| body.kind() == "Establish").count(), 40);
    }
    let heartbeats = net.log.iter().filter(|delivery| delivery.message.body.kind() == "Establish");
    assert!(heartbeats.into_iter().all(|delivery| delivery.message.hears == Hears::Direct));
    let across: Vec<_> = net.bodies(0, 2).chain(net.bodies(2, 0)).map(RingBody::kind).collect();
    assert_eq!(across.iter().filter(|&&kind| kind == "Probe").count(), 5);
    assert_eq!(across.iter().filter(|&&kind| kind == "ProbeAck").count(), 5);
    assert_eq!(across.len(), 10);
}

#[test]
fn r1_a_lost_heartbeat_is_asked_for() {
    let mut net = four();
    let mut left = 1;
    net.loses = Box::new(move |from, to, _| (from, to) == (1, 0) && std::mem::take(&mut left) == 1);
    net.run(ms(1000));
    net.assert_sequence(&["0>1 Establish", "1>0 EstablishGrant"]);
    assert_eq!(net.count("Leave"), 0);
}

#[test]
fn r2_a_joiner_gets_keys_from_both_neighbours() {
    let mut net = four();
    let joiner = net.start(80, 3);
    net.run(ms(200));
    net.assert_sequence(&[
        "4>3 Locate",
        "3>1 Locate",
        "1>4 View",
        "4>1 TokenRequest",
        "1>4 TokenTransfer",
        "4>1 TokenAck",
        "4>2 Introduce",
        "2>4 TokenTransfer",
        "4>2 TokenAck",
        "4>2 Establish",
        "2>4 EstablishGrant",
    ]);
    net.assert_sequence(&["1>2 Terminate", "2>1 TerminateAck"]);
    net.assert_sequence(&["2>1 Terminate", "1>2 TerminateAck"]);
    net.assert_sequence(&["4>0 Introduce", "0>4 IntroduceAck"]);
    assert_eq!(net.intent(joiner), range(72, 104));
    net.assert_settled();
}

#[test]
fn r2_an_owner_gives_one_range_at_a_time_and_only_once_drained() {
    let mut net = four();
    net.stuck.push(1);
    let (first, second) = (net.start(80, 1), net.start(48, 1));
    net.run(ms(300));
    net.assert_sequence(&["4>1 TokenRequest", "5>1 TokenRequest", "1>5 Nak"]);
    assert_eq!(net.count("TokenTransfer"), 0);
    assert_eq!(net.node(1).admitted(), range(32, 72));
    assert!(net.node(1).held().iter().any(|held| held.contains(at(80))));
    net.stuck.clear();
    net.run(ms(500));
    assert_eq!((net.intent(first), net.intent(second)), (range(72, 104), range(24, 56)));
    net.assert_settled();
}

#[test]
fn r2_a_silent_taker_is_treated_as_crashed() {
    let mut net = four();
    net.loses = Box::new(|_, to, message| to == 4 && message.body.kind() == "TokenTransfer");
    net.start(80, 1);
    net.run(ms(20));
    net.nodes[4] = None;
    net.run(ms(900));
    assert_eq!(net.intent(1), range(32, 72));
    net.run(ms(400));
    net.assert_sequence(&["1>2 Leave"]);
    net.assert_settled();
}

#[test]
fn r3_a_leaver_sends_each_leaf_a_table_of_its_own() {
    let mut net = thirty_two();
    let now = net.now;
    net.node(16).leave(now);
    net.run(ms(100));
    assert_eq!(table(&leaves_from(&net, 16, 15)[0]), [17, 18, 19, 20, 21, 22, 23, 24]);
    assert_eq!(table(&leaves_from(&net, 16, 12)[0]), [13, 14, 15, 17, 18, 19, 20, 21]);
    assert_eq!(table(&leaves_from(&net, 16, 24)[0]), [15, 17, 18, 19, 20, 21, 22, 23]);
    assert_eq!(net.count("Leave"), 16);
    net.assert_sequence(&[
        "16>15 Leave",
        "15>16 LeaveAck",
        "15>17 Establish",
        "17>15 EstablishGrant",
    ]);
    net.assert_sequence(&["16>17 Leave", "17>15 Establish", "15>17 EstablishGrant"]);
    assert_eq!((net.intent(15), net.intent(17)), (range(116, 128), range(128, 140)));
    net.assert_settled();
    assert!(!net.node(16).has_left());
    net.run(ms(2500));
    assert!(net.node(16).has_left());
}

#[test]
fn r3_adjacent_nodes_may_leave_together() {
    let mut net = thirty_two();
    let now = net.now;
    (10..14).for_each(|node| net.node(node).leave(now));
    net.run(ms(300));
    net.assert_settled();
}

#[test]
fn r4_a_broken_link_stays_relayed_until_it_heals() {
    for both_ways in [true, false] {
        let mut net = four();
        net.loses = Box::new(move |from, to, _| {
            (from, to) == (0, 1) || (both_ways && (from, to) == (1, 0))
        });
        net.run(ms(10_000));
        let relayed = net.log.iter().filter(|delivery| {
            delivery.to == 1 && matches!(delivery.message.path, RingPath::Through(_))
        });
        assert!(relayed.count() >= 36);
        assert_eq!(net.count("Leave"), 0);
        assert_eq!(net.node(0).relays().len(), 1);
        net.assert_settled();
        net.loses = Box::new(|_, _, _| false);
        net.run(ms(1000));
        assert_eq!((net.node(0).relays(), net.node(1).relays()), (vec![], vec![]));

        let is_relayed = |it: &&harness::Delivery| matches!(it.message.path, RingPath::Through(_));
        let late = net.log.iter().filter(is_relayed).find(|it| it.to == 1).unwrap().message.clone();
        let now = net.now;
        net.node(1).handle(now, late, &ringway_fakenet::NoTables).unwrap();
        assert_eq!(net.node(1).relays(), []);
    }
}

#[test]
fn r4_a_relay_to_a_farther_leaf_ends_with_the_need_for_it() {
    for (from, to) in [(0, 2), (2, 0)] {
        let mut net = four();
        net.loses = Box::new(move |sender, receiver, _| (sender, receiver) == (from, to));
        net.run(ms(6000));
        assert_eq!(net.node(from).relays().len(), 1);
        net.loses = Box::new(|_, _, _| false);
        net.run(ms(5000));
        assert_eq!((net.node(0).relays(), net.node(2).relays()), (vec![], vec![]));
    }
}

#[test]
fn r4_the_first_detector_leaves_by_proxy_and_receivers_relay() {
    let mut net = thirty_two();
    // The successor hears of the crash before it would notice.
    net.loses = Box::new(|from, to, _| (from, to) == (16, 15));
    net.run(ms(260));
    net.nodes[16] = None;
    let crash = net.now;
    net.run(ms(1100));
    let first = net.log.iter().find(|delivery| delivery.message.body.kind() == "Leave").unwrap();
    assert!(first.from == 15 && first.time - crash > ms(450));
    // Node 24 is in the leaf set of 16, but not in that of 15.
    assert!(leaves_from(&net, 15, 24).is_empty());
    net.assert_sequence(&["15>17 Leave", "17>24 Leave"]);
    let names_24 = |body: &RingBody| matches!(body, RingBody::LeaveAck { missed, .. } if missed.iter().any(|member| member.peer.address == address(24)));
    assert!(net.bodies(17, 15).any(names_24));
    assert_eq!(leaves_from(&net, 17, 24).len(), 1);
    let announcers: Vec<_> = net
        .events
        .iter()
        .filter(|(_, event)| matches!(event, RingEvent::Crashed(_)))
        .map(|&(node, _)| node)
        .collect();
    assert_eq!(announcers, [17]);
    net.assert_settled();
}

#[test]
fn r4_the_farthest_neighbour_sends_an_empty_leave_and_gets_full_ones() {
    let mut net = thirty_two();
    // Node 8, the eighth predecessor of 16, is told by nobody and has to notice for itself.
    net.loses = Box::new(|from, to, message| match &message.body {
        RingBody::Leave(leave) if to == 8 => leave.told.len() > 9 && from != 8,
        _ => false,
    });
    net.nodes[16] = None;
    net.run(ms(5000));
    assert!(leaves_from(&net, 8, 15)[0].table.is_empty());
    assert_eq!(table(leaves_from(&net, 15, 8).last().unwrap()), [9, 10, 11, 12, 13, 14, 15, 17]);
    net.assert_settled();
}

#[test]
fn r4_a_node_that_hears_nobody_evicts_nobody() {
    let mut net = four();
    net.loses = Box::new(|_, to, _| to == 2);
    net.run(ms(5000));
    assert!(net.log.iter().all(|delivery| match &delivery.message.body {
        RingBody::Leave(leave) => leave.who.address == address(2),
        _ => true,
    }));
    for node in [0, 1, 3] {
        assert!(
            net.node(node).leaves().iter().filter(|leaf| leaf.peer.address != address(2)).count()
                == 2
        );
    }
}

#[test]
fn r4_a_node_that_flaps_evicts_nobody() {
    for (outage, is_mute) in (900..2600).step_by(140).zip([true, false].into_iter().cycle()) {
        let mut net = Net::ring([0, 50, 100, 150, 200]);
        net.loses = Box::new(move |from, to, _| if is_mute { from == 0 } else { to == 0 });
        net.run(ms(outage));
        net.loses = Box::new(|_, _, _| false);
        net.run(ms(4000));
        let accused = (1..5).flat_map(|to| leaves_from(&net, 0, to)).count();
        assert_eq!(accused, 0, "after {outage} ms");
        net.assert_settled();
    }
}

#[test]
fn r5_spares_refill_the_leaf_set() {
    let mut net = thirty_two();
    net.loses = Box::new(|_, _, message| matches!(message.body.kind(), "Leave" | "LeaveAck"));
    net.nodes[16] = None;
    net.run(ms(5000));
    // Node 24 was the ninth successor of 15.
    net.assert_sequence(&["15>24 Probe", "24>15 ProbeAck"]);
    net.assert_settled();
}

#[test]
fn r6_the_higher_stamp_wins_when_a_transfer_is_lost() {
    let mut net = four();
    net.loses = Box::new(|from, _, message| from == 2 && message.body.kind() == "TokenTransfer");
    let joiner = net.start(80, 1);
    net.run(ms(100));
    assert!(net.bodies(2, joiner).any(|body| matches!(body, RingBody::Establish { monitor, .. } | RingBody::EstablishGrant(monitor) if monitor.stamps == [Some(1), None])));
    assert_eq!(net.intent(joiner), range(72, 104));
    net.assert_settled();
}

#[test]
fn r6_a_new_pair_closes_its_gap_at_the_clamped_midpoint() {
    // The midpoint of 0 and 200 is 100, past the end of the range of the node that goes.
    let mut net = Net::ring([0, 20, 40, 200]);
    assert_eq!(net.intent(1), range(10, 30));
    let now = net.now;
    net.node(1).leave(now);
    net.run(ms(100));
    assert_eq!((net.intent(0), net.intent(2)), (range(228, 20), range(20, 120)));

    let mut net = Net::ring([0, 10, 20, 30, 200]);
    net.nodes[1] = None;
    net.nodes[2] = None;
    net.run(ms(1500));
    assert_eq!(net.intent(0), range(228, 15));
    net.assert_settled();
}

#[test]
fn r7_rings_that_were_cut_apart_zip_together() {
    let mut net = thirty_two();
    net.loses = Box::new(|from, to, _| from % 2 != to % 2);
    net.run(ms(40_000));
    let shares: f64 =
        net.nodes.iter().flatten().map(|ring| ring.intent().map_or(0.0, Range::share)).sum();
    assert!((shares - 2.0).abs() < 1e-9, "each side covers the ring: {shares}");
    // The last 32 lost nodes lead back, but only two of them are let through at first.
    net.log.clear();
    net.loses = Box::new(|from, to, message| {
        from % 2 != to % 2 && message.body.kind() == "Probe" && (from, to) != (4, 9)
    });
    net.run(ms(2000));
    net.assert_sequence(&["4>9 Probe", "9>4 ProbeAck", "4>9 Locate"]);
    net.assert_sequence(&["4>9 Probe", "9>4 Locate"]);
    assert!(net.count("View") > 0 && net.count("Introduce") > 0 && net.count("Terminate") > 0);
    net.loses = Box::new(|_, _, _| false);
    net.run(ms(6000));
    net.assert_settled();
}

#[test]
fn r8_a_copy_of_a_live_node_is_turned_away() {
    let mut net = four();
    let copy = net.start(128, 0);
    net.run(ms(20));
    net.assert_sequence(&["4>0 Locate", "0>2 Locate", "2>4 Nak"]);
    assert!(net.events.contains(&(copy, RingEvent::Twin(address(2)))));
    assert_eq!(net.intent(copy), None);
}

#[test]
fn r8_a_restarted_node_takes_its_id_back_at_a_new_address() {
    let mut net = four();
    net.nodes[2] = None;
    let restarted = net.start(128, 0);
    net.run(ms(2000));
    assert!(net.count("Leave") > 0);
    assert_eq!(net.intent(restarted), range(96, 160));
    net.assert_settled();
}

#[test]
fn r8_of_two_established_twins_the_higher_session_goes() {
    let mut net = four();
    net.loses = Box::new(|from, to, _| from == 2 || to == 2);
    net.run(ms(3000));
    let twin = net.start(128, 0);
    net.run(ms(1000));
    assert!(net.intent(2).is_some() && net.intent(twin).is_some());
    net.loses = Box::new(|_, _, _| false);
    net.run(ms(4000));
    assert!(net.events.contains(&(twin, RingEvent::Twin(address(2)))));
    assert!(
        !net.events
            .iter()
            .any(|(node, event)| *node != twin && matches!(event, RingEvent::Twin(_)))
    );
}

const DEAF: Standing =
    Standing { has_quorum: false, is_deaf: true, is_arbiter: false, timing: None };
const HEARING: Standing =
    Standing { has_quorum: true, is_deaf: false, is_arbiter: false, timing: None };

#[test]
fn r9_a_deaf_node_withdraws_unless_all_are_deaf() {
    let mut net = four();
    let now = net.now;
    (0..4).for_each(|node| net.node(node).set_standing(now, DEAF));
    net.run(ms(5000));
    assert_eq!(net.count("Leave"), 0);

    let now = net.now;
    [0, 1, 3].into_iter().for_each(|node| net.node(node).set_standing(now, HEARING));
    net.run(ms(950));
    assert!(net.intent(2).is_some());
    net.run(ms(6000));
    net.assert_sequence(&["2>1 Leave", "1>2 LeaveAck", "2>1 Probe"]);
    assert!(net.events.contains(&(2, RingEvent::Left(Some(Unready::NoQuorum)))));
    assert_eq!((net.intent(2), net.count("TokenRequest")), (None, 0));

    let now = net.now;
    net.node(2).set_standing(now, HEARING);
    net.run(ms(600));
    assert_eq!(net.intent(2), range(96, 160));
    net.assert_settled();
}

#[test]
fn r9_a_node_that_reaches_only_the_arbiters_withdraws() {
    let mut net = four();
    net.loses = Box::new(|from, to, _| from == 2 || to == 2);
    for step in 1..=10 {
        net.run(ms(500));
        let now = net.now;
        net.node(2).note_other_holder(now, address(1));
        assert!(step > 7 || net.intent(2).is_some());
    }
    assert!(net.events.contains(&(2, RingEvent::Left(Some(Unready::Isolated)))));
    net.loses = Box::new(|_, _, _| false);
    net.run(ms(1000));
    assert_eq!(net.intent(2), range(96, 160));
    net.assert_settled();
}
