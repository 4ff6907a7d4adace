//! The stand-in application of `--counter`. It uses only the public API.

use crate::{Handler, Message, stateful};

pub(crate) fn counter() -> impl Handler {
    stateful(|count: &mut u64, message: Message| {
        *count += 1;
        message.reply(itoa::Buffer::new().format(*count));
    })
}
