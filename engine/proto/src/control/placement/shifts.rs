//! B2: passing excess keys along the ring to nodes that have room.

use super::{Directory, Side};
use crate::{Id, Member, Range, Route, Session, Time, limits::ring::*};

/// Shares are counted in 2^-64 of the ring.
const RING_UNITS: f64 = u64::MAX as f64;

fn width(range: Range) -> u64 {
    (range.last() - range.start).prefix()
}

/// How much a node can give on `side` and still keep its own ID.
fn passable(side: Side, id: Id, range: Range) -> u64 {
    side.distance(id, side.edge(range)).prefix().saturating_sub(2)
}

/// Keys on their way along the ring.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shift {
    pub side: Side,
    amount: u64,
    /// The width up to which a taker keeps what it gets.
    pub level: u64,
    /// How many more nodes they may reach.
    pub reach: u8,
}

/// How much the nodes in `along`, nearest first, can take between them, and how many nodes away
/// the first with room is.
fn room<'a>(
    side: Side,
    along: impl Iterator<Item = &'a Member>,
    level: u64,
    least: u64,
) -> (u64, usize) {
    let (mut total, mut first, mut bottleneck) = (0, usize::MAX, u64::MAX);
    for (distance, member) in along.enumerate() {
        let taken = level.saturating_sub(width(member.range)).min(bottleneck);
        total += taken;
        if total >= least {
            first = first.min(distance);
        }
        bottleneck = (bottleneck - taken).min(passable(side, member.peer.id, member.range));
    }
    (total, first)
}

/// The best shift for this node, whose adjacent nodes are `next`.
fn plan(
    own: Route,
    next: [Option<Session>; 2],
    tables: &dyn Directory,
    level: f64,
) -> Option<Shift> {
    let intent = Some(own.range).filter(|intent| !intent.is_whole())?;
    let is_ring = tables.is_whole_ring();
    if is_ring && intent.share() * tables.member_count() as f64 <= SHIFT_ABOVE {
        return None;
    }
    let members = tables.members();
    let position = members.iter().position(|member| member.peer == own.peer)?;
    let span = if is_ring {
        RING_UNITS
    } else {
        (members.last()?.peer.id - members[0].peer.id).prefix() as f64
    };
    let mean = span / (members.len() - usize::from(!is_ring)).max(1) as f64;
    let (level, least) = ((mean * level) as u64, (mean * SHIFT_MIN) as u64);
    if width(intent) as f64 <= mean * SHIFT_ABOVE {
        return None;
    }
    let options = Side::BOTH.into_iter().filter_map(|side| {
        let along = (1..members.len().min(usize::from(SHIFT_REACH))).map_while(|step| {
            let index = position + if side == Side::After { step } else { members.len() - step };
            let wraps = (index >= members.len()) == (side == Side::After);
            // The range of a region's last node goes on past what the table shows.
            let is_last = index % members.len() == members.len() - 1;
            (is_ring || !(wraps || is_last)).then(|| &members[index % members.len()])
        });
        // A table that disagrees with the leaf set is still catching up.
        along.clone().next().filter(|first| next[side as usize] == Some(first.peer.session))?;
        let (room, distance) = room(side, along, level, least);
        let amount = (width(intent) - level).min(room).min(passable(side, own.peer.id, intent));
        (amount >= least).then_some((distance, side, amount))
    });
    let (_, side, amount) =
        options.min_by_key(|&(distance, _, amount)| (distance, std::cmp::Reverse(amount)))?;
    Some(Shift { side, amount, level, reach: SHIFT_REACH })
}

/// Decides when a node sheds keys, and how many.
#[derive(Debug, Default)]
pub struct Balancer {
    pending: Option<Shift>,
    not_before: Time,
    /// The serials of the tables and the ring at the last look.
    seen: (u64, u64),
    /// Leaves that have gone, and until when they may come back to their old ranges.
    absent: Vec<(Id, Time)>,
}

impl Balancer {
    pub fn note_arrival(&mut self, now: Time, id: Id) {
        self.absent.retain(|&(absent, _)| absent != id);
        self.not_before = self.not_before.max(now + BALANCE_AFTER_JOIN);
    }

    pub fn note_departure(&mut self, now: Time, id: Id) {
        if self.absent.len() == LEAVES_MAX {
            self.absent.remove(0);
        }
        self.absent.push((id, now + BALANCE_AFTER_LEAVE));
    }

    /// Whether the balance is worth a look, which then counts as taken.
    pub fn poll_review(&mut self, now: Time, ring_serial: u64, tables: &dyn Directory) -> bool {
        self.absent.retain(|&(_, until)| now < until);
        let serials = (tables.serial(), ring_serial);
        (now >= self.not_before && self.absent.is_empty() && self.pending.is_none())
            && tables.member_count() as u64 <= tables.budget() / BALANCE_BUDGET_PER_MEMBER
            && std::mem::replace(&mut self.seen, serials) != serials
    }

    /// Plans a shift if this node has too many keys.
    pub fn review(&mut self, own: Route, next: [Option<Session>; 2], tables: &dyn Directory) {
        debug_assert!(self.pending.is_none());
        // Where IDs bar the way to the nodes with room, nearer ones take a little more.
        let levels = [SHIFT_LEVEL, SHIFT_ABOVE - SHIFT_MIN];
        self.pending = levels.into_iter().find_map(|level| plan(own, next, tables, level));
    }

    /// Notes that what was just taken, as far as it lifts this node over the level, goes on.
    pub fn pass_on(&mut self, intent: Range, taken: Range, level: u64, reach: u8) {
        let Some(reach) = reach.checked_sub(1) else { return };
        let side = if intent.start == taken.start { Side::After } else { Side::Before };
        let amount = width(taken).min(width(intent).saturating_sub(level));
        self.pending = Some(Shift { side, amount, level, reach: reach.min(SHIFT_REACH) });
    }

    /// The shift to start now, and where it puts this node's edge.
    pub fn poll_shift(&mut self, id: Id, intent: Range) -> Option<(Shift, Id)> {
        let shift @ Shift { side, level, .. } = self.pending.take()?;
        let amount = shift.amount.min(passable(side, id, intent));
        let point = side.opposite().step(side.edge(intent), Id::from_prefix(amount));
        (amount as f64 >= level as f64 * SHIFT_MIN / 4.0).then_some((shift, point))
    }
}
