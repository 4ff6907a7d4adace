use std::collections::BTreeSet;

use ringway_proto::{
    DropReason, Endpoint,
    limits::seal::{
        DATAGRAM_BYTES_MAX, READY_KEYS_MAX, REPLAY_WINDOW_DATAGRAMS, RETIRED_SENDERS_MAX,
    },
    seal::{Cipher, OVERHEAD_BYTES, Sealer, Versions},
};

use crate::{counter, endpoint, keys, millis, with_room};

fn sealer(number: u64, shard: u8) -> Sealer {
    Sealer::new(endpoint(number, shard), &keys(&[1]))
}

fn seal(sealer: &mut Sealer, to: Endpoint, body: &[u8]) -> Vec<u8> {
    let mut datagram = with_room(body);
    sealer.seal(to, &mut datagram);
    datagram
}

fn open(sealer: &mut Sealer, datagram: &[u8]) -> Result<Vec<u8>, DropReason> {
    Ok(sealer.open(&mut datagram.to_vec())?.expect("a body").1.to_vec())
}

fn entries(sealer: &Sealer) -> [usize; 3] {
    sealer.occupancy().map(|table| table.len)
}

#[test]
fn a_datagram_hides_its_body_and_names_its_shard_and_sender() {
    let mut datagram = seal(&mut sealer(1, 3), endpoint(2, 5), b"a secret");
    assert_eq!(datagram[1], 5);
    assert!(!datagram.windows(6).any(|bytes| bytes == b"secret"));
    let (from, body) = sealer(2, 5).open(&mut datagram).unwrap().unwrap();
    assert_eq!((from, &*body), (endpoint(1, 3), &b"a secret"[..]));
}

#[test]
fn endpoints_that_have_met_allocate_nothing() {
    let (mut sender, mut receiver) = (sealer(1, 0), sealer(2, 0));
    let mut datagram = with_room(b"body");
    let mut pass = || {
        sender.seal(endpoint(2, 0), &mut datagram);
        assert!(receiver.open(&mut datagram).is_ok());
    };
    assert!(allocation_counter::measure(&mut pass).count_total > 0);
    assert_eq!(allocation_counter::measure(|| (0..1000).for_each(|_| pass())).count_total, 0);
}

#[test]
fn each_fault_has_its_own_reason_and_leaves_no_state() {
    let to = endpoint(2, 0);
    let good = seal(&mut sealer(1, 0), to, b"body");
    let next_release = Versions { sends: 3, oldest: 2, newest: 3 };
    let first_release = Versions::only(1);
    let mut receiver = sealer(2, 0);
    for (datagram, reason) in [
        (Vec::new(), DropReason::Empty),
        (good[..OVERHEAD_BYTES - 1].to_vec(), DropReason::Truncated),
        (good[..5].to_vec(), DropReason::Truncated),
        (good[..good.len() - 1].to_vec(), DropReason::BadSeal),
        (seal(&mut sealer(1, 0), to, &[0; DATAGRAM_BYTES_MAX]), DropReason::TooLarge),
        (seal(&mut sealer(1, 0).with_versions(next_release), to, b""), DropReason::WrongVersion),
        (seal(&mut sealer(1, 0).with_versions(first_release), to, b""), DropReason::WrongVersion),
        (seal(&mut Sealer::new(endpoint(1, 0), &keys(&[9])), to, b""), DropReason::WrongKey),
        (seal(&mut sealer(1, 0), endpoint(3, 0), b""), DropReason::StaleSession),
        (seal(&mut sealer(1, 0), endpoint(2, 1), b""), DropReason::BadSeal),
    ] {
        assert_eq!(open(&mut receiver, &datagram), Err(reason));
        assert_eq!(receiver.take_answer(), None);
    }
    assert_eq!(entries(&receiver), [0; 3]);
    assert_eq!(open(&mut receiver, &good).unwrap(), b"body");
    assert_eq!(open(&mut receiver, &good), Err(DropReason::Replayed));
}

#[test]
fn no_changed_bit_passes_or_moves_the_window() {
    let (mut sender, mut receiver) = (sealer(1, 0), sealer(2, 0));
    // Once as a stranger, and then as a known sender.
    for cipher in [Cipher::Aegis, Cipher::Aegis, Cipher::AesGcm, Cipher::AesGcm] {
        sender = sender.with_cipher(cipher);
        let good = seal(&mut sender, endpoint(2, 0), b"body");
        for bit in 0..good.len() * 8 {
            let mut bad = good.clone();
            bad[bit / 8] ^= 1 << (bit % 8);
            assert!(receiver.open(&mut bad).is_err(), "bit {bit}");
        }
        assert!(open(&mut receiver, &good).is_ok());
    }
}

#[test]
fn a_datagram_cannot_be_turned_back_on_its_sender() {
    let mut sender = sealer(1, 0);
    let mut datagram = seal(&mut sender, endpoint(2, 0), b"body");
    let from_receiver = seal(&mut sealer(2, 0), endpoint(1, 0), b"body");
    datagram[..22].copy_from_slice(&from_receiver[..22]);
    assert_eq!(open(&mut sender, &datagram), Err(DropReason::BadSeal));
}

