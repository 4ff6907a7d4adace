//! One client's messages for a key are handled in the order of its calls.

use std::collections::BTreeMap;

use ringway_proto::Id;

use super::Breach;
use crate::world::{Message, ProgramId};

/// The latest message that has been handled, for each client and key.
#[derive(Default)]
pub struct Order(BTreeMap<(ProgramId, Id), usize>);

impl Order {
    /// Checks the call that takes message `number`. Messages are numbered as they are sent.
    pub fn observe(&mut self, number: usize, message: &Message) -> Result<(), Breach> {
        let Some(client) = message.client else { return Ok(()) };
        let latest = self.0.entry((client, message.key)).or_insert(number);
        *latest = number.max(*latest);
        // One that was sent back unhandled starts afresh.
        if *latest == number || message.dropped.is_some() {
            return Ok(());
        }
        Err(Breach::new("in order", format!("{latest} has overtaken {number}, {message:?}")))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};

    #[test]
    fn an_overtaken_message_of_the_same_client_and_key_fails() {
        let mut order = Order::default();
        assert!(order.observe(5, &called()).is_ok());
        assert!(order.observe(1, &sent()).is_ok());
        assert!(order.observe(2, &Message { key: Id::ONE, ..called() }).is_ok());
        assert!(order.observe(3, &called()).is_err());
    }
}
