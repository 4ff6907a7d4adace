//! [`Routes`] against a plain search.

use proptest::prelude::*;
use ringway_proto::{
    Id, Peer, Range, Route,
    snapshot::{Hop, Routes, nearer},
};

use crate::net::member;

fn peer(number: usize, prefix: u64) -> Peer {
    member(number, Id::from_prefix(prefix)).peer
}

/// Often ties with another in its top 64 bits, or lies at an end of the ring.
fn awkward_id() -> impl Strategy<Value = Id> {
    let prefix = prop_oneof![any::<u64>(), 0..3u64, Just(1 << 63), Just(u64::MAX)];
    let rest = prop_oneof![Just(Id::ZERO), Just(Id::ONE), Just(Id::MAX >> 64)];
    (prefix, rest).prop_map(|(prefix, rest)| Id::from_prefix(prefix) + rest)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_first_route_that_holds_a_key_wins(
        arcs in prop::collection::vec((awkward_id(), awkward_id(), 0..6usize), 0..12),
        filler in prop_oneof![Just(0), Just(300)],
        keys in prop::collection::vec(awkward_id(), 20),
    ) {
        let route = |&(start, end, owner): &(Id, Id, usize)| Route { range: Range::new(start, end), peer: peer(owner, (owner as u64) << 61) };
        // Enough more to take several pages.
        let edge = |at: u64| Id::from_prefix(at * (u64::MAX / 400));
        let tiles = (0..filler).map(|at| route(&(edge(at), edge(at + 1), at as usize / 2 % 6)));
        let (me, list): (_, Vec<Route>) = (peer(0, 0), arcs.iter().map(route).chain(tiles).collect());
        let routes = Routes::new(me, list.iter().copied(), []);
        let first = |key| list.iter().find(|route| route.range.contains(key)).map(|route| route.peer);
        prop_assert!(routes.peers().all(|&peer| peer != me));
        let edges = list.iter().flat_map(|route| [route.range.start, route.range.last(), route.range.end]);
        for key in edges.chain(keys) {
            let owner = routes.owner(key);
            prop_assert_eq!(owner.map(|owner| owner.peer), first(key));
            if let Some(Route { range, peer }) = owner {
                prop_assert!(range.contains(key));
                prop_assert_eq!([first(range.start), first(range.last())], [Some(peer); 2]);
            }
            let direct = match routes.next_hop(key) {
                Some(Hop::Owner(&owner)) => Some(owner),
                _ => None,
            };
            prop_assert_eq!(direct, first(key).filter(|&owner| owner != me));
        }
    }

    #[test]
    fn detours_name_every_nearer_node_best_first(
        prefixes in prop::collection::btree_set(any::<u64>(), 1..20),
        mine in any::<prop::sample::Index>(),
        key in awkward_id(),
    ) {
        let mut others: Vec<Peer> = prefixes.into_iter().enumerate().map(|(n, at)| peer(n, at)).collect();
        let me = others.remove(mine.index(others.len()));
        let own = Route { range: Range::new(me.id, me.id + Id::ONE), peer: me };
        let routes = Routes::new(me, [own], others.clone());
        let mut detours = routes.detours(key);
        while let Some(best) = nearer(Some(me.id), key, others.iter().map(|peer| (peer.id, *peer))) {
            prop_assert_eq!(detours.next(), Some(Hop::Nearer(&best)));
            others.retain(|&other| other != best);
        }
        prop_assert_eq!(detours.next(), None);
    }
}

#[test]
fn a_longer_prefix_beats_a_shorter_distance() {
    let (me, near, alike) = (peer(0, 0), peer(1, 0x7fff << 48), peer(2, 0xf000 << 48));
    let own = Route { range: Range::new(me.id, Id::ONE), peer: me };
    let routes = Routes::new(me, [own], [near, alike]);
    assert_eq!(routes.next_hop(Id::from_prefix(0x8001 << 48)), Some(Hop::Nearer(&alike)));
}

#[test]
fn only_a_node_outside_the_ring_sends_a_key_further_away() {
    let (me, other, key) = (peer(0, 100), peer(1, 1 << 63), Id::from_prefix(200));
    let own = Route { range: Range::new(me.id, me.id + Id::ONE), peer: me };
    assert_eq!(Routes::new(me, [own], [other]).next_hop(key), None);
    assert_eq!(Routes::new(me, [], [other]).next_hop(key), Some(Hop::Nearer(&other)));
    assert_eq!(Routes::new(me, [], []).next_hop(key), None);
}
