//! Member lists stay right through joins, leaves, crashes, loss and partitions.

use ringway_proto::{
    Id,
    control::tables::{MemberEvent, Spread, TableConfig, burst_bytes},
};

use crate::net::{Net, millis, seconds};

fn spread(spread: Spread) -> TableConfig {
    TableConfig { spread, ..TableConfig::default() }
}

fn lean() -> TableConfig {
    TableConfig { budget: 129, ..TableConfig::default() }
}

#[test]
fn a_join_a_leave_and_a_crash_reach_everyone_at_once() {
    for (way, nodes) in
        [(Spread::Auto, 2), (Spread::Auto, 5), (Spread::Flood, 70), (Spread::Tree, 70)]
    {
        let mut net = Net::grown(spread(way), 1, nodes);
        net.run(seconds(60));
        let joiner = net.join();
        net.converge(millis(150));
        assert!(net.hosts[joiner].tables.is_whole_ring());
        net.run(seconds(1));
        net.leave(joiner);
        net.converge(millis(150));
        assert!(net.hosts[joiner].tables.is_flushed());
        net.run(seconds(1));
        net.crash(1);
        net.converge(millis(900));
        assert!(net.mean_hops(200) <= 1.0);
    }
}

#[test]
fn each_change_is_reported_once() {
    let mut net = Net::grown(TableConfig::default(), 2, 12);
    net.hosts[0].events.clear();
    let joiner = net.join();
    net.run(seconds(2));
    let member = net.hosts[joiner].me.clone();
    net.crash(joiner);
    net.run(seconds(2));
    let [MemberEvent::Joined(joined), MemberEvent::Left(left)] = &net.hosts[0].events[..] else {
        panic!("{:?}", net.hosts[0].events);
    };
    assert_eq!((joined.peer, &joined.name, left.peer), (member.peer, &member.name, member.peer));
}

#[test]
fn sixty_four_nodes_that_start_at_once_agree_despite_loss() {
    for seed in 0..3 {
        let mut net = Net::new(TableConfig::default(), seed);
        net.loss = 0.05;
        (0..64).for_each(|_| _ = net.join());
        net.converge(seconds(5));
    }
}

#[test]
fn crashes_that_nobody_announces_are_found() {
    let mut net = Net::grown(TableConfig::default(), 3, 40);
    net.members()[5..25].iter().for_each(|&host| net.vanish(host));
    net.converge(seconds(2));
}

#[test]
fn sides_that_called_each_other_gone_come_together() {
    type SideOf = fn(usize) -> u8;
    let cuts: [(usize, SideOf); 4] = [
        (5, |place| u8::from(place < 2)),
        (48, |place| u8::from(place < 24)),
        (48, |place| (place % 3) as u8),
        (48, |place| u8::from(place == 7)),
    ];
    for (seed, (nodes, cut)) in (0..).zip(cuts) {
        let mut net = Net::grown(TableConfig::default(), seed, nodes);
        net.partition(cut);
        net.converge(seconds(4));
        net.run(seconds(60));
        net.partition(|_| 0);
        net.converge(seconds(2));
    }
}

#[test]
fn a_live_node_that_is_called_gone_comes_back() {
    for config in [TableConfig::default(), lean()] {
        let mut net = Net::grown(config, 4, 30);
        let peer = net.hosts[3].me.peer;
        net.call(9, |tables, now| tables.announce_gone(now, peer));
        assert!(!net.is_right(9));
        net.converge(seconds(30));
    }
}

#[test]
fn the_leaves_of_a_live_node_do_not_believe_that_it_is_gone() {
    let mut net = Net::grown(TableConfig::default(), 10, 9);
    let peer = net.hosts[3].me.peer;
    net.call(8, |tables, now| tables.announce_gone(now, peer));
    net.run(seconds(5));
    net.converge(millis(0));
    let mut events = net.hosts[..8].iter().flat_map(|host| &host.events);
    assert!(events.all(|event| matches!(event, MemberEvent::Joined(_))));
}

#[test]
fn a_node_that_was_cut_off_gets_nobody_else_evicted() {
    for cut_for in (100..1500).step_by(70) {
        let mut net = Net::grown(TableConfig::default(), cut_for, 20);
        net.partition(|place| u8::from(place == 0));
        let (cut, neighbour) = (net.members()[0], net.hosts[net.members()[19]].me.peer);
        net.call(cut, |tables, now| {
            tables.set_isolated(true);
            tables.announce_gone(now, neighbour);
        });
        net.run(millis(cut_for));
        net.hosts[cut].tables.set_isolated(false);
        net.partition(|_| 0);
        net.run(seconds(1));
        net.converge(seconds(2));
        let cut_peer = net.hosts[cut].me.peer;
        let mut events =
            net.hosts.iter().filter(|host| host.me.peer != cut_peer).flat_map(|host| &host.events);
        assert!(
            !events.any(|event| matches!(event, MemberEvent::Left(left) if left.peer != cut_peer))
        );
    }
}

