//! L1-L4: a node learns who served its new keys last, or that nobody can tell.

use ringway_proto::{Epoch, Predecessor, Range};

use crate::{
    desk::{address, ms, range},
    net::{Net, share},
};

/// Keys that are no node's share.
fn spare() -> Range {
    range(200, 220)
}

/// Has `node` want the spare keys and no others, and returns their epoch and what came before it.
fn take(net: &mut Net, node: usize) -> (Epoch, Predecessor) {
    net.call(node, |fence, now| fence.set_intent(now, Some(spare())));
    net.run_until(ms(6000), |net| net.fence(node).served().iter().any(|it| it.range == spare()));
    let gain = net.fence(node).gains().last().expect("a gain");
    assert_eq!(gain.range, spare());
    (gain.epoch, gain.from)
}

fn release(net: &mut Net, node: usize) {
    net.call(node, |fence, now| fence.set_intent(now, Some(share(node))));
}

#[track_caller]
fn assert_from(found: Predecessor, node: usize, epoch: Epoch) {
    let Predecessor::Other(giver, under) = found else { panic!("{found:?}") };
    assert_eq!((giver.address, under), (address(node), epoch));
}

#[test]
fn the_first_keys_of_a_cluster_have_no_past() {
    assert_eq!(Net::founded(1).fence(0).gains()[0].from, Predecessor::Nobody);
}

#[test]
fn each_holder_learns_of_the_one_right_before_it() {
    let mut net = Net::grown(5);
    let (mut epoch, _) = take(&mut net, 0);
    for (giver, taker) in [(0, 1), (1, 4), (4, 0)] {
        release(&mut net, giver);
        let (next, from) = take(&mut net, taker);
        assert_from(from, giver, epoch);
        epoch = next;
    }
    release(&mut net, 0);
    assert_eq!(take(&mut net, 0).1, Predecessor::Itself(epoch));
}

#[test]
fn a_holder_in_between_that_has_crashed_hides_the_one_before() {
    let mut net = Net::grown(5);
    take(&mut net, 0);
    release(&mut net, 0);
    take(&mut net, 1);
    net.kill(1);
    assert_eq!(take(&mut net, 2).1, Predecessor::Unknown);
}

#[test]
fn an_epoch_that_is_picked_is_confirmed_before_its_keys_go() {
    // The intent goes again at every point of the two round trips.
    for micros in (0..1000).step_by(100) {
        let mut net = Net::grown(5);
        let (first, _) = take(&mut net, 0);
        release(&mut net, 0);
        net.run(ms(1));
        net.call(1, |fence, now| fence.set_intent(now, Some(spare())));
        net.run(std::time::Duration::from_micros(micros));
        release(&mut net, 1);
        let (_, from) = take(&mut net, 2);
        match net.fence(1).gains().iter().find(|gain| gain.range == spare()) {
            Some(between) => {
                assert_from(between.from, 0, first);
                assert_from(from, 1, between.epoch);
            }
            None => assert_from(from, 0, first),
        }
    }
}

#[test]
fn the_giver_is_known_while_the_roster_changes() {
    for nodes in [3, 5] {
        let mut net = Net::grown(nodes);
        let (mut epoch, _) = take(&mut net, 0);
        // A seat leaves and comes back, and all the while the keys go to and fro.
        net.call(2, |fence, now| fence.set_leaving(now));
        let before = net.fence(0).roster_number().version;
        for turn in 0..600 {
            if net.nodes[2].is_none() {
                net.start(2);
            }
            release(&mut net, turn % 2);
            net.run(ms(20));
            let (next, from) = take(&mut net, 1 - turn % 2);
            assert_from(from, turn % 2, epoch);
            epoch = next;
        }
        assert!(net.fence(0).roster_number().version >= before + 2);
    }
}

#[test]
fn seats_that_have_restarted_vouch_for_nobody() {
    let mut net = Net::grown(2);
    take(&mut net, 1);
    release(&mut net, 1);
    net.run(ms(1));
    net.kill(0);
    net.start(0);
    assert_eq!(take(&mut net, 0).1, Predecessor::Unknown);
}
