//! An application attached over the client port.

use std::net::SocketAddr;

use ringway_proto::{
    Epoch, Range, Sickness,
    data::{Handling, Port, ShardEvent},
    wire::client::{self, Command, Failure, Notice},
};

use crate::net::*;

const ATTACH: Command<'_> = Command::Attach { window: 100_000 };
const HEARTBEAT: Command<'_> = Command::Heartbeat { window: 100_000 };
const CLOCK: u64 = 7_000_000;
const TIMED_ATTACH: Command<'_> = Command::TimedAttach { window: 100_000, clock: CLOCK };

#[derive(Debug, PartialEq)]
enum Heard {
    Delivery(u64, Vec<u8>),
    Ranges(Vec<(Range, Epoch)>),
    Refused(Failure),
    /// A token, a round, the time to start by, and a payload.
    Timed(u64, u64, u64, Vec<u8>),
    Permit(u64, u64),
}

/// An application beside node 0.
struct App(SocketAddr);

impl App {
    fn tell(&self, net: &mut Net, shard: u8, command: Command<'_>) {
        net.inject(0, Port::Client, self.0, &datagram(shard, &[command]));
        net.settle();
    }

    fn heard(&self, net: &mut Net) -> Vec<Heard> {
        let datagrams = net.sent_to(self.0);
        let notices = datagrams.iter().flat_map(|datagram| client::notices(datagram));
        let heard = notices.map(|notice| match notice.unwrap() {
            Notice::Deliver { token, payload, .. } => Heard::Delivery(token, payload.into()),
            Notice::Ranges(ranges) => Heard::Ranges(ranges.iter().collect()),
            Notice::Refused(failure) => Heard::Refused(failure),
            Notice::TimedDeliver { token, round, start_by, payload, .. } => {
                Heard::Timed(token, round, start_by, payload.into())
            }
            Notice::Permit { round, until } => Heard::Permit(round, until),
            other => panic!("{other:?}"),
        });
        heard.collect()
    }

    /// The token and the payload of each delivery.
    fn calls(&self, net: &mut Net) -> Vec<(u64, Vec<u8>)> {
        let calls = self.heard(net).into_iter().filter_map(|heard| match heard {
            Heard::Delivery(token, payload) | Heard::Timed(token, _, _, payload) => {
                Some((token, payload))
            }
            _ => None,
        });
        calls.collect()
    }

    /// Echoes what has been delivered, always through shard 0, and says how much that was.
    fn echo(&self, net: &mut Net) -> usize {
        let calls = self.calls(net);
        for (token, payload) in &calls {
            self.tell(net, 0, Command::Answer { token: *token, payload: Some(payload) });
        }
        calls.len()
    }
}

fn ring(shards: u8) -> (Net, App) {
    (Net::with(2, shards, |config| config.handling = Handling::Attached), App(address(9100)))
}

#[test]
fn an_application_serves_every_shard() {
    let (mut net, app) = ring(3);
    for shard in 0..3 {
        app.tell(&mut net, shard, ATTACH);
        assert_eq!(app.heard(&mut net), [Heard::Ranges(vec![(net.range(0), EPOCH)])]);
    }
    assert_eq!(net.events, [(0, ShardEvent::Application(true)); 3]);
    for key in net.keys(0).take(20) {
        net.command(1, &[request(0, &key, &key), Command::Send { key: &key, payload: b"one-way" }]);
        assert_eq!(app.echo(&mut net), 2);
        assert_eq!(net.results(), [Ok(key)]);
    }
}

#[test]
fn a_new_node_waits_one_heartbeat_for_its_application_and_no_longer() {
    let (mut net, app) = ring(1);
    net.command(0, &[request(0, &net.key(0), b"x"), request(1, &net.key(1), b"x")]);
    net.advance(SECOND);
    app.tell(&mut net, 0, HEARTBEAT);
    assert_eq!((app.echo(&mut net), net.results()), (1, vec![ok(b"x")]));
    net.advance(500 * MS);
    assert_eq!(net.results(), [Err(Failure::NoHandler)]);
    assert_eq!(net.ask(0, &net.key(1), b"x"), [Err(Failure::NoHandler)]);
}

#[test]
fn the_window_paces_deliveries_in_order_and_one_key_gets_half_of_it() {
    let (mut net, app) = ring(1);
    app.tell(&mut net, 0, Command::Attach { window: 6000 });
    let key = net.key(0);
    net.command(0, &(0..8).map(|id| request(id, &key, b"x")).collect::<Vec<_>>());
    assert_eq!([(); 4].map(|()| app.echo(&mut net)), [3, 3, 2, 0]);
    assert!(net.answers().iter().map(|answer| answer.id).eq(0..8));
    let keys: Vec<_> = net.keys(0).take(8).collect();
    net.command(0, &keys.iter().map(|key| request(0, key, b"x")).collect::<Vec<_>>());
    assert_eq!([(); 3].map(|()| app.echo(&mut net)), [6, 2, 0]);
}

