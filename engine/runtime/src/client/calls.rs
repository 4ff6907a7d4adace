//! The requests that wait for their replies.

use std::collections::HashMap;

use futures_channel::oneshot;
use ringway_proto::{
    Time,
    limits::shard::QUEUE_TIME_MAX,
    wire::client::{
        Command, {self},
    },
};

use crate::{Failure, Reply, RequestError, keys::random, limits::CALLS_MAX};

pub(super) type Outcome = oneshot::Receiver<Result<Reply, RequestError>>;

/// Whoever waits for one reply. Dropping this tells it that the node has stopped.
pub(crate) struct Caller {
    sender: oneshot::Sender<Result<Reply, RequestError>>,
    /// No handler may start on the request after this.
    start_by: Time,
}

impl Caller {
    pub(super) fn new(start_by: Time) -> (Caller, Outcome) {
        let (sender, outcome) = oneshot::channel();
        (Caller { sender, start_by }, outcome)
    }

    pub(crate) fn complete(self, result: Result<client::Reply<'_>, Failure>) {
        _ = self.sender.send(result.map_err(RequestError::Failed).and_then(|reply| {
            let owner = reply.owner.and_then(|name| name.parse().ok());
            Ok(Reply {
                payload: reply.payload.into(),
                owner: owner.ok_or(RequestError::Malformed)?,
                epoch: reply.epoch,
                hops: reply.hops,
            })
        }));
    }
}

pub(crate) struct Calls {
    callers: HashMap<u64, Caller>,
    next_id: u64,
    /// Insertions until those who have given up are next swept out.
    until_sweep: usize,
}

impl Calls {
    pub(crate) fn new() -> Calls {
        // Replies to an earlier client or node at this address may still be under way.
        Calls { callers: HashMap::new(), next_id: u64::from_ne_bytes(random()), until_sweep: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.callers.len()
    }

    /// The commands that make a request. If too many wait already, or it is too late to start,
    /// the caller is told `Busy` instead.
    pub(crate) fn request<'a>(
        &mut self,
        now: Time,
        caller: Caller,
        key: &'a [u8],
        payload: &'a [u8],
    ) -> Option<[Option<Command<'a>>; 2]> {
        let left = caller.start_by - now;
        if left.is_zero() {
            caller.complete(Err(Failure::Busy));
            return None;
        }
        let within = Command::Within { millis: left.as_millis() as u32 };
        let request = Command::Request { id: self.insert(caller)?, key, payload, named: true };
        Some([(left < QUEUE_TIME_MAX).then_some(within), Some(request)])
    }

    fn insert(&mut self, caller: Caller) -> Option<u64> {
        if self.until_sweep == 0 {
            self.callers.retain(|_, caller| !caller.sender.is_canceled());
            // A sweep visits every bucket, so this keeps its cost to a few for each insertion.
            self.until_sweep = (self.callers.capacity() / 16).max(64);
        }
        self.until_sweep -= 1;
        if self.callers.len() == CALLS_MAX {
            caller.complete(Err(Failure::Busy));
            return None;
        }
        self.next_id = self.next_id.wrapping_add(1);
        self.callers.insert(self.next_id, caller);
        Some(self.next_id)
    }

    pub(crate) fn remove(&mut self, id: u64) -> Option<Caller> {
        self.callers.remove(&id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_tables_begin_with_the_same_id() {
        let first_id = || Calls::new().insert(Caller::new(Time::NEVER).0);
        assert_ne!(first_id(), first_id());
    }

    #[test]
    fn callers_that_gave_up_take_no_room_and_live_ones_are_bounded() {
        let mut calls = Calls::new();
        for _ in 0..10_000 {
            assert!(calls.insert(Caller::new(Time::NEVER).0).is_some());
        }
        assert!(calls.len() <= 64, "{}", calls.len());
        let (callers, mut outcomes): (Vec<_>, Vec<_>) =
            (0..=CALLS_MAX).map(|_| Caller::new(Time::NEVER)).unzip();
        assert_eq!(
            callers.into_iter().filter_map(|caller| calls.insert(caller)).count(),
            CALLS_MAX
        );
        let refused = outcomes.pop().unwrap().try_recv();
        assert_eq!(refused, Ok(Some(Err(RequestError::Failed(Failure::Busy)))));
    }
}
