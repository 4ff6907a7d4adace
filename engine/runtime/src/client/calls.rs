//! Those in this process who wait for replies.

use futures_channel::oneshot;
use ringway_proto::{
    Time,
    client::{self, CallError},
    wire::client::{self as wire, Command, Failure},
};

use crate::{Reply, keys::random};

pub(super) type Outcome = Result<Reply, CallError>;

/// Whoever waits for one reply. Dropping this tells it that the node has stopped.
pub(crate) struct Caller {
    sender: oneshot::Sender<Outcome>,
    start_by: Time,
}

impl Caller {
    pub(super) fn new(start_by: Time) -> (Caller, oneshot::Receiver<Outcome>) {
        let (sender, outcome) = oneshot::channel();
        (Caller { sender, start_by }, outcome)
    }

    pub(crate) fn complete(self, result: Result<wire::Reply<'_>, Failure>) {
        self.tell(owned(result));
    }

    pub(super) fn tell(self, outcome: Outcome) {
        _ = self.sender.send(outcome);
    }
}

impl client::Requester for Caller {
    fn start_by(&self) -> Time {
        self.start_by
    }

    fn has_given_up(&self, _: Time) -> bool {
        self.sender.is_canceled()
    }
}

/// Copies an answer out of its datagram.
pub(super) fn owned(result: Result<wire::Reply<'_>, Failure>) -> Outcome {
    let wire::Reply { payload, owner, epoch, hops, .. } = result?;
    let owner = owner.and_then(|name| name.parse().ok()).ok_or(CallError::Malformed)?;
    Ok(Reply { payload: payload.into(), owner, epoch, hops })
}

/// The callers that wait on one shard.
pub(crate) struct Calls(client::Calls<Caller>);

impl Calls {
    pub(crate) fn new() -> Calls {
        Calls(client::Calls::new(u64::from_ne_bytes(random())))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.waiting()
    }

    /// The commands that make a request, unless the caller has been told `Busy`.
    pub(crate) fn request<'a>(
        &mut self,
        now: Time,
        caller: Caller,
        key: &'a [u8],
        payload: &'a [u8],
    ) -> Option<[Option<Command<'a>>; 2]> {
        let commands = self.0.request(now, caller, key, payload);
        commands.map_err(|caller| caller.complete(Err(Failure::Busy))).ok()
    }

    pub(crate) fn remove(&mut self, id: u64) -> Option<Caller> {
        self.0.remove(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::CALLS_MAX;

    fn request(calls: &mut Calls) -> (Option<Command<'static>>, oneshot::Receiver<Outcome>) {
        let (caller, outcome) = Caller::new(Time::NEVER);
        (calls.request(Time::ZERO, caller, b"", b"").and_then(|[_, request]| request), outcome)
    }

    #[test]
    fn no_two_tables_begin_with_the_same_id() {
        assert_ne!(request(&mut Calls::new()).0, request(&mut Calls::new()).0);
    }

    #[test]
    fn callers_that_gave_up_take_no_room_and_live_ones_are_bounded() {
        let mut calls = Calls::new();
        assert!((0..10_000).all(|_| request(&mut calls).0.is_some()));
        assert!(calls.len() <= 64, "{}", calls.len());
        let mut live: Vec<_> = (0..=CALLS_MAX).map(|_| request(&mut calls)).collect();
        assert_eq!(live.iter().filter(|(request, _)| request.is_some()).count(), CALLS_MAX);
        assert_eq!(live.pop().unwrap().1.try_recv(), Ok(Some(Err(Failure::Busy.into()))));
    }
}
