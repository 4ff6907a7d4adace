//! No message is handled twice, and what a caller is told about it is true.

use ringway_proto::wire::client::Failure;

use super::Breach;
use crate::world::{Call, Message, Reply};

fn breach(message: &Message, what: &str) -> Result<(), Breach> {
    Err(Breach::new("at most once", format!("{what}: {message:?}")))
}

/// Checks a new handler call against the message's record.
pub fn check_call(message: &Message, call: &Call) -> Result<(), Breach> {
    let refused =
        matches!(message.outcome, Some((_, Err(failure))) if !failure.may_have_been_handled());
    // A client may send again what a node has dropped.
    let is_dropped = message.dropped.is_some() && message.client.is_none();
    if message.call.is_some() {
        breach(message, &format!("n{} handles it again", call.host))
    } else if is_dropped || refused {
        breach(message, &format!("n{} handles it after it was dropped", call.host))
    } else {
        Ok(())
    }
}

/// Checks what the caller is told against the message's record.
pub fn check_outcome(message: &Message, outcome: Result<Reply, Failure>) -> Result<(), Breach> {
    let true_to_the_record = match outcome {
        Ok(reply) => message.call.as_ref().is_some_and(|call| call.epoch == reply.epoch),
        Err(failure) => failure.may_have_been_handled() || message.call.is_none(),
    };
    let is_awaited = message.is_request || message.client.is_some();
    match is_awaited && message.outcome.is_none() && true_to_the_record {
        true => Ok(()),
        false => breach(message, &format!("the caller is told {outcome:?}")),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ringway_proto::{DropReason, Epoch};

    use super::{super::samples::*, *};

    #[test]
    fn a_second_call_or_one_after_a_drop_fails() {
        let refused = Some((Duration::ZERO, Err(Failure::Busy)));
        assert!(check_call(&sent(), &call()).is_ok());
        assert!(check_call(&handled(), &call()).is_err());
        assert!(
            check_call(&Message { dropped: Some(DropReason::HopLimit), ..sent() }, &call())
                .is_err()
        );
        assert!(check_call(&Message { outcome: refused, ..sent() }, &call()).is_err());
        assert!(check_call(&Message { outcome: refused, ..called() }, &call()).is_err());
    }

    #[test]
    fn an_untrue_or_repeated_outcome_fails() {
        assert!(check_outcome(&handled(), Ok(REPLY)).is_ok());
        assert!(check_outcome(&sent(), Ok(REPLY)).is_err());
        assert!(check_outcome(&answered(), Ok(REPLY)).is_err());
        assert!(check_outcome(&handled(), Ok(Reply { epoch: Epoch(9), ..REPLY })).is_err());
        assert!(check_outcome(&handled(), Err(Failure::LeaseEnded)).is_ok());
        assert!(check_outcome(&handled(), Err(Failure::Retry)).is_err());
    }
}
