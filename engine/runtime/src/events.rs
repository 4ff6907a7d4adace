//! The bounded stream of member and range events.

use std::{
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures_channel::mpsc;
use futures_core::Stream;
use futures_executor::block_on;
use ringway_proto::{
    control,
    data::{self, Moved, Party, StateEvent},
};

use crate::{
    ClusterId, Epoch, Id, Member, Peer, Range, Sickness, Unready, io::clock, limits::EVENTS_MAX,
    mirror::mirror, timer,
};

/// A change that an application may care about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// This node founded a cluster.
    Founded(ClusterId),
    /// This node entered the ring.
    Joined(Id),
    /// This node left the ring for now, and will try to join again.
    Withdrew(Unready),
    /// This node cannot do its keys' work. It gives them up, unless too many nodes have.
    FellSick(Sickness),
    /// This node is no longer sick, or tries whether it is.
    Healed,
    /// A node, possibly this one, came online.
    MemberJoined(Member),
    /// A node left or crashed.
    MemberLeft(Member),
    /// This node serves `range` under `epoch`. The range may already be served, under a lower one.
    RangeGained {
        /// The keys.
        range: Range,
        /// Their epoch from now on.
        epoch: Epoch,
    },
    /// This node no longer serves `range`.
    RangeLost {
        /// The keys.
        range: Range,
        /// Who takes over, if known.
        to: Option<Peer>,
    },
    /// A node that this one cannot work with. Reported at most once in a while for each address.
    Refused {
        /// Where it runs.
        address: SocketAddr,
        /// What is wrong, for people.
        reason: String,
    },
    /// Too few arbiters answer for any lease. These do not, each given by name and address.
    ArbitersMissing(Vec<String>),
    /// A recovery has ended: this node is now the only arbiter.
    Recovered,
    /// A recovery has failed, for this reason.
    RecoveryFailed(String),
    /// A shard has begun to take state.
    #[non_exhaustive]
    StateTaking {
        /// The shard.
        shard: u8,
        /// The node that has it, or `None` for the application before the present one.
        from: Option<SocketAddr>,
    },
    /// A shard has all of that state.
    #[non_exhaustive]
    StateTaken {
        /// The shard.
        shard: u8,
        /// As in [`Event::StateTaking`].
        from: Option<SocketAddr>,
        /// How many keys had state.
        keys: u64,
        /// Its size.
        bytes: u64,
        /// How long it took.
        took: Duration,
    },
    /// A shard has given a shard of another node all that it asked for.
    #[non_exhaustive]
    StateGiven {
        /// The shard.
        shard: u8,
        /// The other node.
        to: Option<SocketAddr>,
        /// How many keys had state.
        keys: u64,
        /// Its size.
        bytes: u64,
        /// How long it took.
        took: Duration,
    },
    /// Any state that a shard's keys in `range` had is gone, unless it had arrived already.
    #[non_exhaustive]
    StateLost {
        /// The shard.
        shard: u8,
        /// The keys.
        range: Range,
        /// Why.
        reason: StateLoss,
    },
    /// One key's state is gone.
    #[non_exhaustive]
    KeyStateLost {
        /// The key.
        key: Vec<u8>,
        /// Why.
        reason: StateLoss,
    },
}

mirror! {
    /// Why state is gone.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum StateLoss: data::StateLoss {
        /// The last owner has crashed or is cut off, or the whole cluster was stopped.
        OwnerGone,
        /// The node that had it stopped answering midway.
        GiverSilent,
        /// The node that was taking it stopped answering midway.
        TakerSilent,
        /// The application that had it fell silent, or gave way to one that keeps no state.
        ApplicationGone,
        /// No handler was left to take it.
        NoTaker,
        /// It is over [`STATE_BYTES_MAX`](crate::STATE_BYTES_MAX).
        TooLarge,
        /// The handler could not save it.
        Unsaved,
        /// The handler could not restore it.
        Unusable,
        /// The key stayed busy for 10 s.
        Busy,
    }
}

impl Event {
    /// Gives `emit` the events for a shard's news of its state.
    pub(crate) fn of_state(shard: u8, event: StateEvent<'_>, mut emit: impl FnMut(Event)) {
        // People know a node by its control port, one below the data port.
        let node = |party| match party {
            Party::Node(data) => Some(SocketAddr::new(data.ip(), data.port().wrapping_sub(1))),
            Party::Application => None,
        };
        match event {
            StateEvent::Taking(from) => emit(Event::StateTaking { shard, from: node(from) }),
            StateEvent::Taken(from, Moved { keys, bytes }, took) => {
                emit(Event::StateTaken { shard, from: node(from), keys, bytes, took });
            }
            StateEvent::Given(to, Moved { keys, bytes }, took) => {
                emit(Event::StateGiven { shard, to: node(to), keys, bytes, took });
            }
            StateEvent::Lost(keys, why) => {
                keys.ranges()
                    .for_each(|range| emit(Event::StateLost { shard, range, reason: why.into() }));
            }
            StateEvent::KeyLost(key, why) => {
                emit(Event::KeyStateLost { key: key.into(), reason: why.into() });
            }
        }
    }

    pub(crate) fn new(event: control::Event) -> Event {
        use control::Event as Core;
        match event {
            Core::Founded(cluster) => Event::Founded(cluster),
            Core::Joined(id) => Event::Joined(id),
            Core::Withdrew(why) => Event::Withdrew(why.into()),
            Core::FellSick(why) => Event::FellSick(why),
            Core::Healed => Event::Healed,
            Core::MemberJoined(member) => Event::MemberJoined(Member::new(member)),
            Core::MemberLeft(member) => Event::MemberLeft(Member::new(member)),
            Core::RangeGained { range, epoch } => Event::RangeGained { range, epoch },
            Core::RangeLost { range, to } => Event::RangeLost { range, to: to.map(Peer::new) },
            Core::Refused { address, reason } => Event::Refused { address, reason },
            Core::ArbitersMissing(missing) => Event::ArbitersMissing(missing),
            Core::Recovered => Event::Recovered,
            Core::RecoveryFailed(why) => Event::RecoveryFailed(why),
        }
    }
}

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
/// it never holds the node up. As a [`Stream`] its only error is [`EventError::Missed`], and it ends
/// when the node has stopped.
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

impl Stream for Events {
    type Item = Result<Event, EventError>;
    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        Pin::new(&mut self.0).poll_next(context)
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
