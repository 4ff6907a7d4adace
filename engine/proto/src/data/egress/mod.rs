//! The way out: finds the batch that a frame belongs in, and seals the batches at a turn's end.

mod batch;
mod batches;
mod buffers;
mod outbox;

pub(super) use self::{
    batch::{Destination, Recipient},
    outbox::Outbox,
};
use super::{
    ShardConfig, Transmit,
    gateway::tally::SentTallies,
    return_address::{Leg, ReturnAddress},
    seals::Seals,
};
use crate::{
    DropReason, Endpoint, Peer, Time,
    limits::shard::{DIRECT_HOPS_MAX, HOPS_MAX},
    snapshot::Snapshot,
    wire::frame::{Caller, Context, Entry, Pieces, Trail, kind},
};

pub(super) struct Egress {
    pub outbox: Outbox,
    me: Entry,
    last_address: ReturnAddress,
    /// The stamp of the address that was last answered in this turn, or zero, and its batch.
    reply_slot: (u64, usize),
    tallies: SentTallies,
    linger: std::time::Duration,
    next_lines: Time,
}

impl Egress {
    pub fn new(config: &ShardConfig, node: &Peer) -> Egress {
        let endpoint = Endpoint { session: node.session, shard: config.index };
        let me = Entry { endpoint, address: node.data_address() };
        let context = Context { trail: Trail::default(), entry: me, caller: Caller::Local };
        Egress {
            outbox: Outbox::new(config, node),
            me,
            last_address: ReturnAddress::first(context),
            reply_slot: (0, 0),
            tallies: SentTallies::new(),
            linger: config.linger,
            next_lines: Time::ZERO,
        }
    }

    pub fn follow(&mut self, node: &Peer) {
        self.me.address = node.data_address();
    }

    /// The address of messages that have come with `context`, and perhaps `queued` since.
    #[inline]
    pub fn address(&mut self, context: Context, queued: Option<(Time, Time)>) -> ReturnAddress {
        self.last_address.advance(context, queued);
        self.last_address
    }

    /// The address of messages that enter the ring here.
    #[inline]
    pub fn entering(&mut self, caller: Caller) -> ReturnAddress {
        self.entering_after(Trail::default(), caller)
    }

    /// The same for messages that have been some way already.
    #[inline]
    pub fn entering_after(&mut self, trail: Trail, caller: Caller) -> ReturnAddress {
        self.address(Context { trail, entry: self.me, caller }, None)
    }

    /// The batch for replies `to` an address, unless this shard hands them over unframed.
    #[inline(always)]
    pub fn reply_slot(&mut self, snapshot: &Snapshot, to: &ReturnAddress) -> Option<usize> {
        let (stamp, slot) = self.reply_slot;
        if stamp == to.stamp(Leg::Back) { Some(slot) } else { self.find_reply_slot(snapshot, to) }
    }

    #[inline(never)]
    fn find_reply_slot(&mut self, snapshot: &Snapshot, to: &ReturnAddress) -> Option<usize> {
        let (entry, me) = (to.context().entry, self.me.endpoint);
        let Endpoint { session, shard } = entry.endpoint;
        let relay = snapshot.relays.iter().find(|relay| relay.target == session);
        // Relays that point at each other must not keep a reply circling.
        let relay = relay.filter(|_| to.hops() < HOPS_MAX + DIRECT_HOPS_MAX);
        let slot = match (relay, to.context().caller) {
            (Some(relay), _) => self.outbox.peer_slot(&relay.via, shard % relay.via.shards.max(1)),
            _ if session != me.session => {
                self.outbox.slot(Destination::Peer(entry.endpoint, entry.address))
            }
            // Only the entry shard knows which cluster key a sealing client holds.
            (_, Caller::Client(remote, seal)) if seal.is_none() || shard == me.shard => {
                self.outbox.slot(Destination::Client(remote, seal))
            }
            (_, Caller::Visitor(remote, seal)) if shard == me.shard => {
                self.outbox.slot(Destination::Visitor(remote, seal))
            }
            _ if shard == me.shard => return None,
            _ => self.outbox.slot(Destination::Shard(shard)),
        };
        self.reply_slot = (to.stamp(Leg::Back), slot);
        Some(slot)
    }

    /// Sends a frame to another shard, of this node or of another, with its context as it is.
    #[inline]
    pub fn pass(&mut self, to: Destination, from: &ReturnAddress, frame: Pieces) -> Pushed {
        let slot = self.outbox.slot(to);
        self.outbox.push_frame(slot, from, Leg::Across, frame)
    }

    pub fn send_tallies(&mut self, now: Time) {
        if now >= self.tallies.due() {
            let from = self.entering(Caller::Local);
            self.tallies.send_due(now, |endpoint, address, body| {
                let slot = self.outbox.slot(Destination::Peer(endpoint, address));
                // The next tally makes up for one that finds no buffer.
                _ = self.outbox.push_frame(
                    slot,
                    &from,
                    Leg::Back,
                    Pieces::new(kind::TALLY, 0, &body),
                );
            });
        }
    }

    /// Until when StatsD lines gather before they leave.
    pub fn next_lines(&self) -> Time {
        self.next_lines
    }

    /// Has them leave with the next flush.
    pub fn hurry_lines(&mut self) {
        self.next_lines = Time::ZERO;
    }

    /// Seals what is due, and shows each new transmit to `note`. Returns how many messages were
    /// for clients whose keys the shard has forgotten.
    pub fn flush(&mut self, now: Time, seals: &mut Seals, mut note: impl FnMut(&Transmit)) -> u64 {
        let mut unsealable = 0;
        let lines_left = self.outbox.flush(now >= self.next_lines, |transmit, recipient| {
            note(transmit);
            let Some(recipient) = recipient else { return };
            if let (Recipient::Peer(peer), 1..) = (recipient, transmit.from_gateways) {
                self.tallies.note_sent(now, (peer, transmit.to), transmit.from_gateways);
            }
            let datagrams = transmit.bytes.chunks_mut(transmit.segment_bytes);
            let failures = datagrams.filter_map(|datagram| seals.seal(recipient, datagram).err());
            if failures.count() > 0 {
                unsealable += transmit.messages as u64;
            }
        });
        if lines_left {
            self.next_lines = now + self.linger;
        }
        self.reply_slot = (0, 0);
        unsealable
    }

    #[inline]
    pub fn due(&self) -> Time {
        let lines = if self.outbox.is_lingering() { self.next_lines } else { Time::NEVER };
        lines.min(self.tallies.due())
    }
}

/// A push fails only for want of a buffer.
pub(super) type Pushed = Result<(), DropReason>;
