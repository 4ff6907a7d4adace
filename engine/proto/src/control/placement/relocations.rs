//! B3: light nodes that give their keys to their neighbours, and join beside heavy ones.

use super::{
    Holding, Step,
    curve::Position,
    line::Line,
    scale::Scale,
    shifts::{Shifted, shift},
};
use crate::limits::placement::RELOCATIONS_MAX;

/// What a relocation must save, since it upsets more than shifts do.
const SAVING_MIN: f64 = 0.5;

/// One node's change of place.
#[derive(Clone, Debug)]
pub struct Relocation {
    node: usize,
    cut: Position,
    taken: (Position, Position),
    cost: f64,
    /// The row afterwards.
    pub line: Line,
}

impl Relocation {
    /// Sends the node at `light` beside the one at `heavy`.
    pub fn new(line: &Line, scale: &Scale, light: usize, heavy: usize) -> Option<Relocation> {
        (light != heavy && !line.slots[heavy].is_relocated).then_some(())?;
        let given = scale.cost(line.edges[light], line.edges[light + 1]);
        let mut line = line.clone();
        let (slot, cut) = line.remove(scale, light);
        let place = line.insert(scale, heavy - usize::from(heavy > light), slot)?;
        let taken = (line.edges[place], line.edges[place + 1]);
        let cost = given + scale.cost(taken.0, taken.1);
        Some(Relocation { node: slot.node, cut, taken, cost, line })
    }
}

/// The nodes that could go, each with the ratio that its heirs would have, the lowest first.
pub fn light_nodes(line: &Line, scale: &Scale) -> Vec<(usize, f64)> {
    let inner = (1..line.len().saturating_sub(1)).filter(|&at| !line.slots[at].is_relocated);
    let mut all = Vec::from_iter(inner.map(|at| {
        let fair = scale.fair(line.slots[at - 1].weight) + scale.fair(line.slots[at + 1].weight);
        (at, scale.curve.between(line.edges[at - 1], line.edges[at + 2]) / fair)
    }));
    all.sort_by(|one, other| one.1.total_cmp(&other.1));
    all
}

/// Relocates nodes for as long as that moves fewer keys than shifts would, or evens the row out
/// better. Returns them, and the row after the shifts that are still needed.
pub fn relocate(mut line: Line, mut shifted: Shifted, scale: &Scale) -> (Vec<Relocation>, Line) {
    let mut relocations = Vec::new();
    while relocations.len() < RELOCATIONS_MAX && shifted.cost > SAVING_MIN {
        let options = candidates(&line, &shifted.line, scale)
            .filter_map(|(light, heavy)| Relocation::new(&line, scale, light, heavy))
            .map(|relocation| (shift(&relocation.line, scale, true), relocation));
        let total = |(rest, relocation): &(Shifted, Relocation)| rest.cost + relocation.cost;
        let best = options.min_by(|one, other| total(one).total_cmp(&total(other)));
        let Some((rest, best)) = best.filter(|it| total(it) + SAVING_MIN < shifted.cost) else {
            break;
        };
        (line, shifted) = (best.line.clone(), rest);
        relocations.push(best);
    }
    (relocations, shifted.line)
}

/// A few pairs of a light and a heavy node: the extremes, and where the shifts would flow to and from.
fn candidates(
    line: &Line,
    shifted: &Line,
    scale: &Scale,
) -> impl Iterator<Item = (usize, usize)> + use<> {
    let flows =
        line.edges.iter().zip(&shifted.edges).map(|(&old, &new)| scale.curve.between(old, new));
    let pressures = Vec::from_iter(flows.scan(0.0, |sum, flow| {
        *sum += flow;
        Some(*sum)
    }));
    let highest = |of: &dyn Fn(usize) -> f64| {
        let hosts = (0..line.len()).filter(|&at| !line.slots[at].is_relocated);
        hosts.map(|at| (at, of(at))).max_by(|one, other| one.1.total_cmp(&other.1)).map(|it| it.0)
    };
    let heavy = [highest(&|at| line.burden(scale, at).ratio()), highest(&|at| pressures[at])];
    let lights = light_nodes(line, scale);
    let sink = lights.iter().min_by(|one, other| pressures[one.0].total_cmp(&pressures[other.0]));
    let light = [lights.first(), lights.get(1), sink].map(|it| it.map(|&(at, _)| at));
    light
        .into_iter()
        .flatten()
        .flat_map(move |light| heavy.into_iter().flatten().map(move |it| (light, it)))
}

/// The orders for `relocations`. One that meets a node which an earlier one has met waits a turn.
pub fn steps(relocations: &[Relocation], holdings: &[Holding]) -> Vec<(usize, Step<usize>)> {
    let mut free_from = vec![0; holdings.len()];
    let step = |&Relocation { node, cut, taken: (start, end), .. }: &Relocation| {
        let id = start.midpoint(end) as u64;
        let host = holdings.iter().position(|it| id.wrapping_sub(it.start) < it.width());
        let met = [node, host.unwrap_or(node)];
        let turn = free_from[met[0]].max(free_from[met[1]]);
        for at in met.into_iter().flat_map(|at| [at + holdings.len() - 1, at, at + 1]) {
            let free_from = &mut free_from[at % holdings.len()];
            *free_from = u8::max(*free_from, turn + 1);
        }
        (node, Step::Relocate { start: start as u64, end: end as u64, cut: cut as u64, turn })
    };
    relocations.iter().map(step).collect()
}
