//! How much the keys between any two positions weigh.

/// A prefix that counts on past the top of the ring, so that later positions are greater.
pub type Position = u128;

/// Once round the ring.
pub const LAP: Position = 1 << 64;

/// The running sum of some weight, which rises evenly between its corners and repeats each lap.
#[derive(Debug)]
pub struct Curve {
    /// Both parts rise. The first has the sum 0, and the last is one lap later.
    corners: Vec<(Position, f64)>,
}

impl Curve {
    /// From the weight that lies before each of some rising positions, back to the one before. Each
    /// position also weighs `density`.
    pub fn new(start: Position, parts: &[(Position, f64)], density: f64) -> Curve {
        let (mut corners, mut sum) = (vec![(start, 0.0)], 0.0);
        for &(at, part) in parts.iter().chain(&[(start + LAP, 0.0)]) {
            sum += part;
            if at > corners[corners.len() - 1].0 {
                corners.push((at, sum + (at - start) as f64 * density));
            }
        }
        Curve { corners }
    }

    fn start_and_total(&self) -> (Position, f64) {
        (self.corners[0].0, self.corners[self.corners.len() - 1].1)
    }

    /// The sum up to `position`, which is not before the start.
    pub fn at(&self, position: Position) -> f64 {
        let (start, total) = self.start_and_total();
        let laps = (position - start) / LAP;
        let position = position - laps * LAP;
        let next = self.corners.partition_point(|&(at, _)| at <= position);
        let [(from, low), (to, high)] = [self.corners[next - 1], self.corners[next]];
        let part = (position - from) as u64 as f64 / (to - from) as f64;
        laps as f64 * total + low + (high - low) * part
    }

    pub fn between(&self, start: Position, end: Position) -> f64 {
        self.at(end) - self.at(start)
    }

    /// Where the curve reaches `sum`, with `round` deciding within a single key.
    pub fn position(&self, sum: f64, round: fn(f64) -> f64) -> Position {
        let (_, total) = self.start_and_total();
        let laps = (sum.max(0.0) / total).floor();
        let sum = (sum - laps * total).max(0.0);
        let next = self.corners.partition_point(|&(_, reached)| reached <= sum);
        let next = next.clamp(1, self.corners.len() - 1);
        let [(from, low), (to, high)] = [self.corners[next - 1], self.corners[next]];
        let into = round((sum - low) / (high - low) * (to - from) as f64) as Position;
        (from + into.min(to - from)).saturating_add((laps as Position).saturating_mul(LAP))
    }

    /// The farthest end of keys that begin at `start` and weigh `most` at most.
    pub fn reach(&self, start: Position, most: f64) -> Position {
        self.position(self.at(start) + most, f64::floor).max(start)
    }

    /// The farthest start of such keys that stop at `end`.
    pub fn reach_back(&self, end: Position, most: f64) -> Position {
        self.position(self.at(end) - most, f64::ceil).min(end)
    }
}
