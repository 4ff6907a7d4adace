//! The application around a shard: a handler that echoes, and a witness of all that it sees.

use std::{mem, time::Duration};

use ringway_proto::{
    DropReason, Id, Keys, Time,
    data::{self, Delivery, Keeper, Outcome, StateEvent, Token},
    wire::frame::{self, Frame},
};

use super::{Call, Cargo, Clock, Ledger, Loss, ledger::Receiver, memory::Memory};
use crate::check::Breach;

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

/// The state of one shard's handler, and the keys that may have lost theirs.
#[derive(Default)]
pub(super) struct Kept {
    memory: Memory,
    lost: Keys,
}

/// One turn of one shard. A blocking call moves the turn's clock ahead of the world's. That is
/// faithful, since a shard learns nothing new during a turn, and its output waits for the end.
pub(super) struct Witness<'a> {
    pub node: Receiver,
    pub clock: Clock,
    pub handler: Handler,
    /// True time, as the shard has lived it.
    pub at: Duration,
    pub rng: &'a mut fastrand::Rng,
    pub ledger: &'a mut Ledger,
    pub kept: Option<&'a mut Kept>,
    /// Answers to give later: when, for which delivery, and to which message.
    pub deferred: Vec<(Duration, Token, usize)>,
    pub verdict: Result<(), Breach>,
    /// What the shard's application has handed back.
    pub handed_back: Vec<usize>,
    /// Frames for the client in the node's process.
    pub heard: Vec<u8>,
    /// The process has ended, and the shard turns only to show what it held.
    pub is_post_mortem: bool,
    /// Of the datagram that the shard is reading.
    reading: Cargo,
}

impl<'a> Witness<'a> {
    pub fn new(
        node: Receiver,
        (clock, handler): (Clock, Handler),
        at: Duration,
        rng: &'a mut fastrand::Rng,
        ledger: &'a mut Ledger,
    ) -> Witness<'a> {
        let (deferred, handed_back, heard, is_post_mortem, reading) = Default::default();
        Witness {
            node,
            clock,
            handler,
            at,
            rng,
            ledger,
            kept: None,
            deferred,
            verdict: Ok(()),
            handed_back,
            heard,
            is_post_mortem,
            reading,
        }
    }

    /// The shard takes a datagram with this cargo.
    pub fn read(&mut self, cargo: Cargo) {
        self.end_read();
        match cargo {
            Cargo::HandBack(number) => self.handed_back.push(number),
            Cargo::Answer(number) => self.ledger.finish(number, self.node.host, self.at),
            _ => {}
        }
        self.reading = cargo;
    }

    /// The shard is done with a datagram, which it has opened unless it has rejected it.
    pub fn end_read(&mut self) {
        mem::take(&mut self.reading).note_read(self.ledger, self.at);
    }

    /// Ends the handling of a message, and returns its reply.
    pub fn finish(&mut self, number: usize) -> Vec<u8> {
        self.ledger.finish(number, self.node.host, self.at);
        self.ledger.payload(number)
    }

    fn begin(&mut self, delivery: &Delivery) -> Result<usize, Breach> {
        let (&Delivery { key, is_request, payload, epoch, .. }, at) = (delivery, self.at);
        let number = self.ledger.deliver(at, self.node, epoch, (key, is_request, payload))?;
        let (host, is_outside) = (self.node.host, false);
        let call = Call { host, at, epoch, is_outside, clockless: None, unfit_to_reply: None };
        self.ledger.begin(number, call)?;
        if let Some(Kept { memory, lost }) = &mut self.kept {
            let found = memory.visit(key, number, lost.contains(Id::of_key(key)));
            self.ledger.visit(number, (self.node.host, 0), found)?;
        }
        Ok(number)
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
        if self.is_post_mortem {
            self.dropped(DropReason::ShuttingDown, delivery.payload);
            return Outcome::Later;
        }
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

    fn hear(&mut self, frame: Frame<'_>) {
        frame::put(&mut self.heard, frame.kind, frame.small, &[frame.body]);
    }

    fn keeper(&mut self) -> Option<&mut dyn Keeper> {
        self.kept.as_mut().map(|kept| &mut kept.memory as _)
    }

    fn set_lost(&mut self, keys: &Keys) {
        self.kept.iter_mut().for_each(|kept| kept.lost.clone_from(keys));
    }

    fn state_event(&mut self, event: StateEvent<'_>) {
        self.ledger.note(self.node.host, format_args!("{event:?}"));
    }

    fn rejected(&mut self, reason: DropReason) {
        mem::take(&mut self.reading).lose(self.ledger, Loss::Unreadable(reason));
    }

    fn dropped(&mut self, reason: DropReason, payload: &[u8]) {
        match self.ledger.identify(payload) {
            Ok(number) if self.is_post_mortem => self.ledger.lose([number], Loss::ProcessEnded),
            Ok(number) => {
                self.ledger.note(self.node.host, format_args!("message {number} is {reason:?}"));
                self.ledger.messages[number].dropped = Some(reason);
            }
            Err(breach) => self.fail(breach),
        }
    }
}
