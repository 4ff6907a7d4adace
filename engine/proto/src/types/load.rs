//! The work that a node's keys cause, as its shards measure it.

use std::{fmt, ops::Deref};

use crate::{Time, limits::KEY_BYTES_MAX};

/// What one shard, or a whole node, did in about a second. Counts are for one second.
///
/// *Work* is in seconds a second: the handler's time, with each message counted as
/// [`MESSAGE_WORK`](crate::limits::load::MESSAGE_WORK) at least. So quick handlers are weighed by
/// their messages, and slow ones by their time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Load {
    /// When the measurement ended.
    pub ended: Time,
    /// Messages given to the handler or to the server behind a gateway. It is exact.
    pub messages: f64,
    /// Messages refused because the handler was behind. They are in no other figure.
    pub shed: f64,
    /// Datagrams and messages that went no further, for that or any other reason.
    pub dropped: f64,
    /// The bytes of the messages that waited at the end.
    pub queued_bytes: u64,
    /// The calls that had no answer then.
    pub open_calls: u64,
    /// The share of the time in which the shard worked or waited for its handler's answers, from
    /// 0 to 1. A node's is that of its busiest shard.
    pub busy: f64,
    /// The work of all keys, which is the sum over `spots`.
    pub work: f64,
    /// Where on the ring the work fell, by rising position. It is a sample, in which a key turns up
    /// as often as its work makes likely, and stands for the keys around it that do not.
    pub spots: Vec<Spot>,
    /// The keys with the most work, the hottest first.
    pub hot_keys: Vec<HotKey>,
}

/// Work at one place on the ring.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spot {
    /// The [prefix](crate::Id::prefix) of a key's ID.
    pub position: u64,
    /// As [`Load::work`].
    pub work: f64,
    /// Messages a second.
    pub messages: f64,
}

/// A key that causes much work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HotKey {
    /// The key, or the name of a StatsD metric.
    pub key: KeyBytes,
    /// Its place and its load.
    pub spot: Spot,
    /// It causes most of the work of a shard that cannot keep up, so no move can help it.
    pub is_too_hot: bool,
}

/// A key in place, which is copied with no allocation. It is users' data: any bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KeyBytes {
    len: u8,
    bytes: [u8; KEY_BYTES_MAX],
}

impl KeyBytes {
    /// As much of `key` as a key may have.
    pub fn new(key: &[u8]) -> KeyBytes {
        let (len, mut bytes) = (key.len().min(KEY_BYTES_MAX), [0; KEY_BYTES_MAX]);
        bytes[..len].copy_from_slice(&key[..len]);
        KeyBytes { len: len as u8, bytes }
    }
}

impl Deref for KeyBytes {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

impl fmt::Debug for KeyBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.escape_ascii())
    }
}
