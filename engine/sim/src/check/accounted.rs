//! Each message is handled or accounted for: no node loses one without counting it, and every
//! call of a client ends in time.

use std::time::Duration;

use ringway_proto::limits::client::TIMEOUT_DEFAULT;

use super::Breach;
use crate::world::Message;

/// A call's timeout, by a clock that may be slow and a timer that may be coarse.
pub const CALL_TIME_MAX: Duration = TIMEOUT_DEFAULT.saturating_add(Duration::from_millis(100));

/// Checks messages that have had time to come to rest.
pub fn check(messages: &[Message]) -> Result<(), Breach> {
    let mut vanished = messages.iter().enumerate().filter(|(_, it)| !is_accounted_for(it));
    let Some((number, first)) = vanished.next() else { return Ok(()) };
    let count = vanished.count() + 1;
    let detail = format!("{count} messages vanished; the first is {number}, {first:?}");
    Err(Breach::new("accounted for", detail))
}

fn is_accounted_for(message: &Message) -> bool {
    let is_handled_or_destroyed = message.call.is_some() || message.lost.is_some();
    if message.client.is_none() {
        return is_handled_or_destroyed || message.dropped.is_some();
    }
    // A node's count excuses nothing here: the caller must learn of it.
    let is_told = message.is_request || message.outcome.is_some();
    message.ended.is_some_and(|at| at - message.sent_at <= CALL_TIME_MAX)
        && (is_handled_or_destroyed || is_told)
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

    #[test]
    fn a_call_must_end_in_time_and_a_send_be_handled_or_given_up() {
        let ended = |at| Message { ended: Some(at), ..called() };
        assert!(check(&[ended(TIMEOUT_DEFAULT)]).is_ok());
        assert!(check(&[ended(2 * TIMEOUT_DEFAULT)]).is_err());
        assert!(check(&[Message { call: Some(call()), ..called() }]).is_err());
        let left = Message { is_request: false, ..ended(Duration::ZERO) };
        assert!(check(&[Message { lost: Some(Loss::GivenUp), ..left.clone() }]).is_ok());
        assert!(check(&[Message { dropped: Some(DropReason::HopLimit), ..left }]).is_err());
    }
}
