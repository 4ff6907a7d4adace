//! N1-N5 and N7-N10.

use ringway_proto::{
    Contact, Epoch, Keys, Range, Session, Timing,
    control::lease::{
        Claim, Fence, FenceMessage, Grant, Hint, LeaseBody, LeaseMessage, Renewal, Renewed, Roster,
        Seat, Tempo, Ticket,
    },
    limits::lease::{CLAIMS_A_SECOND_MAX, EPOCHS_MAX, HOLDERS_MAX},
};

use crate::desk::{Desk, HOLD, LEASE, TIMING, address, grant, keys, ms, number, range};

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

/// An owner whose renewal has gone unanswered, and the claim that it has fallen back on.
fn fallen_back() -> (Desk, Claim) {
    let mut desk = owner();
    desk.await_renewal();
    desk.wait(TIMING.fallback());
    let claim = desk.last_claim();
    (desk, claim)
}

#[test]
fn n1_claims_repeat_quickly_until_served_and_then_give_way_to_renewals() {
    let mut desk = claimant();
    desk.sent.clear();
    desk.wait(TIMING.retry() * 4);
    assert_eq!(desk.claims_to(3).len(), 4);

    let mut desk = owner();
    for _ in 0..5 {
        let (last, (relay, renewed)) = (desk.now, desk.await_renewal());
        assert_eq!(desk.now - last, TIMING.renew());
        desk.tell_renewal(relay, Renewal::Answer(renewed));
        assert_eq!(desk.fence.served()[0].until, desk.now + LEASE);
    }
    assert_eq!(desk.sent, []);
}

#[test]
fn n1_a_lease_counts_from_the_claim_or_renewal() {
    let (mut desk, claim) = fallen_back();
    let asked = desk.now;
    desk.wait(ms(300));
    (1..=2).for_each(|node| desk.grant(node, &claim, None, 1));
    assert_eq!(desk.fence.served()[0].until, asked + LEASE);

    let mut desk = owner();
    let ((relay, renewed), asked) = (desk.await_renewal(), desk.now);
    desk.wait(ms(300));
    desk.tell_renewal(relay, Renewal::Answer(renewed));
    assert_eq!(desk.fence.served()[0].until, asked + LEASE);
}

#[test]
fn n1_the_nodes_of_a_large_cluster_claim_no_faster_when_no_seat_answers() {
    let mut desk = owner();
    let (relay, renewed) = desk.await_renewal();
    let tempo = Tempo { clock: 0, crowd: u8::MAX };
    desk.tell_renewal(relay, Renewal::Answer(Renewed { tempo, ..renewed }));
    desk.wait(2 * LEASE);
    desk.sent.clear();
    desk.wait(ms(20_000));
    let a_second = desk.claims_to(1).len() * HOLDERS_MAX / 20;
    assert!((1..=CLAIMS_A_SECOND_MAX as usize).contains(&a_second), "{a_second}");
}

#[test]
fn n9_a_renewal_needs_a_quorum_and_a_seat_that_refuses_gets_the_claim() {
    for (granted, is_renewed, told) in [(0b101, true, &[2][..]), (0b100, false, &[1, 2, 3])] {
        let mut desk = owner();
        let (relay, renewed) = desk.await_renewal();
        desk.tell_renewal(
            relay,
            Renewal::Answer(Renewed { granted, refused: 0b111 - granted, ..renewed }),
        );
        assert_eq!(desk.fence.served()[0].until == desk.now + LEASE, is_renewed);
        assert_eq!(desk.sent.iter().map(|sent| sent.0).collect::<Vec<_>>(), told);
    }
}

#[test]
fn n10_a_paused_node_keeps_its_epoch_only_on_the_word_of_a_quorum() {
    // The lease ends 4 s before the grants come. The last seat has restarted meanwhile.
    for (kept, epoch) in [([5000, 5000, 0], 1), ([0, 5000, 5000], 1), ([5000, 4000, 0], 2)] {
        let mut desk = owner();
        desk.now = desk.now + ms(5000);
        desk.call(Fence::handle_timeout);
        let claim = desk.last_claim();
        assert!(desk.fence.served()[0].until < desk.now, "it is listed, and cannot be used");
        for (node, kept_millis) in (1..).zip(kept) {
            desk.tell(node, LeaseBody::Grant(Grant { kept_millis, ..grant(&claim, 1) }));
        }
        if epoch > 1 {
            desk.grant_last();
        }
        assert_eq!(desk.served(), [(range(0, 9), epoch)]);
        assert_eq!(desk.fence.served()[0].until, desk.now + LEASE);
    }
}

