//! A1-A8.

use std::time::Duration;

use ringway_proto::{
    Contact, Epoch, Id, Keys, Range, Session, Timing,
    control::lease::{Claim, FenceMessage, LeaseBody, LeaseMessage, Renewal, Roster},
    limits::lease::{CEILING_STEP, HOLDERS_MAX},
};

use crate::desk::{Desk, HOLD, TIMING, address, claim, keys, ms, number};

fn none() -> Option<Keys> {
    Some(Keys::default())
}

#[test]
fn a1_a_disk_speaks_for_its_seat_unless_it_is_wiped_or_both_moved_and_renamed() {
    for (wiped, at, name, speaks) in
        [(true, 0, 0, false), (false, 9, 9, false), (false, 9, 0, true), (false, 0, 9, true)]
    {
        let mut desk = Desk::new(&[0]);
        let roster = desk.roster(1, &[0]);
        desk.disk.take_if(|_| wiped);
        desk.restart_as(at, name);
        desk.adopt(roster);
        desk.wait(HOLD);
        assert_eq!(desk.fence.is_arbiter(), speaks && at == 0);
        assert_eq!(desk.granted(1, 1, keys(0, 9)).is_some(), speaks);
    }
}

#[test]
fn a2_a_longer_lease_is_granted_only_once_the_next_process_would_wait_it_out() {
    let (mut desk, timing) = (Desk::new(&[0, 1, 2]), Timing::new(Duration::from_secs(5)).unwrap());
    desk.is_disk_stuck = true;
    desk.adopt(desk.roster(2, &[0, 1, 2]));
    assert!(desk.granted(3, 1, keys(0, 9)).is_some(), "the same lease waits for no disk");
    desk.adopt(Roster { timing, ..desk.roster(3, &[0, 1, 2]) });
    let longer = |node, seq| Claim { timing, ..claim(node, seq, keys(0, 9)) };
    assert_eq!(desk.ask(3, longer(3, 2)), None);
    desk.is_disk_stuck = false;
    desk.call(|_, _| ());
    assert_eq!(desk.ask(4, longer(4, 1)).unwrap().only, none(), "the old hold stands");
    assert_eq!(desk.granted(3, 3, keys(0, 9)), None, "a claim must have the roster's lease");

    desk.adopt(Roster { earlier: timing, ..desk.roster(4, &[0, 1, 2]) });
    desk.restart_as(0, 0);
    desk.wait(timing.hold() - ms(1));
    assert_eq!(desk.granted(4, 2, keys(0, 9)), None);
}

#[test]
fn a6_an_epoch_counts_as_recorded_only_under_the_ceiling_on_disk() {
    let (mut desk, top) = (Desk::new(&[0]), Epoch(5 * CEILING_STEP));
    desk.is_disk_stuck = true;
    let grant = desk.ask(1, Claim { top, ..claim(1, 1, keys(0, 9)) }).unwrap();
    assert!(grant.high == top && grant.recorded < top);
    desk.is_disk_stuck = false;
    desk.call(|_, _| ());
    assert_eq!(desk.ask(1, Claim { top, ..claim(1, 2, keys(0, 9)) }).unwrap().recorded, top);
}

#[test]
fn a7_a_renewal_is_granted_only_for_the_claim_that_stands_in_full() {
    let mut desk = Desk::new(&[0]);
    assert_eq!(desk.renews(1, 1, 2), Some(false), "an unknown claim");
    desk.granted(1, 1, keys(0, 9));
    desk.wait(HOLD - ms(1));
    assert_eq!([desk.renews(1, 1, 2), desk.renews(1, 1, 2)], [Some(true), Some(false)]);
    desk.wait(HOLD - ms(1));
    assert_eq!(desk.granted(2, 1, keys(5, 20)), Some(keys(9, 20)));
    assert_eq!(desk.renews(2, 1, 2), Some(false), "a claim that was granted in part");
    desk.granted(1, 3, keys(0, 4));
    assert_eq!(desk.renews(1, 1, 4), Some(false), "a claim that was replaced");
    desk.restart_as(0, 0);
    assert_eq!(desk.renews(1, 3, 5), None);
    desk.wait(HOLD);
    assert_eq!(desk.renews(1, 3, 6), Some(false), "a claim that was forgotten");
}

#[test]
fn a8_the_neighbours_of_a_silent_holder_are_warned() {
    let mut desk = Desk::new(&[0]);
    (1..=4).for_each(|node| _ = desk.granted(node.into(), 1, keys(node * 10, node * 10 + 10)));
    desk.wait(TIMING.renew());
    [2, 3, 4].into_iter().for_each(|node| _ = desk.renews(node, 1, 2));
    desk.wait(TIMING.overdue() - TIMING.renew() + TIMING.gather());
    assert_eq!(desk.sent, [2, 4].map(|node| (node, LeaseBody::Overdue(Session(1)))));
}

#[test]
fn n9_a_relay_answers_only_with_what_a_quorum_has_said_of_that_batch() {
    let mut desk = Desk::new(&[0, 1, 2]);
    desk.granted(5, 1, keys(0, 9));
    for (seq, is_answered) in [(2, true), (3, false)] {
        desk.renewals.clear();
        desk.tell_renewal(5, Renewal::Ask { claim: 1, seq });
        let (_, Renewal::Batch { id, .. }) = desk.renewals[0] else { panic!("no batch") };
        let id = if is_answered { id } else { id.wrapping_sub(1) };
        desk.tell_renewal(2, Renewal::Vouch { id, places: 0b100, refused: vec![0] });
        desk.wait(TIMING.fallback());
        let answer = desk.renewals.iter().find_map(|sent| match sent {
            (5, Renewal::Answer(renewed)) => Some((renewed.seq, renewed.granted, renewed.refused)),
            _ => None,
        });
        assert_eq!(answer, is_answered.then_some((seq, 0b001, 0b100)));
    }
}

