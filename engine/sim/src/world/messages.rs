//! Client traffic, and the record of what became of each message.

use std::time::Duration;

use ringway_proto::{
    DropReason, Epoch, Id,
    limits::shard::PAYLOAD_BYTES_MAX,
    wire::client::{Command, Failure},
};

use super::{HostId, Task, Work, World};
use crate::check::{Breach, accounted, epochs::Epochs};

/// A payload starts with its message's number.
const NUMBER_BYTES: usize = size_of::<u64>();

/// One message, and what has become of it so far.
#[derive(Clone, Debug)]
pub struct Message {
    /// Where its key lives.
    pub key: Id,
    /// Whether its sender waits for a reply.
    pub is_request: bool,
    /// The size of its payload, and of its reply.
    pub payload_bytes: usize,
    /// Where it entered the ring.
    pub entry: HostId,
    /// When it entered.
    pub sent_at: Duration,
    /// The handler call that took it.
    pub call: Option<Call>,
    /// Why a node dropped it.
    pub dropped: Option<DropReason>,
    /// When the sender heard of it, and what.
    pub outcome: Option<(Duration, Result<Reply, Failure>)>,
}

impl Message {
    /// Whether it was handled and, if it is a request, answered.
    pub fn succeeded(&self) -> bool {
        self.call.is_some() && (!self.is_request || matches!(self.outcome, Some((_, Ok(_)))))
    }
}

/// A handler call.
#[derive(Clone, Debug)]
pub struct Call {
    /// Where it ran.
    pub host: HostId,
    /// When it began.
    pub at: Duration,
    /// The epoch that it was given.
    pub epoch: Epoch,
    /// Set if its lease was over when it ended, so that its reply must never leave.
    pub(crate) unfit_to_reply: Option<Breach>,
}

/// What came with a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The key's epoch at the owner.
    pub epoch: Epoch,
    /// Hops from the entry node to the owner.
    pub hops: u8,
}

/// Steady traffic: bursts of requests and one-way messages, mostly small.
#[derive(Clone, Debug)]
pub struct Load {
    /// The mean time between bursts.
    pub interval: Duration,
    /// The most messages in a burst. A burst enters at one node.
    pub burst: usize,
    /// How many distinct keys there are.
    pub keys: u32,
    /// Enter only at nodes that are ready and not leaving, as a client of `/readyz` would.
    pub ready_only: bool,
}

impl Default for Load {
    fn default() -> Load {
        Load { interval: Duration::from_millis(50), burst: 4, keys: 64, ready_only: true }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    pub messages: Vec<Message>,
    /// At most this many went down with a lost or refused datagram, or with a killed process.
    pub destroyed: u64,
    /// The epochs that handlers were given.
    pub epochs: Epochs,
    load: Option<Load>,
    load_round: u32,
}

/// The payload of message `number`, which its handler echoes.
pub(super) fn payload(number: usize, bytes: usize) -> Vec<u8> {
    let mut payload = (number as u64).to_le_bytes().to_vec();
    payload.resize(bytes, number as u8);
    payload
}

/// The number of the message with this payload.
pub(super) fn number(payload: &[u8]) -> Option<usize> {
    payload.first_chunk().map(|&number| u64::from_le_bytes(number) as usize)
}

impl World {
    /// Enters a request at a random shard of `entry`. Returns its index in [`World::messages`].
    pub fn request(&mut self, entry: HostId, key: &[u8]) -> usize {
        self.enter(entry, &[(key, true, NUMBER_BYTES)]);
        self.ledger.messages.len() - 1
    }

    /// Enters messages in one batch. Each is a key, whether it is a request, and a payload size
    /// from 8 bytes to the limit.
    pub fn enter(&mut self, entry: HostId, batch: &[(&[u8], bool, usize)]) {
        let mut frames = Vec::new();
        for &(key, is_request, payload_bytes) in batch {
            assert!(payload_bytes >= NUMBER_BYTES, "a payload must hold its message's number");
            let number = self.ledger.messages.len();
            let payload = &payload(number, payload_bytes);
            let command = match is_request {
                true => Command::Request { id: number as u64, key, payload, named: false },
                false => Command::Send { key, payload },
            };
            command.encode(&mut frames).expect("the key and the payload are within their limits");
            self.ledger.messages.push(Message {
                key: Id::of_key(key),
                is_request,
                payload_bytes,
                entry,
                sent_at: self.now,
                call: None,
                dropped: None,
                outcome: None,
            });
        }
        let shard = self.rng.u8(..self.hosts[entry].config.shards);
        self.turn(entry, shard, Work::Local(frames, batch.len() as u64));
    }

    /// Starts, replaces or stops steady traffic.
    pub fn set_load(&mut self, load: Option<Load>) {
        self.ledger.load = load;
        self.ledger.load_round += 1;
        self.agenda.push(self.now, Task::Load(self.ledger.load_round));
    }

    /// Every message so far, in the order sent.
    pub fn messages(&self) -> &[Message] {
        &self.ledger.messages
    }

    /// Whether every message so far is handled, counted as dropped, or explained by a fault.
    pub fn check_accounts(&self) -> Result<(), Breach> {
        accounted::check(&self.ledger.messages, self.ledger.destroyed)
    }

    pub(super) fn offer_load(&mut self, round: u32) {
        let Some(load) = self.ledger.load.clone().filter(|_| round == self.ledger.load_round)
        else {
            return;
        };
        let next = self.now + self.up_to(2 * load.interval);
        self.agenda.push(next, Task::Load(round));
        let running = self.running();
        let Some(entry) = self.rng.choice(running) else { return };
        if load.ready_only && (self.is_leaving(entry) || !self.is_ready(entry)) {
            return;
        }
        let count = self.rng.usize(1..=load.burst);
        let keys: Vec<_> = (0..count).map(|_| self.rng.u32(..load.keys).to_le_bytes()).collect();
        let batch = keys.iter().map(|key| {
            let most = if self.rng.u8(..100) == 0 { PAYLOAD_BYTES_MAX } else { 64 };
            (&key[..], self.rng.u8(..4) > 0, self.rng.usize(NUMBER_BYTES..=most))
        });
        let batch: Vec<_> = batch.collect();
        self.enter(entry, &batch);
    }
}
