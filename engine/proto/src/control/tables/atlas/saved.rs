//! The table on disk: a checksum, then the online owners.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    Name, Peer, Point,
    control::tables::protocol::{Life, Listing},
    limits::route::{TABLE_ENTRIES_MAX, TABLE_OVERFILL},
};

/// Seeds the checksum, so that a file of another format fails it.
const FORMAT: u64 = 1;

/// An entry in format 1. It has no role: one that was not the default fails its digest (F3), and
/// is fetched again.
#[derive(Serialize, Deserialize)]
struct SavedEntry {
    peer: Peer,
    name: Name,
    start: Point,
    starts: u32,
    returns: u32,
    moves: u32,
}

pub fn encode<'a>(entries: impl Iterator<Item = &'a Arc<Listing>>) -> Vec<u8> {
    let body = entries.filter(|entry| entry.is_owner()).fold(Vec::new(), |body, entry| {
        let Listing { peer, name, start, life: Life { starts, returns }, moves, .. } =
            Listing::clone(entry);
        let saved = SavedEntry { peer, name, start, starts, returns, moves };
        postcard::to_extend(&saved, body).expect("writing to memory cannot fail")
    });
    [&xxh3_64_with_seed(&body, FORMAT).to_le_bytes()[..], &body].concat()
}

/// `None` if the bytes are damaged or hold more than any table.
pub fn decode(bytes: &[u8]) -> Option<Vec<Arc<Listing>>> {
    let (checksum, mut body) = bytes.split_first_chunk()?;
    if u64::from_le_bytes(*checksum) != xxh3_64_with_seed(body, FORMAT) {
        return None;
    }
    let mut entries = Vec::new();
    while !body.is_empty() {
        if entries.len() == TABLE_ENTRIES_MAX * TABLE_OVERFILL {
            return None;
        }
        let (SavedEntry { peer, name, start, starts, returns, moves }, rest) =
            postcard::take_from_bytes(body).ok()?;
        entries.push(Arc::new(Listing::new(peer, name, start, Life { starts, returns }, moves)));
        body = rest;
    }
    Some(entries)
}
