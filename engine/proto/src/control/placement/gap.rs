//! The stretch between two adjacent IDs, in which their boundary lies.

use crate::{Id, Range};

/// One direction round the ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Towards the predecessor.
    Before,
    /// Towards the successor.
    After,
}

impl Side {
    /// Both sides, in the order that indexes arrays.
    pub const BOTH: [Side; 2] = [Side::Before, Side::After];

    /// The other side.
    pub fn opposite(self) -> Side {
        match self {
            Side::Before => Side::After,
            Side::After => Side::Before,
        }
    }

    /// The edge of `range` on this side.
    pub fn edge(self, range: Range) -> Id {
        match self {
            Side::Before => range.start,
            Side::After => range.end,
        }
    }

    /// `range` with its edge on this side moved to `point`.
    pub fn with_edge(self, range: Range, point: Id) -> Range {
        match self {
            Side::Before => Range::new(point, range.end),
            Side::After => Range::new(range.start, point),
        }
    }

    /// How far it is from `from` to `to` in this direction.
    pub fn distance(self, from: Id, to: Id) -> Id {
        match self {
            Side::Before => from - to,
            Side::After => to - from,
        }
    }
}

/// Two IDs with no other between them. Their boundary is past `lower` and at most `upper`.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub lower: Id,
    pub upper: Id,
}

impl Gap {
    /// The gap from `me` to its neighbour on `side`.
    pub fn on(side: Side, me: Id, neighbour: Id) -> Gap {
        match side {
            Side::Before => Gap { lower: neighbour, upper: me },
            Side::After => Gap { lower: me, upper: neighbour },
        }
    }

    /// Whether the boundary may lie at `point`.
    pub fn allows(self, point: Id) -> bool {
        Range::new(self.lower + Id::ONE, self.upper + Id::ONE).contains(point)
    }

    /// The even split.
    pub fn middle(self) -> Id {
        self.lower.boundary(self.upper)
    }

    /// The edge of `range` on `side` if the boundary may lie there, or else the even split.
    pub fn prefer(self, side: Side, range: Option<Range>) -> Id {
        let edge = range.filter(|range| !range.is_whole()).map(|range| side.edge(range));
        edge.filter(|&point| self.allows(point)).unwrap_or(self.middle())
    }

    /// Where a lower node that ends at `end` and an upper one that starts at `start` settle: as
    /// near the middle as closing their gap or overlap allows. Both compute the same point.
    pub fn meet(self, end: Id, start: Id) -> Id {
        let end = if self.allows(end) { end } else { self.upper } - self.lower;
        let start = if self.allows(start) { start - self.lower } else { Id::ONE };
        self.lower + (self.middle() - self.lower).clamp(end.min(start), end.max(start))
    }
}
