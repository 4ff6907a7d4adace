//! Puts together what was split to fit into datagrams.

use std::time::Duration;

use crate::{DropCounts, DropReason, Endpoint, Time};

/// A piece starts with the number of its split, the size of the whole and its own offset.
pub const HEAD_BYTES: usize = 8;

pub fn head(number: u32, total: usize, offset: usize) -> [u8; HEAD_BYTES] {
    debug_assert!(offset < total && total <= u16::MAX.into());
    (u64::from(number) | (total as u64) << 32 | (offset as u64) << 48).to_le_bytes()
}

struct Partial {
    name: (Endpoint, u32),
    bytes: Vec<u8>,
    /// The replay window lets no piece in twice, so counting is enough.
    missing: usize,
    expiry: Time,
}

pub struct Reassembly {
    /// Oldest first.
    partials: Vec<Partial>,
    free: Vec<Vec<u8>>,
    bound: usize,
    bytes_max: usize,
    patience: Duration,
}

impl Reassembly {
    /// For up to `bound` wholes at a time.
    pub fn new(bound: usize, bytes_max: usize, patience: Duration) -> Reassembly {
        Reassembly { partials: Vec::new(), free: Vec::new(), bound, bytes_max, patience }
    }

    /// Takes a piece with its head, and returns the whole if that completes it.
    pub fn add(
        &mut self,
        now: Time,
        from: Endpoint,
        piece: &[u8],
        drops: &mut DropCounts,
    ) -> Result<Option<Vec<u8>>, DropReason> {
        let (&head, piece) = piece.split_first_chunk().ok_or(DropReason::Malformed)?;
        let head = u64::from_le_bytes(head);
        let (name, total) = ((from, head as u32), usize::from((head >> 32) as u16));
        if total > self.bytes_max {
            return Err(DropReason::TooLarge);
        }
        let index = self.partials.iter().rposition(|partial| partial.name == name);
        let index = index.unwrap_or_else(|| {
            if self.partials.len() == self.bound {
                self.give_up_oldest(drops);
            }
            let mut bytes = self.free.pop().unwrap_or_else(|| Vec::with_capacity(self.bytes_max));
            bytes.clear();
            bytes.resize(total, 0);
            self.partials.push(Partial {
                name,
                bytes,
                missing: total,
                expiry: now + self.patience,
            });
            self.partials.len() - 1
        });
        let (partial, offset) = (&mut self.partials[index], (head >> 48) as usize);
        let place = partial.bytes.get_mut(offset..offset + piece.len());
        place.ok_or(DropReason::Malformed)?.copy_from_slice(piece);
        partial.missing = partial.missing.checked_sub(piece.len()).ok_or(DropReason::Malformed)?;
        Ok((partial.missing == 0).then(|| self.partials.remove(index).bytes))
    }

    /// Takes the buffer of a whole back, so that the next need not allocate.
    pub fn recycle(&mut self, bytes: Vec<u8>) {
        self.free.push(bytes);
    }

    fn give_up_oldest(&mut self, drops: &mut DropCounts) {
        self.free.push(self.partials.remove(0).bytes);
        drops.add(DropReason::Incomplete, 1);
    }

    pub fn expire(&mut self, now: Time, drops: &mut DropCounts) {
        while self.partials.first().is_some_and(|partial| partial.expiry <= now) {
            self.give_up_oldest(drops);
        }
    }

    pub fn due(&self) -> Time {
        self.partials.first().map_or(Time::NEVER, |partial| partial.expiry)
    }

    pub fn len(&self) -> usize {
        self.partials.len()
    }
}
