//! Each message is handled or accounted for: no node loses one without counting it.

use super::Breach;
use crate::world::Message;

/// Checks messages that have had time to come to rest. Each must have been handled, counted as
/// dropped, or been inside something that a fault destroyed.
pub fn check(messages: &[Message]) -> Result<(), Breach> {
    let mut vanished = messages.iter().enumerate().filter(|(_, message)| {
        message.call.is_none() && message.dropped.is_none() && message.lost.is_none()
    });
    let Some((number, first)) = vanished.next() else { return Ok(()) };
    let count = vanished.count() + 1;
    let detail = format!("{count} messages vanished; the first is {number}, {first:?}");
    Err(Breach::new("accounted for", detail))
}

#[cfg(test)]
mod tests {
    use ringway_proto::DropReason;

    use super::{super::samples::*, *};
    use crate::world::Loss;

    #[test]
    fn the_loss_of_one_message_excuses_no_other() {
        let dropped = Message { dropped: Some(DropReason::HopLimit), ..sent() };
        let messages =
            [handled(), dropped, Message { lost: Some(Loss::Network), ..sent() }, sent()];
        assert!(check(&messages[..3]).is_ok());
        assert!(check(&messages).is_err());
    }
}
