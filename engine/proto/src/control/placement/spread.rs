//! B6: finding heirs with room for nodes that leave together.

use super::{
    Holding, Means, Step,
    curve::Position,
    line::Line,
    relocations::{self, Relocation, light_nodes},
    scale::Scale,
};
use crate::limits::placement::{HEIR_LOAD_MAX, RELOCATIONS_MAX};

/// Times that the heirs of each run of leavers are evened out against each other.
const PASSES: usize = 4;

/// Sends nodes among the leavers of `holdings` if an heir would get too much, and else lets them go.
pub fn spread(holdings: &[Holding], means: Means) -> Vec<(usize, Step<usize>)> {
    let Some(first) = opening(holdings) else {
        let alone = |it: &Holding| Step::Leave { cut: it.start, before: None, after: None };
        return holdings.iter().map(alone).enumerate().collect();
    };
    let (scale, all) = (Scale::of_shares(holdings, means), Line::new(holdings, first));
    let stays = |&at: &usize| !holdings[all.slots[at].node].is_leaving;
    let stayers: Vec<_> = (0..all.len()).filter(stays).collect();
    let heirs = inherit(&all, &stayers, &scale);

    // One leaver is no crowd. It may be restarting, and then its keys should come straight back.
    let mut is_crowded = vec![false; holdings.len()];
    for (place, &at) in stayers.iter().enumerate() {
        let from = place.checked_sub(1).map_or(0, |before| stayers[before] + 1);
        let leavers = stayers.get(place + 1).unwrap_or(&all.len()) - from - 1;
        let node = all.slots[at].node;
        is_crowded[node] = leavers > usize::from(!holdings[node].is_heir);
    }
    let relocations = match holdings.iter().all(|holding| holding.is_movable) {
        true => relieve(heirs.clone(), &scale, &is_crowded),
        false => Vec::new(),
    };
    if !relocations.is_empty() {
        return relocations::steps(&relocations, holdings);
    }
    let leave = |at: usize| {
        let (start, end) = (all.edges[at], all.edges[at + 1]);
        let next = stayers.partition_point(|&stayer| stayer < at);
        let cut = heirs.edges[next].clamp(start, end);
        let heir = |place: usize| heirs.slots.get(place).map(|slot| slot.node);
        let before = next.checked_sub(1).and_then(heir).filter(|_| cut > start);
        let after = heir(next).filter(|_| cut < end);
        (all.slots[at].node, Step::Leave { cut: cut as u64, before, after })
    };
    (0..all.len()).filter(|at| !stays(at)).map(leave).collect()
}

/// Where the row begins, if anyone stays. A ring is opened after its shortest run of leavers.
fn opening(holdings: &[Holding]) -> Option<usize> {
    let count = holdings.len();
    let run_before = |&at: &usize| {
        (1..count).take_while(|back| holdings[(at + count - back) % count].is_leaving).count()
    };
    let best = (0..count).filter(|&at| !holdings[at].is_leaving).min_by_key(run_before)?;
    Some(if holdings[0].start == holdings[count - 1].end { best } else { 0 })
}

/// The row of the `stayers` alone, once they have divided the leavers' keys.
fn inherit(all: &Line, stayers: &[usize], scale: &Scale) -> Line {
    let run = |pair: &[usize]| (all.edges[pair[0] + 1], all.edges[pair[1]]);
    let runs: Vec<(Position, Position)> = stayers.windows(2).map(run).collect();
    let middles = runs.iter().map(|&(start, end)| start.midpoint(end));
    let mut line = Line {
        slots: stayers.iter().map(|&at| all.slots[at]).collect(),
        edges: [all.edges[0]].into_iter().chain(middles).chain([all.edges[all.len()]]).collect(),
    };
    for (place, &run) in (0..PASSES).flat_map(|_| (1..).zip(&runs)) {
        line.edges[place] = line.even_edge(scale, place, run);
    }
    line
}

fn relieve(mut line: Line, scale: &Scale, is_crowded: &[bool]) -> Vec<Relocation> {
    let next = || {
        let crowded = (0..line.len()).filter(|&at| is_crowded[line.slots[at].node]);
        let (heavy, _) = (crowded.map(|at| (at, line.burden(scale, at).ratio())))
            .filter(|&(_, ratio)| ratio > HEIR_LOAD_MAX)
            .max_by(|one, other| one.1.total_cmp(&other.1))?;
        let lights = light_nodes(&line, scale);
        let &(light, _) = lights.first().filter(|&&(_, ratio)| ratio < HEIR_LOAD_MAX)?;
        let relocation = Relocation::new(&line, scale, light, heavy)?;
        line.clone_from(&relocation.line);
        Some(relocation)
    };
    std::iter::from_fn(next).take(RELOCATIONS_MAX).collect()
}
