//! What a handler that keeps state does for its shard.

use crate::Served;

/// The state of one shard's keys, as the node needs it to move that with the keys.
///
/// A keeper drops no state because its keys are no longer served: the node takes it, or says that
/// it is stale. All calls come on the shard's thread, between messages.
pub trait Keeper {
    /// Shows `visit` some of the keys, and returns the cursor for the next, or 0 after the last.
    /// The first cursor is 0. Each key that has state or is busy from the first call to the last
    /// must be shown at least once. The shard waits meanwhile, so keep a call to some thousand keys.
    fn list(&mut self, cursor: u64, visit: &mut dyn FnMut(&[u8])) -> u64;

    /// Appends a key's state to `out`, and removes it.
    fn give(&mut self, key: &[u8], out: &mut Vec<u8>) -> Given;

    /// Replaces a key's state, before its first message here. Returns whether the bytes were of use.
    fn restore(&mut self, key: &[u8], state: &[u8]) -> bool;

    /// Drops a key's state, even if the key is busy.
    fn forget(&mut self, key: &[u8]);

    /// Names some keys whose messages come next, so that their state can be fetched into the
    /// processor's cache together. It need do nothing.
    fn prefetch(&mut self, _keys: &[&[u8]]) {}

    /// Says which keys are leased, and have nothing here but their latest state. Only those may act
    /// by themselves, as on a timer, and each only until its lease ends.
    #[doc(hidden)]
    fn set_live(&mut self, _live: &[Served]) {}
}

/// What came of [`Keeper::give`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Given {
    /// The state is written, and removed.
    State,
    /// The key has none.
    Nothing,
    /// It is in use. The node asks again each millisecond, and gives it up for lost after 10 s.
    Busy,
    /// It could not be saved, and is removed.
    Failed,
}
