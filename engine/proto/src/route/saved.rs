//! The table on disk: a checksum, then the online entries.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Entry;
use crate::limits::route::{TABLE_ENTRIES_MAX, TABLE_OVERFILL};

/// Seeds the checksum, so that a file of another format fails it.
const FORMAT: u64 = 1;

pub(super) fn encode<'a>(entries: impl Iterator<Item = &'a Arc<Entry>>) -> Vec<u8> {
    let body = entries.fold(Vec::new(), |body, entry| {
        postcard::to_extend(entry, body).expect("writing to memory cannot fail")
    });
    [&xxh3_64_with_seed(&body, FORMAT).to_le_bytes()[..], &body].concat()
}

/// `None` if the bytes are damaged or hold more than any table.
pub(super) fn decode(bytes: &[u8]) -> Option<Vec<Arc<Entry>>> {
    let (checksum, mut body) = bytes.split_first_chunk()?;
    if u64::from_le_bytes(*checksum) != xxh3_64_with_seed(body, FORMAT) {
        return None;
    }
    let mut entries = Vec::new();
    while !body.is_empty() {
        if entries.len() == TABLE_ENTRIES_MAX * TABLE_OVERFILL {
            return None;
        }
        let entry;
        (entry, body) = postcard::take_from_bytes(body).ok()?;
        entries.push(entry);
    }
    Some(entries)
}
