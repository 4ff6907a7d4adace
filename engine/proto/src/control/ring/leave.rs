//! R3 and R9: this node's own way out of the ring.

use super::{
    Body, Heirs, Phase, Ring, RingEvent, Side,
    depart::cut_between,
    leaves::{Leaf, within},
    send::Topic,
};
use crate::{
    Member, Range, Time, Unready,
    limits::ring::{DEAF_WITHDRAW, HEIR_CANDIDATES_MAX, ISOLATED_WITHDRAW, LINGER, MONITOR_TTL},
};

/// How far a node that has given up its range has come.
#[derive(Clone, Copy, Debug)]
pub enum Leaving {
    /// Messages for `range` wait until the heirs have answered.
    Telling {
        range: Range,
    },
    /// Latecomers are forwarded.
    Lingering {
        until: Time,
    },
    Done,
}

impl Ring {
    /// Hands the range over for good; [`Ring::has_left`] says when that is done.
    pub fn leave(&mut self, now: Time) {
        self.quitting = true;
        self.changes += 1;
        self.advance(now);
    }

    /// Whether the node has left and forwarded its last latecomer.
    pub fn has_left(&self) -> bool {
        self.quitting && matches!(self.phase, Phase::Leaving(Leaving::Done))
    }

    /// A node that must own no keys stays outside the ring, unless the ring would end without it.
    pub fn set_inability(&mut self, now: Time, inability: Option<Unready>) {
        let before = std::mem::replace(&mut self.inability, inability);
        if before.is_some() != inability.is_some() {
            self.has_id |= self.intent.is_some() && inability.is_none();
            self.changes += 1;
            self.leaves.all_mut().iter_mut().for_each(|leaf| leaf.ask_afresh(now));
            self.guides.clone().into_iter().for_each(|guide| self.add_contact(guide.address));
            if let Phase::Joining(join) = &mut self.phase {
                join.start_afresh(now);
            }
            self.advance(now);
        }
    }

    /// Why the node is out of the ring or on its way out, if it is.
    pub fn absence(&self) -> Option<Unready> {
        // Of several nodes that cannot own keys, the lowest keeps the ring for those that will.
        let takes_over = |leaf: &Leaf| leaf.is_able || leaf.peer().session < self.me.session;
        let is_needed = || self.intent.is_some() && !self.leaves.all().iter().any(takes_over);
        if self.quitting {
            return Some(Unready::Leaving);
        }
        let inability = self.inability.filter(|_| !is_needed());
        inability.or(self.withdrawal).or(self.intent.is_none().then_some(Unready::Joining))
    }

    pub(super) fn is_departing(&self) -> bool {
        self.intent.is_some() && self.absence().is_some()
    }

    /// R9: a node that cannot get leases gives its range to neighbours that can.
    pub(super) fn consider_withdrawing(&mut self, now: Time) -> Time {
        let neighbour_has_quorum = Side::BOTH
            .into_iter()
            .filter_map(|side| self.leaves.adjacent(side))
            .any(|leaf| leaf.has_quorum && within(now, leaf.heard, MONITOR_TTL));
        self.outcast_since = (self.standing.is_deaf && neighbour_has_quorum)
            .then(|| self.outcast_since.unwrap_or(now));
        let deadline = self.outcast_since.map_or(Time::NEVER, |since| since + DEAF_WITHDRAW);
        let reason = if now >= deadline {
            Unready::NoQuorum
        } else if self.leaves.all().is_empty()
            && self
                .other_holder_seen
                .is_some_and(|seen| seen - self.last_granted >= ISOLATED_WITHDRAW)
        {
            Unready::Isolated
        } else {
            return deadline;
        };
        self.withdraw(reason);
        Time::NEVER
    }

    /// Gives the range up, and then looks for a ring again.
    pub fn withdraw(&mut self, reason: Unready) {
        if self.withdrawal.replace(reason).is_none() {
            self.changes += 1;
        }
    }

    /// No handler runs any more, and the lease is released: tell the leaf set.
    pub(super) fn send_leave(&mut self, now: Time) {
        let Some(range) = self.intent.take() else { return };
        self.changes += 1;
        self.wish = Some(range);
        self.requests.clear();
        self.phase = Phase::Leaving(Leaving::Telling { range });
        let reason = self.absence().filter(|_| !self.quitting);
        self.events.push_back(RingEvent::Left(reason));
        let me = Member { peer: self.me, name: self.name.clone(), range };
        let others = self.leaves.members();
        let cut = cut_between(&me, &others);
        self.leaves.divide(now, range, cut);
        self.spread_leave(now, &me, cut, &[]);
        self.heirs = Heirs::new(now, self.me.id, self.leaves.members().iter().map(Member::route));
        self.heirs.suggest(self.spares.iter().rev().map(|spare| spare.peer));
    }

    /// Names members from all over the ring, in case the neighbours are leaving too.
    pub fn suggest_heirs(&mut self, members: &[Member]) {
        let others = members.iter().map(|member| member.peer).filter(|&peer| peer != self.me);
        let mut sample = self.rng.choose_multiple(others, HEIR_CANDIDATES_MAX / 2);
        self.rng.shuffle(&mut sample);
        self.heirs.suggest(sample);
    }

    /// Sends the probes that are due, and returns when the next ones are.
    pub(super) fn probe_heirs(&mut self, now: Time) -> Time {
        self.changes += u64::from(self.heirs.expire(now));
        for peer in self.heirs.poll_round(now) {
            self.send(now, peer, Body::Probe);
        }
        self.heirs.due()
    }

    /// Takes the next step out, and returns when the one after is due.
    pub(super) fn continue_leaving(&mut self, now: Time, stage: Leaving) -> Time {
        let heir_is_silent = |side| {
            let heir = self.leaves.adjacent(side);
            heir.is_some_and(|heir| {
                self.is_requesting(heir.peer().session, Topic::Leave(self.me.session))
            })
        };
        let next = match stage {
            Leaving::Telling { .. } if Side::BOTH.into_iter().any(heir_is_silent) => {
                return Time::NEVER;
            }
            Leaving::Telling { .. } => {
                self.changes += 1;
                let alone = self.leaves.all().is_empty();
                if alone { Leaving::Done } else { Leaving::Lingering { until: now + LINGER } }
            }
            // A node that is able again forwards latecomers just as well from inside the ring.
            Leaving::Lingering { until }
                if now < until && self.absence() != Some(Unready::Joining) =>
            {
                return until;
            }
            Leaving::Lingering { .. } => Leaving::Done,
            Leaving::Done if self.quitting => return Time::NEVER,
            Leaving::Done => {
                self.start_joining(now);
                return now;
            }
        };
        self.phase = Phase::Leaving(next);
        self.continue_leaving(now, next)
    }
}