#[test]
fn late_datagrams_pass_once_while_inside_the_window() {
    let (mut sender, mut receiver) = (sealer(1, 0), sealer(2, 0));
    let sent: Vec<_> = (0..=REPLAY_WINDOW_DATAGRAMS)
        .map(|_| {
            // Traffic for others must not use up this receiver's window.
            seal(&mut sender, endpoint(3, 0), b"");
            seal(&mut sender, endpoint(2, 0), b"")
        })
        .collect();
    for datagram in sent[1..].iter().rev() {
        assert!(open(&mut receiver, datagram).is_ok());
    }
    for datagram in &sent {
        assert_eq!(open(&mut receiver, datagram), Err(DropReason::Replayed));
    }
}

#[test]
fn rotation_loses_nothing_and_a_key_that_returns_repeats_nothing() {
    let mut nodes = [sealer(1, 0), sealer(2, 0)];
    let mut history: Vec<Vec<u8>> = Vec::new();
    for ring in [&[1, 2][..], &[2, 1], &[2], &[2, 1], &[1, 2], &[1]] {
        for node in 0..2 {
            let in_flight = seal(&mut nodes[0], endpoint(2, 0), b"before");
            nodes[node].set_keys(&keys(ring));
            let later = seal(&mut nodes[0], endpoint(2, 0), b"after");
            assert_eq!(open(&mut nodes[1], &later).unwrap(), b"after");
            assert_eq!(open(&mut nodes[1], &in_flight).unwrap(), b"before");
            history.extend([in_flight, later]);
            assert!(history.iter().all(|old| open(&mut nodes[1], old).is_err()));
        }
    }
    let counters: BTreeSet<u64> = history.iter().map(|datagram| counter(datagram)).collect();
    assert_eq!(counters.len(), history.len());
}

#[test]
fn a_removed_key_stops_opening_at_once() {
    let (mut sender, mut receiver) = (sealer(1, 0), sealer(2, 0));
    assert!(open(&mut receiver, &seal(&mut sender, endpoint(2, 0), b"")).is_ok());
    receiver.set_keys(&keys(&[2]));
    let datagram = seal(&mut sender, endpoint(2, 0), b"");
    assert_eq!(open(&mut receiver, &datagram), Err(DropReason::WrongKey));
}

#[test]
fn idle_keys_are_freed_with_no_replay_and_no_repeated_nonce() {
    let (mut sender, mut receiver) = (sealer(1, 0), sealer(2, 0));
    let old = seal(&mut sender, endpoint(2, 0), b"");
    assert!(open(&mut receiver, &old).is_ok());
    for now in [millis(0), millis(10_000)] {
        sender.retire_idle(now);
        receiver.retire_idle(now);
    }
    assert_eq!((entries(&sender), entries(&receiver)), ([0, 0, 0], [0, 0, 1]));
    assert_eq!(open(&mut receiver, &old), Err(DropReason::Replayed));
    let new = seal(&mut sender, endpoint(2, 0), b"");
    assert!(counter(&new) > counter(&old));
    assert!(open(&mut receiver, &new).is_ok());
    assert_eq!(open(&mut receiver, &old), Err(DropReason::Replayed));
}

#[test]
fn a_receiver_pushed_out_of_the_table_gets_no_nonce_twice() {
    let mut sender = sealer(1, 0);
    let old = (0..5).map(|_| counter(&seal(&mut sender, endpoint(2, 0), b""))).max().unwrap();
    for other in 0..READY_KEYS_MAX as u64 {
        seal(&mut sender, endpoint(100 + other, 0), b"");
    }
    assert!(entries(&sender)[0] < READY_KEYS_MAX);
    assert!(counter(&seal(&mut sender, endpoint(2, 0), b"")) > old);
}

#[test]
fn a_sender_that_is_wholly_forgotten_cannot_be_replayed_and_carries_on() {
    let (to, ring) = (endpoint(2, 0), keys(&[1]));
    let (mut first, mut receiver) = (sealer(1, 0), sealer(2, 0));
    let recorded: Vec<_> = (0..5).map(|_| seal(&mut first, to, b"")).collect();
    assert!(recorded.iter().all(|datagram| open(&mut receiver, datagram).is_ok()));

    // Newcomers get in until the tables overflow; the one that does not is told how to.
    let mut admitted = 0;
    let mut newcomer = loop {
        let mut sender = Sealer::new(endpoint(100 + admitted, 0), &ring);
        if open(&mut receiver, &seal(&mut sender, to, b"")).is_err() {
            break sender;
        }
        admitted += 1;
        assert!(receiver.occupancy().iter().all(|table| table.len <= table.bound));
    };
    assert!(admitted > RETIRED_SENDERS_MAX as u64);
    let mut answer = receiver.take_answer().unwrap().to_vec();
    assert!(answer.len() <= OVERHEAD_BYTES);
    assert_eq!(newcomer.open(&mut answer), Ok(None));
    assert!(open(&mut receiver, &seal(&mut newcomer, to, b"")).is_ok());

    for datagram in &recorded {
        assert_eq!(open(&mut receiver, datagram), Err(DropReason::Replayed));
    }
    assert!(open(&mut receiver, &seal(&mut first, to, b"")).is_ok());
    assert!(recorded.iter().all(|datagram| open(&mut receiver, datagram).is_err()));
}
