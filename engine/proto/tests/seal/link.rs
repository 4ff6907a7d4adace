use std::net::SocketAddr;

use ringway_proto::{
    Contact, DropReason, Time,
    limits::seal::{
        CONTROL_MESSAGE_BYTES_MAX, PARTIAL_MESSAGES_MAX, REFUSALS_REPORTED_MAX,
        REFUSALS_SENT_A_SECOND_MAX, WAITING_MESSAGES_MAX,
    },
    seal::{Layer, Link, LinkConfig, OVERHEAD_BYTES, Refusal, Versions},
};

use crate::{keys, millis, session};

/// A link at `127.0.0.host:7420`, with the messages that it has received.
struct Host {
    link: Link,
    contact: Contact,
    /// The address that its datagrams seem to come from.
    source: SocketAddr,
    received: Vec<(Contact, Vec<u8>)>,
}

fn host(host: u8) -> Host {
    host_with(host, |_| {})
}

fn host_with(host: u8, change: impl FnOnce(&mut LinkConfig)) -> Host {
    let mut config = LinkConfig {
        session: session(host.into()),
        port: 7420,
        cluster_name: "ringway".parse().unwrap(),
        keys: keys(&[1]),
        datagram_bytes: 1200,
        versions: Versions::CURRENT,
    };
    change(&mut config);
    let address = SocketAddr::from(([127, 0, 0, host], config.port));
    let contact = Contact { address, session: Some(config.session) };
    Host { link: Link::new(config), contact, source: address, received: Vec::new() }
}

impl Host {
    fn anyone(&self) -> Contact {
        self.contact.address.into()
    }

    fn send(&mut self, now: Time, to: Contact, message: &[u8]) {
        self.link.send(now, to, message, Layer::Lease);
    }

    fn sent(&mut self) -> Vec<Vec<u8>> {
        std::iter::from_fn(|| self.link.poll_transmit()).map(|out| out.datagram).collect()
    }

    fn take(&mut self, now: Time, from: SocketAddr, mut datagram: Vec<u8>) {
        if let Ok(Some((sender, message))) = self.link.handle_datagram(now, from, &mut datagram) {
            self.received.push((sender, message.to_vec()));
        }
    }

    fn messages(&self) -> Vec<&[u8]> {
        self.received.iter().map(|(_, message)| &message[..]).collect()
    }

    fn entries(&self) -> usize {
        self.link.occupancy().iter().map(|table| table.len).sum()
    }
}

/// Carries datagrams both ways until there are none, and returns their sizes.
fn exchange<'a>(now: Time, mut a: &'a mut Host, mut b: &'a mut Host) -> Vec<usize> {
    let mut sizes = Vec::new();
    loop {
        let datagrams = a.sent();
        if datagrams.is_empty() {
            return sizes;
        }
        for datagram in datagrams {
            sizes.push(datagram.len());
            b.take(now, a.source, datagram);
        }
        (a, b) = (b, a);
    }
}

#[test]
fn a_known_process_costs_one_datagram_and_learns_the_advertised_port() {
    let (mut a, mut b) = (host(1), host(2));
    a.source = "[::ffff:127.0.0.1]:61000".parse().unwrap();
    a.send(millis(0), b.contact, b"hi");
    assert_eq!(exchange(millis(0), &mut a, &mut b), [OVERHEAD_BYTES + 2]);
    assert_eq!(b.received, [(a.contact, b"hi".to_vec())]);

    b.send(millis(1), a.anyone(), b"ho");
    assert_eq!(exchange(millis(1), &mut b, &mut a), [OVERHEAD_BYTES + 2]);
    assert_eq!(a.link.poll_timeout().min(b.link.poll_timeout()), Time::NEVER);
}

#[test]
fn messages_wait_for_one_handshake_even_if_another_address_answers() {
    let (mut a, mut b) = (host(1), host(2));
    b.source = "127.0.0.99:7420".parse().unwrap();
    for message in [b"one", b"two", b"two"] {
        a.send(millis(0), b.anyone(), message);
    }
    let sizes = exchange(millis(0), &mut a, &mut b);
    assert_eq!((sizes.len(), sizes[1]), (4, sizes[0]));
    assert_eq!(b.messages(), [b"one", b"two"]);
    a.send(millis(1), b.anyone(), b"three");
    assert_eq!(exchange(millis(1), &mut a, &mut b).len(), 1);
}

