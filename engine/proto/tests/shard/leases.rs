//! The lease is checked before the handler and before the reply (N6).

use ringway_proto::{
    DropReason, Epoch, Id, Range,
    data::{Handling, RangeChange},
    wire::client::{Command, Failure},
};

use crate::net::*;

/// One node whose lease ends in two seconds.
fn leased(handling: Handling) -> Net {
    let mut net = Net::with(1, 1, |config| config.handling = handling);
    renew(&mut net, EPOCH);
    net
}

fn renew(net: &mut Net, epoch: Epoch) {
    let until = net.process.now + 2 * SECOND;
    net.edit(0, |view| (view.served[0].epoch, view.served[0].until) = (epoch, until));
}

fn answer(net: &mut Net, call: usize) -> Vec<Result<Vec<u8>, Failure>> {
    let token = net.process.calls[call].token;
    net.shards[0][0].handle_answer(&mut net.process, token, Ok(b"done"));
    net.settle();
    net.results()
}

#[test]
fn nothing_is_handled_once_the_lease_has_ended() {
    let mut net = leased(Handling::InProcess);
    net.advance(2 * SECOND);
    assert_eq!(net.ask(0, b"k", b"x"), []);
    assert_eq!(net.shards[0][0].counters().handled(), 0);
    renew(&mut net, Epoch(6));
    net.settle();
    assert!(net.answers().iter().map(|answer| answer.epoch).eq([Epoch(6)]));
}

#[test]
fn a_handler_that_outlasts_the_lease_stops_the_next_message_and_replies_only_if_it_was_renewed() {
    for renewal in [None, Some(Epoch(6)), Some(EPOCH)] {
        let mut net = leased(Handling::InProcess);
        net.process.slow_call = 2 * SECOND;
        net.command(
            0,
            &[request(0, b"a", b"x"), request(1, b"k", b"slow"), request(2, b"b", b"y")],
        );
        assert_eq!((net.results(), net.process.calls.len()), (vec![], 2));
        renewal.into_iter().for_each(|epoch| renew(&mut net, epoch));
        net.advance(100 * MS);
        let expected = match renewal {
            None => vec![Err(Failure::LeaseEnded); 2],
            Some(EPOCH) => vec![ok(b"x"), ok(b"slow"), ok(b"y")],
            Some(_) => vec![Err(Failure::LeaseEnded), Err(Failure::LeaseEnded), ok(b"y")],
        };
        let mut answers = net.answers();
        answers.sort_by_key(|answer| answer.id);
        assert_eq!(Vec::from_iter(answers.into_iter().map(|answer| answer.result)), expected);
    }
}

#[test]
fn a_late_reply_follows_renewals_and_is_taken_once() {
    let mut net = leased(Handling::InProcess);
    assert_eq!(net.ask(0, b"k", b"later"), []);
    for _ in 0..4 {
        net.advance(SECOND);
        renew(&mut net, EPOCH);
    }
    assert!(net.vitals[0].finishing.is_empty());
    assert_eq!(answer(&mut net, 0), [ok(b"done")]);
    net.ask(0, b"k", b"later");
    assert_eq!(answer(&mut net, 0), []);
    assert_eq!(net.drops(), [(DropReason::StaleAnswer, 1)]);
}

#[test]
fn a_late_reply_does_not_outlive_its_lease() {
    for regained in [false, true] {
        let mut net = leased(Handling::InProcess);
        net.ask(0, b"k", b"later");
        net.advance(2 * SECOND);
        if regained {
            renew(&mut net, Epoch(6));
        }
        assert_eq!(answer(&mut net, 0), [Err(Failure::LeaseEnded)]);
    }
}

#[test]
fn a_late_reply_survives_a_new_epoch_if_the_lease_was_never_broken() {
    let mut net = leased(Handling::InProcess);
    net.ask(0, b"k", b"later");
    for epoch in [6, 6, 6] {
        net.advance(SECOND);
        renew(&mut net, Epoch(epoch));
    }
    assert_eq!(answer(&mut net, 0), [ok(b"done")]);
}

#[test]
fn calls_for_moving_keys_end_under_a_lease_of_their_own_and_name_their_keys() {
    let mut net = leased(Handling::InProcess);
    net.command(0, &[request(0, b"a", b"later"), request(1, b"b", b"later")]);
    let [a, b] = [b"a", b"b"].map(|key| Id::of_key(key));
    net.give_up(0);
    for _ in 0..4 {
        net.advance(SECOND);
        let until = net.process.now + 2 * SECOND;
        net.edit(0, |view| view.finishing[0].until = until);
    }
    assert_eq!(net.vitals[0].finishing, [a, b].into_iter().collect());
    assert_eq!(answer(&mut net, 0), [ok(b"done")]);
    net.advance(50 * MS);
    assert_eq!(net.vitals[0].finishing, [b].into_iter().collect());
    assert!(!net.shards[0][0].is_idle(net.process.now));

    net.advance(SECOND);
    assert_eq!(net.results(), [Err(Failure::Unanswered)]);
    assert!(net.vitals[0].finishing.is_empty());
}

#[test]
fn a_call_whose_lease_is_no_longer_renewed_fails_when_that_ends() {
    let mut net = leased(Handling::InProcess);
    net.ask(0, b"k", b"later");
    net.edit(0, |view| view.served.clear());
    net.advance(1999 * MS);
    assert!(net.vitals[0].finishing.contains(Id::of_key(b"k")));
    net.advance(51 * MS);
    assert_eq!(net.results(), [Err(Failure::LeaseEnded)]);
    assert_eq!(answer(&mut net, 0), []);
}

#[test]
fn no_client_can_answer_for_a_handler_in_the_process() {
    let mut net = leased(Handling::InProcess);
    net.ask(0, b"k", b"later");
    let token = net.process.calls[0].token.0;
    net.command(0, &[Command::Answer { token, payload: Some(b"forged") }]);
    assert_eq!(answer(&mut net, 0), [ok(b"done")]);
}

#[test]
fn a_request_that_is_never_answered_fails_by_name() {
    let mut net = Net::new(1, 1);
    net.ask(0, b"k", b"later");
    net.advance(5 * SECOND + 50 * MS);
    assert_eq!(net.results(), [Err(Failure::Unanswered)]);
    assert_eq!(net.next_timeout(), ringway_proto::Time::NEVER);
}

#[test]
fn the_host_hears_what_is_gained_and_lost_but_not_of_renewals() {
    let mut net = Net::new(2, 1);
    let (own, other) = (net.range(0), net.range(1));
    net.process.changes.clear();
    renew(&mut net, EPOCH);
    net.edit(0, |view| view.served[0].range = Range::WHOLE);
    net.edit(0, |view| (view.served[0].range, view.served[0].epoch) = (other, Epoch(6)));
    let (lost, gained) = (RangeChange::Lost, RangeChange::Gained);
    assert_eq!(net.process.changes, [gained(other, EPOCH), lost(own), gained(other, Epoch(6))]);
}
