//! A shard's send buffers: free, lent to batches, ready to send, or away at another shard.

use std::collections::VecDeque;

use super::batch::{BUFFER_BYTES, Batch, Destination, Recipient};
use crate::{
    DropReason, Occupancy,
    data::{Parcel, Port, ShardConfig, Transmit},
    limits::shard::{PARCELS_EAGER, PARCELS_MAX, READY_SENDS_MAX},
    wire::frame::Remote,
};

#[derive(Default)]
pub(in crate::data) struct Buffers {
    shard: u8,
    /// The most recently used comes last, since it is likeliest to be in the cache.
    free: Vec<Vec<u8>>,
    /// How many of those have lain there since the last trim.
    unneeded: usize,
    /// Buffers in batches and transmits.
    lent: usize,
    lent_max: usize,
    /// Buffers in parcels for each shard, the open one included.
    away: Vec<usize>,
    ready: Vec<Transmit>,
    /// Whom to seal for, for each of the last transmits in `ready`.
    unsealed: Vec<Option<Recipient>>,
    parcels: VecDeque<Parcel>,
}

impl Buffers {
    pub fn new(config: &ShardConfig, shards: u8) -> Buffers {
        let (shard, lent_max, away) = (config.index, config.send_buffers, vec![0; shards.into()]);
        Buffers { shard, lent_max, away, ..Buffers::default() }
    }

    /// Gives `batch` an empty buffer, and sends what it held.
    pub(super) fn renew(&mut self, batch: &mut Batch) -> Result<(), DropReason> {
        self.finish(batch);
        let (count, bound, reason) = match batch.to {
            Destination::Shard(shard) => {
                (&mut self.away[usize::from(shard)], PARCELS_MAX, DropReason::ShardQueueFull)
            }
            _ => (&mut self.lent, self.lent_max, DropReason::SendQueueFull),
        };
        if *count >= bound {
            return Err(reason);
        }
        *count += 1;
        batch.bytes = self.free.pop().unwrap_or_else(|| Vec::with_capacity(BUFFER_BYTES));
        batch.bytes.clear();
        self.unneeded = self.unneeded.min(self.free.len());
        Ok(())
    }

    /// Turns what `batch` holds into a transmit or a parcel.
    pub(super) fn finish(&mut self, batch: &mut Batch) {
        if !batch.is_open() {
            return;
        }
        let (messages, from_gateways) = (batch.messages, std::mem::take(&mut batch.from_gateways));
        let passes = if let Destination::Server(.., passes) = batch.to { passes } else { 0 };
        let (bytes, segment_bytes) = batch.take();
        let (port, Remote { address: to, local }) = match batch.to {
            Destination::Peer(_, address) => (Port::Data, Remote { address, local: None }),
            Destination::Client(remote, _) => (Port::Client, remote),
            Destination::Visitor(remote, _) => (Port::Data, remote),
            Destination::Plain(port, remote) => (port, remote),
            Destination::Server(port, address, _) => (port, Remote { address, local: None }),
            Destination::Shard(to) => {
                let awaited = self.away[usize::from(to)] >= PARCELS_EAGER;
                return self.parcels.push_back(Parcel { from: self.shard, to, awaited, bytes });
            }
        };
        self.ready.push(Transmit {
            port,
            to,
            local,
            bytes,
            segment_bytes,
            messages,
            from_gateways,
            passes,
        });
        self.unsealed.push(batch.to.sealed_for());
    }

    /// Whether `shard` has so many parcels that the open one should fill up first.
    pub fn is_holding_back(&self, shard: u8) -> bool {
        self.away[usize::from(shard)] > PARCELS_EAGER
    }

    /// Whether a quarter of the buffers are in use.
    pub fn is_busy(&self) -> bool {
        self.lent >= self.lent_max / 4
    }

    /// Whether, with that many `batches`, what is ready should leave before more is written.
    #[inline]
    pub fn is_crowded(&self, batches: usize) -> bool {
        self.ready.len() >= READY_SENDS_MAX || self.lent.max(batches) >= self.lent_max / 2
    }

    pub fn is_idle(&self) -> bool {
        self.lent == 0 && self.parcels.is_empty()
    }

    /// Passes each new transmit to `seal`.
    pub fn seal(&mut self, mut seal: impl FnMut(&mut Transmit, Option<Recipient>)) {
        let first = self.ready.len() - self.unsealed.len();
        for (transmit, endpoint) in self.ready[first..].iter_mut().zip(self.unsealed.drain(..)) {
            seal(transmit, endpoint);
        }
    }

    pub fn transmits(&self) -> &[Transmit] {
        &self.ready[..self.ready.len() - self.unsealed.len()]
    }

    pub fn clear_transmits(&mut self) {
        let sent = self.transmits().len();
        self.lent -= sent;
        self.free.extend(self.ready.drain(..sent).map(|transmit| transmit.bytes));
    }

    pub fn poll_parcel(&mut self) -> Option<Parcel> {
        self.parcels.pop_front()
    }

    /// Sends a parcel that has been read back to its sender, or takes in one that has come home.
    pub fn recycle(&mut self, mut parcel: Parcel) {
        if parcel.bytes.is_empty() {
            self.away[usize::from(parcel.from)] -= 1;
            self.free.push(parcel.bytes);
        } else {
            parcel.bytes.clear();
            self.parcels.push_back(Parcel { from: self.shard, to: parcel.from, ..parcel });
        }
    }

    /// Frees the buffers that have not been needed since the last call, but for a turn's worth.
    pub fn trim(&mut self) {
        self.free.drain(..self.unneeded.saturating_sub(READY_SENDS_MAX));
        self.unneeded = self.free.len();
    }

    pub fn occupancy(&self) -> [Occupancy; 2] {
        let parcels = self.away.iter().sum();
        [
            Occupancy { name: "send_buffers", len: self.lent, bound: self.lent_max },
            Occupancy { name: "parcels", len: parcels, bound: PARCELS_MAX * self.away.len() },
        ]
    }
}
