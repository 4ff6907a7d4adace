//! Members that route and own nothing, and the condition that each node reports.

use ringway_proto::{
    Id,
    control::tables::{Condition, MemberEvent, Spread, TableConfig},
};

use crate::net::{Net, millis, seconds};

fn tier(config: TableConfig, seed: u64, owners: usize, routers: usize) -> Net {
    let mut net = Net::grown(config, seed, owners);
    for _ in 0..routers {
        net.join_router();
        net.run(millis(20));
    }
    net.run(seconds(60));
    net.hosts.iter_mut().for_each(|host| host.events.clear());
    net
}

/// The hosts that some other host has reported as left.
fn reported_left(net: &Net, by: impl Fn(usize) -> bool) -> Vec<usize> {
    let events =
        (0..net.hosts.len()).filter(|&host| by(host)).flat_map(|host| &net.hosts[host].events);
    let left = events.filter_map(|event| match event {
        MemberEvent::Left(member) => Some(member.peer.session.0 as usize),
        MemberEvent::Joined(_) => None,
    });
    left.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

fn doubts(net: &Net, host: usize) -> bool {
    net.hosts[host].tables.routes(net.hosts[host].me.peer, &[], None).has_doubts()
}

#[test]
fn a_tier_of_routers_is_listed_everywhere_and_owns_nothing() {
    let mut net = Net::grown(TableConfig::default(), 1, 3);
    net.loss = 0.02;
    (0..100).for_each(|_| _ = net.join_router());
    net.converge(seconds(10));
    net.run(seconds(120));
    assert_eq!(reported_left(&net, |_| true), []);
    assert!(net.mean_hops(1000) <= 1.0);
    let router = net.hosts[50].me.peer;
    let owner = net.hosts[..3].iter().find(|host| host.me.range.contains(router.id)).unwrap();
    for host in &net.hosts {
        let tables = &host.tables;
        assert_eq!((tables.len(), tables.owner_count(), tables.owners().len()), (103, 3, 3));
        assert!(tables.is_router(&router) && !tables.is_router(&owner.me.peer));
        assert_eq!(tables.owner_of(router.id), Some(owner.me.peer));
        assert!(tables.routes(host.me.peer, &[], None).peers().all(|peer| !tables.is_router(peer)));
        assert_eq!(
            tables.members().iter().filter(|member| member.range.share() == 0.0).count(),
            100
        );
    }
}

#[test]
fn watching_takes_a_small_share_of_any_budget() {
    for budget in [16_384, 129] {
        let mut net = tier(TableConfig { budget, ..TableConfig::default() }, 2, 3, 20);
        net.converge(seconds(600));
        net.run(seconds(300));
        let before = net.total_bytes();
        net.run(seconds(600));
        let rate = (net.total_bytes() - before) / 600 / 23;
        assert!(rate < (budget as usize / 4).min(350), "{rate} B/s of {budget}");
    }
}

#[test]
fn crashed_routers_are_noticed_however_many_are_adjacent() {
    for (seed, owners, routers, crashes, limit) in
        [(1, 1, 1, 1, 3), (2, 3, 100, 1, 3), (3, 3, 100, 60, 6), (4, 1, 100, 100, 6)]
    {
        let mut net = tier(TableConfig::default(), seed, owners, routers);
        let mut crashed = net.everyone()[owners..][..crashes].to_vec();
        crashed.iter().for_each(|&host| net.vanish(host));
        net.converge(seconds(limit));
        crashed.sort_unstable();
        assert_eq!(reported_left(&net, |_| true), crashed);
    }
}

#[test]
fn a_change_of_role_is_as_fast_as_a_leave_and_is_no_leave() {
    for spread in [Spread::Flood, Spread::Tree] {
        let mut net = tier(TableConfig { spread, ..TableConfig::default() }, 3, 20, 20);
        net.route(4, None);
        net.converge(millis(150));
        assert!(net.hosts[4].tables.is_whole_ring() && net.hosts[4].tables.is_flushed());
        net.run(seconds(5));
        assert!(!doubts(&net, 4));
        net.route(4, Some(30));
        net.run(seconds(2));
        net.enter(4);
        net.converge(millis(150));
        net.run(seconds(5));
        assert!(net.hosts.iter().all(|host| host.events.is_empty()));

        net.hosts[25].me.peer.id = Id::random(&mut net.rng);
        net.enter(25);
        net.converge(seconds(1));
        net.leave(26);
        net.converge(millis(150));
        assert_eq!(reported_left(&net, |_| true), [25, 26]);
    }
}

#[test]
fn a_move_finds_its_owner_behind_any_number_of_routers() {
    let mut net = tier(TableConfig::default(), 6, 2, 150);
    let joiner = net.join();
    net.converge(millis(150));
    net.run(seconds(60));
    net.leave(joiner);
    net.converge(millis(150));
}

#[test]
fn routers_outlive_the_last_owner_and_one_can_take_its_place() {
    for routers in [1, 10] {
        let mut net = tier(TableConfig::default(), 4, 3, routers);
        (0..3).for_each(|host| net.vanish(host));
        net.converge(seconds(8));
        assert_eq!(net.hosts[3].tables.owner_of(Id::ONE), None);
        net.join_router();
        net.converge(seconds(2));
        net.enter(3);
        net.converge(millis(150));
        assert!(net.mean_hops(100) <= 1.0);
    }
}

#[test]
fn routers_that_were_cut_off_doubt_their_tables_evict_nobody_and_come_back() {
    for (cut, cut_for) in
        (300..4000).step_by(370).chain([60_000]).map(|span| (1, span)).chain([(4, 60_000)])
    {
        let mut net = tier(TableConfig::default(), cut_for, 3, 12);
        assert!(!doubts(&net, 3));
        (3..3 + cut).for_each(|host| net.hosts[host].side = 1);
        for _ in 0..cut_for / 100 {
            net.run(millis(100));
            let (router, tables) = (net.hosts[3].me.peer, &net.hosts[3].tables);
            let is_listed = net.hosts[0].tables.is_router(&router);
            assert!(cut > 1 || is_listed || doubts(&net, 3) || tables.owner_count() == 0);
        }
        (3..3 + cut).for_each(|host| net.hosts[host].side = 0);
        net.run(seconds(2));
        net.converge(seconds(20));
        let left = reported_left(&net, |host| !(3..3 + cut).contains(&host));
        assert!(left.iter().all(|host| (3..3 + cut).contains(host)), "{left:?} after {cut_for}");
    }
}

#[test]
fn every_table_learns_a_condition_without_an_event() {
    let mut net = tier(TableConfig::default(), 5, 5, 5);
    let all_know = |net: &Net, host: usize, condition| {
        let label = (net.hosts[host].me.peer, condition);
        net.hosts
            .iter()
            .all(|host| host.tables.roles().any(|(peer, role)| (peer, role.condition) == label))
    };
    for (host, condition) in [(1, Condition::Ailing), (7, Condition::Sick), (7, Condition::Able)] {
        net.call(host, |tables, now| tables.set_condition(now, condition));
        net.run(millis(100));
        assert!(all_know(&net, host, condition));
    }
    assert!(net.hosts.iter().all(|host| host.events.is_empty()));
    let idle = net.start();
    net.call(idle, |tables, now| tables.set_condition(now, Condition::Idle));
    net.route(idle, Some(0));
    net.run(millis(200));
    assert!(all_know(&net, idle, Condition::Idle));

    // A saved table holds no conditions, and must not pass for current.
    let saved = net.hosts[2].tables.save().to_bytes();
    net.crash(2);
    net.restart(2, Some(&saved));
    net.run(millis(40));
    assert!(all_know(&net, 1, Condition::Ailing));
}

#[test]
fn past_one_table_a_router_routes_every_key() {
    let small = TableConfig { block_bits: 2, region_size: 8, ..TableConfig::default() };
    for (seed, owners, routers) in
        [(1, 100, 40), (2, 3, 100), (3, 30, 100), (1003, 30, 100), (2002, 3, 100), (2003, 30, 100)]
    {
        let mut net = tier(small.clone(), seed, owners, routers);
        assert!(net.mean_hops(2000) < 3.0);
        net.route(1, None);
        net.vanish(owners);
        net.run(seconds(60));
        assert!(net.mean_hops(2000) < 3.0);
        let crashed = net.hosts[owners].me.peer;
        assert!(net.everyone().iter().all(|&host| !net.hosts[host].tables.is_router(&crashed)));
        net.check_bounds();
    }
}
