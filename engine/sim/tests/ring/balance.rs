//! B1 and B2.

use ringway_proto::{Range, limits::ring::RESERVATION_TTL, seal::Layer};
use ringway_sim::{Settings, World, world::Fate};

use crate::{Outcome, cluster, ms};

fn intents(world: &World) -> Vec<Option<Range>> {
    world.running().into_iter().map(|host| world.status(host).intent).collect()
}

fn busiest_over_mean(world: &World) -> f64 {
    let shares = intents(world).into_iter().flatten().map(Range::share);
    shares.fold(0.0, f64::max) * world.running().len() as f64
}

#[test]
fn a_restart_gets_its_old_range_back_and_moves_nothing_else() -> Outcome {
    let mut world = cluster(1, 6, Settings::default())?;
    world.come_to_rest(ms(5000), ms(60_000))?;
    let before = intents(&world);
    for host in 0..6 {
        world.save_hints(host);
        world.leave(host);
        world.run_until(ms(15_000), "it has gone", |world| !world.is_running(host))?;
        world.start(host);
        world.settle(ms(5000))?;
        world.run_for(ms(4000))?;
        assert_eq!(intents(&world), before, "after n{host}");
    }
    Ok(())
}

#[test]
fn the_heirs_of_a_node_that_stays_away_shed_its_keys() -> Outcome {
    let mut world = cluster(2, 12, Settings { light: true, ..Settings::default() })?;
    world.leave(5);
    world.run_for(ms(25_000))?;
    assert!(busiest_over_mean(&world) > 1.2);
    world.run_for(ms(25_000))?;
    assert!(busiest_over_mean(&world) <= 1.1, "{}", busiest_over_mean(&world));
    Ok(())
}

#[test]
fn nodes_that_join_at_once_through_several_seeds_take_different_gaps() -> Outcome {
    let mut world = cluster(3, 4, Settings { light: true, ..Settings::default() })?;
    let joiners: Vec<_> = (0..28).map(|_| world.add_host()).collect();
    joiners.into_iter().for_each(|host| world.start(host));
    world.settle(ms(10_000))?;
    world.come_to_rest(ms(5000), ms(60_000))?;
    assert!(busiest_over_mean(&world) <= 1.2, "{}", busiest_over_mean(&world));
    Ok(())
}

#[test]
fn a_joiner_is_not_sent_to_a_taken_gap_again_while_tables_lag() -> Outcome {
    let mut world = cluster(4, 64, Settings { light: true, ..Settings::default() })?;
    world.converge(ms(30_000), true)?;
    world.intercept(|sent| if sent.layer == Some(Layer::Table) { Fate::Lose } else { Fate::Pass });
    for _ in 0..6 {
        let joiner = world.add_host();
        world.set_seeds(joiner, &[0]);
        world.start(joiner);
        world.run_until(ms(3000), "it is ready", |world| world.is_ready(joiner))?;
        world.run_for(RESERVATION_TTL)?;
    }
    Ok(())
}
