//! The rings of AF_XDP, with a file in place of the socket and a thread in place of the kernel.

use std::{os::fd::AsFd, thread};

use crate::io::xdp::ring::{Consumer, Producer, Ring};

const SIZE: u32 = 64;

fn ends() -> (Producer<u64>, Consumer<u64>) {
    let file = tempfile::tempfile().unwrap();
    file.set_len(4096).unwrap();
    let layout = libc::xdp_ring_offset { producer: 0, consumer: 64, flags: 128, desc: 192 };
    let map = || Ring::map(file.as_fd(), 0, layout, SIZE).unwrap();
    (Producer::new(map()), Consumer::new(map()))
}

#[test]
fn entries_show_once_published_and_make_room_once_released() {
    let (mut producer, mut consumer) = ends();
    (0..SIZE).for_each(|entry| producer.push(entry.into()));
    assert_eq!((consumer.waiting(), producer.has_room(1)), (0, false));
    producer.publish();
    consumer.look(2);
    assert_eq!([consumer.pop(), consumer.pop(), consumer.pop()], [Some(0), Some(1), None]);
    assert!(!producer.has_room(1));
    consumer.release();
    assert!(producer.has_room(2) && !producer.has_room(3));
}

#[test]
fn entries_cross_threads_in_order_round_and_round() {
    const COUNT: u64 = 20 * SIZE as u64;
    let (mut producer, mut consumer) = ends();
    let sender = thread::spawn(move || {
        for entry in 0..COUNT {
            while !producer.has_room(1) {
                thread::yield_now();
            }
            producer.push(entry);
            producer.publish();
        }
    });
    let mut taken = Vec::new();
    while taken.len() < COUNT as usize {
        consumer.look(SIZE);
        taken.extend(std::iter::from_fn(|| consumer.pop()));
        consumer.release();
        thread::yield_now();
    }
    sender.join().unwrap();
    assert!(taken.into_iter().eq(0..COUNT));
}
