//! What a plan starts from, and what it orders. Positions are the prefixes of IDs.

use crate::limits::placement::{WORK_HIGH, WORK_LOW};

/// One node and its keys.
#[derive(Clone, Debug, Default)]
pub struct Holding {
    pub id: u64,
    pub start: u64,
    pub end: u64,
    pub weight: u16,
    /// Whether its handlers hand their state over, or keep none.
    pub is_movable: bool,
    pub is_leaving: bool,
    /// Whether it has lately got keys from a node that left, or is about to.
    pub is_heir: bool,
    pub work: Work,
}

/// A node's measured load, in seconds a second.
#[derive(Clone, Debug, Default)]
pub struct Work {
    pub total: f64,
    /// The standard error of that.
    pub error: f64,
    /// Where it falls, clockwise from the start of the range.
    pub knots: Vec<Knot>,
}

/// The work between the knot before and this one, over which it is spread evenly. A single key
/// lies between two knots that are one position apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Knot {
    pub at: u64,
    /// Only its proportion to the others counts.
    pub part: u32,
}

/// What falls to one unit of weight.
#[derive(Clone, Copy, Debug, Default)]
pub struct Means {
    pub width: f64,
    pub work: f64,
}

impl Means {
    pub fn of<'a>(holdings: impl IntoIterator<Item = &'a Holding>) -> Means {
        let (mut width, mut work, mut weight) = (0.0, 0.0, 0.0);
        for holding in holdings {
            width += holding.width() as f64;
            work += holding.work.total;
            weight += if holding.is_leaving { 0.0 } else { f64::from(holding.weight) };
        }
        Means { width: width / f64::max(weight, 1.0), work: work / f64::max(weight, 1.0) }
    }
}

impl Holding {
    pub fn width(&self) -> u64 {
        self.end.wrapping_sub(self.start)
    }
}

/// What a plan goes by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    #[default]
    Share,
    Load,
}

impl Basis {
    /// The work of a node from which it matters, where keys were last placed on this basis.
    pub fn work_min(self) -> f64 {
        match self {
            Basis::Share => WORK_HIGH,
            Basis::Load => WORK_LOW,
        }
    }
}

/// What one node is to do. It names other nodes by `N`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step<N> {
    /// Give the keys outside these edges to the adjacent nodes, and expect the rest from them.
    Keep { start: u64, end: u64, before: Option<N>, after: Option<N> },
    /// In its turn, give all keys to the adjacent nodes, who meet at `cut`, and join at these edges.
    Relocate { start: u64, end: u64, cut: u64, turn: u8 },
    /// Leave once these heirs are adjacent. They meet at `cut`. There are none if nobody stays.
    Leave { cut: u64, before: Option<N>, after: Option<N> },
}

impl<N> Step<N> {
    /// The same step, with other names for the nodes.
    pub fn naming<M>(self, name: impl Fn(N) -> M + Copy) -> Step<M> {
        match self {
            Step::Keep { start, end, before, after } => {
                Step::Keep { start, end, before: before.map(name), after: after.map(name) }
            }
            Step::Relocate { start, end, cut, turn } => Step::Relocate { start, end, cut, turn },
            Step::Leave { cut, before, after } => {
                Step::Leave { cut, before: before.map(name), after: after.map(name) }
            }
        }
    }
}
