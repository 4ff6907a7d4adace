//! A1-A6.

use ringway_proto::{
    Contact, Epoch, Id, Incarnation, Keys, Range,
    control::lease::{Claim, LeaseBody, LeaseMessage, Roster},
    limits::lease::{HOLD, HOLDERS_MAX},
};

use crate::desk::{Desk, address, claim, keys, ms, number};

fn none() -> Option<Keys> {
    Some(Keys::default())
}

#[test]
fn a1_a_wiped_or_moved_disk_loses_its_seat() {
    for (wiped, port) in [(true, 0), (false, 9)] {
        let mut desk = Desk::new(&[0]);
        let roster = desk.roster(1, &[0]);
        desk.disk.take_if(|_| wiped);
        desk.restart_at(address(port));
        desk.adopt(roster);
        desk.wait(HOLD);
        assert!(!desk.fence.is_arbiter());
        assert_eq!(desk.granted(1, 1, keys(0, 9)), None);
    }
}

#[test]
fn a2_a_restarted_seat_is_silent_for_a_hold() {
    let mut desk = Desk::new(&[0]);
    assert_eq!(desk.granted(1, 1, keys(0, 9)), Some(keys(0, 9)), "a new disk need not wait");
    desk.restart_at(address(0));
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
    assert_eq!(grant.rivals, [(address(1), claim(1, 0, Keys::default()).incarnation.session())]);
    desk.granted(1, 2, keys(250, 10));
    assert_eq!(desk.granted(2, 2, keys(5, 30)), Some(keys(10, 30)));
}

#[test]
fn a5_a_restarted_holder_waits_like_any_rival() {
    let mut desk = Desk::new(&[0]);
    desk.granted(1, 1, keys(0, 9));
    let again = |seq| Claim { incarnation: Incarnation(99), ..claim(1, seq, keys(0, 9)) };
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
    desk.restart_at(address(0));
    desk.wait(HOLD);
    assert!(desk.ask(1, with_top(3, 0)).unwrap().high >= Epoch(5000));
}

#[test]
fn an_answer_goes_to_the_advertised_address() {
    let mut desk = Desk::new(&[0]);
    let claim = claim(1, 1, keys(0, 9));
    let session = Some(claim.incarnation.session());
    let message =
        LeaseMessage { sender: desk.seat(1), roster: number(1), body: LeaseBody::Claim(claim) };
    desk.fence.handle(desk.now, Contact { address: address(40_000), session }, message);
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
