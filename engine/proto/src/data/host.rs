//! What a shard needs from the process around it.

use std::{net::SocketAddr, time::Duration};

use super::{Keeper, StateEvent};
use crate::{
    DropReason, Epoch, Keys, Range, Time,
    wire::{client::Failure, flow::Handle, frame::Frame},
};

/// The clock, the in-process handler and the in-process client.
pub trait Host {
    /// A fresh reading of the node's clock.
    fn now(&mut self) -> Time;

    /// Whether a clock that is cheaper to read, and ticks at least every 10 ms, has moved since
    /// [`Host::now`] was last called.
    fn has_ticked(&mut self) -> bool {
        true
    }

    /// How long the shard's thread has run, in the kernel too, if that is known.
    fn processor_time(&mut self) -> Option<Duration> {
        None
    }

    /// Handles a message, under [`Handling::InProcess`](super::Handling::InProcess).
    /// What it appends to `reply` is sent if the outcome is [`Outcome::Done`].
    fn handle(&mut self, _delivery: Delivery<'_>, _reply: &mut Vec<u8>) -> Outcome {
        Outcome::Failed
    }

    /// Takes a frame that answers those given to [`Shard::handle_local`](super::Shard::handle_local).
    fn hear(&mut self, _frame: Frame<'_>) {}

    /// Called before the first message of a gained range and after the last of a lost one.
    fn range_changed(&mut self, _change: RangeChange) {}

    /// The in-process handler's state, if it keeps any.
    fn keeper(&mut self) -> Option<&mut dyn Keeper> {
        None
    }

    /// Whether the in-process handler has said that it keeps nothing for its keys.
    fn is_stateless(&self) -> bool {
        false
    }

    /// These are now all the keys that may have had state which is gone.
    fn set_lost(&mut self, _keys: &Keys) {}

    /// State has moved or been lost.
    fn state_event(&mut self, _event: StateEvent<'_>) {}

    /// Whether a socket on this host is known to have that address.
    fn is_bound(&mut self, _address: SocketAddr) -> bool {
        false
    }

    /// A message with this payload was dropped before any handler saw it. It is already counted.
    fn dropped(&mut self, _reason: DropReason, _payload: &[u8]) {}

    /// The datagram being read, or the rest of it, was dropped unread. It is already counted.
    fn rejected(&mut self, _reason: DropReason) {}
}

/// A message at its owner.
#[derive(Clone, Copy, Debug)]
pub struct Delivery<'a> {
    /// The message's key.
    pub key: &'a [u8],
    /// The message's payload.
    pub payload: &'a [u8],
    /// The key's fencing token.
    pub epoch: Epoch,
    /// Whether anybody waits for a reply.
    pub is_request: bool,
    /// Whether every node's handler gets it, whoever owns its key.
    pub is_broadcast: bool,
    /// Where pushes for the caller go, if it takes any.
    pub caller: Option<Handle>,
    /// Good for one [`Shard::handle_answer`](super::Shard::handle_answer), after [`Outcome::Later`].
    pub token: Token,
}

/// How a handler call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The message is handled, and the reply is written.
    Done,
    /// The answer follows with the delivery's token. Its key stays leased until then.
    Later,
    /// The handler panicked or gave up.
    Failed,
}

/// The reply to a message that was put off, or why it failed.
pub type LateAnswer = (Token, Result<Vec<u8>, Failure>);

/// Names a message that awaits its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(pub u64);

impl Token {
    /// The shard that takes the answer.
    pub const fn shard(self) -> u8 {
        self.0 as u8
    }
}

/// A change to what a node serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RangeChange {
    /// The keys are served under this epoch from now on. They may have been served under a lower
    /// one just before, and another node may have served them in between.
    Gained(Range, Epoch),
    /// The keys are no longer served.
    Lost(Range),
}

/// What turns `old` into `new`, losses first.
pub fn range_changes(old: &[(Range, Epoch)], new: &[(Range, Epoch)]) -> Vec<RangeChange> {
    let served = Keys::from_iter(new.iter().map(|new| new.0));
    let lost = old.iter().flat_map(|&(range, _)| served.gaps_in(range));
    let gained = new.iter().flat_map(|&(range, epoch)| {
        let kept = Keys::from_iter(old.iter().filter(|old| old.1 == epoch).map(|old| old.0));
        kept.gaps_in(range).into_iter().map(move |part| RangeChange::Gained(part, epoch))
    });
    lost.map(RangeChange::Lost).chain(gained).collect()
}
