//! What a shard reports of its load, and of whether its keys may be moved.

use std::{sync::Arc, time::Duration};

use ringway_proto::{
    Id, Load,
    data::{Handling, Port, gateway::Gateway},
    limits::load::{MESSAGE_WORK, SAMPLES_MAX},
    wire::client::{self, Command, Notice},
};

use crate::net::*;

/// Calls `tick` a hundred times a second for two seconds, and returns the last whole interval.
fn measure(net: &mut Net, mut tick: impl FnMut(&mut Net, usize)) -> Arc<Load> {
    for number in 0..210 {
        let end = net.process.now + 10 * MS;
        tick(net, number);
        net.advance(end - net.process.now);
        net.outside.clear();
    }
    net.vitals[0].load.clone().unwrap()
}

fn send_all(net: &mut Net, keys: impl IntoIterator<Item = String>, payload: &[u8]) {
    let keys: Vec<_> = keys.into_iter().collect();
    let sends = keys.iter().map(|key| Command::Send { key: key.as_bytes(), payload });
    net.command(0, &sends.collect::<Vec<_>>());
}

fn cold_keys(tick: usize, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |n| format!("cold{tick}.{n}"))
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found / expected - 1.0).abs() <= tolerance, "{found} for {expected}");
}

#[test]
fn quick_calls_weigh_by_their_number_and_only_hot_keys_are_named() {
    let mut net = Net::new(1, 1);
    let load = measure(&mut net, |net, tick| {
        // In a fixed cycle, which a fixed stride could miss altogether.
        let keys = cold_keys(tick, 400).enumerate().map(|(n, cold)| match n % 10 {
            0..3 => "hot".into(),
            3 => "warm".into(),
            _ => cold,
        });
        send_all(net, keys, b"");
    });
    assert_eq!(load.messages, 40_000.0);
    assert_near(load.work, 40_000.0 * MESSAGE_WORK.as_secs_f64(), 0.01);
    assert!(load.spots.len() <= SAMPLES_MAX && load.spots.is_sorted_by_key(|spot| spot.position));
    let [hot, warm] = load.hot_keys[..] else { panic!("{:?}", load.hot_keys) };
    assert_eq!((&*hot.key, &*warm.key, hot.is_too_hot), (&b"hot"[..], &b"warm"[..], false));
    assert_eq!(hot.spot.position, Id::of_key(b"hot").prefix());
    assert_near(hot.spot.messages, 12_000.0, 0.2);
    assert_near(warm.spot.messages, 4_000.0, 0.35);
}

#[test]
fn a_slow_key_outweighs_a_frequent_one() {
    let mut net = Net::new(1, 1);
    net.process.slow_call = 5 * MS;
    let load = measure(&mut net, |net, _| {
        send_all(net, ["slow".into()], b"slow");
        send_all(net, vec!["frequent".into(); 100], b"");
    });
    let [slow, frequent] = load.hot_keys[..] else { panic!("{:?}", load.hot_keys) };
    assert_eq!((&*slow.key, &*frequent.key), (&b"slow"[..], &b"frequent"[..]));
    assert_near(slow.spot.work, 0.5, 0.1);
    assert_near(slow.spot.messages, 100.0, 0.1);
    let times = net.shards[0][0].timings().handler_time;
    assert_eq!((times.count(), times.sum()), (210 * 101, 210 * 5 * MS));
    let over = |bound| times.count() - times.buckets().find(|it| it.0 == bound).unwrap().1;
    assert_eq!((over(Duration::from_micros(2500)), over(5 * MS)), (210, 0));
}

#[test]
fn a_stray_long_call_makes_no_key_hot() {
    let mut net = Net::new(1, 1);
    net.process.slow_call = 9 * MS;
    let load = measure(&mut net, |net, tick| {
        send_all(net, cold_keys(tick, 20), b"");
        send_all(net, (tick % 50 == 25).then(|| "unlucky".into()), b"slow");
    });
    assert_near(load.work, 2_000.0 * MESSAGE_WORK.as_secs_f64(), 0.02);
}