#[test]
fn a_planned_leave_loses_no_reply_and_no_waiting_message() {
    let (mut net, app) = ring(1);
    let heir = address(9200);
    net.inject(1, Port::Client, heir, &datagram(0, &[ATTACH]));
    app.tell(&mut net, 0, Command::Attach { window: 1 });
    app.heard(&mut net);
    net.command(1, &[request(0, &net.key(0), b"first"), request(1, &net.key(0), b"second")]);
    net.believe(1, &[1, 1]);
    net.give_up(0);
    net.believe(0, &[1, 1]);
    net.advance(10 * MS);
    assert!(!net.vitals[0].finishing.is_empty());
    assert!(
        matches!(App(heir).heard(&mut net).last(), Some(Heard::Delivery(_, p)) if p == b"second")
    );

    let [Heard::Delivery(token, _), Heard::Ranges(ref left)] = app.heard(&mut net)[..] else {
        panic!()
    };
    assert_eq!(left, &[]);
    app.tell(&mut net, 0, Command::Answer { token, payload: Some(b"done") });
    assert_eq!(net.results(), [ok(b"done")]);
    assert!(net.vitals[0].finishing.is_empty());
}

#[test]
fn silence_or_a_detach_takes_the_application_down_and_messages_wait_for_its_return() {
    for detach in [false, true] {
        let (mut net, app) = ring(1);
        app.tell(&mut net, 0, ATTACH);
        net.advance(4 * SECOND);
        app.tell(&mut net, 0, HEARTBEAT);
        net.advance(4999 * MS);
        assert_eq!(net.events.pop(), Some((0, ShardEvent::Application(true))));
        if detach {
            app.tell(&mut net, 0, Command::Detach);
            assert_eq!(app.heard(&mut net).pop(), Some(Heard::Refused(Failure::NoHandler)));
        } else {
            net.advance(MS);
        }
        assert_eq!(net.events.pop(), Some((0, ShardEvent::Application(false))));
        assert_eq!((net.ask(0, &net.key(0), b"x"), app.echo(&mut net)), (vec![], 0));

        app.tell(&mut net, 0, HEARTBEAT);
        assert_eq!((app.echo(&mut net), net.results()), (1, vec![ok(b"x")]));
        assert_eq!(net.events, [(0, ShardEvent::Application(true))]);
    }
}

#[test]
fn answers_keep_an_application_up_when_its_heartbeats_are_lost() {
    let (mut net, app) = ring(1);
    app.tell(&mut net, 0, ATTACH);
    for _ in 0..3 {
        net.advance(4 * SECOND);
        net.ask(0, &net.key(0), b"x");
        assert_eq!(app.echo(&mut net), 1);
    }
    assert_eq!(net.events, [(0, ShardEvent::Application(true))]);
}

/// Does what the control plane would, if the shard asks for a new epoch.
fn raise_epoch(net: &mut Net) {
    assert_eq!(net.vitals[0].spent_epoch, EPOCH);
    net.edit(0, |view| view.served[0].epoch = Epoch(EPOCH.0 + 1));
    net.settle();
}

#[test]
fn a_successor_gets_a_key_only_under_a_new_epoch_and_after_the_old_calls() {
    let ((mut net, old), new) = (ring(1), App(address(9200)));
    let [busy, idle] = [0, 1].map(|index| net.keys(0).nth(index).unwrap());
    old.tell(&mut net, 0, ATTACH);
    net.ask(0, &busy, b"slow");
    let [(token, _)] = old.calls(&mut net)[..] else { panic!() };

    new.tell(&mut net, 0, ATTACH);
    net.command(0, &[request(1, &busy, b"next"), request(2, &idle, b"other")]);
    assert_eq!(new.heard(&mut net), [Heard::Ranges(vec![])]);
    raise_epoch(&mut net);
    assert_eq!((new.echo(&mut net), net.results()), (1, vec![ok(b"other")]));

    old.tell(&mut net, 0, HEARTBEAT);
    assert_eq!(old.heard(&mut net), [Heard::Refused(Failure::HandlerTaken)]);
    net.advance(2900 * MS);
    assert_eq!(new.echo(&mut net), 0);
    App(address(9300)).tell(&mut net, 0, Command::Answer { token, payload: Some(b"done") });
    assert_eq!(new.echo(&mut net), 1);
    let answers = net.answers().into_iter().map(|answer| (answer.result, answer.epoch.0));
    assert!(answers.eq([(ok(b"done"), EPOCH.0), (ok(b"next"), EPOCH.0 + 1)]));
}

