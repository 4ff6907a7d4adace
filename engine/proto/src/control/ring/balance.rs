//! B2: passing excess keys along the ring to nodes that have room.

use super::{Directory, Onward, Ring, Side};
use crate::{
    Id, Member, Range, Time,
    limits::ring::{
        BALANCE_AFTER_JOIN, BALANCE_BUDGET_PER_MEMBER, BALANCE_INTERVAL, SHIFT_ABOVE, SHIFT_LEVEL,
        SHIFT_MIN, SHIFT_REACH,
    },
};

/// Shares are counted in 2^-64 of the ring.
const RING_UNITS: f64 = u64::MAX as f64;

fn width(range: Range) -> u64 {
    (range.last() - range.start).prefix()
}

/// How much a node can give on `side` and still keep its own ID.
fn passable(side: Side, id: Id, range: Range) -> u64 {
    side.distance(id, side.edge(range)).prefix().saturating_sub(2)
}

/// Keys that came from one neighbour and go on to the other.
#[derive(Clone, Copy, Debug)]
pub struct Shift {
    side: Side,
    amount: u64,
    onward: Onward,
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

impl Ring {
    pub(super) fn hold_balance_after_join(&mut self, now: Time, id: Id) {
        self.balance_holds.retain(|&(absent, _)| absent != id);
        self.balance_after = self.balance_after.max(now + BALANCE_AFTER_JOIN);
    }

    /// Notes that what was just taken, as far as it lifts this node over the level, goes on.
    pub(super) fn pass_on(&mut self, side: Side, taken: Range, onward: Onward) {
        let (Some(intent), Some(reach)) = (self.intent, onward.reach.checked_sub(1)) else {
            return;
        };
        let amount = width(taken).min(width(intent).saturating_sub(onward.level));
        self.shift = Some(Shift {
            side,
            amount,
            onward: Onward { reach: reach.min(SHIFT_REACH), ..onward },
        });
    }

    pub(super) fn start_shift(&mut self) {
        let (false, Some(intent)) = (self.is_busy(), self.intent) else { return };
        let Some(Shift { side, amount, onward }) = self.shift.take() else { return };
        let amount = amount.min(passable(side, self.me.id, intent));
        if amount as f64 >= onward.level as f64 * SHIFT_MIN / 4.0 {
            let point = side.opposite().step(side.edge(intent), Id::from_prefix(amount));
            self.give_beyond(side, point, Some(onward));
        }
    }

    /// Sheds keys if this node has too many, and returns when to look again.
    pub fn balance(&mut self, now: Time, directory: &dyn Directory) -> Time {
        self.balance_holds.retain(|&(_, until)| now < until);
        self.reservations.retain(|reserved| now < reserved.until);
        let is_settled =
            now >= self.balance_after && self.balance_holds.is_empty() && !self.is_busy();
        let is_affordable =
            directory.member_count() as u64 <= directory.budget() / BALANCE_BUDGET_PER_MEMBER;
        let serials = (directory.serial(), self.changes());
        if is_settled && is_affordable && self.shift.is_none() && self.balance_seen != serials {
            self.balance_seen = serials;
            // Where IDs bar the way to the nodes with room, nearer ones take a little more.
            let levels = [SHIFT_LEVEL, SHIFT_ABOVE - SHIFT_MIN];
            self.shift = levels.into_iter().find_map(|level| self.plan_shift(directory, level));
            self.advance(now);
        }
        now + self.jitter(BALANCE_INTERVAL)
    }

    fn plan_shift(&self, directory: &dyn Directory, level: f64) -> Option<Shift> {
        let intent = self.intent.filter(|intent| !intent.is_whole())?;
        let is_ring = directory.is_whole_ring();
        if is_ring && intent.share() * directory.member_count() as f64 <= SHIFT_ABOVE {
            return None;
        }
        let members = directory.members();
        let position = members.iter().position(|member| member.peer == self.me)?;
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
                let index =
                    position + if side == Side::After { step } else { members.len() - step };
                let wraps = (index >= members.len()) == (side == Side::After);
                // The range of a region's last node goes on past what the table shows.
                let is_last = index % members.len() == members.len() - 1;
                (is_ring || !(wraps || is_last)).then(|| &members[index % members.len()])
            });
            // A table that disagrees with the leaf set is still catching up.
            along
                .clone()
                .next()
                .filter(|next| self.leaves.is_adjacent_on(side, next.peer.session))?;
            let (room, distance) = room(side, along, level, least);
            let amount = (width(intent) - level).min(room).min(passable(side, self.me.id, intent));
            (amount >= least).then_some((distance, side, amount))
        });
        let (_, side, amount) =
            options.min_by_key(|&(distance, _, amount)| (distance, std::cmp::Reverse(amount)))?;
        Some(Shift { side, amount, onward: Onward { level, reach: SHIFT_REACH } })
    }
}
