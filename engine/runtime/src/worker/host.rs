//! What the packet routine sees of the process: the clock, the handler and local callers.

use std::{
    io::ErrorKind,
    mem,
    net::{SocketAddr, UdpSocket},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use nix::sys::time::TimeSpec;
use ringway_proto::{
    Time,
    data::{Delivery, Host, Outcome, RangeChange},
    wire::{
        client::FROM_NODE,
        frame::{self, Frame},
    },
};

use crate::{
    Handler, Message,
    handler::Surroundings,
    io::{clock, socket},
    mailbox::{Post, Shared},
};

pub(super) struct Process {
    handler: Option<Box<dyn Handler>>,
    surroundings: Surroundings,
    /// The kernel's tick at the last reading of the clock.
    tick: TimeSpec,
    index: u8,
    post: Arc<Post>,
    /// This turn's datagram for the in-process client.
    heard: Vec<u8>,
}

impl Process {
    pub(super) fn new(handler: Option<Box<dyn Handler>>, shared: &Shared, index: u8) -> Process {
        let mailbox = shared.shards[usize::from(index)].clone();
        Process {
            handler,
            surroundings: Surroundings { mailbox, client: shared.client.clone() },
            tick: clock::tick(),
            index,
            post: shared.post.clone(),
            heard: Vec::new(),
        }
    }

    /// Gives the in-process client what this turn has for it. False if there was no room.
    #[inline]
    pub(super) fn post_heard(&mut self) -> bool {
        self.heard.is_empty() || self.post.deliver(mem::take(&mut self.heard))
    }
}

impl Host for Process {
    #[inline]
    fn now(&mut self) -> Time {
        self.tick = clock::tick();
        clock::now()
    }

    #[inline]
    fn has_ticked(&mut self) -> bool {
        clock::tick() != self.tick
    }

    #[inline]
    fn handle(&mut self, delivery: Delivery<'_>, reply: &mut Vec<u8>) -> Outcome {
        let Some(handler) = &mut self.handler else { return Outcome::Failed };
        let mut outcome = Outcome::Done;
        let message = Message {
            delivery: &delivery,
            reply,
            outcome: &mut outcome,
            shard: &self.surroundings,
        };
        match catch_unwind(AssertUnwindSafe(|| handler.handle(message))) {
            // Once there is a `Responder`, the answer is up to it.
            Err(_) if outcome != Outcome::Later => Outcome::Failed,
            _ => outcome,
        }
    }

    fn hear(&mut self, frame: Frame<'_>) {
        if self.heard.is_empty() {
            self.heard = self.post.buffer();
            self.heard.extend([FROM_NODE, self.index]);
        }
        frame::put(&mut self.heard, frame.kind, frame.small, &[frame.body]);
    }

    fn is_bound(&mut self, address: SocketAddr) -> bool {
        let bound = UdpSocket::bind(socket::canonical(address));
        bound.is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
    }

    fn range_changed(&mut self, change: RangeChange) {
        let Some(handler) = &mut self.handler else { return };
        let told = catch_unwind(AssertUnwindSafe(|| match change {
            RangeChange::Gained(range, epoch) => handler.range_gained(range, epoch),
            RangeChange::Lost(range) => handler.range_lost(range),
        }));
        if told.is_err() {
            tracing::error!(?change, "the handler panicked on a range change");
        }
    }
}
