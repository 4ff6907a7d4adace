//! What the packet routine sees of the process: the clock, the handler and local callers.

use std::{
    io::ErrorKind,
    net::{SocketAddr, UdpSocket},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use ringway_proto::{
    Time,
    data::{Delivery, Host, Outcome, RangeChange},
    wire::client::{Failure, Reply},
};

use crate::{
    Handler, Message,
    client::calls::Calls,
    io::{clock, socket},
    mailbox::Mailbox,
};

pub(super) struct Process {
    pub handler: Option<Box<dyn Handler>>,
    pub calls: Calls,
    pub mailbox: Arc<Mailbox>,
}

impl Host for Process {
    #[inline]
    fn now(&mut self) -> Time {
        clock::now()
    }

    #[inline]
    fn handle(&mut self, delivery: Delivery<'_>, reply: &mut Vec<u8>) -> Outcome {
        let Some(handler) = &mut self.handler else { return Outcome::Failed };
        let mut outcome = Outcome::Done;
        let message =
            Message { delivery: &delivery, reply, outcome: &mut outcome, mailbox: &self.mailbox };
        match catch_unwind(AssertUnwindSafe(|| handler.handle(message))) {
            // Once there is a `Responder`, the answer is up to it.
            Err(_) if outcome != Outcome::Later => Outcome::Failed,
            _ => outcome,
        }
    }

    fn complete(&mut self, id: u64, result: Result<Reply<'_>, Failure>) {
        if let Some(caller) = self.calls.remove(id) {
            caller.complete(result);
        }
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
