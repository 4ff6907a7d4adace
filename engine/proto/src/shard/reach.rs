//! Finds out whether other nodes can exchange datagrams with this one's data port.

use crate::{
    Peer, Time,
    limits::shard::{REACH_INTERVAL, REACH_RETRY, REACH_SILENCE},
};

/// Whom to ask, and whether to say that nothing at all has come in since the last answer was due.
pub(super) struct Questions<'a> {
    pub to: &'a [Peer],
    pub is_deaf: bool,
}

#[derive(Default)]
pub(super) struct Reach {
    /// The first question that no answer has followed.
    asked_since: Option<Time>,
    /// When a neighbour's question last came in.
    questioned: Time,
    next_question: Time,
}

impl Reach {
    /// The questions that are due. One witness is enough for as long as it answers.
    pub fn poll<'a>(&mut self, now: Time, witnesses: &'a [Peer]) -> Option<Questions<'a>> {
        if witnesses.is_empty() {
            self.asked_since = None;
        }
        if witnesses.is_empty() || now < self.next_question {
            return None;
        }
        self.next_question = now + REACH_RETRY;
        let since = *self.asked_since.get_or_insert(now);
        let to = if since == now { &witnesses[..1] } else { witnesses };
        Some(Questions { to, is_deaf: now - since.max(self.questioned) >= REACH_SILENCE / 2 })
    }

    /// Datagrams pass both ways, or their loss says nothing about this node: its socket is flooded.
    pub fn settle(&mut self, now: Time) {
        (self.asked_since, self.next_question) = (None, now + REACH_INTERVAL);
    }

    /// A witness that hears nobody cannot answer, through no fault of this node's.
    pub fn note_question(&mut self, now: Time, is_deaf: bool) {
        self.questioned = now;
        if is_deaf {
            self.settle(now);
        }
    }

    pub fn is_cut(&self, now: Time) -> bool {
        self.asked_since.is_some_and(|since| now - since >= REACH_SILENCE)
    }

    /// A first question waits for a snapshot, so that a healthy shard needs no timer.
    pub fn due(&self) -> Time {
        if self.asked_since.is_some() { self.next_question } else { Time::NEVER }
    }
}
