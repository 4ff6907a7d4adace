//! Leaves and crashes where news is slow: past one table, or on a lean budget.

use ringway_proto::{
    control::tables::{Spread, TableConfig},
    seal::Layer,
};
use ringway_sim::world::Fate;

use crate::*;

const NODES: usize = 80;

/// Tables of 16 entries in four rings, so that most routes lead through fingers.
fn regions() -> TableConfig {
    TableConfig { region_size: 4, block_bits: 2, ..TableConfig::default() }
}

fn mixed(host: HostId) -> TableConfig {
    if host.is_multiple_of(8) { TableConfig::default() } else { regions() }
}

/// A ring at rest under heavy traffic. Each host's table is sized by `tables`.
fn busy_ring(seed: u64, tables: fn(HostId) -> TableConfig) -> Outcome<World> {
    let mut world = World::new(seed, Settings { shards_max: 2, ..Settings::default() });
    for _ in 0..NODES {
        let host = world.add_host();
        world[host].config.tables = tables(host);
        world.start(host);
        world.run_until(seconds(30), "a new node is ready", |world| world.is_ready(host))?;
    }
    world.come_to_rest(seconds(4), seconds(60))?;
    world.set_load(Some(Load { interval: millis(2), keys: 4096, ..Load::default() }));
    Ok(world)
}

/// Some hosts that are no arbiters, and so leave as quickly as any node can.
fn plain_hosts(world: &mut World, count: usize) -> Vec<HostId> {
    let plain = world.statuses().into_iter().filter(|(_, status)| !status.arbiter);
    world.rng().choose_multiple(plain.map(|(host, _)| host), count)
}

/// Single leaves, and then a third of the ring at once.
fn leaves_lose_nothing(world: &mut World) -> Outcome {
    for count in [1, 1, 1, NODES / 3] {
        plain_hosts(world, count).into_iter().for_each(|host| world.leave(host));
        world.run_for(seconds(4))?;
    }
    assert_eq!(world.running().len(), NODES - 3 - NODES / 3);
    nothing_was_lost(world)
}

#[test]
fn within_one_table_a_third_of_the_ring_leaves_at_once_and_loses_nothing() -> Outcome {
    leaves_lose_nothing(&mut busy_ring(3, |_| TableConfig::default())?)
}

#[test]
fn past_one_table_a_planned_leave_loses_nothing() -> Outcome {
    leaves_lose_nothing(&mut busy_ring(1, |_| regions())?)
}

#[test]
fn nor_does_it_where_some_tables_are_wider_than_the_rest() -> Outcome {
    leaves_lose_nothing(&mut busy_ring(72, mixed)?)
}

#[test]
fn nor_on_a_budget_that_makes_news_slower_than_a_leaver() -> Outcome {
    let mut world = busy_ring(3, |_| TableConfig::default())?;
    for host in world.hosts() {
        world.call(host, |node, now| node.set_table_budget(now, 20, Spread::Auto));
    }
    leaves_lose_nothing(&mut world)
}

#[test]
fn past_one_table_a_crash_heals_in_three_seconds() -> Outcome {
    let mut world = busy_ring(4, |_| regions())?;
    world.run_for(seconds(2))?;
    plain_hosts(&mut world, 5).into_iter().for_each(|host| world.kill(host));
    world.run_for(seconds(3))?;
    let first = world.messages().len();
    world.run_for(seconds(5))?;
    world.set_load(None);
    world.run_until_ok(seconds(1), |world| lossless::check(&world.messages()[first..])).map(drop)
}

#[test]
fn past_one_table_a_repeated_key_takes_one_hop() -> Outcome {
    let mut world = busy_ring(6, |_| regions())?;
    world.set_load(None);
    let keys: Vec<_> = (1..NODES).map(|owner| key_of(&world, owner)).collect();
    let mut hops = Vec::new();
    // Enough rounds for each key to enter at each shard.
    for _ in 0..16 {
        let numbers: Vec<_> = keys.iter().map(|key| world.request(0, key)).collect();
        world.run_for(millis(60))?;
        let of = |&number: &usize| world.messages()[number].outcome.unwrap().1.unwrap().hops;
        hops.push(numbers.iter().map(|number| usize::from(of(number))).sum::<usize>());
    }
    assert!(hops[0] > keys.len() * 4 / 3 && hops[15] == keys.len(), "{hops:?}");
    Ok(())
}

#[test]
fn a_joiner_serves_and_routes_before_its_copy_of_the_table_is_complete() -> Outcome {
    let mut world = World::new(1, Settings::default());
    world.grow(60)?;
    let joiner = world.add_host();
    world.intercept(move |sent| match sent.layer {
        Some(Layer::Table) if sent.to == joiner => Fate::Delay(millis(150)),
        _ => Fate::Pass,
    });
    world.start(joiner);
    world.run_until(seconds(5), "the joiner is ready", |world| world.is_ready(joiner))?;
    for host in world.hosts() {
        world.request(joiner, &key_of(&world, host));
        world.request(host, &key_of(&world, joiner));
    }
    world.run_for(millis(100))?;
    assert!(world.node(joiner).member_count() < 30);
    nothing_was_lost(&mut world)?;
    world.converge(seconds(30), true).map(drop)
}

#[test]
fn a_ring_that_fits_one_table_checks_no_route() -> Outcome {
    let mut world = busy_ring(5, |_| TableConfig::default())?;
    world.set_load(None);
    world.run_for(seconds(10))?;
    for leaver in plain_hosts(&mut world, 3) {
        world.leave(leaver);
        world.run_for(seconds(3))?;
        assert!(world.running().into_iter().all(|host| !world.snapshot(host).routes.has_doubts()));
    }
    Ok(())
}
