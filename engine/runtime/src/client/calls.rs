//! The requests that wait for their replies.

use std::collections::HashMap;

use futures_channel::oneshot;
use ringway_proto::wire::client;

use crate::{Failure, Reply, RequestError, limits::CALLS_MAX};

pub(super) type Outcome = oneshot::Receiver<Result<Reply, RequestError>>;

/// Whoever waits for one reply. Dropping this tells it that the node has stopped.
pub(crate) struct Caller(oneshot::Sender<Result<Reply, RequestError>>);

impl Caller {
    pub(super) fn new() -> (Caller, Outcome) {
        let (sender, outcome) = oneshot::channel();
        (Caller(sender), outcome)
    }

    pub(crate) fn complete(self, result: Result<client::Reply<'_>, Failure>) {
        _ = self.0.send(result.map_err(RequestError::Failed).and_then(|reply| {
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
    pub(crate) fn new(first_id: u64) -> Calls {
        Calls { callers: HashMap::new(), next_id: first_id, until_sweep: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.callers.len()
    }

    /// The request's ID. If too many wait already, the caller is told `Busy` instead.
    pub(crate) fn insert(&mut self, caller: Caller) -> Option<u64> {
        if self.until_sweep == 0 {
            self.callers.retain(|_, caller| !caller.0.is_canceled());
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
    fn callers_that_gave_up_take_no_room_and_live_ones_are_bounded() {
        let mut calls = Calls::new(0);
        for _ in 0..10_000 {
            assert!(calls.insert(Caller::new().0).is_some());
        }
        assert!(calls.len() <= 64, "{}", calls.len());
        let (callers, mut outcomes): (Vec<_>, Vec<_>) =
            (0..=CALLS_MAX).map(|_| Caller::new()).unzip();
        assert_eq!(
            callers.into_iter().filter_map(|caller| calls.insert(caller)).count(),
            CALLS_MAX
        );
        let refused = outcomes.pop().unwrap().try_recv();
        assert_eq!(refused, Ok(Some(Err(RequestError::Failed(Failure::Busy)))));
    }
}
