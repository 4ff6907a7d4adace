//! One client's messages for a key are handled in the order of its calls.

use std::collections::{BTreeMap, BTreeSet};

use ringway_proto::{Epoch, Id};

use super::Breach;
use crate::world::{Message, ProgramId};

/// What has been handled so far.
#[derive(Default)]
pub struct Order {
    /// The latest message, its epoch and its `clockless`, for each client and key.
    latest: BTreeMap<(ProgramId, Id), (usize, Epoch, Option<ProgramId>)>,
    given_up: BTreeSet<usize>,
}

impl Order {
    /// Their client has lost their owner, which may yet handle them.
    pub fn give_up(&mut self, numbers: impl IntoIterator<Item = usize>) {
        self.given_up.extend(numbers);
    }

    /// Checks the call that has just taken message `number`. Messages are numbered as they are sent.
    pub fn observe(&mut self, number: usize, message: &Message) -> Result<(), Breach> {
        let (Some(client), Some(call)) = (message.client, &message.call) else { return Ok(()) };
        let this = (number, call.epoch, call.clockless);
        let latest = self.latest.entry((client, message.key)).or_insert(this);
        *latest = this.max(*latest);
        // An application without a clock may start a call after the key has gone from it.
        let is_stale = match call.epoch {
            Epoch(0) => call.clockless.is_some() && call.clockless != latest.2,
            epoch => call.is_outside && epoch < latest.1,
        };
        // One that was sent back unhandled starts afresh.
        let is_afresh = message.dropped.is_some();
        if latest.0 == number || is_stale || is_afresh || self.given_up.contains(&number) {
            return Ok(());
        }
        Err(Breach::new("in order", format!("{} has overtaken {number}, {message:?}", latest.0)))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};

    #[test]
    fn an_overtaken_message_of_the_same_client_and_key_fails() {
        let mut order = Order::default();
        let called = || Message { call: Some(call()), ..called() };
        assert!(order.observe(5, &called()).is_ok());
        assert!(order.observe(1, &handled()).is_ok());
        assert!(order.observe(2, &Message { key: Id::ONE, ..called() }).is_ok());
        assert!(order.observe(3, &called()).is_err());
        order.give_up([4]);
        assert!(order.observe(4, &called()).is_ok());
    }

    #[test]
    fn without_epochs_only_another_application_that_has_no_clock_may_be_late() {
        let by = |port: Option<u16>| {
            let clockless = port.map(|port| ProgramId { host: 1, port });
            let call =
                crate::world::Call { epoch: Epoch(0), is_outside: true, clockless, ..call() };
            Message { call: Some(call), ..called() }
        };
        let mut order = Order::default();
        assert!(order.observe(5, &by(Some(1))).is_ok());
        let verdicts = [Some(1), Some(2), None].map(|port| order.observe(1, &by(port)).is_ok());
        assert_eq!(verdicts, [false, true, false]);
    }
}
