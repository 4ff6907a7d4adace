//! The application around a shard: a handler that echoes, and a witness of all that it sees.

use std::time::Duration;

use ringway_proto::{
    DropReason, Id, Range, Time,
    data::{
        Delivery, Outcome, Token, {self},
    },
    snapshot::Snapshot,
    wire::client::{
        Failure, {self},
    },
};

use super::{
    Call, Clock, HostId, Reply,
    messages::{Ledger, number, payload},
};
use crate::check::{Breach, at_most_once, epochs::Tenure, single_owner::Owners};

/// How a host's handler behaves. By default it answers at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Handler {
    /// The share of calls that block their shard.
    pub blocking: f64,
    /// The share of calls that put their answer off.
    pub deferring: f64,
    /// How long either takes at most.
    pub slowness: Duration,
}

/// One turn of one shard. A blocking call moves the turn's clock ahead of the world's. That is
/// faithful, since a shard learns nothing new during a turn, and its output waits for the end.
pub(super) struct Witness<'a> {
    pub host: HostId,
    pub clock: Clock,
    pub handler: Handler,
    pub snapshot: &'a Snapshot,
    pub exclusive: bool,
    /// True time, as the shard has lived it.
    pub at: Duration,
    pub rng: &'a mut fastrand::Rng,
    pub ledger: &'a mut Ledger,
    pub owners: &'a Owners,
    /// Answers to give later: when, for which delivery, and to which message.
    pub deferred: Vec<(Duration, Token, usize)>,
    /// Messages that the shard has reported as dropped.
    pub dropped: u64,
    /// The messages in the datagram that it is reading.
    pub reading: u64,
    pub verdict: Result<(), Breach>,
}

impl Witness<'_> {
    /// Ends the handling of a message, and returns its reply.
    pub fn finish(&mut self, number: usize) -> Vec<u8> {
        let message = &mut self.ledger.messages[number];
        if let Some(call) = &mut message.call {
            let fit = self.owners.check_reply(self.host, message.key, call.at, self.at);
            call.unfit_to_reply = fit.err().filter(|_| self.exclusive);
        }
        payload(number, message.payload_bytes)
    }

    fn begin(&mut self, delivery: &Delivery) -> Result<usize, Breach> {
        let (key, epoch) = (Id::of_key(delivery.key), delivery.epoch);
        let number = self.intact(delivery.payload)?;
        let call = Call { host: self.host, at: self.at, epoch, unfit_to_reply: None };
        let message = &mut self.ledger.messages[number];
        if (message.key, message.is_request) != (key, delivery.is_request) {
            return Err(Breach::new("intact", format!("{message:?} arrived as {delivery:?}")));
        }
        at_most_once::check_call(message, &call)?;
        message.call = Some(call);
        self.owners.check_call(self.host, key, epoch, self.at)?;
        if self.exclusive {
            let (cluster, holder) = (self.snapshot.cluster, self.snapshot.me.session);
            let range = Range::new(key, key + Id::ONE);
            self.ledger.epochs.observe(Tenure { cluster, holder, range, epoch })?;
        }
        Ok(number)
    }

    fn conclude(&mut self, id: u64, result: Result<client::Reply, Failure>) -> Result<(), Breach> {
        if let Ok(reply) = result
            && self.intact(reply.payload)? as u64 != id
        {
            return Err(Breach::new("intact", format!("request {id} got another's reply")));
        }
        let message = &mut self.ledger.messages[id as usize];
        let outcome = result.map(|reply| Reply { epoch: reply.epoch, hops: reply.hops });
        at_most_once::check_outcome(message, outcome)?;
        message.outcome = Some((self.at, outcome));
        let unfit = message.call.as_ref().and_then(|call| call.unfit_to_reply.clone());
        unfit.filter(|_| outcome.is_ok()).map_or(Ok(()), Err)
    }

    /// The number of the message whose payload this is, byte for byte.
    fn intact(&self, bytes: &[u8]) -> Result<usize, Breach> {
        let sent = |&number: &usize| {
            let message = self.ledger.messages.get(number);
            message.is_some_and(|message| bytes == payload(number, message.payload_bytes))
        };
        let detail = || format!("n{} saw {} bytes that nobody sent", self.host, bytes.len());
        number(bytes).filter(sent).ok_or_else(|| Breach::new("intact", detail()))
    }

    fn fail(&mut self, breach: Breach) {
        if self.verdict.is_ok() {
            self.verdict = Err(breach);
        }
    }
}

impl data::Host for Witness<'_> {
    fn now(&mut self) -> Time {
        self.clock.read(self.at)
    }

    fn handle(&mut self, delivery: Delivery<'_>, reply: &mut Vec<u8>) -> Outcome {
        let number = match self.begin(&delivery) {
            Ok(number) => number,
            Err(breach) => {
                self.fail(breach);
                return Outcome::Failed;
            }
        };
        let Handler { blocking, deferring, slowness } = self.handler;
        let (draw, span) = (self.rng.f64(), slowness.mul_f64(self.rng.f64()));
        if draw < deferring {
            self.deferred.push((self.at + span, delivery.token, number));
            return Outcome::Later;
        } else if draw < deferring + blocking {
            self.at += span;
        }
        reply.extend(self.finish(number));
        Outcome::Done
    }

    fn complete(&mut self, id: u64, result: Result<client::Reply<'_>, Failure>) {
        if let Err(breach) = self.conclude(id, result) {
            self.fail(breach);
        }
    }

    /// The datagram is counted, but its messages cannot be.
    fn rejected(&mut self, _: DropReason) {
        self.ledger.destroyed += self.reading;
    }

    fn dropped(&mut self, reason: DropReason, payload: &[u8]) {
        self.dropped += 1;
        match self.intact(payload) {
            Ok(number) => self.ledger.messages[number].dropped = Some(reason),
            Err(breach) => self.fail(breach),
        }
    }
}