#[test]
fn the_calls_and_tokens_of_a_dead_application_end_in_time_for_those_that_wait() {
    let ((mut net, old), new) = (ring(1), App(address(9200)));
    old.tell(&mut net, 0, ATTACH);
    net.ask(0, &net.key(0), b"lost");
    let [(token, _)] = old.calls(&mut net)[..] else { panic!() };
    new.tell(&mut net, 0, ATTACH);
    raise_epoch(&mut net);
    net.ask(0, &net.key(0), b"next");
    net.advance(2 * SECOND);
    old.tell(&mut net, 0, Command::Answer { token, payload: Some(b"late") });
    assert_eq!(new.echo(&mut net), 1);
    assert_eq!(net.results(), [Err(Failure::Unanswered), ok(b"next")]);
}

#[test]
fn an_application_that_follows_a_detach_gets_a_new_epoch_too() {
    let ((mut net, old), new) = (ring(1), App(address(9200)));
    old.tell(&mut net, 0, ATTACH);
    old.tell(&mut net, 0, Command::Detach);
    old.tell(&mut net, 0, ATTACH);
    assert_eq!(net.vitals[0].spent_epoch, Epoch(0));
    old.tell(&mut net, 0, Command::Detach);
    new.tell(&mut net, 0, HEARTBEAT);
    assert_eq!(net.vitals[0].spent_epoch, EPOCH);
}

#[test]
fn tokens_follow_from_the_secret_alone() {
    let tokens = |secret| {
        let mut net = Net::with(1, 1, |config| {
            (config.handling, config.secret) = (Handling::Attached, [secret; 32]);
        });
        let app = App(address(9100));
        app.tell(&mut net, 0, ATTACH);
        net.command(0, &[request(0, b"k", b"x"); 40]);
        app.calls(&mut net).into_iter().map(|(token, _)| token).collect::<Vec<_>>()
    };
    let (first, second) = (tokens(1), tokens(2));
    assert!(first.iter().zip(&second).all(|(a, b)| a != b));
    let changed_bits = first.windows(2).map(|pair| (pair[0] ^ pair[1]).count_ones()).sum::<u32>();
    assert!(changed_bits > 39 * 18, "{changed_bits}");
}

#[test]
fn permits_end_before_the_lease_by_any_clock_and_grow_with_renewals() {
    let (mut net, app) = ring(1);
    let until = net.process.now + 2 * SECOND;
    net.edit(0, |view| view.served[0].until = until);
    app.tell(&mut net, 0, TIMED_ATTACH);
    let Some(Heard::Permit(round, permitted)) = app.heard(&mut net).pop() else { panic!() };
    assert_eq!(permitted, CLOCK + 1_960_000);

    net.advance(500 * MS);
    net.edit(0, |view| view.served[0].until = until + 500 * MS);
    net.ask(0, &net.key(0), b"x");
    let heard = app.heard(&mut net);
    assert_eq!(heard[0], Heard::Permit(round, CLOCK + 2_450_000));
    assert!(matches!(heard[1], Heard::Timed(_, r, by, _) if (r, by) == (round, CLOCK + 3_430_000)));

    // A call from before a lapse must not start under a later lease.
    net.advance(2 * SECOND);
    net.edit(0, |view| {
        (view.served[0].epoch, view.served[0].until) = (Epoch(9), until + 2 * SECOND)
    });
    net.settle();
    let heard = app.heard(&mut net);
    assert!(heard.contains(&Heard::Permit(round, 0)), "{heard:?}");
    assert!(matches!(heard.last(), Some(&Heard::Permit(next, _)) if next != round));
}

#[test]
fn calls_that_are_handed_back_reach_the_heir_in_order_and_run_once() {
    let ((mut net, app), heir) = (ring(1), App(address(9200)));
    net.inject(1, Port::Client, heir.0, &datagram(0, &[ATTACH]));
    app.tell(&mut net, 0, TIMED_ATTACH);
    let key = net.key(0);
    net.command(1, &[request(0, &key, b"0"), request(1, &key, b"1"), request(2, &key, b"2")]);
    let calls = app.calls(&mut net);
    net.give_up(0);
    assert!(matches!(app.heard(&mut net)[0], Heard::Permit(_, 0)));
    net.command(1, &[request(3, &key, b"3")]);
    app.tell(&mut net, 0, Command::HandBack { token: calls[0].0, key: b"other", payload: b"0" });
    for (token, payload) in [&calls[1], &calls[2], &calls[2]] {
        app.tell(&mut net, 0, Command::HandBack { token: *token, key: &key, payload });
    }
    app.tell(&mut net, 0, Command::Answer { token: calls[0].0, payload: Some(b"0") });
    net.believe(1, &[1, 1]);
    net.believe(0, &[1, 1]);
    net.advance(10 * MS);
    let calls = heir.calls(&mut net);
    assert!(calls.iter().map(|(_, payload)| &payload[..]).eq([b"1", b"2", b"3"]), "{calls:?}");
    assert_eq!(net.results(), [ok(b"0")]);
}

