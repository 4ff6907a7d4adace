//! Once faults stop, the cluster must mend itself.

use ringway_proto::{
    Range,
    control::lease::{Fence, FenceState, Roster},
};

use super::{
    adversary::recover,
    arena::{Arena, MS},
    judge::SLOTS,
};

/// Enough for late messages to arrive and for several changes of the roster.
const PATIENCE: u64 = 40_000 * MS;
const STEP: u64 = 250 * MS;
/// Starts the reason of a failure that breaks no safety rule.
pub(super) const STALLED: &str = "waited in vain until";

pub(super) fn run(arena: &mut Arena) -> Result<(), String> {
    let hosts = arena.hosts.len();
    arena.heal();
    for host in 0..hosts {
        if arena.hosts[host].leaving {
            arena.kill(host);
        }
        // In a whole node the ring layer has one of two twins exit.
        if (0..host).any(|other| arena.hosts[other].disk.name == arena.hosts[host].disk.name) {
            arena.kill(host);
            arena.hosts[host].disk.state = None;
        }
        arena.start(host)?;
    }
    if is_lost(arena) {
        recover(arena, 0)?;
    }
    // A change that the faults set off may still be under way.
    arena.run_for(3000 * MS)?;
    let roster_fits = |arena: &Arena| {
        let target = [1, 1, 1, 3, 3, 5][hosts.min(5)];
        let fits = |roster: &Roster| {
            roster.places().count() == target && live_seats(arena, roster) == target
        };
        (0..hosts).all(|host| arena.fence(host).and_then(Fence::roster).is_some_and(fits))
    };
    await_that(arena, "the roster fits the cluster", roster_fits)?;

    // All want every key at once, so the seats are likely to split their grants.
    for host in 0..hosts {
        arena.set_intent(host, None)?;
    }
    arena.run_for(STEP)?;
    for host in 0..hosts {
        arena.set_intent(host, Some(Range::WHOLE))?;
    }
    await_that(arena, "rivals settle who serves", all_served)?;

    // A removal that was accepted during the faults may have been completed only now.
    if !roster_fits(arena) {
        await_that(arena, "the roster fits the cluster again", roster_fits)?;
    }

    // The others must get the keys of an owner that still sends, but no longer hears.
    let owner = arena.judge.leases[0].map_or(0, |lease| lease.host);
    if hosts >= 3 {
        arena.note(format!("host {owner} hears nothing from now on"));
        arena.cut(u64::MAX, |_, to| to == owner);
        arena.run_for(3000 * MS)?;
        await_that(arena, "a deaf owner's keys move on", all_served)?;
    }
    Ok(())
}

fn all_served(arena: &Arena) -> bool {
    (0..SLOTS).all(|slot| arena.judge.leases[slot].is_some_and(|lease| lease.until > arena.now))
}

fn states(arena: &Arena) -> impl Iterator<Item = &FenceState> {
    (0..arena.hosts.len()).filter_map(|host| arena.fence(host)).map(Fence::state)
}

fn live_seats(arena: &Arena, roster: &Roster) -> usize {
    roster.seats.iter().filter(|it| states(arena).any(|state| state.seat == it.seat)).count()
}

/// Whether wipes and moves have taken the quorum from the last roster, or from one that may follow.
fn is_lost(arena: &Arena) -> bool {
    let Some((&number, last)) = arena.judge.rosters.last_key_value() else { return true };
    let remembered = states(arena).any(|state| state.roster.as_ref() == Some(last));
    let proposed = states(arena).filter_map(|state| state.accepted.as_ref()).map(|it| &it.1);
    let mut possible = proposed.filter(|roster| roster.number > number).chain([last]);
    !remembered || possible.any(|roster| !roster.is_quorum(states(arena).map(|state| state.seat)))
}

fn await_that(arena: &mut Arena, what: &str, met: impl Fn(&Arena) -> bool) -> Result<(), String> {
    for _ in 0..PATIENCE / STEP {
        arena.run_for(STEP)?;
        if met(arena) {
            return Ok(());
        }
    }
    Err(format!("{STALLED} {what}"))
}
