//! Each message is handled or accounted for: no node loses one without counting it.

use super::Breach;
use crate::world::Message;

/// Checks messages that have had time to come to rest. Datagrams are sealed, so those that the
/// network or a crash destroyed are known only by number: `destroyed` is the most there can be.
pub fn check(messages: &[Message], destroyed: u64) -> Result<(), Breach> {
    let vanished =
        messages.iter().filter(|message| message.call.is_none() && message.dropped.is_none());
    let vanished: Vec<&Message> = vanished.collect();
    if vanished.len() as u64 <= destroyed {
        return Ok(());
    }
    let (count, last) = (vanished.len(), vanished[vanished.len() - 1]);
    let detail = format!(
        "{count} messages vanished, but faults explain only {destroyed}; the last is {last:?}"
    );
    Err(Breach::new("accounted for", detail))
}

#[cfg(test)]
mod tests {
    use ringway_proto::DropReason;

    use super::{super::samples::*, *};

    #[test]
    fn a_message_that_vanishes_with_no_fault_fails() {
        let messages =
            [handled(), Message { dropped: Some(DropReason::HopLimit), ..sent() }, sent()];
        assert!(check(&messages, 1).is_ok());
        assert!(check(&messages, 0).is_err());
    }
}
