//! What the packet routine sees of the process: the clock, the handler and local callers.

use std::{
    io::ErrorKind,
    mem,
    net::{SocketAddr, UdpSocket},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use nix::{sys::time::TimeSpec, time::ClockId};
use ringway_proto::{
    Keys, Time,
    data::{Delivery, Host, Keeper, Outcome, RangeChange, StateEvent},
    wire::{
        client::FROM_NODE,
        frame::{self, Frame},
    },
};

use crate::{
    Event, Handler, Message,
    handler::Surroundings,
    io::{clock, socket},
    mailbox::Shared,
    state::Guarded,
};

pub(super) struct Process {
    handler: Option<Guarded>,
    surroundings: Surroundings,
    /// The kernel's tick at the last reading of the clock.
    tick: TimeSpec,
    index: u8,
    shared: Arc<Shared>,
    /// This turn's datagram for the in-process client.
    heard: Vec<u8>,
}

impl Process {
    pub(super) fn new(
        handler: Option<Box<dyn Handler>>,
        shared: &Arc<Shared>,
        index: u8,
    ) -> Process {
        let mailbox = shared.shards[usize::from(index)].clone();
        Process {
            handler: handler.map(Guarded),
            surroundings: Surroundings {
                mailbox,
                client: shared.client.clone(),
                lost: Keys::default(),
            },
            tick: clock::tick(),
            index,
            shared: shared.clone(),
            heard: Vec::new(),
        }
    }

    /// Gives the in-process client what this turn has for it. False if there was no room.
    #[inline]
    pub(super) fn post_heard(&mut self) -> bool {
        self.heard.is_empty() || self.shared.post.deliver(mem::take(&mut self.heard))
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

    fn processor_time(&mut self) -> Option<Duration> {
        ClockId::CLOCK_THREAD_CPUTIME_ID.now().ok().map(Duration::from)
    }

    #[inline]
    fn handle(&mut self, delivery: Delivery<'_>, reply: &mut Vec<u8>) -> Outcome {
        let Some(Guarded(handler)) = &mut self.handler else { return Outcome::Failed };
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
            self.heard = self.shared.post.buffer();
            self.heard.extend([FROM_NODE, self.index]);
        }
        frame::put(&mut self.heard, frame.kind, frame.small, &[frame.body]);
    }

    fn keeper(&mut self) -> Option<&mut dyn Keeper> {
        let handler = self.handler.as_mut()?;
        handler.0.keeper().is_some().then_some(handler)
    }

    fn is_stateless(&self) -> bool {
        self.handler.as_ref().is_some_and(|Guarded(handler)| handler.is_stateless())
    }

    fn set_lost(&mut self, keys: &Keys) {
        self.surroundings.lost.clone_from(keys);
    }

    fn state_event(&mut self, event: StateEvent<'_>) {
        // Each is counted too, so a flood of them loses only detail.
        Event::of_state(self.index, event, |event| _ = self.shared.state_events.push(event));
        self.shared.control_bell.ring();
    }

    fn is_bound(&mut self, address: SocketAddr) -> bool {
        let bound = UdpSocket::bind(socket::canonical(address));
        bound.is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
    }

    fn range_changed(&mut self, change: RangeChange) {
        let Some(Guarded(handler)) = &mut self.handler else { return };
        let told = catch_unwind(AssertUnwindSafe(|| match change {
            RangeChange::Gained(range, epoch) => handler.range_gained(range, epoch),
            RangeChange::Lost(range) => handler.range_lost(range),
        }));
        if told.is_err() {
            tracing::error!(?change, "the handler panicked on a range change");
        }
    }
}
