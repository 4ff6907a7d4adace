//! Once faults stop, the cluster must mend itself.

use ringway_proto::{
    Range,
    control::lease::{Fence, Roster, Seat},
};

use super::{
    adversary::recover,
    arena::{Arena, MS},
    judge::SLOTS,
};

/// Enough for late messages to arrive and for six changes of the roster.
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
        arena.start(host)?;
    }
    if is_lost(arena) {
        recover(arena, 0)?;
    }
    // A change that the faults set off may still be under way.
    arena.run_for(3000 * MS)?;
    let roster_fits = |arena: &Arena| {
        let target = [1, 1, 1, 3, 3, 5][hosts.min(5)];
        let fits =
            |roster: &Roster| roster.seats.len() == target && live_seats(arena, roster) == target;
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

fn live_seats(arena: &Arena, roster: &Roster) -> usize {
    let exists = |seat: &&Seat| {
        arena.hosts.iter().any(|host| host.disk.as_ref().is_some_and(|disk| disk.seat == **seat))
    };
    roster.seats.iter().filter(exists).count()
}

/// Whether wiped disks have taken the majority from the last roster, or from one that may follow.
fn is_lost(arena: &Arena) -> bool {
    let Some((&number, last)) = arena.judge.rosters.last_key_value() else { return true };
    let disks = || arena.hosts.iter().filter_map(|host| host.disk.as_ref());
    let remembered = disks().any(|disk| disk.roster.as_ref() == Some(last));
    let proposed = disks().filter_map(|disk| disk.accepted.as_ref()).map(|(_, roster)| roster);
    let mut possible = proposed.filter(|roster| roster.number > number).chain([last]);
    !remembered || possible.any(|roster| live_seats(arena, roster) * 2 <= roster.seats.len())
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
