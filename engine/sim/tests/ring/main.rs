//! Whole nodes through changes of the ring: what becomes of messages, and who starts a ring.

mod balance;
mod founding;
mod messages;

use std::time::Duration;

use ringway_sim::{Settings, Violation, World};

type Outcome = Result<(), Violation>;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A cluster whose arbiters, tables and boundaries have come to rest.
fn cluster(seed: u64, nodes: usize, settings: Settings) -> Result<World, Violation> {
    let mut world = World::new(seed, settings);
    world.grow(nodes)?;
    world.run_for(ms(15_000))?;
    world.converge(ms(5000), true)?;
    Ok(world)
}