#[test]
fn a2_a_restarted_seat_is_silent_for_a_hold() {
    let mut desk = Desk::new(&[0]);
    assert_eq!(desk.granted(1, 1, keys(0, 9)), Some(keys(0, 9)), "a new disk need not wait");
    desk.restart_as(0, 0);
    desk.wait(HOLD - ms(1));
    assert_eq!(desk.granted(2, 1, keys(0, 9)), None);
    desk.wait(ms(1));
    assert_eq!(desk.granted(3, 1, keys(0, 9)), Some(keys(0, 9)));
}

#[test]
fn a3_only_its_own_roster_is_granted_and_holds_outlast_it() {
    let mut desk = Desk::new(&[0]);
    desk.granted(1, 1, keys(0, 9));
    let next = Roster { floor: Epoch(70), ..desk.roster(2, &[0, 5]) };
    desk.adopt(next.clone());
    let rival = |seq| claim(2, seq, keys(0, 9));
    assert_eq!(
        desk.tell_under(2, number(1), LeaseBody::Claim(rival(1))),
        [LeaseBody::Roster(next)]
    );
    assert_eq!(desk.tell_under(2, number(3), LeaseBody::Claim(rival(2))), [LeaseBody::Behind]);
    let grant = desk.ask(2, rival(3)).unwrap();
    assert_eq!((grant.only, grant.high), (none(), Epoch(70)));
}

#[test]
fn a4_an_overtaken_claim_is_dropped() {
    let mut desk = Desk::new(&[0]);
    desk.granted(1, 5, keys(0, 9));
    assert_eq!(desk.granted(1, 4, Keys::default()), None);
    assert_eq!(desk.granted(1, 5, keys(0, 9)), None);
    assert_eq!(desk.granted(2, 1, keys(0, 9)), none());
}

#[test]
fn a5_a_claim_replaces_the_holds_of_its_process() {
    let mut desk = Desk::new(&[0]);
    desk.granted(1, 1, keys(250, 20));
    let grant = desk.ask(2, claim(2, 1, keys(240, 30))).unwrap();
    assert_eq!(grant.only, Some(keys(240, 250).union(&keys(20, 30))));
    assert_eq!(grant.rivals, [address(1)]);
    desk.granted(1, 2, keys(250, 10));
    assert_eq!(desk.granted(2, 2, keys(5, 30)), Some(keys(10, 30)));
}

#[test]
fn a5_a_restarted_holder_waits_like_any_rival() {
    let mut desk = Desk::new(&[0]);
    desk.granted(1, 1, keys(0, 9));
    let again = |seq| claim(99, seq, keys(0, 9));
    desk.wait(HOLD - ms(1));
    assert_eq!(desk.ask(1, again(1)).unwrap().only, none());
    desk.wait(ms(1));
    assert_eq!(desk.ask(1, again(2)).unwrap().only, None);
}

#[test]
fn a6_recorded_epochs_survive_a_restart_and_seldom_touch_the_disk() {
    let mut desk = Desk::new(&[0]);
    let with_top = |seq, top| Claim { top: Epoch(top), ..claim(1, seq, Keys::default()) };
    assert_eq!(desk.ask(1, with_top(1, 5)).unwrap().high, Epoch(5));
    let stored = desk.disk.clone();
    assert_eq!(desk.ask(1, with_top(2, 5000)).unwrap().high, Epoch(5000));
    assert_eq!(desk.disk, stored);
    desk.restart_as(0, 0);
    desk.wait(HOLD);
    assert!(desk.ask(1, with_top(3, 0)).unwrap().high >= Epoch(5000));
}

#[test]
fn an_answer_goes_to_the_advertised_address() {
    let mut desk = Desk::new(&[0]);
    let claim = claim(1, 1, keys(0, 9));
    let session = Some(claim.ticket.holder);
    let message =
        LeaseMessage { sender: desk.seat(1), roster: number(1), body: LeaseBody::Claim(claim) };
    desk.fence.handle(
        desk.now,
        Contact { address: address(40_000), session },
        FenceMessage::Lease(message),
    );
    assert_eq!(desk.fence.poll_transmit().unwrap().0, Contact { address: address(1), session });
}

#[test]
fn a_full_table_keeps_its_holders_and_then_empties() {
    let mut desk = Desk::new(&[0]);
    let share = |index: usize| {
        let point = |index: usize| Id::from_prefix((index as u64) << 40);
        Keys::from(Range::new(point(index), point(index + 1)))
    };
    // The seat's own process has a place too.
    for index in 1..HOLDERS_MAX {
        assert_eq!(desk.ask(1, claim(index, 1, share(index))).unwrap().only, None);
    }
    assert_eq!(desk.ask(1, claim(HOLDERS_MAX, 1, share(0))), None);

    let greedy = desk.ask(1, claim(40_000, 2, Range::WHOLE.into())).unwrap().only.unwrap();
    assert_eq!(greedy.intersection(&share(40_000)), share(40_000), "it keeps what it had");
    assert!(greedy.intersection(&share(39_999)).is_empty());

    desk.wait(HOLD * 3);
    assert_eq!(desk.occupancy("lease_holders"), 1);
}
