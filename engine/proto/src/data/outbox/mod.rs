//! Everything that a shard has yet to send: one open batch for each destination.

mod batch;
mod write;

use std::{collections::VecDeque, net::SocketAddr};

pub(super) use batch::Destination;
use batch::{BUFFER_BYTES, Batch};
use hashbrown::HashTable;

use super::{Parcel, Port, ShardConfig, Transmit};
use crate::{
    DropReason, Endpoint, Occupancy, Peer,
    limits::shard::{PARCELS_EAGER, PARCELS_MAX, READY_SENDS_MAX},
    wire::frame::Remote,
};

/// A slot is an index into the open batches, good until the next flush.
pub(super) struct Outbox {
    shard: u8,
    datagram_bytes: usize,
    batches: Vec<Batch>,
    slots: HashTable<usize>,
    /// Guesses at peers' slots, by hash, which spare most messages the table.
    guesses: [u16; 256],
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
    unsealed: Vec<Option<Endpoint>>,
    parcels: VecDeque<Parcel>,
    /// Whether the last flush kept lines back.
    lingering: bool,
    /// The context that was last written, and its stamp.
    context: Vec<u8>,
    context_stamp: u64,
    /// A context and a frame, while they are being split.
    scratch: Vec<u8>,
    splits: u32,
}

impl Outbox {
    pub fn new(config: &ShardConfig, shards: u8) -> Outbox {
        Outbox {
            shard: config.index,
            datagram_bytes: config.datagram_bytes,
            batches: Vec::new(),
            slots: HashTable::new(),
            guesses: [0; _],
            free: Vec::new(),
            unneeded: 0,
            lent: 0,
            lent_max: config.send_buffers,
            away: vec![0; shards.into()],
            ready: Vec::new(),
            unsealed: Vec::new(),
            parcels: VecDeque::new(),
            lingering: false,
            context: Vec::new(),
            context_stamp: 0,
            scratch: Vec::new(),
            splits: 0,
        }
    }

    /// As [`Outbox::slot`], without building an address for a peer that has a batch.
    #[inline(always)]
    pub fn peer_slot(&mut self, peer: &Peer, shard: u8) -> usize {
        let endpoint = Endpoint { session: peer.session, shard };
        let guess = usize::from((peer.session.0 as u8).wrapping_add(shard));
        let slot = usize::from(self.guesses[guess]);
        if self
            .batches
            .get(slot)
            .is_some_and(|batch| matches!(batch.to, Destination::Peer(to, _) if to == endpoint))
        {
            return slot;
        }
        let slot = self.find_peer_slot(peer, shard);
        self.guesses[guess] = slot as u16;
        slot
    }

    #[inline(never)]
    fn find_peer_slot(&mut self, peer: &Peer, shard: u8) -> usize {
        self.slot(Destination::Peer(Endpoint { session: peer.session, shard }, peer.data_address()))
    }

    #[inline]
    pub fn slot(&mut self, to: Destination) -> usize {
        match self.slots.find(hash(&to), |&slot| self.batches[slot].to == to) {
            Some(&slot) => slot,
            None => self.add_slot(to),
        }
    }

    #[inline(never)]
    fn add_slot(&mut self, to: Destination) -> usize {
        self.batches.push(Batch::new(to, self.datagram_bytes));
        self.index(self.batches.len() - 1);
        self.batches.len() - 1
    }

    fn index(&mut self, slot: usize) {
        let hash_of = |&slot: &usize| hash(&self.batches[slot].to);
        self.slots.insert_unique(hash_of(&slot), slot, hash_of);
    }

    /// Gives the batch in `slot` an empty buffer, and sends what it held.
    fn renew(&mut self, slot: usize) -> Result<&mut Batch, DropReason> {
        self.finish(slot);
        let batch = &mut self.batches[slot];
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
        Ok(batch)
    }

    fn finish(&mut self, slot: usize) {
        let batch = &mut self.batches[slot];
        if !batch.is_open() {
            return;
        }
        let (messages, from_gateways) = (batch.messages, std::mem::take(&mut batch.from_gateways));
        let passes = if let Destination::Server(.., passes) = batch.to { passes } else { 0 };
        let (bytes, segment_bytes) = batch.take();
        let (port, Remote { address: to, local }) = match batch.to {
            Destination::Peer(_, address) => (Port::Data, Remote { address, local: None }),
            Destination::Client(remote, _) => (Port::Client, remote),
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

    /// Finishes every batch that is due, and passes each new transmit to `seal`.
    /// Returns whether any StatsD lines stopped lingering.
    pub fn flush(
        &mut self,
        lines_due: bool,
        mut seal: impl FnMut(&mut Transmit, Option<Endpoint>),
    ) -> bool {
        let lines_due = lines_due || self.lent >= self.lent_max / 4;
        let mut lines_left = false;
        self.lingering = false;
        for slot in 0..self.batches.len() {
            let batch = &self.batches[slot];
            let only_lines = batch.is_open() && !batch.urgent;
            match batch.to {
                Destination::Shard(to) if self.away[usize::from(to)] > PARCELS_EAGER => continue,
                Destination::Shard(_) => {}
                _ if only_lines && !lines_due => {
                    self.lingering = true;
                    continue;
                }
                _ => lines_left |= only_lines,
            }
            self.finish(slot);
        }
        self.batches.retain(Batch::is_open);
        self.slots.clear();
        (0..self.batches.len()).for_each(|slot| self.index(slot));

        let first = self.ready.len() - self.unsealed.len();
        for (transmit, endpoint) in self.ready[first..].iter_mut().zip(self.unsealed.drain(..)) {
            seal(transmit, endpoint);
        }
        lines_left
    }

    pub fn wants_flush(&self) -> bool {
        self.ready.len() >= READY_SENDS_MAX
            || self.lent.max(self.batches.len()) >= self.lent_max / 2
    }

    pub fn is_lingering(&self) -> bool {
        self.lingering
    }

    pub fn is_empty(&self) -> bool {
        self.lent == 0 && self.parcels.is_empty() && !self.batches.iter().any(Batch::is_open)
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

#[inline]
fn mix(value: u64) -> u64 {
    let product = u128::from(value) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

#[inline]
fn hash(to: &Destination) -> u64 {
    match *to {
        Destination::Peer(endpoint, _) => {
            mix(endpoint.session.0.wrapping_add(endpoint.shard.into()))
        }
        Destination::Shard(shard) => mix(shard.into()),
        Destination::Server(Port::Session(slot), ..) => mix(u64::from(slot) << 8),
        Destination::Server(_, address, _) => hash_address(address),
        Destination::Client(remote, _) | Destination::Plain(_, remote) => {
            hash_address(remote.address)
        }
    }
}

/// No defence against chosen addresses, but the table lasts only for one turn.
#[inline]
fn hash_address(address: SocketAddr) -> u64 {
    let ip = match address {
        SocketAddr::V4(address) => address.ip().to_bits().into(),
        SocketAddr::V6(address) => {
            let bits = address.ip().to_bits();
            mix((bits >> 64) as u64) ^ bits as u64
        }
    };
    mix(ip ^ u64::from(address.port()) << 48)
}
