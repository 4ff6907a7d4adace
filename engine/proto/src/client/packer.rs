//! Puts frames into datagrams, seals them, and joins those that one system call can send.

use std::net::SocketAddr;

use crate::{
    Endpoint, Time,
    limits::{
        client::LINKS_MAX,
        shard::{SEGMENTS_MAX, UDP_BYTES_MAX},
    },
    seal::ClientSeal,
    support::Table,
    wire::{
        client,
        frame::{self, kind},
    },
};

/// One send: at most 64 datagrams and 65,507 bytes.
#[derive(Clone, Debug)]
pub struct Sending {
    /// A client port or a data port.
    pub to: SocketAddr,
    /// The shard that the datagrams are for.
    pub shard: u8,
    /// The datagrams, end to end.
    pub bytes: Vec<u8>,
    /// The size of each but the last, which may be shorter. For a lone datagram, its size.
    pub segment_bytes: usize,
}

/// A shard, and the port at which it is given a datagram.
#[derive(Clone, Copy)]
pub(super) struct Gate {
    pub address: SocketAddr,
    pub shard: Endpoint,
    pub is_data_port: bool,
}

/// Buffers that are kept for the next sends.
const SPARE_MAX: usize = 64;

pub(super) struct Packer {
    pub seal: Option<ClientSeal>,
    /// Whether calls may wait for a busy shard's answer, so as to share datagrams.
    pub corks: bool,
    /// What each shard wants to hear on its client port and on its data port.
    proofs: Table<[u64; 2]>,
    sendings: Vec<Sending>,
    spare: Vec<Vec<u8>>,
    datagrams: u64,
}

impl Packer {
    pub fn new(seal: Option<ClientSeal>) -> Packer {
        let proofs = Table::new(LINKS_MAX);
        Packer { seal, corks: true, proofs, sendings: Vec::new(), spare: Vec::new(), datagrams: 0 }
    }

    /// The bytes of a datagram that belong to none of its frames.
    pub fn overhead(&self) -> usize {
        let sealing = self.seal.as_ref().map(ClientSeal::overhead);
        client::HEADER_BYTES + sealing.map_or(0, |room| room.0 + frame::HEAD_BYTES + 8 + room.1)
    }

    /// Returns whether that is news.
    pub fn take_challenge(&mut self, shard: Endpoint, is_data_port: bool, proof: u64) -> bool {
        let known = &mut self.proofs.get_or(shard, Default::default)[usize::from(is_data_port)];
        std::mem::replace(known, proof) != proof
    }

    /// Adds the one frame that `encode` appends.
    #[inline]
    pub fn push(&mut self, gate: Gate, encode: impl FnOnce(&mut Vec<u8>)) {
        match self.seal.is_some() {
            true => self.push_sealed(gate, encode),
            false => self.push_plain(gate, encode),
        }
    }

    /// Plain datagrams stay on loopback, where one large one is cheapest.
    #[inline]
    fn push_plain(&mut self, gate: Gate, encode: impl FnOnce(&mut Vec<u8>)) {
        let header = client::header(gate.shard.shard);
        let is_there = |it: &Sending| (it.to, it.shard) == (gate.address, gate.shard.shard);
        let open = self.sendings.iter().rposition(is_there);
        let index = open.unwrap_or_else(|| self.start(gate.address, gate.shard.shard, &header));
        let sending = &mut self.sendings[index];
        encode(&mut sending.bytes);
        if sending.bytes.len() <= UDP_BYTES_MAX {
            sending.segment_bytes = sending.bytes.len();
        } else {
            let start = sending.segment_bytes;
            self.split_off(index, start, &header);
        }
    }

    #[inline]
    fn push_sealed(&mut self, gate: Gate, encode: impl FnOnce(&mut Vec<u8>)) {
        let goes_on = self.sendings.last().is_some_and(|last| {
            let (bytes, step) = (last.bytes.len(), last.segment_bytes);
            (last.to, last.shard) == (gate.address, gate.shard.shard)
                && bytes.is_multiple_of(step)
                && bytes + step <= UDP_BYTES_MAX.min(SEGMENTS_MAX * step)
        });
        self.datagrams += u64::from(goes_on);
        let index = match goes_on {
            true => self.sendings.len() - 1,
            false => self.start(gate.address, gate.shard.shard, &[]),
        };
        let (Some(seal), sending) = (&mut self.seal, &mut self.sendings[index]) else { return };
        let (start, (before, after)) = (sending.bytes.len(), seal.overhead());
        let proof = self.proofs.get(gate.shard).map_or(0, |it| it[usize::from(gate.is_data_port)]);
        sending.bytes.resize(start + before, 0);
        sending.bytes.extend_from_slice(&client::header(gate.shard.shard));
        frame::put(&mut sending.bytes, kind::PROOF, 0, &[&proof.to_le_bytes()]);
        encode(&mut sending.bytes);
        sending.bytes.resize(sending.bytes.len() + after, 0);
        seal.seal_for(gate.shard, &mut sending.bytes[start..]);
        if start == 0 {
            sending.segment_bytes = sending.bytes.len();
        } else if sending.bytes.len() - start > sending.segment_bytes {
            self.datagrams -= 1;
            self.split_off(index, start, &[]);
        }
    }

    /// Begins a send with these bytes, and returns its place.
    pub fn start(&mut self, to: SocketAddr, shard: u8, first: &[u8]) -> usize {
        let mut bytes = self.spare.pop().unwrap_or_default();
        bytes.clear();
        bytes.extend_from_slice(first);
        self.sendings.push(Sending { to, shard, bytes, segment_bytes: first.len() });
        self.datagrams += 1;
        self.sendings.len() - 1
    }

    /// Moves the bytes of a send from `start` on into a new one, after `header`.
    #[cold]
    fn split_off(&mut self, index: usize, start: usize, header: &[u8]) {
        let new = self.start(self.sendings[index].to, self.sendings[index].shard, header);
        let [old, new] = self.sendings.get_disjoint_mut([index, new]).expect("one is new");
        new.bytes.extend(old.bytes.drain(start..));
        new.segment_bytes = new.bytes.len();
    }

    pub fn sendings(&self) -> &[Sending] {
        &self.sendings
    }

    pub fn clear(&mut self) {
        let room = SPARE_MAX - self.spare.len();
        self.spare.extend(self.sendings.drain(..).rev().take(room).map(|sending| sending.bytes));
    }

    pub fn datagrams(&self) -> u64 {
        self.datagrams
    }

    /// Forgets the shards that have had nothing since the last call.
    pub fn trim(&mut self, now: Time) {
        self.proofs.sweep(|_, _| {});
        self.seal.iter_mut().for_each(|seal| seal.retire_idle(now));
    }
}
