//! A row of adjacent nodes whose two outer edges stay where they are. A whole ring is cut open.

use super::{
    Holding,
    curve::Position,
    scale::{Burden, Scale},
};

/// One node of the row.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    /// Its place among the holdings.
    pub node: usize,
    pub id: Position,
    pub weight: f64,
    /// Whether the plan has already sent it elsewhere.
    pub is_relocated: bool,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub slots: Vec<Slot>,
    /// One more than the slots: each has the keys from its edge to the next.
    pub edges: Vec<Position>,
}

impl Line {
    /// The `holdings`, which follow each other, from the one at `first`.
    pub fn new(holdings: &[Holding], first: usize) -> Line {
        let skipped = holdings[..first].iter().map(|holding| Position::from(holding.width()));
        let mut edge = Position::from(holdings[0].start) + skipped.sum::<Position>();
        let mut line = Line { slots: Vec::new(), edges: vec![edge] };
        for node in (first..holdings.len()).chain(0..first) {
            let holding = &holdings[node];
            let id = edge + Position::from(holding.id.wrapping_sub(holding.start));
            line.slots.push(Slot { node, id, weight: holding.weight.into(), is_relocated: false });
            edge += Position::from(holding.width());
            line.edges.push(edge);
        }
        line
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn burden(&self, scale: &Scale, place: usize) -> Burden {
        scale.burden(self.slots[place].weight, self.edges[place], self.edges[place + 1])
    }

    pub fn burdens(&self, scale: &Scale) -> impl Iterator<Item = Burden> {
        (0..self.len()).map(move |place| self.burden(scale, place))
    }

    /// Where the edge before `place` leaves the nodes on both sides most alike, within these bounds.
    pub fn even_edge(&self, scale: &Scale, place: usize, bounds: (Position, Position)) -> Position {
        let [before, after] = [place - 1, place].map(|it| scale.fair(self.slots[it].weight));
        let both = scale.curve.between(self.edges[place - 1], self.edges[place + 1]);
        let even = scale.curve.reach(self.edges[place - 1], both * before / (before + after));
        even.clamp(bounds.0, bounds.1)
    }

    /// Takes out a node that has two neighbours, and returns it and the edge where those now meet.
    pub fn remove(&mut self, scale: &Scale, place: usize) -> (Slot, Position) {
        let (slot, end) = (self.slots.remove(place), self.edges.remove(place + 1));
        self.edges[place] = self.even_edge(scale, place, (self.edges[place], end));
        (slot, self.edges[place])
    }

    /// Gives `slot` one end of the keys at `place`, as a join would. Returns its place, if there
    /// are keys to give.
    pub fn insert(&mut self, scale: &Scale, place: usize, slot: Slot) -> Option<usize> {
        let (host, start, end) = (self.slots[place], self.edges[place], self.edges[place + 1]);
        let (curve, fair) = (&scale.curve, scale.fair(slot.weight));
        let wanted = fair.min(curve.between(start, end) * fair / (fair + scale.fair(host.weight)));
        let before = curve.reach(start, wanted).min(host.id);
        let after = curve.reach_back(end, wanted).max(host.id + 1).min(end);
        let (at, edge, (from, to)) = match curve.between(start, before) > curve.between(after, end)
        {
            true => (place, before, (start, before)),
            false => (place + 1, after, (after, end)),
        };
        (to > from + 2).then(|| {
            self.slots.insert(at, Slot { id: from.midpoint(to), is_relocated: true, ..slot });
            self.edges.insert(place + 1, edge);
            at
        })
    }
}
