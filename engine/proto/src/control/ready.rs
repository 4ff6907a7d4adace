//! What a node asks of its driver, in the one order that is safe.

use std::collections::VecDeque;

use super::report::{Event, Fatal};
use crate::{Time, limits::ring::EVENTS_MAX, seal::ControlTransmit, snapshot::Snapshot};

/// All that has come of a node's inputs. A vote or a grant must be on disk before anyone hears of
/// it, so the only way to the rest is through [`Ready::store`].
#[must_use]
pub struct Ready<'a>(&'a mut NextReady);

impl Ready<'_> {
    /// Has `sync` make the state file durable, if that has changed. Unless it succeeds the node
    /// keeps everything back, and its next `Ready` asks again.
    pub fn store<E>(self, sync: impl FnOnce(&[u8]) -> Result<(), E>) -> Result<Actions, E> {
        self.0.state.as_deref().map_or(Ok(()), sync)?;
        let actions = Actions { exit: self.0.actions.exit.clone(), ..Actions::default() };
        Ok(std::mem::replace(self.0, NextReady { state: None, actions }).actions)
    }
}

/// What the driver does once the state is stored, in this order.
#[derive(Debug, Default)]
#[must_use]
pub struct Actions {
    /// Publish this to the shards. A node's first actions always have one.
    pub snapshot: Option<Snapshot>,
    /// Send these from the control socket.
    pub transmits: Vec<ControlTransmit>,
    /// Tell applications and the log.
    pub events: VecDeque<Event>,
    /// Save this as the hints file, in the background. Losing it is harmless.
    pub hints: Option<Vec<u8>>,
    /// Look the `--join` names up again, in the background.
    pub look_up_seeds: bool,
    /// End the process: after the shards' last flush, or at once if this is a failure.
    pub exit: Option<Result<(), Fatal>>,
    /// Sleep no longer than this, and then call [`Node::handle_timeout`](super::Node::handle_timeout).
    pub wake_at: Time,
}

/// Gathers the next [`Ready`].
#[derive(Default)]
pub(super) struct NextReady {
    state: Option<Vec<u8>>,
    pub actions: Actions,
}

impl NextReady {
    pub fn emit(&mut self, events: impl IntoIterator<Item = Event>) {
        let queue = &mut self.actions.events;
        queue.extend(events);
        queue.drain(..queue.len().saturating_sub(EVENTS_MAX));
    }

    pub fn ready(&mut self, new_state: Option<Vec<u8>>) -> Ready<'_> {
        self.state = new_state.or(self.state.take());
        Ready(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_comes_out_until_the_state_has_been_synced() {
        let mut pending = NextReady::default();
        pending.emit([Event::Healed]);
        drop(pending.ready(Some(vec![1])));
        assert_eq!(pending.ready(None).store(|state| Err(state[0])).unwrap_err(), 1);
        assert_eq!(pending.ready(None).store(|_| Ok::<_, ()>(())).unwrap().events, [Event::Healed]);
        assert!(pending.ready(None).store(|_| Err(())).unwrap().events.is_empty());
    }
}
