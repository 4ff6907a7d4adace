//! The table on disk: a checksum, then the online owners.

use std::sync::Arc;

use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

use crate::{
    control::tables::protocol::Listing,
    limits::route::{TABLE_ENTRIES_MAX, TABLE_OVERFILL},
    wire::form::{Disk, Form},
};

/// Seeds the checksum, so that a file of another format fails it.
const FORMAT: u64 = 1;

/// Entries that are encoded at a time.
const PIECE_ENTRIES: usize = 256;

/// The owners of a table at one moment. It shares their entries with the table, and its bytes come
/// in pieces, since all of them may take megabytes.
#[derive(Debug)]
pub struct SavedTable(Vec<Arc<Listing>>);

impl SavedTable {
    pub(in crate::control::tables) fn of<'a>(
        entries: impl Iterator<Item = &'a Arc<Listing>>,
    ) -> SavedTable {
        SavedTable(entries.filter(|entry| entry.is_owner()).cloned().collect())
    }

    /// How many bytes it has, and those.
    pub fn pieces(&self) -> (usize, impl Iterator<Item = Vec<u8>>) {
        let body = self.0.chunks(PIECE_ENTRIES).map(|entries| {
            let mut piece = Vec::new();
            entries.iter().for_each(|entry| Form::<Disk>::put(entry, &mut piece));
            piece
        });
        let (mut checksum, mut len) = (Xxh3::with_seed(FORMAT), size_of::<u64>());
        for piece in body.clone() {
            checksum.update(&piece);
            len += piece.len();
        }
        (len, [checksum.digest().to_le_bytes().to_vec()].into_iter().chain(body))
    }

    /// All of its bytes at once.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.pieces().1.flatten().collect()
    }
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