#[test]
fn a_silent_address_is_asked_a_few_times_and_its_messages_are_counted() {
    let mut a = host(1);
    for number in 0..20 {
        a.send(millis(0), host(2).anyone(), &[number]);
    }
    let waiting = WAITING_MESSAGES_MAX as u64;
    assert_eq!(a.link.drops().get(DropReason::NoSession), 20 - waiting);
    let mut hellos = vec![(millis(0), a.sent().len())];
    while a.link.poll_timeout() != Time::NEVER {
        let now = a.link.poll_timeout();
        a.link.handle_timeout(now);
        hellos.push((now, a.sent().len()));
    }
    let expected = [(0, 1), (50, 1), (150, 1), (350, 1), (750, 1), (1000, 0)];
    assert_eq!(hellos, expected.map(|(at, count)| (millis(at), count)));
    assert_eq!(a.link.drops().get(DropReason::NoSession), 20);
}

#[test]
fn a_restarted_process_gets_the_very_message_that_missed_it() {
    let (mut a, mut old) = (host(1), host(2));
    a.send(millis(0), old.anyone(), b"first");
    exchange(millis(0), &mut a, &mut old);

    let mut new = host_with(2, |config| config.session = session(22));
    a.send(millis(5000), new.anyone(), b"for whoever runs there");
    a.send(millis(5000), old.contact, b"for the old process");
    exchange(millis(5000), &mut a, &mut new);
    assert_eq!(new.messages(), [b"for whoever runs there"]);
    assert_eq!(new.link.drops().get(DropReason::StaleSession), 2);
}

#[test]
fn a_restarted_process_is_found_even_if_its_notices_are_lost() {
    let (mut a, mut old) = (host(1), host(2));
    a.send(millis(0), old.anyone(), b"first");
    exchange(millis(0), &mut a, &mut old);
    a.send(millis(1000), old.anyone(), b"claim");
    assert_eq!(a.sent().len(), 1);

    let mut new = host_with(2, |config| config.session = session(22));
    a.send(millis(1250), new.anyone(), b"claim");
    new.take(millis(1250), a.source, a.sent().pop().unwrap());
    exchange(millis(1250), &mut new, &mut a);
    assert_eq!(new.messages(), [b"claim"]);
}

#[test]
fn asking_the_same_process_again_repeats_no_message() {
    let (mut a, mut b) = (host(1), host(2));
    for step in 0..10 {
        a.send(millis(300 * u64::from(step)), b.anyone(), &[step]);
        exchange(millis(300 * u64::from(step)), &mut a, &mut b);
    }
    assert_eq!(b.messages().concat(), (0..10).collect::<Vec<u8>>());
}

#[test]
fn a_recorded_welcome_answers_no_later_hello() {
    let (mut a, mut b) = (host(1), host(2));
    a.send(millis(0), b.anyone(), b"hi");
    b.take(millis(0), a.source, a.sent().remove(0));
    let welcome = b.sent().remove(0);
    assert_eq!(b.entries(), 0);
    a.take(millis(0), b.source, welcome.clone());

    a.send(millis(1), host(3).anyone(), b"for another address");
    a.sent();
    a.take(millis(1), host(3).source, welcome);
    assert!(a.sent().is_empty());
}

/// What the first of two hosts that do not fit reports about the second.
fn refusal(mut a: Host, mut b: Host) -> Refusal {
    for now in [millis(0), millis(2000)] {
        a.send(now, b.anyone(), b"hi");
        exchange(now, &mut a, &mut b);
    }
    assert!(b.received.is_empty());
    let (address, refusal) = a.link.poll_refusal().unwrap();
    assert_eq!((address, a.link.poll_refusal()), (b.contact.address, None));
    refusal
}

#[test]
fn a_node_that_does_not_fit_is_reported_once_with_the_cause() {
    let other = host_with(2, |config| config.cluster_name = "x".repeat(63).parse().unwrap());
    let expected = format!("it belongs to cluster {}, and this node to ringway", "x".repeat(63));
    assert_eq!(refusal(host(1), other).to_string(), expected);

    let later = |config: &mut LinkConfig| {
        config.versions = Versions { sends: 3, oldest: 3, newest: 4 };
    };
    let expected = "it speaks wire version 3 (and opens 3 to 4), and this program wire version 2";
    assert_eq!(refusal(host(1), host_with(2, later)).to_string(), expected);

    let rotated = host_with(2, |config| config.keys = keys(&[2]));
    assert_eq!(refusal(host(1), rotated), Refusal::WrongKey);

    // With a session at hand there is no handshake, and the notice carries the versions.
    let (mut a, mut b) = (host(1), host_with(2, later));
    a.send(millis(0), b.contact, b"hi");
    exchange(millis(0), &mut a, &mut b);
    assert_eq!(a.link.poll_refusal().unwrap().1.to_string(), expected);
}