#[test]
fn calls_that_are_handed_back_go_ahead_of_those_that_waited_for_the_window() {
    let ((mut net, app), heir) = (ring(1), App(address(9200)));
    net.inject(1, Port::Client, heir.0, &datagram(0, &[ATTACH]));
    app.tell(&mut net, 0, Command::TimedAttach { window: 4000, clock: CLOCK });
    let (key, payloads) = (net.key(0), [b"0", b"1", b"2", b"3"]);
    net.command(1, &payloads.map(|payload| request(0, &key, payload)));
    let calls = app.calls(&mut net);
    assert_eq!(calls.len(), 2);
    app.tell(&mut net, 0, Command::Detach);
    for (token, payload) in &calls {
        app.tell(&mut net, 0, Command::HandBack { token: *token, key: &key, payload });
    }
    net.give_up(0);
    net.believe(1, &[1, 1]);
    net.believe(0, &[1, 1]);
    net.advance(10 * MS);
    assert!(heir.calls(&mut net).iter().map(|(_, payload)| &payload[..]).eq(payloads));
}

#[test]
fn calls_that_are_handed_back_keep_their_order_across_snapshots() {
    let (mut net, app) = ring(1);
    app.tell(&mut net, 0, TIMED_ATTACH);
    let key = net.key(0);
    net.command(0, &[request(0, &key, b"0"), request(1, &key, b"1")]);
    let calls = app.calls(&mut net);
    for (token, payload) in &calls {
        net.give_up(0);
        app.tell(&mut net, 0, Command::HandBack { token: *token, key: &key, payload });
    }
    net.believe(0, &[0]);
    net.advance(10 * MS);
    assert!(app.calls(&mut net).iter().map(|(_, payload)| payload).eq([b"0", b"1"]));
}

#[test]
fn a_call_that_waited_too_long_in_the_application_fails_as_busy() {
    let (mut net, app) = ring(1);
    app.tell(&mut net, 0, TIMED_ATTACH);
    let key = net.key(0);
    net.command(0, &[Command::Within { millis: 500 }, request(0, &key, b"x")]);
    let Some(Heard::Timed(token, _, start_by, _)) = app.heard(&mut net).pop() else { panic!() };
    assert!((CLOCK + 480_000..=CLOCK + 500_000).contains(&start_by), "{start_by}");
    app.tell(&mut net, 0, Command::HandBack { token, key: &key, payload: b"x" });
    assert_eq!(net.results(), [Err(Failure::Busy)]);
}

#[test]
fn calls_that_hang_count_only_while_none_is_answered() {
    for (hanging, answers, stalled) in [(9, false, 5), (2, false, 2), (9, true, 0)] {
        let (mut net, app) = ring(1);
        app.tell(&mut net, 0, ATTACH);
        for _ in 0..7 {
            for key in net.keys(0).take(hanging) {
                net.ask(0, &key, b"x");
            }
            let calls = app.calls(&mut net);
            if answers {
                app.tell(&mut net, 0, Command::Answer { token: calls[0].0, payload: None });
            }
            net.advance(SECOND);
            app.tell(&mut net, 0, HEARTBEAT);
        }
        assert_eq!((net.vitals[0].stalled_keys, net.vitals[0].is_answering), (stalled, answers));
    }
}

#[test]
fn answers_that_come_too_late_still_show_that_the_handler_works() {
    let (mut net, app) = ring(1);
    app.tell(&mut net, 0, ATTACH);
    let mut calls = Vec::new();
    for second in 0..12 {
        for key in net.keys(0).take(9) {
            net.ask(0, &key, b"x");
        }
        calls.extend(app.calls(&mut net).into_iter().map(|call| call.0));
        if second >= 6 {
            app.tell(&mut net, 0, Command::Answer { token: calls[second - 6], payload: None });
        }
        net.advance(SECOND);
        app.tell(&mut net, 0, HEARTBEAT);
    }
    assert_eq!((net.vitals[0].stalled_keys, net.vitals[0].is_answering), (0, true));
}

#[test]
fn an_application_can_say_that_it_is_stuck() {
    let (mut net, app) = ring(1);
    for is_stuck in [true, false] {
        app.tell(&mut net, 0, Command::TimedHeartbeat { window: 1, clock: CLOCK, is_stuck });
        assert_eq!(net.vitals[0].sickness, is_stuck.then_some(Sickness::HandlerStuck));
    }
}

#[test]
fn a_node_with_a_handler_of_its_own_refuses_applications() {
    let (mut net, app) = (Net::new(1, 1), App(address(9100)));
    app.tell(&mut net, 0, ATTACH);
    assert_eq!(app.heard(&mut net), [Heard::Refused(Failure::HandlerTaken)]);
    assert_eq!(net.events, []);
}
