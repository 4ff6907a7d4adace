//! When a shard uses a next hop, and when it asks.

use std::net::Ipv4Addr;

use ringway_proto::Time;

use crate::{
    io::{
        faults::allocations,
        xdp::hops::{Answer, Hop, Hops, News, Way},
    },
    limits::xdp::{HOP_LIFETIME, HOP_REFRESH, HOP_RETRY, HOPS_MAX},
};

fn way(number: usize) -> Way {
    Way { to: Ipv4Addr::from(number as u32).into(), from: None }
}

fn answer(number: usize, at: Time) -> News {
    let hop = Hop { macs: [[2; 6]; 2], source: way(0).to, mtu: 1500 };
    News::Answer(way(number), Answer::Direct(hop), at)
}

/// Whether a hop is known, and whether the shard asks.
fn find(hops: &mut Hops, now: Time, number: usize) -> (bool, bool) {
    let mut asks = false;
    (hops.find(now, way(number), || asks = true).is_some(), asks)
}

#[test]
fn a_hop_in_use_is_looked_up_again_and_an_old_or_retracted_one_is_not_used() {
    let (hops, start) = (&mut Hops::new(), Time::ZERO);
    assert_eq!([find(hops, start, 1), find(hops, start, 1)], [(false, true), (false, false)]);
    assert_eq!(find(hops, start + HOP_RETRY, 1), (false, true));
    hops.learn(answer(1, start));
    assert_eq!(find(hops, start + HOP_RETRY, 1), (true, false));
    assert_eq!(find(hops, start + HOP_REFRESH, 1), (true, true));
    let later = start + HOP_LIFETIME;
    assert_eq!(find(hops, later, 1), (false, true));
    for news in [News::Changed, News::Answer(way(1), Answer::NotYet, later)] {
        hops.learn(answer(1, later));
        assert!(find(hops, later, 1).0);
        hops.learn(news);
        assert!(!find(hops, later, 1).0);
    }
}

#[test]
fn a_crowd_of_addresses_displaces_no_live_hop_and_allocates_nothing() {
    let (hops, mut now) = (&mut Hops::new(), Time::ZERO);
    let before = allocations();
    for round in 0..12 {
        let crowd = round * 2 * HOPS_MAX + 1..(round + 1) * 2 * HOPS_MAX;
        find(hops, now, 0);
        hops.learn(answer(0, now));
        assert_eq!(crowd.filter(|&number| find(hops, now, number).1).count(), HOPS_MAX - 1);
        assert!(find(hops, now, 0).0);
        now = now + HOP_LIFETIME;
    }
    assert_eq!(allocations(), before);
}
