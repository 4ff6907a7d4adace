//! When this node runs a round. Any node may, and being asked counts as having run one.

use std::time::Duration;

use crate::{Time, limits::placement::*, support::Backoff};

#[derive(Debug, Default)]
pub struct Schedule {
    /// When the last round that this node knows of has had its effect.
    last: Time,
    /// Rounds since anything has changed.
    fruitless: u32,
    /// What lengthens this pause, in thousandths, so that nodes do not act in step.
    jitter: u32,
    /// Since when this node's rounds have met with unrest.
    unrest_since: Option<Time>,
}

/// Why a node would run a round.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// It has over its share of keys.
    Heavy,
    /// Its load is high, and it cannot tell by itself whether the others' is too.
    Busy,
    Leaving,
}

impl Schedule {
    pub fn note_change(&mut self) {
        self.fruitless = 0;
    }

    /// A round has ended, or will have by `at`. The node that ran it is the first to run the next.
    pub fn note_round(&mut self, at: Time, jitter: u32) {
        (self.last, self.jitter) = (self.last.max(at), jitter);
        self.fruitless = self.fruitless.saturating_add(1);
    }

    /// Another node's round will have ended by `at`. Rounds that start together count as one.
    pub fn note_question(&mut self, at: Time, jitter: u32) {
        let is_rival = self.fruitless > 0 && at < self.last + ROUND_PAUSE / 2;
        self.note_round(at, jitter);
        self.fruitless -= u32::from(is_rival);
    }

    /// The orders of the last round will take until `at`.
    pub fn postpone(&mut self, at: Time) {
        self.last = self.last.max(at);
    }

    pub fn due(&self, need: Need, nodes: usize) -> Time {
        let has_just_met_unrest = self.unrest_since >= Some(self.last);
        let (first, most) = match need {
            Need::Heavy if has_just_met_unrest => (ROUND_PAUSE_UNREST, ROUND_PAUSE_MAX),
            Need::Heavy => (ROUND_PAUSE, ROUND_PAUSE_MAX),
            Need::Busy => (ROUND_PAUSE, ROUND_PAUSE_BUSY),
            Need::Leaving => (ROUND_PAUSE_LEAVING, ROUND_PAUSE),
        };
        let crowd = if need == Need::Leaving { 0 } else { nodes.min(ROUND_NODES_MAX) as u32 };
        let pause = Backoff { first, most }.wait(self.fruitless) + ROUND_PAUSE_PER_NODE * crowd;
        self.last + pause + pause / 1000 * self.jitter
    }

    pub fn set_unrest(&mut self, now: Time, has_unrest: bool) {
        self.unrest_since = has_unrest.then(|| self.unrest_since.unwrap_or(now));
    }

    pub fn has_had_unrest_for(&self, now: Time, patience: Duration) -> bool {
        self.unrest_since.is_some_and(|since| now - since >= patience)
    }
}

#[test]
fn rounds_that_start_together_lengthen_the_pause_once() {
    let (mut alone, mut rivalled) = (Schedule::default(), Schedule::default());
    alone.note_question(Time::ZERO + TURN, 0);
    rivalled.note_round(Time::ZERO, 0);
    (0..3).for_each(|_| rivalled.note_question(Time::ZERO + TURN, 0));
    assert_eq!(rivalled.due(Need::Heavy, 5), alone.due(Need::Heavy, 5));
}
