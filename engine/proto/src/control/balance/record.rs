//! B4: the work that this node's keys have caused since its range last changed.

use std::{collections::VecDeque, time::Duration};

use super::message::{LoadReport, SpanWork};
use crate::{
    Id, Load, Range, Time,
    control::placement::{Basis, Knot},
    limits::placement::*,
    support::Backoff,
};

const WAITS: Backoff = Backoff { first: LOAD_SPANS[0], most: LOAD_WAIT_MAX };
const SPAN_MAX: Duration = LOAD_SPANS[LOAD_SPANS.len() - 1];

/// What the parts of a report's knots add up to.
const PARTS_SUM: f64 = 16_000.0;

#[derive(Clone, Copy, Debug)]
struct Interval {
    ended: Time,
    work: f64,
    messages: f64,
}

#[derive(Debug, Default)]
pub struct Record {
    range: Option<Range>,
    /// When the range last changed.
    since: Time,
    /// How often in a row it has changed while placed by load, each time soon after the last.
    moves: u32,
    /// The oldest first.
    intervals: VecDeque<Interval>,
    /// Work by position. Older intervals count less and less.
    spots: Vec<(u64, f64)>,
    /// From when until when the load has been high, with no long lull.
    busy: Option<(Time, Time)>,
    /// What the node's last order went by.
    basis: Basis,
}

impl Record {
    /// Follows the node's range.
    pub fn follow(&mut self, now: Time, range: Option<Range>) {
        if std::mem::replace(&mut self.range, range) == range {
            return;
        }
        let age = now - std::mem::replace(&mut self.since, now);
        // The shifts of one round come within moments of each other. Joins and even shares cannot
        // swing, so they make nobody wait longer.
        let is_again = u32::from(age > LOAD_SPANS[0] && self.basis == Basis::Load);
        self.moves = if self.is_busy(now) && age < BUSY_MEMORY { self.moves + is_again } else { 0 };
        self.intervals.clear();
        self.spots.clear();
    }

    pub fn note_order(&mut self, basis: Basis) {
        self.basis = basis;
    }

    pub fn add(&mut self, now: Time, load: &Load) {
        if now - self.since >= LOAD_LAG {
            self.intervals.push_back(Interval {
                ended: now,
                work: load.work,
                messages: load.messages,
            });
            let is_old = |oldest: &mut Interval| now - oldest.ended >= SPAN_MAX;
            while self.intervals.pop_front_if(is_old).is_some() {}
            let part = 1.0 / self.intervals.len() as f64;
            self.spots.iter_mut().for_each(|(_, work)| *work *= 1.0 - part);
            self.spots.extend(load.spots.iter().map(|spot| (spot.position, spot.work * part)));
            self.compact();
        }
        if load.work >= self.basis.work_min() {
            let began = self.busy.filter(|_| self.is_busy(now)).map_or(now, |(began, _)| began);
            self.busy = Some((began, now));
        } else if !self.is_busy(now) && now - self.since > BUSY_MEMORY {
            self.basis = Basis::Share;
        }
    }

    /// Adds up the work of each position, and gathers light ones at the heaviest among them.
    fn compact(&mut self) {
        self.spots.sort_by_key(|&(position, _)| position);
        let same = self.spots.chunk_by(|one, next| one.0 == next.0);
        let spots = Vec::from_iter(same.map(|same| (same[0].0, same.iter().map(|it| it.1).sum())));
        self.spots = Vec::from_iter(groups(&spots, RECORD_PARTS).map(|(group, work)| {
            let heaviest = group.iter().max_by(|one, other| one.1.total_cmp(&other.1));
            (heaviest.unwrap_or(&group[0]).0, work)
        }));
    }

    /// Whether the load is high, or was lately.
    pub fn is_busy(&self, now: Time) -> bool {
        self.busy.is_some_and(|(_, last)| now - last < BUSY_MEMORY)
    }

    /// The same, or so until the last few rounds. One of those then goes back to even shares.
    pub fn wants_rounds(&self, now: Time) -> bool {
        self.busy.is_some_and(|(_, last)| now - last < BUSY_MEMORY + 3 * ROUND_PAUSE_BUSY)
    }

    pub fn report(&self, now: Time) -> LoadReport {
        let (age, is_busy) = ((now - self.since).saturating_sub(LOAD_LAG), self.is_busy(now));
        let Some(range) = self.range.filter(|_| age >= WAITS.wait(self.moves)) else {
            return LoadReport { is_busy, basis: self.basis, ..LoadReport::default() };
        };
        // Chance alone would otherwise, in the end, take a node that is near the bound over it.
        let is_settled =
            self.busy.is_some_and(|(began, _)| now - began.max(self.since) > SETTLED_AFTER);
        let drift = if is_settled { SETTLED_ERROR } else { 0.0 };
        let spans = LOAD_SPANS.into_iter().filter(|&span| span <= age).map(|span| {
            let inside = self.intervals.iter().filter(|it| now - it.ended < span);
            let (work, error) = mean_and_error(&Vec::from_iter(inside.copied()), span);
            SpanWork { work: (work * 1e9) as u64, error: ((error + work * drift) * 1e9) as u64 }
        });
        LoadReport { is_busy, basis: self.basis, spans: spans.collect(), knots: self.knots(range) }
    }

    fn knots(&self, range: Range) -> Vec<Knot> {
        let mut spots = self.spots.clone();
        spots.retain(|&(position, _)| range.contains(Id::from_prefix(position)));
        spots.sort_by_key(|&(position, _)| position.wrapping_sub(range.start.prefix()));
        let (total, mut knots) = (spots.iter().map(|it| it.1).sum::<f64>(), Vec::new());
        for (group, work) in groups(&spots, REPORT_PARTS) {
            if let [(at, _)] = *group {
                knots.push(Knot { at, part: 0 });
            }
            let at = group[group.len() - 1].0.wrapping_add(1);
            knots.push(Knot { at, part: (work / total * PARTS_SUM).round() as u32 });
        }
        knots
    }
}

/// The mean work over `span`, and its standard error: that of so few messages, or else what the steps
/// between the intervals show. A single step, as when a load begins, adds little to that.
fn mean_and_error(intervals: &[Interval], span: Duration) -> (f64, f64) {
    let count = intervals.len().max(1) as f64;
    let work = intervals.iter().map(|it| it.work).sum::<f64>() / count;
    let messages = intervals.iter().map(|it| it.messages).sum::<f64>() / count * span.as_secs_f64();
    let steps: f64 = intervals.windows(2).map(|pair| (pair[0].work - pair[1].work).powi(2)).sum();
    (work, (work / messages.max(1.0).sqrt()).max((steps / 2.0).sqrt() / count))
}

/// Runs of `spots` with their work, of about one part each. A spot of a whole part stands alone.
/// The heaviest spot is no measure for the parts, so that the keys beside it stay apart.
fn groups(mut spots: &[(u64, f64)], parts: usize) -> impl Iterator<Item = (&[(u64, f64)], f64)> {
    let works = spots.iter().map(|&(_, work)| work);
    let (total, most) = (works.clone().sum::<f64>(), works.fold(0.0, f64::max));
    let part = (total - most).max(total / 1e4) / parts as f64;
    std::iter::from_fn(move || {
        let (mut count, mut work) = (1, spots.first()?.1);
        while let Some((_, next)) = spots.get(count).filter(|next| work < part && next.1 <= part) {
            (count, work) = (count + 1, work + next);
        }
        Some((spots.split_off(..count)?, work))
    })
    .filter(|&(_, work)| work >= f64::MIN_POSITIVE)
}
