//! C1-C5, and what they add up to for a whole cluster.

use std::time::Duration;

use ringway_proto::{
    Epoch, Incarnation, Range, Time, Timing,
    control::lease::{Ballot, Claim, LeaseBody, Promise, Roster, Stance},
    limits::lease::LEAVE_STALL,
};

use crate::{
    desk::{Desk, HOLD, LEASE, TIMING, claim, keys, ms},
    net::{Net, share},
};

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn ballot(round: u64) -> Ballot {
    Ballot { round, proposer: Incarnation(77) }
}

#[test]
fn c1_votes_survive_a_restart() {
    let mut desk = Desk::new(&[0, 1, 2]);
    desk.wait(HOLD);
    let next = desk.roster(2, &[0, 1]);
    assert_eq!(
        desk.tell(1, LeaseBody::Accept(ballot(5), next.clone())),
        [LeaseBody::Accepted(ballot(5))]
    );
    desk.restart_as(0, 0);
    assert_eq!(desk.tell(2, LeaseBody::Prepare(ballot(6))), [], "it is silent after a start");
    desk.wait(HOLD);
    // It has begun to settle the change itself, one round above its promise.
    let answer = desk.tell(2, LeaseBody::Prepare(ballot(4)));
    assert!(matches!(answer[..], [LeaseBody::Outbid(Ballot { round: 6, .. })]), "{answer:?}");
    let [LeaseBody::Promise(promise)] = &desk.tell(2, LeaseBody::Prepare(ballot(7)))[..] else {
        panic!()
    };
    assert_eq!(promise.accepted, Some((ballot(5), next)));
}

/// What seat 0 of three proposes on leaving, if seat 1 promises with these and seat 2 with nothing.
fn proposal(accepted: impl Fn(&Desk) -> Option<(Ballot, Roster)>, high: u64) -> (Desk, Roster) {
    let mut desk = Desk::new(&[0, 1, 2]);
    desk.call(|fence, now| fence.set_leaving(now));
    let ballot = loop {
        if let Some((_, LeaseBody::Prepare(ballot))) =
            desk.sent.iter().rfind(|s| matches!(s.1, LeaseBody::Prepare(_)))
        {
            break *ballot;
        }
        for claim in desk.claims_to(1) {
            (1..=2).for_each(|node| desk.grant(node, &claim, None, 0));
        }
        desk.wait(ms(10));
    };
    let promise = |accepted, high| {
        LeaseBody::Promise(Promise { ballot, accepted, high: Epoch(high), heard: 0 })
    };
    let mut requests = desk.tell(1, promise(accepted(&desk), high));
    requests.extend(desk.tell(2, promise(None, 0)));
    let [LeaseBody::Accept(_, roster)] = &requests[..] else { panic!("{requests:?}") };
    (desk, roster.clone())
}

#[test]
fn c1_a_proposer_takes_over_an_accepted_proposal() {
    let (desk, proposed) = proposal(|desk| Some((ballot(0), desk.roster(2, &[0, 1]))), 9);
    assert_eq!(proposed, desk.roster(2, &[0, 1]));
}

#[test]
fn c4_the_floor_is_the_highest_epoch_promised() {
    let (desk, proposed) = proposal(|_| None, 9);
    let outgoing = desk.roster(1, &[0, 1, 2]).seats;
    assert_eq!(proposed, Roster { floor: Epoch(9), outgoing, ..desk.roster(2, &[1]) });
}

#[test]
fn c1_a_vote_is_told_only_once_it_is_on_disk() {
    let mut desk = Desk::new(&[0, 1, 2]);
    desk.wait(HOLD);
    desk.is_disk_stuck = true;
    let next = desk.roster(2, &[0, 1]);
    assert_eq!(desk.tell(1, LeaseBody::Prepare(ballot(5))), [LeaseBody::Storing(ballot(5))]);
    assert_eq!(desk.tell(1, LeaseBody::Accept(ballot(5), next)), [LeaseBody::Storing(ballot(5))]);
    desk.is_disk_stuck = false;
    desk.call(|_, _| ());
    assert!(desk.sent.contains(&(1, LeaseBody::Accepted(ballot(5)))));
}

#[test]
fn the_lease_changes_once_every_node_asks_for_the_same_one() {
    for lease in [ms(250), secs(3)] {
        let (mut net, timing) = (Net::grown(6), Timing::new(lease).unwrap());
        for node in 0..6 {
            assert_eq!(net.fence(node).timing(), TIMING);
            let epoch = net.fence(node).served()[0].epoch;
            net.steady = net.running();
            net.stop(&[node]);
            net.seatings[node].lease = Some(timing);
            net.start(node);
            net.run(secs(6));
            assert!(net.fence(node).served()[0].epoch > epoch);
        }
        net.run(secs(6));
        assert!((0..6).all(|node| net.fence(node).served()[0].until <= net.now + lease));
        assert_eq!(net.fence(0).roster().map(|it| (it.timing, it.earlier)), Some((timing, timing)));
    }
}

#[test]
fn n9_the_death_of_any_seat_lapses_no_other_lease_whenever_it_comes() {
    for after in (0..2000).step_by(50) {
        let mut net = Net::grown(7);
        net.steady = net.running();
        net.run(ms(after));
        net.kill(net.seats()[0]);
        net.run(secs(3));
    }
}

#[test]
fn c3_a_seat_votes_only_after_a_hold_on_its_roster() {
    let mut desk = Desk::new(&[0, 1, 2]);
    desk.wait(HOLD);
    desk.adopt(desk.roster(2, &[0, 1]));
    desk.wait(HOLD - ms(1));
    assert_eq!(desk.tell(1, LeaseBody::Prepare(ballot(1))), []);
    desk.wait(ms(1));
    assert!(matches!(desk.tell(1, LeaseBody::Prepare(ballot(1)))[..], [LeaseBody::Promise(_)]));
}

