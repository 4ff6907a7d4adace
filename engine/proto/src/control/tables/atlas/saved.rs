//! The table on disk: a checksum, then the online owners.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    control::tables::protocol::Listing,
    limits::route::{TABLE_ENTRIES_MAX, TABLE_OVERFILL},
    wire::form::{self, Disk, Form},
};

/// Seeds the checksum, so that a file of another format fails it.
const FORMAT: u64 = 1;

pub fn encode<'a>(entries: impl Iterator<Item = &'a Arc<Listing>>) -> Vec<u8> {
    let owners = entries.filter(|entry| entry.is_owner());
    let body: Vec<u8> = owners.flat_map(form::encode::<Disk>).collect();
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
        entries.push(Form::<Disk>::take(&mut body)?);
    }
    Some(entries)
}
