//! What a node writes to its data directory, and when.

use crate::*;

#[test]
fn a_founder_serves_nothing_before_its_sync_ends_and_stops_if_that_fails() -> Outcome {
    for failing_syncs in [0, 1] {
        let mut world = World::new(1, Settings::default());
        let host = world.add_host();
        (world[host].sync_time, world[host].failing_syncs) = (seconds(1), failing_syncs);
        world.start(host);
        world.run_until(seconds(3), "it syncs", |world| world.is_blocked(host))?;
        world.run_for(millis(800))?;
        assert_eq!(world[host].events, []);
        world.run_for(seconds(1))?;
        assert_eq!(world.is_running(host), failing_syncs == 0);
        assert_eq!(world[host].events.is_empty(), failing_syncs == 1);
    }
    Ok(())
}

#[test]
fn hints_are_saved_soon_after_a_join_and_last_as_a_leave_begins() -> Outcome {
    let mut world = cluster(1, 2, Settings::default())?;
    let before = world[1].disk.hints.clone().unwrap();
    world.grow(1)?;
    world.run_for(seconds(2))?;
    assert!(world[1].disk.hints.take().unwrap().len() > before.len());

    let as_member = world.node(1).save_hints();
    world.leave(1);
    world.run_until(seconds(30), "it has left", |world| !world.is_running(1))?;
    assert_eq!(world[1].disk.hints, Some(as_member));
    Ok(())
}
