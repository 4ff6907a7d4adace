//! What a node writes to its data directory, and when.

use crate::*;

#[test]
fn a_founder_says_and_serves_nothing_before_a_sync_has_succeeded() -> Outcome {
    for failing_syncs in [0, 1] {
        let mut world = World::new(1, Settings::default());
        let host = world.add_host();
        (world[host].sync_time, world[host].failing_syncs) = (seconds(1), failing_syncs);
        world.start(host);
        world.run_until(seconds(3), "it founds", |world| world.status(host).cluster.is_some())?;
        world.run_for(millis(800) + seconds(2) * failing_syncs)?;
        assert_eq!((&world[host].events[..], served_share(&world, &[host])), (&[][..], 0.0));
        world.settle(seconds(1))?;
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
