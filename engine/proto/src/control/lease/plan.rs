//! Which seats and which lease would fit the cluster (C5).

use std::{cmp::Reverse, time::Duration};

use super::{Arbiter, Roster, Stance, holds::Holds, panel::Panel};
use crate::{
    Contact, Time, Timing,
    limits::lease::{LEAVE_TOGETHER, SEATS_TARGET_MAX},
};

/// A change that a seat would like to see.
#[derive(Clone, Debug, Hash)]
pub(super) struct Step {
    /// The seats afterwards.
    pub seats: Vec<Arbiter>,
    pub timing: Timing,
    /// The nodes to be seated.
    pub newcomers: Vec<Contact>,
    /// The places that go for their silence.
    pub suspects: u16,
}

impl Step {
    /// The step that keeps the seats of `roster`, and drops its outgoing ones.
    pub fn keeping(roster: &Roster) -> Step {
        let Roster { seats, timing, .. } = roster.clone();
        Step { seats, timing, newcomers: Vec::new(), suspects: 0 }
    }
}

/// A node that could have a seat.
struct Candidate<'a> {
    arbiter: &'a Arbiter,
    /// The lower, the better.
    rank: Rank,
    /// How to reach it, unless it has that seat already.
    newcomer: Option<Contact>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// It has this place, and answers.
    Seated(usize),
    /// It has this place, and has missed an answer.
    Quiet(usize),
    /// It has none, and has run for this long.
    Unseated(Reverse<Duration>),
}

/// The next step towards a roster that fits the cluster, if `roster` does not.
pub(super) fn next_step(now: Time, roster: &Roster, panel: &Panel, holds: &Holds) -> Option<Step> {
    if !roster.outgoing.is_empty() {
        return Some(Step::keeping(roster));
    }
    let mut leavers = panel.places().iter().filter_map(|watched| watched.leaving_since);
    if leavers.any(|since| now < since + LEAVE_TOGETHER) {
        return None;
    }
    let candidates = candidates(now, roster, panel, holds);
    let mut chosen = choose(&candidates)?;
    chosen.sort_by_key(|candidate| match candidate.rank {
        Rank::Quiet(place) => Rank::Seated(place),
        rank => rank,
    });
    let step = Step {
        seats: chosen.iter().map(|candidate| candidate.arbiter.clone()).collect(),
        timing: holds.wished_lease(now).unwrap_or(roster.timing),
        newcomers: chosen.iter().filter_map(|candidate| candidate.newcomer).collect(),
        suspects: panel.silent(now),
    };
    // A seat that is in doubt could leave the rest one death from a stop, so a mere improvement waits.
    let is_optional = panel.staying(now) == roster.quorum().all();
    let is_in_doubt = chosen.iter().any(|candidate| matches!(candidate.rank, Rank::Quiet(_)));
    let has_moved = |one: &Arbiter| roster.seats.iter().any(|old| old.seat.disk == one.seat.disk);
    let waits = is_optional && is_in_doubt && !step.seats.iter().all(has_moved);
    let fits =
        step.seats == roster.seats && (step.timing, step.timing) == (roster.timing, roster.earlier);
    (!fits && !waits).then_some(step)
}

/// The seats that stay, each as its node now describes itself, and the nodes that could take one.
fn candidates<'a>(
    now: Time,
    roster: &'a Roster,
    panel: &Panel,
    holds: &'a Holds,
) -> Vec<Candidate<'a>> {
    let (staying, answering) = (panel.staying(now), panel.answering(now));
    let seated = roster.seats.iter().enumerate().filter(|(place, _)| staying >> place & 1 == 1);
    let mut all = Vec::from_iter(seated.map(|(place, arbiter)| {
        let rank = if answering >> place & 1 == 1 { Rank::Seated } else { Rank::Quiet };
        Candidate { arbiter, rank: rank(place), newcomer: None }
    }));
    let seated = all.len();
    for claimant in holds.claimants(now).filter(|claimant| claimant.is_eligible(now)) {
        let (arbiter, newcomer) = (&claimant.arbiter, Some(claimant.contact()));
        let seat = arbiter.seat;
        match all[..seated].iter_mut().find(|old| old.arbiter.seat.disk == seat.disk) {
            Some(same) if same.arbiter.seat == seat => same.arbiter = arbiter,
            // The seat follows its disk, unless that still answers at the old address too.
            Some(moved) => {
                if let Rank::Quiet(place) = moved.rank {
                    *moved = Candidate { arbiter, rank: Rank::Seated(place), newcomer };
                }
            }
            None => {
                let rank = Rank::Unseated(Reverse(claimant.uptime(now)));
                all.push(Candidate { arbiter, rank, newcomer });
            }
        }
    }
    all
}

/// The largest odd number of seats that the loss of no one zone stops, or else the largest.
fn choose<'a, 'b>(candidates: &'a [Candidate<'b>]) -> Option<Vec<&'a Candidate<'b>>> {
    let in_zone = |chosen: &[&Candidate], one: &Candidate| {
        let zone = one.arbiter.zone.as_ref();
        chosen.iter().filter(|it| zone.is_some() && it.arbiter.zone.as_ref() == zone).count()
    };
    let mut chosen: Vec<&Candidate> = Vec::new();
    while chosen.len() < SEATS_TARGET_MAX {
        let is_distinct = |one: &&Candidate| {
            let seat = one.arbiter.seat;
            let mut seats = chosen.iter().map(|it| it.arbiter.seat);
            seats.all(|other| other.disk != seat.disk && other.address != seat.address)
        };
        let best = candidates.iter().filter(is_distinct);
        let Some(best) = best.min_by_key(|one| (in_zone(&chosen, one), one.rank)) else { break };
        chosen.push(best);
    }
    let sizes = || (1..=chosen.len()).rev().filter(|size| size % 2 == 1);
    let outlives_a_zone = |&size: &usize| {
        size > 1 && chosen[..size].iter().all(|one| in_zone(&chosen[..size], one) <= size / 2)
    };
    let size = sizes().find(outlives_a_zone).or(sizes().next())?;
    chosen.truncate(size);
    Some(chosen)
}

/// Whether any node that could keep or take a seat is known to be staying.
pub(super) fn anyone_stays(now: Time, panel: &Panel, holds: &Holds) -> bool {
    panel.staying(now) != 0
        || holds.claimants(now).any(|it| it.is_willing && it.stance != Stance::Leaving)
}
