//! What an entity can do in its turn.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use super::{
    Result,
    cycles::{self, CallId},
    shard::{Link, Shard},
    table::RunId,
    timers::{Due, Timers},
};
use crate::{Caller, Client, Epoch, Pending, Reply, RequestError};

/// One call or timer of an entity.
pub struct Turn {
    pub(super) shard: Arc<Shard>,
    pub(super) key: Box<[u8]>,
    pub(super) run: RunId,
    pub(super) timers: Timers,
    pub(super) has_ended: bool,
    epoch: Epoch,
    caller: Option<Caller>,
    is_state_lost: bool,
}

impl Turn {
    pub(super) fn new(shard: Arc<Shard>, key: &[u8], run: RunId) -> Turn {
        Turn {
            shard,
            key: key.into(),
            run,
            timers: Timers::default(),
            has_ended: false,
            epoch: Epoch(0),
            caller: None,
            is_state_lost: false,
        }
    }

    pub(super) fn begin(&mut self, epoch: Epoch, caller: Option<Caller>, is_state_lost: bool) {
        (self.epoch, self.caller) = (epoch, caller);
        (self.is_state_lost, self.has_ended) = (is_state_lost, false);
    }

    pub(super) fn link(&self) -> &Link {
        self.shard.surroundings.link().expect("turns wait for the node to start")
    }

    /// The entity's whole key, with its kind.
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    /// As [`Message::epoch`](crate::Message::epoch).
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// As [`Message::caller`](crate::Message::caller). A timer has none.
    pub fn caller(&self) -> Option<Caller> {
        self.caller
    }

    /// Whether the entity is new in this turn, and an earlier one may have been lost in a crash.
    pub fn is_state_lost(&self) -> bool {
        self.is_state_lost
    }

    /// The node's client, for one-way messages, pushes and broadcasts. To wait for another
    /// entity, use [`Turn::call`].
    pub fn client(&self) -> &Client {
        &self.link().client
    }

    /// Requests another entity, on any node. The call leaves at once, so many can be open
    /// together. If entities come to wait for each other, it fails with
    /// [`Failure::CallCycle`](crate::Failure).
    pub fn call(&self, key: impl AsRef<[u8]>, payload: impl AsRef<[u8]>) -> Call<'_> {
        let (key, id) = (key.as_ref(), self.shard.surroundings.next_call());
        if let Some(busy) = self.shard.table().busy(&self.key, self.run) {
            busy.waits.insert(id, key.into());
        }
        let reply = self.client().request_async(key, cycles::call(id, payload.as_ref()));
        Call { turn: self, id, reply }
    }

    /// Has [`Entity::on_timer`](super::Entity::on_timer) called once, after `delay`, wherever the
    /// entity is then. It replaces a timer of that name. It fails past
    /// [`TIMERS_MAX`](super::TIMERS_MAX), and for a name over 255 bytes.
    pub fn set_timer(&mut self, name: &str, delay: Duration) -> Result {
        self.timers.set(name, Due::after(delay))
    }

    /// Cancels the timer `name`, if it is set.
    pub fn cancel_timer(&mut self, name: &str) {
        self.timers.cancel(name);
    }

    /// Drops the entity and its timers after this turn, in the store too. The key's next message
    /// makes a new one.
    pub fn end(&mut self) {
        self.has_ended = true;
    }
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Turn({})", self.key.escape_ascii())
    }
}

/// An open call to another entity. Its output is the reply.
#[derive(Debug)]
#[must_use = "the call has left, but its outcome is seen only if it is awaited"]
pub struct Call<'a> {
    turn: &'a Turn,
    id: CallId,
    reply: Pending<Reply>,
}

impl Future for Call<'_> {
    type Output = Result<Vec<u8>, RequestError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.reply).poll(context).map_ok(|reply| reply.payload)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let Turn { shard, key, run, .. } = self.turn;
        if let Some(busy) = shard.table().busy(key, *run) {
            busy.waits.remove(&self.id);
        }
    }
}
