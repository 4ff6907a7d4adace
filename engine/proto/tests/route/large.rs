//! Tables of thousands of entries, on one node that hears of all the others.

use std::{collections::BTreeMap, sync::Arc};

use ringway_proto::{
    Id, Point, Route, Time,
    control::tables::*,
    snapshot::{Hop, Routes},
};

use crate::net::member;

struct Listener {
    tables: Tables,
    me: Route,
    online: BTreeMap<Id, Arc<Listing>>,
    joins: usize,
    rng: fastrand::Rng,
}

impl Listener {
    fn new(config: TableConfig, nodes: usize) -> Listener {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut me = member(0, Id::random(&mut rng));
        me.range.end = me.range.start + Id::from_prefix(1 << 52);
        let mut tables = Tables::new(Time::ZERO, config, 1, None);
        tables.join(Time::ZERO, me.clone(), 1, None);
        let (me, online) = (me.route(), BTreeMap::new());
        let mut listener = Listener { tables, me, online, joins: 0, rng };
        (0..nodes).for_each(|_| listener.join());
        listener
    }

    fn hear(&mut self, event: News) {
        let wave = Wave { ring: 0, turn: 0, is_of_a_storm: false, events: [event].into() };
        self.tables.handle(Time::ZERO, self.me.peer.contact(), TableMessage::Wave(wave));
        while self.tables.poll_transmit().is_some() || self.tables.poll_event().is_some() {}
    }

    fn announce(&mut self, entry: Listing) {
        let entry = self.online.entry(entry.peer.id).insert_entry(entry.into()).get().clone();
        self.hear(News::Online(entry));
    }

    /// A start near `id`, which may be short or long, and need not lie in the gap before it.
    fn start_for(&mut self, id: Id) -> Point {
        let start = id - (Id::random(&mut self.rng) >> 12);
        Point(if self.rng.bool() { start.truncate(64) } else { start })
    }

    fn join(&mut self) {
        self.joins += 1;
        let new = member(self.joins, Id::random(&mut self.rng));
        let start = self.start_for(new.peer.id);
        self.announce(Listing::new(new.peer, new.name, start, Life::default(), 0));
    }

    /// A node joins, goes, moves its start or changes its role.
    fn change(&mut self) {
        let place = self.rng.usize(..self.online.len());
        let old = Listing::clone(self.online.values().nth(place).unwrap());
        let (id, life) = (old.peer.id, old.life);
        match self.rng.u8(..4) {
            0 => self.join(),
            1 => {
                self.online.remove(&id);
                self.hear(News::Gone { id, life });
            }
            2 => {
                let start = self.start_for(id);
                self.announce(Listing { start, moves: old.moves + 1, ..old });
            }
            _ => {
                let role = Role { is_router: !old.role.is_router, ..old.role };
                self.announce(Listing {
                    role,
                    life: Life { returns: life.returns + 1, ..life },
                    ..old
                });
            }
        }
    }

    fn routes(&self, last: Option<&Routes>) -> Routes {
        self.tables.routes(self.me.peer, &[self.me], last)
    }
}

#[test]
fn a_snapshot_that_follows_the_last_shares_most_pages_and_agrees_with_the_member_list() {
    let narrow = TableConfig { region_size: 1000, ..TableConfig::default() };
    for (config, nodes, is_whole) in [(TableConfig::default(), 1500, true), (narrow, 4200, false)] {
        let mut node = Listener::new(config, nodes);
        assert_eq!(node.tables.region() == Region::WHOLE, is_whole);
        let (mut last, mut built, mut all) = (node.routes(None), 0, 0);
        for round in 0..150 {
            (0..1 + round % 3).for_each(|_| node.change());
            if round % 10 == 0 {
                node.me.range.end = node.me.peer.id + (Id::random(&mut node.rng) >> 4);
            }
            let routes = node.routes(Some(&last));
            let (pages, shared) = routes.pages_shared_with(&last);
            (built, all) = (built + pages - shared, all + pages);
            let others = node.tables.owners().into_iter().filter(|it| it.peer != node.me.peer);
            for owner in others.filter(|it| !it.range.overlaps(node.me.range)) {
                for key in [owner.range.start, owner.peer.id, owner.range.last()] {
                    assert_eq!(routes.next_hop(key), Some(Hop::Owner(&owner.peer)), "{round}");
                }
                assert_eq!(routes.owner(owner.peer.id), Some(owner.route()));
            }
            assert_eq!(routes.next_hop(node.me.range.last()), None);
            last = routes;
        }
        assert!(3 * built < all, "{built} of {all}");
    }
}

#[test]
fn a_default_table_holds_65536_nodes_and_a_change_costs_it_one_page() {
    let mut node = Listener::new(TableConfig::default(), 65_535);
    assert!(node.tables.is_whole_ring() && node.tables.len() == 65_536);
    let last = node.routes(None);
    let (id, _) = node.online.pop_first().unwrap();
    node.hear(News::Gone { id, life: Life::default() });
    let (pages, shared) = node.routes(Some(&last)).pages_shared_with(&last);
    // Its neighbours lie on both sides of zero.
    assert_eq!((pages, shared), (512, 510));

    (0..=65_536 / 64).for_each(|_| node.join());
    assert!(node.tables.is_whole_ring());
    node.join();
    assert_eq!(node.tables.region().bits(), 2);
    let far = node.me.peer.id.flip_bit(0);
    assert!(matches!(node.routes(Some(&last)).next_hop(far), Some(Hop::Nearer(_))));
}
