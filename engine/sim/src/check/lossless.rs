//! Graceful changes alone lose nothing.

use super::Breach;
use crate::world::Message;

/// Checks that every message was handled, and that every request got its reply.
pub fn check(messages: &[Message]) -> Result<(), Breach> {
    let mut lost = messages.iter().filter(|message| !message.succeeded());
    let Some(first) = lost.next() else { return Ok(()) };
    let (count, all) = (lost.count() + 1, messages.len());
    Err(Breach::new(
        "lossless",
        format!("{count} of {all} messages failed; the first is {first:?}"),
    ))
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};

    #[test]
    fn a_missing_call_or_reply_fails() {
        assert!(check(&[answered(), Message { is_request: false, ..handled() }]).is_ok());
        assert!(check(&[answered(), handled()]).is_err());
        assert!(check(&[Message { is_request: false, ..sent() }]).is_err());
    }
}
