//! The open batches, by destination. A slot is an index into them, good until the next flush.

use std::net::SocketAddr;

use hashbrown::HashTable;

use super::batch::{Batch, Destination};
use crate::{Endpoint, Peer, data::Port, support::mix};

pub(super) struct Batches {
    all: Vec<Batch>,
    slots: HashTable<usize>,
    /// Guesses at peers' slots, by hash, which spare most messages the table.
    guesses: [u16; 256],
    datagram_bytes: usize,
}

impl std::ops::Deref for Batches {
    type Target = [Batch];
    #[inline(always)]
    fn deref(&self) -> &[Batch] {
        &self.all
    }
}

impl std::ops::DerefMut for Batches {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Batch] {
        &mut self.all
    }
}

impl Batches {
    pub fn new(datagram_bytes: usize) -> Batches {
        Batches { all: Vec::new(), slots: HashTable::new(), guesses: [0; _], datagram_bytes }
    }

    /// As [`Batches::slot`], without building an address for a peer that has a batch.
    #[inline(always)]
    pub fn peer_slot(&mut self, peer: &Peer, shard: u8) -> usize {
        let endpoint = Endpoint { session: peer.session, shard };
        let guess = usize::from((peer.session.0 as u8).wrapping_add(shard));
        let slot = usize::from(self.guesses[guess]);
        if self
            .all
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
        match self.slots.find(hash(&to), |&slot| self.all[slot].to == to) {
            Some(&slot) => slot,
            None => self.add_slot(to),
        }
    }

    #[inline(never)]
    fn add_slot(&mut self, to: Destination) -> usize {
        self.all.push(Batch::new(to, self.datagram_bytes));
        self.index(self.all.len() - 1);
        self.all.len() - 1
    }

    fn index(&mut self, slot: usize) {
        let hash_of = |&slot: &usize| hash(&self.all[slot].to);
        self.slots.insert_unique(hash_of(&slot), slot, hash_of);
    }

    /// Forgets the batches that hold nothing, which moves the others.
    pub fn compact(&mut self) {
        self.all.retain(Batch::is_open);
        self.slots.clear();
        (0..self.all.len()).for_each(|slot| self.index(slot));
    }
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
        Destination::Client(remote, _)
        | Destination::Visitor(remote, _)
        | Destination::Plain(_, remote) => hash_address(remote.address),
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
