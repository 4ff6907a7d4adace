//! A call that has been made, and whose end is yet to be taken.

use std::{
    fmt,
    future::Future,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use super::{
    hub::{Hub, State},
    slots::{Content, Outcome, SlotId},
};
use crate::{RequestError, worker::on_shard_thread};

/// The claim to one slot of a hub, which it gives up when dropped.
pub(super) struct Ticket {
    pub hub: Arc<Hub>,
    slot: Option<SlotId>,
}

impl Ticket {
    #[inline]
    pub(super) fn new(hub: Arc<Hub>, slot: SlotId) -> Ticket {
        Ticket { hub, slot: Some(slot) }
    }

    #[inline]
    pub(super) fn slot(&self) -> SlotId {
        self.slot.expect("a call's end is taken only once")
    }

    /// Blocks until the slot is ready, and frees it.
    #[inline]
    pub(super) fn wait(&mut self) -> Content {
        let (slot, mut state) = (self.slot(), self.hub.lock());
        match state.link.ends.slots.is_ready(slot) {
            true => state.release(slot),
            false => state = self.hub.wait(state, slot),
        }
        self.slot = None;
        state.link.ends.slots.take(slot)
    }

    /// Frees the slot, if it is ready.
    #[inline]
    pub(super) fn poll(&mut self, waker: &Waker) -> Poll<Content> {
        let (slot, mut state) = (self.slot(), self.hub.lock());
        if !state.poll(slot, waker) {
            return Poll::Pending;
        }
        self.slot = None;
        Poll::Ready(state.link.ends.slots.take(slot))
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            let state: &mut State = &mut self.hub.lock();
            state.link.ends.slots.abandon(slot);
            state.release(slot);
        }
    }
}

/// A call in progress, to await under any executor. Dropping it gives up the answer, but does not
/// take the call back.
#[must_use = "a call's outcome is seen only if it is awaited"]
pub struct Pending<T, E = RequestError>(Progress<T, E>);

enum Progress<T, E> {
    Call(Ticket, fn(Outcome) -> Result<T, E>),
    Other(Pin<Box<dyn Future<Output = Result<T, E>> + Send>>),
}

impl<T, E> Pending<T, E> {
    pub(crate) fn new(future: impl Future<Output = Result<T, E>> + Send + 'static) -> Self {
        Pending(Progress::Other(Box::pin(future)))
    }

    #[inline]
    pub(super) fn of_call(ticket: Ticket, finish: fn(Outcome) -> Result<T, E>) -> Self {
        Pending(Progress::Call(ticket, finish))
    }
}

impl<T> Pending<T> {
    /// Blocks until the call has ended. A handler must not call this.
    #[inline]
    pub fn wait(mut self) -> Result<T, RequestError> {
        match &mut self.0 {
            Progress::Call(ticket, finish) if !on_shard_thread() => finish(ticket.wait().outcome()),
            _ => match Pin::new(&mut self).poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(result) => result,
                Poll::Pending if on_shard_thread() => Err(RequestError::WouldDeadlock),
                Poll::Pending => futures_executor::block_on(self),
            },
        }
    }
}

impl<T, E> Future for Pending<T, E> {
    type Output = Result<T, E>;
    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            Progress::Call(ticket, finish) => {
                ticket.poll(context.waker()).map(|content| finish(content.outcome()))
            }
            Progress::Other(future) => future.as_mut().poll(context),
        }
    }
}

impl<T, E> fmt::Debug for Pending<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