#[test]
fn slow_calls_count_in_full_where_they_are_the_rule() {
    let mut net = Net::new(1, 1);
    net.process.slow_call = MS / 4;
    let load = measure(&mut net, |net, tick| send_all(net, cold_keys(tick, 1), b"slow"));
    assert_near(load.work, 0.025, 0.02);
}

#[test]
fn an_applications_time_goes_to_the_key_that_it_was_working_on() {
    let mut net = Net::with(1, 1, |config| config.handling = Handling::Attached);
    let application = address(9100);
    let tell = |net: &mut Net, command| {
        net.inject(0, Port::Client, application, &datagram(0, &[command]));
        net.settle();
    };
    tell(&mut net, Command::Attach { window: 1 << 20 });
    let load = measure(&mut net, |net, tick| {
        send_all(net, std::iter::once("slow".into()).chain(cold_keys(tick, 9)), b"");
        for datagram in net.sent_to(application) {
            for notice in client::notices(&datagram) {
                let Ok(Notice::Deliver { token, key, .. }) = notice else { continue };
                net.process.now = net.process.now + if key == b"slow" { 6 * MS } else { MS / 10 };
                tell(net, Command::Answer { token, payload: Some(b"") });
            }
        }
    });
    assert_eq!(&*load.hot_keys[0].key, b"slow");
    assert_near(load.hot_keys[0].spot.work, 0.6, 0.15);
    assert_near(load.busy, 0.69, 0.02);
    assert_near(load.work, 0.69, 0.01);
}

#[test]
fn a_key_that_floods_its_shard_is_too_hot_and_its_messages_wait() {
    let mut net = Net::with(1, 1, |config| config.queue_bytes = 20_000);
    net.process.slow_call = MS;
    for _ in 0..2500 {
        let sends = [Command::Send { key: b"hot", payload: b"slow" }; 10];
        net.inject(0, Port::Client, caller(), &datagram(0, &sends));
        net.turn();
    }
    let load = net.vitals[0].load.clone().unwrap();
    assert!(load.shed > load.messages && load.hot_keys[0].is_too_hot, "{load:?}");
    let (waits, handled) = (net.shards[0][0].timings().queue_wait, net.process.calls.len());
    assert_eq!(waits.count(), handled as u64);
    assert!(waits.sum() > 10 * MS * handled as u32, "{waits:?}");
}

#[test]
fn a_hot_metric_is_named_and_its_server_holds_the_keys_unless_told_otherwise() {
    for is_movable in [None, Some(true)] {
        let mut net = Net::with(1, 1, |config| {
            (config.gateways, config.forward_to) = (vec![Gateway::Statsd], Some(address(8125)));
            config.is_movable = is_movable;
        });
        let load = measure(&mut net, |net, _| {
            net.inject(0, Port::Gateway(0), caller(), b"logins:1|c\nlogins,zone=a:1|c");
        });
        assert_eq!((&*load.hot_keys[0].key, load.messages), (&b"logins"[..], 200.0));
        assert_eq!(net.vitals[0].is_movable, is_movable.is_some());
    }
}

#[test]
fn an_applications_word_on_moves_holds_for_its_own_next_beat() {
    let mut net = Net::with(1, 1, |config| config.handling = Handling::Attached);
    let mut is_movable_after = |port, commands: &[Command]| {
        net.inject(0, Port::Client, address(port), &datagram(0, commands));
        net.settle();
        net.vitals[0].is_movable
    };
    let (yes, beat) = (Command::Movable(true), Command::Heartbeat { window: 1000 });
    assert!(!is_movable_after(9100, &[beat]));
    assert!(is_movable_after(9100, &[yes, beat]));
    assert!(!is_movable_after(9100, &[beat]), "another program may have the port by now");
    assert!(!is_movable_after(9101, &[yes]));
    assert!(!is_movable_after(9100, &[beat]));
}