#[test]
fn q1_a_seat_that_has_moved_counts_only_with_one_more() {
    let mut desk = claimant();
    let claim = desk.last_claim();
    let sender = Seat { address: address(9), ..desk.seat(1) };
    let body = LeaseBody::Grant(grant(&claim, 0));
    desk.deliver(9, FenceMessage::Lease(LeaseMessage { sender, roster: number(1), body }));
    desk.grant(2, &claim, None, 0);
    assert_eq!(desk.occupancy("lease_tenures"), 0);
    desk.grant(3, &claim, Some(keys(0, 4)), 0);
    assert_eq!(desk.occupancy("lease_tenures"), 1);
}

#[test]
fn n1_an_heir_that_overtakes_the_release_asks_again_at_once() {
    let mut desk = claimant();
    let claim = desk.last_claim();
    (1..=2).for_each(|node| desk.grant(node, &claim, Some(Keys::default()), 0));
    desk.wait(ms(1));
    assert_eq!(desk.last_claim().ticket.seq, claim.ticket.seq + 1);
}

#[test]
fn n2_only_a_majority_of_distinct_seats_in_one_claim_wins_a_key() {
    let mut desk = claimant();
    let first = desk.last_claim();
    desk.wait(TIMING.retry());
    let second = desk.last_claim();
    desk.grant(1, &first, None, 0);
    desk.grant(1, &first, None, 0);
    desk.grant(2, &second, None, 0);
    desk.grant(4, &first, None, 0);
    desk.grant(
        3,
        &Claim { ticket: Ticket { holder: Session(1), ..first.ticket }, ..first.clone() },
        None,
        0,
    );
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
    let (mut desk, claim) = fallen_back();
    let changes = desk.fence.served_changes();
    (1..=2).for_each(|node| desk.grant(node, &claim, None, 1));
    assert_eq!(desk.served(), [(range(0, 9), 1)]);
    assert_eq!(desk.fence.served_changes(), changes + 1);

    desk.wait(LEASE);
    assert_eq!(desk.served(), []);
    (0..3).for_each(|_| desk.grant_last());
    assert_eq!(desk.served(), [(range(0, 9), 2)]);
}

#[test]
fn n5_a_released_key_is_not_won_back_by_a_late_grant() {
    let (mut desk, late) = fallen_back();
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
    desk.wait(TIMING.renew() * 2 + ms(1));
    let claims = desk.claims_to(1);
    assert!(desk.fence.is_deaf());
    assert_eq!(claims.iter().map(|claim| claim.keys.is_empty()).collect::<Vec<_>>(), [true; 3]);

    (1..=2).for_each(|node| desk.grant(node, &claims[2], None, 1));
    assert!(!desk.fence.is_deaf());
    assert_eq!(desk.last_claim().keys, keys(0, 9));
}

#[test]
fn n7_a_lease_from_before_a_shorter_one_is_not_cut_short() {
    let mut desk = owner();
    let timing = Timing::new(ms(100)).unwrap();
    desk.adopt(Roster { timing, earlier: TIMING, ..desk.roster(2, &[1, 2, 3]) });
    desk.grant_last();
    desk.wait(LEASE - ms(1));
    assert!(desk.claims_to(1).iter().all(|claim| claim.keys == keys(0, 9)));
    desk.wait(ms(1));
    assert!(desk.fence.is_deaf());
}

#[test]
fn n8_keys_with_only_a_minority_are_given_up_for_a_while() {
    let mut desk = claimant();
    let claim = desk.last_claim();
    desk.grant(1, &claim, None, 0);
    desk.grant(2, &claim, Some(keys(0, 4)), 0);
    for _ in 0..2 {
        desk.wait(HOLD / 2);
        let claim = desk.last_claim();
        assert_eq!(claim.keys, keys(0, 9), "a dead rival's hold may not have ended yet");
        desk.grant(1, &claim, None, claim.top.0);
        desk.grant(2, &claim, Some(keys(0, 4)), claim.top.0);
    }
    desk.wait(TIMING.fallback() + ms(1));
    assert_eq!(desk.last_claim().keys, keys(0, 4));
    desk.wait(ms(500));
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
    let claim = desk.last_claim();
    let rivals = vec![address(0), address(8)];
    let only = Some(Keys::default());
    desk.tell(1, LeaseBody::Grant(Grant { only, rivals, ..grant(&claim, 0) }));
    assert_eq!([(); 2].map(|()| desk.fence.poll_hint()), [Some(Hint::Rival(address(8))), None]);
}

#[test]
fn a_seats_session_is_used_only_while_it_is_heard() {
    let mut desk = Desk::new(&[1]);
    let from = Contact { address: address(1), session: Some(Session(5)) };
    let message = LeaseMessage { sender: desk.seat(1), roster: number(1), body: LeaseBody::Behind };
    desk.fence.handle(desk.now, from, FenceMessage::Lease(message));
    for (after, session) in [(TIMING.renew(), from.session), (LEASE, None)] {
        desk.fence.handle_timeout(desk.now + after);
        assert_eq!(desk.fence.poll_transmit().unwrap().0.session, session);
    }
}
