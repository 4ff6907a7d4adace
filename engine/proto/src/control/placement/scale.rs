//! By what a plan weighs keys, and how much each node should carry.

use super::{
    Holding, Means,
    curve::{Curve, LAP, Position},
};
use crate::limits::placement::*;

/// Weighs keys by their number or by their work.
#[derive(Debug)]
pub struct Scale {
    pub curve: Curve,
    /// What falls to one unit of weight.
    fair: f64,
    /// The same without the keys that are too hot.
    rest: f64,
    /// No node needs to carry less.
    floor: f64,
    /// The keys that may be too hot for some node, with their work.
    hot_keys: Vec<(Position, f64)>,
    /// The weight and the width that fall to the mean node.
    mean_node: (f64, f64),
}

/// How one node stands.
#[derive(Clone, Copy, Debug)]
pub struct Burden {
    pub load: f64,
    /// Its fair load.
    pub fair: f64,
    /// Against what an excess is measured: the fair load, less any key that is too hot.
    pub unit: f64,
    /// The key that is too hot for the node, which stays there.
    pub hot_key: Option<Position>,
}

impl Burden {
    /// By how many units the load is above the fair one, plus 1.
    pub fn ratio(&self) -> f64 {
        1.0 + (self.load - self.fair) / self.unit
    }

    /// The load at which [`Burden::ratio`] is `ratio`.
    pub fn at(&self, ratio: f64) -> f64 {
        self.fair + (ratio - 1.0) * self.unit
    }

    pub fn is_over(&self) -> bool {
        self.ratio() > SHED_ABOVE
    }
}

impl Scale {
    /// By share, for a row of `holdings` in a cluster with these `means`.
    pub fn of_shares(holdings: &[Holding], means: Means) -> Scale {
        let own = Means::of(holdings).width;
        let (fair, mean) = (own.max(means.width), own * mean_weight(holdings));
        let curve = Curve::new(holdings[0].start.into(), &[], 1.0);
        Scale { curve, fair, rest: fair, floor: 0.0, hot_keys: Vec::new(), mean_node: (mean, mean) }
    }

    /// The same by load. Some holding must have work.
    pub fn of_work(holdings: &[Holding], means: Means) -> Scale {
        let (own, weight) = (Means::of(holdings), mean_weight(holdings));
        let (mut parts, mut keys) = (Vec::new(), Vec::new());
        let mut start = Position::from(holdings[0].start);
        for holding @ Holding { work, .. } in holdings {
            let sum: f64 = work.knots.iter().map(|knot| f64::from(knot.part)).sum();
            let (mut last, end) = (start, start + Position::from(holding.width()));
            for knot in &work.knots {
                let at = start + Position::from(knot.at.wrapping_sub(holding.start));
                let part = work.total * f64::from(knot.part) / sum.max(1.0);
                let at = at.clamp(last, end);
                keys.extend((at == last + 1).then_some((last, part)));
                parts.push((at, part));
                last = at;
            }
            parts.push((end, if sum == 0.0 { work.total } else { 0.0 }));
            start = end;
        }
        let density = own.work * IDLE_KEYS_PART / own.width;
        let fair = own.work.max(means.work) * (1.0 + IDLE_KEYS_PART);
        let floor = keys.iter().map(|&(_, work)| work * HOTTEST_PART).fold(0.0, f64::max);
        keys.retain(|&(_, work)| work > fair.max(floor));
        let hot: f64 = keys.iter().map(|&(_, work)| work).sum();
        Scale {
            curve: Curve::new(holdings[0].start.into(), &parts, density),
            fair,
            rest: fair - hot / (weight * holdings.len() as f64),
            floor,
            hot_keys: keys,
            mean_node: (own.work * weight, own.width * weight),
        }
    }

    /// What a node of this weight should carry.
    pub fn fair(&self, weight: f64) -> f64 {
        (self.fair * weight).max(self.floor)
    }

    /// How such a node stands with the keys from `start` to `end`.
    pub fn burden(&self, weight: f64, start: Position, end: Position) -> Burden {
        let (load, fair) = (self.curve.between(start, end), self.fair(weight));
        let lap_of = |at: Position| at + start.saturating_sub(at).div_ceil(LAP) * LAP;
        let keys = self.hot_keys.iter().map(|&(at, work)| (lap_of(at), work));
        let inside = keys.filter(|&(at, work)| at < end && work > fair);
        match inside.max_by(|one, other| one.1.total_cmp(&other.1)) {
            Some((at, work)) => Burden { load, fair: work, unit: self.rest, hot_key: Some(at) },
            None => Burden { load, fair, unit: fair, hot_key: None },
        }
    }

    /// What it costs to move the keys between two positions, if moving a mean node's costs 1.
    pub fn cost(&self, one: Position, other: Position) -> f64 {
        if one == other {
            return 0.0;
        }
        let (weight, width) = self.mean_node;
        (self.curve.between(one, other).abs() / weight + one.abs_diff(other) as f64 / width) / 2.0
    }
}

fn mean_weight(holdings: &[Holding]) -> f64 {
    let staying = holdings.iter().filter(|holding| !holding.is_leaving);
    staying.clone().map(|holding| f64::from(holding.weight)).sum::<f64>() / staying.count() as f64
}
