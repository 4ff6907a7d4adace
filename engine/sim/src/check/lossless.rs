//! Graceful changes alone lose nothing.

use super::Breach;
use crate::world::Message;

/// Checks that every message was handled, and that every request got its reply.
pub fn check<'a>(messages: impl IntoIterator<Item = &'a Message>) -> Result<(), Breach> {
    let mut lost = messages.into_iter().filter(|message| !message.succeeded());
    let Some(first) = lost.next() else { return Ok(()) };
    let count = lost.count() + 1;
    Err(Breach::new("lossless", format!("{count} messages failed; the first is {first:?}")))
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
