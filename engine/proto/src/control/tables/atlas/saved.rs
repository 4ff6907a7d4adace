//! The table on disk: a checksum, then the online owners.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    control::tables::protocol::Listing,
    limits::route::{TABLE_ENTRIES_MAX, TABLE_OVERFILL},
    wire::form::{Disk, Form},
};

/// Seeds the checksum, so that a file of another format fails it.
const FORMAT: u64 = 1;

/// Room for most entries, so that a large table is not copied as it grows.
const ENTRY_BYTES: usize = 96;

pub fn encode<'a>(count: usize, entries: impl Iterator<Item = &'a Arc<Listing>>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(count * ENTRY_BYTES);
    bytes.extend(0u64.to_le_bytes());
    entries.filter(|entry| entry.is_owner()).for_each(|entry| Form::<Disk>::put(entry, &mut bytes));
    let (checksum, body) = bytes.split_at_mut(size_of::<u64>());
    checksum.copy_from_slice(&xxh3_64_with_seed(body, FORMAT).to_le_bytes());
    bytes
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