#[test]
fn a_node_of_version_1_is_refused_by_name_whoever_calls() {
    for (ours, theirs, knows_session) in [(1, 2, true), (1, 2, false), (2, 1, true), (2, 1, false)]
    {
        let [mut caller, mut called] = [ours, theirs].map(|version| match version {
            1 => host_with(1, |config| config.versions = Versions::only(1)),
            _ => host(2),
        });
        caller.send(millis(0), if knows_session { called.contact } else { called.anyone() }, b"hi");
        exchange(millis(0), &mut caller, &mut called);
        assert!(called.received.is_empty());
        assert_eq!(called.link.drops().get(DropReason::WrongVersion), 1);

        let (address, refusal) = caller.link.poll_refusal().unwrap();
        let expected =
            format!("it speaks wire version {theirs}, and this program wire version {ours}");
        assert_eq!((address, refusal.to_string()), (called.contact.address, expected));
        // Only a `Hello` can be authenticated, and noise must not use up the ration of reports.
        assert_eq!(called.link.poll_refusal().is_some(), !knows_session);
    }
}

#[test]
fn a_new_version_rolls_in_one_release_at_a_time() {
    let releases = [(2, 2, 2), (2, 2, 3), (3, 2, 3), (3, 3, 3)]
        .map(|(sends, oldest, newest)| Versions { sends, oldest, newest });
    for pair in releases.windows(2) {
        let mut a = host_with(1, |config| config.versions = pair[0]);
        let mut b = host_with(2, |config| config.versions = pair[1]);
        a.send(millis(0), b.anyone(), b"up");
        b.send(millis(0), a.anyone(), b"down");
        exchange(millis(0), &mut a, &mut b);
        assert_eq!((a.messages(), b.messages()), (vec![&b"down"[..]], vec![&b"up"[..]]));
    }
}

#[test]
fn messages_of_every_size_arrive_whole_in_any_order() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut a, mut b) = (host_with(1, |config| config.datagram_bytes = 512), host(2));
    for size in [0, 1, 474, 475, 936, 937, CONTROL_MESSAGE_BYTES_MAX] {
        let message: Vec<u8> = (0..size).map(|_| rng.u8(..)).collect();
        a.send(millis(0), b.contact, &message);
        let mut datagrams = a.sent();
        assert!(datagrams.iter().all(|datagram| datagram.len() <= 512));
        datagrams.extend(datagrams.clone());
        rng.shuffle(&mut datagrams);
        datagrams.into_iter().for_each(|datagram| b.take(millis(0), a.source, datagram));
        assert_eq!(std::mem::take(&mut b.received), [(a.contact, message)]);
    }
    a.send(millis(0), b.contact, &[0; CONTROL_MESSAGE_BYTES_MAX + 1]);
    assert_eq!((a.sent().len(), a.link.drops().get(DropReason::TooLarge)), (0, 1));
}

#[test]
fn messages_that_lost_a_part_are_bounded_and_counted() {
    let (mut a, mut b) = (host(1), host(2));
    for _ in 0..100 {
        a.send(millis(0), b.contact, &[7; 2000]);
        b.take(millis(0), a.source, a.sent().remove(0));
    }
    assert_eq!(b.link.drops().get(DropReason::Incomplete), 100 - PARTIAL_MESSAGES_MAX as u64);
    b.link.handle_timeout(b.link.poll_timeout());
    assert_eq!(b.link.drops().get(DropReason::Incomplete), 100);
    assert_eq!(b.link.poll_timeout(), Time::NEVER);
}

#[test]
fn strangers_leave_no_state_and_get_few_and_short_answers() {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut a = host(1);
    let mut answers = 0;
    for _ in 0..5000 {
        let datagram: Vec<u8> = (0..rng.usize(..150)).map(|_| rng.u8(..)).collect();
        let size = datagram.len();
        a.take(millis(0), SocketAddr::from(([127, 0, 0, 2], rng.u16(1..))), datagram);
        for answer in a.sent() {
            assert!(answer.len() < size);
            answers += 1;
        }
    }
    assert_eq!((a.entries(), answers), (0, REFUSALS_SENT_A_SECOND_MAX));
    assert_eq!(a.link.drops().iter().map(|(_, count)| count).sum::<u64>(), 5000);
}

#[test]
fn many_addresses_fill_no_table_and_no_log() {
    let (mut a, mut b) = (host(1), host_with(2, |config| config.keys = keys(&[2])));
    for port in 1..1000 {
        b.source.set_port(port);
        a.send(millis(port.into()), b.source.into(), b"hi");
        exchange(millis(port.into()), &mut a, &mut b);
        assert!(a.link.occupancy().iter().all(|table| table.len <= table.bound));
    }
    assert_eq!(std::iter::from_fn(|| a.link.poll_refusal()).count(), REFUSALS_REPORTED_MAX);
}