#[test]
fn c2_c5_the_roster_grows_without_an_outage() {
    for (nodes, seats) in [(1, 1), (2, 1), (3, 3), (4, 3), (5, 5), (9, 5)] {
        let mut net = Net::founded(nodes);
        net.steady = net.running();
        net.run_until(ms(2500), |net| net.seats().len() == seats);
        net.run(secs(10));
        assert_eq!(net.seats().len(), seats);
        assert_eq!(net.fence(nodes - 1).failures_tolerated(net.now), seats / 2);
    }
}

#[test]
fn c5_a_dead_seat_is_replaced_and_no_live_one_is_dropped() {
    for (nodes, seats) in [(3, 1), (4, 3), (5, 3), (6, 5)] {
        let mut net = Net::grown(nodes);
        net.steady = net.running();
        let before = net.seats();
        net.kill(0);
        net.run(secs(4));
        assert_eq!(net.seats(), before);
        assert_eq!(net.fence(1).failures_tolerated(net.now), before.len() / 2 - 1);
        net.run(secs(8));
        assert!(net.seats().len() == seats && !net.seats().contains(&0), "{:?}", net.seats());
    }
}

#[test]
fn c5_a_seat_that_one_node_cannot_hear_keeps_its_place() {
    let mut net = Net::grown(3);
    net.steady = net.running();
    let number = net.fence(0).roster_number();
    net.network.link(0, 1).cut_until = Time::NEVER;
    net.network.link(1, 0).cut_until = Time::NEVER;
    net.run(secs(30));
    assert_eq!(net.fence(2).roster_number(), number);
}

#[test]
fn c5_a_wiped_seat_comes_back_as_a_new_one() {
    let mut net = Net::grown(3);
    net.steady = vec![1, 2];
    net.disks[0] = None;
    net.start(0);
    net.run_until(secs(12), |net| net.fence(0).is_arbiter() && net.seats().len() == 3);
}

#[test]
fn c5_a_node_that_no_longer_answers_is_not_seated() {
    let mut desk = Desk::new(&[0]);
    desk.wait(HOLD);
    for node in 1..3 {
        desk.ask(node, Claim { stance: Stance::Eligible, ..claim(node, 1, keys(0, 0)) });
    }
    desk.wait(secs(5));
    assert!(desk.sent.iter().any(|sent| matches!(sent.1, LeaseBody::Prepare(_))));
    assert_eq!(desk.fence.roster().unwrap().places().count(), 1);
}

#[test]
fn a_leaver_does_not_strand_the_rest_with_a_seat_that_has_just_died() {
    let mut net = Net::grown(3);
    net.steady = net.running();
    net.kill(2);
    net.stop(&[0]);
    net.run(secs(10));
    assert_eq!(net.seats(), [1]);
}

#[test]
fn rolling_restarts_never_interrupt_a_lease() {
    for nodes in 2..=7 {
        for rest in [ms(0), ms(700), secs(6)] {
            let mut net = Net::grown(nodes);
            for node in (0..nodes).cycle().take(2 * nodes) {
                net.steady = net.running();
                assert!(net.stop(&[node]) < secs(4), "{nodes} nodes");
                net.start(node);
                net.run_until(ms(10), Net::all_serve);
                net.run(rest);
            }
        }
    }
}

#[test]
fn all_seats_can_leave_at_once() {
    let mut net = Net::grown(8);
    net.steady = net.running();
    net.stop(&net.seats());
    net.run(secs(10));
    assert_eq!(net.seats().len(), 3);
}

#[test]
fn a_leaver_that_nobody_can_replace_gives_up_and_keeps_its_seat() {
    let mut desk = Desk::new(&[0]);
    desk.call(|fence, now| fence.set_leaving(now));
    for seq in 1..=(LEAVE_STALL + HOLD).as_secs() + 1 {
        desk.ask(1, claim(1, seq, keys(0, 9)));
        assert!(!desk.fence.may_exit(desk.now));
        desk.wait(secs(1));
    }
    assert!(desk.fence.may_exit(desk.now) && desk.fence.is_arbiter());
}

#[test]
fn a_whole_cluster_comes_back_however_it_was_stopped() {
    let stops: [fn(&mut Net); 3] = [
        |net| net.running().into_iter().for_each(|node| net.kill(node)),
        |net| assert!(net.stop(&net.running()) < ms(10)),
        |net| net.running().into_iter().for_each(|node| _ = net.stop(&[node])),
    ];
    for nodes in [1, 2, 3, 5, 7] {
        for stop in stops {
            let mut net = Net::grown(nodes);
            let epoch = |net: &Net| net.fence(0).served()[0].epoch;
            let before = epoch(&net);
            stop(&mut net);
            (0..nodes).for_each(|node| net.start(node));
            net.run_until(HOLD + ms(100), Net::all_serve);
            assert!(epoch(&net) > before);
        }
    }
}

#[test]
fn keys_move_in_milliseconds_when_given_and_after_a_hold_when_not() {
    let both = Range::new(share(3).start, share(4).end);
    let has_both = |net: &Net| net.fence(3).served().len() == 2;
    let mut net = Net::grown(5);
    net.call(3, |fence, now| fence.set_intent(now, Some(both)));
    net.run(Duration::from_micros(100));
    net.call(4, |fence, now| fence.set_intent(now, None));
    net.run_until(ms(3), has_both);

    let mut net = Net::grown(5);
    let lease_end = net.fence(4).served()[0].until;
    net.kill(4);
    net.call(3, |fence, now| fence.set_intent(now, Some(both)));
    net.run_until(LEASE + ms(100), has_both);
    assert!(net.now >= lease_end);
}
