//! The bounded stream of member and range events.

use std::time::Duration;

use futures_channel::mpsc;
use futures_executor::block_on;

use crate::{Event, io::clock, limits::EVENTS_MAX, timer};

/// Why [`Events`] gave no event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EventError {
    /// The reader fell behind, and this many events are lost at this point of the stream. Later
    /// ones follow; [`Node::status`](crate::Node::status) gives the present state.
    #[error("{0} events were missed")]
    Missed(u64),
    /// No event came in the time allowed.
    #[error("no event is waiting")]
    Empty,
    /// The node has stopped, and every event has been read.
    #[error("the node has stopped")]
    Closed,
}

/// A subscription to a node's events, from [`Node::events`](crate::Node::events).
///
/// It holds 4,096 unread events. A reader that falls further behind loses events and is told so;
/// it never holds the node up.
#[derive(Debug)]
pub struct Events(mpsc::Receiver<Result<Event, EventError>>);

impl Events {
    /// The next event, if one is waiting.
    pub fn try_recv(&mut self) -> Result<Event, EventError> {
        match self.0.try_recv() {
            Ok(item) => item,
            Err(error) if error.is_closed() => Err(EventError::Closed),
            Err(_) => Err(EventError::Empty),
        }
    }

    /// Blocks until the next event.
    pub fn recv(&mut self) -> Result<Event, EventError> {
        block_on(self.recv_async())
    }

    /// Blocks until the next event, for at most `timeout`.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Event, EventError> {
        block_on(timer::before(clock::now() + timeout, self.recv_async()))
            .unwrap_or(Err(EventError::Empty))
    }

    /// Waits for the next event, under any executor.
    pub async fn recv_async(&mut self) -> Result<Event, EventError> {
        self.0.recv().await.unwrap_or(Err(EventError::Closed))
    }
}

/// The sending end of one [`Events`].
pub(crate) struct Subscriber {
    sender: mpsc::Sender<Result<Event, EventError>>,
    missed: u64,
}

impl Subscriber {
    pub(crate) fn new() -> (Subscriber, Events) {
        // The channel keeps one more place for each sender.
        let (sender, receiver) = mpsc::channel(EVENTS_MAX - 1);
        (Subscriber { sender, missed: 0 }, Events(receiver))
    }

    pub(crate) fn offer(&mut self, event: Event) {
        if !self.catch_up() || self.sender.try_send(Ok(event)).is_err() {
            self.missed += 1;
        }
    }

    /// Tells the reader what it has missed, if there is room. True once it knows.
    pub(crate) fn catch_up(&mut self) -> bool {
        if self.missed > 0 && self.sender.try_send(Err(EventError::Missed(self.missed))).is_ok() {
            self.missed = 0;
        }
        self.missed == 0
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.sender.is_closed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_reader_learns_how_much_it_missed() {
        timer::start().unwrap();
        let (mut subscriber, mut events) = Subscriber::new();
        for _ in 0..EVENTS_MAX + 7 {
            subscriber.offer(Event::Recovered);
        }
        for _ in 0..EVENTS_MAX {
            assert_eq!(events.try_recv(), Ok(Event::Recovered));
        }
        assert_eq!(events.recv_timeout(Duration::from_millis(1)), Err(EventError::Empty));
        subscriber.offer(Event::Recovered);
        drop(subscriber);
        assert_eq!(events.recv(), Err(EventError::Missed(7)));
        assert_eq!(events.recv(), Ok(Event::Recovered));
        assert_eq!(events.recv(), Err(EventError::Closed));
    }
}
