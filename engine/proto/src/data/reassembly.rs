//! Puts split messages together.

use crate::{
    DropCounts, DropReason, Endpoint, Occupancy, Time,
    limits::shard::{PAYLOAD_BYTES_MAX, REASSEMBLIES_MAX, REASSEMBLY_TIME_MAX},
    wire::frame::{Fields, HEAD_BYTES},
};

/// A frame's head, the split's number, its size and this piece's offset.
pub(super) const FRAGMENT_HEAD_BYTES: usize = HEAD_BYTES + 8;

/// Room for a context, a key and a name besides the payload.
const SPLIT_BYTES_MAX: usize = PAYLOAD_BYTES_MAX + 512;

struct Partial {
    name: (Endpoint, u32),
    bytes: Vec<u8>,
    /// The replay window lets no piece in twice, so counting is enough.
    missing: usize,
    expiry: Time,
}

#[derive(Default)]
pub(super) struct Reassembly {
    /// Oldest first.
    partials: Vec<Partial>,
    free: Vec<Vec<u8>>,
}

impl Reassembly {
    /// Takes the body of a fragment frame, and returns the frames that it completes.
    /// Give the buffer back with [`Reassembly::recycle`].
    pub fn add(
        &mut self,
        now: Time,
        from: Endpoint,
        body: &[u8],
        drops: &mut DropCounts,
    ) -> Result<Option<Vec<u8>>, DropReason> {
        let mut fields = Fields(body);
        let name = (from, fields.u32()?);
        let (total, offset) = (usize::from(fields.u16()?), usize::from(fields.u16()?));
        let piece = fields.0;
        if total > SPLIT_BYTES_MAX {
            return Err(DropReason::TooLarge);
        }
        let index = self.partials.iter().rposition(|partial| partial.name == name);
        let index = index.unwrap_or_else(|| {
            if self.partials.len() == REASSEMBLIES_MAX {
                self.give_up_oldest(drops);
            }
            let mut bytes = self.free.pop().unwrap_or_else(|| Vec::with_capacity(SPLIT_BYTES_MAX));
            bytes.clear();
            bytes.resize(total, 0);
            let expiry = now + REASSEMBLY_TIME_MAX;
            self.partials.push(Partial { name, bytes, missing: total, expiry });
            self.partials.len() - 1
        });
        let partial = &mut self.partials[index];
        let place = partial.bytes.get_mut(offset..offset + piece.len());
        place.ok_or(DropReason::Malformed)?.copy_from_slice(piece);
        partial.missing = partial.missing.checked_sub(piece.len()).ok_or(DropReason::Malformed)?;
        Ok((partial.missing == 0).then(|| self.partials.remove(index).bytes))
    }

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

    pub fn occupancy(&self) -> Occupancy {
        Occupancy { name: "split_messages", len: self.partials.len(), bound: REASSEMBLIES_MAX }
    }
}
