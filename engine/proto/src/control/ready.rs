//! What a node asks of its driver.

use std::collections::VecDeque;

use super::{
    Hints,
    report::{Event, Fatal},
};
use crate::{Time, limits::ring::EVENTS_MAX, seal::ControlTransmit, snapshot::Snapshot};

/// All that has come of a node's inputs, in the order in which to do it. What must be on disk before
/// anyone hears of it stays inside the node until it is, so no order is unsafe.
#[derive(Debug, Default)]
#[must_use]
pub struct Actions {
    /// Publish this to the shards. A node's first actions always have one.
    pub snapshot: Option<Snapshot>,
    /// Send these from the control socket.
    pub transmits: Vec<ControlTransmit>,
    /// Make this the state file, in the background, and sync it. Then call
    /// [`Node::handle_stored`](super::Node::handle_stored); no other comes before that.
    pub state: Option<Vec<u8>>,
    /// Tell applications and the log.
    pub events: VecDeque<Event>,
    /// Save this as the hints file, in the background. Losing it is harmless.
    pub hints: Option<Hints>,
    /// Look the `--join` names up again, in the background.
    pub look_up_seeds: bool,
    /// End the process: after the shards' last flush, or at once if this is a failure.
    pub exit: Option<Result<(), Fatal>>,
    /// Sleep no longer than this, and then call [`Node::handle_timeout`](super::Node::handle_timeout).
    pub wake_at: Time,
}

impl Actions {
    pub(super) fn emit(&mut self, events: impl IntoIterator<Item = Event>) {
        self.events.extend(events);
        self.events.drain(..self.events.len().saturating_sub(EVENTS_MAX));
    }
}
