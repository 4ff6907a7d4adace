//! The orders of one round: by share, or by load where that matters.

use super::{
    Basis, Holding, Means, Step,
    line::Line,
    relocations::{self, Relocation},
    scale::{Burden, Scale},
    shifts::shift,
};
use crate::limits::placement::*;

/// Places at which to try cutting a ring open.
const OPENINGS_MAX: usize = 12;

/// What it takes to even a row out.
struct Outcome {
    before: Line,
    relocations: Vec<Relocation>,
    after: Line,
}

/// What each of `holdings` is to do, by its place. They follow each other, in a cluster with these
/// `means`. Their work counts if any has much, and then all must be movable. Keys were last `placed`
/// on that basis.
///
/// A round either relocates nodes or shifts edges, and the next one starts from what came of it.
pub fn plan(
    holdings: &[Holding],
    means: Means,
    placed: Basis,
) -> (Vec<(usize, Step<usize>)>, Basis) {
    let steps = |outcome: Option<Outcome>| outcome.map_or(Vec::new(), |it| it.steps(holdings));
    let shares = Scale::of_shares(holdings, means);
    let by_share = even_out(holdings, &shares, SHARE_GAIN_MIN, |_, burden| burden.is_over());
    if !holdings.iter().any(|holding| holding.work.total >= placed.work_min()) {
        return (steps(by_share), Basis::Share);
    }
    let work = Scale::of_work(holdings, means);
    let doubt = |Holding { work, .. }: &Holding, burden: &Burden| {
        let error = if work.total > 0.0 { work.error / work.total } else { 0.0 };
        LOAD_ERRORS * error * burden.load * (burden.unit / burden.fair).min(1.0)
    };
    let is_overworked = |holding: &Holding, burden: Burden| {
        burden.load >= placed.work_min()
            && burden.load - doubt(holding, &burden) > burden.at(LOPSIDED_ABOVE)
    };
    // The way back to even shares is far narrower than the way from them, so chance opens only one.
    let suits_the_load = |Outcome { after, .. }: &Outcome| {
        let mut nodes =
            after.slots.iter().map(|slot| &holdings[slot.node]).zip(after.burdens(&work));
        nodes.all(|(holding, burden)| match placed {
            Basis::Share => !is_overworked(holding, burden),
            Basis::Load => burden.load + doubt(holding, &burden) <= burden.at(SHED_ABOVE),
        })
    };
    match by_share.filter(suits_the_load) {
        None => (steps(even_out(holdings, &work, LOAD_GAIN_MIN, is_overworked)), Basis::Load),
        by_share => (steps(by_share), Basis::Share),
    }
}

/// The best outcome, if it relieves a node that `needs_relief` by `gain_min`.
fn even_out(
    holdings: &[Holding],
    scale: &Scale,
    gain_min: f64,
    needs_relief: impl Fn(&Holding, Burden) -> bool,
) -> Option<Outcome> {
    let present: Vec<_> = Line::new(holdings, 0).burdens(scale).collect();
    let is_needy = |node: usize| needs_relief(&holdings[node], present[node]);
    (0..holdings.len()).any(is_needy).then_some(())?;

    let ids_move = holdings.iter().all(|holding| holding.is_movable);
    let is_ring = holdings[0].start == holdings.last()?.end;
    let openings = if is_ring { holdings.len().min(OPENINGS_MAX) } else { 1 };
    let lines =
        (0..openings).map(|opening| Line::new(holdings, opening * holdings.len() / openings));
    let (shifted, before) = (lines.map(|line| (shift(&line, scale, ids_move), line)))
        .min_by(|one, other| one.0.cost.total_cmp(&other.0.cost))?;
    let (relocations, after) = match ids_move {
        true => relocations::relocate(before.clone(), shifted, scale),
        false => (Vec::new(), shifted.line),
    };

    let relieves = after.slots.iter().zip(after.burdens(scale)).any(|(slot, burden)| {
        is_needy(slot.node) && burden.ratio() + gain_min <= present[slot.node].ratio()
    });
    // Each plan lowers this sum, so none can undo another.
    (relieves && unevenness(&after, scale) < unevenness(&before, scale)).then_some(Outcome {
        before,
        relocations,
        after,
    })
}

