use std::{sync::mpsc, thread};

use ringway_proto::DropReason;

use super::*;
use crate::{
    io::{header, uring::Uring},
    limits::{RECEIVE_BATCH, SEND_BATCH},
};

on_both!(
    an_empty_datagram_and_the_largest_arrive_and_reading_goes_on,
    a_burst_that_empties_the_buffer_pool_arrives_in_order_and_the_loop_sleeps_again,
    joined_datagrams_are_split_by_their_size,
    a_flood_on_one_socket_does_not_starve_another,
    floods_on_many_sockets_starve_none,
    a_flood_does_not_starve_an_unwatched_socket,
    the_bell_ends_a_sleep,
    what_comes_during_a_long_run_of_sends_ends_the_sleep,
    an_unwatched_socket_wakes_nobody_and_keeps_its_order,
    a_new_socket_in_an_old_slot_gets_none_of_the_old_datagrams,
    a_closed_port_at_the_other_end_does_not_stop_reading,
);

fn numbered(count: usize) -> Vec<(usize, Vec<u8>)> {
    (0..count).map(|number| (0, number.to_string().into_bytes())).collect()
}

fn an_empty_datagram_and_the_largest_arrive_and_reading_goes_on(backend: Backend) {
    let mut bench = Bench::new(backend);
    for datagram in [&[][..], b"next", &[7; 65_507], &[], &[], b"last"] {
        bench.post(datagram);
        assert_eq!(receive(&mut bench.reactor, 1), [(0, datagram.to_vec())]);
    }
}

fn a_burst_that_empties_the_buffer_pool_arrives_in_order_and_the_loop_sleeps_again(
    backend: Backend,
) {
    let mut bench = Bench::new(backend);
    let burst = numbered(3 * RECEIVE_BATCH + 5);
    for _ in 0..2 {
        burst.iter().for_each(|(_, datagram)| bench.post(datagram));
        assert_eq!(receive(&mut bench.reactor, burst.len()), burst);
        assert!(idle_turns(&mut bench.reactor) <= 4);
    }
}

#[test]
fn a_full_completion_queue_loses_no_datagram_and_hides_no_failed_send() {
    let reactor = Reactor::on(Uring::with_entries(2).unwrap(), bell()).unwrap();
    let mut bench = Bench::with(reactor, PLAIN, LOOPBACK);
    let burst = numbered(100);
    burst.iter().for_each(|(_, datagram)| bench.post(datagram));
    bench.reactor.exchange([Outgoing::single(0, LOOPBACK, b"to port 0"); 20], false).unwrap();
    assert_eq!(bench.reactor.tally().dropped.get(DropReason::SendFailed), 20);
    assert_eq!(receive(&mut bench.reactor, burst.len()), burst);
}

fn joined_datagrams_are_split_by_their_size(backend: Backend) {
    let mut bench = Bench::with(backend(bell()), Port { gro: true, ..PLAIN }, LOOPBACK);
    let bytes: Vec<u8> = (0..54 * 1200 + 7).map(|index| (index % 251) as u8).collect();
    let batch = Outgoing { to: bench.group.address, ..bench.to_peer(&bytes[1200..], 1200) };
    bench.reactor.exchange([batch], true).unwrap();
    let incoming = bench.reactor.take().unwrap();
    assert_eq!((incoming.count(), incoming.segment, &*incoming.bytes), (54, 1200, &bytes[1200..]));
}

#[test]
fn a_read_that_the_kernel_cut_short_is_marked() {
    let mut name = [0; header::NAME_BYTES];
    header::write_name(LOOPBACK, &mut name);
    for (flags, truncated) in [(0, false), (libc::MSG_TRUNC, true), (libc::MSG_CTRUNC, true)] {
        assert_eq!(header::read(0, &name, &[], flags, &mut [1]).truncated, truncated);
    }
    assert!(header::read(0, &name[..3], &[0xff; 40], 0, &mut [1]).truncated);
}

fn a_flood_on_one_socket_does_not_starve_another(backend: Backend) {
    let mut bench = Bench::new(backend);
    // Slots from 2 up share one pool of buffers.
    let [flooded, quiet] = [2, 3].map(|slot| bench.add(slot));
    let mut heard = 0;
    for turn in 0..12 {
        (0..2 * RECEIVE_BATCH).for_each(|_| _ = bench.peer.send_to(b"flood", flooded));
        if turn < 8 {
            bench.peer.send_to(b"quiet", quiet).unwrap();
        }
        bench.reactor.exchange([], false).unwrap();
        while let Some(incoming) = bench.reactor.take() {
            heard += usize::from(incoming.slot == 3);
        }
    }
    assert_eq!(heard, 8);
}

fn floods_on_many_sockets_starve_none(backend: Backend) {
    let mut bench = Bench::new(backend);
    let addresses = [2, 3, 4, 5, 6, 7, 8].map(|slot| bench.add(slot));
    let mut last_heard = [0; 7];
    for turn in 0..30 {
        for address in addresses {
            (0..RECEIVE_BATCH).for_each(|_| _ = bench.peer.send_to(b"flood", address));
        }
        bench.reactor.exchange([], false).unwrap();
        while let Some(incoming) = bench.reactor.take() {
            last_heard[incoming.slot - 2] = turn;
        }
        assert!(last_heard.iter().all(|last| turn - last <= addresses.len()), "{last_heard:?}");
    }
}

