//! Finds out whether other nodes can exchange datagrams with this one's data port.

use crate::{
    Peer, Time,
    limits::shard::{REACH_INTERVAL, REACH_RETRY, REACH_TRIALS},
};

/// Whom to ask, and whether to tell them that not even their questions come in.
pub(in crate::data) struct Questions<'a> {
    pub to: &'a [Peer],
    pub is_deaf: bool,
}

/// It counts trials, not time, so a shard that was held up blames nobody.
#[derive(Default)]
pub(in crate::data) struct Reach {
    /// Trials since the last answer.
    unanswered: u32,
    /// Those of them that came after the last question from a neighbour.
    unquestioned: u32,
    next_trial: Time,
}

impl Reach {
    /// The questions that are due. One witness is enough for as long as it answers.
    pub fn poll<'a>(&mut self, now: Time, witnesses: &'a [Peer]) -> Option<Questions<'a>> {
        if witnesses.is_empty() {
            *self = Reach::default();
        }
        if witnesses.is_empty() || now < self.next_trial {
            return None;
        }
        let to = if self.unanswered == 0 { &witnesses[..1] } else { witnesses };
        self.next_trial = now + REACH_RETRY;
        self.unanswered = self.unanswered.saturating_add(1);
        self.unquestioned = self.unquestioned.saturating_add(1);
        Some(Questions { to, is_deaf: self.unquestioned > REACH_TRIALS / 2 })
    }

    /// Datagrams pass both ways, or their loss says nothing about this node: its socket is flooded.
    pub fn settle(&mut self, now: Time) {
        *self = Reach { next_trial: now + REACH_INTERVAL, ..Reach::default() };
    }

    /// A witness that hears nobody cannot answer, through no fault of this node's.
    pub fn note_question(&mut self, now: Time, is_deaf: bool) {
        self.unquestioned = 0;
        if is_deaf {
            self.settle(now);
        }
    }

    pub fn is_cut(&self) -> bool {
        self.unanswered > REACH_TRIALS
    }

    /// A first trial waits for a snapshot, so that a healthy shard needs no timer.
    pub fn due(&self) -> Time {
        if self.unanswered > 0 { self.next_trial } else { Time::NEVER }
    }
}