fn unevenness(line: &Line, scale: &Scale) -> f64 {
    line.burdens(scale).map(|burden| (burden.ratio() - SHED_TO).max(0.0).powi(2)).sum()
}

impl Outcome {
    fn steps(&self, holdings: &[Holding]) -> Vec<(usize, Step<usize>)> {
        if !self.relocations.is_empty() {
            return relocations::steps(&self.relocations, holdings);
        }
        let Line { slots, edges } = &self.after;
        let node = |at: usize| slots.get(at).map(|slot| slot.node);
        let changed =
            (0..slots.len()).filter(|&at| edges[at..=at + 1] != self.before.edges[at..=at + 1]);
        Vec::from_iter(changed.map(|at| {
            let (start, end) = (edges[at] as u64, edges[at + 1] as u64);
            let (before, after) = (at.checked_sub(1).and_then(node), node(at + 1));
            (slots[at].node, Step::Keep { start, end, before, after })
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Knot, *};

    /// Up to 40 nodes of any width and weight, each with one key that has some work.
    fn row(rng: &mut fastrand::Rng, is_ring: bool, is_movable: bool) -> Vec<Holding> {
        let mut edges = Vec::from_iter((0..rng.usize(3..40)).map(|_| rng.u64(..)));
        let load = f64::from(is_movable && rng.bool());
        edges.sort_unstable();
        edges.extend(is_ring.then_some(edges[0]));
        Vec::from_iter(edges.windows(2).map(|pair| {
            let (start, end, weight) = (pair[0], pair[1], rng.u16(1..5));
            let [id, key] =
                [(); 2].map(|()| start.wrapping_add(rng.u64(..end.wrapping_sub(start))));
            let mut holding = Holding { id, start, end, weight, is_movable, ..Holding::default() };
            holding.work.total = load * rng.f64().powi(4);
            let knots = [(key, rng.u32(..9)), (key + 1, rng.u32(..99)), (end, rng.u32(..9))];
            holding.work.knots = knots.map(|(at, part)| Knot { at, part }).into();
            holding
        }))
    }

    /// The row after the shifts among `steps`.
    fn shifted(mut row: Vec<Holding>, steps: &[(usize, Step<usize>)]) -> Vec<Holding> {
        for &(node, step) in steps {
            if let Step::Keep { start, end, .. } = step {
                (row[node].start, row[node].end) = (start, end);
            }
        }
        row
    }

    #[test]
    fn shifts_leave_no_gap_and_no_empty_range_and_a_rows_ends_stay() {
        for seed in 0..200 {
            let (mut rng, is_ring) = (fastrand::Rng::with_seed(seed), seed % 2 == 0);
            let before = row(&mut rng, is_ring, true);
            let after = shifted(before.clone(), &plan(&before, Means::default(), Basis::Share).0);
            let width = |row: &[Holding]| row.iter().map(|it| u128::from(it.width())).sum::<u128>();
            assert!(after.is_sorted_by(|one, next| one.end == next.start), "{seed}");
            assert!(width(&after) == width(&before) && after.iter().all(|it| it.width() > 0));
            assert!(is_ring || after[0].start == before[0].start, "{seed}");
        }
    }

    #[test]
    fn where_ids_stay_each_keeps_its_key_and_the_shifts_soon_end() {
        for seed in 0..100 {
            let mut row = row(&mut fastrand::Rng::with_seed(seed), seed % 2 == 0, false);
            for round in 0.. {
                let steps = plan(&row, Means::default(), Basis::Share).0;
                assert!(steps.iter().all(|(_, step)| matches!(step, Step::Keep { .. })));
                assert!(round < 12 && (round > 0 || row.len() < 10 || !steps.is_empty()), "{seed}");
                if steps.is_empty() {
                    break;
                }
                row = shifted(row, &steps);
                assert!(row.iter().all(|it| it.id.wrapping_sub(it.start) < it.width()), "{seed}");
            }
        }
    }
}