fn a_flood_does_not_starve_an_unwatched_socket(backend: Backend) {
    let mut bench = Bench::new(backend);
    let others = [1, 2].map(|slot| bench.add(slot));
    bench.reactor.watch(2, false).unwrap();
    for _ in 0..4 * RECEIVE_BATCH {
        bench.post(b"flood");
        others.iter().for_each(|to| _ = bench.peer.send_to(b"flood", to));
    }
    bench.reactor.exchange([], false).unwrap();
    bench.reactor.read_soon(2);
    // Each turn ends with reads left over, as a shard's does under load.
    let mut heard = [0; 3];
    for _ in 0..RECEIVE_BATCH {
        (0..4).for_each(|_| heard[bench.reactor.take().unwrap().slot] += 1);
        bench.reactor.exchange([], false).unwrap();
    }
    assert!(heard.iter().all(|&count| count >= RECEIVE_BATCH / 2), "{heard:?}");
}

fn what_comes_during_a_long_run_of_sends_ends_the_sleep(backend: Backend) {
    let bell = bell();
    let mut bench = Bench::with(backend(bell.clone()), PLAIN, LOOPBACK);
    // The timer of a new reactor may be set, and would end the sleep.
    idle_turns(&mut bench.reactor);
    let deadline = clock::now() + PATIENCE;
    for rings in [true, false] {
        assert!(bell.sleeper.may_sleep(|| false));
        if rings {
            bell.ring()
        } else {
            bench.post(b"early")
        }
        bench.reactor.wake_by(clock::now(), deadline).unwrap();
        bench.reactor.exchange([bench.to_peer(b"x", 1); SEND_BATCH + 1], true).unwrap();
        assert!(clock::now() < deadline);
    }
}

fn the_bell_ends_a_sleep(backend: Backend) {
    let bell = bell();
    let mut reactor = backend(bell.clone());
    let (go, asleep) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(|| asleep.into_iter().for_each(|()| bell.ring()));
        let deadline = clock::now() + PATIENCE;
        for _ in 0..100 {
            assert!(bell.sleeper.may_sleep(|| false));
            reactor.wake_by(clock::now(), deadline).unwrap();
            go.send(()).unwrap();
            reactor.exchange([], true).unwrap();
        }
        assert!(clock::now() < deadline);
        drop(go);
    });
}

fn an_unwatched_socket_wakes_nobody_and_keeps_its_order(backend: Backend) {
    let mut bench = Bench::new(backend);
    let all = numbered(3 * RECEIVE_BATCH);
    bench.reactor.exchange([], false).unwrap();
    bench.reactor.watch(0, false).unwrap();
    assert!(idle_turns(&mut bench.reactor) <= 4);
    all.iter().for_each(|(_, datagram)| bench.post(datagram));
    assert!(idle_turns(&mut bench.reactor) <= 2);
    bench.reactor.read_soon(0);
    let first = bench.reactor.take().map(|incoming| incoming.bytes.to_vec());
    assert_eq!(first.as_ref(), Some(&all[0].1));
    bench.reactor.watch(0, true).unwrap();
    bench.reactor.exchange([], false).unwrap();
    assert_eq!(receive(&mut bench.reactor, all.len() - 1), all[1..]);
}

fn a_new_socket_in_an_old_slot_gets_none_of_the_old_datagrams(backend: Backend) {
    let mut bench = Bench::new(backend);
    (0..3).for_each(|_| bench.post(b"old"));
    bench.reactor.exchange([], true).unwrap();
    assert!(bench.reactor.take().is_some());
    bench.reactor.remove(0).unwrap();
    bench.group = PLAIN.bind(LOOPBACK).unwrap();
    bench.reactor.add(0, bench.group.sockets[0].clone(), true).unwrap();
    bench.post(b"new");
    assert_eq!(receive(&mut bench.reactor, 1), [(0, b"new".to_vec())]);
    assert_eq!(bench.reactor.tally().dropped.get(DropReason::SessionExpired), 2);
}

fn a_closed_port_at_the_other_end_does_not_stop_reading(backend: Backend) {
    let mut bench = Bench::new(backend);
    // A connected socket holds its port, and refuses all other senders as if it were closed.
    let closed = UdpSocket::bind(LOOPBACK).unwrap();
    closed.connect(bench.peer.local_addr().unwrap()).unwrap();
    let lost = Outgoing::single(0, closed.local_addr().unwrap(), b"lost");
    bench.reactor.exchange([lost, lost, bench.to_peer(b"sent", 4)], false).unwrap();
    assert_eq!(bench.peer_gets(1), [b"sent"]);
    bench.post(b"read");
    assert_eq!(receive(&mut bench.reactor, 1), [(0, b"read".to_vec())]);
}

#[test]
fn the_pool_reuses_its_warm_buffers_and_never_lends_one_twice() {
    let (mut bench, mut rng) = (Bench::new(uring), fastrand::Rng::with_seed(1));
    let mut places = std::collections::BTreeSet::new();
    for _ in 0..2 * RECEIVE_BATCH {
        bench.post(b"one at a time");
        bench.reactor.exchange([], true).unwrap();
        places.insert(bench.reactor.take().unwrap().bytes.as_ptr());
    }
    assert_eq!(places.len(), 1);

    // Turns end with reads left over, for long enough that the ring's positions wrap.
    let (mut sent, mut taken) = (0u32, 0u32);
    while taken < 70_000 {
        for _ in 0..rng.u32(..=150 - (sent - taken)) {
            bench.post(&sent.to_le_bytes());
            sent += 1;
        }
        bench.reactor.exchange([], false).unwrap();
        for _ in 0..rng.u32(..100) {
            let Some(incoming) = bench.reactor.take() else { break };
            assert_eq!(incoming.bytes, taken.to_le_bytes());
            taken += 1;
        }
    }
}
