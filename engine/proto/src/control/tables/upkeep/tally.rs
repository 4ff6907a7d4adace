//! Whether a saved table is worth reconciling (F5), by the pages that a new node would fetch too.

use std::sync::Arc;

use crate::{control::tables::protocol::*, limits::route::HEADER_BYTES};

/// The request for a filter, its answer, and the filter's last levels.
const FILTER_BYTES: f64 = (2 * HEADER_BYTES + 256) as f64;
/// The most that the filter and the digests take for each node that is online.
const BYTES_AN_ONLINE_NODE: f64 = 2.5;
/// A saved entry is offered by its digest, and confirmed by a byte.
const BYTES_AN_OFFER: f64 = 5.0;
/// So many current entries in a sample may be luck.
const LUCK: usize = 2;
/// The gain must be this many times the cost, since both are estimates.
const MARGIN: f64 = 2.0;

/// What the pages so far have shown.
#[derive(Debug, Default)]
pub struct Tally {
    /// Their entries, and the bytes of those.
    online: usize,
    bytes: usize,
    /// The saved entries that they have replaced, and how many of those were current.
    saved: usize,
    current: usize,
}

impl Tally {
    pub fn count(&mut self, saved: &[Digest], page: &[Arc<Listing>], ring: u8) {
        self.online += page.len();
        self.bytes += page.iter().map(encoded_bytes).sum::<usize>();
        self.saved += saved.len();
        self.current += page.iter().filter(|entry| saved.contains(&entry.digest(ring))).count();
    }

    /// Whether the saved entries that are `left` will spare more than they cost.
    pub fn favours_filter(&self, left: usize) -> bool {
        let scale = left as f64 / self.saved.max(1) as f64;
        let entry_bytes = self.bytes as f64 / self.online.max(1) as f64;
        let gain = self.current.saturating_sub(LUCK) as f64 * scale * entry_bytes;
        let online = self.online as f64 * (1.0 + scale);
        gain > MARGIN
            * (FILTER_BYTES + online * BYTES_AN_ONLINE_NODE + left as f64 * BYTES_AN_OFFER)
    }
}
