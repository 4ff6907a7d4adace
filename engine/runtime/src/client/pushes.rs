//! What handlers push to a client, as bounded streams.

use std::{
    collections::VecDeque,
    fmt,
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use futures_core::Stream;
use futures_executor::block_on;

use super::{hub::Hub, slots::Waiter};
use crate::{
    io::clock,
    limits::{PUSH_BYTES_MAX, PUSHES_MAX},
    timer,
};

/// A message from a handler that no request waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Push {
    /// The key that it is about.
    pub key: Vec<u8>,
    /// What the handler pushed.
    pub payload: Vec<u8>,
}

/// Why [`Pushes`] gave no push.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PushError {
    /// The reader fell behind, and this many pushes are lost at this point of the stream.
    #[error("{0} pushes were missed")]
    Missed(u64),
    /// No push came in the time allowed.
    #[error("no push is waiting")]
    Empty,
    /// The node in this process has stopped, and every push has been read.
    #[error("the node has stopped")]
    Closed,
}

/// A client's pushes, from [`Client::pushes`](crate::Client::pushes).
///
/// It holds 4,096 unread pushes or 64 MiB. A reader that falls further behind loses pushes and is
/// told so; it never holds replies up. As a [`Stream`] its only error is [`PushError::Missed`].
pub struct Pushes {
    hub: Arc<Hub>,
    inbox: usize,
}

impl Pushes {
    pub(super) fn new(hub: Arc<Hub>) -> Pushes {
        let mut state = hub.lock();
        let inbox = state.link.ends.inboxes.open();
        state.link.listen();
        state.serve();
        drop(state);
        Pushes { hub, inbox }
    }

    /// The next push, if one is waiting.
    pub fn try_recv(&mut self) -> Result<Push, PushError> {
        self.take(None)
    }

    /// Blocks until the next push.
    pub fn recv(&mut self) -> Result<Push, PushError> {
        block_on(self.recv_async())
    }

    /// Blocks until the next push, for at most `timeout`.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Push, PushError> {
        block_on(timer::before(clock::now() + timeout, self.recv_async()))
            .unwrap_or(Err(PushError::Empty))
    }

    /// Waits for the next push, under any executor.
    pub async fn recv_async(&mut self) -> Result<Push, PushError> {
        let next = poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await;
        next.unwrap_or(Err(PushError::Closed))
    }

    fn take(&mut self, waker: Option<&Waker>) -> Result<Push, PushError> {
        let mut state = self.hub.lock();
        let is_stopped = state.link.is_stopped();
        let inbox = state.link.ends.inboxes.get(self.inbox);
        if let Some(next) = inbox.take() {
            return next;
        }
        let replaced = std::mem::replace(&mut inbox.waker, waker.cloned());
        drop(state);
        drop(replaced);
        Err(if is_stopped { PushError::Closed } else { PushError::Empty })
    }
}

impl Stream for Pushes {
    type Item = Result<Push, PushError>;
    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        match self.take(Some(context.waker())) {
            Err(PushError::Empty) => Poll::Pending,
            Err(PushError::Closed) => Poll::Ready(None),
            next => Poll::Ready(Some(next)),
        }
    }
}

impl Drop for Pushes {
    fn drop(&mut self) {
        let closed = self.hub.lock().link.ends.inboxes.0[self.inbox].take();
        drop(closed);
    }
}

impl fmt::Debug for Pushes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pushes").finish_non_exhaustive()
    }
}

/// What one [`Pushes`] has yet to read.
#[derive(Default)]
struct Inbox {
    /// No two errors are adjacent.
    queue: VecDeque<Result<Push, PushError>>,
    pushes: usize,
    bytes: usize,
    waker: Option<Waker>,
}

impl Inbox {
    fn offer(&mut self, key: &[u8], payload: &[u8]) {
        if self.pushes < PUSHES_MAX && self.bytes + payload.len() <= PUSH_BYTES_MAX {
            (self.pushes, self.bytes) = (self.pushes + 1, self.bytes + payload.len());
            self.queue.push_back(Ok(Push { key: key.into(), payload: payload.into() }));
        } else if let Some(Err(PushError::Missed(count))) = self.queue.back_mut() {
            *count += 1;
        } else {
            self.queue.push_back(Err(PushError::Missed(1)));
        }
    }

    fn take(&mut self) -> Option<Result<Push, PushError>> {
        let next = self.queue.pop_front()?;
        if let Ok(push) = &next {
            (self.pushes, self.bytes) = (self.pushes - 1, self.bytes - push.payload.len());
        }
        Some(next)
    }
}

/// An inbox for each [`Pushes`] of a client.
#[derive(Default)]
pub(super) struct Inboxes(Vec<Option<Inbox>>);

impl Inboxes {
    fn open(&mut self) -> usize {
        let index = self.0.iter().position(Option::is_none).unwrap_or_else(|| {
            self.0.push(None);
            self.0.len() - 1
        });
        self.0[index] = Some(Inbox::default());
        index
    }

    fn get(&mut self, index: usize) -> &mut Inbox {
        self.0[index].as_mut().expect("an inbox lives as long as its stream")
    }

    pub(super) fn offer(&mut self, key: &[u8], payload: &[u8], woken: &mut Vec<Waiter>) {
        self.0.iter_mut().flatten().for_each(|inbox| inbox.offer(key, payload));
        self.wake_all(woken);
    }

    pub(super) fn wake_all(&mut self, woken: &mut Vec<Waiter>) {
        let wakers = self.0.iter_mut().flatten().filter_map(|inbox| inbox.waker.take());
        woken.extend(wakers.map(Waiter::Task));
    }
}
