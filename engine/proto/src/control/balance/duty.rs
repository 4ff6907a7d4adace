//! Carrying an order out, one hand-over at a time.

use crate::{
    Id, Range, Session, Time,
    control::{
        placement::{Side, Step},
        ring::Ring,
        status::Moves,
    },
    limits::placement::{ORDER_TTL, TURN},
};

/// The order to shift or relocate that this node has, if any.
#[derive(Debug, Default)]
pub struct Duty {
    /// With the times at which it is due, and void.
    order: Option<(Step<Session>, Time, Time)>,
    moves: Moves,
    /// When the last relocation should be over.
    lands_by: Time,
}

impl Duty {
    pub fn is_on(&self) -> bool {
        self.order.is_some()
    }

    pub fn has_just_relocated(&self, now: Time) -> bool {
        now < self.lands_by
    }

    pub fn moves(&self) -> Moves {
        self.moves
    }

    /// Takes an order, unless it has one.
    pub fn take(&mut self, now: Time, step: Step<Session>) {
        let turn = if let Step::Relocate { turn, .. } = step { turn.into() } else { 0 };
        self.order.get_or_insert((step, now + TURN * turn, now + TURN * turn + ORDER_TTL));
    }

    pub fn cancel(&mut self) {
        self.order = None;
    }

    pub fn due(&self, now: Time) -> Time {
        self.order.map_or(Time::NEVER, |(_, due, void)| if now < due { due } else { void })
    }

    /// Starts the next hand-over, if the ring is free for one.
    pub fn advance(&mut self, now: Time, ring: &mut Ring, is_movable: bool) {
        self.order.take_if(|&mut (_, _, void)| now >= void);
        let Some((step, ..)) = self.order.filter(|&(_, due, _)| now >= due) else { return };
        let Some(intent) = ring.intent().filter(|_| !ring.is_busy()) else { return };
        let range = |start, end| Range::new(Id::from_prefix(start), Id::from_prefix(end));
        match step {
            Step::Keep { start, end, before, after } => {
                self.keep(now, ring, intent, (range(start, end), [before, after]), is_movable);
            }
            Step::Relocate { start, end, cut, .. } if is_movable && start != end => {
                self.moves.relocations += 1;
                self.lands_by = now + ORDER_TTL;
                ring.relocate(now, Id::from_prefix(cut), range(start, end));
                self.cancel();
            }
            Step::Relocate { .. } | Step::Leave { .. } => self.cancel(),
        }
    }

    /// Gives up what lies outside the `target` on one side. Keys that only pass through this node
    /// wait until it has some that it will keep.
    fn keep(
        &mut self,
        now: Time,
        ring: &mut Ring,
        intent: Range,
        (target, takers): (Range, [Option<Session>; 2]),
        is_movable: bool,
    ) {
        let is_off = |side: Side| side.edge(target).prefix() != side.edge(intent).prefix();
        let surplus = |&side: &Side| {
            is_off(side) && intent.contains(side.edge(target)) && side.edge(target) != intent.start
        };
        let Some(side) = Side::BOTH.into_iter().find(surplus) else {
            self.order.take_if(|_| !Side::BOTH.into_iter().any(is_off));
            return;
        };
        let is_expected = ring.adjacent(side).map(|peer| peer.session) == takers[side as usize];
        let kept = target.intersection(intent).find(|_| is_expected);
        let has_id = |kept: Range| kept.contains(ring.me().id);
        if kept.is_some_and(has_id) || kept.is_some_and(|kept| is_movable && ring.slide(now, kept))
        {
            self.moves.shifts += u64::from(ring.shift(now, side, side.edge(target)));
        } else {
            self.cancel();
        }
    }
}
