//! One client's messages for a key are handled in the order of its calls.

use std::collections::BTreeMap;

use ringway_proto::{Epoch, Id};

use super::Breach;
use crate::world::{Message, ProgramId};

/// The latest message that has been handled and its epoch, for each client and key.
#[derive(Default)]
pub struct Order(BTreeMap<(ProgramId, Id), (usize, Epoch)>);

impl Order {
    /// Checks the call that has just taken message `number`. Messages are numbered as they are sent.
    pub fn observe(&mut self, number: usize, message: &Message) -> Result<(), Breach> {
        let (Some(client), Some(call)) = (message.client, &message.call) else { return Ok(()) };
        let latest = self.0.entry((client, message.key)).or_insert((number, call.epoch));
        *latest = (number, call.epoch).max(*latest);
        // An application without a clock may start a call after the key has gone from it.
        let is_stale = call.is_outside && call.epoch < latest.1;
        // One that was sent back unhandled starts afresh.
        if latest.0 == number || is_stale || message.dropped.is_some() {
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
    }
}