#[test]
fn a_process_can_leave_and_come_back() {
    let mut net = Net::grown(TableConfig::default(), 5, 30);
    net.leave(4);
    net.converge(seconds(1));
    net.crash(7);
    net.join();
    net.run(seconds(5));
    net.enter(4);
    net.converge(seconds(2));
}

#[test]
fn quick_joins_and_leaves_leave_nothing_behind() {
    let small = TableConfig { region_size: 16, ..TableConfig::default() };
    let mut net = Net::grown(small, 6, 6);
    let idle_bytes = |net: &mut Net| {
        net.run(seconds(120));
        let before = net.total_bytes();
        net.run(seconds(600));
        net.total_bytes() - before
    };
    let baseline = idle_bytes(&mut net);
    net.loss = 0.01;
    for round in 0..300 {
        let brief = net.join();
        let stay = millis(net.rng.u64(0..120));
        net.run(stay);
        if round % 2 == 0 { net.crash(brief) } else { net.leave(brief) }
    }
    net.converge(seconds(3));
    assert!(idle_bytes(&mut net) < baseline * 11 / 10);
    assert_eq!(net.occupancy(0, "table_offline"), 64);
    net.run(seconds(24 * 3600 - 720));
    assert_eq!(net.occupancy(0, "table_offline"), 0);
}

#[test]
fn a_lagging_peer_does_not_revive_a_forgotten_node() {
    let mut net = Net::grown(TableConfig::default(), 7, 24);
    let [laggard, forgotten] = [net.members()[0], net.members()[12]];
    net.hosts[laggard].is_running = false;
    net.crash(forgotten);
    net.run(seconds(25 * 3600));
    net.hosts.iter_mut().for_each(|host| host.events.clear());
    net.hosts[laggard].is_running = true;
    net.call(laggard, |tables, now| tables.handle_timeout(now));
    net.converge(seconds(3));
    net.run(seconds(60));
    let mut events = net.hosts.iter().flat_map(|host| &host.events);
    assert!(events.all(|event| matches!(event, MemberEvent::Left(_))));
}

#[test]
fn a_redirect_mends_a_table_without_waiting_for_repair() {
    let mut net = Net::grown(TableConfig::default(), 8, 60);
    net.run(seconds(120));
    let deaf = net.members()[0];
    net.hosts[deaf].is_running = false;
    let joiner = net.join();
    net.run(millis(100));
    net.hosts[deaf].is_running = true;
    let route = net.hosts[joiner].me.route();
    let knows =
        |net: &Net| net.hosts[deaf].tables.members().iter().any(|known| known.peer == route.peer);
    assert!(!knows(&net));
    net.call(deaf, |tables, now| tables.handle_redirect(now, route));
    net.run(millis(1));
    assert!(knows(&net));
}

#[test]
fn a_storm_stays_within_a_lean_budget() {
    let mut net = Net::grown(lean(), 9, 150);
    net.run(seconds(600));
    net.loss = 0.01;
    let (start, before): (_, Vec<_>) = (net.now, net.hosts.iter().map(|host| host.bytes).collect());
    let burst = burst_bytes(129, 150);
    for round in 0..50 {
        let host = net.pick();
        if round % 2 == 0 { net.crash(host) } else { net.leave(host) }
    }
    net.converge(seconds(300));
    (0..50).for_each(|_| _ = net.join());
    net.converge(seconds(600));
    let spent = net.total_bytes() - before.iter().sum::<usize>();
    let allowed = burst + 129 * (net.now - start).as_secs() as usize;
    assert!(spent / 150 <= allowed);
}

#[test]
fn boundaries_that_keep_moving_take_no_node_past_its_budget() {
    let mut net = Net::grown(TableConfig { budget: 400, ..TableConfig::default() }, 11, 100);
    net.run(seconds(600));
    let before: Vec<_> = net.hosts.iter().map(|host| host.bytes).collect();
    for step in (0..60).rev() {
        for host in net.members().into_iter().take(20) {
            let mut range = net.hosts[host].me.range;
            range.start = range.start + Id::from_prefix(step);
            net.call(host, |tables, now| tables.set_range(now, range));
        }
        net.run(millis(500));
    }
    let busiest = net.hosts.iter().zip(before).map(|(host, before)| host.bytes - before).max();
    assert!(busiest <= Some(burst_bytes(400, 100) + 400 * 30), "{busiest:?}");
    net.converge(seconds(120));
}
