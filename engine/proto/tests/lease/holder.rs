//! N1-N5, N7 and N8.

use ringway_proto::{
    Contact, Epoch, Incarnation, Keys, Range, Session,
    control::lease::{Claim, Grant, LeaseBody, LeaseMessage},
    limits::lease::{EPOCHS_MAX, LEASE, RENEW, RETRY},
};

use crate::desk::{Desk, address, keys, ms, number, range};

/// A node that wants `0..9` from three seats, none of them its own.
fn claimant() -> Desk {
    let mut desk = Desk::new(&[1, 2, 3]);
    desk.want(Some(range(0, 9)));
    desk
}

fn owner() -> Desk {
    let mut desk = claimant();
    desk.grant_last();
    desk.grant_last();
    assert_eq!(desk.served(), [(range(0, 9), 1)]);
    desk
}

#[test]
fn n1_claims_repeat_quickly_until_served_and_slowly_after() {
    let mut desk = claimant();
    desk.sent.clear();
    desk.wait(RETRY * 4);
    assert_eq!(desk.claims_to(3).len(), 4);

    let mut desk = owner();
    desk.wait(RENEW - ms(1));
    assert_eq!(desk.sent, []);
    desk.wait(ms(1));
    assert_eq!(desk.sent.iter().map(|sent| sent.0).collect::<Vec<_>>(), [1, 2, 3]);
}

#[test]
fn n1_a_lease_counts_from_the_claim() {
    let mut desk = owner();
    desk.wait(RENEW);
    let (asked, claim) = (desk.now, desk.last_claim());
    desk.wait(ms(700));
    (1..=2).for_each(|node| desk.grant(node, &claim, None, 1));
    assert_eq!(desk.fence.served()[0].until, asked + LEASE);
}

#[test]
fn n1_an_heir_that_overtakes_the_release_asks_again_at_once() {
    let mut desk = claimant();
    let claim = desk.last_claim();
    (1..=2).for_each(|node| desk.grant(node, &claim, Some(Keys::default()), 0));
    desk.wait(ms(1));
    assert_eq!(desk.last_claim().seq, claim.seq + 1);
}

#[test]
fn n2_only_a_majority_of_distinct_seats_in_one_claim_wins_a_key() {
    let mut desk = claimant();
    let first = desk.last_claim();
    desk.wait(RETRY);
    let second = desk.last_claim();
    desk.grant(1, &first, None, 0);
    desk.grant(1, &first, None, 0);
    desk.grant(2, &second, None, 0);
    desk.grant(4, &first, None, 0);
    desk.grant(3, &Claim { incarnation: Incarnation(1), ..first.clone() }, None, 0);
    assert_eq!(desk.occupancy("lease_tenures"), 0);

    desk.grant(3, &first, Some(keys(0, 4)), 0);
    let confirmation = desk.last_claim();
    (1..=2).for_each(|node| desk.grant(node, &confirmation, Some(keys(0, 4)), 1));
    assert_eq!(desk.served(), [(range(0, 4), 1)]);
}

#[test]
fn n3_n4_an_epoch_tops_every_grant_and_is_served_once_recorded() {
    let mut desk = claimant();
    let first = desk.last_claim();
    desk.grant(1, &first, None, 7);
    desk.grant(2, &first, None, 41);
    let second = desk.last_claim();
    assert_eq!((second.top, desk.served()), (Epoch(42), vec![]));
    desk.grant(1, &second, None, 42);
    desk.grant(2, &second, Some(Keys::default()), 42);
    assert_eq!(desk.served(), [], "a refusal confirms nothing");
    desk.grant(3, &second, None, 42);
    assert_eq!(desk.served(), [(range(0, 9), 42)]);
}

#[test]
fn n3_a_renewal_keeps_the_epoch_and_a_lapse_does_not() {
    let mut desk = owner();
    let changes = desk.fence.served_changes();
    desk.wait(RENEW);
    desk.grant_last();
    assert_eq!(desk.served(), [(range(0, 9), 1)]);
    assert_eq!(desk.fence.served_changes(), changes + 1);

    desk.wait(LEASE);
    assert_eq!(desk.served(), []);
    (0..3).for_each(|_| desk.grant_last());
    assert_eq!(desk.served(), [(range(0, 9), 2)]);
}

