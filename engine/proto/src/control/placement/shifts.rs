//! B2: the least shifts of a row's edges after which no node carries too much.

use super::{
    curve::{Curve, Position},
    line::Line,
    scale::{Burden, Scale},
};
use crate::limits::placement::SHED_TO;

/// No range gets narrower, so that an ID always fits into it.
const WIDTH_MIN: Position = 1 << 16;

/// Lifts a load clear of the errors of arithmetic.
const ROUNDING: f64 = 1.0 + 1e-9;

/// What a unit of load above a node's limit costs, against moving a unit.
const EXCESS_COST: f64 = 20.0;

/// A row after its shifts.
#[derive(Clone, Debug)]
pub struct Shifted {
    pub line: Line,
    /// Of the keys moved, and of the excess that is left.
    pub cost: f64,
}

/// Evens `line` out. Unless `ids_move`, each node keeps the key at its ID.
pub fn shift(line: &Line, scale: &Scale, ids_move: bool) -> Shifted {
    let (curve, last) = (&scale.curve, line.len());
    let burdens: Vec<_> = line.burdens(scale).collect();
    let fences = fences(line, &burdens, ids_move);
    let (limits, lowest) = limits(curve, &burdens, &fences);

    let mut edges = nearest_edges(curve, &line.edges, &limits);
    for at in 1..last {
        let most = curve.reach(edges[at - 1], limits[at - 1]).min(fences[at].1);
        edges[at] = edges[at].max(edges[at - 1] + WIDTH_MIN).min(most).max(lowest[at]);
    }
    // Fences and single keys have bent the edges, and so made some of the shifts needless.
    for at in (1..last).rev().chain(1..last) {
        let (before, edge, after) = (edges[at - 1], edges[at], edges[at + 1]);
        let least = curve.reach_back(after, limits[at]).max(before + WIDTH_MIN);
        let most = curve.reach(before, limits[at - 1]).min(after.saturating_sub(WIDTH_MIN));
        edges[at] = line.edges[at].clamp(least.min(edge), most.max(edge));
    }
    if !edges.is_sorted_by(|one, next| one < next) {
        edges.clone_from(&line.edges);
    }

    let moved: f64 = edges.iter().zip(&line.edges).map(|(&new, &old)| scale.cost(new, old)).sum();
    let line = Line { slots: line.slots.clone(), edges };
    let excess: f64 = (line.burdens(scale).zip(&burdens))
        .map(|(new, old)| {
            (new.ratio() - if old.is_over() { SHED_TO } else { old.ratio().max(SHED_TO) }).max(0.0)
        })
        .sum();
    Shifted { line, cost: moved + EXCESS_COST * excess }
}

/// The first and the last position that each edge may have.
fn fences(line: &Line, burdens: &[Burden], ids_move: bool) -> Vec<(Position, Position)> {
    let (edges, last) = (&line.edges, line.len());
    let anchor = |at: usize| if ids_move { burdens[at].hot_key } else { Some(line.slots[at].id) };
    let mut fences = vec![(edges[0], edges[0]); last + 1];
    fences[last] = (edges[last], edges[last]);
    for at in (1..last).rev() {
        let room = fences[at + 1].1.saturating_sub(WIDTH_MIN);
        let first = anchor(at - 1).map_or(edges[0], |anchor| anchor + 1);
        let last = anchor(at).map_or(room, |anchor| anchor.min(room));
        fences[at] = (first.min(edges[at]), last.max(edges[at]));
    }
    fences
}

/// How much each node may carry, and the lowest that each edge can then be. Limits rise only in the
/// stretches whose keys would not fit otherwise.
fn limits(
    curve: &Curve,
    burdens: &[Burden],
    fences: &[(Position, Position)],
) -> (Vec<f64>, Vec<Position>) {
    // A node that is within bounds keeps what it has.
    let limit =
        |it: &Burden, ratio| it.at(ratio).max(if it.is_over() { 0.0 } else { it.load * ROUNDING });
    let mut ratios = vec![SHED_TO; burdens.len()];
    let mut lowest: Vec<_> = fences.iter().map(|fence| fence.0).collect();
    let (mut stretch_end, mut end) = (burdens.len(), burdens.len());
    while let Some(at) = end.checked_sub(1) {
        let needed = curve.reach_back(lowest[end], limit(&burdens[at], ratios[at]));
        if needed > fences[at].1 {
            let stretch = &mut ratios[at..stretch_end];
            let least = stretch.iter().copied().fold(f64::INFINITY, f64::min);
            stretch.iter_mut().for_each(|it| *it = it.max(least + (least - 1.0) / 12.0));
            end = stretch_end;
        } else {
            lowest[at] = needed.max(fences[at].0);
            stretch_end = if needed <= fences[at].0 { at } else { stretch_end };
            end = at;
        }
    }
    (burdens.iter().zip(ratios).map(|(burden, ratio)| limit(burden, ratio)).collect(), lowest)
}

/// The edges nearest to the `present` ones that keep to the `limits`, were there no fences and no
/// single keys. The load before an edge, less the limits before it, must never rise from one edge to
/// the next. So this is an isotonic regression, which pools neighbours that are out of order.
fn nearest_edges(curve: &Curve, present: &[Position], limits: &[f64]) -> Vec<Position> {
    let (mut room, last) = (vec![0.0], limits.len());
    limits.iter().for_each(|limit| room.push(room[room.len() - 1] + limit));
    let surplus = |at: usize| curve.at(present[at]) - room[at];
    let mut pools: Vec<(f64, usize)> = Vec::new();
    for at in 1..last {
        let (mut sum, mut count) = (surplus(at), 1);
        while let Some(pool) = pools.pop_if(|pool| pool.0 / (pool.1 as f64) < sum / count as f64) {
            (sum, count) = (sum + pool.0, count + pool.1);
        }
        pools.push((sum, count));
    }
    let means =
        pools.iter().flat_map(|&(sum, count)| std::iter::repeat_n(sum / count as f64, count));
    let mut edges = present.to_vec();
    for (at, mean) in (1..).zip(means) {
        let wanted = mean.max(surplus(last)).min(surplus(0));
        if wanted != surplus(at) {
            edges[at] = curve.position(wanted + room[at], f64::round);
        }
    }
    edges
}
