//! An application attached over the client port.

use std::net::SocketAddr;

use ringway_proto::{
    Epoch, Range,
    shard::{Event, Handling, Port},
    wire::client::{self, Command, Failure, Notice},
};

use crate::net::*;

const ATTACH: Command<'_> = Command::Attach { window: 100_000 };
const HEARTBEAT: Command<'_> = Command::Heartbeat { window: 100_000 };

#[derive(Debug, PartialEq)]
enum Heard {
    Delivery(u64, Vec<u8>),
    Ranges(Vec<(Range, Epoch)>),
    Refused(Failure),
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
            Notice::Deliver { token, epoch: EPOCH, payload, .. } => {
                Heard::Delivery(token, payload.into())
            }
            Notice::Ranges(ranges) => Heard::Ranges(ranges.iter().collect()),
            Notice::Refused(failure) => Heard::Refused(failure),
            other => panic!("{other:?}"),
        });
        heard.collect()
    }

    /// Echoes what has been delivered, always through shard 0, and says how much that was.
    fn echo(&self, net: &mut Net) -> usize {
        let mut count = 0;
        for heard in self.heard(net) {
            if let Heard::Delivery(token, payload) = heard {
                self.tell(net, 0, Command::Answer { token, payload: Some(&payload) });
                count += 1;
            }
        }
        count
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
    assert_eq!(net.events, [(0, Event::Application(true)); 3]);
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
fn the_window_paces_deliveries_in_order() {
    let (mut net, app) = ring(1);
    app.tell(&mut net, 0, Command::Attach { window: 3000 });
    let key = net.key(0);
    net.command(0, &(0..8).map(|id| request(id, &key, b"x")).collect::<Vec<_>>());
    assert_eq!([(); 4].map(|()| app.echo(&mut net)), [3, 3, 2, 0]);
    assert!(net.answers().iter().map(|answer| answer.id).eq(0..8));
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
    net.believe(0, &[1, 1]);
    net.advance(10 * MS);
    assert!(net.shards[0][0].drained() < net.views[0].serial);
    assert!(
        matches!(App(heir).heard(&mut net).last(), Some(Heard::Delivery(_, p)) if p == b"second")
    );

    let [Heard::Delivery(token, _), Heard::Ranges(ref left)] = app.heard(&mut net)[..] else {
        panic!()
    };
    assert_eq!(left, &[]);
    app.tell(&mut net, 0, Command::Answer { token, payload: Some(b"done") });
    assert_eq!(net.results(), [ok(b"done")]);
    assert_eq!(net.shards[0][0].drained(), net.views[0].serial);
}

#[test]
fn silence_or_a_detach_takes_the_application_down_and_messages_wait_for_its_return() {
    for detach in [false, true] {
        let (mut net, app) = ring(1);
        app.tell(&mut net, 0, ATTACH);
        net.advance(4 * SECOND);
        app.tell(&mut net, 0, HEARTBEAT);
        net.advance(4999 * MS);
        assert_eq!(net.events.pop(), Some((0, Event::Application(true))));
        if detach {
            app.tell(&mut net, 0, Command::Detach);
            assert_eq!(app.heard(&mut net).pop(), Some(Heard::Refused(Failure::NoHandler)));
        } else {
            net.advance(MS);
        }
        assert_eq!(net.events.pop(), Some((0, Event::Application(false))));
        assert_eq!((net.ask(0, &net.key(0), b"x"), app.echo(&mut net)), (vec![], 0));

        app.tell(&mut net, 0, HEARTBEAT);
        assert_eq!((app.echo(&mut net), net.results()), (1, vec![ok(b"x")]));
        assert_eq!(net.events, [(0, Event::Application(true))]);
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
    assert_eq!(net.events, [(0, Event::Application(true))]);
}

#[test]
fn a_new_application_displaces_the_old_one() {
    let ((mut net, old), new) = (ring(1), App(address(9200)));
    old.tell(&mut net, 0, Command::Attach { window: 1 });
    net.ask(0, &net.key(0), b"stuck");
    new.tell(&mut net, 0, Command::Attach { window: 1 });
    old.tell(&mut net, 0, HEARTBEAT);
    assert_eq!(old.heard(&mut net).pop(), Some(Heard::Refused(Failure::HandlerTaken)));
    old.tell(&mut net, 0, Command::Detach);
    net.ask(0, &net.key(0), b"x");
    assert_eq!((new.echo(&mut net), net.results()), (1, vec![ok(b"x")]));
}

#[test]
fn a_node_with_a_handler_of_its_own_refuses_applications() {
    let (mut net, app) = (Net::new(1, 1), App(address(9100)));
    app.tell(&mut net, 0, ATTACH);
    assert_eq!(app.heard(&mut net), [Heard::Refused(Failure::HandlerTaken)]);
    assert_eq!(net.events, []);
}