#[test]
fn n5_a_released_key_is_not_won_back_by_a_late_grant() {
    let mut desk = owner();
    desk.wait(RENEW);
    let late = desk.last_claim();
    desk.want(Some(range(0, 4)));
    assert_eq!((desk.served(), desk.last_claim().keys), (vec![(range(0, 4), 1)], keys(0, 4)));
    desk.want(Some(range(0, 9)));
    desk.sent.clear();
    (1..=3).for_each(|node| desk.grant(node, &late, None, 1));
    assert_eq!((desk.served(), desk.occupancy("lease_tenures")), (vec![(range(0, 4), 1)], 1));
}

#[test]
fn n7_a_deaf_node_claims_nothing_until_it_hears_a_majority() {
    let mut desk = owner();
    assert!(desk.fence.has_quorum(desk.now));
    desk.wait(LEASE - ms(1));
    assert!(!desk.fence.is_deaf() && !desk.fence.has_quorum(desk.now));
    desk.sent.clear();
    desk.wait(RENEW * 2 + ms(1));
    let claims = desk.claims_to(1);
    assert!(desk.fence.is_deaf());
    assert_eq!(claims.iter().map(|claim| claim.keys.is_empty()).collect::<Vec<_>>(), [true; 3]);

    (1..=2).for_each(|node| desk.grant(node, &claims[2], None, 1));
    assert!(!desk.fence.is_deaf());
    assert_eq!(desk.last_claim().keys, keys(0, 9));
}

#[test]
fn n8_keys_with_only_a_minority_are_given_up_for_a_while() {
    let mut desk = claimant();
    let claim = desk.last_claim();
    desk.grant(1, &claim, None, 0);
    desk.grant(2, &claim, Some(keys(0, 4)), 0);
    desk.wait(RENEW - ms(1));
    assert_eq!(desk.last_claim().keys, keys(0, 9));
    desk.wait(ms(100));
    assert_eq!(desk.last_claim().keys, keys(0, 4));
    desk.wait(ms(401));
    assert_eq!(desk.last_claim().keys, keys(0, 9));
}

#[test]
fn many_gains_merge_into_one_epoch_without_a_pause() {
    let mut desk = owner();
    for end in 10..60 {
        desk.want(Some(range(0, end)));
        desk.grant_last();
        let served = desk.served().iter().fold(Keys::default(), |all, s| all.union(&s.0.into()));
        assert_eq!(served, keys(0, end - 1));
        desk.grant_last();
        assert!(desk.served().len() <= EPOCHS_MAX);
        assert_eq!(desk.served().last().unwrap().0.end, range(0, end).end);
    }
}

#[test]
fn a_range_across_zero_is_served_as_one() {
    for intent in [range(200, 9), Range::WHOLE] {
        let mut desk = Desk::new(&[0]);
        desk.want(Some(intent));
        assert_eq!(desk.served(), [(intent, 1)]);
    }
}

#[test]
fn rivals_named_in_a_grant_come_out_as_hints() {
    let mut desk = claimant();
    let Claim { incarnation, seq, .. } = desk.last_claim();
    let rivals = vec![(address(0), Session(1)), (address(8), Session(2))];
    let only = Some(Keys::default());
    desk.tell(1, LeaseBody::Grant(Grant { incarnation, seq, only, high: Epoch(0), rivals }));
    let rival = Contact { address: address(8), session: Some(Session(2)) };
    assert_eq!([(); 2].map(|()| desk.fence.poll_holder_hint()), [Some(rival), None]);
}

#[test]
fn a_seats_session_is_used_only_while_it_is_heard() {
    let mut desk = Desk::new(&[1]);
    let from = Contact { address: address(1), session: Some(Session(5)) };
    let message = LeaseMessage { sender: desk.seat(1), roster: number(1), body: LeaseBody::Behind };
    desk.fence.handle(desk.now, from, message);
    for (after, session) in [(RENEW, from.session), (LEASE, None)] {
        desk.fence.handle_timeout(desk.now + after);
        assert_eq!(desk.fence.poll_transmit().unwrap().0.session, session);
    }
}
